"""Turns SIGTERM and Ctrl-C into a checkpoint of a whole iteration."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_info

# Launchers forward signals that the whole process group has had already, so a repeat within
# this time is not a person insisting.
ECHO_SECONDS = 3


class GracefulStop(Callback):
    """Finishes the iteration on all ranks, calls `save`, and exits with 128 plus the signal.

    The handlers only take a note: Lightning's own would save between two networks' updates, or
    start a collective on one rank alone. A second Ctrl-C stops at once.
    """

    def __init__(self, save: Callable[[Trainer], None] | None = None) -> None:
        self.save = save
        self._received = 0
        self._received_at = 0.0
        self._whole = False
        self._requeue: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._received = 0
        if threading.current_thread() is not threading.main_thread():
            return
        # The Trainer puts the original handlers back when it tears down.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)
        cluster = trainer._accelerator_connector.cluster_environment
        if (
            isinstance(cluster, SLURMEnvironment)
            and cluster.auto_requeue
            and cluster.requeue_signal
        ):
            self._requeue[cluster.requeue_signal] = signal.signal(
                cluster.requeue_signal, self._note
            )

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self._received:
            self._received, self._received_at = number, time.monotonic()
            # A signal to the whole job also kills a DataLoader's workers, and torch's handler
            # would answer that with an error in the middle of the step.
            if hasattr(signal, "SIGCHLD"):
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        elif number == signal.SIGINT and time.monotonic() - self._received_at > ECHO_SECONDS:
            raise KeyboardInterrupt

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._whole = False

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._stop_if_asked(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._stop_if_asked(trainer)

    def _stop_if_asked(self, trainer: Trainer) -> None:
        number = self._received
        if trainer.world_size > 1:
            mine = torch.tensor(number, device=trainer.strategy.root_device)
            number = int(trainer.strategy.reduce(mine, reduce_op="max"))
        self._whole = not number
        if not number:
            return
        rank_zero_info(f"\n{signal.Signals(number).name}: stopping at step {trainer.global_step}.")
        if self.save:
            self.save(trainer)
        if callable(requeue := self._requeue.get(number)):
            requeue(number, None)
        # A launcher kills all ranks once one fails, which would cut short the first one's exit.
        raise SystemExit(128 + number if trainer.local_rank == 0 else 0)

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        # The loader's workers died of the signal while the next batch was being fetched.
        if self._received and self._whole and self.save and trainer.world_size == 1:
            self.save(trainer)
        # In the parent of spawned ranks, which would otherwise wait for them for ever.
        if isinstance(error, KeyboardInterrupt) and trainer.strategy.launcher:
            trainer.strategy.launcher.kill(signal.SIGTERM)
