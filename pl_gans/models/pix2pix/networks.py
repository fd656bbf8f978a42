"""pix2pix's generator (Isola et al., CVPR 2017, arXiv 1611.07004)."""

import torch
from torch import Tensor, nn

from pl_gans.layers import Dropout, Norm, prepare_convolutions


class UNet(nn.Module):
    """N x `inputs` x H x W to N x `outputs` x H x W in [-1, 1]. Sides are multiples of 2^`levels`.

    The outermost and innermost halvings have no norm. `bias` concerns all but the last layer.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        levels: int,
        norm: Norm,
        bias: bool,
        dropout: bool,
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
            if dropout and 4 < level < levels:
                double.append(Dropout(outer, 2 ** (levels - level + 1)))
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
