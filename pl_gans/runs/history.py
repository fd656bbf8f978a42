"""Which earlier checkpoints a run keeps."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pl_gans.runs.format import intact_step
from pl_gans.runs.run import LAST, Run


def numbered_name(step: int) -> str:
    return f"step-{step:07d}.ckpt"


def thinned(steps: list[int], count: int, now: int) -> list[int]:
    """`count` of the rising `steps`, with the newest, and the rest spread evenly up to `now`."""
    steps = list(steps)
    while len(steps) > count:
        edges = [0, *steps, now]
        gaps = [edges[index + 2] - edges[index] for index in range(len(steps) - 1)]
        del steps[gaps.index(min(gaps))]
    return steps


class History:
    """A run's numbered checkpoints. Files that it does not list are never deleted.

    Args:
        run: The run.
        count: How many to keep; `None` is all.
        spread: Keep earlier versions of `last.ckpt`, spread over the run, and not the last few.
        numbered: Their names so far.
    """

    def __init__(self, run: Run, count: int | None, spread: bool, numbered: list[str]) -> None:
        self.run, self.count, self.spread = run, count, spread
        matches = (re.fullmatch(r"step-(\d+)\.ckpt", str(name)) for name in numbered)
        self._steps = sorted({int(match[1]) for match in matches if match})
        self._start: int | None = None
        self._last: int | None = None

    @property
    def numbered(self) -> list[str]:
        return list(map(numbered_name, self._steps))

    def resume(self, step: int) -> None:
        self._start = step
        if self.spread and intact_step(self.run.folder / LAST) == step:
            self._last = step
        elif (self.run.folder / numbered_name(step)).exists():
            self._steps = sorted({*self._steps, step})

    @contextmanager
    def saving(self, step: int, numbered: bool, writes: bool) -> Iterator[list[str]]:
        """Around the replacement of `last.ckpt`. Yields the other files to write."""
        before = {*self._steps, step} if numbered else set(self._steps)
        # Under a second name, the previous file stays at no cost in time.
        if self.spread and self._last not in (None, step):
            before.add(self._last or 0)
            if writes and (self.run.folder / LAST).exists():
                self.run.duplicate(LAST, numbered_name(self._last or 0))
        if self.count and self.spread:
            others = thinned(sorted(before - {self._start}), self.count, step)
            self._steps = sorted({*others, *before & {self._start}})
        else:
            self._steps = sorted(before)[-(self.count or len(before)) :]
        yield [numbered_name(step)] if numbered else []
        self._last = step
        for expired in before.difference(self._steps) if writes else ():
            (self.run.folder / numbered_name(expired)).unlink(missing_ok=True)

    def after_divergence(self, skipping_since: int | None) -> str:
        """Make sure that `last.ckpt` is one that could still learn, and say what there is.

        The update that wrecks a model is itself finite, so it may be the last one that was saved.
        """
        last, earlier = self._last, [step for step in self._steps if step != self._last]
        if last is None:
            return "This job had saved no checkpoint."
        if skipping_since is not None and skipping_since <= last != self._start and earlier:
            self.run.duplicate(numbered_name(last := earlier.pop()), LAST)
            self.run.update({"step": last})
        names = ", ".join(map(numbered_name, earlier))
        return f"{self.run.folder / LAST} is from step {last}." + (
            f" Earlier ones: {names}." if names else ""
        )
