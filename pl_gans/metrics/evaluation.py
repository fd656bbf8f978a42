"""Compares a source of generated images with a source of real ones."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pl_gans.errors import InputError, require_at_least
from pl_gans.files import cache_folder, replacing
from pl_gans.media.writing import to_grid
from pl_gans.metrics.extractors import Extractor, Features
from pl_gans.metrics.scores import compare, diagnose, nearest
from pl_gans.randomness import CPU, stream
from pl_gans.ranks import from_all_ranks, from_rank_zero, rank_and_count
from pl_gans.transforms import resize


class Images(NamedTuple):
    """`length` images, of which `read(indices)` gives any as uint8 N x C x H x W.

    It also serves for what goes with images, such as labels and captions.
    """

    length: int
    read: Callable[[np.ndarray], Tensor]

    def at_most(self, limit: int) -> "Images":
        """A fixed random subset, if there are more than `limit`."""
        if self.length <= limit:
            return self
        return self.take(np.sort(stream(0, "subset").choice(self.length, limit, replace=False)))

    def take(self, chosen: np.ndarray) -> "Images":
        return Images(len(chosen), lambda indices: self.read(chosen[indices]))

    def first(self, limit: int) -> "Images":
        return self._replace(length=min(limit, self.length))

    def mapped(self, function: Callable[[Tensor], Any]) -> "Images":
        """These images after `function`, which runs when they are read."""
        return self._replace(read=lambda indices: function(self.read(indices)))

    def followed_by(self, other: "Images") -> "Images":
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


class Comparison(NamedTuple):
    """Generated images, and the real ones that they should be like."""

    real: Images
    fake: Images


def samples_of(model: Any, count: int, seed: int) -> Images:
    """A model's first `count` samples, drawn when they are read. Indices must be consecutive."""

    def read(indices: np.ndarray) -> Tensor:
        return torch.cat(list(model.sample_batches(len(indices), seed, start=int(indices[0]))))

    return Images(count, read)


@dataclass
class Evaluation:
    """The scores, how they were measured, and the features behind them."""

    scores: dict[str, float]
    protocol: dict[str, Any]
    features: Features


class Evaluator:
    """Scores any number of generated sets against one real set, whose features it keeps.

    In a process group, all ranks must call `evaluate`. They share the extraction and all get the
    same result.

    Args:
        extractor: The feature network.
        real: The real images. Their features are also cached on disk, by content.
        batch_size: Images per pass of the extractor.
        device: Where it runs.
        progress: Show progress bars.
    """

    def __init__(
        self,
        extractor: Extractor,
        real: Images,
        batch_size: int = 32,
        device: torch.device = CPU,
        progress: bool = True,
    ) -> None:
        require_at_least(1, batch_size=batch_size)
        if real.length < 2:
            raise InputError("Evaluation needs at least 2 real images. Add some, or turn it off.")
        self.extractor = extractor
        self.real = real
        self.batch_size = batch_size
        self.device = device
        self._rank, self._ranks = rank_and_count()
        self._progress = progress and self._rank == 0
        self._real_features: Features | None = None

    def evaluate(self, fake: Images) -> Evaluation:
        """Score `fake`, and warn if it has collapsed or copies the real set."""
        real, features = self.real_features(), self._extract(fake, "Generated features")
        scores = from_rank_zero(lambda: compare(real, features, self.extractor.suffix))
        for problem in diagnose(scores, self.extractor.suffix) if self._rank == 0 else ():
            warnings.warn(problem, stacklevel=2)
        _, _, height, width = self.real.read(np.arange(1)).shape
        counts = {"real_images": self.real.length, "generated_images": fake.length}
        protocol = {**self.extractor.protocol, "image_size": [height, width], **counts}
        return Evaluation(scores, protocol, features)

    def neighbor_grid(self, fake: Images, evaluation: Evaluation, rows: int = 8) -> Tensor:
        """The samples closest to any real image, each followed by its nearest real images."""
        real, features = self.real_features().values, evaluation.features.values
        shown = min(4, len(real))
        tiles = []
        for index in nearest(features, real)[:, 0].argsort()[:rows].tolist():
            closest = (real - features[index]).norm(dim=1).topk(shown, largest=False).indices
            neighbors = self.real.read(closest.numpy())
            tiles += [resize(fake.read(np.array([index])), neighbors.shape[2:]), neighbors]  # type: ignore[arg-type]
        return to_grid(torch.cat(tiles), 1 + shown)

    def real_features(self) -> Features:
        if self._real_features is None:
            self._real_features = self._cached_real_features()
        return self._real_features

    def _cached_real_features(self) -> Features:
        if "weights" not in self.extractor.protocol:  # Nothing identifies a user's own code.
            return self._extract(self.real, "Real features")
        name = from_rank_zero(self._real_digest)
        path = cache_folder() / "features" / f"{name}.safetensors"
        values = from_rank_zero(
            lambda: safetensors.torch.load_file(path)["values"] if path.exists() else None
        )
        if values is None:
            values = self._extract(self.real, "Real features").values
            if self._rank == 0:
                # A read-only or full cache costs time later, and must not cost the run.
                with suppress(OSError), replacing(path) as file:
                    file.write(safetensors.torch.save({"values": values}))
        return Features(values)

    def _real_digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.extractor.protocol).encode())
        for indices in self._batches(self.real.length):
            for image in self.real.read(indices):
                digest.update(str(image.shape).encode() + image.permute(1, 2, 0).numpy().tobytes())
        return digest.hexdigest()[:32]

    def _batches(self, length: int) -> Iterator[np.ndarray]:
        for start in range(0, length, self.batch_size):
            yield np.arange(start, min(start + self.batch_size, length))

    def _extract(self, images: Images, label: str) -> Features:
        mine = list(self._batches(images.length))[self._rank :: self._ranks]
        bar = tqdm(mine, label, unit=" batches", delay=5, leave=False, disable=not self._progress)
        parts = [self.extractor(images.read(indices), self.device) for indices in bar]
        shares = from_all_ranks(parts)
        total = sum(map(len, shares))
        parts = [shares[index % self._ranks][index // self._ranks] for index in range(total)]
        return Features(*(torch.cat(kind) for kind in zip(*parts) if kind[0] is not None))
