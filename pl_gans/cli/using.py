"""The commands that use a trained model."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from pl_gans.errors import InputError, require_at_least
from pl_gans.exporting import export, onnx_available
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


def _read_inputs(path: Path) -> dict[str, torch.Tensor]:
    """ "latents" from a .npy file, or "latents" and "noise" from the .npz that `project` writes."""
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


def generate(
    model: str,
    out: Path,
    count: int | None,
    latents: Path | None,
    seed: int | None,
    truncation: float,
    overwrite: bool,
    device: str | None,
) -> None:
    require_at_least(1, count=count)
    given = {key: rows[:count] for key, rows in _read_inputs(latents).items()} if latents else {}
    count = len(given["latents"]) if given else count or 16
    if not given and seed is None:
        seed = secrets.randbelow(10**6)
    stem = f"seed{seed}" if latents is None else latents.stem
    paths = [out / f"{stem}-{index:05d}.png" for index in range(count)]
    refuse_existing([] if overwrite else paths)
    batches = _open(model, device).sample_batches(count, seed, truncation, **given)
    images = (image for batch in batches for image in batch)
    for image, path in zip(images, tqdm(paths, "Generating", delay=1, leave=False)):
        write_image(image, path)
    print(f"Wrote {count} images to {out}" + ("." if seed is None else f", with seed {seed}."))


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
    seed = secrets.randbelow(10**6) if seed is None else seed
    stops = keyframes if latents is None else _read_inputs(latents)["latents"]
    frames = _open(model, device).interpolate(stops, steps, seed, truncation, out, fps)
    print(f"Wrote {len(frames)} frames to {out}" + ("." if latents else f", with seed {seed}."))


def project(
    model: str, source: Path, out: Path, steps: int, seed: int, overwrite: bool, device: str | None
) -> None:
    files = [source] if source.is_file() else [source / item.name for item in find_pictures(source)]
    paths = [out / f"{index:05d}-{file.stem}.png" for index, file in enumerate(files)]
    refuse_existing([] if overwrite else [out / "latents.npz", *paths])
    module = _open(model, device)
    result = module.project(files, steps, seed)
    with replacing(out / "latents.npz") as file:
        np.savez(file, latents=result.latents.numpy(), noise=result.noise.numpy())
    for image, path in zip(result.images, paths):
        write_image(image, path)
    print(f"Wrote latents.npz and {len(paths)} images to {out}.")


def export_model(model: str, out: Path, onnx: bool | None) -> None:
    export(load(model), out, onnx_available() if onnx is None else onnx)
    print(f"Wrote {', '.join(sorted(path.name for path in out.iterdir()))} to {out}.")
    if onnx is None and not onnx_available():
        print("For model.onnx as well, install the [onnx] extra.")


def import_model(family: str, file: Path, out: Path) -> None:
    from pl_gans.models.fastgan.importing import import_fastgan

    importers = {"fastgan": import_fastgan}
    print(f"Wrote the model to {export(importers[family](file), out)}.")


def _open(model: str, device: str | None) -> Any:
    chosen = choose_device(device)
    return load(model).to(chosen)
