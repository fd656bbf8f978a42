"""What a fit needs of its Trainer and its process, and gives back when it ends."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from pl_gans.core import lightning_compat as compat
from pl_gans.core.allocator import retained_pages
from pl_gans.core.checkpoint_io import SafeCheckpointIO
from pl_gans.core.interruption import GracefulStop, stopper_of
from pl_gans.core.keeper import keeper_of
from pl_gans.errors import InputError

_UNTRUE_WARNINGS = (
    # The averaged generator is always in eval mode.
    r"Found \d+ module\(s\) in eval mode",
    # Logging follows the step, not the epoch.
    r"The number of training batches \(\d+\) is smaller than the logging interval",
    # Validation data is optional.
    r"You defined a `validation_step` but have no `val_dataloader`",
    # The DataModules offer it to every module.
    r"You passed in a `val_dataloader` but have no `validation_step`",
    # Grids, scores and checkpoints may be turned on or off at any resume.
    r"Be aware that when using `ckpt_path`, callbacks used to create",
    # Checkpoints are taken after whole iterations.
    r"Using ModelCheckpoint with manual optimization",
    # Lightning's own use of an old torch name, which no user can change.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
)


def check_trainer(trainer: Trainer) -> None:
    """Raise an `InputError` that names the setting and what to use in its place."""
    strategy = trainer.strategy
    supported = isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
    if not supported or any(name in type(strategy).__name__ for name in ("DeepSpeed", "XLA")):
        raise InputError(
            f"{type(strategy).__name__} is not supported. Use one device, or the strategy 'ddp', "
            "'ddp_spawn' or 'ddp_notebook'."
        )
    if isinstance(strategy, DDPStrategy) and (option := compat.unsupported_ddp_option(strategy)):
        raise InputError(
            f"DDPStrategy({option}) is not supported: each update sends its own gradients."
        )
    if trainer.precision not in ("32-true", "64-true", "16-mixed", "bf16-mixed"):
        raise InputError(
            f"precision={trainer.precision!r} is not supported: half-precision weights lose small "
            "updates. Use 'bf16-mixed' or '16-mixed'."
        )
    if trainer.accumulate_grad_batches != 1:
        raise InputError(
            "accumulate_grad_batches does not apply to GANs. Multiply the batch size by "
            f"{trainer.accumulate_grad_batches} and give the module "
            f"micro_batches={trainer.accumulate_grad_batches}."
        )
    if trainer.gradient_clip_val:
        raise InputError(
            "gradient_clip_val does not apply to GANs. Give the module a limit per optimizer: "
            f"optimization={{'generator': {{'clip_norm': {trainer.gradient_clip_val}}}}}."
        )


class Guest(Callback):
    """Holds settings for the length of one call of the Trainer, however that ends."""

    def __init__(self) -> None:
        self.held = ExitStack()

    @classmethod
    def join(cls, trainer: Any) -> Guest:
        """Check the Trainer, and put the callbacks that every fit needs before the user's."""
        check_trainer(trainer)
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = SafeCheckpointIO()
        guest, keeper = cls(), keeper_of(trainer)
        ours = [stopper_of(trainer) or GracefulStop(), keeper, guest]
        theirs = [item for item in trainer.callbacks if not (item in ours or isinstance(item, cls))]
        # Callbacks can treat a step as the last only once `max_time`'s timer has had its say.
        trainer.callbacks = ours + sorted(theirs, key=lambda item: not isinstance(item, Timer))
        guest.held.enter_context(warnings.catch_warnings())
        for message in _UNTRUE_WARNINGS:
            warnings.filterwarnings("ignore", message)
        keeper.before_loggers(trainer)
        return guest

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if module.device.type == "cpu":
            self.held.enter_context(retained_pages())
        if trainer.world_size > 1:
            self.held.enter_context(compat.without_signal_broadcast(trainer))

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        self.held.close()

    def on_exception(self, trainer: Trainer, module: Any, error: BaseException) -> None:
        self.held.close()

    def __getstate__(self) -> dict[str, Any]:
        return {"held": ExitStack()}


@contextmanager
def ending_at(trainer: Trainer, step: int) -> Iterator[None]:
    """Bring the Trainer's `max_steps` down to `step`."""
    loop = trainer.fit_loop.epoch_loop
    given = loop.max_steps
    loop.max_steps = step if given == -1 else min(step, given)
    try:
        yield
    finally:
        loop.max_steps = given
