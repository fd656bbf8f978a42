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


def _read_latents(path: Path) -> torch.Tensor:
    try:
        return torch.from_numpy(np.atleast_2d(np.load(path)).astype(np.float32))
    except (ValueError, EOFError, TypeError) as error:
        raise InputError(f"{path} is not a .npy file of numbers.") from error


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
    given = None if latents is None else _read_latents(latents)[:count]
    count = (count or 16) if given is None else len(given)
    if given is None and seed is None:
        seed = secrets.randbelow(10**6)
    stem = f"seed{seed}" if latents is None else latents.stem
    paths = [out / f"{stem}-{index:05d}.png" for index in range(count)]
    refuse_existing([] if overwrite else paths)
    batches = _open(model, device).sample_batches(count, seed, truncation, given)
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
    stops = keyframes if latents is None else _read_latents(latents)
    frames = _open(model, device).interpolate(stops, steps, seed, truncation, out, fps)
    print(f"Wrote {len(frames)} frames to {out}" + ("." if latents else f", with seed {seed}."))


def project(
    model: str, source: Path, out: Path, steps: int, seed: int, overwrite: bool, device: str | None
) -> None:
    files = [source] if source.is_file() else [source / item.name for item in find_pictures(source)]
    paths = [out / f"{index:05d}-{file.stem}.png" for index, file in enumerate(files)]
    refuse_existing([] if overwrite else [out / "latents.npy", *paths])
    module = _open(model, device)
    latents = module.project(files, steps, seed)
    with replacing(out / "latents.npy") as file:
        np.save(file, latents.numpy())
    for image, path in zip(module.sample(latents=latents), paths):
        write_image(image, path)
    print(f"Wrote latents.npy and {len(paths)} images to {out}.")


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
