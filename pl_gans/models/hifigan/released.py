"""Fills the networks from tensors that are named as in the authors' code or in transformers."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.models.hifigan.layers import WeightNormLayer
from pl_gans.models.hifigan.networks import Discriminators, Generator
from pl_gans.models.shared.importing import copy_layers
from pl_gans.runs.format import read_tensors

State = dict[str, Tensor]
# Other spellings, and the authors' own.
_SPELLINGS = {
    r"^(module\.|generator\.)+": "",
    r"^upsampler\.": "ups.",
    r"parametrizations\.weight\.original0$": "weight_g",
    r"parametrizations\.weight\.original1$": "weight_v",
    r"parametrizations\.weight\.original$": "weight_orig",
    r"parametrizations\.weight\.0\._([uv])$": r"weight_\1",
}


def in_authors_names(state: Any, path: PathLike) -> State:
    """A state dict with the authors' keys, in which each folded kernel has weight norm again."""
    if not (isinstance(state, dict) and all(isinstance(part, Tensor) for part in state.values())):
        raise InputError(f"{path} does not hold the tensors of a HiFi-GAN.")
    named: State = {}
    for key, tensor in state.items():
        for pattern, spelling in _SPELLINGS.items():
            key = re.sub(pattern, spelling, str(key))
        if key.endswith(".weight") and tensor.ndim == 3:
            norms = torch.linalg.vector_norm(tensor.float(), dim=(1, 2), keepdim=True)
            # A channel of zeros has no direction, and with a length of 0 any will do.
            named |= {f"{key}_g": norms, f"{key}_v": tensor.float().where(norms != 0, 1)}
        else:
            named[key] = tensor
    return named


def generator_layers(generator: Generator) -> dict[str, nn.Module]:
    """Each layer under the authors' name for it."""
    layers: dict[str, Any] = {"conv_pre": generator.entry, "conv_post": generator.head}
    stages: list[Any] = list(generator.stages)
    layers |= {f"ups.{index}": stage.upsample for index, stage in enumerate(stages)}
    for number, block in enumerate(block for stage in stages for block in stage.blocks):
        for index, branch in enumerate(block.branches):
            convolutions = [layer for layer in branch if isinstance(layer, WeightNormLayer)]
            names = ("convs1", "convs2") if len(convolutions) == 2 else ("convs",)
            for name, layer in zip(names, convolutions):
                layers[f"resblocks.{number}.{name}.{index}"] = layer
    return layers


def copy_discriminators(discriminators: Discriminators, path: PathLike) -> None:
    """Fill all eight from one of the authors' `do_<step>` files. Its optimizers are not used."""
    saved = read_tensors(Path(path).expanduser())
    if not (isinstance(saved, dict) and {"mpd", "msd"} <= saved.keys()):
        raise InputError(f"{path} has no 'mpd' and 'msd', as the authors' do_<step> files do.")
    groups: dict[str, Any] = {"mpd": discriminators.periods, "msd": discriminators.scales}
    layers, state = {}, {}
    for group, networks in groups.items():
        for number, network in enumerate(networks):
            names = [*(f"convs.{index}" for index in range(len(network.layers) - 1)), "conv_post"]
            for name, layer in zip(names, network.layers):
                layers[f"{group}.discriminators.{number}.{name}"] = layer
        for key, tensor in in_authors_names(saved[group], path).items():
            # The period discriminators' kernels are stored as columns.
            state[f"{group}.{key}"] = tensor.squeeze(3) if tensor.ndim == 4 else tensor
    for key in [key for key in state if key.endswith(".weight_orig") and state[key].ndim == 3]:
        layer = key.removesuffix(".weight_orig")
        state[f"{layer}.weight"] = state.pop(key).mT[:, None]
        state.pop(f"{layer}.weight_v", None)  # The right singular vector follows from the left.
        if f"{layer}.weight_u" in state:
            state[f"{layer}.singular_vector"] = state.pop(f"{layer}.weight_u")
    copy_layers(layers, state, path)
