"""Turns a stop signal, or an error between two steps, into a checkpoint of a whole iteration."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.util import Finalize
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from pl_gans.core import lightning_compat as compat
from pl_gans.core.checkpoint_io import SaveError
from pl_gans.errors import DivergenceError
from pl_gans.messages import say
from pl_gans.ranks import from_all_ranks

# Launchers forward signals that the whole process group has had already, so a repeat within
# this time is not a person insisting.
ECHO_SECONDS = 3
# Ranks compare notes about this often. Each time, the host waits for the device.
VOTE_SECONDS, MOST_STEPS_BETWEEN_VOTES = 2.0, 50


def stopper_of(trainer: Any) -> GracefulStop | None:
    return next((item for item in trainer.callbacks if isinstance(item, GracefulStop)), None)


@contextmanager
def interruptible(trainer: Trainer) -> Iterator[Callable[[], None]]:
    """Marks long work that changes no weights, and that a stop signal need not wait for.

    A single process stops at once. Several ranks stop when they all call what this yields.
    """
    if not (stop := stopper_of(trainer)) or trainer.state.fn != "fit":
        yield lambda: None
        return
    stop.stop_if_asked(trainer)
    stop.idle = trainer.world_size == 1
    try:
        yield lambda: stop.stop_if_asked(trainer)
    finally:
        stop.idle = False


class GracefulStop(Callback):
    """Finishes the iteration on all ranks, saves, and exits with 128 plus the signal.

    During a step the handlers only take a note: Lightning's own would save between two networks'
    updates, or start a collective on one rank alone. A second Ctrl-C stops at once.

    Attributes:
        save: Writes the checkpoint. Its flag says that the other ranks cannot join in.
        idle: No step or save is under way, so a signal may end the fit where it is.
        agreed_time: Rank 0's clock at the latest vote.
    """

    def __init__(self) -> None:
        self.save: Callable[[Any, BaseException, bool], None] | None = None
        self._at_exit: Finalize | None = None
        self._reset()

    def _reset(self) -> None:
        if self._at_exit:
            self._at_exit.cancel()
        self._at_exit = None
        self.idle, self.agreed_time = False, 0.0
        self._received, self._received_at = 0, 0.0
        self._whole_step, self._next_vote, self._last_vote, self._shared_batches = -1, 0, 0, 0
        self._rewind: Callable[[], None] | None = None
        self._agreed = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._reset()
        self._last_vote = trainer.global_step
        if compat.is_spawned(trainer):
            # Unlike `atexit`, this also runs in a forked process.
            failure = trainer, RuntimeError("The rank ended before its fit did.")
            self._at_exit = Finalize(None, compat.interrupt, failure, exitpriority=100)
        self.stop_if_asked(trainer)
        if threading.current_thread() is threading.main_thread():
            # The Trainer puts the original handlers back when it tears down.
            for number in filter(
                None, (signal.SIGINT, signal.SIGTERM, compat.requeue_signal(trainer))
            ):
                signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self._received:
            self._received, self._received_at = number, time.monotonic()
            # A signal to the whole job also kills a DataLoader's workers, and torch's handler
            # would answer that with an error in the middle of the step.
            if hasattr(signal, "SIGCHLD"):
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        elif number == signal.SIGINT and time.monotonic() - self._received_at > ECHO_SECONDS:
            raise KeyboardInterrupt
        if self.idle:
            self.idle = False
            raise SystemExit(128 + self._received)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        step = self._whole_step = trainer.global_step
        self._rewind = compat.mark_progress(trainer)
        if trainer.world_size == 1 or step >= self._next_vote:
            self.stop_if_asked(trainer)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.stop_if_asked(trainer)
            self.idle = trainer.world_size == 1
            self._shared_batches = min(from_all_ranks(trainer.num_val_batches[0]))  # type: ignore[assignment]

    def on_validation_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, index: int, loader: int = 0
    ) -> None:
        if index < self._shared_batches and not loader:
            self.stop_if_asked(trainer)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.idle, self._shared_batches = False, 0

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.stop_if_asked(trainer)

    def stop_if_asked(self, trainer: Trainer) -> None:
        """Exit if any rank has had a signal. All ranks must call it."""
        if number := self._vote(trainer) if trainer.world_size > 1 else self._received:
            self._received, self._agreed, self.idle = number, True, False
            # A launcher kills all ranks once one fails, which would cut short the first one's exit.
            stop = SystemExit(128 + self._received if trainer.local_rank == 0 else 0)
            if compat.is_spawned(trainer):  # Now, while the ranks can still save together.
                compat.interrupt(trainer, stop)
            raise stop

    def _vote(self, trainer: Trainer) -> int:
        """One message carries the signal and rank 0's clock, which times the saves."""
        milliseconds = int(1000 * time.monotonic()) if trainer.is_global_zero else 0
        votes = torch.tensor([self._received, milliseconds], device=trainer.strategy.root_device)
        torch.distributed.all_reduce(votes, torch.distributed.ReduceOp.MAX)
        number, milliseconds = votes.tolist()
        step, now = trainer.global_step, milliseconds / 1000
        if step > self._last_vote:
            pace = (step - self._last_vote) / max(1e-3, now - self.agreed_time)
            self._next_vote = step + min(MOST_STEPS_BETWEEN_VOTES, int(VOTE_SECONDS * pace))
        self._last_vote, self.agreed_time = step, now
        return number

    def on_exception(self, trainer: Trainer, module: Any, error: BaseException) -> None:
        self.idle, rewind, self._rewind = False, self._rewind, None
        if self._received:
            say(f"\n{signal.Signals(self._received).name}: stopping at step {trainer.global_step}.")
        whole = rewind and not module.stepping and self._whole_step == trainer.global_step
        if rewind and whole:
            rewind()
        worth_saving = whole and not isinstance(error, SaveError | KeyboardInterrupt)
        able = self._agreed or trainer.is_global_zero
        if self.save and able and (worth_saving or isinstance(error, DivergenceError)):
            self.save(trainer, error, not self._agreed and trainer.world_size > 1)
        if self._received and self._received == compat.requeue_signal(trainer):
            compat.requeue(trainer, self._received)
        self.teardown(trainer, module, "fit")
        # In the parent of spawned ranks, which would otherwise wait for them for ever.
        if isinstance(error, KeyboardInterrupt) and trainer.strategy.launcher:
            trainer.strategy.launcher.kill(signal.SIGTERM)

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._reset()
        self.save = None
