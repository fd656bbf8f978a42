"""Builds a module, its data and a Trainer from the command line."""

import argparse
import logging
import warnings
from typing import Any, Literal

import torch
from jsonargparse import Namespace
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, SaveConfigCallback
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import pl_gans
from pl_gans.callbacks import FID, GANCheckpoint, RunProgressBar, SampleGrid
from pl_gans.cli.layering import add_starting_points, resolve
from pl_gans.core.interruption import GracefulStop
from pl_gans.core.module import GANModule
from pl_gans.errors import InputError
from pl_gans.loading import load_weights

_ABOUT = (
    "Train, as in `pl-gans fit --preset fastgan --data.root photos/`. To list the options of a "
    "class: --model.help FastGANModule, or --data.help ImageFolderDataModule."
)


class GANCommandLine(LightningCLI):
    """LightningCLI with presets, resuming and fine-tuning. It builds everything and runs nothing.

    Attributes:
        checkpoint_path: The checkpoint to resume, if any.
    """

    model: GANModule
    datamodule: Any
    trainer: Any

    def __init__(
        self, arguments: list[str], default_preset: str | None = None, with_trainer: bool = True
    ) -> None:
        self.default_preset, self.with_trainer = default_preset, with_trainer
        for name in pl_gans.__all__:  # A class can be named in short only once it is imported.
            getattr(pl_gans, name)
        # Lightning's tips advertise its cloud services.
        for logger in (
            "lightning.pytorch.utilities.rank_zero",
            "lightning.fabric.utilities.rank_zero",
        ):
            logging.getLogger(logger).addFilter(lambda record: "Tip: " not in record.getMessage())
        # Without TensorBoard the logs go to a CSV file, which needs no warning.
        warnings.filterwarnings("ignore", "Starting from v1.9.0, `tensorboardX` has been removed")
        try:
            super().__init__(
                GANModule,
                LightningDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                args=arguments,
                run=False,
                seed_everything_default=0,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                save_config_callback=_SaveConfig,
                parser_kwargs={
                    "prog": "pl-gans fit",
                    "description": _ABOUT,
                    "exit_on_error": False,
                },
            )
        except InputError:
            raise
        except (argparse.ArgumentError, MisconfigurationException, ValueError) as error:
            raise InputError(f"{error}\nSee `pl-gans fit --help`.") from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_starting_points(parser)
        parser.add_argument("--fid", type=FID | None, help="Evaluation; `null` turns it off.")
        parser.add_argument("--grid", type=SampleGrid | None, help="Sample grids.")
        parser.add_argument("--checkpoint", type=GANCheckpoint | None, help="Checkpoints.")
        parser.add_argument("--tf32", type=bool, default=True, help="Let CUDA use TensorFloat-32.")
        parser.set_defaults({"trainer.benchmark": True})
        # A stock LightningCLI's configs have this key.
        parser.add_argument("--weights_only", type=Literal[True] | None, help=argparse.SUPPRESS)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        resolved = resolve(parser, args, self.default_preset)
        self.config, self.checkpoint_path = resolved.config, resolved.checkpoint_path
        self._weights = resolved.weights

    def after_instantiate_classes(self) -> None:
        if self._weights:
            load_weights(self.model, self._weights)
            self._weights = None

    def instantiate_trainer(self, **options: Any) -> Any:
        if not self.with_trainer:
            return None
        settings = self.config_init.trainer
        given = settings.callbacks or []
        callbacks: list[Callback] = list(given) if isinstance(given, list) else [given]
        for name in ("grid", "fid", "checkpoint"):
            # A callback of the same kind under `trainer.callbacks` replaces the preset's.
            extra = self.config_init[name]
            if extra and not any(isinstance(callback, type(extra)) for callback in callbacks):
                callbacks.append(extra)
        bars = [callback for callback in callbacks if isinstance(callback, ProgressBar)]
        if settings.enable_progress_bar is not False and not (bars or settings.barebones):
            callbacks.append(RunProgressBar())
        # The module adds its own in each rank. This one serves the parent of spawned ranks.
        callbacks += [GracefulStop(), _TensorFloat(self.config.tf32)]
        if settings.deterministic:  # cuDNN's autotuning may pick other kernels in each run.
            options["benchmark"] = False
        if not (settings.precision or settings.plugins) and _has_native_bf16(settings.accelerator):
            options["precision"] = "bf16-mixed"
        if settings.enable_model_summary is None:
            options["enable_model_summary"] = False
        return super().instantiate_trainer(callbacks=callbacks, **options)


def _has_native_bf16(accelerator: object) -> bool:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if accelerator != "cpu" and torch.accelerator.is_available():
        return False
    # oneDNN's own check also passes where it only emulates bf16, which is slower than float32.
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


class _TensorFloat(Callback):
    """A callback, so that the setting also reaches spawned ranks."""

    def __init__(self, allowed: bool) -> None:
        self.allowed = allowed

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        # Torch 2.9 advises newer switches, but other libraries still read these.
        warnings.filterwarnings("ignore", "Please use the new API settings to control TF32")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = self.allowed


class _SaveConfig(SaveConfigCallback):
    """Writes `config.yaml` into the run's folder, where it cannot collide with another run's."""

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        pass

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if not trainer.checkpoint_callbacks:
            return
        path = module.run_folder() / self.config_filename
        if trainer.is_global_zero:
            # How this process began is no part of the recipe.
            config = self.config.clone()
            config.update(Namespace(ckpt_path=None, resume=False))
            with warnings.catch_warnings(action="ignore"):  # `skip_none` is being renamed.
                text = self.parser.dump(config, skip_none=False)
            if path.exists() and path.read_text("utf-8") != text:
                path = path.with_stem(f"config-from-step-{trainer.global_step}")
            path.write_text(text, "utf-8")
