"""The classes that a conditional generator draws."""

import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, distributed, nn

from pl_gans.errors import InputError
from pl_gans.ranks import rank_and_count
from pl_gans.tasks.labels import Labels

Label = str | int | Sequence[str | int] | Tensor

_UNSAFE_IN_PATHS = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$')
_LONGEST_FOLDER_BYTES = 200


class Classes(nn.Module):
    """The names of a generator's classes, and how often training has lately shown each.

    Attributes:
        counts: Proportional to those frequencies. An EMA generator's batch statistics are right
            only if they are estimated at the same ones.
    """

    # The share of `counts` that each `observe` keeps.
    MEMORY = 0.99
    counts: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        texts = all(isinstance(name, str) and name for name in names)
        if not (texts and len(set(names)) == len(names) >= 2):
            raise InputError(f"Classes need two or more different names, not {names!r:.200}.")
        self.names, self._labels = list(names), Labels(list(names), True, ())
        self.register_buffer("counts", torch.ones(len(names)))

    def of_batch(self, labels: Tensor | None) -> Tensor:
        """A batch's "label", of N class numbers or N x classes values, as N x classes floats."""
        return self._labels.rows(labels)

    def rows(self, label: Label | None) -> Tensor:
        """What a user asks for, as one or more rows of a weight for each class, on the CPU.

        `None` is every class in turn.
        """
        if label is None:
            return torch.eye(len(self.names))
        if isinstance(label, Tensor) and label.is_floating_point():
            if not (label.numel() and label.isfinite().all()):
                raise InputError("A tensor of labels must be finite, and not empty.")
            return self._labels.vector(label).detach().cpu()
        items: Any = label.tolist() if hasattr(label, "tolist") else label
        items = items if isinstance(items, list | tuple) else [items]
        if not items or not all(isinstance(item, str | Integral) for item in items):
            raise InputError(
                f"A label is a class's name or number, a list of those, or a float tensor of "
                f"weights, not {label!r:.80}."
            )
        known: dict[Any, Tensor] = {
            item: self._labels.vector(item if isinstance(item, str) else int(item))
            for item in dict.fromkeys(items)
        }
        return torch.cat([known[item] for item in items])

    def rows_for(self, label: Label, count: int) -> Tensor:
        """`rows`, of which there must be one for all `count` images, or one for each."""
        if len(rows := self.rows(label)) not in (1, count):
            raise InputError(f"There are {len(rows)} labels for {count} images.")
        return rows

    def observe(self, labels: Tensor) -> None:
        """Count a training batch's N x classes labels. All ranks must call it."""
        seen = labels.sum(0)
        if rank_and_count()[1] > 1:
            distributed.all_reduce(seen)
        self.counts.mul_(self.MEMORY).add_(seen)

    def as_in_training(self, count: int) -> Tensor:
        """`count` one-hot rows, sorted, with the frequencies that were observed."""
        return F.one_hot(in_proportion(self.counts.cpu(), count), len(self.names)).float()

    def folders(self) -> list[str]:
        """A folder's name for each class: its own name, as far as that is safe in a path."""
        names = [
            _UNSAFE_IN_PATHS.sub(
                "_", name.encode(errors="replace")[:_LONGEST_FOLDER_BYTES].decode(errors="ignore")
            )
            for name in self.names
        ]
        if len({name.casefold() for name in names}) < len(names):
            return [f"{number}-{name}" for number, name in enumerate(names)]
        return names


def in_proportion(weights: Tensor, count: int) -> Tensor:
    """`count` class numbers in rising order, each class as often as its weight says."""
    edges = weights.double().cumsum(0)
    return torch.searchsorted(edges, (torch.arange(count) + 0.5).double() / count * edges[-1])
