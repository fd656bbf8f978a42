"""Plain objects across the ranks of a process group. Without a group, there is one rank."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import distributed

Value = TypeVar("Value")


def rank_and_count() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def from_all_ranks(value: Value) -> list[Value]:
    """Each rank's `value`, in their order. All must call it."""
    values = [value] * rank_and_count()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def from_rank_zero(compute: Callable[[], Value]) -> Value:
    """What `compute` gives on the first rank, where alone it runs. All must call it."""
    rank, count = rank_and_count()
    holder: list[Any] = [compute() if rank == 0 else None]
    if count > 1:
        distributed.broadcast_object_list(holder)
    return holder[0]
