"""Learning-rate schedules as pure functions of the step, so that they need no saved state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pl_gans.errors import InputError, require_at_least, require_choice


@dataclass(frozen=True)
class Schedule:
    """A factor on the learning rate.

    Args:
        kind: "constant"; "linear" or "cosine", from 1 at step `start` to `final` at step `end`;
            "steps", which multiplies by `factor` at each of the `milestones`; or "exponential",
            which does so at every step, down to `final`.
        warmup: The number of first steps over which the factor also ramps up from 0.
        unit: "epoch" makes all these numbers count finished epochs in place of steps.
        period: Start again after this many.
        length: The length of the run for which these numbers are stated. In a longer or shorter
            run, the schedule is stretched to fit.
    """

    kind: str = "constant"
    start: int = 0
    end: int | None = None
    final: float = 0.0
    milestones: Sequence[int] = ()
    factor: float = 0.1
    warmup: int = 0
    unit: str = "step"
    period: int | None = None
    length: int | None = None

    def __post_init__(self) -> None:
        require_choice(
            "A schedule's kind", self.kind, ("constant", "linear", "cosine", "steps", "exponential")
        )
        require_choice("A schedule's unit", self.unit, ("step", "epoch"))
        require_at_least(1, period=self.period, length=self.length)
        require_at_least(
            0,
            start=self.start,
            end=self.end,
            final=self.final,
            factor=self.factor,
            warmup=self.warmup,
        )
        if self.kind in ("linear", "cosine") and (self.end is None or self.end <= self.start):
            raise InputError(f"A {self.kind} schedule needs an `end` step after its `start`.")
        if not isinstance(self.milestones, list | tuple):
            raise InputError(f"`milestones` must be a list of steps, not {self.milestones!r}.")
        if (self.kind == "steps") != bool(self.milestones):
            raise InputError("`milestones` and a schedule of kind 'steps' go together.")

    def position(self, step: int, epoch: int, planned_steps: int | None) -> int:
        """How far a run has come, in the schedule's own count."""
        if self.length and planned_steps:
            return step * self.length // planned_steps
        return epoch if self.unit == "epoch" else step

    def __call__(self, step: int) -> float:
        step = step % self.period if self.period else step
        ramp = min(1, (step + 1) / max(1, self.warmup))
        if self.kind == "exponential":
            return ramp * max(self.final, self.factor**step)
        if self.kind in ("constant", "steps"):
            return ramp * self.factor ** sum(step >= milestone for milestone in self.milestones)
        assert self.end is not None
        progress = min(1, max(0, (step - self.start) / (self.end - self.start)))
        if self.kind == "cosine":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return ramp * (1 + (self.final - 1) * progress)
