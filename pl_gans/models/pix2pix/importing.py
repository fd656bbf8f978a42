"""Reads the U-Net generators that the pix2pix authors' PyTorch code writes."""

from torch import nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.models.pix2pix.module import Pix2PixModule
from pl_gans.models.shared.importing import STATISTICS, copy_layers, read_state


def import_model(path: PathLike) -> Pix2PixModule:
    """A module with the generator of a `<epoch>_net_G.pth` file. Its discriminator is new."""
    state = read_state(path)
    try:
        width, inputs, _, _ = state["model.model.0.weight"].shape
        _, outputs, _, _ = state["model.model.3.weight"].shape
    except (KeyError, ValueError):
        raise InputError(
            f"{path} does not hold a pix2pix U-Net. For a ResNet generator, import it as cyclegan."
        ) from None
    levels = max(2, sum(value.ndim == 4 for value in state.values()) // 2)
    affine = any(key.endswith(".weight") and value.ndim == 1 for key, value in state.items())
    if not affine:  # Old files track statistics for instance norm, which were never used.
        state = {key: value for key, value in state.items() if not key.endswith(STATISTICS)}
    model = Pix2PixModule(
        max(32, 2**levels),
        outputs,
        inputs,
        width,
        levels,
        norm="batch" if affine else "instance",
        bias="model.model.0.bias" in state,
    )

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
    model.averaged_generator.load_state_dict(model.generator.state_dict())
    return model.eval()
