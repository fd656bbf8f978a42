"""The checkpoint format, and reading it safely."""

import os
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pl_gans.errors import InputError, is_system_error
from pl_gans.files import PathLike
from pl_gans.unpickling import load_tensors

FORMAT_VERSION = 1
SECTION = "pl_gans"
# What every checkpoint holds, and what its section does.
_CONTENTS = {"state_dict": dict, "hyper_parameters": dict, "global_step": int}
_HEADER = {"family": str, "seed": int, "optimizers": dict, "batch_size": int, "devices": int}
_PLAIN_TYPES = (type(None), bool, int, float, str, list, dict)


class DamagedFileError(InputError):
    """A file whose bytes are not those that were written."""


def read_tensors(path: PathLike, mapped: bool = False) -> Any:
    """What `torch.save` wrote, on the CPU, without running any code from the file.

    `mapped` reads tensors only when they are touched.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    try:
        return load_tensors(path, mapped)
    except pickle.UnpicklingError:
        raise DamagedFileError(
            f"{path} is not a checkpoint of tensors and plain values. It is another kind of file, "
            "or it holds pickled objects, which are unsafe to load."
        ) from None
    except Exception as error:  # Damaged bytes surface as nearly any type.
        if is_system_error(error) or isinstance(error, PermissionError):
            raise
        raise DamagedFileError(f"{path} is truncated, damaged or not a checkpoint.") from error


def check_format(header: object, source: object) -> None:
    """Refuse the header of a foreign file, or of one from a later release."""
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise InputError(
            f"{source} was not written by pl_gans. For other projects' files, see `pl-gans import`."
        )
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, from a newer pl_gans; this release reads up "
            f"to version {FORMAT_VERSION}. Upgrade pl_gans to open it."
        )


def read_checkpoint(path: PathLike, mapped: bool = True) -> dict[str, Any]:
    """One of our checkpoints, by default with its tensors mapped from the file."""
    checkpoint = read_tensors(path, mapped)
    header = checkpoint.get(SECTION) if isinstance(checkpoint, dict) else None
    check_format(header, path)
    for part, types in ((checkpoint, _CONTENTS), (checkpoint[SECTION], _HEADER)):
        for key, kind in types.items():
            if not isinstance(part.get(key), kind):
                raise DamagedFileError(f"{path} is damaged: it has no usable {key!r}.")
    return checkpoint


def intact_step(path: Path) -> int | None:
    """A checkpoint's step, or `None` if it is missing or any of its bytes have changed."""
    try:
        step = read_checkpoint(path)["global_step"]
    except DamagedFileError, FileNotFoundError:
        return None
    try:
        # torch writes a checksum for each tensor, but does not compare them when it loads.
        with zipfile.ZipFile(path) as archive:
            return None if archive.testzip() else step
    except zipfile.BadZipFile, EOFError, NotImplementedError, ValueError:
        return None


def plain(value: Any) -> Any:
    """`value` in the types that JSON and `weights_only=True` accept.

    Classes become their names. Other objects, such as networks, are left out of mappings.
    """
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        items = {key: plain(item) for key, item in value.items()}
        return {key: item for key, item in items.items() if _is_plain(item)}
    return value


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is list else type(value) in _PLAIN_TYPES
