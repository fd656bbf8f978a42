"""Reads the ResNet generators that the CycleGAN authors' PyTorch code writes."""

from pathlib import Path
from typing import Any

from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.models.cyclegan.module import CycleGANModule
from pl_gans.models.shared.importing import STATISTICS, read_state
from pl_gans.models.shared.resnet import copy_resnet, is_resnet, resnet_shape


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
    domain = max(states)
    shape: dict[str, Any] = resnet_shape(states[domain], files[domain])
    if domain == "a":
        shape["channels"], shape["input_channels"] = shape["input_channels"], shape["channels"]
    model = CycleGANModule(**shape, only_to=None if other else domain)
    for domain, state in states.items():
        copy_resnet(model.generator[domain], state, files[domain])
    model.averaged_generator.load_state_dict(model.generator.state_dict())
    return model.eval()


def _generator_state(path: PathLike) -> dict[str, Tensor]:
    # Old files track statistics for instance norm, which were never used.
    state = {key: value for key, value in read_state(path).items() if not key.endswith(STATISTICS)}
    if not is_resnet(state) or "model.2.weight" in state or "model.1.bias" not in state:
        raise InputError(
            f"{path} does not hold a ResNet generator with instance norm. Import a U-Net, or a "
            "generator with batch norm or none, as pix2pix."
        )
    return state
