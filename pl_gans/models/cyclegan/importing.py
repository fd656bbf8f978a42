"""Reads the ResNet generators that the CycleGAN authors' PyTorch code writes."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.models.cyclegan.module import CycleGANModule
from pl_gans.models.shared.importing import STATISTICS, copy_layers, read_state


def import_model(path: PathLike, other: PathLike | None = None) -> CycleGANModule:
    """A module with one generator, or with both. Its discriminators are new.

    A file named `..._G_B.pth` draws domain a. Any other draws domain b.
    """
    files: dict[Any, PathLike] = {
        "a" if Path(file).stem.upper().endswith("G_B") else "b": file
        for file in filter(None, (path, other))
    }
    if other and len(files) == 1:
        raise InputError("Of two files, one must be named ..._G_A.pth and the other ..._G_B.pth.")
    states = {domain: _generator_state(file) for domain, file in files.items()}
    state = next(iter(states.values()))
    width, channels, _, _ = state["model.1.weight"].shape
    blocks = sum(key.endswith(".conv_block.1.weight") for key in state)
    only_to = None if other else next(iter(files))
    model = CycleGANModule(channels=channels, width=width, blocks=blocks, only_to=only_to)

    for domain, state in states.items():
        second = 6 if "model.10.conv_block.6.weight" in state else 5  # After a dropout layer.
        inner = [
            f"{10 + block}.conv_block.{index}" for block in range(blocks) for index in (1, second)
        ]
        names = [1, 4, 7, *inner, 10 + blocks, 13 + blocks, 17 + blocks]
        convolutions = [
            layer
            for layer in model.generator[domain].modules()
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
        ]
        layers = {f"model.{name}": layer for name, layer in zip(names, convolutions, strict=True)}
        copy_layers(layers, state, files[domain])
    model.averaged_generator.load_state_dict(model.generator.state_dict())
    return model.eval()


def _generator_state(path: PathLike) -> dict[str, Tensor]:
    # Old files track statistics for instance norm, which were never used.
    state = {key: value for key, value in read_state(path).items() if not key.endswith(STATISTICS)}
    first = state.get("model.1.weight")
    if first is None or first.ndim != 4 or "model.10.conv_block.1.weight" not in state:
        raise InputError(f"{path} does not hold a ResNet generator. Import a U-Net as pix2pix.")
    return state
