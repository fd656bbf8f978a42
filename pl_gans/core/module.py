"""`GANModule`: a `PortableModule` that sets up the Trainer, saves and resumes."""

import os
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import Tensor
from torch.utils.data import RandomSampler

from pl_gans.core import checkpoints
from pl_gans.core.allocator import RetainPages
from pl_gans.core.batches import Batch, batch_length
from pl_gans.core.compiling import Compiled, should_compile
from pl_gans.core.interruption import GracefulStop
from pl_gans.core.portable import PortableModule
from pl_gans.core.reporting import StepReporter, planned_length
from pl_gans.core.runs import forget_run, run_folder
from pl_gans.core.step import Optimization
from pl_gans.core.trainer_checks import check_trainer, quiet_untrue_warnings
from pl_gans.errors import InputError, require_choice
from pl_gans.layers import compile_network
from pl_gans.ranks import from_all_ranks

# A schedule that ends on a smaller factor than this has all but stopped the learning.
SPENT_BELOW = 0.02


class GANModule(PortableModule):
    """The base of every family: declare optimizers with `add_optimizer`, write `train_batch`.

    Args:
        compiled: Compile the trained networks with `torch.compile`, which needs a C++ compiler.
            "auto" does so on a CPU that has one, unless the Trainer allows under 5,000 steps or
            30 minutes.
        micro_batches: Split each batch into this many parts and add up their gradients. All
            optimizers then step at the end, so the generator sees the earlier discriminator.
        seed: Fixes the data order and every draw of every step. `None` takes one from torch's
            generator, or from the checkpoint when resuming.
        optimization: Changes to each optimizer's recipe, as in `{"generator": {"lr": 1e-4}}`.

    Attributes:
        is_compiled: What `compiled` came to, once training has started.
        pretrained: Frozen helper networks, filled in `setup`. They follow the module to its
            device, and stay in eval mode and out of checkpoints.
        quality_metric: The name of the lower-is-better score that an evaluation callback logs.
        validation_metric: What picks the best checkpoint without such a callback: a name that
            `validation_step` logs, and whether its best value is the "min" or the "max".
        ends_by_itself: The module sets the Trainer's last step, so no default limit is needed.
    """

    ends_by_itself: ClassVar[bool] = False

    def __init__(
        self,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(micro_batches, seed, optimization)
        require_choice("compiled", compiled, (False, True, "auto"))
        self.compiled, self.is_compiled = compiled, False
        self.quality_metric: str | None = None
        self.validation_metric: tuple[str, Literal["min", "max"]] | None = None
        self.pretrained: dict[str, Any] = {}
        self._seed_was_given = seed is not None
        self._resumed: dict[str, Any] | None = None
        self._first_batch_size = 0

    def check_first_batch(self, batch: Batch) -> None:
        """Checks that may wait for the device, and so run only once in a fit."""
        if self.micro_batches > batch_length(batch):
            raise InputError(
                f"micro_batches={self.micro_batches} exceeds the batch size, {batch_length(batch)}."
            )

    def preview(self, count: int, seed: int) -> Tensor:
        """What `SampleGrid` shows: uint8 N x C x H x W, or N x K x C x H x W in groups of K."""
        raise NotImplementedError(f"{type(self).__name__} must define `preview` for SampleGrid.")

    def rank_state(self) -> dict[str, Tensor]:
        """Tensors that differ by rank and that a resumed run needs. Checkpoints gather them."""
        return {}

    def load_rank_state(self, state: dict[str, Tensor]) -> None:
        """Take back this rank's `rank_state`, from the CPU."""

    def run_folder(self) -> Path:
        """Where this run's files go. The first call makes it, and all ranks must join that call."""
        return run_folder(self.trainer, self.family)

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Any) -> None:
        """Installs checkpointing, since `ckpt_path="last"` is resolved before any hook runs."""
        from pl_gans.callbacks.checkpoint import install_checkpointing

        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None:
            install_checkpointing(trainer)
            if self.ends_by_itself and trainer.max_epochs is None:
                trainer.fit_loop.max_epochs = -1

    def configure_callbacks(self) -> list[Callback]:
        from pl_gans.callbacks.checkpoint import interruption_saver

        # This is the only hook that runs before Lightning's own, less helpful, refusals.
        trainer = self.trainer
        check_trainer(trainer)
        quiet_untrue_warnings()
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = checkpoints.SafeCheckpointIO()
        # Returning a callback that is there already would make Lightning announce the override.
        callbacks = trainer.callbacks
        callbacks[:] = [item for item in callbacks if type(item) not in (GracefulStop, RetainPages)]
        # Callbacks can treat a step as the last only once `max_time`'s timer has had its say.
        callbacks.sort(key=lambda callback: not isinstance(callback, Timer))
        return [GracefulStop(interruption_saver(trainer)), RetainPages()]

    def setup(self, stage: str) -> None:
        self.seed = self.trainer.strategy.broadcast(self.seed)
        self._resumed = None
        self.learn_from(getattr(self.trainer.datamodule, "facts", None))
        if stage == "fit" and self._declared:
            self.recipes()

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        """Take the DataModule's `facts`, if there is one and this family builds on them."""
        if type(self).build_networks is not PortableModule.build_networks:
            self.learn(**(facts or self.learned()))

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        if self._updaters and self.global_step and not self._resumed:
            # The same Trainer goes on, as after an interrupt in a notebook.
            return [updater.optimizer for updater in self._updaters.values()]
        optimizers = super().configure_optimizers()
        for name, saved in self._resumed["optimizers"].items() if self._resumed else ():
            chosen = type(self._updaters[name].optimizer).__name__
            if saved["optimizer"] != chosen:
                raise InputError(
                    f"The {name}'s optimizer cannot change from {saved['optimizer']} to {chosen} "
                    "when resuming. Fine-tune from the checkpoint to start new optimizers."
                )
            self._updaters[name].load_state_dict(saved)
        return optimizers

    def on_fit_start(self) -> None:
        self.train()
        if self.trainer.ckpt_path or not self.global_step:
            forget_run(self.trainer)
        self.place_pretrained()

    def place_pretrained(self) -> None:
        """Bring the `pretrained` networks to the module's device, frozen and in eval mode."""
        with torch.inference_mode(False):
            for network in self.pretrained.values():
                network.to(self.device, self.dtype).eval().requires_grad_(False)

    on_validation_start = on_test_start = place_pretrained

    def on_train_start(self) -> None:
        self._reporter, self._values, self._first_batch_size = StepReporter(), {}, 0
        for updater in self._updaters.values():
            updater.follow_schedule(self.global_step, self.current_epoch)
        self._report_spent_schedules()
        before = self._resumed.get("compiled", False) if self._resumed else None
        self.is_compiled = should_compile(self.compiled, self.trainer, before)
        if self.is_compiled:
            rank_zero_info("\nCompiling the networks. With a cold cache the first steps are slow.")
            for network in self._trained_networks():
                compile_network(network, self.device)

    def _report_spent_schedules(self) -> None:
        lengths = planned_length(self.trainer)
        for name, updater in self._updaters.items():
            schedule = updater.recipe.schedule
            if not schedule or not schedule.end or schedule.final > SPENT_BELOW:
                continue
            if lengths[schedule.unit] > 1.05 * schedule.end + 1:
                rank_zero_warn(
                    f"The {name}'s learning rate is spent after {schedule.end} {schedule.unit}s, "
                    "but this run may be longer. To learn until its end, set a later `start` and "
                    f"`end` in optimization[{name!r}]['schedule'], or set that to None."
                )

    def prepare_batch(self, batch: Batch) -> Batch:
        if self.trainer.training and not self._first_batch_size:
            self.check_first_batch(batch)
            self._first_batch_size = batch_length(batch)
            self._report_inexact_resume()
        return batch

    def _report_inexact_resume(self) -> None:
        now = {"batch_size": self._first_batch_size, "devices": self.trainer.world_size}
        before = self._resumed or now
        changes = [f"{key} {before[key]} -> {now[key]}" for key in now if before[key] != now[key]]
        if self._resumed and isinstance(
            getattr(self.trainer.train_dataloader, "sampler", None), RandomSampler
        ):
            changes.append("a DataLoader that shuffles anew")
        if changes:
            rank_zero_warn(
                f"Resuming at step {self.global_step} with {', '.join(changes)}. Progress is kept, "
                "but the run is no longer an exact continuation."
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"] = self.options()
        checkpoint[checkpoints.SECTION] = {
            "format_version": checkpoints.FORMAT_VERSION,
            "family": self.family,
            "seed": self.seed,
            "compiled": self.is_compiled,
            "batch_size": self._first_batch_size,
            "devices": self.trainer.world_size,
            "optimizers": {name: updater.state_dict() for name, updater in self._updaters.items()},
        }
        if mine := {key: value.cpu() for key, value in self.rank_state().items()}:
            checkpoint[checkpoints.SECTION]["ranks"] = from_all_ranks(mine)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoint.get(checkpoints.SECTION, {})
        checkpoints.check_format(header, "This checkpoint")
        self.check_fits(header["family"], checkpoint["hyper_parameters"], checkpoint["state_dict"])
        if not self._seed_was_given:
            self.seed = header["seed"]
        self._resumed = header
        if states := header.get("ranks"):
            self.load_rank_state(states[self.global_rank % len(states)])
        if self._trainer and (changes := self._changes(checkpoint["hyper_parameters"])):
            rank_zero_info(f"Going on with other options: {', '.join(changes.values())}.")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, *arguments: Any, weights_only: bool = True, **options: Any
    ) -> Self:
        """As in Lightning, but it names a bad file's fault and never unpickles objects."""
        local = isinstance(checkpoint_path, str | os.PathLike) and "://" not in str(checkpoint_path)
        if local and weights_only:
            checkpoints.read_checkpoint(checkpoint_path)
        options["weights_only"] = weights_only
        return super().load_from_checkpoint(checkpoint_path, *arguments, **options)
