"""Brings whatever a loader yields into the dict of tensors that a step reads."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.transforms import to_float

Batch = dict[str, Any]


def as_batch(batch: Any, keys: Sequence[str] = ("image",)) -> Batch:
    """A mapping as it is; a tensor, or a tuple such as (image, label), under `keys`."""
    if isinstance(batch, Mapping):
        return dict(batch)
    parts = dict(zip(keys, batch if isinstance(batch, Sequence) else [batch]))
    for part in parts.values():
        if not isinstance(part, Tensor) and not (keys[1:] and isinstance(part, list | tuple)):
            raise InputError(f"A batch must hold tensors, not {type(part).__name__}.")
    return parts


def batch_length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def split_batch(batch: Batch, count: int) -> list[Batch]:
    """Up to `count` non-empty parts whose lengths differ by at most one."""
    length = batch_length(batch)
    count = min(count, length)
    if count == 1:
        return [batch]
    edges = [index * length // count for index in range(count + 1)]
    return [
        {key: value[start:stop] for key, value in batch.items()} for start, stop in pairwise(edges)
    ]


def check_range(images: Tensor) -> None:
    """Refuse floats that are plainly not scaled to [-1, 1]. This waits for the device."""
    if not images.is_floating_point():
        if images.dtype != torch.uint8:
            raise InputError(f"Images must be uint8, or floats in [-1, 1], not {images.dtype}.")
        return
    low, high = images.nan_to_num(0, 0, 0).aminmax()
    if max(-low, high) > 1.5:
        raise InputError(
            f"Float images must be in [-1, 1], but the first batch spans [{low:.3g}, {high:.3g}]. "
            "Normalise with a mean and deviation of 0.5, or pass uint8."
        )


def floats(batch: Batch) -> Batch:
    """`batch` with its uint8 images as floats in [-1, 1]."""
    return {
        key: to_float(value) if getattr(value, "dtype", None) == torch.uint8 else value
        for key, value in batch.items()
    }


def image_batches(batch: Batch, count: int) -> list[Tensor]:
    """The first `count` images under each key that holds some, as N x C x H x W."""
    return [part.flatten(0, -4)[:count] for part in batch.values() if getattr(part, "ndim", 0) >= 4]
