"""Resolves `fit`'s options in layers: a preset, then a saved model's options, then the user's."""

import argparse
import inspect
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from pydoc import locate
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace, get_loader
from lightning.pytorch.utilities import rank_zero_info
from yaml import YAMLError

from pl_gans.cli.arguments import PRESETS
from pl_gans.core.runs import last_checkpoints, run_checkpoints
from pl_gans.core.saved import SavedModel, read_model
from pl_gans.errors import InputError
from pl_gans.loading import FAMILIES, family_class

# Options that a module and its data must agree on.
SHARED = ("image_size", "channels", "input_channels", "scale")


@dataclass
class Resolved:
    """The parsed options, the checkpoint to resume, and the weights to fine-tune."""

    config: Namespace
    checkpoint_path: str | None = None
    weights: SavedModel | None = None


def add_starting_points(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", choices=list(PRESETS), help="A config shipped with pl_gans.")
    parser.add_argument("--ckpt_path", help="Resume from this checkpoint.")
    parser.add_argument("--finetune", help="Start at step 0 from this checkpoint or export.")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="Resume this model's newest run under default_root_dir, or start if there is none.",
    )


def resolve(parser: ArgumentParser, arguments: list[str], default_preset: str | None) -> Resolved:
    """Parse `arguments` on top of the other layers. `--print_config` prints the result."""
    printing = [argument for argument in arguments if argument.startswith("--print_config")]
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    scanner.add_argument("--preset", choices=list(PRESETS))
    known, given = scanner.parse_known_args([item for item in arguments if item not in printing])
    nested, given = _split_nested(given)
    name = known.preset or _implied_preset(given, default_preset)
    preset = [f"--config={PRESETS[name]}"] if name else []
    try:
        resolved = Resolved(parser.parse_args([*preset, *given]))
    except ArgumentError:
        if printing:  # An incomplete config, such as one without a root, is still a template.
            parser.parse_args([*preset, *given, *printing])
        raise

    for key in ("model", "data", "trainer", "trainer.max_steps", "trainer.accelerator"):
        if resolved.config.get(key) is None:
            raise InputError(f"`{key}` is missing or empty in the config.")
    if resolved.config.preset:
        raise InputError("A config file cannot name a preset. Pass --preset beside --config.")
    resolved.checkpoint_path = _checkpoint_to_resume(resolved.config)
    if source := resolved.checkpoint_path or resolved.config.finetune:
        saved = read_model(source)
        options = _saved_options(resolved.config.model, saved, bool(resolved.checkpoint_path))
        # A preset that the user named counts among the user's options.
        preset.insert(
            0 if known.preset else len(preset), f"--config={json.dumps({'model': options})}"
        )
        resolved.config = parser.parse_args([*preset, *given])
        resolved.weights = None if resolved.checkpoint_path else saved
    if last := _agreements(resolved.config, given) + _merged(resolved.config, nested) + printing:
        resolved.config = parser.parse_args([*preset, *given, *last])
    return resolved


