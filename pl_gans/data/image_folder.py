"""The DataModule for a folder of unlabelled images."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from pl_gans.data.loader import OrderedLoader, StepLoader
from pl_gans.errors import InputError, require_at_least
from pl_gans.media.reading import WHITE, Color, Fit, check_reading
from pl_gans.media.store import MEMORY_BUDGET, ImageStore, Reading
from pl_gans.randomness import draw_seed, seeded
from pl_gans.transforms import ImageSize, as_size, center_crop, random_crop, random_flip, to_float


class ImageFolderDataModule(LightningDataModule):
    """Every image in a folder tree, decoded once and augmented on the device.

    Loaders yield `{"image": uint8}`. After the transfer, "image" is float in [-1, 1], of shape
    `batch_size` x `channels` x `image_size`.

    Args:
        root: The folder. Subfolders are searched, and their names ignored.
        batch_size: Per device. Training batches are always full.
        image_size: The side, or (height, width).
        channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        load_size: Resize to this larger size, and cut `image_size` from it: at random in
            training, otherwise in the centre.
        fit: How other aspect ratios are fitted: "crop" the centre, "pad" or "stretch".
        background: The RGB colour behind transparency and in padding, below 4 channels.
        flip: Mirror half of the training images.
        transform: A module, such as a kornia augmentation, for training batches. It gets floats
            in [0, 1] on the device, after the crop and flip, and must keep their shape.
            Its result is clamped to that range.
        skip_broken: Leave out unreadable files, with a warning, where otherwise they are an error.
        memory_budget: Bytes of decoded pixels to hold in memory. Larger sets use a cache file.
        cache_dir: Where that file goes; by default `$PL_GANS_CACHE` or the user's cache folder.
        num_workers: Threads that fetch batches ahead, for a cache on a slow disk.
    """

    def __init__(
        self,
        root: str | Path,
        batch_size: int = 8,
        image_size: ImageSize = 256,
        channels: int = 3,
        load_size: ImageSize | None = None,
        fit: Fit = "crop",
        background: Color = WHITE,
        flip: bool = True,
        transform: nn.Module | None = None,
        skip_broken: bool = False,
        memory_budget: int = MEMORY_BUDGET,
        cache_dir: str | Path | None = None,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        require_at_least(1, batch_size=batch_size)
        require_at_least(0, memory_budget=memory_budget, num_workers=num_workers)
        check_reading(channels, fit)
        self.root, self.batch_size, self.channels = root, batch_size, channels
        self.image_size = as_size(image_size)
        self.reading = Reading(as_size(load_size or image_size), channels, fit, background)
        if any(loaded < wanted for loaded, wanted in zip(self.reading.size, self.image_size)):
            raise InputError(f"load_size={load_size} is smaller than image_size={image_size}.")
        self.flip, self.transform, self.skip_broken = flip, transform, skip_broken
        self.memory_budget, self.cache_dir, self.num_workers = memory_budget, cache_dir, num_workers
        self._store: ImageStore | None = None
        self._validation_limit: float | None = None

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(channels, height, width) of what the networks see."""
        return self.channels, *self.image_size

    @property
    def store(self) -> ImageStore:
        """The decoded images, read on first use."""
        if self._store is None:
            # Ranks share one cache file, where each would otherwise decode and hold its own copy.
            budget = 0 if self.trainer and self.trainer.world_size > 1 else self.memory_budget
            progress = not self.trainer or self.trainer.progress_bar_callback is not None
            store = self._store = ImageStore(
                self.root, self.reading, self.skip_broken, budget, self.cache_dir, progress
            )
            if store.broken:
                first = ", ".join(list(store.broken)[:5])
                rank_zero_warn(
                    f"Skipped {len(store.broken)} broken of {len(store) + len(store.broken)} "
                    f"images in {self.root}: {first}{', ...' if len(store.broken) > 5 else ''}"
                )
        return self._store

    def setup(self, stage: str | None = None) -> None:
        # Before decoding, which may take minutes.
        module = self.trainer.lightning_module if self.trainer else None
        if check := getattr(module, "check_image_shape", None):
            check(self.image_shape, type(self).__name__)
        _ = self.store
        # Nothing is held out, so validating at each of these short epochs would only cost time.
        inherited = type(self).val_dataloader is ImageFolderDataModule.val_dataloader
        if self.trainer and stage == "fit" and inherited:
            self._validation_limit, self.trainer.limit_val_batches = (
                self.trainer.limit_val_batches,
                0,
            )

    def teardown(self, stage: str | None = None) -> None:
        if self.trainer and self._validation_limit is not None:
            self.trainer.limit_val_batches, self._validation_limit = self._validation_limit, None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def real_images(self, indices: Sequence[int] | np.ndarray) -> Tensor:
        """Unaugmented uint8 images, N x C x H x W, for evaluation."""
        return center_crop(self.store[indices], self.image_size)

    def real_image_count(self) -> int:
        return len(self.store)

    def augment(self, images: Tensor) -> Tensor:
        """Stored uint8 images to training floats in [-1, 1], with torch's global generator."""
        images = random_crop(images, self.image_size)
        images = to_float(random_flip(images) if self.flip else images)
        if self.transform is None:
            return images
        with torch.no_grad():
            return self.transform.to(images.device)((images + 1) / 2).clamp(0, 1) * 2 - 1

    def train_dataloader(self) -> StepLoader:
        seed = self._seed() if self.trainer else draw_seed()
        return StepLoader(
            self._gather, len(self.store), self.batch_size, seed, self.trainer, self.num_workers
        )

    def val_dataloader(self) -> OrderedLoader:
        """All images in order, for `Trainer.validate`, `test` and `predict`."""
        return OrderedLoader(self._gather, len(self.store), self.batch_size)

    test_dataloader = predict_dataloader = val_dataloader

    def on_after_batch_transfer(self, batch: dict[str, Any], dataloader_idx: int) -> dict[str, Any]:
        images, trainer = batch["image"], self.trainer
        if trainer is None:
            return {**batch, "image": self.augment(images)}
        if not trainer.training:
            return {**batch, "image": to_float(center_crop(images, self.image_size))}
        position = trainer.global_step, trainer.global_rank
        with seeded(self._seed(), "batch", *position, device=images.device):
            return {**batch, "image": self.augment(images)}

    def state_dict(self) -> dict[str, Any]:
        """What training saw: to notice changes at resume, and for `pl-gans evaluate` to repeat."""
        return {
            "images": hashlib.sha256(json.dumps(self.store.names).encode()).hexdigest(),
            "load_size": list(self.reading.size),
            "fit": self.reading.fit,
            "background": list(self.reading.background),
            "flip": self.flip,
            "transform": None if self.transform is None else type(self.transform).__name__,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self.trainer or self.trainer.state.fn != "fit":
            return
        if changed := [key for key, now in self.state_dict().items() if state_dict.get(key) != now]:
            rank_zero_warn(
                f"The data differs from the checkpoint's in: {', '.join(changed)}. Progress is "
                "kept, but the run is no longer an exact continuation."
            )

    def _gather(self, indices: np.ndarray) -> dict[str, Tensor]:
        return {"image": self.store[indices]}

    def _seed(self) -> int:
        assert self.trainer is not None
        return getattr(self.trainer.lightning_module, "seed", 0)
