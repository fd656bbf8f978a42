"""The DataModule for one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pl_gans.data.base import BaseDataModule
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.media.reading import read_image
from pl_gans.media.scanning import find_pictures
from pl_gans.transforms import ImageSize, as_size


@dataclass(eq=False)
class SingleImageDataModule(BaseDataModule):
    """Every batch is the one image, unaugmented, as "image".

    Args:
        root: The file, or a folder that holds only this image.
        batch_size: Must be 1.
        image_size: A larger image is shrunk to fit this side, or (height, width).
        channels: 1 (grey) or 3 (RGB).
        epoch_length: The batches in an epoch, over all devices. Validation follows each epoch.
    """

    batch_size: int = 1
    image_size: ImageSize = 250
    channels: int = 3
    epoch_length: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("A single image's batch_size", self.batch_size, (1,))
        require_choice("channels", self.channels, (1, 3))
        require_at_least(1, epoch_length=self.epoch_length)
        self.limit = as_size(self.image_size)

    def read(self) -> dict[str, Split]:
        path = self.folder
        if not path.is_file():
            first, *others = find_pictures(path)
            if others:
                raise InputError(f"{path} holds {1 + len(others)} images. Give one file as root.")
            path /= first.name
        image = read_image(path, self.channels)
        original = image.shape[1:]
        share = min(1, self.limit[0] / original[0], self.limit[1] / original[1])
        if share < 1:
            size = (max(1, round(original[0] * share)), max(1, round(original[1] * share)))
            image = read_image(path, self.channels, size, "stretch")
        self._facts = {"shape": list(image.shape), "original_size": list(original)}

        def repeated(count: int) -> Split:
            return Split(
                [Table([path.name] * count, {"image": Column(image[None], np.zeros(count, int))})]
            )

        return {"train": repeated(self.epoch_length), "val": repeated(1), "test": repeated(1)}

    @property
    def image_shapes(self) -> dict[str, Any]:
        return {"image": tuple(self.facts["shape"])}
