"""Reads the generator from checkpoints written by the FastGAN authors' code."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.layers import NoiseInjection, SpectralLayer, SpectralUpsampling
from pl_gans.models.fastgan.module import FastGANModule
from pl_gans.models.fastgan.networks import Generator
from pl_gans.runs.format import read_tensors

_BUFFERS = (".weight_u", ".weight_v", ".running_mean", ".running_var", ".num_batches_tracked")


def import_model(path: PathLike) -> FastGANModule:
    """A module with the averaged generator of a `<step>.pth` or `all_<step>.pth` file.

    The file's statistics belong to the live weights, so they are estimated anew. The
    discriminator is not taken over.
    """
    weights = _averaged_parameters(read_tensors(path), path)
    try:
        latent_size, doubled, _, _ = weights["init.init.0.weight_orig"].shape
        channels = len(weights["to_big.weight_orig"])
    except KeyError, ValueError:
        raise InputError(f"{path} does not hold a FastGAN generator.") from None
    blocks = {key.split(".")[0] for key in weights}
    size = 1024 if "feat_1024" in blocks else 512 if "feat_512" in blocks else 256
    model = FastGANModule(
        size, channels, max(1, doubled // 32), latent_size, output_tanh=size == 1024
    )
    assert isinstance(model.generator, Generator)

    wanted = dict(_parameters(model.generator))
    if wanted.keys() != weights.keys():
        raise InputError(
            f"{path} has other layers than the published {size} px generator. Missing: "
            f"{sorted(wanted.keys() - weights.keys())}. "
            f"Unknown: {sorted(weights.keys() - wanted.keys())}."
        )
    for key, (layer, parameter) in wanted.items():
        value = _rearranged(layer, weights[key]) if weights[key].ndim == 4 else weights[key]
        if value.shape != parameter.shape:
            raise InputError(
                f"In {path}, {key} has shape {tuple(weights[key].shape)}, which does not fit the "
                f"published {size} px generator at width {doubled // 32}."
            )
        if not value.isfinite().all():
            raise InputError(f"In {path}, {key} is not finite.")
        parameter.data.copy_(value)
    for layer in model.generator.modules():
        if isinstance(layer, SpectralLayer):
            layer.converge(100)
    model.averaged_generator.load_state_dict(model.generator.state_dict())
    return model.eval()


def _averaged_parameters(saved: Any, path: PathLike) -> dict[str, Tensor]:
    state = saved.get("g") if isinstance(saved, dict) else None
    if not (isinstance(state, dict) and all(isinstance(part, Tensor) for part in state.values())):
        raise InputError(f"{path} is not a FastGAN checkpoint: it has no generator under 'g'.")
    names = [key for key in state if not key.endswith(_BUFFERS)]
    # Full checkpoints keep the live weights in "g", and the averages in a nameless list.
    values = saved.get("g_ema", [state[name] for name in names])
    if not isinstance(values, list) or len(values) != len(names):
        raise InputError(
            f"In {path}, 'g_ema' is not a list of the generator's {len(names)} tensors."
        )
    return {name.removeprefix("module."): value for name, value in zip(names, values)}


def _parameters(generator: Generator) -> Iterator[tuple[str, tuple[nn.Module, nn.Parameter]]]:
    """Each of our parameters, with its layer, under the authors' key."""
    layers: dict[str, nn.Module] = {"to_big": generator.large_head, "to_128": generator.small_head}
    layers |= {f"init.init.{index}": layer for index, layer in enumerate(generator.stem)}
    for level, block in enumerate(generator.stack.blocks):
        # Their index 0 is the upsampling, which is part of our first layer.
        layers |= {
            f"feat_{8 << level}.{index}": layer for index, layer in enumerate(block.children(), 1)
        }
    for level, gate in enumerate(generator.stack.gates):
        layers |= {
            f"se_{64 << level}.main.{index}": layer for index, layer in zip((1, 3), gate.children())
        }
    for prefix, layer in layers.items():
        for name, parameter in layer.named_parameters():
            theirs = {SpectralLayer: "weight_orig", NoiseInjection: "weight"}
            name = next((theirs[kind] for kind in theirs if isinstance(layer, kind)), name)
            yield f"{prefix}.{name}", (layer, parameter)


def _rearranged(layer: nn.Module, kernel: Tensor) -> Tensor:
    """A stock convolution's kernel in the order that `layer` stores."""
    if isinstance(layer, SpectralUpsampling):
        return kernel.flip(2, 3).permute(1, 2, 3, 0)
    return kernel.permute(0, 2, 3, 1)
