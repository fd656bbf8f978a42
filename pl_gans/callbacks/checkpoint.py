"""Checkpoints by time, by step and by quality."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn

from pl_gans.core.reporting import is_dry_run, is_final_step
from pl_gans.core.runs import LAST, continued_folder, last_checkpoints, new_folder, run_checkpoints
from pl_gans.errors import DivergenceError, require_at_least
from pl_gans.files import RUN_MARK


class GANCheckpoint(ModelCheckpoint):
    """Keeps `last.ckpt` current, and `best.ckpt` and numbered checkpoints beside it.

    A Trainer with no checkpoint callback of its own gets this one. It subclasses
    `ModelCheckpoint` only so that `ckpt_path="last"`, `ckpt_path="best"` and loggers find its
    files.

    Args:
        dirpath: The folder; by default the run's own. If it holds another run's checkpoints, a
            new subfolder is used.
        every_minutes: Write `last.ckpt` at least this often. It is also written with every other
            checkpoint, at the final step and on an interruption.
        every_n_steps: Also write `step-<number>.ckpt` at multiples of this.
        keep_last: How many numbered checkpoints to keep; `None` keeps all.
        monitor: The metric that picks `best.ckpt`; by default the distance that `FID` logs, or
            else the module's own `validation_metric`.
        mode: Whether the best value is the "min" or the "max".
    """

    def __init__(
        self,
        dirpath: str | Path | None = None,
        every_minutes: float | None = 9,
        every_n_steps: int | None = None,
        keep_last: int | None = 3,
        monitor: str | None = None,
        mode: Literal["min", "max"] = "min",
    ) -> None:
        super().__init__(dirpath, monitor=monitor, mode=mode, every_n_train_steps=every_n_steps)
        require_at_least(0, every_minutes=every_minutes)
        require_at_least(1, every_n_steps=every_n_steps, keep_last=keep_last)
        self.every_minutes, self.every_n_steps = every_minutes, every_n_steps
        self.keep_last = keep_last
        self._chosen_folder = Path(dirpath).expanduser().resolve() if dirpath else None
        self._restored: dict[str, Any] = {}
        self._numbered: list[str] = []
        self._metric: str | None = None
        self._mode: str = mode
        self._bests: dict[str, float] = {}
        self._seen: float | None = None
        self._saved_step = 0
        self._saved_at = 0.0

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._restored = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if is_dry_run(trainer):
            return
        self._saved_step, self._saved_at = trainer.global_step, monotonic()
        self._metric, self._mode = self.monitor or module.quality_metric, self.mode
        if not self._metric and module.validation_metric and trainer.enable_validation:
            self._metric, self._mode = module.validation_metric
        if self.last_model_path and trainer.global_step and not trainer.ckpt_path:
            return  # The same Trainer goes on with the same run.
        folder = self._claim_chosen_folder(trainer) or module.run_folder()
        # Only in its own folder does a resumed run own the files that the checkpoint lists.
        state = self._restored if folder == continued_folder(trainer) else {}
        self.dirpath, self._numbered, self._seen = str(folder), state.get("numbered", []), None
        self.last_model_path = str(folder / LAST) if state else ""
        self._bests = state.get("bests", {})
        score = self._bests.get(self._metric or "")
        self.best_model_score = None if score is None else torch.tensor(score, dtype=torch.float64)
        self.best_model_path = "" if score is None else str(folder / self._best_name(trainer))

    def _best_name(self, trainer: Trainer) -> str:
        """`best.ckpt` belongs to the first callback's first metric; others must not replace it."""
        ours = [item for item in trainer.checkpoint_callbacks if isinstance(item, GANCheckpoint)]
        if ours[0] is self and next(iter(self._bests)) == self._metric:
            return "best.ckpt"
        return "best-{}-{}.ckpt".format(self._mode, re.sub(r"\W+", "_", str(self._metric)))

    def _claim_chosen_folder(self, trainer: Trainer) -> Path | None:
        folder = self._chosen_folder
        if folder and trainer.is_global_zero:
            resumed = continued_folder(trainer)
            if resumed and folder in (resumed, resumed.parent):
                folder = resumed
            elif not _claim(folder):
                folder = new_folder(folder, "run")
                rank_zero_info(f"{folder.parent} belongs to another run; saving to {folder}.")
        return trainer.strategy.broadcast(folder)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if is_dry_run(trainer):
            return
        step = trainer.global_step
        numbered = self.every_n_steps is not None and step % self.every_n_steps == 0
        minutes = (monotonic() - self._saved_at) / 60
        late = self.every_minutes is not None and minutes >= self.every_minutes
        best, late = self._agree(trainer, self._improved(trainer), late)
        if best or numbered or late or is_final_step(trainer):
            self.save(trainer, best, numbered)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        training = trainer.state.fn == "fit" and not (
            trainer.sanity_checking or is_dry_run(trainer)
        )
        if training and self._metric and self._agree(trainer, self._improved(trainer))[0]:
            self.save(trainer, best=True)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_end(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_end(trainer, module)
        if trainer.global_step != self._saved_step:
            self.save(trainer)
        if self.monitor and self.monitor not in trainer.callback_metrics:
            rank_zero_warn(
                f"No best checkpoint was kept, because {self.monitor!r} was never logged. "
                f"These were: {', '.join(trainer.callback_metrics)}."
            )

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        """Saves nothing, since the error may have come between two networks' updates."""

    def save(self, trainer: Trainer, best: bool = False, numbered: bool = False) -> None:
        """Write `last.ckpt`, and the best and numbered checkpoints if asked. Call on all ranks."""
        if is_dry_run(trainer):
            return
        if self.dirpath is None:
            self.on_train_start(trainer, trainer.lightning_module)
        folder, step = Path(str(self.dirpath)), trainer.global_step
        self._saved_step, self._saved_at = step, monotonic()
        _refuse_broken_weights(trainer)
        names, expired = [], []
        if best:
            self.best_model_score = torch.tensor(self._seen, dtype=torch.float64)
            self._bests[str(self._metric)] = float(self.best_model_score)
            names.append(self._best_name(trainer))
            self.best_model_path = str(folder / names[-1])
        if numbered:
            names.append(f"step-{step:07d}.ckpt")
            self._numbered = [*self._numbered, names[-1]]
            if self.keep_last:
                expired = self._numbered[: -self.keep_last]
                self._numbered = self._numbered[-self.keep_last :]
        # `last.ckpt` goes last, so that it never lists a file that a kill kept from being written.
        for name in [*names, LAST]:
            trainer.save_checkpoint(folder / name, weights_only=False)
        self.last_model_path = str(folder / LAST)
        if not self._metric:  # As in Lightning, the latest is the best when nothing is monitored.
            self.best_model_path = self.last_model_path
        if trainer.is_global_zero:
            for name in expired:
                (folder / Path(name).name).unlink(missing_ok=True)
            for logger in trainer.loggers:
                logger.after_save_checkpoint(self)

    def _improved(self, trainer: Trainer) -> bool:
        """Whether the metric has a new value that is the best yet. An unchanged one is stale."""
        logged = trainer.callback_metrics.get(self._metric or "")
        if logged is None or (value := float(logged)) == self._seen or not math.isfinite(value):
            return False
        self._seen = value
        if self.best_model_score is None:
            return True
        best = float(self.best_model_score)
        return value < best if self._mode == "min" else value > best

    @staticmethod
    def _agree(trainer: Trainer, *decisions: bool) -> list[bool]:
        """Rank 0's decisions, since clocks and unsynchronised metrics differ by rank."""
        if trainer.world_size == 1:
            return list(decisions)
        votes = torch.tensor(decisions, device=trainer.strategy.root_device).int()
        return (
            trainer.strategy.reduce(votes * trainer.is_global_zero, reduce_op="sum") > 0
        ).tolist()

    @property
    def state_key(self) -> str:
        return self._generate_state_key(monitor=self.monitor, mode=self.mode)

    def state_dict(self) -> dict[str, Any]:
        return {"bests": self._bests, "numbered": self._numbered}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict

    def _find_last_checkpoints(self, trainer: Trainer) -> set[str]:
        if self.last_model_path:
            return {self.last_model_path}
        if self._chosen_folder:
            return set(map(str, last_checkpoints(self._chosen_folder)))
        family = getattr(trainer.lightning_module, "family", "*")
        return set(map(str, run_checkpoints(trainer.default_root_dir, family)))


def _claim(folder: Path) -> bool:
    """Take `folder` for this run, unless another has checkpoints there or is about to."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / RUN_MARK).touch(exist_ok=False)
    except FileExistsError:
        return False
    return not any(folder.glob("*.ckpt"))


def _refuse_broken_weights(trainer: Trainer) -> None:
    for name, tensor in trainer.lightning_module.state_dict().items():
        if (
            isinstance(tensor, torch.Tensor)
            and tensor.is_floating_point()
            and not tensor.isfinite().all()
        ):
            raise DivergenceError(
                f"Stopped at step {trainer.global_step}: {name} is not finite. Nothing was saved, "
                "so the last checkpoint is unharmed."
            )


def install_checkpointing(trainer: Trainer) -> None:
    """Swap Lightning's default checkpoint callback, and no configured one, for ours."""

    def settings(callback: ModelCheckpoint) -> dict[str, Any]:
        # The filesystem object is another one in each process.
        return {key: value for key, value in vars(callback).items() if key != "_fs"}

    callbacks, default = trainer.callbacks, settings(ModelCheckpoint())  # type: ignore[attr-defined]
    if len(trainer.checkpoint_callbacks) == 1:
        for index, callback in enumerate(callbacks):
            if type(callback) is ModelCheckpoint and settings(callback) == default:
                callbacks[index] = GANCheckpoint()


def interruption_saver(trainer: Trainer) -> Callable[[Trainer], None] | None:
    """How to save on a signal: into the run's folder, even beside a user's own callback."""
    if not (callbacks := trainer.checkpoint_callbacks):
        return None
    ours = [callback for callback in callbacks if isinstance(callback, GANCheckpoint)]
    return (ours[0] if ours else GANCheckpoint()).save
