"""Declares, in a constructor's annotations, what exports and resumed runs keep of each option.

    def __init__(self, width: Fixed[int] = 64, mode: Exported[str] = "eval", lr: float = 2e-4): ...

An unmarked option concerns training alone: checkpoints hold it, a resumed run may change it, and
exports leave it out. Where a constructor marks none of its options, exports keep them all.
"""

import inspect
from enum import Enum
from typing import Annotated, Any, TypeVar, get_args


class Role(Enum):
    FIXED = "fixed"
    EXPORTED = "exported"
    FIXED_IN_RUN = "fixed in a run"
    TRAINING = "training"


_Value = TypeVar("_Value")
Fixed = Annotated[_Value, Role.FIXED]
"""Gives the weights their meaning. Exports keep it, and it can never change."""
Exported = Annotated[_Value, Role.EXPORTED]
"""Inference reads it. Exports keep it, and it may change."""
FixedInRun = Annotated[_Value, Role.FIXED_IN_RUN]
"""Shapes networks that only training uses. It cannot change on resuming; exports leave it out."""

_ALWAYS_TRAINING = ("compiled", "micro_batches", "seed", "optimization")


def constructor_roles(kind: type) -> dict[str, Role]:
    """Each option of a class, with those that it passes on to its parents through `**kwargs`."""
    roles: dict[str, Role] = {}
    accepting = True
    for ancestor in kind.__mro__[:-1]:
        if "__init__" not in vars(ancestor):
            continue
        _, *parameters = inspect.signature(vars(ancestor)["__init__"]).parameters.values()
        named = [
            item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
        ]
        marks = {item.name: _mark(item.annotation) for item in named}
        unmarked = Role.TRAINING if any(marks.values()) else Role.EXPORTED
        for name, mark in marks.items():
            if accepting and name not in roles:
                roles[name] = Role.TRAINING if name in _ALWAYS_TRAINING else mark or unmarked
            elif name in roles and mark is Role.FIXED:  # A subclass cannot set a parent's free.
                roles[name] = mark
        accepting = accepting and any(item.kind is item.VAR_KEYWORD for item in parameters)
    return roles


def _mark(annotation: Any) -> Role | None:
    if isinstance(annotation, str):  # Under `from __future__ import annotations`.
        names = {"Fixed": Role.FIXED, "Exported": Role.EXPORTED, "FixedInRun": Role.FIXED_IN_RUN}
        return names.get(annotation.partition("[")[0].rpartition(".")[2])
    return next((part for part in get_args(annotation) if isinstance(part, Role)), None)
