"""Other forms of a network that share its weights, for inference."""

import copy
from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, nn

from pl_gans.layers.blocks import InstanceNorm


def eval_view(
    network: nn.Module, replace: Callable[[nn.Module], nn.Module] = lambda layer: layer
) -> nn.Module:
    """An uncompiled twin in eval mode, with `replace(layer)` in place of each layer.

    It shares the tensors of `network`, whose own layers and modes stay as they are.
    """
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    view = copy.deepcopy(network, shared)
    for name, layer in list(view.named_modules())[1:]:
        view.set_submodule(name, replace(layer))
    return view.eval()


@torch.no_grad()
def with_fixed_statistics(network: nn.Module, *inputs: Tensor) -> nn.Module:
    """An `eval_view` whose instance norms all use the statistics of the whole batch `inputs`.

    Its result at a pixel depends only on the surroundings, so tiles join without seams.
    """

    def pooled(layer: nn.Module) -> nn.Module:
        if not isinstance(layer, InstanceNorm):
            return layer
        norm = nn.BatchNorm2d(layer.channels, momentum=1.0).to(inputs[0])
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
