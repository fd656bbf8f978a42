"""Command-line flags from a function's signature and docstring."""

import argparse
import inspect
from collections.abc import Callable, Collection
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import docstring_parser

from pl_gans.cli.arguments import image_size
from pl_gans.tasks.base import Model

# For the arguments that many functions have, and whose docstrings therefore leave them out.
USUAL_HELP = {
    "input": "A file, or a folder of files, to work from.",
    "out": "Where to write.",
    "overwrite": "Replace existing files.",
    "seed": "Fixes the result. By default a new one is drawn and printed.",
    "truncation": "Below 1, images are more typical and less varied.",
    "half": "Take this half of each side-by-side input.",
    "image_size": "Stretch each input to this size first, such as 256x384.",
    "tile": "The side of the squares in which large inputs go through.",
    "rescale": "Translate inputs that are far larger than those in training at the trained scale.",
    "format": "The file format of the results.",
    "vocoder": "A trained vocoder, to make the sound in place of Griffin-Lim.",
    "ensemble": "Average over the eight mirrored and transposed forms.",
}


def add_flags(parser: Any, function: Callable[..., Any], names: Collection[str]) -> None:
    """Add `--name` for these arguments. A flag that is not given stays out of the result."""
    hints, parameters = get_type_hints(function), inspect.signature(function).parameters
    described = {
        item.arg_name: item.description
        for item in docstring_parser.parse(function.__doc__ or "").params
    }
    for name in names:
        text, default = described.get(name) or USUAL_HELP.get(name, ""), parameters[name].default
        if default not in (None, False, inspect.Parameter.empty):
            text += f" (default: {default})"
        options = _options(hints.get(name, str))
        parser.add_argument(
            f"--{name}", default=argparse.SUPPRESS, help=text.replace("%", "%%"), **options
        )


def model_arguments(function: Callable[..., Any]) -> list[str]:
    """Those whose flags name a saved model, which the command opens for `function`."""
    return [name for name, hint in get_type_hints(function).items() if _required(hint) is Model]


def _required(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(part for part in get_args(hint) if part is not NoneType)
    return hint


def _options(hint: Any) -> dict[str, Any]:
    if (hint := _required(hint)) is Model:
        return {"metavar": "MODEL"}
    if hint is bool:
        return {"action": argparse.BooleanOptionalAction}
    if get_origin(hint) is Literal:
        return {"choices": get_args(hint)}
    if get_origin(hint) is list:
        return {"nargs": "+", "action": "extend", "type": get_args(hint)[0]}
    return {"type": image_size if get_origin(hint) is tuple else hint}
