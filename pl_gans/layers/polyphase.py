"""A detour for long 1-D kernels, whose gradients a CPU's library computes slowly."""

import torch
import torch.nn.functional as F
from torch import Tensor

# The library has a fast kernel for the weights' gradient only up to this many taps.
MOST_TAPS, PHASES = 14, 4


def convolve_1d(
    features: Tensor, kernel: Tensor, bias: Tensor, stride: int = 1, groups: int = 1
) -> Tensor:
    """`F.conv1d` of N x inputs x L, padded by half the kernel, whose length is odd."""
    padding = kernel.shape[2] // 2
    suits = kernel.shape[2] > MOST_TAPS and PHASES % stride == 0 and padding % PHASES == 0
    if suits and features.device.type == "cpu":
        return _by_phases(features, kernel, bias, stride, groups)
    return F.conv1d(features, kernel, bias, stride, padding, groups=groups)


def _by_phases(features: Tensor, kernel: Tensor, bias: Tensor, stride: int, groups: int) -> Tensor:
    """Each `PHASES` samples in a row become channels of one position, and so do their outputs.

    That leaves a convolution of stride 1, with a `PHASES`-th of the taps and wider groups.
    """
    length, taps, shifts = features.shape[2], kernel.shape[2], range(0, PHASES, stride)
    span = taps - 1 + PHASES
    shifted = torch.stack([F.pad(kernel, (shift, span - taps - shift)) for shift in shifts], 1)
    if length % PHASES:
        features = F.pad(features, (0, -length % PHASES))
    maps = F.conv1d(
        _phases_as_channels(features),
        _phases_as_channels(shifted.flatten(0, 1)),
        bias.repeat_interleave(len(shifts)),
        padding=taps // 2 // PHASES,
        groups=groups,
    )
    maps = maps.unflatten(1, (-1, len(shifts))).transpose(2, 3).flatten(2)
    return maps[:, :, : -(-length // stride)]


def _phases_as_channels(signals: Tensor) -> Tensor:
    return signals.unflatten(2, (-1, PHASES)).transpose(2, 3).flatten(1, 2)
