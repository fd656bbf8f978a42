"""Turns what a user asks for into target vectors."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.errors import InputError, require_choice

Request = str | int | Sequence[str] | Mapping[str, bool] | Tensor
HAIR_COLORS = ("Black_Hair", "Blond_Hair", "Brown_Hair", "Gray_Hair")


@dataclass
class Labels:
    """The names in order, whether exactly one holds, and groups of which at most one does."""

    names: list[str]
    classes: bool
    groups: Sequence[Sequence[str]] | None

    def __post_init__(self) -> None:
        for name in (name for group in self.groups or () for name in group):
            require_choice("Each member of exclusive_groups", name, self.names)

    def rows(self, labels: Tensor | None) -> Tensor:
        """A batch's labels as N x labels floats."""
        count = len(self.names)
        if labels is not None and labels.ndim == 1 and self.classes:
            labels = F.one_hot(labels.long(), count)
        if labels is None or labels.shape[1:] != (count,):
            raise InputError(f"A batch needs a 'label' of N x {count} values, or N class indices.")
        return labels.float()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy, summed over the labels and averaged over the batch."""
        if self.classes:
            return F.cross_entropy(logits.to(targets), targets)
        total = F.binary_cross_entropy_with_logits(logits.to(targets), targets, reduction="sum")
        return total / len(logits)

    def vector(self, request: Request) -> Tensor:
        """One or N rows with a value for each label, and NaN where an image is to keep its own."""
        if isinstance(request, Tensor):
            if request.ndim not in (1, 2) or request.shape[-1] != len(self.names):
                raise InputError(
                    f"A tensor of labels needs {len(self.names)} columns: {self.names}."
                )
            return torch.atleast_2d(request).float()
        changes = self._changes(request)
        if self.classes and (len(changes) != 1 or not all(changes.values())):
            raise InputError(f"Choose exactly one of the classes: {', '.join(self.names)}.")
        groups = [HAIR_COLORS] if self.groups is None else self.groups
        values = {
            member: False
            for group in ([self.names] if self.classes else groups)
            if any(changes.get(name) for name in group)
            for member in group
        } | changes
        return torch.tensor([[float(values.get(name, "nan")) for name in self.names]])

    def _changes(self, request: str | int | Sequence[str] | Mapping[str, bool]) -> dict[str, bool]:
        if isinstance(request, int):
            require_choice("A label's index", request, range(len(self.names)))
            request = self.names[request]
        if isinstance(request, Mapping):
            changes = {name: value > 0 for name, value in request.items()}
        else:
            changes = dict(map(self._parse, [request] if isinstance(request, str) else request))
        for name in changes:
            require_choice("A label", name, self.names)
        return changes

    def _parse(self, text: str) -> tuple[str, bool]:
        """A name, or "name=0" to remove that attribute."""
        text = unicodedata.normalize("NFC", text) if text not in self.names else text
        name, _, value = text.rpartition("=")
        if text in self.names or value not in ("0", "1", "-1"):
            return text, True
        return name, value == "1"
