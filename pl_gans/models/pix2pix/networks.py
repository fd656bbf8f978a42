"""pix2pix's generator (Isola et al., CVPR 2017, arXiv 1611.07004), and its test-time form."""

import torch
from torch import Tensor, nn

from pl_gans.layers import InstanceNorm, Norm, eval_view, prepare_convolutions
from pl_gans.randomness import stream


class _Dropout(nn.Dropout):
    """Knows the map that it gets from the smallest input: (channels, side)."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__(0.5)
        self.channels, self.side = channels, side


class UNet(nn.Module):
    """N x `inputs` x H x W to N x `outputs` x H x W in [-1, 1]. Sides are multiples of 2^`levels`.

    The outermost and innermost halvings have no norm. `bias` concerns all but the last layer.
    """

    def __init__(
        self, inputs: int, outputs: int, width: int, levels: int, norm: Norm, bias: bool
    ) -> None:
        super().__init__()
        widths = [inputs, *(width << min(level, 3) for level in range(levels))]
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level in range(1, levels + 1):
            outer, inner = widths[level - 1], widths[level]
            halve = nn.Sequential(nn.Conv2d(outer, inner, 4, 2, 1, bias=bias))
            if 1 < level < levels:
                halve.append(norm(inner))
            self.down.append(halve.append(nn.LeakyReLU(0.2, inplace=True)))

            joined = inner if level == levels else 2 * inner
            if level == 1:
                double = [nn.ConvTranspose2d(joined, outputs, 4, 2, 1), nn.Tanh()]
            else:
                double = [nn.ConvTranspose2d(joined, outer, 4, 2, 1, bias=bias), norm(outer)]
            if 4 < level < levels:
                double.append(_Dropout(outer, 2 ** (levels - level + 1)))
            self.up.append(nn.Sequential(*double))
        prepare_convolutions(self, 0.02)

    def forward(self, features: Tensor) -> Tensor:
        skips = []
        for halve in self.down:
            skips.append(features := halve(features))
        features = self.up[-1](skips.pop().relu())
        for double in reversed(self.up[:-1]):
            features = double(torch.cat([skips.pop(), features], 1).relu_())
        return features


class _FixedDropout(nn.Module):
    """Applies one mask to every image, repeated across larger maps."""

    mask: Tensor

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.register_buffer("mask", mask)

    def forward(self, features: Tensor) -> Tensor:
        side = self.mask.shape[1]
        return features * self.mask.repeat(1, features.shape[2] // side, features.shape[3] // side)


def paper_procedure(network: nn.Module, seed: int) -> nn.Module:
    """A view that keeps dropout on, with masks from `seed`, and normalises each image by itself."""
    random, weight = stream(seed, "dropout"), next(network.parameters())

    def replace(layer: nn.Module) -> nn.Module:
        if isinstance(layer, _Dropout):
            kept = random.random((layer.channels, layer.side, layer.side)) >= layer.p
            return _FixedDropout(torch.from_numpy(kept).to(weight) / (1 - layer.p))
        if isinstance(layer, nn.BatchNorm2d):
            norm = InstanceNorm(layer.num_features, affine=True)
            norm.weight, norm.bias = layer.weight, layer.bias
            return norm
        return layer

    return eval_view(network, replace)
