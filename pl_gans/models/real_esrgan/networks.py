"""Real-ESRGAN's networks (Wang et al., ICCV Workshops 2021, arXiv 2107.10833).

Images are in [-1, 1]. Inside they are in [0, 1], which the released weights were trained on; zero
padding keeps that shift from being folded into the first convolution.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import SpectralConvolution, prepare_convolutions

LEAK, RESIDUAL_GAIN = 0.2, 0.2
# The maps of a strip of this many pixels stay in a CPU's cache.
STRIP_PIXELS = 2**13


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


@torch.no_grad()
def _kaiming(inputs: int, outputs: int, gain: float = 1, slope: float = 0) -> nn.Conv2d:
    layer = _convolution(inputs, outputs)
    layer.weight.normal_(std=gain * math.sqrt(2 / (1 + slope**2) / (9 * inputs)))
    layer.bias.zero_()  # type: ignore[union-attr]
    return layer


class CompactGenerator(nn.Module):
    """SRVGGNetCompact: a plain stack at the input's size, plus a nearest-neighbour skip.

    Attributes:
        reach: No output depends on an input that is more pixels away than this.
    """

    def __init__(self, channels: int, width: int, blocks: int, scale: int) -> None:
        super().__init__()
        self.scale, self.reach = scale, blocks + 2
        self.body = nn.Sequential()
        # Torch's default weights would shrink the signal to nothing over so many layers.
        for inputs in [channels] + [width] * blocks:
            self.body.extend([_kaiming(inputs, width, slope=0.25), nn.PReLU(width)])
        self.body.append(_kaiming(width, channels * scale**2, gain=0.01))
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        body = self._body_in_strips if self._suits_strips(images) else self.body
        nearest = images.repeat_interleave(self.scale**2, 1)
        return F.pixel_shuffle(body((images + 1) / 2).to(images.dtype) * 2 + nearest, self.scale)

    @staticmethod
    def _suits_strips(images: Tensor) -> bool:
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return False
        return images.device.type == "cpu" and images[:, 0].numel() > 2 * STRIP_PIXELS

    def _body_in_strips(self, images: Tensor) -> Tensor:
        """`body(images)`, a few rows at a time and with no row computed twice.

        Each convolution keeps its last two input rows for the next strip, so its output lags one
        row behind. The first strip is taller by the sum of those lags.
        """
        count, _, height, width = images.shape
        rows = max(4, STRIP_PIXELS // (count * width))
        edges = [0, *range(self.reach + rows, height, rows), height]
        kept: dict[nn.Module, Tensor] = {}
        strips = []
        for top, bottom in pairwise(edges):
            features = images[:, :, top:bottom]
            for layer in self.body:
                if not isinstance(layer, nn.Conv2d):
                    features = layer(features)
                    continue
                if top == 0 or bottom == height:
                    features = F.pad(features, (0, 0, int(top == 0), int(bottom == height)))
                features = torch.cat([kept[layer], features], 2) if top else features
                kept[layer] = features[:, :, -2:].clone()
                features = F.conv2d(features, layer.weight, layer.bias, padding=(0, 1))
            strips.append(features)
        return torch.cat(strips, 2)


class DenseBlock(nn.Module):
    """Five convolutions, each of which reads the input and all earlier outputs."""

    def __init__(self, width: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            _kaiming(width + index * growth, growth, gain=0.1) for index in range(4)
        )
        self.fuse = _kaiming(width + 4 * growth, width, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        joined = features
        for layer in self.layers:
            joined = torch.cat([joined, F.leaky_relu_(layer(joined), LEAK)], 1)
        return features.add(self.fuse(joined), alpha=RESIDUAL_GAIN)


class RRDB(nn.Sequential):
    """A residual-in-residual dense block."""

    def __init__(self, width: int, growth: int) -> None:
        super().__init__(*(DenseBlock(width, growth) for _ in range(3)))

    def forward(self, features: Tensor) -> Tensor:
        return features.add(super().forward(features), alpha=RESIDUAL_GAIN)


class RRDBGenerator(nn.Module):
    """ESRGAN's RRDBNet. It unshuffles pixels into channels, and then enlarges by `factors`."""

    def __init__(
        self,
        channels: int,
        width: int,
        blocks: int,
        growth: int,
        unshuffle: int,
        factors: Sequence[int],
    ) -> None:
        super().__init__()
        self.unshuffle = unshuffle
        self.stem = _convolution(channels * unshuffle**2, width)
        self.body = nn.Sequential(
            *(RRDB(width, growth) for _ in range(blocks)), _convolution(width, width)
        )
        self.head = nn.Sequential()
        for factor in factors:
            self.head.append(nn.Upsample(scale_factor=factor))
            self.head.extend([_convolution(width, width), nn.LeakyReLU(LEAK, True)])
        self.head.extend(
            [_convolution(width, width), nn.LeakyReLU(LEAK, True), _convolution(width, channels)]
        )
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        features = (images + 1) / 2
        if self.unshuffle > 1:
            features = F.pixel_unshuffle(features, self.unshuffle)
        features = self.stem(features)
        return self.head(features + self.body(features)).to(images.dtype) * 2 - 1


def _spectral(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> SpectralConvolution:
    layer = SpectralConvolution(inputs, outputs, side, stride, 1)
    nn.init.kaiming_uniform_(layer.weight, math.sqrt(5))  # As `nn.Conv2d` starts.
    return layer


class UNetDiscriminator(nn.Module):
    """A U-Net with spectral norm, which gives each pixel a logit: N x 1 x H x W."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        widths = [width << level for level in range(4)]
        self.stem = _convolution(channels, width)
        self.down = nn.ModuleList(_spectral(*pair, 4, 2) for pair in pairwise(widths))
        self.up = nn.ModuleList(_spectral(*pair) for pair in pairwise(reversed(widths)))
        self.refine = nn.ModuleList(_spectral(width, width) for _ in range(2))
        self.head = _convolution(width, 1)
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        features, skips = F.leaky_relu_(self.stem((images + 1) / 2), LEAK), []
        for layer in self.down:
            skips.append(features)
            features = F.leaky_relu_(layer(features), LEAK)
        for layer, skip in zip(self.up, reversed(skips)):
            features = F.interpolate(features, skip.shape[2:], mode="bilinear")
            features = F.leaky_relu_(layer(features), LEAK) + skip
        for layer in self.refine:
            features = F.leaky_relu_(layer(features), LEAK)
        return self.head(features)
