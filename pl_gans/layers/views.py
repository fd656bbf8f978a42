"""Other forms of a network that share its weights, for inference."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pl_gans.layers.blocks import InstanceNorm
from pl_gans.randomness import stream


def eval_view(
    network: nn.Module, replace: Callable[[nn.Module], nn.Module] = lambda layer: layer
) -> nn.Module:
    """An uncompiled twin in eval mode, with `replace(layer)` in place of each layer.

    It shares the tensors of `network`, whose own layers and modes stay as they are.
    """
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    # Torch's `spectral_norm` keeps its latest result, which cannot be copied, as an attribute.
    attributes = (value for layer in network.modules() for value in vars(layer).values())
    shared |= {id(value): value for value in attributes if isinstance(value, Tensor)}
    view = copy.deepcopy(network, shared)
    for layer in view.modules():
        vars(layer).pop("shared_kernel", None)  # It would outlive the step that it is of.
    for name, layer in list(view.named_modules())[1:]:
        if (other := replace(layer)) is not layer:
            view.set_submodule(name, other)
    return view.eval()


@torch.no_grad()
def with_fixed_statistics(network: nn.Module, *inputs: Tensor) -> nn.Module:
    """An `eval_view` whose instance norms all use the statistics of the whole batch `inputs`.

    Its result at a pixel depends only on the surroundings, so tiles join without seams.
    """

    def pooled(layer: nn.Module) -> nn.Module:
        if not isinstance(layer, InstanceNorm | nn.InstanceNorm2d):
            return layer
        channels = layer.channels if isinstance(layer, InstanceNorm) else layer.num_features
        norm = nn.BatchNorm2d(channels, momentum=1.0).to(inputs[0])
        if layer.weight is not None and layer.bias is not None:
            norm.weight, norm.bias = layer.weight, layer.bias
        norms.append(norm)
        return norm

    norms: list[nn.Module] = []
    view = eval_view(network, pooled)
    if norms:
        nn.ModuleList(norms).train()
        view(*inputs)
    return view.eval()


class Dropout(nn.Dropout):
    """Dropout of one half that knows the map that the smallest input gives it."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__(0.5)
        self.shape = channels, side, side


class _FixedDropout(nn.Module):
    """Applies one mask to every image, repeated across larger maps."""

    # For a layer that does not know its map. Channels beyond these repeat too.
    SHAPE = (512, 16, 16)
    mask: Tensor

    def __init__(self, layer: nn.Dropout | nn.Dropout2d, random: np.random.Generator) -> None:
        super().__init__()
        shape = layer.shape if isinstance(layer, Dropout) else self.SHAPE
        kept = (
            random.random((shape[0], 1, 1) if isinstance(layer, nn.Dropout2d) else shape) >= layer.p
        )
        self.register_buffer("mask", torch.from_numpy(kept).float() / (1 - layer.p))

    def forward(self, features: Tensor) -> Tensor:
        mask = self.mask if features.ndim == 4 else self.mask[:, 0, 0]
        for axis, length in enumerate(features.shape[1:]):
            places = torch.arange(length, device=mask.device) % mask.shape[axis]
            mask = mask.index_select(axis, places)
        return features * mask


def with_training_behaviour(network: nn.Module, seed: int) -> nn.Module:
    """pix2pix's test-time procedure: dropout stays on, and each image has its own statistics.

    The masks follow from `seed`, and are the same for every image.
    """
    random = stream(seed, "dropout")

    def replace(layer: nn.Module) -> nn.Module:
        if isinstance(layer, nn.Dropout | nn.Dropout2d):
            return _FixedDropout(layer, random).to(next(network.parameters()))
        if isinstance(layer, nn.BatchNorm2d):
            norm = InstanceNorm(layer.num_features)
            norm.weight, norm.bias = layer.weight, layer.bias
            return norm
        return layer

    return eval_view(network, replace)


class _SkippingInitialization(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        # Their kernels for shapes alone would import a second's worth of the compiler.
        if function.__name__ in ("normal_", "uniform_", "kaiming_uniform_", "kaiming_normal_"):
            return arguments[0] if arguments else options["tensor"]
        return function(*arguments, **options or {})


@contextmanager
def shapes_only() -> Iterator[None]:
    """Networks built in this block have shapes but no values, and take no memory."""
    with torch.random.fork_rng([]), torch.device("meta"), _SkippingInitialization():
        yield
