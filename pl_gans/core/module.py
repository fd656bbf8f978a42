"""`GANModule`: a `SteppingModule` that sets up the Trainer, saves, resumes and samples."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import Tensor, nn
from torch.utils.data import RandomSampler

from pl_gans.core import checkpoints
from pl_gans.core.allocator import RetainPages
from pl_gans.core.batches import Batch, batch_length
from pl_gans.core.interruption import GracefulStop
from pl_gans.core.reporting import StepReporter
from pl_gans.core.runs import forget_run, run_folder
from pl_gans.core.step import Optimization, SteppingModule
from pl_gans.core.trainer_checks import check_trainer, quiet_untrue_warnings
from pl_gans.errors import InputError
from pl_gans.layers import compile_network
from pl_gans.randomness import seeded


class GANModule(SteppingModule):
    """The base of every family: declare optimizers with `add_optimizer`, write `train_batch`.

    Args:
        compiled: Compile the trained networks with `torch.compile`, which needs a C++ compiler.
        micro_batches: Split each batch into this many parts and add up their gradients. All
            optimizers then step at the end, so the generator sees the earlier discriminator.
        seed: Fixes the data order and every draw of every step. `None` takes one from torch's
            generator, or from the checkpoint when resuming.
        optimization: Changes to each optimizer's recipe, as in `{"generator": {"lr": 1e-4}}`.

    Attributes:
        family: The name in checkpoints and run folders.
        structure: The options that give the weights their meaning, which cannot change later.
        switches: The options of which only some changes add or remove saved tensors.
        pretrained: Frozen helper networks, filled in `setup`. They follow the module to its
            device, and stay in eval mode and out of checkpoints.
        quality_metric: The name of the lower-is-better score that an evaluation callback logs.
    """

    family: ClassVar[str] = "gan"
    structure: ClassVar[tuple[str, ...]] = ()
    switches: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        compiled: bool = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(micro_batches, seed, optimization)
        self.compiled = compiled
        self.quality_metric: str | None = None
        self.pretrained: dict[str, nn.Module] = {}
        self._seed_was_given = seed is not None
        self._resumed: dict[str, Any] | None = None
        self._first_batch_size = 0
        self.register_state_dict_pre_hook(_refresh_before_saving)
        self.register_load_state_dict_post_hook(_trust_loaded_averages)

    def calibration_batches(self) -> Iterable[Tensor] | None:
        """Inputs that give an average its batch statistics. `None` copies the live ones."""
        return None

    def check_first_batch(self, batch: Batch) -> None:
        """Checks that may wait for the device, and so run only once in a fit."""
        if self.micro_batches > batch_length(batch):
            raise InputError(
                f"micro_batches={self.micro_batches} exceeds the batch size, {batch_length(batch)}."
            )

    def preview(self, count: int, seed: int) -> Tensor:
        """The uint8 images, N x C x H x W, that `SampleGrid` shows."""
        raise NotImplementedError(f"{type(self).__name__} must define `preview` for SampleGrid.")

    def refresh_averages(self) -> None:
        """Give each averaged network the buffers that belong to its present weights."""
        for average in self._averages:
            if average.stale:
                with (
                    seeded(0, "calibration", device=self.device),
                    torch.autocast(self.device.type, enabled=False),
                ):
                    average.refresh(self.calibration_batches())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for average in self._averages:
            average.network.eval()
        return self

    def run_folder(self) -> Path:
        """Where this run's files go. The first call makes it, and all ranks must join that call."""
        return run_folder(self.trainer, self.family)

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as plain values, with the seed in use."""
        options = checkpoints.plain(self.hparams)
        return {**options, "seed": self.seed} if "seed" in options else options

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Any) -> None:
        """Installs checkpointing, since `ckpt_path="last"` is resolved before any hook runs."""
        from pl_gans.callbacks.checkpoint import install_checkpointing

        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None:
            install_checkpointing(trainer)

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
        if stage == "fit":
            self.recipes()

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
        for network in self.pretrained.values():
            network.to(self.device).eval().requires_grad_(False)
        if self.compiled:
            rank_zero_info("Compiling the networks. With a cold cache the first steps are slow.")
            for network in self._trained_networks():
                compile_network(network, self.device)

    def on_train_start(self) -> None:
        self._reporter, self._values, self._first_batch_size = StepReporter(), {}, 0
        for updater in self._updaters.values():
            updater.follow_schedule(self.global_step)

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
            "batch_size": self._first_batch_size,
            "devices": self.trainer.world_size,
            "optimizers": {name: updater.state_dict() for name, updater in self._updaters.items()},
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoint.get(checkpoints.SECTION, {})
        checkpoints.check_format(header, "This checkpoint")
        self.check_fits(header["family"], checkpoint["hyper_parameters"], checkpoint["state_dict"])
        if not self._seed_was_given:
            self.seed = header["seed"]
        self._resumed = header
        if self._trainer and (changes := self._changes(checkpoint["hyper_parameters"])):
            rank_zero_info(f"Going on with other options: {', '.join(changes.values())}.")

    def _changes(self, saved: dict[str, Any]) -> dict[str, str]:
        given = self.options()
        return {
            key: f"{key} (saved: {saved[key]}, given: {given[key]})"
            for key in sorted(given.keys() & saved)
            if _as_pair(saved[key]) != _as_pair(given[key])
        }

    def check_fits(
        self, family: str, options: dict[str, Any], state: dict[str, Tensor] | None = None
    ) -> None:
        """Refuse saved weights that these networks cannot take, naming the options at fault."""
        if family != self.family:
            raise InputError(f"These weights belong to a {family} model, not to {self.family}.")
        changes = self._changes(options)
        faults = [changes[key] for key in changes if key in self.structure]
        tensors = dict([*self.named_parameters(), *self.named_buffers()])
        if not faults and state and tensors.keys() != state.keys():
            faults = [changes[key] for key in changes if key in self.switches]
        if faults:
            raise InputError(f"The saved weights do not allow changing {', '.join(faults)}.")

    def inference_state(self) -> dict[str, Tensor]:
        """The part of `state_dict` that inference needs: the averaged networks."""
        averaged = [average.network for average in self._averages]
        names = [name for name, child in self.named_children() if child in averaged]
        return {
            key: value for key, value in self.state_dict().items() if key.split(".")[0] in names
        }

    def load_networks(self, state: dict[str, Tensor], inference_only: bool) -> None:
        """Load `state_dict`, or `inference_state`, from which the live networks then start too."""
        if not inference_only:
            # Helpers with state but no weights, such as augmentation, may come and go.
            helpers = {
                name for name, child in self.named_children() if not list(child.parameters())
            }
            fresh = {
                key: value for key, value in self.named_buffers() if key.split(".")[0] in helpers
            }
            kept = {
                key: state[key] for key in state if key in fresh or key.split(".")[0] not in helpers
            }
            self.load_state_dict(fresh | kept)
            return
        names = {child: name for name, child in self.named_children()}
        for average in self._averages:
            prefix = f"{names[average.network]}."
            part = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            average.network.load_state_dict(part)
            average.source.load_state_dict(part)
            average.stale = False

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


def _as_pair(value: Any) -> Any:
    """Lets a size of 64 equal (64, 64)."""
    return value if isinstance(value, list) else [value, value]


def _refresh_before_saving(module: GANModule, *_: Any) -> None:
    module.refresh_averages()


def _trust_loaded_averages(module: nn.Module, _: Any) -> None:
    assert isinstance(module, GANModule)
    for average in module._averages:
        average.stale = False
