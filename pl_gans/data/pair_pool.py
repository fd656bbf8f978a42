"""Mixes the pairs of many batches, and stays a pure function of the seed and the step."""

from collections.abc import Callable

import torch
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.data.loader import Position
from pl_gans.randomness import stream
from pl_gans.transforms import upload


class PairPool:
    """Real-ESRGAN's pool of finished pairs, for damage whose kind a whole batch shares.

    Until it is full, it stores each batch and also passes it on. After that, it swaps each batch
    for as many random stored pairs. No checkpoint holds it: a resumed run makes again the few
    dozen batches whose pairs were in it.

    Args:
        size: How many pairs it holds; rounded up to a multiple of the batch size.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._pairs: Batch = {}
        self._next: Position | None = None

    def exchange(self, batch: Batch, position: Position, make: Callable[[int], Batch]) -> Batch:
        """What to train on in place of `batch`. `make(step)` gives an earlier step's batch."""
        filling = self._filling_steps(position)
        if position != self._next:
            length = filling * position.batch_size
            self._pairs = {
                key: part.new_zeros(length, *part.shape[1:]) for key, part in batch.items()
            }
            for step in self._steps_in_pool(position):
                self._swap(make(step), position._replace(step=step))
        self._next = position._replace(step=position.step + 1)
        stored = self._swap(batch, position)
        return batch if position.step < filling else stored

    def _filling_steps(self, position: Position) -> int:
        return -(-self.size // position.batch_size)

    def _slots(self, position: Position) -> Tensor:
        count, filling = position.batch_size, self._filling_steps(position)
        if position.step < filling:
            return torch.arange(count) + position.step * count
        random = stream(position.seed, "pair pool", position.step, position.rank)
        return torch.from_numpy(random.choice(filling * count, count, replace=False))

    def _steps_in_pool(self, position: Position) -> list[int]:
        """The earlier steps, in order, that were the last to write to some slot."""
        open_slots = set(range(self._filling_steps(position) * position.batch_size))
        steps = []
        for step in reversed(range(position.step)):
            if not open_slots:
                break
            if written := open_slots.intersection(
                self._slots(position._replace(step=step)).tolist()
            ):
                open_slots -= written
                steps.append(step)
        return steps[::-1]

    def _swap(self, batch: Batch, position: Position) -> Batch:
        slots = upload(self._slots(position), next(iter(batch.values())).device)
        stored = {key: part.index_select(0, slots) for key, part in self._pairs.items()}
        for key, part in self._pairs.items():
            part.index_copy_(0, slots, batch[key])
        return stored
