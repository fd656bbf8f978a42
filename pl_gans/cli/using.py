"""The commands that use a trained model."""

import inspect
import secrets
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pl_gans.errors import InputError
from pl_gans.exporting import export, has_onnx_form, onnx_available
from pl_gans.files import replacing
from pl_gans.loading import load
from pl_gans.media.scanning import find_pictures
from pl_gans.media.writing import write_image


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} cannot be used: {error}") from error


def refuse_existing(paths: Iterable[Path], remedy: str = "pass --overwrite") -> None:
    for path in paths:
        if path.exists():
            raise FileExistsError(f"{path} exists. Choose another place to write to, or {remedy}.")


def choose_seed(seed: int | None) -> int:
    """A new one is short enough to be typed again."""
    return secrets.randbelow(10**6) if seed is None else seed


def picture_files(source: Path) -> list[Path]:
    return [source] if source.is_file() else [source / item.name for item in find_pictures(source)]


def read_latents(path: Path) -> dict[str, torch.Tensor]:
    """The "latents" of a .npy file, or the "latents" and "noise" that `project` wrote."""
    try:
        loaded = np.load(path)
        arrays = (
            {"latents": loaded}
            if isinstance(loaded, np.ndarray)
            else {key: loaded[key] for key in ("latents", "noise")}
        )
        return {
            key: torch.tensor(np.atleast_2d(arrays[key]), dtype=torch.float32) for key in arrays
        }
    except (ValueError, EOFError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} is not a .npy file of numbers, or a projection's .npz."
        ) from error


def interpolate(
    model: str,
    out: Path,
    keyframes: int,
    latents: Path | None,
    steps: int,
    fps: float,
    seed: int | None,
    truncation: float,
    overwrite: bool,
    device: str | None,
) -> None:
    refuse_existing([] if overwrite else [out])
    seed = choose_seed(seed)
    stops = keyframes if latents is None else read_latents(latents)["latents"]
    frames = open_model(model, device, "interpolate").interpolate(
        stops, steps, seed, truncation, out, fps
    )
    print(f"Wrote {len(frames)} frames to {out}" + ("." if latents else f", with seed {seed}."))


def project(
    model: str, source: Path, out: Path, steps: int, seed: int, overwrite: bool, device: str | None
) -> None:
    files = picture_files(source)
    paths = [out / f"{index:05d}-{file.stem}.png" for index, file in enumerate(files)]
    refuse_existing([] if overwrite else [out / "latents.npz", *paths])
    module = open_model(model, device, "project")
    result = module.project(files, steps, seed)
    with replacing(out / "latents.npz") as file:
        np.savez(file, latents=result.latents.numpy(), noise=result.noise.numpy())
    for image, path in zip(result.images, paths):
        write_image(image, path)
    print(f"Wrote latents.npz and {len(paths)} images to {out}.")


def export_model(model: str, out: Path, onnx: bool | None) -> None:
    module = load(model)
    wanted = onnx is None and has_onnx_form(module)
    export(module, out, onnx or (wanted and onnx_available()))
    print(f"Wrote {', '.join(sorted(path.name for path in out.iterdir()))} to {out}.")
    if wanted and not onnx_available():
        print("For model.onnx as well, install the [onnx] extra.")


def import_model(family: str, files: list[Path], out: Path) -> None:
    importer = import_module(f"pl_gans.models.{family}.importing").import_model
    if len(files) > len(inspect.signature(importer).parameters):
        raise InputError(f"{len(files)} files are too many for a {family} model.")
    print(f"Wrote the model to {export(importer(*files), out)}.")


def open_model(model: str, device: str | None, method: str | None = None) -> Any:
    """The model on its device, if it has the `method` that the command needs."""
    chosen = choose_device(device)
    module = load(model)
    if method and not hasattr(module, method):
        raise InputError(f"A {module.family} model cannot {method}. See `pl-gans generate --help`.")
    return module.to(chosen)
