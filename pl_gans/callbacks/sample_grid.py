"""Grids that show how training goes."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from torch import Tensor

from pl_gans.callbacks.subjects import output_folder, task_of
from pl_gans.core.curves import Curves
from pl_gans.core.examples import Examples
from pl_gans.core.interruption import interruptible
from pl_gans.core.module import GANModule
from pl_gans.core.reporting import is_dry_run, is_final_step, iteration
from pl_gans.errors import InputError, require_at_least, require_size
from pl_gans.media.audio import write_audio
from pl_gans.media.writing import to_grid, to_picture, write_image, write_time_lapse
from pl_gans.randomness import seeded
from pl_gans.tasks import Task


def _boards(trainer: Trainer) -> list[Any]:
    """The writers of all loggers that use TensorBoard."""
    ours = [item.writer for item in trainer.loggers if isinstance(item, Curves) and item.writer]
    return ours + [
        item.experiment for item in trainer.loggers if isinstance(item, TensorBoardLogger)
    ]


def publish_image(trainer: Trainer, folder: Path, name: str, image: Tensor) -> Path:
    """Write a uint8 image to `<folder>/<name>/step-<number>.png`, and to image loggers."""
    step = iteration(trainer)
    write_image(image, path := folder / name / f"step-{step:07d}.png")
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_image(name, [to_picture(image)], step=step)
    for board in _boards(trainer):
        board.add_image(name, image, step)
    return path


def publish_sound(trainer: Trainer, folder: Path, name: str, waveform: Any, rate: int) -> None:
    """Write a waveform to `<folder>/samples/step-<number>-<name>.wav`, and to audio loggers."""
    step, key = iteration(trainer), f"samples/{name}"
    write_audio(waveform, rate, folder / "samples" / f"step-{step:07d}-{name}.wav")
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_audio(key, [waveform], step=step, sample_rate=[rate])
    for board in _boards(trainer):
        board.add_audio(key, waveform, step, rate)


class SampleGrid(Callback):
    """Shows the same latents, or inputs beside their outputs, as training goes on, and at its end.

    Each grid goes to `samples/` in the run's folder, to wandb or TensorBoard when that is the
    logger, and, in a notebook, to one output that is updated in place. Speech families add a few
    recordings, before and after. The folder also gets `real.png`, a grid of training images, and at
    the end `time-lapse.gif`. An ordinary LightningModule needs only `sample(count, seed)`, which
    returns uint8 N x C x H x W; its files go to `trainer.log_dir`.

    Args:
        every_n_steps: The steps between two grids.
        count: The number of images.
        seed: Chooses the latents.
        columns: Images, or groups of them, per row; by default the grid is near square.

    Attributes:
        last_path: The newest grid's file.
    """

    def __init__(
        self, every_n_steps: int = 500, count: int = 16, seed: int = 0, columns: int | None = None
    ) -> None:
        require_at_least(1, every_n_steps=every_n_steps, columns=columns)
        require_size(grid_count=count)
        self.every_n_steps = every_n_steps
        self.count = count
        self.seed = seed
        self.columns = columns
        self.last_path: Path | None = None
        self._drawn_step, self._folder = 0, Path()
        self._display: Any = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._drawn_step, self._display, task = iteration(trainer), None, task_of(module)
        if type(task) is Task and not _has_own_preview(module):
            task.preview(Examples(trainer), self.count, self.seed)  # It refuses, before step 1.
        if is_dry_run(trainer):
            return
        self._folder = output_folder(trainer)
        if trainer.is_global_zero and task.real_key:
            # A stream of data, or batches that are no images, cannot be shown.
            with suppress(InputError, KeyError), seeded(self.seed, "grid"):
                real = Examples(trainer).training(task.real_key).at_most(self.count).whole()
                if real.ndim == 4:
                    write_image(to_grid(real, self.columns), self._folder / "real.png")

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if iteration(trainer) % self.every_n_steps == 0 or is_final_step(trainer):
            self._draw(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._draw(trainer, module)
        if trainer.is_global_zero and not is_dry_run(trainer):
            write_time_lapse(
                sorted(self._folder.glob("samples/step-*.png")), self._folder / "time-lapse.gif"
            )

    def _draw(self, trainer: Trainer, module: Any) -> None:
        if iteration(trainer) == self._drawn_step:
            return
        self._drawn_step, task, examples = iteration(trainer), task_of(module), Examples(trainer)
        with interruptible(trainer), seeded(self.seed, "grid", device=module.device):
            if not trainer.is_global_zero:
                return
            own = _has_own_preview(module)
            images = (
                module.preview(self.count, self.seed)
                if own
                else task.preview(examples, self.count, self.seed)
            )
            grid = to_grid(images, self.columns or task.grid_columns)
            sounds = task.preview_sounds(examples)
        if is_dry_run(trainer):
            return
        self.last_path = publish_image(trainer, self._folder, "samples", grid)
        for name, sound in sounds.items():
            publish_sound(trainer, self._folder, name, *sound)
        ipython = sys.modules.get("IPython")
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            if self._display is None:
                self._display = ipython.display.display(to_picture(grid), display_id=True)
            else:
                self._display.update(to_picture(grid))


def _has_own_preview(module: Any) -> bool:
    return getattr(type(module), "preview", GANModule.preview) is not GANModule.preview
