"""Strict copying from other projects' state dicts."""

from collections.abc import Mapping

from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.runs.format import read_tensors

STATISTICS = (".running_mean", ".running_var")


def read_state(path: PathLike) -> dict[str, Tensor]:
    """A bare state dict, without DataParallel's prefix and batch norm's counters."""
    state = read_tensors(path)
    if not (isinstance(state, dict) and all(isinstance(part, Tensor) for part in state.values())):
        raise InputError(f"{path} is not a state dict of tensors.")
    return {
        str(key).removeprefix("module."): value
        for key, value in state.items()
        if not str(key).endswith("num_batches_tracked")
    }


def copy_layers(layers: Mapping[str, nn.Module], state: dict[str, Tensor], path: PathLike) -> None:
    """Fill each layer from the tensors under its name. Every tensor must have a place."""
    wanted = {
        f"{prefix}.{name}": tensor
        for prefix, layer in layers.items()
        for name, tensor in layer.state_dict().items()
        if name != "num_batches_tracked"
    }
    if wanted.keys() != state.keys():
        raise InputError(
            f"{path} has other layers than the published generator. "
            f"Missing: {sorted(wanted.keys() - state.keys())[:6]}. "
            f"Unknown: {sorted(state.keys() - wanted.keys())[:6]}."
        )
    for key, tensor in wanted.items():
        if state[key].shape != tensor.shape:
            raise InputError(
                f"In {path}, {key} has shape {tuple(state[key].shape)}, not {tuple(tensor.shape)}."
            )
        if not state[key].isfinite().all():
            raise InputError(f"In {path}, {key} is not finite.")
        tensor.copy_(state[key])
