"""Opens a model for a command; and `pl-gans export` and `pl-gans import`."""

import argparse
import inspect
from collections.abc import Sequence
from pathlib import Path
from pydoc import ErrorDuringImport, locate
from typing import Any

import jsonargparse
import torch
from torch import nn

from pl_gans.cli.flags import add_flags
from pl_gans.core.module import GANModule
from pl_gans.errors import InputError
from pl_gans.exporting import export, has_onnx_form, onnx_available
from pl_gans.loading import load
from pl_gans.models import registry

# The name and the text of each `--model.generator` and `--model.discriminator`.
type Networks = Sequence[tuple[str, str]]


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} cannot be used: {error}") from error


def _network(name: str, description: str) -> nn.Module:
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument(f"--{name}", type=nn.Module)
    try:
        return parser.instantiate(parser.parse_args([f"--{name}={description}"]))[name]
    except (argparse.ArgumentError, ValueError) as error:
        raise InputError(f"--model.{name}: {error}") from error


def open_model(source: str, class_name: str | None = None, networks: Networks = ()) -> GANModule:
    try:
        kind: Any = class_name and locate(class_name)
    except ErrorDuringImport as error:
        raise InputError(f"--class {class_name} could not be imported: {error}") from error
    if class_name and not kind:
        raise InputError(f"--class {class_name} was not found. Give it as module.Name.")
    return load(source, kind or None, **{name: _network(name, text) for name, text in networks})


def export_model(
    model: str, kind: str | None, networks: Networks, out: Path, onnx: bool | None
) -> None:
    module = open_model(model, kind, networks)
    wanted = onnx is None and has_onnx_form(module)
    export(module, out, onnx or (wanted and onnx_available()))
    print(f"Wrote {', '.join(sorted(path.name for path in out.iterdir()))} to {out}.")
    if wanted and not onnx_available():
        print("For model.onnx as well, install the [onnx] extra.")


def import_model(command: str, arguments: list[str]) -> None:
    """An importer's positional arguments are the files, and its keyword-only ones are flags."""
    parser = argparse.ArgumentParser(
        "pl-gans import",
        description="Convert another project's checkpoint to an export.",
        epilog="`pl-gans import FAMILY --help` lists the flags of one family.",
    )
    parser.add_argument("family", choices=(families := registry.importable()))
    parser.add_argument(
        "files", type=Path, nargs="+", help="the file, or as many as the family takes"
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    if family := next((item for item in arguments if item in families), None):
        parameters = inspect.signature(importer := registry.importer(family)).parameters.values()
        flags = [item.name for item in parameters if item.kind is item.KEYWORD_ONLY]
        add_flags(parser, importer, flags)
    options = vars(parser.parse_args(arguments))
    if len(options["files"]) > len(parameters) - len(flags):
        raise InputError(f"{len(options['files'])} files are too many for a {family} model.")
    model = importer(*options["files"], **{key: options[key] for key in flags if key in options})
    print(f"Wrote the model to {export(model, options['out'])}.")
