"""What a checkpoint's header holds, so that a resumed run goes on as the original would have."""

from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_warn
from torch.utils.data import RandomSampler

from pl_gans.core.lightning_compat import time_limit
from pl_gans.core.optimizers import Optimizers
from pl_gans.core.reporting import planned_length
from pl_gans.messages import say

# A schedule that ends on a smaller factor than this has all but stopped the learning.
SPENT_BELOW = 0.02


@dataclass
class Continuity:
    """The facts about a run that are settled when it starts.

    Attributes:
        resumed: The header of the checkpoint that the present fit resumes.
        planned_steps: The length that stages and schedules are shares of. `None` is the paper's.
        batch_size: That of the fit's first batch; 0 before it.
    """

    resumed: dict[str, Any] | None = None
    planned_steps: int | None = None
    batch_size: int = 0

    def begin(self, trainer: Trainer) -> None:
        self.batch_size = 0
        if self.resumed:
            self.planned_steps = self.resumed.get("planned_steps")
        elif not trainer.global_step:
            self.planned_steps = int(planned_length(trainer)["step"]) or None

    def report_plan(self, trainer: Trainer, optimizers: Optimizers, stages: dict[str, int]) -> None:
        """Say what a limit on time may cut off, and what a longer run would not learn from."""
        lengths, stages = planned_length(trainer), dict(stages)
        for name in (name for name, step in stages.items() if 0 < lengths["step"] <= step):
            rank_zero_warn(
                f"This run ends at step {lengths['step']}, within the first stage: {name} would "
                f"begin at step {stages[name]}. Lower pretraining_steps, or leave it out."
            )
        for name, updater in optimizers.updaters.items():
            schedule = updater.recipe.schedule
            if not (schedule and (end := schedule.end or max(schedule.milestones, default=0))):
                continue
            unit, start = (
                schedule.unit,
                schedule.start if schedule.end else min(schedule.milestones),
            )
            if schedule.length and self.planned_steps:
                unit, (start, end) = (
                    "step",
                    (part * self.planned_steps // schedule.length for part in (start, end)),
                )
            if not schedule.period:
                each = trainer.num_training_batches if unit == "epoch" else 1
                stages[f"the decay of the {name}'s learning rate"] = start * each  # type: ignore[assignment]
            if schedule.end and schedule.final <= SPENT_BELOW and lengths[unit] > 1.05 * end + 1:
                rank_zero_warn(
                    f"The {name}'s learning rate is spent after {end} {unit}s, but this run may be "
                    "longer. To learn until its end, set a later `start` and `end` in "
                    f"optimization[{name!r}]['schedule'], or set that to None."
                )
        if time_limit(trainer) and (
            coming := [
                f"{name} at step {step:,}"
                for name, step in stages.items()
                if step > trainer.global_step
            ]
        ):
            say(
                f"max_time may end this run before it reaches {', '.join(coming)}. To go through "
                "every stage, set max_steps to what the time allows."
            )

    def note_first_batch(self, trainer: Trainer, size: int) -> None:
        self.batch_size, now = size, {"batch_size": size, "devices": trainer.world_size}
        if not (before := self.resumed):
            return
        changes = [f"{key} {before[key]} -> {now[key]}" for key in now if before[key] != now[key]]
        if isinstance(getattr(trainer.train_dataloader, "sampler", None), RandomSampler):
            changes.append("a DataLoader that shuffles anew")
        if changes:
            rank_zero_warn(
                f"Resuming at step {trainer.global_step} with {', '.join(changes)}. Progress is "
                "kept, but the run is no longer an exact continuation."
            )
