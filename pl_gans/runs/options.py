"""Options as nested configs and as flat, dotted names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jsonargparse import get_loader
from yaml import YAMLError

from pl_gans.errors import InputError
from pl_gans.files import read_text


def parse_yaml(text: str, where: object) -> Any:
    """As LightningCLI reads it, with 1e-4 as a number."""
    try:
        return get_loader("yaml")(text)
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error


def read_config(path: Path) -> dict[str, Any]:
    config = parse_yaml(read_text(path), path)
    if not isinstance(config, dict):
        raise InputError(f"{path} is empty, or does not hold options such as `trainer: ...`.")
    return config


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By names as on the command line, such as "model.optimization.generator.lr"."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` laid over `lower`, at every depth."""
    result = dict(lower)
    for key, value in upper.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result


def same_value(saved: Any, given: Any) -> bool:
    """Lets a size of 64 equal (64, 64), and a file equal itself after its folder has moved."""
    if isinstance(saved, str) and isinstance(given, str) and os.sep in saved:
        moved = Path(saved).name == Path(given).name and not os.path.exists(saved)
        return moved or os.path.realpath(saved) == os.path.realpath(given)
    first, second = (
        list(value) if isinstance(value, list | tuple) else [value, value]
        for value in (saved, given)
    )
    return first == second
