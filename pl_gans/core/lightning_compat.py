"""Every use of a private name of Lightning's. `tests/core/test_lightning_compat.py` guards each."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any
from unittest import mock

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy, launchers
from lightning.pytorch.trainer import call

from pl_gans.files import PathLike

# After a spawned fit, Lightning hands the weights back as a bare state dict of this name.
SPAWN_RESULT = ".temp.ckpt"


def attached_trainer(module: Any) -> Trainer | None:
    """`module.trainer`, which raises an error where there is none."""
    return module._trainer


def count_iteration(trainer: Trainer) -> None:
    """Advance `global_step` once. Lightning would count each optimizer's step."""
    clock = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
    clock.increment_ready()
    clock.increment_completed()


def can_stop_early(trainer: Trainer) -> bool:
    return trainer.fit_loop._can_stop_early


def time_limit(trainer: Trainer) -> float | None:
    """The seconds that `max_time` allows the whole run."""
    timers = [item for item in trainer.callbacks if isinstance(item, Timer)]  # type: ignore[attr-defined]
    return min((timer._duration for timer in timers if timer._duration), default=None)


def unsupported_ddp_option(strategy: DDPStrategy) -> str | None:
    if strategy._ddp_kwargs.get("static_graph"):
        return "static_graph=True"
    return "ddp_comm_hook=..." if strategy._ddp_comm_hook else None


def training_source(trainer: Trainer) -> Any:
    """What `fit` was given to train on: loaders, a DataModule, or the module itself."""
    return trainer.fit_loop._data_source.instance


def checkpoint_argument() -> Any:
    """The `ckpt_path` of the Trainer's call that is under way, or `None`.

    Lightning stores it only after `setup`, by when the run must be locked and its loggers started.
    Until `configure_callbacks` it may still be a word such as "last".
    """
    frame = inspect.currentframe()
    while frame and frame.f_code not in (Trainer._run.__code__, Trainer._fit_impl.__code__):
        frame = frame.f_back
    return frame.f_locals["ckpt_path"] if frame else None


def resume_from(trainer: Trainer, path: PathLike | None) -> None:
    """Set what a fit without a `ckpt_path` loads, in place of any `hpc_ckpt_N.ckpt` in its root."""
    connector = trainer._checkpoint_connector
    connector._ckpt_path, connector._user_managed = path, True  # type: ignore[assignment]


def has_chosen_checkpoint(trainer: Trainer) -> bool:
    """Whether `trainer.ckpt_path` was assigned."""
    return trainer._checkpoint_connector._user_managed


def requeue_signal(trainer: Trainer) -> int | None:
    cluster = trainer._accelerator_connector.cluster_environment
    requeues = isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue
    return cluster.requeue_signal if requeues else None  # type: ignore[attr-defined]


def requeue(trainer: Trainer, number: int) -> None:
    """Lightning's requeue without its checkpoint, which every later fit in that root would load."""
    with mock.patch.object(trainer, "save_checkpoint"):
        trainer._signal_connector._slurm_sigusr_handler_fn(number, None)  # type: ignore[arg-type]


def is_spawned(trainer: Trainer) -> bool:
    """Whether ranks are spawned or forked. Lightning then calls `on_exception` in none of them."""
    return isinstance(trainer.strategy.launcher, launchers._MultiProcessingLauncher)


def interrupt(trainer: Trainer, error: BaseException) -> None:
    """Call every `on_exception` hook, and close the loggers."""
    call._interrupt(trainer, error)


def without_signal_broadcast(trainer: Trainer) -> AbstractContextManager[Any]:
    """Lightning asks all ranks about SIGTERM before each step, which our handler makes idle."""
    return mock.patch.object(trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor", _nothing)


def _nothing() -> None:
    pass


def batches_done(trainer: Trainer) -> int:
    """`global_step` of a module that counts iterations, for one that counts optimizers' steps."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]


def mark_progress(trainer: Trainer) -> Callable[[], None]:
    """A function that puts the loops' counters back to where they are now.

    Lightning resumes rightly from the end of a training batch, but not from every later point.
    """
    loop = trainer.fit_loop.epoch_loop
    counters = loop.batch_progress, trainer.fit_loop.epoch_progress
    trackers = [tracker for counter in counters for tracker in (counter.total, counter.current)]
    values = [vars(tracker).copy() for tracker in trackers]
    last, stepped = loop.batch_progress.is_last_batch, loop._batches_that_stepped

    def rewind() -> None:
        for tracker, saved in zip(trackers, values):
            vars(tracker).update(saved)
        loop.batch_progress.is_last_batch, loop._batches_that_stepped = last, stepped
        loop.val_loop.batch_progress.reset_on_run()
        loop.val_loop.batch_progress.total.reset()

    return rewind


def save_alone(trainer: Trainer, path: PathLike) -> None:
    """`trainer.save_checkpoint`, without waiting for the other ranks."""
    trainer.strategy.save_checkpoint(trainer._checkpoint_connector.dump_checkpoint(False), path)  # type: ignore[arg-type]


def check_early_stopping(stopper: EarlyStopping, trainer: Trainer) -> None:
    stopper._run_early_stopping_check(trainer)


def continue_wandb_run(logger: WandbLogger, identifier: str) -> None:
    """Have a logger that has neither an id nor a run yet go on with this one."""
    if logger._experiment is None and not logger._id:
        logger._id = logger._wandb_init["id"] = identifier


def is_default_checkpointing(callback: Any) -> bool:
    """Whether this is the `ModelCheckpoint()` that a Trainer makes for itself."""
    if type(callback) is not ModelCheckpoint:
        return False
    ours, default = vars(callback).copy(), vars(ModelCheckpoint())
    for settings in (ours, default):
        with suppress(KeyError):  # The filesystem object is another one in each process.
            del settings["_fs"]
    return ours == default


class FindsLastCheckpoint(ModelCheckpoint):
    """A checkpoint callback that answers `ckpt_path="last"` itself."""

    def find_last(self, trainer: Trainer) -> PathLike | None:
        raise NotImplementedError

    def _find_last_checkpoints(self, trainer: Trainer) -> set[str]:
        return {str(path)} if (path := self.find_last(trainer)) else set()
