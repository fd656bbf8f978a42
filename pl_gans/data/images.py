"""The base of DataModules whose images are all brought to one size."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.data.base import BaseDataModule
from pl_gans.data.tables import Column, Table
from pl_gans.errors import InputError
from pl_gans.media.bands import check_value_range
from pl_gans.media.reading import WHITE, Color, Fit, check_reading
from pl_gans.media.store import Reading
from pl_gans.transforms import (
    ImageSize,
    center_crop,
    limited_size,
    random_crop,
    random_flip,
    to_float,
)


@dataclass(eq=False)
class ImageDataModule(BaseDataModule):
    """Loaders yield uint8. After the transfer, images are floats in [-1, 1], of `image_size`.

    Args:
        image_size: The side, or (height, width).
        channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        load_size: Resize to this larger size, and in training cut `image_size` from it at random.
        fit: How other aspect ratios are fitted: "crop" the centre, "pad" or "stretch".
        background: The RGB colour behind transparency and in padding, below 4 channels.
        flip: Mirror half of the training images.
        transform: A module, such as a kornia augmentation, for training batches. It gets floats
            in [0, 1] on the device, after the crop and flip, and must keep their shape.
            Its result is clamped to that range.
        value_range: In files of over 8 bits, the values that stand for black and white, such as
            [0, 4095]. By default they are the ends of the type's range, or 0 and 1 for floats.
    """

    image_size: ImageSize = 256
    channels: int = 3
    _: KW_ONLY
    load_size: ImageSize | None = None
    fit: Fit = "crop"
    background: Color = WHITE
    flip: bool = True
    transform: nn.Module | None = None
    value_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_channels()
        check_value_range(self.value_range)
        self.size = limited_size(self.image_size)
        self.stored_size = limited_size(self.load_size or self.default_load_size())
        if any(loaded < wanted for loaded, wanted in zip(self.stored_size, self.size)):
            raise InputError(
                f"load_size={self.load_size} is smaller than image_size={self.image_size}."
            )
        self.reading = Reading(
            self.stored_size, self.channels, self.fit, self.background, value_range=self.value_range
        )

    def check_channels(self) -> None:
        check_reading(self.channels, self.fit)

    def default_load_size(self) -> tuple[int, int]:
        return self.size

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {"image": (self.channels, *self.size)}

    def folder_table(self, folder: Path, key: str) -> Table:
        store = self.open_images(folder, self.reading)
        return Table(store.names, {key: Column.of(store)})

    def augment(self, batch: Batch) -> Batch:
        return batch | {key: self.vary(batch[key]) for key in self.image_shapes}

    def crop_and_flip(self, images: Tensor) -> Tensor:
        images = random_crop(images, self.size)
        return to_float(random_flip(images) if self.flip else images)

    def vary(self, images: Tensor) -> Tensor:
        images = self.crop_and_flip(images)
        if self.transform is None:
            return images
        with torch.no_grad():
            return self.transform.to(images.device)((images + 1) / 2).clamp(0, 1) * 2 - 1

    def finish(self, batch: Batch) -> Batch:
        keys = batch.keys() & self.image_shapes
        return batch | {key: center_crop(batch[key], self.size) for key in keys}

    def settings(self) -> dict[str, Any]:
        return {
            "load_size": list(self.stored_size),
            "fit": self.fit,
            "background": list(self.background),
            "value_range": self.value_range and list(self.value_range),
            "layout": self.layout,
            "flip": self.flip,
            "transform": None if self.transform is None else type(self.transform).__name__,
        }
