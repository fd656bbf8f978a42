"""CycleGAN-VC2's networks (Kaneko et al., arXiv 1904.04631). Features are N x bins x T."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pl_gans.layers import GatedLinearUnit, InstanceNorm, Residual, prepare_convolutions


def _convolution(inputs: int, outputs: int, size: tuple[int, int], stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, (size[0] // 2, size[1] // 2))


def _normalised(
    inputs: int, outputs: int, size: tuple[int, int], stride: int = 1
) -> list[nn.Module]:
    return [_convolution(inputs, outputs, size, stride), InstanceNorm(outputs, affine=True)]


def _enlarging(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = _convolution(inputs, 4 * outputs, (5, 5))
    return [convolution, nn.PixelShuffle(2), InstanceNorm(outputs, affine=True), nn.SiLU()]


class Generator(nn.Module):
    """2-D, then 1-D over time, then 2-D. `bins` and T are multiples of 4, and T is at least 8.

    The two branches of a gated layer are one convolution of twice the channels.
    """

    def __init__(self, bins: int, width: int, blocks: int, masking: bool) -> None:
        super().__init__()
        self.masking, wide = masking, 2 * width
        self.down = nn.Sequential(
            _convolution(1 + masking, 2 * width, (5, 15)),
            GatedLinearUnit(),
            *_normalised(width, 2 * wide, (5, 5), 2),
            GatedLinearUnit(),
            *_normalised(wide, 2 * wide, (5, 5), 2),
            GatedLinearUnit(),
        )
        residuals = (
            Residual(
                *_normalised(wide, 4 * wide, (1, 3)),
                GatedLinearUnit(),
                *_normalised(2 * wide, wide, (1, 3)),
            )
            for _ in range(blocks)
        )
        merged = wide * bins // 4
        self.middle = nn.Sequential(
            *_normalised(merged, wide, (1, 1)), *residuals, *_normalised(wide, merged, (1, 1))
        )
        self.up = nn.Sequential(
            *_enlarging(wide, wide), *_enlarging(wide, width), _convolution(width, 1, (5, 15))
        )
        prepare_convolutions(self)

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is N x 1 x T, and 0 at hidden frames."""
        if self.masking:
            mask = torch.ones_like(features) if mask is None else mask.expand_as(features)
            planes = torch.stack([features * mask, mask], 3)
        else:
            planes = features[..., None]
        maps = self.down(planes.permute(0, 3, 1, 2))
        count, channels, bins, frames = maps.shape
        rows = maps.permute(0, 3, 2, 1).reshape(count, 1, frames, -1).permute(0, 3, 1, 2)
        rows = self.middle(rows).permute(0, 2, 3, 1).reshape(count, frames, bins, channels)
        return self.up(rows.transpose(1, 2).contiguous().permute(0, 3, 1, 2))[:, 0]


class Discriminator(nn.Sequential):
    """A score for each patch: N x 1 x bins/8 x T/8, with no sigmoid."""

    def __init__(self, width: int) -> None:
        layers = [_convolution(1, width, (3, 3)), nn.SiLU()]
        for inputs, outputs in pairwise(width << level for level in range(4)):
            layers += [*_normalised(inputs, outputs, (3, 3), 2), nn.SiLU()]
        layers += [*_normalised(8 * width, 8 * width, (1, 5)), nn.SiLU()]
        super().__init__(*layers, _convolution(8 * width, 1, (1, 3)))
        prepare_convolutions(self)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.contiguous()[..., None].permute(0, 3, 1, 2))


def frame_masks(features: Tensor, longest: int) -> Tensor:
    """N x 1 x T of ones, each with one run of 0 to `longest` zeros at any place."""
    count, _, frames = features.shape
    lengths = torch.randint(min(longest, frames) + 1, (count, 1, 1), device=features.device)
    starts = (torch.rand_like(lengths, dtype=torch.float32) * (frames - lengths + 1)).long()
    places = torch.arange(frames, device=features.device)
    return ((places < starts) | (places >= starts + lengths)).to(features.dtype)
