"""Sends numbers to callbacks, loggers and the progress bar, on the one step axis.

`LightningModule.log` is not used: it costs over a millisecond a step, and it keeps repeating a
value that was logged once, so that an old FID would pass for a new one.
"""

import time
from collections.abc import Mapping

import torch
from lightning.pytorch import Trainer
from torch import Tensor


def publish(trainer: Trainer, metrics: Mapping[str, float]) -> None:
    """Make `metrics` known to callbacks and write them to every logger at the current step."""
    tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}
    trainer.callback_metrics.update(tensors)
    trainer.logged_metrics.update(tensors)
    for logger in trainer.loggers:
        logger.log_metrics({**metrics, "epoch": trainer.current_epoch}, trainer.global_step)
        logger.save()


def is_dry_run(trainer: Trainer) -> bool:
    """Whether this is a `fast_dev_run`, which must write nothing."""
    return bool(trainer.fast_dev_run)  # type: ignore[attr-defined]


def is_final_step(trainer: Trainer) -> bool:
    """Whether the step that has just ended is known to be the run's last."""
    last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return (
        trainer.global_step == trainer.max_steps
        or (last_epoch and trainer.is_last_batch)
        or (trainer.should_stop and trainer.fit_loop._can_stop_early)
    )


def planned_length(trainer: Trainer) -> dict[str, float]:
    """How many of "step" and of "epoch" the run is set to take; 0 where that is unknown."""
    steps, each = trainer.estimated_stepping_batches, trainer.num_training_batches
    steps = steps if 0 < steps < float("inf") else 0
    return {"step": steps, "epoch": steps / max(1, each)}


class StepReporter:
    """Reports each step's values. It reads them from the device only to log or to display."""

    DISPLAY_SECONDS = 1.0

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._images = 0

    def report(self, trainer: Trainer, values: Mapping[str, Tensor], images: int) -> None:
        trainer.callback_metrics.update(values)
        self._images += images
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        final = is_final_step(trainer)
        log = interval and (trainer.global_step % interval == 0 or final)
        due = final or time.monotonic() - self._since > self.DISPLAY_SECONDS
        display = due and trainer.progress_bar_callback
        if not (log or display):
            return
        numbers = {name: float(value) for name, value in values.items()}
        if log:
            publish(trainer, numbers)
        if display:
            shown = {"images/s": self._images / (time.monotonic() - self._since)}
            for name, value in numbers.items():
                if name.startswith("loss/"):
                    optimizer = name.split("/")[1]
                    shown[optimizer] = shown.get(optimizer, 0) + value
            trainer.progress_bar_metrics.update(shown)
            self._since, self._images = time.monotonic(), 0
