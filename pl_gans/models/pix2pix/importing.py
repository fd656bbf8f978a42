"""Reads the generators that the pix2pix authors' PyTorch code writes."""

from typing import Any

from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.messages import say
from pl_gans.models.pix2pix.module import Pix2PixModule
from pl_gans.models.shared.importing import STATISTICS, copy_layers, read_state
from pl_gans.models.shared.resnet import copy_resnet, has_dropout, is_resnet, resnet_shape


def import_model(path: PathLike, *, dropout: bool | None = None) -> Pix2PixModule:
    """A module with the generator of a `<epoch>_net_G.pth` file. Its discriminator is new.

    Args:
        path: The file, with a U-Net or a ResNet generator.
        dropout: Whether a U-Net was trained with dropout, which its file cannot show. By default
            it is assumed, as in the authors' code.
    """
    state = read_state(path)
    bias = ("model.1.bias" if is_resnet(state) else "model.model.0.bias") in state
    affine = any(key.endswith(".weight") and value.ndim == 1 for key, value in state.items())
    # Their code gives inner biases only to instance norm, which has no weights of its own.
    style: dict[str, Any] = {
        "norm": "batch" if affine else "instance" if bias else "none",
        "bias": bias,
    }
    if not affine:  # Old files track statistics for instance norm, which were never used.
        state = {key: value for key, value in state.items() if not key.endswith(STATISTICS)}
    if is_resnet(state):
        style |= resnet_shape(state, path)
        model = Pix2PixModule(dropout=has_dropout(state), **style)
        copy_resnet(model.generator, state, path)
    else:
        model = _unet(state, path, dropout=dropout is not False, **style)
        if dropout is None:
            say("Assumed that it was trained with dropout. If it was not, pass --no-dropout.")
    model.averaged_generator.load_state_dict(model.generator.state_dict())
    return model.eval()


def _unet(state: dict[str, Tensor], path: PathLike, **style: Any) -> Pix2PixModule:
    try:
        width, inputs, _, _ = state["model.model.0.weight"].shape
        _, outputs, _, _ = state["model.model.3.weight"].shape
    except KeyError, ValueError:
        raise InputError(f"{path} holds neither a pix2pix U-Net nor a ResNet generator.") from None
    levels = max(2, sum(value.ndim == 4 for value in state.values()) // 2)
    model = Pix2PixModule(max(32, 2**levels), outputs, inputs, width, levels, **style)

    layers: dict[str, nn.Module] = {}
    prefix = "model.model"
    for level, (halve, double) in enumerate(zip(model.generator.down, model.generator.up), 1):
        # Their blocks nest: each holds the next one, and its activations, among its own layers.
        down, up = (0, 3) if level == 1 else (1, 3) if level == levels else (1, 5)
        for start, block in ((down, halve), (up, double)):
            for index, layer in enumerate(block.children(), start):
                if layer.state_dict():
                    layers[f"{prefix}.{index}"] = layer
        prefix += ".1.model" if level == 1 else ".3.model"
    copy_layers(layers, state, path)
    # Batch norm with inner biases dates from before September 2017, when skips were joined the
    # other way round.
    if style["norm"] == "batch" and style["bias"]:
        for double in model.generator.up[:-1]:
            kernel = double[0].weight.data
            kernel.copy_(kernel.roll(len(kernel) // 2, 0))
    return model
