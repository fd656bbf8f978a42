"""Sets of images that are read, or drawn, only when they are needed."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_gans.randomness import stream


class Images(NamedTuple):
    """`length` images, of which `read(indices)` gives any as uint8 N x C x H x W.

    It also serves for what goes with images, such as labels and captions.
    """

    length: int
    read: Callable[[np.ndarray], Tensor]

    def at_most(self, limit: int) -> Images:
        """A fixed random subset, if there are more than `limit`."""
        if self.length <= limit:
            return self
        return self.take(np.sort(stream(0, "subset").choice(self.length, limit, replace=False)))

    def take(self, chosen: np.ndarray) -> Images:
        return Images(len(chosen), lambda indices: self.read(chosen[indices]))

    def first(self, limit: int) -> Images:
        return self._replace(length=min(limit, self.length))

    def mapped(self, function: Callable[[Tensor], Any]) -> Images:
        """These images after `function`, which runs when they are read."""
        return self._replace(read=lambda indices: function(self.read(indices)))

    def followed_by(self, other: Images) -> Images:
        """Both sets, end to end. Indices must rise."""

        def read(indices: np.ndarray) -> Tensor:
            ours = indices < self.length
            parts = (self, indices[ours]), (other, indices[~ours] - self.length)
            return _join([images.read(rows) for images, rows in parts if len(rows)])

        return Images(self.length + other.length, read)

    def whole(self) -> Any:
        starts = range(0, self.length, 256)
        return _join([self.read(np.arange(at, min(at + 256, self.length))) for at in starts])


def _join(parts: list[Any]) -> Any:
    return torch.cat(parts) if isinstance(parts[0], Tensor) else [*chain.from_iterable(parts)]


class ByClass(NamedTuple):
    """The names of some classes, and each real and generated image's number among them."""

    names: Sequence[str]
    real: Images
    fake: Tensor


class Comparison(NamedTuple):
    """Generated images, and the real ones that they should be like, with notes for the protocol.

    `uncropped` are the real images before training cuts its random crops from them. With
    `classes`, each class is also scored on its own.
    """

    real: Images
    fake: Images
    notes: Mapping[str, Any] = {}
    uncropped: Images | None = None
    classes: ByClass | None = None


def samples_of(model: Any, count: int, seed: int) -> Images:
    """A model's first `count` samples, drawn when they are read. Indices must be consecutive."""

    def read(indices: np.ndarray) -> Tensor:
        return torch.cat(list(model.sample_batches(len(indices), seed, start=int(indices[0]))))

    return Images(count, read)
