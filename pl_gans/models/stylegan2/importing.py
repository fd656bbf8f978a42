"""Reads StyleGAN2 from the files of NVIDIA's PyTorch code, rosinality's and BasicSR."""

import argparse
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.layers import shapes_only
from pl_gans.models.stylegan2 import layouts
from pl_gans.models.stylegan2.layers import TAPS
from pl_gans.models.stylegan2.layouts import LAYOUTS, NVIDIA, Layout
from pl_gans.models.stylegan2.module import StyleGAN2Module
from pl_gans.models.stylegan2.unpickling import module_state, read_pickle
from pl_gans.runs.format import read_tensors

State = dict[str, Any]

# How torch's two formats begin: a zip archive, or a pickle of its magic number.
_TORCH_FILES = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
_GENERATOR_KEYS = ("G_ema", "g_ema", "params_ema", "G", "g", "params")
_DISCRIMINATOR_KEYS = ("D", "d")
_FILTERS = (".resample_filter", ".kernel")
# NVIDIA's default, which a bare state dict does not record.
_USUAL_CLAMP = 256


class _Source(NamedTuple):
    """One network's tensors, and the file that they are from."""

    path: PathLike
    state: State


def import_model(
    path: PathLike,
    discriminator_path: PathLike | None = None,
    *,
    labels: list[str] | None = None,
    discriminator: bool = True,
) -> StyleGAN2Module:
    """A module with a file's averaged generator, and with its discriminator if it has one.

    Args:
        path: NVIDIA's .pkl, rosinality's .pt, BasicSR's .pth, or a bare state dict of any of them.
        discriminator_path: A file that holds the discriminator alone, as BasicSR writes.
        labels: The names of a conditional model's classes, in order; by default their numbers.
        discriminator: Take the discriminator too. Only fine-tuning needs it.
    """
    content = _read(path)
    source = _network(path, content, _GENERATOR_KEYS)
    judge = None
    if discriminator and discriminator_path:
        keys = (*_DISCRIMINATOR_KEYS, "params")
        judge = _network(discriminator_path, _read(discriminator_path), keys)
    elif discriminator and any(content.get(key) is not None for key in _DISCRIMINATOR_KEYS):
        judge = _network(path, content, _DISCRIMINATOR_KEYS)

    layout = _layout(source)
    options, classes = _options(source, layout, judge)
    if labels is not None and len(labels) != classes:
        raise InputError(f"{path} has {classes} classes, but {len(labels)} labels were given.")
    mean = source.state.pop("mapping.w_avg", content.get("latent_avg"))

    def build() -> tuple[StyleGAN2Module, list[tuple[_Source, dict[str, Tensor]]]]:
        model: Any = StyleGAN2Module(**options)
        if classes:
            model.learn(labels=labels or list(map(str, range(classes))), kind="classes")
        places = [(source, dict(layouts.generator_tensors(model.generator, layout)))]
        if judge:
            places.append((judge, dict(layouts.discriminator_tensors(model.discriminator, layout))))
        return model, places

    with shapes_only():  # A file's sizes take no memory until all its tensors agree with them.
        for network, wanted in build()[1]:
            _check(network, wanted)
    model, places = build()
    with torch.no_grad():
        for network, wanted in places:
            for key, tensor in wanted.items():
                tensor.copy_(network.state[key].reshape(tensor.shape))
        model.averaged_generator.load_state_dict(model.generator.state_dict())
        model.refresh_averages()
        means = model.task.generator.mean_styles
        # A file has one mean for all its classes, where each class's own serves it better.
        if not classes and isinstance(mean, Tensor):
            _check(_Source(path, {"the mean style": mean}), {"the mean style": means})
            means.copy_(mean.reshape(means.shape))
    model.load_networks(model.state_dict(), exported=True)
    return model.eval()


