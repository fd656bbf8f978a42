"""The base of families that read and write images."""

import os
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pl_gans.core.batches import Batch, check_range
from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.models.shared.family import FamilyModule
from pl_gans.transforms import ImageSize, as_size, to_float

Shape = tuple[int, int, int]
ImageSource = Tensor | PathLike | Sequence[PathLike]


class ImageModule(FamilyModule):
    """Checks batches against `image_shapes`.

    Attributes:
        image_shapes: The (channels, height, width) of each image in a batch, by key.
    """

    image_shapes: Mapping[str, Shape]

    def check_image_shapes(self, shapes: Mapping[str, Sequence[int]], source: str) -> None:
        """Refuse data whose keys or (channels, height, width) are not the module's, naming both."""

        def describe(shape: Sequence[int]) -> str:
            if len(shape) != 3:
                return f"items of shape {tuple(shape)}"
            return "{1}x{2} images with {0} channel(s)".format(*shape)

        name = type(self).__name__
        for key, shape in self.image_shapes.items():
            if key not in shapes:
                raise InputError(
                    f"{name} needs the key {key!r} in a batch, but {source} gives {sorted(shapes)}."
                )
            if tuple(shapes[key]) != shape:
                role = "draws" if key == "image" else f"takes as {key!r}"
                raise InputError(
                    f"{name} {role} {describe(shape)}, but {source} gives "
                    f"{describe(shapes[key])}. Give both the same sizes and channels."
                )

    def images_at_once(self, pixels: int) -> int:
        """For inference. A CPU is fastest while the maps fit its cache; a GPU needs many."""
        return max(1, (2**16 if self.device.type == "cpu" else 2**21) // pixels)

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        for key in self.image_shapes:
            check_range(batch[key])

    def prepare_batch(self, batch: Batch) -> Batch:
        if self.trainer.training:
            shapes = {key: getattr(value, "shape", ())[1:][-3:] for key, value in batch.items()}
            self.check_image_shapes(shapes, "the training data")
        batch = super().prepare_batch(batch)
        keys = batch.keys() & self.image_shapes
        return batch | {key: to_float(batch[key]).to(self.dtype) for key in keys}


def size_in_steps(image_size: ImageSize, step: int, least: int, family: str) -> tuple[int, int]:
    """(height, width), if both are multiples of `step` and at least `least`."""
    size = as_size(image_size)
    if any(side % step or side < least for side in size):
        below = [max(least, side // step * step) for side in size]
        above = [max(least, -(-side // step) * step) for side in size]
        names = dict.fromkeys("{}x{}".format(*pair) for pair in (below, above))
        raise InputError(
            f"{family} cannot train on {size[0]}x{size[1]} images; the nearest valid: "
            f"{' and '.join(names)}. Sides are multiples of {step}, from {least} up."
        )
    return size


def halvings(size: tuple[int, int]) -> int:
    """How often both sides can be halved without a remainder."""
    return min((side & -side).bit_length() - 1 for side in size)


def as_paths(source: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    items = source if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike | Tensor) for item in items):
        raise InputError(f"Images must be uint8 tensors or file paths, not {source!r:.80}.")
    return items  # type: ignore[return-value]


def checked_images(images: Tensor, channels: int) -> Tensor:
    """Refuse anything but uint8 N x `channels` x H x W."""
    fits = isinstance(images, Tensor) and images.ndim == 4 and images.shape[1] == channels
    if not (fits and images.dtype == torch.uint8 and images.numel()):
        raise InputError(
            f"Expected uint8 images of shape N x {channels} x H x W, not {images.dtype} "
            f"{tuple(images.shape)}."
        )
    return images
