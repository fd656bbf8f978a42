"""Items as named rows of aligned columns, and their division into splits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pl_gans.data.loader import Position

# A smaller set cannot spare any items, and more than the most would only slow validation.
FEWEST_TO_SPLIT, MOST_HELD_OUT = 8, 2000


class Column(NamedTuple):
    """Row i is `values[rows[i]]`. `values` takes an array of indices."""

    values: Any
    rows: np.ndarray

    @classmethod
    def of(cls, values: Any) -> Column:
        return cls(values, np.arange(len(values)))


@dataclass
class Table:
    """Columns by batch key, whose rows belong together."""

    names: list[str]
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.names)

    def gather(self, indices: np.ndarray) -> dict[str, Any]:
        return {key: values[rows[indices]] for key, (values, rows) in self.columns.items()}

    def take(self, indices: np.ndarray) -> Table:
        columns = {
            key: Column(item.values, item.rows[indices]) for key, item in self.columns.items()
        }
        return Table([self.names[index] for index in indices], columns)

    def hold_out(
        self, share: float, fewest: int = FEWEST_TO_SPLIT, least: int = 2
    ) -> tuple[Table, Table]:
        """The rest and about `share` of the rows; both are the whole where none can be spared.

        The choice follows the names, so it needs no seed and barely moves when files are added.
        """
        if not share or len(self) < fewest:
            return self, self
        count = min(MOST_HELD_OUT, len(self) - 1, max(least, round(share * len(self))))
        keys = [hashlib.sha256(name.encode(errors="replace")).digest() for name in self.names]
        order = np.argsort(keys)
        return self.take(np.sort(order[count:])), self.take(np.sort(order[:count]))


@dataclass
class Split:
    """Tables that are shuffled independently. An epoch is as long as the longest."""

    tables: Sequence[Table]

    def __len__(self) -> int:
        return max(map(len, self.tables))

    def draw(self, position: Position) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for lane, table in enumerate(self.tables):
            batch |= table.gather(position.indices(len(table), lane))
        return batch

    def gather(self, indices: np.ndarray) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for table in self.tables:
            batch |= table.gather(indices % len(table))
        return batch

    def column(self, key: str) -> Column:
        return next(table.columns[key] for table in self.tables if key in table.columns)
