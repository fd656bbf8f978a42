"""What modules and callbacks may ask of a DataModule."""

from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pl_gans.metrics import Images


@runtime_checkable
class HasFacts(Protocol):
    """A DataModule that has found out something that networks are built from."""

    @property
    def facts(self) -> dict[str, Any]:
        """Plain values, such as the names of the labels."""


@runtime_checkable
class Examinable(Protocol):
    """A DataModule whose items can be read by number, for previews, scores and a run's identity."""

    folder: Path

    def options(self) -> dict[str, Any]:
        """The constructor's arguments."""

    def settings(self) -> dict[str, Any]:
        """How the items were read, as plain values that the model keeps."""

    def training_names(self) -> list[str]:
        """The names of the items that training sees."""

    def column(self, key: str, split: str = "train", stored: bool = False) -> Images:
        """One key of a split's items, unaugmented and on the CPU; if `stored`, uncropped too."""

    def holds_out(self, split: str) -> bool:
        """Whether `split` has items that training never sees."""

    def first_batch(self, split: str, count: int) -> dict[str, Any]:
        """A split's first items, as its loader gives them."""


@runtime_checkable
class HasItems(Protocol):
    """One of our loaders, passed to a Trainer without its DataModule."""

    def items_of(self, key: str) -> Images:
        """One key of its items, as they are stored."""
