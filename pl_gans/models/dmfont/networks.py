"""DM-Font's networks (Cha et al., ECCV 2020, arXiv 2005.10510). Glyphs are N x 1 x H x W.

Component features are channels-last and have a slot axis: N x T x H x W x C.
"""

import torch
from torch import Tensor, nn

from pl_gans.layers import InstanceNorm, prepare_convolutions
from pl_gans.models.dmfont.blocks import Hourglass, SelfAttention
from pl_gans.models.shared.glyph_blocks import GlobalContext, ResidualBlock, block, plain
from pl_gans.models.shared.glyph_networks import Features

# The discriminator's channels, in multiples of the width.
DISCRIMINATOR_WIDTHS = (1, 2, 4, 8, 16, 32, 32)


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

    def forward(self, glyphs: Tensor) -> Features:
        shared = self.trunk(glyphs).contiguous(memory_format=torch.channels_last)
        skips = [head(shared) for head in self.skip_heads]
        mains = [head(skip) for head, skip in zip(self.main_heads, skips)]
        return Features(
            *(
                torch.stack([part.permute(0, 2, 3, 1) for part in maps], 1)
                for maps in (mains, skips)
            )
        )


def recall(written: Features, at: Tensor, wanted: Tensor) -> Features:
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
    return Features(*(part.flatten(0, 1) for part in means))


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
