"""Reads checkpoints and exports, without building anything from them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.files import PathLike, read_json
from pl_gans.messages import say
from pl_gans.runs.format import SECTION, check_format, read_checkpoint
from pl_gans.runs.run import LAST, Run

CONFIG, WEIGHTS = "config.json", "model.safetensors"
HUB = "hf://"


class SavedModel(NamedTuple):
    """What a file holds.

    Attributes:
        path: The file, or the export's folder.
        header: The "family" and, where the file has them, the "class" and the "preset".
        options: The constructor's arguments.
        state: The tensors. An export has only those of the networks that inference needs.
        exported: Whether it is an export.
        data: The settings with which the training data was read.
    """

    path: Path
    header: Mapping[str, Any]
    options: dict[str, Any]
    state: dict[str, Tensor]
    exported: bool
    data: dict[str, Any]

    @property
    def family(self) -> str:
        return self.header["family"]

    def as_source(self) -> dict[str, str]:
        """What a run that fine-tunes these weights knows them by."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.state.items()):
            if isinstance(tensor, Tensor):
                digest.update(tensor.flatten()[:64].to(torch.float64).numpy().tobytes())
        return {"path": str(self.path.resolve()), "digest": digest.hexdigest()[:16]}


def read_model(source: PathLike) -> SavedModel:
    """The contents of a checkpoint, a run's folder, an export, or an export at `hf://user/name`."""
    path = _download(str(source)) if str(source).startswith(HUB) else Path(source).expanduser()
    if not path.exists():
        names = ", ".join(run.name for run in Run.all_in(path.parent)[-20:])
        hint = f"The runs there: {names}." if names else f"A model on the hub is {HUB}user/name."
        raise FileNotFoundError(f"There is no file or run at {source}. {hint}")
    if path.name in (CONFIG, WEIGHTS):
        path = path.parent
    if (path / CONFIG).exists() and (path / WEIGHTS).exists():
        return _read_export(path)
    file = resolve_checkpoint(path)
    checkpoint = read_checkpoint(file)
    if path.is_dir():
        say(f"Opened {file}, from step {checkpoint['global_step']}.")
    options, state = checkpoint["hyper_parameters"], checkpoint["state_dict"]
    return SavedModel(
        file, checkpoint[SECTION], options, state, False, data_settings_in(checkpoint)
    )


def data_settings_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """From the header or else from the DataModule's state, which is under the name of its class."""
    states = (part for part in checkpoint.values() if isinstance(part, dict) and "images" in part)
    settings = checkpoint[SECTION].get("data") or next(states, {})
    return (
        {key: settings[key] for key in settings if key != "images"}
        if isinstance(settings, dict)
        else {}
    )


def resolve_checkpoint(path: Path, quiet: bool = False) -> Path:
    """For a run's folder or its `last.ckpt`, its latest good checkpoint. Other files stay."""
    if not (path.is_dir() or path.name == LAST):
        return path
    run = Run(path if path.is_dir() else path.parent)
    if latest := run.latest(quiet):
        return latest
    if path.is_dir():
        raise InputError(f"{path} holds neither {LAST} nor an export's {CONFIG} and {WEIGHTS}.")
    return path


def _read_export(folder: Path) -> SavedModel:
    config = read_json(folder / CONFIG)
    check_format(config, folder)
    kinds = {"family": str, "options": dict}
    if not all(isinstance(config.get(key), kind) for key, kind in kinds.items()):
        raise InputError(f"{folder / CONFIG} must have a 'family' and 'options'.")
    try:
        state = load_file(folder / WEIGHTS)
    except SafetensorError as error:
        raise InputError(f"{folder / WEIGHTS} is truncated or damaged: {error}") from error
    data = config.get("data")
    return SavedModel(
        folder, config, config["options"], state, True, data if isinstance(data, dict) else {}
    )


def _download(address: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(address.removeprefix(HUB), allow_patterns=[CONFIG, WEIGHTS]))
    except Exception as error:  # The hub's client has no common base for network errors.
        raise FileNotFoundError(
            f"{address} could not be fetched from the Hugging Face hub ({type(error).__name__})."
        ) from error
