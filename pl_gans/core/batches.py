"""Brings whatever a loader yields into the dict of tensors that a step reads."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pl_gans.errors import InputError

Batch = dict[str, Any]


def as_batch(batch: Any) -> Batch:
    """A mapping as it is; a tensor, or the first of torchvision's (image, label), as "image"."""
    if isinstance(batch, Mapping):
        return dict(batch)
    images = batch[0] if isinstance(batch, Sequence) else batch
    if not isinstance(images, Tensor):
        raise InputError(f"A batch must hold tensors, not {type(images).__name__}.")
    return {"image": images}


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
