"""Removes batch norm and spectral norm from a trained network, for faster inference."""

import torch
from torch import nn

from pl_gans.layers.noise import NoiseInjection
from pl_gans.layers.spectral import SpectralLayer
from pl_gans.layers.views import eval_view


@torch.no_grad()
def folded(network: nn.Module) -> nn.Module:
    """A twin that computes what `network` does in eval mode, with its present weights.

    A batch norm is folded where it follows a spectral layer in an `nn.Sequential`, directly or
    after a `NoiseInjection`. Other layers stay as they are.
    """
    network = eval_view(network)
    for module in list(network.modules()):
        if isinstance(module, nn.Sequential):
            _fold_batch_norms(module)
        elif isinstance(module, SpectralLayer) and module.singular_vector is not None:
            module.fold()
    return network


def _fold_batch_norms(layers: nn.Sequential) -> None:
    source = noise = None
    for index, layer in enumerate(list(layers)):
        if isinstance(layer, NoiseInjection) and noise is None:
            noise = layer
            continue
        if source and isinstance(layer, nn.BatchNorm2d) and layer.affine:
            assert layer.running_mean is not None and layer.running_var is not None
            scale = layer.weight * (layer.running_var + layer.eps).rsqrt()
            source.fold(scale, layer.bias - layer.running_mean * scale)
            if noise:
                noise.strength = nn.Parameter(noise.strength * scale.view(-1, 1, 1), False)
            layers[index] = nn.Identity()
        source, noise = layer if isinstance(layer, SpectralLayer) else None, None
