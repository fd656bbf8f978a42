"""Batches as a pure function of (seed, step, rank), which makes resuming exact."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from lightning.pytorch import Trainer

from pl_gans.core.reporting import iteration
from pl_gans.metrics import Images
from pl_gans.randomness import CPU, stream
from pl_gans.ranks import rank_and_count


def steps_per_epoch(count: int, batch_size: int, ranks: int) -> int:
    return -(-count // (batch_size * ranks))


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return stream(seed, "order", epoch).permutation(count)


def batch_indices(
    count: int, batch_size: int, seed: int, step: int, rank: int = 0, ranks: int = 1
) -> np.ndarray:
    """The items of one rank's batch. An epoch shows each once, and wraps round to fill up."""
    epoch, position = divmod(step, steps_per_epoch(count, batch_size, ranks))
    start = (position * ranks + rank) * batch_size
    return _shuffled(count, seed, epoch).take(range(start, start + batch_size), mode="wrap")


class Position(NamedTuple):
    """All that a training batch may depend on."""

    batch_size: int
    seed: int
    step: int
    rank: int
    ranks: int

    def indices(self, count: int, lane: int = 0) -> np.ndarray:
        """This batch's share of `count` items. Each lane has shuffles of its own."""
        return batch_indices(count, *self._replace(seed=self.seed + (lane << 40)))

    def random(self) -> np.random.Generator:
        return stream(self.seed, "gather", self.step, self.rank)


class Source(Protocol):
    """What `StepLoader` reads."""

    def __len__(self) -> int:
        """The number of items in an epoch."""

    def draw(self, position: Position) -> dict[str, Any]:
        """A training batch."""


class OrderedSource(Protocol):
    """What `OrderedLoader` reads."""

    def __len__(self) -> int: ...

    def gather(self, indices: np.ndarray) -> dict[str, Any]:
        """These items, with nothing random about them."""


def _column(source: Any, key: str) -> Images:
    values, rows = source.column(key)
    return Images(len(rows), lambda indices: values[rows[indices]])


class StepLoader:
    """Finite epochs of full, shuffled batches. Starting an epoch costs nothing.

    Args:
        source: The items.
        batch_size: Per rank.
        seed: Fixes the order.
        trainer: Says which step is next. Without it, the loader counts for itself.
        workers: Threads that gather coming batches ahead of time.
    """

    def __init__(
        self,
        source: Source,
        batch_size: int,
        seed: int,
        trainer: Trainer | None = None,
        workers: int = 0,
    ) -> None:
        self.source, self.batch_size, self.seed = source, batch_size, seed
        self.trainer, self.workers = trainer, workers
        self._step = 0
        self._pool: ThreadPoolExecutor | None = None
        self._ahead: dict[int, Future[dict[str, Any]]] = {}

    def __len__(self) -> int:
        return steps_per_epoch(len(self.source), self.batch_size, rank_and_count()[1])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for _ in range(len(self)):
            step = iteration(self.trainer) if self.trainer else self._step
            if self.trainer and self.trainer.overfit_batches:  # type: ignore[attr-defined]
                step %= int(self.trainer.num_training_batches)
            self._step = step + 1
            yield self._prefetched(step) if self.workers else self._batch(step)

    def items_of(self, key: str) -> Images:
        return _column(self.source, key)

    def _batch(self, step: int) -> dict[str, Any]:
        batch = self.source.draw(Position(self.batch_size, self.seed, step, *rank_and_count()))
        device = self.trainer.strategy.root_device if self.trainer else CPU
        if device.type != "cuda":
            return batch
        # Only from pinned memory is the copy made while earlier steps still run. A worker thread
        # would pin through the first GPU, and so occupy memory on it.
        with torch.cuda.device(device):
            return {
                key: part.pin_memory() if torch.is_tensor(part) else part
                for key, part in batch.items()
            }

    def _prefetched(self, step: int) -> dict[str, Any]:
        pool = self._pool = self._pool or ThreadPoolExecutor(self.workers)
        self._ahead = {
            coming: self._ahead.get(coming) or pool.submit(self._batch, coming)
            for coming in range(step, step + self.workers + 1)
        }
        return self._ahead[step].result()

    def state_dict(self) -> dict[str, int]:
        return {"step": self._step, "seed": self.seed}

    def load_state_dict(self, state: dict[str, int]) -> None:
        if not self.trainer:
            self._step, self.seed = state["step"], state["seed"]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None, "_ahead": {}}


class OrderedLoader:
    """Every item once, in order, with whole batches dealt to the ranks in turn.

    A rank that would get no batch repeats an early one, since Lightning skips its hooks otherwise.
    """

    def __init__(self, source: OrderedSource, batch_size: int) -> None:
        self.source, self.batch_size = source, batch_size

    def items_of(self, key: str) -> Images:
        return _column(self.source, key)

    def _starts(self) -> range:
        rank, ranks = rank_and_count()
        starts = range(0, len(self.source), self.batch_size)
        return starts[rank % len(starts) :: ranks]

    def __len__(self) -> int:
        return len(self._starts())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for start in self._starts():
            stop = min(start + self.batch_size, len(self.source))
            yield self.source.gather(np.arange(start, stop))