def _split_nested(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Takes out flags such as `--model.optimization.generator.lr`, which jsonargparse refuses."""
    nested, others, remaining = {}, [], iter(arguments)
    for argument in remaining:
        if match := re.match(r"--model\.(?:init_args\.)?optimization\.([^=]+)(?:=(.*))?", argument):
            nested[match[1]] = next(remaining, "") if match[2] is None else match[2]
        else:
            others.append(argument)
    return nested, others


def _merged(config: Namespace, nested: dict[str, str]) -> list[str]:
    """One flag that sets `optimization` to what the layers gave, with `nested` laid over it."""
    if not nested:
        return []
    optimization = config.get("model.init_args.optimization") or {}
    for path, text in nested.items():
        *parents, key = path.split(".")
        section = optimization
        for parent in parents:
            section[parent] = section = dict(section.get(parent) or {})
        try:
            section[key] = get_loader("yaml")(text)
        except YAMLError as error:
            raise InputError(
                f"Cannot read {text!r} as the value of optimization.{path}."
            ) from error
    return [f"--model.init_args.optimization={json.dumps(optimization)}"]


def _implied_preset(arguments: list[str], default: str | None) -> str | None:
    """None if the user describes a model; otherwise a saved model's preset, or the default."""
    own = r"(--config|-c|--model|--model\.class_path|-h|--(\w+\.)*help)(=|$)"
    if any(re.match(own, argument) for argument in arguments):
        return None
    scanner = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_starting_points(scanner)
    known, _ = scanner.parse_known_args(arguments)
    source = known.ckpt_path or known.finetune
    name = _closest_preset(read_model(source)) if source else default
    if name not in PRESETS:
        raise InputError(f"Give --config FILE, or --preset with one of: {', '.join(PRESETS)}.")
    return name


def _closest_preset(saved: SavedModel) -> str | None:
    """Of its family's presets, the one whose recipe agrees most with the saved options."""
    agreement = {}
    for name, path in PRESETS.items():
        model = get_loader("yaml")(path.read_text())["model"]
        if model["class_path"] == f"pl_gans.{FAMILIES.get(saved.family)}":
            recipe, variants = model.get("init_args", {}), family_class(saved.family).variants
            keys = recipe.keys() - {"image_size", "optimization", "compiled", *variants}
            if all(bool(saved.options.get(key)) == (key in recipe) for key in variants):
                agreement[name] = sum(
                    1 if saved.options.get(key) == recipe[key] else -1 for key in keys
                )
    return max(agreement, key=agreement.__getitem__, default=None)


def _checkpoint_to_resume(config: Namespace) -> str | None:
    if config.ckpt_path and not os.path.isfile(config.ckpt_path):
        raise InputError(
            f"--ckpt_path takes a checkpoint file, and there is none at {config.ckpt_path}."
        )
    if config.ckpt_path and config.resume:
        raise InputError("Give --resume or --ckpt_path, not both.")
    if not config.resume:
        return config.ckpt_path
    callbacks = config.trainer.callbacks
    sections = [config.checkpoint, *(callbacks if isinstance(callbacks, list) else [callbacks])]
    chosen = [section for section in sections if section and section.get("init_args.dirpath")]
    found = [path for section in chosen for path in last_checkpoints(section.init_args.dirpath)]
    # Beside any other callback, an interruption saves into the run's own folder.
    if not any(section.class_path.endswith("GANCheckpoint") for section in chosen):
        root = config.trainer.default_root_dir or os.getcwd()
        found += run_checkpoints(root, _class_of(config.model).family)
    found.sort(key=os.path.getmtime, reverse=True)
    newest = next((path for path in found if _same_variant(path, config.model)), None)
    rank_zero_info(f"Resuming {newest}." if newest else "There is no run to resume; starting one.")
    return str(newest) if newest else None


def _same_variant(path: Path, section: Namespace) -> bool:
    """A projected run, say, is none for the fastgan preset to take up, though of its family."""
    return all(
        bool(read_model(path).options.get(key)) == bool(section.init_args.get(key))
        for key in _class_of(section).variants
    )


def _saved_options(section: Namespace, saved: SavedModel, resuming: bool) -> dict[str, Any]:
    """All the model's options when resuming; for fine-tuning, those that shape its weights."""
    kind = _class_of(section)
    if kind.family != saved.family:
        raise InputError(
            f"The saved model is a {saved.family}, but the options ask for {kind.family}."
        )
    shaping = *kind.structure, *kind.switches, *kind.habits
    names = inspect.signature(kind).parameters if resuming else shaping
    options = {key: value for key, value in saved.options.items() if key in names}
    return {"class_path": section.class_path, "init_args": options}


def _agreements(config: Namespace, given: list[str]) -> list[str]:
    """Flags that carry a `SHARED` option, set for only the module or its data, to the other.

    Where both were set, the mismatch is refused before training.
    """
    flags = []
    for key in SHARED:
        values = {side: config.get(f"{side}.init_args.{key}") for side in ("model", "data")}
        if None in values.values() or values["model"] == values["data"]:
            continue
        flagged, changed = [], []
        for side, value in values.items():
            if any(
                re.match(rf"--{side}\.(init_args\.)?{key}(=|$)", argument) for argument in given
            ):
                flagged.append(side)
            if value != inspect.signature(_class_of(config[side])).parameters[key].default:
                changed.append(side)
        if len(sources := flagged or changed) == 1:
            value = json.dumps(values.pop(sources[0]))
            flags += [f"--{side}.init_args.{key}={value}" for side in values]
    return flags


def _class_of(section: Namespace) -> Any:
    return locate(section.class_path)