def _read(path: PathLike) -> dict[Any, Any]:
    with open(path, "rb") as file:
        from_torch = file.read(4) in _TORCH_FILES
    # rosinality's files hold their command line, which is a plain bag of attributes.
    with torch.serialization.safe_globals([argparse.Namespace]):
        content = read_tensors(path) if from_torch else read_pickle(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold StyleGAN2's networks.")
    return content


def _network(path: PathLike, content: dict[Any, Any], keys: tuple[str, ...]) -> _Source:
    """The first of these members of a file, or else the whole, without its constant filters."""
    found = next((content[key] for key in keys if content.get(key) is not None), content)
    try:
        found = module_state(found) if "module_src" in found else found
        state = {key.removeprefix("module."): value for key, value in found.items()}
    except AttributeError, KeyError, TypeError, RecursionError:
        raise InputError(f"{path} does not hold StyleGAN2's networks.") from None
    taps = torch.tensor(TAPS).outer(torch.tensor(TAPS)) / sum(TAPS) ** 2
    for key in [key for key in state if key.endswith(_FILTERS)]:
        given = state.pop(key)
        fits = isinstance(given, Tensor) and given.shape == taps.shape
        if not (fits and torch.allclose((given / given.sum()).float(), taps, atol=1e-4)):
            raise InputError(f"In {path}, {key} is not StyleGAN2's filter, {list(TAPS)}.")
    return _Source(path, state)


def _layout(source: _Source) -> Layout:
    if any(key.startswith("synthesis.input.") for key in source.state):
        raise InputError(f"{source.path} holds StyleGAN3, which is another architecture.")
    for layout in LAYOUTS:
        if layout.constant in source.state:
            return layout
    raise InputError(
        f"{source.path} does not hold a StyleGAN2 generator of NVIDIA's, rosinality's or BasicSR."
    )


def _options(source: _Source, layout: Layout, judge: _Source | None) -> tuple[State, int]:
    """The constructor's arguments and the number of classes, from the tensors' shapes."""
    path, state = source
    kernel, _, bias, _ = layout.parts

    def how_many(name_at: Callable[[int], str], part: str) -> int:
        return next(index for index in count() if f"{name_at(index)}.{part}" not in state)

    def shape(key: str) -> torch.Size:
        if not (isinstance(state.get(key), Tensor) and state[key].ndim):
            raise InputError(f"{path} has other layers than StyleGAN2. Missing: {key}.")
        return state[key].shape

    levels = max(1, how_many(layout.to_image_at, kernel))
    widths = [
        shape(f"{layout.convolution_at(2 * level)}.{bias}").numel() for level in range(levels)
    ]
    classes = shape("mapping.embed.weight")[-1] if "mapping.embed.weight" in state else 0
    clamps = [
        network.pop(key)
        for network in (state, judge.state if judge else {})
        for key in list(network)
        if key.endswith("conv_clamp")
    ]
    skips = not judge or layout is not NVIDIA or any(".skip." in key for key in judge.state)
    options = {
        "image_size": 2 << levels,
        "channels": shape(f"{layout.first_to_image}.bias").numel(),
        "width": max(-(-width * (4 << level) // 256) for level, width in enumerate(widths)),
        "max_width": widths[0],
        "latent_size": shape(f"{layout.mapping_at(0)}.bias").numel(),
        "mapping_layers": how_many(layout.mapping_at, "weight"),
        "conditional": bool(classes),
        "clamp": clamps[0] if clamps else _USUAL_CLAMP if layout is NVIDIA else None,
        "discriminator_skips": skips,
        "export_discriminator": judge is not None,
        "seed": 0,
    }
    return options, classes


def _check(source: _Source, wanted: dict[str, Tensor]) -> None:
    """Every tensor must have a place, every place a tensor, and all values must be finite."""
    path, state = source
    if wanted.keys() != state.keys():
        raise InputError(
            f"{path} has other layers than StyleGAN2. "
            f"Missing: {sorted(wanted.keys() - state.keys())[:6]}. "
            f"Unknown: {sorted(state.keys() - wanted.keys())[:6]}."
        )
    for key, tensor in wanted.items():
        if not isinstance(given := state[key], Tensor) or not given.isfinite().all():
            raise InputError(f"In {path}, {key} is not a tensor of finite numbers.")
        if given.squeeze().shape != tensor.squeeze().shape:
            raise InputError(
                f"In {path}, {key} has shape {tuple(given.shape)}, not {tuple(tensor.shape)}."
            )
