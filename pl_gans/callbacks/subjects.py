"""What `FID` and `SampleGrid` ask of a module: a `GANModule`, or any that has `sample`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from pl_gans.core.module import GANModule
from pl_gans.errors import InputError
from pl_gans.metrics import Comparison, Images
from pl_gans.randomness import seeded
from pl_gans.tasks import Examples, Task


def task_of(module: LightningModule) -> Task:
    """The module's task or, for one that has only `sample(count, seed)`, a task made of that."""
    task = module.task if isinstance(module, GANModule) else Task()
    return _OwnSamples(module) if type(task) is Task and hasattr(module, "sample") else task


def output_folder(trainer: Trainer) -> Path:
    """The run's folder, or an ordinary module's `log_dir`. All ranks must join the call."""
    module = trainer.lightning_module
    return module.run_folder() if isinstance(module, GANModule) else Path(trainer.log_dir or ".")


class _OwnSamples(Task):
    real_key = "image"

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def sample(self, count: int, seed: int) -> Tensor:
        # So that the method changes neither torch's generator nor any batch norm's statistics.
        with _evaluating(self.module), seeded(seed, "sample", device=self.module.device):
            if isinstance(self.module, GANModule):
                self.module.refresh_averages()
            images = self.module.sample(count, seed)
        if not (
            torch.is_tensor(images)
            and images.dtype == torch.uint8
            and images.ndim == 4
            and len(images) == count
        ):
            found = (
                f"{images.dtype} {tuple(images.shape)}"
                if torch.is_tensor(images)
                else type(images).__name__
            )
            raise InputError(
                f"{type(self.module).__name__}.sample({count}, seed) must return uint8 images of "
                f"shape {count} x C x H x W, not {found}. See pl_gans.transforms.to_uint8."
            )
        return images.cpu()

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        return self.sample(count, seed)

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        size = 32

        def read(indices: np.ndarray) -> Tensor:
            # Always in the same blocks, so that an image can be drawn again by its number.
            blocks = range(indices[0] // size, indices[-1] // size + 1)
            images = torch.cat([self.sample(size, seed * count + block) for block in blocks])
            return images[indices - blocks[0] * size]

        return {
            "": Comparison(
                examples.training("image"), Images(count, read), {}, examples.uncropped("image")
            )
        }


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
