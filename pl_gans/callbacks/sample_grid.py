"""Grids that show how training goes."""

import sys
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from torch import Tensor

from pl_gans.core.reporting import is_dry_run, is_final_step
from pl_gans.errors import require_at_least
from pl_gans.media.audio import write_audio
from pl_gans.media.writing import to_grid, to_picture, write_image


def publish_image(trainer: Trainer, folder: Path, name: str, image: Tensor) -> Path:
    """Write a uint8 image to `<folder>/<name>/step-<number>.png`, and to image loggers."""
    path = folder / name / f"step-{trainer.global_step:07d}.png"
    write_image(image, path)
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_image(name, [to_picture(image)], step=trainer.global_step)
        elif isinstance(logger, TensorBoardLogger):
            logger.experiment.add_image(name, image, trainer.global_step)
    return path


def publish_sound(trainer: Trainer, folder: Path, name: str, waveform: Any, rate: int) -> None:
    """Write a waveform to `<folder>/samples/step-<number>-<name>.wav`, and to audio loggers."""
    step, key = trainer.global_step, f"samples/{name}"
    write_audio(waveform, rate, folder / "samples" / f"step-{step:07d}-{name}.wav")
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_audio(key, [waveform], step=step, sample_rate=[rate])
        elif isinstance(logger, TensorBoardLogger):
            logger.experiment.add_audio(key, waveform, step, rate)


class SampleGrid(Callback):
    """Shows the same latents, or inputs beside their outputs, as training goes on, and at its end.

    Each grid goes to `samples/` in the run's folder, to wandb or TensorBoard when that is the
    logger, and, in a notebook, to one output that is updated in place. Speech families add a few
    recordings, before and after.

    Args:
        every_n_steps: The interval.
        count: The number of images.
        seed: Chooses the latents.
        columns: Images, or groups of them, per row; by default the grid is near square.

    Attributes:
        last_path: The newest grid's file.
    """

    def __init__(
        self, every_n_steps: int = 500, count: int = 16, seed: int = 0, columns: int | None = None
    ) -> None:
        require_at_least(1, every_n_steps=every_n_steps, count=count, columns=columns)
        self.every_n_steps = every_n_steps
        self.count = count
        self.seed = seed
        self.columns = columns
        self.last_path: Path | None = None
        self._drawn_step = 0
        self._display: Any = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._drawn_step, self._display = trainer.global_step, None
        if not is_dry_run(trainer):
            module.run_folder()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if trainer.global_step % self.every_n_steps == 0 or is_final_step(trainer):
            self._draw(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._draw(trainer, module)

    def _draw(self, trainer: Trainer, module: Any) -> None:
        if not trainer.is_global_zero or trainer.global_step == self._drawn_step:
            return
        self._drawn_step = trainer.global_step
        grid = to_grid(module.preview(self.count, self.seed), self.columns)
        if is_dry_run(trainer):
            return
        self.last_path = publish_image(trainer, module.run_folder(), "samples", grid)
        for name, sound in getattr(module, "preview_sounds", dict)().items():
            publish_sound(trainer, module.run_folder(), name, *sound)
        ipython = sys.modules.get("IPython")
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            if self._display is None:
                self._display = ipython.display.display(to_picture(grid), display_id=True)
            else:
                self._display.update(to_picture(grid))
