"""The checkpoint format, and reading and writing it safely."""

import os
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from pl_gans.errors import InputError
from pl_gans.files import PathLike, replacing

FORMAT_VERSION = 1
SECTION = "pl_gans"


def read_tensors(path: PathLike, mapped: bool = False) -> Any:
    """What `torch.save` wrote, on the CPU, without running any code from the file.

    `mapped` reads tensors only when they are touched.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=mapped and zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a checkpoint of tensors and plain values. It is another kind of file, "
            "or it holds pickled objects, which are unsafe to load."
        ) from None
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Damaged bytes surface as nearly any type.
        raise InputError(f"{path} is truncated, damaged or not a checkpoint.") from error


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


def _header(checkpoint: object) -> object:
    return checkpoint.get(SECTION) if isinstance(checkpoint, dict) else None


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """One of our checkpoints, with its tensors mapped from the file."""
    checkpoint = read_tensors(path, mapped=True)
    check_format(_header(checkpoint), path)
    return checkpoint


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
        return {key: item for key, item in items.items() if type(item) in _PLAIN_TYPES}
    return value


_PLAIN_TYPES = (type(None), bool, int, float, str, list, dict)


class SafeCheckpointIO(TorchCheckpointIO):
    """Replaces local files atomically, and never unpickles objects.

    Lightning's own plugin writes to the temp folder and moves the result, which across
    filesystems is a copy over the previous checkpoint.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if "://" in str(path) or storage_options is not None:
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        try:
            with replacing(Path(path)) as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:  # torch's writer wraps the OSError.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise OSError(
                f"Could not write {path} ({cause}). Earlier checkpoints are intact."
            ) from error

    def load_checkpoint(
        self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        if "://" in str(path) or weights_only is False:
            return super().load_checkpoint(path, "cpu", weights_only is not False)  # type: ignore[arg-type]
        # Not mapped: a resumed run goes on to replace this very file.
        checkpoint = read_tensors(path)
        # After a spawned fit, Lightning hands the weights back as a bare state dict of this name.
        if Path(path).name != ".temp.ckpt":
            check_format(_header(checkpoint), path)
        return checkpoint
