"""HiFi-GAN's networks (Kong et al., NeurIPS 2020, arXiv 2010.05646)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.media.mel import mirrored
from pl_gans.models.hifigan.architecture import Architecture
from pl_gans.models.hifigan.layers import (
    ColumnConvolution,
    GroupedConvolution,
    RowConvolution,
    RowUpsampling,
    SpectralGroupedConvolution,
)

PERIODS, SCALES, SLOPE = (2, 3, 5, 7, 11), 3, 0.1


class ResidualBlock(nn.Module):
    """A residual branch for each dilation, of two convolutions in type 1 and of one in type 2."""

    def __init__(
        self, width: int, size: int, dilations: Sequence[int], shape: Architecture
    ) -> None:
        super().__init__()

        def branch(dilation: int) -> nn.Sequential:
            layers = nn.Sequential()
            for step in (dilation, 1) if shape.block_type == 1 else (dilation,):
                # Only the first activation reads a map that the skip connection still needs.
                layers.append(nn.LeakyReLU(shape.slope, inplace=len(layers) > 0))
                layers.append(RowConvolution(width, width, size, dilation=step))
            return layers

        self.branches = nn.ModuleList(map(branch, dilations))

    def forward(self, maps: Tensor) -> Tensor:
        for branch in self.branches:
            maps = branch(maps).add_(maps)
        return maps


class Stage(nn.Module):
    """Upsampling to half the channels, and multi-receptive field fusion: the mean of the blocks."""

    def __init__(self, inputs: int, rate: int, size: int, shape: Architecture) -> None:
        super().__init__()
        self.slope, self.upsample = shape.slope, RowUpsampling(inputs, inputs // 2, size, rate)
        self.blocks = nn.ModuleList(
            ResidualBlock(inputs // 2, *block, shape)
            for block in zip(shape.block_kernels, shape.dilations)
        )

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.upsample(F.leaky_relu(maps, self.slope))
        first, *others = (block(maps) for block in self.blocks)
        return sum(others, first) / len(self.blocks)


class Generator(nn.Module):
    """From N x bins x T log-mel features to N x (T x hop) samples in [-1, 1]."""

    mean: Tensor | None
    scale: Tensor | None

    def __init__(self, bins: int, shape: Architecture) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(bins) if shape.standardized else None)
        self.register_buffer("scale", torch.ones(bins) if shape.standardized else None)
        self.entry = RowConvolution(bins, shape.width, 7)
        self.stages = nn.Sequential(
            *(
                Stage(shape.width >> index, rate, size, shape)
                for index, (rate, size) in enumerate(zip(shape.rates, shape.stage_kernels))
            )
        )
        self.head = RowConvolution(shape.width >> len(shape.rates), 1, 7)

    def forward(self, features: Tensor) -> Tensor:
        if self.mean is not None and self.scale is not None:
            features = (features - self.mean[:, None]) / self.scale[:, None]
        # As images of one row, since only those can be channels-last, where narrow layers are fast.
        maps = features[:, :, None].contiguous(memory_format=torch.channels_last)
        # The released weights were trained with torch's default slope here, and not with 0.1.
        maps = F.leaky_relu(self.stages(self.entry(maps)), 0.01)
        # Samples of 8 or 11 significant bits would hiss.
        with torch.autocast(maps.device.type, enabled=False):
            return self.head(maps.to(self.head.bias.dtype)).flatten(1).tanh()


def _all_maps(layers: nn.ModuleList, maps: Tensor) -> list[Tensor]:
    """Each hidden layer's activations, and last the logits."""
    *hidden, last = layers
    found = []
    for layer in hidden:
        found.append(maps := F.leaky_relu(layer(maps), SLOPE))
    return [*found, last(maps)]


class PeriodDiscriminator(nn.Module):
    """Judges each series of every `period`-th sample on its own. Maps are N x C x L x `period`."""

    def __init__(self, period: int, width: int) -> None:
        super().__init__()
        widths = [1, *(width * factor for factor in (1, 4, 16, 32))]
        self.period = period
        self.layers = nn.ModuleList(ColumnConvolution(*pair, 5, 3) for pair in pairwise(widths))
        self.layers.append(ColumnConvolution(widths[-1], widths[-1], 5))
        self.layers.append(ColumnConvolution(widths[-1], 1, 3))

    def forward(self, waveforms: Tensor) -> list[Tensor]:
        padded = mirrored(waveforms, 0, -waveforms.shape[1] % self.period)
        return _all_maps(self.layers, padded.reshape(len(padded), 1, -1, self.period))


class ScaleDiscriminator(nn.Module):
    """Judges N x 1 x L samples through long, grouped kernels."""

    # Each hidden layer's channels over `width`, its kernel length, its stride and its groups.
    PLAN = (
        (4, 15, 1, 1), (4, 41, 2, 4), (8, 41, 2, 16), (16, 41, 4, 16), (32, 41, 4, 16),
        (32, 41, 1, 16), (32, 5, 1, 1),
    )  # fmt: skip

    def __init__(self, width: int, spectral: bool) -> None:
        super().__init__()
        layer = SpectralGroupedConvolution if spectral else GroupedConvolution
        self.layers, inputs = nn.ModuleList(), 1
        for factor, size, stride, groups in self.PLAN:
            self.layers.append(
                layer(inputs, factor * width, size, stride, math.gcd(groups, inputs))
            )
            inputs = factor * width
        self.layers.append(layer(inputs, 1, 3, 1, 1))

    def forward(self, samples: Tensor) -> list[Tensor]:
        return _all_maps(self.layers, samples)


class Discriminators(nn.Module):
    """The multi-period and the multi-scale discriminator: eight networks. 32 is the paper's width.

    From N x samples, it returns a list of maps for each network. Each list ends with the logits.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.periods = nn.ModuleList(PeriodDiscriminator(period, width) for period in PERIODS)
        self.scales = nn.ModuleList(
            ScaleDiscriminator(width, index == 0) for index in range(SCALES)
        )

    def forward(self, waveforms: Tensor) -> list[list[Tensor]]:
        found, samples = [network(waveforms) for network in self.periods], waveforms[:, None]
        for index, network in enumerate(self.scales):
            samples = F.avg_pool1d(samples, 4, 2, 2) if index else samples
            found.append(network(samples))
        return found
