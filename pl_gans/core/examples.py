"""Indexed access to a run's data, for previews and evaluation."""

from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from pl_gans.core.batches import as_batch
from pl_gans.errors import InputError
from pl_gans.metrics import Images
from pl_gans.randomness import stream
from pl_gans.transforms import to_uint8


class Examples:
    """The items that a Trainer is working on, by batch key, unaugmented. Images are uint8."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer: Any = trainer
        self.split = "test" if trainer.testing else "val"

    def training(self, key: str) -> Images:
        if hasattr(self.trainer.datamodule, "column"):
            return self.trainer.datamodule.column(key)
        fitting = self.trainer.state.fn == "fit"
        return self._from_loader(self.trainer.train_dataloader if fitting else self._other(), key)

    def held_out_first(self, key: str) -> Images:
        """The held-out items, and then the training items, so that there are enough; each mixed."""
        if not hasattr(self.trainer.datamodule, "column"):
            return _mixed(self.training(key))
        splits = self.trainer.datamodule.splits
        first = self.trainer.datamodule.column(key, self.split)
        same = splits[self.split].column(key) is splits["train"].column(key)
        return _mixed(first) if same else _mixed(first).followed_by(_mixed(self.training(key)))

    def _other(self) -> Any:
        return (
            self.trainer.test_dataloaders if self.trainer.testing else self.trainer.val_dataloaders
        )

    def _from_loader(self, loader: Any, key: str) -> Images:
        if hasattr(loader, "source"):
            values, rows = loader.source.column(key)
            return Images(len(rows), lambda indices: values[rows[indices]])
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            raise InputError(
                "Scores and previews of inputs need a DataModule of pl_gans, or a DataLoader of an "
                "indexed dataset."
            )

        def read(indices: np.ndarray) -> Tensor:
            items = loader.collate_fn([loader.dataset[int(index)] for index in indices])
            values = as_batch(items, self.trainer.lightning_module.batch_keys)[key]
            return to_uint8(values).cpu() if getattr(values, "ndim", 0) == 4 else values

        return Images(len(loader.dataset), read)  # type: ignore[arg-type]


def _mixed(items: Images) -> Images:
    """In one fixed random order, since the first few by name may all be of one class."""
    return items.take(stream(0, "examples").permutation(items.length))
