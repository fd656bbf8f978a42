"""Indexed access to a run's data, for previews and evaluation."""

from typing import Any, cast

import numpy as np
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from pl_gans.core.batches import as_batch
from pl_gans.core.protocols import Examinable, HasItems
from pl_gans.errors import InputError
from pl_gans.metrics import Images
from pl_gans.randomness import stream
from pl_gans.transforms import to_uint8


class Examples:
    """The items that a Trainer is working on, or a DataModule's, by batch key and unaugmented.

    Args:
        fill: Let training items follow the held-out ones in previews. Otherwise they appear only
            where nothing is held out.
    """

    def __init__(self, source: Trainer | Examinable, split: str = "val", fill: bool = True) -> None:
        self.fill = fill
        self.trainer: Any = cast(Any, source) if isinstance(source, Trainer) else None
        self.split = "test" if self.trainer and self.trainer.testing else split
        data = self.trainer.datamodule if self.trainer else source
        self.data = data if isinstance(data, Examinable) else None

    def uncropped(self, key: str) -> Images:
        return self.data.column(key, stored=True) if self.data else self.training(key)

    def training(self, key: str) -> Images:
        if self.data:
            return self.data.column(key)
        fitting = self.trainer.state.fn == "fit"
        return self._from_loader(self.trainer.train_dataloader if fitting else self._other(), key)

    def held_out(self, key: str) -> Images:
        if self.data and self.data.holds_out(self.split):
            return _mixed(self.data.column(key, self.split))
        return self.training(key).first(0)

    def held_out_first(self, key: str) -> Images:
        if (unseen := self.held_out(key)).length and not self.fill:
            return unseen
        return unseen.followed_by(_mixed(self.training(key)))

    def first_batch(self, count: int) -> dict[str, Any]:
        if not self.data:
            raise InputError("Previews of this kind need a DataModule of pl_gans.")
        return self.data.first_batch(self.split, count)

    def _other(self) -> Any:
        return (
            self.trainer.test_dataloaders if self.trainer.testing else self.trainer.val_dataloaders
        )

    def _from_loader(self, loader: Any, key: str) -> Images:
        if isinstance(loader, HasItems):
            return loader.items_of(key)
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            raise InputError(
                "Scores and previews of inputs need a DataModule of pl_gans, or a DataLoader of an "
                "indexed dataset."
            )

        def read(indices: np.ndarray) -> Tensor:
            items = loader.collate_fn([loader.dataset[int(index)] for index in indices])
            keys = getattr(self.trainer.lightning_module, "batch_keys", ("image",))
            values = as_batch(items, keys)[key]
            return to_uint8(values).cpu() if getattr(values, "ndim", 0) == 4 else values

        return Images(len(loader.dataset), read)  # type: ignore[arg-type]


def _mixed(items: Images) -> Images:
    """In one fixed random order, since the first few by name may all be of one class."""
    return items.take(stream(0, "examples").permutation(items.length))
