"""Compares a source of generated images with a source of real ones."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pl_gans.cache import Entry, Item, entry_path
from pl_gans.errors import InputError, require_at_least
from pl_gans.media.writing import to_grid
from pl_gans.metrics.copies import Copies, CopyFinder
from pl_gans.metrics.extractors import Extractor, Features
from pl_gans.metrics.frechet import frechet_distance
from pl_gans.metrics.images import ByClass, Comparison, Images
from pl_gans.metrics.scores import compare, diagnose, nearest
from pl_gans.randomness import CPU
from pl_gans.ranks import from_all_ranks, from_rank_zero, rank_and_count
from pl_gans.transforms import resize


@dataclass
class Evaluation:
    """The scores, how they were measured, the features behind them, and each sample's verdict."""

    scores: dict[str, float]
    protocol: dict[str, Any]
    features: Features
    copies: Copies
    real_features: Features


def _class_scores(result: Evaluation, classes: ByClass) -> dict[str, float]:
    """Each class's copies and, with two images on both sides, its distance."""
    real, fake = result.real_features.values, result.features.values
    # `at_most` makes the same choice that limited the real images, if any did.
    real_classes = classes.real.at_most(len(real)).whole()
    distance, scores = next(iter(result.scores)), {}
    for number, name in enumerate(classes.names):
        sets = real[real_classes == number], fake[drawn := classes.fake == number]
        if min(map(len, sets)) >= 2:
            scores[f"{distance}/{name}"] = frechet_distance(*sets)
        if drawn.any():
            scores[f"copies/{name}"] = int(result.copies.is_copy[drawn].sum())
    return scores


def combined(
    results: Mapping[str, Evaluation], comparisons: Mapping[str, Comparison]
) -> tuple[dict[str, float], dict[str, Any]]:
    """The mean scores of several comparisons, with each one's distance; and their protocols."""
    protocols = {name: results[name].protocol | dict(comparisons[name].notes) for name in results}
    first, *others = results.values()
    if not others:
        classes = next(iter(comparisons.values())).classes
        by_class = _class_scores(first, classes) if classes else {}
        return first.scores | by_class, next(iter(protocols.values()))
    scores = {
        key: (sum if key == "copies" else fmean)(result.scores[key] for result in results.values())
        for key in first.scores
        if all(key in other.scores for other in others)
    }
    distance = next(iter(scores))
    return scores | {
        f"{distance}/{name}": results[name].scores[distance] for name in results
    }, protocols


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
        pause: All ranks call it between batches. It may raise an error to end the work.
        uncropped: The images to search for copies, where they are more or larger than `real`.
    """

    def __init__(
        self,
        extractor: Extractor,
        real: Images,
        batch_size: int = 32,
        device: torch.device = CPU,
        progress: bool = True,
        pause: Callable[[], None] = lambda: None,
        uncropped: Images | None = None,
    ) -> None:
        require_at_least(1, batch_size=batch_size)
        if real.length < 2:
            raise InputError("Evaluation needs at least 2 real images. Add some, or turn it off.")
        self.extractor = extractor
        self.real = real
        self.batch_size = batch_size
        self.device = device
        self.pause = pause
        self._rank, self._ranks = rank_and_count()
        self._progress = progress and self._rank == 0
        height, width = real.read(np.arange(1)).shape[2:]
        self._finder = CopyFinder(uncropped or real, (height, width))
        self._real_features: Features | None = None

    def evaluate(self, fake: Images) -> Evaluation:
        """Score `fake`, and warn if it has collapsed or copies the real set."""
        real, drawn = self.real_features(), {}

        def read(indices: np.ndarray) -> Tensor:
            drawn[int(indices[0])] = self._finder.thumbnails(images := fake.read(indices))
            return images

        features = self._extract(fake._replace(read=read), "Generated features")
        parts = sorted(item for share in from_all_ranks(drawn) for item in share.items())
        copies = from_rank_zero(
            lambda: self._finder.find(fake, torch.cat([part for _, part in parts]))
        )
        scores = from_rank_zero(lambda: compare(real, features, self.extractor.suffix))
        scores["copies"] = int(copies.is_copy.sum())
        for problem in diagnose(scores, self.extractor.suffix) if self._rank == 0 else ():
            warnings.warn(problem, stacklevel=2)
        counts = {"real_images": self.real.length, "generated_images": fake.length}
        protocol = {**self.extractor.protocol, "image_size": list(self._finder.size), **counts}
        return Evaluation(scores, protocol, features, copies, real)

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
        path = entry_path("features", from_rank_zero(self._real_digest))
        values = from_rank_zero(lambda: _stored_features(path))
        if values is None:
            values = self._extract(self.real, "Real features").values
            if self._rank == 0:
                # A read-only or full cache costs time later, and must not cost the run.
                with suppress(OSError):
                    item = Item(values.contiguous().numpy(), len(values))
                    Entry.write(path, self.extractor.protocol["network"], [("values", "", item)])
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
        batches, parts = list(self._batches(images.length)), []
        rounds = range(self._rank, self._rank + len(batches), self._ranks)
        for place in tqdm(
            rounds, label, unit=" batches", delay=5, leave=False, disable=not self._progress
        ):
            if place < len(batches):
                parts.append(self.extractor(images.read(batches[place]), self.device))
            self.pause()
        shares = from_all_ranks(parts)
        total = sum(map(len, shares))
        parts = [shares[index % self._ranks][index // self._ranks] for index in range(total)]
        return Features(*(torch.cat(kind) for kind in zip(*parts) if kind[0] is not None))


def _stored_features(path: Path) -> Tensor | None:
    if not (entry := Entry.open(path)):
        return None
    entry.touch()
    content, count = entry.item("values")
    return torch.frombuffer(content, dtype=torch.float32).view(count, -1)
