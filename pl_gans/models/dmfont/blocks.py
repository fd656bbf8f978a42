"""The pre-activation and attention blocks of DM-Font's networks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pl_gans.layers import Norm, SpectralConvolution, SpectralUpsampling

Convolution = Callable[[int, int, int], nn.Module]


def plain(inputs: int, outputs: int, size: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    nn.init.kaiming_normal_(layer.weight)
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layer


def spectral(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    layer = SpectralConvolution(inputs, outputs, size, stride, size // 2).with_bias()
    bound = (12 / ((inputs + outputs) * size**2)) ** 0.5  # Xavier's, with a gain of the root of 2.
    nn.init.uniform_(layer.weight, -bound, bound)
    return layer


def block(
    inputs: int,
    outputs: int,
    norm: Norm | None = None,
    resize: str | None = None,
    dropout: float = 0,
    convolution: Convolution = plain,
) -> nn.Sequential:
    """Norm, ReLU and a 3 x 3 convolution, with the map doubled ("up") or halved ("down")."""
    layers = nn.Sequential(*([norm(inputs)] if norm else []), nn.ReLU(inplace=bool(norm)))
    if dropout:
        layers.append(nn.Dropout2d(dropout))
    if resize == "up":
        doubling = SpectralUpsampling(inputs, outputs).unnormalized().with_bias()
        nn.init.normal_(doubling.weight, 0, (2 / 9 / inputs) ** 0.5)
        return layers.append(doubling)
    layers.append(convolution(inputs, outputs, 3))
    return layers.append(nn.AvgPool2d(2)) if resize == "down" else layers


class ResidualBlock(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        norm: Norm | None = None,
        halve: bool = False,
        dropout: float = 0,
        convolution: Convolution = plain,
    ) -> None:
        super().__init__()
        self.first = block(inputs, outputs, norm, None, dropout, convolution)
        self.second = block(outputs, outputs, norm, "down" if halve else None, dropout, convolution)
        # Pooling commutes with the 1 x 1 convolution, and is cheaper before it.
        self.shortcut = nn.Sequential(*[nn.AvgPool2d(2)] * halve)
        if halve or inputs != outputs:
            self.shortcut.append(convolution(inputs, outputs, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(features) + self.second(self.first(features))


def _rows(features: Tensor) -> Tensor:
    """N x C x H x W as N x HW x C."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


class GlobalContext(nn.Module):
    """Adds one vector, from an attention-pooled summary, at every position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(1, width // 4)
        self.weigh = plain(width, 1, 1)
        self.mix = nn.Sequential(
            nn.Linear(width, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        summary = _rows(self.weigh(features)).softmax(1).mT @ _rows(features)
        return features + self.mix(summary[:, 0])[:, :, None, None].to(features.dtype)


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
        query, key, value = (_rows(part).unflatten(2, (2, -1)).transpose(1, 2) for part in maps)
        scores = query @ key.mT
        if self.offsets is not None:
            places = torch.arange(side, device=features.device)
            down, across = self.offsets[:, places - places[:, None] + side - 1]
            grid = query.unflatten(2, (side, side))
            by_row = torch.einsum("nhyxc,yvc->nhyxv", grid, down)
            by_column = torch.einsum("nhyxc,xuc->nhyxu", grid, across)
            scores = scores + (by_row[..., None] + by_column[..., None, :]).reshape(scores.shape)
        mixed = (scores * (width / 2) ** -0.5).softmax(3) @ value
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
