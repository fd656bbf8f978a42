"""Reads many files on all the cores that the job was given."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm.auto import tqdm


def usable_cores() -> int:
    """Those of this job, which on a cluster are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel[Input, Result](
    function: Callable[[Input], Result],
    inputs: Sequence[Input],
    label: str,
    progress: bool,
    each: int = 32,
) -> Iterator[Result]:
    """The results in order. They come in rounds of `each` a core, so that they never pile up."""
    cores = usable_cores()
    bar = tqdm(desc=label, total=len(inputs), delay=1, leave=False, disable=not progress)
    with ThreadPoolExecutor(cores) as pool, bar:
        for start in range(0, len(inputs), each * cores):
            for result in pool.map(function, inputs[start : start + each * cores]):
                bar.update()
                yield result
