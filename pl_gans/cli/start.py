"""The options that say where a fit starts. They choose the layers, so they are read first."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pl_gans.core.keeper import runs_folder, was_requeued
from pl_gans.errors import InputError
from pl_gans.models import registry
from pl_gans.runs.options import merged, parse_yaml, read_config
from pl_gans.runs.run import Run

OPTIMIZATION = ("--model.optimization.", "--model.init_args.optimization.")


def add_starting_points(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", help=f"A recipe: {', '.join(registry.presets())}.")
    parser.add_argument("--name", help="The run's name. Its folder is runs/NAME.")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="Continue this job's run, or start it if there is none.",
    )
    parser.add_argument("--ckpt_path", help="Resume from this checkpoint.")
    parser.add_argument("--finetune", help="Start at step 0 from this checkpoint or export.")


@dataclass
class Start:
    """See `add_starting_points`.

    Attributes:
        root: The Trainer's `default_root_dir`.
        optimization: What flags such as `--model.optimization.generator.lr` set.
        arguments: The command's other arguments.
    """

    preset: str | None
    name: str | None
    resume: bool
    ckpt_path: str | None
    finetune: str | None
    root: str | None
    optimization: dict[str, Any] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, arguments: list[str]) -> Start:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        add_starting_points(parser)
        parser.add_argument("--trainer.default_root_dir", dest="root")
        parser.add_argument("--class", dest="kind")
        # jsonargparse keeps only the last of several flags that reach into one mapping.
        for flag in {item.partition("=")[0] for item in arguments if item.startswith(OPTIMIZATION)}:
            parser.add_argument(flag, dest=flag)
        known, others = parser.parse_known_args(arguments)
        flags, stated = vars(known), _stated_in_files(others)
        if kind := flags.pop("kind"):
            others.insert(0, f"--model={kind}")
        chosen: Any = {key: flags[key] or stated.get(key) for key in flags if "." not in key}
        start = cls(**chosen, arguments=others)
        for flag in (flag for flag in flags if "." in flag):
            setting = parse_yaml(flags[flag], flag)
            for key in reversed(flag.partition("optimization.")[2].split(".")):
                setting = {key: setting}
            start.optimization = merged(start.optimization, setting)
        start.check()
        return start

    def check(self) -> None:
        if was_requeued() and not self.ckpt_path:
            self.resume = True
        if self.ckpt_path and self.resume:
            raise InputError("Give --resume or --ckpt_path, not both.")
        if self.ckpt_path and not Path(self.ckpt_path).expanduser().is_file():
            raise InputError(
                f"--ckpt_path takes a checkpoint file, and there is none at {self.ckpt_path}."
            )
        name = self.name = None if self.name is None else str(self.name)
        if name is not None and (
            name[:1] in ("", ".") or {*name} & {*"/\\\0"} or len(name.encode()) > 200
        ):
            raise InputError(
                f"--name is one folder's name, of up to 200 bytes and with no slash or leading "
                f"dot, not {name!r}."
            )

    @property
    def named_run(self) -> Run | None:
        return Run(runs_folder(self.root) / self.name) if self.name else None


def _stated_in_files(arguments: list[str]) -> dict[str, Any]:
    """The starting points in `--config` files. Reading them here also names a bad file's fault."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    stated: dict[str, Any] = {}
    for name in parser.parse_known_args(arguments)[0].config:
        # jsonargparse also takes the text of a config in place of a file's name.
        inline = name.lstrip().startswith("{") or "\n" in name
        config = parse_yaml(name, "--config") if inline else read_config(Path(name).expanduser())
        if config.get("preset"):
            raise InputError(f"{name} cannot name a preset. Pass --preset beside --config.")
        for key in ("model", "data", "trainer"):
            if key in config and config[key] is None:
                raise InputError(f"`{key}` is missing or empty in {name}.")
        trainer = config.get("trainer")
        config["root"] = trainer.get("default_root_dir") if isinstance(trainer, dict) else None
        stated |= {key: value for key, value in config.items() if value is not None}
    return stated
