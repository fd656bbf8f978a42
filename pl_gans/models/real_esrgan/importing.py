"""Reads the generators of Real-ESRGAN, BasicSR, ESRGAN and BSRGAN, and Real-ESRGAN's U-Net."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.models.real_esrgan.module import SCALES, RealESRGANModule
from pl_gans.models.shared.importing import copy_layers
from pl_gans.runs.format import read_tensors

State = dict[str, Tensor]


class _Layout(NamedTuple):
    """The names of an RRDBNet's convolutions: `dense` by block and place, and `up` by stage."""

    stem: str
    dense: str
    trunk: str
    up: tuple[str, ...]
    end: tuple[str, str]


def _rrdb_layouts(blocks: int, stages: int) -> list[_Layout]:
    numbers = range(1, stages + 1)
    return [
        _Layout(
            "conv_first",
            "body.{}.rdb{}.conv{}",
            "conv_body",
            tuple(f"conv_up{number}" for number in numbers),
            ("conv_hr", "conv_last"),
        ),
        _Layout(
            "conv_first",
            "RRDB_trunk.{}.RDB{}.conv{}",
            "trunk_conv",
            tuple(f"upconv{number}" for number in numbers),
            ("HRconv", "conv_last"),
        ),
        _Layout(
            "model.0",
            "model.1.sub.{}.RDB{}.conv{}.0",
            f"model.1.sub.{blocks}",
            tuple(f"model.{3 * number}" for number in numbers),
            (f"model.{3 * stages + 2}", f"model.{3 * stages + 4}"),
        ),
    ]


def import_model(
    path: PathLike,
    other: PathLike | None = None,
    *,
    blend: float | None = None,
    discriminator: Path | None = None,
) -> RealESRGANModule:
    """A module with the generator of a .pth or .safetensors file, or with a blend of two.

    Args:
        path: A compact generator, or an RRDBNet.
        other: A second generator of the same shape.
        blend: With two files, the second one's share of the weights; a half by default.
        discriminator: The U-Net that goes with the generator, as in `..._netD.pth`. Fine-tuning
            then goes on with it, where otherwise it starts a new one.
    """
    if blend is not None and not (other and 0 <= blend <= 1):
        raise InputError("blend is a share from 0 to 1, and needs two generators' files.")
    options, names = _recognise(state := _read(path), path)
    critic = _read(discriminator) if discriminator else {}
    if discriminator:
        width = _kernel(critic, "conv0", discriminator, "Real-ESRGAN's U-Net discriminator")[0]
        options |= {"discriminator_width": width, "export_discriminator": True}
    if options["scale"] not in SCALES or options["channels"] not in (1, 3):
        raise InputError(
            f"{path} enlarges {options['channels']} channel(s) {options['scale']} times. Only 1 or "
            f"3 channels, and the scales {', '.join(map(str, SCALES))}, are supported."
        )
    model = RealESRGANModule(**options, pretraining_steps=0)
    _fill(model.generator, names, state, path)
    model.averaged_generator.load_state_dict(model.generator.state_dict())
    if other:
        other_options, names = _recognise(state := _read(other), other)
        if not other_options.items() <= options.items():
            raise InputError(
                f"{path} and {other} are generators of different shapes, and cannot be blended."
            )
        _fill(model.generator, names, state, other)
        for first, second in zip(
            model.averaged_generator.parameters(), model.generator.parameters()
        ):
            second.data.copy_(first.lerp_(second.data, 0.5 if blend is None else blend))
    if discriminator:
        _fill_discriminator(model.discriminator, critic, discriminator)
    return model.eval()


def _read(path: PathLike) -> State:
    """The averaged weights, if the file has them."""
    saved: Any
    if Path(path).suffix.lower() == ".safetensors" and Path(path).is_file():
        try:
            saved = load_file(path)
        except SafetensorError as error:
            raise InputError(f"{path} is truncated, damaged or not a safetensors file.") from error
    else:
        saved = read_tensors(path)
    if isinstance(saved, dict):
        saved = saved.get("params_ema", saved.get("params", saved))
    if not (isinstance(saved, dict) and all(isinstance(part, Tensor) for part in saved.values())):
        raise InputError(f"{path} holds no state dict, bare or under `params_ema` or `params`.")
    return {str(key).removeprefix("module."): value for key, value in saved.items()}


