"""DM-Font's networks (Cha et al., ECCV 2020, arXiv 2005.10510). Glyphs are N x 1 x H x W.

Component features are channels-last and have a slot axis: N x T x H x W x C.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pl_gans.layers import InstanceNorm, SpectralConvolution, prepare_convolutions
from pl_gans.models.dmfont.blocks import (
    GlobalContext,
    Hourglass,
    ResidualBlock,
    SelfAttention,
    block,
    plain,
    spectral,
)


class Components(NamedTuple):
    """The features of each slot, at an eighth (`main`) and a quarter (`skip`) of the size."""

    main: Tensor
    skip: Tensor


class Encoder(nn.Module):
    def __init__(self, side: int, width: int, slots: int) -> None:
        super().__init__()
        mid, wide = 4 * width, 8 * width
        self.trunk = nn.Sequential(
            plain(1, width, 3),
            block(width, 2 * width, resize="down"),
            GlobalContext(2 * width),
            block(2 * width, mid, resize="down"),
            SelfAttention(mid, side // 4, relative=True),
        )
        self.skip_heads = nn.ModuleList(
            nn.Sequential(
                ResidualBlock(mid, mid), SelfAttention(mid, side // 4), ResidualBlock(mid, mid)
            )
            for _ in range(slots)
        )
        self.main_heads = nn.ModuleList(
            nn.Sequential(
                ResidualBlock(mid, wide, halve=True),
                SelfAttention(wide, side // 8),
                ResidualBlock(wide, wide),
            )
            for _ in range(slots)
        )
        prepare_convolutions(self)

    def forward(self, glyphs: Tensor) -> Components:
        shared = self.trunk(glyphs).contiguous(memory_format=torch.channels_last)
        skips = [head(shared) for head in self.skip_heads]
        mains = [head(skip) for head, skip in zip(self.main_heads, skips)]
        return Components(
            *(
                torch.stack([part.permute(0, 2, 3, 1) for part in maps], 1)
                for maps in (mains, skips)
            )
        )


def recall(written: Components, at: Tensor, wanted: Tensor) -> Components:
    """The dynamic memory: for each wanted address, the mean of its episode's features there.

    Args:
        written: The features of all references, episode by episode.
        at: Their addresses, episodes x references x T.
        wanted: The targets' addresses, episodes x targets x T.
    """
    hits = wanted[:, :, None] == at[:, None]
    shares = (hits / hits.sum(2, keepdim=True)).to(written.main.dtype)
    means = (
        torch.einsum("ekrt,erthwc->ekthwc", shares, part.unflatten(0, at.shape[:2]))
        for part in written
    )
    return Components(*(part.flatten(0, 1) for part in means))


class PersistentMemory(nn.Module):
    """What each component looks like in any font: N x T addresses to main features."""

    def __init__(self, side: int, width: int, components: int) -> None:
        super().__init__()
        wide = 8 * width
        self.table = nn.Parameter(torch.randn(components, side // 8, side // 8, wide))
        self.layers = nn.Sequential(*(block(wide, wide) for _ in range(3)))
        prepare_convolutions(self.layers)

    def forward(self, addresses: Tensor) -> Tensor:
        entries = self.table.index_select(0, addresses.flatten()).permute(0, 3, 1, 2)
        return self.layers(entries).permute(0, 2, 3, 1).unflatten(0, addresses.shape)


class Decoder(nn.Module):
    def __init__(self, side: int, width: int, slots: int) -> None:
        super().__init__()
        mid, wide, norm = 4 * width, 8 * width, InstanceNorm
        self.coarse = nn.Sequential(
            plain(slots * wide, wide, 1),
            Hourglass(wide, side // 8),
            ResidualBlock(wide, wide, norm),
            ResidualBlock(wide, wide, norm),
            block(wide, mid, norm, "up"),
        )
        self.skip = plain(slots * mid, wide, 1)
        self.fine = nn.Sequential(
            block(mid + wide, wide, norm),
            block(wide, wide, norm),
            block(wide, mid, norm),
            block(mid, 2 * width, norm, "up"),
            block(2 * width, width, norm, "up"),
            block(width, 1, norm),
        )
        prepare_convolutions(self)

    def forward(self, main: Tensor, skip: Tensor) -> Tensor:
        main, skip = (
            part.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2) for part in (main, skip)
        )
        return self.fine(torch.cat([self.coarse(main), self.skip(skip)], 1)).tanh()


class Discriminator(nn.Module):
    def __init__(self, width: int, fonts: int, characters: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([spectral(1, width, 3, stride=2)])
        for level, (inputs, outputs) in enumerate(zip((1, 2, 4, 8, 16, 32), (2, 4, 8, 16, 32, 32))):
            self.blocks.append(
                ResidualBlock(
                    inputs * width, outputs * width, halve=level < 3, convolution=spectral
                )
            )
        self.fonts = SpectralConvolution(32 * width, fonts, 1)
        self.characters = SpectralConvolution(32 * width, characters, 1)

    def forward(
        self, features: Tensor, fonts: Tensor, characters: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """N x 2 logits, for the font and for the character, and the seven blocks' maps."""
        maps = [features := layer(features) for layer in self.blocks]
        summary = features.relu().mean((2, 3))
        embedded = (
            table.kernel().flatten(1).index_select(0, labels)
            for table, labels in ((self.fonts, fonts), (self.characters, characters))
        )
        return torch.stack([(summary * rows).sum(1) for rows in embedded], 1), maps


class Classifier(nn.Module):
    """N x T main features to (N x T) x `components` logits."""

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        wide = 16 * width
        self.layers = nn.Sequential(
            ResidualBlock(8 * width, wide, InstanceNorm, halve=True),
            ResidualBlock(wide, wide, InstanceNorm, dropout=0.3),
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(wide, components))
        prepare_convolutions(self)

    def forward(self, main: Tensor) -> Tensor:
        return self.head(self.layers(main.flatten(0, 1).permute(0, 3, 1, 2)).mean((2, 3)))
