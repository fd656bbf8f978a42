"""Refuses Trainer settings that a `GANModule` cannot honour, and quiets untrue warnings."""

import warnings

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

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
    if getattr(strategy, "_ddp_kwargs", {}).get("static_graph"):
        raise InputError("DDPStrategy(static_graph=True) is not supported: GAN updates alternate.")
    if getattr(strategy, "_ddp_comm_hook", None):
        raise InputError("DDPStrategy(ddp_comm_hook=...) is not supported: it would never run.")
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


def quiet_untrue_warnings() -> None:
    for message in _UNTRUE_WARNINGS:
        warnings.filterwarnings("ignore", message)
