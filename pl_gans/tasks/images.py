"""Checks and layouts of images, for all tasks that read or write them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.media.reading import Fit, read_image
from pl_gans.transforms import to_display

Shape = tuple[int, int, int]
ImageSource = Tensor | PathLike | Sequence[PathLike]


def check_shapes(
    wanted: Mapping[str, Shape], shapes: Mapping[str, Sequence[int]], name: str, source: str
) -> None:
    """Refuse data whose keys or (channels, height, width) are not the `wanted`, naming both."""

    def describe(shape: Sequence[int]) -> str:
        if len(shape) != 3:
            return f"items of shape {tuple(shape)}"
        return "{1}x{2} images with {0} channel(s)".format(*shape)

    for key, shape in wanted.items():
        if key not in shapes:
            raise InputError(
                f"{name} needs the key {key!r} in a batch, but {source} gives {sorted(shapes)}."
            )
        if tuple(shapes[key]) != tuple(shape):
            role = "draws" if key == "image" else f"takes as {key!r}"
            raise InputError(
                f"{name} {role} {describe(shape)}, but {source} gives {describe(shapes[key])}. "
                "Give both the same sizes and channels."
            )


def images_at_once(device: torch.device, pixels: int) -> int:
    """For inference. A CPU is fastest while the maps fit its cache; a GPU needs many."""
    return max(1, (2**16 if device.type == "cpu" else 2**21) // pixels)


def as_paths(source: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    items = source if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike | Tensor) for item in items):
        raise InputError(f"Images must be tensors or file paths, not {source!r:.80}.")
    return items  # type: ignore[return-value]


def checked_images(images: Tensor, channels: int, floats: bool = False) -> Tensor:
    """Refuse anything but N x `channels` x H x W, as uint8 or, if allowed, as `floats`."""
    fits = images.ndim == 4 and images.shape[1] == channels and images.numel()
    if not (fits and (images.dtype == torch.uint8 or (floats and images.is_floating_point()))):
        kinds = "uint8 or float" if floats else "uint8"
        raise InputError(
            f"Expected {kinds} images of shape N x {channels} x H x W, not {images.dtype} "
            f"{tuple(images.shape)}."
        )
    return images


def as_images(source: ImageSource, shape: Shape, fit: Fit = "crop") -> Tensor:
    """A uint8 batch as it is, or files read at this shape."""
    if isinstance(source, Tensor):
        return checked_images(source, shape[0])
    return torch.stack([read_image(path, shape[0], shape[1:], fit) for path in as_paths(source)])


def side_by_side(batches: Sequence[Any]) -> Tensor:
    """K batches of one size, with any channels, as uint8 N x K x 3 x H x W for `SampleGrid`."""
    count = min(map(len, batches))
    return torch.stack([to_display(batch[:count]).cpu() for batch in batches], 1)
