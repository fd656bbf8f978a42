"""A progress bar for a whole run."""

import sys
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm


class RunProgressBar(TQDMProgressBar):
    """Shows steps, time left, images a second and losses. Epochs are too short for a bar."""

    def init_train_tqdm(self) -> Tqdm:
        total = self.trainer.estimated_stepping_batches
        return Tqdm(
            desc="Step",
            initial=self.trainer.global_step,
            total=total if 0 < total < float("inf") else None,
            disable=self.is_disabled,
            dynamic_ncols=True,
            file=sys.stdout,
            # A log file keeps every redraw.
            mininterval=0.5 if sys.stdout.isatty() else 10,
            smoothing=0,
            bar_format="{desc} {n_fmt}/{total_fmt} |{bar:10}| {elapsed}, {remaining} left{postfix}",
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:  # type: ignore[override]
        self.train_progress_bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
        self.train_progress_bar.update(trainer.global_step - self.train_progress_bar.n)

    def on_train_epoch_start(self, *_: Any) -> None:  # type: ignore[override]
        pass

    on_train_epoch_end = on_train_epoch_start
