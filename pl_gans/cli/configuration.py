"""Builds a module, its data and a Trainer from the command line."""

import argparse
import copy
import logging
import os
import secrets
import warnings
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import pl_gans
from pl_gans.callbacks import FID, GANCheckpoint, RunProgressBar, SampleGrid
from pl_gans.cli.layers import LINKED
from pl_gans.cli.plan import Planner
from pl_gans.cli.start import Start, add_starting_points
from pl_gans.core.curves import Curves
from pl_gans.core.interruption import GracefulStop
from pl_gans.core.keeper import RunKeeper
from pl_gans.core.module import GANModule
from pl_gans.errors import InputError
from pl_gans.loading import load_weights
from pl_gans.messages import say
from pl_gans.runs.format import plain
from pl_gans.runs.options import flatten

# A run of fewer steps is a trial, and validates on no more batches than it trains on.
TRIAL_STEPS = 50
_ABOUT = (
    "Train, as in `pl-gans fit --preset fastgan --data.root photos/`. To list the options of a "
    "class: --model.help FastGANModule, or --data.help ImageFolderDataModule."
)


class GANCommandLine(LightningCLI):
    """LightningCLI with presets, resuming and fine-tuning. It builds everything and runs nothing.

    Attributes:
        plan: The options, and the checkpoint to resume, if any.
    """

    model: GANModule
    datamodule: Any
    trainer: Any

    def __init__(
        self, arguments: list[str], with_trainer: bool = True, scoring: bool = False
    ) -> None:
        self.with_trainer, self.scoring = with_trainer, scoring
        for name in dir(pl_gans):  # A class can be named in short only once it is imported.
            getattr(pl_gans, name)
        # Lightning's tips advertise its cloud services.
        for package in ("pytorch", "fabric"):
            logging.getLogger(f"lightning.{package}.utilities.rank_zero").addFilter(_is_no_tip)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="jsonargparse|pl_gans.cli|lightning.*cli")
                super().__init__(
                    GANModule,
                    LightningDataModule,
                    subclass_mode_model=True,
                    subclass_mode_data=True,
                    args=arguments,
                    run=False,
                    auto_configure_optimizers=False,
                    load_from_checkpoint_support=False,
                    save_config_callback=None,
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
        # A link would overwrite what was given for the model before it could be seen.
        self._unlinked = copy.deepcopy(parser)
        for key in LINKED:
            parser.link_arguments(f"data.init_args.{key}", f"model.init_args.{key}")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.start = Start.read(args)
        self.plan = Planner(parser, self._unlinked, self.start, self.scoring).plan()
        self.config = self.plan.config
        if self.config.seed_everything is True:
            self.config.seed_everything = self._seed()

    def _seed(self) -> int:
        if (given := self.config.get("model.init_args.seed")) is not None:
            return given % 2**32
        if "LOCAL_RANK" in os.environ and "PL_GLOBAL_SEED" in os.environ:  # From the first rank.
            return int(os.environ["PL_GLOBAL_SEED"])
        seed = secrets.randbelow(10**6)
        if self.with_trainer and not self.plan.checkpoint:
            say(f"Drew the seed {seed}. To repeat this run, add --seed_everything {seed}.")
        return seed

    def after_instantiate_classes(self) -> None:
        self.model.preset = self.plan.described["preset"]
        if self.plan.weights:
            load_weights(self.model, self.plan.weights)
            self.plan.weights = None

    def instantiate_trainer(self, **options: Any) -> Any:
        if not self.with_trainer:
            return None
        settings = self.config_init.trainer
        callbacks = _as_list(settings.callbacks)
        extras = [
            extra
            for extra in (self.config_init[name] for name in ("grid", "fid", "checkpoint"))
            # A callback of the same kind under `trainer.callbacks` replaces the preset's.
            if extra and not any(isinstance(callback, type(extra)) for callback in callbacks)
        ]
        bars = [callback for callback in callbacks if isinstance(callback, ProgressBar)]
        if settings.enable_progress_bar is not False and not (bars or settings.barebones):
            extras.append(RunProgressBar())
        if settings.logger is not False and not settings.barebones:
            given = [] if settings.logger is True else _as_list(settings.logger)
            options["logger"] = [*given, Curves()]
        if settings.deterministic:  # cuDNN's autotuning may pick other kernels in each run.
            options["benchmark"] = False
        if not (settings.precision or settings.plugins) and has_native_bf16(
            settings.accelerator, settings.strategy
        ):
            options["precision"] = "bf16-mixed"
        if settings.limit_val_batches is None and 0 < settings.max_steps < TRIAL_STEPS:
            options["limit_val_batches"] = settings.max_steps
        if settings.enable_model_summary is None:
            options["enable_model_summary"] = False
        # The module would add a `GracefulStop` in each rank, but not in spawned ranks' parent.
        ours = [GracefulStop(), self._keeper(), _Command(self.config.tf32)]
        return super().instantiate_trainer(callbacks=[*ours, *callbacks, *extras], **options)

    def _keeper(self) -> RunKeeper:
        # How this process began is no part of the recipe.
        config, plan = self.config.clone(), self.plan
        for key in ("preset", "name", "resume", "ckpt_path", "trainer.default_root_dir"):
            config.pop(key, None)
        options = flatten(plain(config.as_dict()))
        # Where the config has `None`, the module knows the value in use.
        options = {
            key: value
            for key, value in options.items()
            if not key.startswith("model.") or key.count(".") > 1
        }
        text = self.parser.dump(config, skip_none=False)
        saves = self.config.trainer.enable_checkpointing is not False
        return RunKeeper(plan.folder, plan.described | {"options": options}, text if saves else "")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] if value else []


def _is_no_tip(record: logging.LogRecord) -> bool:
    return "Tip: " not in record.getMessage()


def has_native_bf16(accelerator: object, strategy: object) -> bool:
    if accelerator != "cpu" and str(strategy).startswith(("ddp_fork", "ddp_notebook")):
        return False  # Asking would start CUDA, which a forked rank could then not use.
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if accelerator != "cpu" and torch.accelerator.is_available():
        return False
    # oneDNN's own check also passes where it only emulates bf16, which is slower than float32.
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


class _Command(Callback):
    """What the command adds to a fit. As a callback, it also reaches spawned ranks."""

    def __init__(self, tf32: bool) -> None:
        self.tf32 = tf32

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # Other libraries read the older switches.
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = self.tf32

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            logged = trainer.callback_metrics
            scores = [
                f"{name[4:]} {float(logged[name]):.4g}" for name in logged if name[:4] == "val/"
            ]
            if scores:
                say(f"\nValidation at step {trainer.global_step}: {', '.join(scores)}")