def _kernel(
    state: State, name: str, path: PathLike, wanted: str = "a compact generator or an RRDBNet"
) -> tuple[int, int]:
    """The outputs and inputs of a convolution."""
    weight = state.get(f"{name}.weight")
    if weight is None or weight.ndim != 4 or not weight.numel():
        raise InputError(f"{path} does not hold {wanted}: it has no convolution {name}.")
    return weight.shape[0], weight.shape[1]


def _recognise(state: State, path: PathLike) -> tuple[dict[str, Any], list[str]]:
    """The module's options, and the file's names of the generator's layers in our order."""
    if "conv0.weight" in state and "conv9.weight" in state:
        raise InputError(
            f"{path} holds a discriminator. Give it as --discriminator, after the generator's file."
        )
    if any("conv1x1" in key for key in state):
        raise InputError(f"{path} is an ESRGAN+ model, whose extra layers are not supported.")
    return _compact(state, path) if "body.0.weight" in state else _rrdb(state, path)


def _compact(state: State, path: PathLike) -> tuple[dict[str, Any], list[str]]:
    if "body.1.weight" not in state:
        raise InputError(f"{path} has no PReLU weights, and does not say what its activation is.")
    blocks = sum(part.ndim == 4 for part in state.values()) - 2
    width, channels = _kernel(state, "body.0", path)
    scale = math.isqrt(_kernel(state, f"body.{2 * blocks + 2}", path)[0] // channels)
    options = {"channels": channels, "scale": scale, "width": width, "blocks": blocks}
    names = [f"body.{index}" for index in range(2 * blocks + 3)]
    return options | {"architecture": "compact"}, names


def _rrdb(state: State, path: PathLike) -> tuple[dict[str, Any], list[str]]:
    blocks = sum(bool(re.search(r"(?i)\.rdb1\.conv1(\.0)?\.weight$", key)) for key in state)
    # Beside the dense blocks and the enlarging stages, there are four convolutions.
    stages = sum(part.ndim == 4 and ".rdb" not in key.lower() for key, part in state.items()) - 4
    layouts = _rrdb_layouts(blocks, stages)
    layout = next((item for item in layouts if f"{item.trunk}.weight" in state), None)
    if not (layout and blocks and stages >= 0):
        raise InputError(
            f"{path} holds neither a compact generator nor an RRDBNet. Its first keys: "
            f"{list(state)[:3]}."
        )
    (width, inputs), (channels, _) = (
        _kernel(state, name, path) for name in (layout.stem, layout.end[1])
    )
    unshuffle = {channels * side**2: side for side in (1, 2, 4)}.get(inputs)
    if not unshuffle or 2**stages < unshuffle:
        raise InputError(f"{path} maps {inputs} channel(s) to {channels}, which is not supported.")
    options = {
        "architecture": "rrdb",
        "channels": channels,
        "scale": 2**stages // unshuffle,
        "width": width,
        "blocks": blocks,
        "growth": _kernel(state, layout.dense.format(0, 1, 1), path)[0],
        "unshuffle": unshuffle,
    }
    dense = [
        layout.dense.format(block, part, layer)
        for block in range(blocks)
        for part in range(1, 4)
        for layer in range(1, 6)
    ]
    return options, [layout.stem, *dense, layout.trunk, *layout.up, *layout.end]


def _fill(network: nn.Module, names: list[str], state: State, path: PathLike) -> None:
    layers = [layer for layer in network.modules() if list(layer.parameters(recurse=False))]
    copy_layers(dict(zip(names, layers, strict=True)), state, path)


def _fill_discriminator(network: nn.Module, state: State, path: PathLike) -> None:
    """Our spectral layers keep their kernels channels-last, and derive `weight_v` anew."""
    ours = {}
    for key, value in state.items():
        name, _, kind = key.rpartition(".")
        if kind == "weight_orig" and value.ndim == 4:
            ours[f"{name}.weight"] = value.permute(0, 2, 3, 1)
        elif kind != "weight_v":
            ours[f"{name}.singular_vector" if kind == "weight_u" else key] = value
    _fill(network, [f"conv{index}" for index in range(10)], ours, path)
