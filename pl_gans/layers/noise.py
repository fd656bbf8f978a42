"""Per-pixel noise, and a way to fix it image by image."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

# Threads that sample from one model, as in a server, must not swap each other's noise.
_FIXING = threading.RLock()


class NoiseInjection(nn.Module):
    """Adds one plane of N(0, 1) noise per image, times a learned strength that starts at 0.

    It works in place on maps of the given (height, width), and draws afresh on every call
    outside `fixed_noise`.
    """

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.strength = nn.Parameter(torch.zeros(1))
        self.fixed: Tensor | None = None

    def forward(self, features: Tensor) -> Tensor:
        noise = self.fixed
        if noise is None:
            shape = (len(features), 1, *self.size)
            noise = torch.randn(shape, dtype=self.strength.dtype, device=features.device)
        return features.add_((self.strength * noise).to(features.dtype))


def _noise_layers(network: nn.Module) -> list[NoiseInjection]:
    return [layer for layer in network.modules() if isinstance(layer, NoiseInjection)]


def draw_noise(network: nn.Module, streams: Sequence[np.random.Generator]) -> Tensor:
    """One row per stream, holding the planes of all the network's noise layers end to end."""
    length = sum(layer.size[0] * layer.size[1] for layer in _noise_layers(network))
    return torch.from_numpy(
        np.stack([stream.standard_normal(length, np.float32) for stream in streams])
    )


@contextmanager
def fixed_noise(network: nn.Module, noise: Tensor) -> Iterator[None]:
    """Give image i of a batch row i of `noise`, from `draw_noise`. One row serves all images."""
    layers = _noise_layers(network)
    planes = noise.split([layer.size[0] * layer.size[1] for layer in layers], 1) if layers else ()
    with _FIXING:
        before = [layer.fixed for layer in layers]
        try:
            for layer, plane in zip(layers, planes):
                layer.fixed = plane.reshape(-1, 1, *layer.size).to(layer.strength.device)
            yield
        finally:
            for layer, fixed in zip(layers, before):
                layer.fixed = fixed
