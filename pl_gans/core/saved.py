"""Reads checkpoints and exports, without building anything from them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pl_gans.core.checkpoints import SECTION, check_format, read_checkpoint
from pl_gans.core.runs import LAST
from pl_gans.errors import InputError
from pl_gans.files import PathLike

CONFIG, WEIGHTS = "config.json", "model.safetensors"


class SavedModel(NamedTuple):
    """What a file holds.

    An export's `state` has only the networks that inference needs. `data` is how a checkpoint's
    training images were read.
    """

    family: str
    options: dict[str, Any]
    state: dict[str, Tensor]
    exported: bool
    data: Mapping[str, Any] = {}


def read_model(source: PathLike) -> SavedModel:
    """The contents of a checkpoint, a run's folder, an export or the hub id of one."""
    path = Path(source).expanduser()
    if not path.exists() and isinstance(source, str) and _is_hub_id(source):
        path = _download(source)
    if not path.exists() and (runs := sorted(path.parent.glob(f"*/{LAST}"))):
        names = ", ".join(run.parent.name for run in runs[-20:])
        raise FileNotFoundError(f"There is no file or run at {source}. The runs there: {names}.")
    if path.name in (CONFIG, WEIGHTS):
        path = path.parent
    if not path.is_dir() or (path / LAST).exists():
        checkpoint = read_checkpoint(path / LAST if path.is_dir() else path)
        family, options = checkpoint[SECTION]["family"], checkpoint["hyper_parameters"]
        data = checkpoint.get("ImageFolderDataModule", {})
        return SavedModel(family, options, checkpoint["state_dict"], False, data)
    if not ((path / CONFIG).exists() and (path / WEIGHTS).exists()):
        raise InputError(f"{source} holds neither {LAST} nor an export's {CONFIG} and {WEIGHTS}.")
    try:
        config = json.loads((path / CONFIG).read_bytes())
    except ValueError as error:
        raise InputError(f"{path / CONFIG} is not valid JSON: {error}") from error
    check_format(config, source)
    if not (isinstance(config.get("family"), str) and isinstance(config.get("options"), dict)):
        raise InputError(f"{path / CONFIG} must have a 'family' and 'options'.")
    try:
        return SavedModel(config["family"], config["options"], load_file(path / WEIGHTS), True)
    except SafetensorError as error:
        raise InputError(f"{path / WEIGHTS} is truncated or damaged: {error}") from error


def _is_hub_id(source: str) -> bool:
    """A mistyped local path is not sent to the hub."""
    match = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", source)
    file_like = source.endswith((".ckpt", ".pt", ".pth", WEIGHTS)) or source.startswith("runs/")
    return match is not None and not file_like and not Path(match[1]).exists()


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=[CONFIG, WEIGHTS]))
    except Exception as error:  # The hub's client has no common base for network errors.
        raise FileNotFoundError(
            f"{repository} is not a local path, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__})."
        ) from error
