"""Checkpoints by time, by step and by quality."""

import math
import re
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_warn

from pl_gans.callbacks.fid import quality_metric
from pl_gans.core import lightning_compat as compat
from pl_gans.core.interruption import stopper_of
from pl_gans.core.keeper import keeper_of, new_run_in
from pl_gans.core.reporting import is_dry_run, is_final_step, planned_length
from pl_gans.errors import DivergenceError, require_at_least
from pl_gans.messages import say
from pl_gans.ranks import from_rank_zero
from pl_gans.runs.history import History
from pl_gans.runs.run import LAST, Run

# A run is also saved after each quarter of its steps, unless that is fewer than these.
SHORTEST_QUARTER = 25


class GANCheckpoint(compat.FindsLastCheckpoint):
    """Keeps `last.ckpt` current, and `best.ckpt` and some earlier checkpoints beside it.

    Every Trainer that has checkpointing on gets one. It is a `ModelCheckpoint` so that
    `ckpt_path="last"`, `ckpt_path="best"` and loggers find its files.

    Args:
        dirpath: The run's folder, in place of one under `runs/`. If another run has used it, a new
            subfolder is taken.
        every_minutes: Write `last.ckpt` at least this often. It is also written with every other
            checkpoint, after each quarter of the run, at its end, and on a signal or an error.
        every_n_steps: Write `step-<number>.ckpt` at multiples of this. Without it, the numbered
            checkpoints are earlier versions of `last.ckpt`, spread over the run.
        keep_last: How many numbered checkpoints to keep; `None` keeps all. Without
            `every_n_steps`, the one that the job resumed from is kept as well.
        monitor: The metric that picks `best.ckpt`; by default the distance that `FID` logs, or
            else the module's own `validation_metric`.
        mode: Whether the best value of `monitor` is the "min" or the "max".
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
        self.chosen = Path(dirpath).expanduser().resolve() if dirpath else None
        self._restored: dict[str, Any] = {}
        self._history: History | None = None
        self._metric: str | None = None
        self._mode: str = mode
        self._bests: dict[str, float] = {}
        self._seen: float | None = None
        self._seen_tensor: Any = None
        self._saved_step, self._saved_at, self._quarter, self._due = 0, 0.0, 0, False

    def find_last(self, trainer: Trainer) -> Path | None:
        return keeper_of(trainer).find_last(trainer) if self._is_first(trainer) else None

    def _is_first(self, trainer: Trainer) -> bool:
        """The first one keeps `last.ckpt` in the run's folder. Others add files of their own."""
        return _ours(trainer)[0] is self

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._restored = {}

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if is_dry_run(trainer):
            return
        step, run = trainer.global_step, keeper_of(trainer).open(trainer)
        self._saved_step, self._saved_at, self._due = step, _clock(trainer), False
        self._quarter = int(planned_length(trainer)["step"]) // 4
        self._metric, self._mode = self.monitor or quality_metric(trainer), self.mode
        if not self._metric and module.validation_metric and trainer.enable_validation:
            self._metric, self._mode = module.validation_metric
        if self._is_first(trainer) and (stop := stopper_of(trainer)):
            stop.save = self._save_on_exit
        if self._history and step and not trainer.ckpt_path:
            return  # The same Trainer goes on with the same run.
        # Only in its own folder does a resumed run own the files that the checkpoint lists.
        resumed = trainer.ckpt_path and Path(trainer.ckpt_path).resolve().parent == run.folder
        state = self._restored if resumed else {}
        if (
            (chosen := self.chosen)
            and not self._is_first(trainer)
            and chosen != _ours(trainer)[0].chosen
        ):
            run = Run(state.get("folder") or from_rank_zero(lambda: new_run_in(chosen).folder))
        spread = self._is_first(trainer) and not self.every_n_steps
        self._history = History(run, self.keep_last, spread, state.get("numbered", []))
        if resumed:
            self._history.resume(step)
        self.dirpath, self._seen, self._bests = str(run.folder), None, state.get("bests", {})
        self.last_model_path = str(run.folder / LAST) if resumed else ""
        score = self._bests.get(self._metric or "")
        self.best_model_score = None if score is None else torch.tensor(score, dtype=torch.float64)
        self.best_model_path = "" if score is None else str(run.folder / self._best_name(trainer))

    def _best_name(self, trainer: Trainer) -> str:
        """`best.ckpt` belongs to the first callback's first metric; others must not replace it."""
        if self._is_first(trainer) and next(iter(self._bests)) == self._metric:
            return "best.ckpt"
        return "best-{}-{}.ckpt".format(self._mode, re.sub(r"\W+", "_", str(self._metric)))

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if is_dry_run(trainer):
            return
        step, minutes = trainer.global_step, (_clock(trainer) - self._saved_at) / 60
        numbered = self.every_n_steps is not None and step % self.every_n_steps == 0
        if self._is_first(trainer):
            self._due |= self.every_minutes is not None and minutes >= self.every_minutes
            self._due |= self._quarter >= SHORTEST_QUARTER and step % self._quarter == 0
            self._due |= is_final_step(trainer)
        # A user's metric may differ by rank, or be logged on one alone.
        best = self._improved(trainer, agree=bool(self.monitor))
        if best or numbered or self._due:
            self.save(trainer, best, numbered)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        fitting = trainer.state.fn == "fit" and not (trainer.sanity_checking or is_dry_run(trainer))
        if fitting and self._metric and self._improved(trainer, agree=True):
            self.save(trainer, best=True)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if self.monitor:
            self.on_validation_end(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if is_dry_run(trainer):
            return
        self.on_validation_end(trainer, module)
        if trainer.global_step != self._saved_step and self._is_first(trainer):
            module.optimizer_set.check_learning(trainer.global_step)
            self.save(trainer)
        if self.monitor and self.monitor not in trainer.callback_metrics:
            rank_zero_warn(
                f"No best checkpoint was kept, because {self.monitor!r} was never logged. "
                f"These were: {', '.join(trainer.callback_metrics)}."
            )

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        """`GracefulStop` saves where the iteration is whole, so this has nothing to do."""

    def _save_on_exit(self, trainer: Any, error: BaseException, alone: bool) -> None:
        """Save what has been trained, if it is sound. Otherwise keep it out of the way."""
        module, step, history = trainer.lightning_module, trainer.global_step, self._history
        if not history or step == self._saved_step:
            return
        if not isinstance(error, DivergenceError) and module.optimizer_set.skipping_since() is None:
            self.save(trainer, alone=alone)
        elif trainer.is_global_zero:
            note = history.after_divergence(module.optimizer_set.skipping_since())
            if not _broken_weight(module):
                _write(trainer, path := history.run.folder / "diverged" / LAST, alone=True)
                note += f" The state at step {step} is in {path}."
            if isinstance(error, DivergenceError):
                error.args = (f"{error} {note}",)
            else:
                say(f"Updates were being skipped. {note}")

    def save(
        self, trainer: Any, best: bool = False, numbered: bool = False, alone: bool = False
    ) -> None:
        """Write `last.ckpt`, and the best and numbered checkpoints if asked. Call on all ranks.

        Nothing is written while updates are being skipped, since the weights may be the cause.
        """
        module, history, step = trainer.lightning_module, self._history, trainer.global_step
        if not history or is_dry_run(trainer) or module.optimizer_set.skipping_since() is not None:
            return
        if name := _broken_weight(module):
            raise DivergenceError(f"Stopped at step {step}: {name} is not finite.")
        run, first, names = history.run, self._is_first(trainer), []
        record: dict[str, Any] = {"step": step}
        if best:
            self.best_model_score = torch.tensor(self._seen, dtype=torch.float64)
            self._bests[str(self._metric)] = float(self.best_model_score)
            names.append(name := self._best_name(trainer))
            self.best_model_path = str(run.folder / name)
            record["best"] = {"metric": self._metric, "score": self._seen, "step": step}
        with history.saving(step, numbered, writes=trainer.is_global_zero) as more:
            # `last.ckpt` goes last, so that it never lists a file that a kill kept unwritten.
            for name in [*names, *more, *([LAST] if first else [])]:
                _write(trainer, run.folder / name, alone)
        self._saved_step, self._saved_at, self._due = step, _clock(trainer), False
        if not first:  # The run must remember these files too.
            _ours(trainer)[0].save(trainer, alone=alone)
            return
        self.last_model_path = str(run.folder / LAST)
        if not self._metric:  # As in Lightning, the latest is the best when nothing is monitored.
            self.best_model_path = self.last_model_path
        if trainer.is_global_zero:
            run.update(record if "best.ckpt" in names else {"step": step})
            for logger in trainer.loggers:
                logger.after_save_checkpoint(self)

    def _improved(self, trainer: Trainer, agree: bool) -> bool:
        """Whether the metric has a new value that is the best yet. An unchanged one is stale."""
        logged, better = trainer.callback_metrics.get(self._metric or ""), False
        # Reading the same tensor again at each step would wait for the device.
        if logged is not None and logged is not self._seen_tensor:
            self._seen_tensor, value, best = logged, float(logged), self.best_model_score
            if value != self._seen and math.isfinite(value):
                self._seen = value
                sign = 1 if self._mode == "min" else -1
                better = best is None or sign * value < sign * float(best)
        if agree and trainer.world_size > 1:
            better, self._seen = trainer.strategy.broadcast((better, self._seen))
        return better

    @property
    def state_key(self) -> str:
        return f"{type(self).__qualname__}{ {'monitor': self.monitor, 'mode': self.mode} }"

    def state_dict(self) -> dict[str, Any]:
        numbered = self._history.numbered if self._history else []
        own_folder = {"folder": self.dirpath} if self.chosen else {}
        return {"bests": self._bests, "numbered": numbered, **own_folder}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict


def _ours(trainer: Trainer) -> list[GANCheckpoint]:
    return [item for item in trainer.checkpoint_callbacks if isinstance(item, GANCheckpoint)]


def _clock(trainer: Trainer) -> float:
    """Seconds on which all ranks agree."""
    stop = stopper_of(trainer)
    return stop.agreed_time if stop and trainer.world_size > 1 else monotonic()


def _write(trainer: Any, path: Path, alone: bool) -> None:
    if not alone:
        trainer.save_checkpoint(path, weights_only=False)
        return
    with trainer.lightning_module.saving_alone():
        compat.save_alone(trainer, path)


def _broken_weight(module: torch.nn.Module) -> str | None:
    for name, tensor in module.state_dict().items():
        if torch.is_tensor(tensor) and tensor.is_floating_point() and not tensor.isfinite().all():
            return name
    return None


def install_checkpointing(trainer: Any) -> None:
    """Put ours in place of Lightning's default callback, or beside the user's own."""
    if trainer.checkpoint_callbacks and not _ours(trainer):
        kept = [item for item in trainer.callbacks if not compat.is_default_checkpointing(item)]
        trainer.callbacks = [*kept, GANCheckpoint()]
    keeper_of(trainer).chosen = next((item.chosen for item in _ours(trainer)), None)
