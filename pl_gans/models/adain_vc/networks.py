"""AdaIN-VC's networks (Chou et al., Interspeech 2019, arXiv 1904.05742). Maps are N x C x T."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import Residual

STRIDES = (1, 2, 1, 2, 1, 2)
# Mirrored borders need three frames after the three halvings.
FRAME_MULTIPLE, LEAST_FRAMES = 8, 24


def _convolution(inputs: int, outputs: int, size: int = 5, stride: int = 1) -> nn.Module:
    mirror = nn.ReflectionPad1d((size // 2, (size - 1) // 2))
    return nn.Sequential(mirror, nn.Conv1d(inputs, outputs, size, stride))


class _Trunk(nn.Module):
    """A bank of kernels from 1 to 8 frames, and six blocks that leave an eighth of the frames."""

    def __init__(self, bins: int, width: int, normalised: bool) -> None:
        super().__init__()

        def activated(layer: nn.Module) -> nn.Module:
            return nn.Sequential(layer, *[nn.InstanceNorm1d(width)] * normalised, nn.ReLU())

        self.bank = nn.ModuleList(_convolution(bins, width, size) for size in range(1, 9))
        self.entry = activated(nn.Conv1d(8 * width + bins, width, 1))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                activated(_convolution(width, width)),
                activated(_convolution(width, width, stride=stride)),
            )
            for stride in STRIDES
        )

    def forward(self, features: Tensor) -> Tensor:
        banked = [layer(features).relu() for layer in self.bank]
        maps = self.entry(torch.cat([*banked, features.to(banked[0].dtype)], 1))
        for block, stride in zip(self.blocks, STRIDES):
            maps = block(maps) + (F.avg_pool1d(maps, 2, ceil_mode=True) if stride > 1 else maps)
        return maps


class SpeakerEncoder(nn.Module):
    """To N x `width` embeddings. It has no norm, which would erase what it measures."""

    def __init__(self, bins: int, width: int) -> None:
        super().__init__()
        self.trunk = _Trunk(bins, width, normalised=False)
        dense = (
            Residual(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
            for _ in range(6)
        )
        self.head = nn.Sequential(*dense, nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.trunk(features).mean(2))


class ContentEncoder(nn.Module):
    """To the mean and the log variance of a code, each N x `width` x T/8."""

    def __init__(self, bins: int, width: int) -> None:
        super().__init__()
        self.trunk = _Trunk(bins, width, normalised=True)
        self.head = nn.Conv1d(width, 2 * width, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        return self.head(self.trunk(features)).to(features.dtype).chunk(2, 1)


class Decoder(nn.Module):
    """Doubles a code's length three times, in the voice that an embedding gives its norms."""

    def __init__(self, bins: int, width: int) -> None:
        super().__init__()
        self.entry = nn.Sequential(nn.Conv1d(width, width, 1), nn.InstanceNorm1d(width), nn.ReLU())
        self.first = nn.ModuleList(_convolution(width, width) for _ in STRIDES)
        self.second = nn.ModuleList(_convolution(width, factor * width) for factor in STRIDES[::-1])
        # A shift and a scale for each of the two norms of each block.
        self.styles = nn.Linear(width, len(STRIDES) * 4 * width)
        self.head = nn.Conv1d(width, bins, 1)

    def forward(self, code: Tensor, embedding: Tensor) -> Tensor:
        maps = self.entry(code)
        styles = self.styles(embedding).view(len(code), len(STRIDES), 2, 2, -1, 1).unbind(1)
        for first, second, factor, style in zip(self.first, self.second, STRIDES[::-1], styles):
            wide = second(_styled(first(maps), style[:, 0]))
            shuffled = wide.unflatten(1, (-1, factor)).transpose(2, 3).flatten(2)
            maps = _styled(shuffled, style[:, 1]) + maps.repeat_interleave(factor, 2)
        return self.head(maps)


def _styled(maps: Tensor, style: Tensor) -> Tensor:
    shift, scale = style.unbind(1)
    return (scale * F.instance_norm(maps) + shift).relu()
