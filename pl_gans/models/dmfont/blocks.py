"""The blocks that only DM-Font has."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.models.shared.glyph_blocks import as_rows, block, plain


class SelfAttention(nn.Module):
    """Two heads over a map of the given `side`; `relative` adds learned terms for offsets."""

    def __init__(self, width: int, side: int, relative: bool = False) -> None:
        super().__init__()
        self.norm = nn.LayerNorm([side, side, width])
        self.query, self.key, self.value = (
            plain(width, count, 1) for count in (width // 2, width // 2, width)
        )
        self.offsets = nn.Parameter(torch.randn(2, 2 * side - 1, width // 4)) if relative else None
        self.mix = nn.Sequential(
            plain(width, width, 1),
            nn.Dropout2d(0.1),
            plain(width, 2 * width, 1),
            nn.Dropout2d(0.1),
            nn.ReLU(),
            plain(2 * width, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        count, width, side, _ = features.shape
        normalised = self.norm(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        maps = self.query(normalised), self.key(features), self.value(features)
        query, key, value = (as_rows(part).unflatten(2, (2, -1)).transpose(1, 2) for part in maps)
        if self.offsets is not None:
            places = torch.arange(side, device=features.device)
            down, across = self.offsets[:, places - places[:, None] + side - 1]
            grid = query.unflatten(2, (side, side))
            by_row = torch.einsum("nhyxc,yvc->nhyxv", grid, down)
            by_column = torch.einsum("nhyxc,xuc->nhyxu", grid, across)
            # As further channels, which meet one-hot codes of each key's row and column.
            codes = torch.eye(side, device=key.device, dtype=key.dtype)
            codes = torch.cat([codes.repeat_interleave(side, 0), codes.repeat(side, 1)], 1)
            query = torch.cat([query, by_row.flatten(2, 3), by_column.flatten(2, 3)], 3)
            key = torch.cat([key, codes.expand(count, 2, -1, -1)], 3)
        # The fused kernels never hold the table of all scores, but need equal channel counts.
        channels = max(query.shape[3], value.shape[3])
        query, key, value = (
            F.pad(part, (0, channels - part.shape[3])) for part in (query, key, value)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, scale=(width / 2) ** -0.5)
        mixed = mixed[..., : width // 2]
        return features + self.mix(
            mixed.transpose(1, 2).reshape(count, side, side, -1).permute(0, 3, 1, 2)
        )


class Hourglass(nn.Module):
    """Halves a map of the given `side` down to one position and back, with skips."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        wide, depth, norm = 2 * width, side.bit_length() - 1, nn.BatchNorm2d
        self.down = nn.ModuleList(
            block(wide if level else width, wide, norm, "down") for level in range(depth)
        )
        self.turn = nn.Sequential(
            norm(wide), nn.ReLU(), plain(wide, 4 * wide, 1), nn.PixelShuffle(2)
        )
        self.up = nn.ModuleList(
            block(2 * wide, wide if level else width, norm, "up")
            for level in reversed(range(depth - 1))
        )

    def forward(self, features: Tensor) -> Tensor:
        skips = [features := halve(features) for halve in self.down]
        features = self.turn(skips.pop())
        for double in self.up:
            features = double(torch.cat([features, skips.pop()], 1))
        return features
