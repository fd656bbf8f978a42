"""A progress bar for a whole run."""

import sys
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer, TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm

from pl_gans.core.reporting import iteration


class RunProgressBar(TQDMProgressBar):
    """Shows steps, time left, images a second and losses. Epochs are too short for a bar."""

    def init_train_tqdm(self) -> Tqdm:
        total = self.trainer.estimated_stepping_batches
        return Tqdm(
            initial=iteration(self.trainer),
            total=total if 0 < total < float("inf") else None,
            disable=self.is_disabled,
            dynamic_ncols=True,
            file=sys.stdout,
            # A log file keeps every redraw.
            mininterval=0.5 if sys.stdout.isatty() else 10,
            bar_format="Step {n_fmt}/{total_fmt} |{bar:10}| {elapsed}{desc}{postfix}",
        )

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(
            desc="Validating",
            leave=False,
            delay=5,
            mininterval=5,
            disable=self.is_disabled,
            file=sys.stdout,
        )

    init_sanity_tqdm = init_validation_tqdm

    def on_validation_batch_start(self, *_: Any, **__: Any) -> None:
        pass

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self.val_progress_bar.update()

    def on_validation_end(self, *_: Any) -> None:
        self.val_progress_bar.close()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        bar = self.train_progress_bar
        if bar.disable:
            return
        timers = [item for item in trainer.callbacks if isinstance(item, Timer)]  # type: ignore[attr-defined]
        limits = [timer.time_remaining() for timer in timers]
        if bar.total:
            pace = bar.format_dict["elapsed"] / (iteration(trainer) - bar.initial)
            limits.append(pace * (bar.total - iteration(trainer)))
        if known := [limit for limit in limits if limit is not None]:
            bar.set_description_str(f", {bar.format_interval(max(0, min(known)))} left", False)
        bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
        bar.update(iteration(trainer) - bar.n)

    def on_train_epoch_start(self, *_: Any) -> None:
        pass

    def on_train_epoch_end(self, *_: Any) -> None:
        pass
