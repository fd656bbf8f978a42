"""The networks that several font families have. Glyphs are N x 1 x H x W, in [-1, 1]."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pl_gans.layers import InstanceNorm, SpectralConvolution, prepare_convolutions
from pl_gans.models.shared.glyph_blocks import (
    CBAM,
    GlobalContext,
    ResidualBlock,
    block,
    plain,
    spectral,
)


class Features(NamedTuple):
    """Channels-last maps at an eighth (`main`) and a quarter (`skip`) of the size.

    `main` is ... x H/8 x W/8 x (8 x width), and `skip` is ... x H/4 x W/4 x (4 x width).
    """

    main: Tensor
    skip: Tensor


def trunk(width: int) -> nn.Sequential:
    """Glyphs to N x (4 x `width`) x H/4 x W/4."""
    return nn.Sequential(
        plain(1, width, 3),
        block(width, 2 * width, InstanceNorm, "down"),
        GlobalContext(2 * width),
        block(2 * width, 4 * width, InstanceNorm, "down"),
        CBAM(4 * width),
    )


class Head(nn.Module):
    """The trunk's maps to `Features`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        mid, wide, norm = 4 * width, 8 * width, InstanceNorm
        self.skip = nn.Sequential(
            ResidualBlock(mid, mid, norm), CBAM(mid), ResidualBlock(mid, mid, norm)
        )
        self.main = nn.Sequential(
            ResidualBlock(mid, wide, norm, halve=True), CBAM(wide), ResidualBlock(wide, wide, norm)
        )

    def forward(self, maps: Tensor) -> Features:
        skip = self.skip(maps)
        return Features(self.main(skip).permute(0, 2, 3, 1), skip.permute(0, 2, 3, 1))


class Decoder(nn.Module):
    """Draws glyphs from `Features` of `mains` and `skips` times the usual channels."""

    def __init__(self, width: int, mains: int, skips: int) -> None:
        super().__init__()
        mid, wide, norm = 4 * width, 8 * width, InstanceNorm
        self.coarse = nn.Sequential(
            plain(mains * wide, wide, 1),
            *(ResidualBlock(wide, wide, norm) for _ in range(3)),
            block(wide, mid, norm, "up"),
        )
        self.skip = plain(skips * mid, mid, 1)
        self.fine = nn.Sequential(
            block(wide, 2 * width, norm, "up"),
            block(2 * width, width, norm, "up"),
            block(width, 1, norm),
        )
        prepare_convolutions(self)

    def forward(self, main: Tensor, skip: Tensor) -> Tensor:
        maps = self.coarse(main.permute(0, 3, 1, 2)), self.skip(skip.permute(0, 3, 1, 2))
        return self.fine(torch.cat(maps, 1)).tanh()


class Discriminator(nn.Module):
    """A projection discriminator whose blocks have `width` times these `multiples` of channels."""

    def __init__(
        self,
        width: int,
        fonts: int,
        characters: int,
        multiples: Sequence[int] = (1, 2, 4, 8, 16, 16),
    ) -> None:
        super().__init__()
        widths = [width * multiple for multiple in multiples]
        self.blocks = nn.ModuleList([spectral(1, width, 3, stride=2)])
        for level, (inputs, outputs) in enumerate(pairwise(widths)):
            self.blocks.append(ResidualBlock(inputs, outputs, None, level < 3, 0, spectral))
        self.fonts = SpectralConvolution(widths[-1], fonts, 1)
        self.characters = SpectralConvolution(widths[-1], characters, 1)

    def forward(
        self, features: Tensor, fonts: Tensor, characters: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """N x 2 logits, for the font and for the character, and each block's maps."""
        maps = [features := layer(features) for layer in self.blocks]
        summary = features.relu().mean((2, 3))
        embedded = (
            table.kernel().flatten(1).index_select(0, labels)
            for table, labels in ((self.fonts, fonts), (self.characters, characters))
        )
        return torch.stack([(summary * rows).sum(1) for rows in embedded], 1), maps


class Classifier(nn.Module):
    """Main features, ... x H x W x C, to ... x `classes` logits."""

    def __init__(self, width: int, classes: int, first_dropout: float = 0.3) -> None:
        super().__init__()
        wide = 16 * width
        self.layers = nn.Sequential(
            ResidualBlock(8 * width, wide, InstanceNorm, halve=True, dropout=first_dropout),
            ResidualBlock(wide, wide, InstanceNorm, dropout=0.3),
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(wide, classes))
        prepare_convolutions(self)

    def forward(self, main: Tensor) -> Tensor:
        summary = self.layers(main.flatten(0, -4).permute(0, 3, 1, 2)).mean((2, 3))
        return self.head(summary).unflatten(0, main.shape[:-3])
