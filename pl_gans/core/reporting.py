"""Sends numbers to callbacks, loggers and the progress bar, on the one step axis.

`LightningModule.log` is not used: it costs over a millisecond a step, and it keeps repeating a
value that was logged once, so that an old FID would pass for a new one.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from pl_gans.core.lightning_compat import batches_done, can_stop_early
from pl_gans.core.updater import Updater
from pl_gans.ranks import from_all_ranks


def iteration(trainer: Trainer) -> int:
    """The number of finished iterations. An ordinary module's `global_step` may count more."""
    return (
        trainer.global_step
        if hasattr(trainer.lightning_module, "train_batch")
        else batches_done(trainer)
    )


def publish(trainer: Trainer, metrics: Mapping[str, float]) -> None:
    """Make `metrics` known to callbacks and write them to every logger at the current step."""
    tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}
    trainer.callback_metrics.update(tensors)
    trainer.logged_metrics.update(tensors)
    for logger in trainer.loggers:
        logger.log_metrics({**metrics, "epoch": trainer.current_epoch}, iteration(trainer))
        logger.save()


def is_dry_run(trainer: Trainer) -> bool:
    """Whether this is a `fast_dev_run`, which must write nothing."""
    return bool(trainer.fast_dev_run)  # type: ignore[attr-defined]


def is_final_step(trainer: Trainer) -> bool:
    """Whether the step that has just ended is known to be the run's last."""
    last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
    return (
        0 <= trainer.max_steps <= trainer.global_step
        or (last_epoch and trainer.is_last_batch)
        or (trainer.should_stop and can_stop_early(trainer))
    )


def planned_length(trainer: Trainer) -> dict[str, float]:
    """How many of "step" and of "epoch" the run is set to take; 0 where that is unknown."""
    steps, each = trainer.estimated_stepping_batches, trainer.num_training_batches
    steps = steps if 0 < steps < float("inf") else 0
    return {"step": steps, "epoch": steps / max(1, each)}


class StepLog:
    """Collects each step's values. It reads them from the device only to log or to display.

    Attributes:
        share: The current micro-batch's share of the batch.
    """

    DISPLAY_SECONDS = 1.0

    def __init__(self) -> None:
        self.share = 1.0
        self._latest: dict[str, Tensor] = {}
        self._step: dict[str, Tensor] = {}
        self._logits: list[tuple[Tensor, Tensor]] = []
        self._since, self._items = time.monotonic(), 0

    def weighted(self, value: Tensor) -> Tensor:
        return value if self.share == 1 else value * self.share

    def add(self, name: str, value: Tensor) -> Tensor:
        """Returns the step's total under this name."""
        value = self.weighted(value.detach().float())
        self._step[name] = self._step[name] + value if name in self._step else value
        return self._step[name]

    def add_logits(self, real: Tensor, fake: Tensor) -> None:
        self._logits.append((real.detach(), fake.detach()))

    def report(self, trainer: Trainer, updaters: Iterable[Updater], count: int, unit: str) -> None:
        """End a step, in which all ranks together have seen `count` items."""
        # A term that this step left out, such as a lazy penalty, keeps its latest value.
        values = self._latest = self._latest | self._step
        for updater in updaters:
            values[f"skipped/{updater.name}"] = updater.skipped
            if updater.gradient_norm is not None:
                values[f"gradient_norm/{updater.name}"] = updater.gradient_norm
        logits, self._logits = self._logits, []
        self._step, self._items = {}, self._items + count
        trainer.callback_metrics.update(values)
        interval, final = trainer.log_every_n_steps, is_final_step(trainer)  # type: ignore[attr-defined]
        log = interval and (trainer.global_step % interval == 0 or final)
        due = final or time.monotonic() - self._since > self.DISPLAY_SECONDS
        display = due and trainer.progress_bar_callback
        if not (log or display):
            return
        means = {
            name: torch.stack([part.float().mean() for part in parts]).mean()
            for name, parts in zip(("logits/real", "logits/fake"), zip(*logits))
        }
        trainer.callback_metrics.update(means)
        values = values | means
        stacked = torch.stack([value.float().reshape(()) for value in values.values()])
        numbers = dict(zip(values, stacked.tolist()))  # One wait for all of them.
        if log:
            rates = {f"lr/{item.name}": item.optimizer.param_groups[0]["lr"] for item in updaters}
            publish(trainer, numbers | rates)
        if display:
            shown = {f"{unit}/s": self._items / (time.monotonic() - self._since)}
            for name, value in numbers.items():
                if name.startswith("loss/"):
                    optimizer = name.split("/")[1]
                    shown[optimizer] = shown.get(optimizer, 0) + value
            trainer.progress_bar_metrics.update(shown)
            self._since, self._items = time.monotonic(), 0


class HeldOutScores:
    """Collects each item's scores over one pass of validation or testing."""

    def __init__(self) -> None:
        self._batches: list[dict[str, Tensor]] = []

    def add(self, scores: Mapping[str, Tensor]) -> None:
        self._batches.append(
            {name: torch.atleast_1d(part).detach().cpu() for name, part in scores.items()}
        )

    def log(self, module: Any, summarize: Callable[[dict[str, Tensor]], dict[str, Any]]) -> None:
        """Gathered whole, since ranks may have seen different kinds of score."""
        trainer, columns = module.trainer, defaultdict(list)
        for scores in (batch for share in from_all_ranks(self._batches) for batch in share):
            for name, values in scores.items():
                columns[name].append(values)
        self._batches = []
        if not columns:
            return
        summary = summarize({name: torch.cat(parts) for name, parts in columns.items()})
        stage, fitting = "test" if trainer.testing else "val", trainer.state.fn == "fit"
        named = {f"{stage}/{name}": float(value) for name, value in summary.items()}
        # In a fit, Lightning would give loggers the number of the step before.
        module.log_dict(named, batch_size=1, sync_dist=True, logger=False if fitting else None)
        if fitting and not trainer.sanity_checking:
            publish(trainer, named)
            if module.validation_metric and (name := module.validation_metric[0]) in named:
                trainer.progress_bar_metrics[name] = named[name]
