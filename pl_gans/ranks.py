"""Plain objects across the ranks of a process group. Without a group, there is one rank."""

from collections.abc import Callable
from typing import Any

from torch import distributed

from pl_gans.errors import InputError


def rank_and_count() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def from_all_ranks[Value](value: Value) -> list[Value]:
    """Each rank's `value`, in their order. All must call it."""
    values = [value] * rank_and_count()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def from_rank_zero[Value](compute: Callable[[], Value]) -> Value:
    """What `compute` gives on the first rank, where alone it runs. All must call it.

    A fault in the input is raised on every rank, so that none is left waiting.
    """
    rank, count = rank_and_count()
    if count == 1:
        return compute()
    holder: list[Any] = [None, None]
    if rank == 0:
        try:
            holder[0] = compute()
        except (InputError, OSError) as error:
            holder[1] = error
    distributed.broadcast_object_list(holder)
    if holder[1]:
        raise holder[1]
    return holder[0]
