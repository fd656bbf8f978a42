"""The pre-activation and attention blocks of the font families' networks."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import HalvingPool, Norm, SpectralConvolution, SpectralUpsampling
from pl_gans.layers.spectral import box_filter

# `plain` or `spectral`.
Convolution = Callable[..., nn.Module]


def plain(inputs: int, outputs: int, size: int, stride: int = 1, padded: bool = True) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2 if padded else 0)
    nn.init.kaiming_normal_(layer.weight)
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layer


def spectral(
    inputs: int, outputs: int, size: int, stride: int = 1, padded: bool = True
) -> nn.Module:
    layer = SpectralConvolution(
        inputs, outputs, size, stride, size // 2 if padded else 0
    ).with_bias()
    bound = (12 / ((inputs + outputs) * size**2)) ** 0.5  # Xavier's, with a gain of the root of 2.
    nn.init.uniform_(layer.weight, -bound, bound)
    return layer


class _Smoothing(nn.Module):
    """The mean of each 2 x 2 window, on a map that is padded by one."""

    def forward(self, features: Tensor) -> Tensor:
        return box_filter(features, 1)


def block(
    inputs: int,
    outputs: int,
    norm: Norm | None = None,
    resize: str | None = None,
    dropout: float = 0,
    convolution: Convolution = plain,
) -> nn.Sequential:
    """Norm, ReLU and a 3 x 3 convolution, at the same size or another.

    `resize` doubles the map before it ("up"), pools after it ("down") or strides by 2 ("stride").
    """
    layers = nn.Sequential(*([norm(inputs)] if norm else []), nn.ReLU(inplace=bool(norm)))
    if dropout:
        layers.append(nn.Dropout2d(dropout))
    if resize == "up":
        doubling = SpectralUpsampling(inputs, outputs).unnormalized().with_bias()
        nn.init.normal_(doubling.weight, 0, (2 / 9 / inputs) ** 0.5)
        return layers.append(doubling)
    if resize == "down":
        # Filters commute, so pooling first leaves only a quarter of the places to convolve.
        layers[-1] = nn.Sequential(layers[-1], _Smoothing())
        return layers.append(convolution(inputs, outputs, 3, 2, padded=False))
    return layers.append(convolution(inputs, outputs, 3, 2 if resize == "stride" else 1))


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
        self.shortcut = nn.Sequential(HalvingPool()) if halve else nn.Sequential()
        if halve or inputs != outputs:
            self.shortcut.append(convolution(inputs, outputs, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.shortcut(features) + self.second(self.first(features))


def as_rows(features: Tensor) -> Tensor:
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
        summary = as_rows(self.weigh(features)).softmax(1).mT @ as_rows(features)
        return features + self.mix(summary[:, 0])[:, :, None, None].to(features.dtype)


class CBAM(nn.Module):
    """The convolutional block attention module (arXiv 1807.06521): gates channels, then places."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(1, width // 16)
        self.channels = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.places = nn.Sequential(
            nn.Conv2d(2, 1, 7, padding=3, bias=False), nn.BatchNorm2d(1, momentum=0.01)
        )

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1)
        pooled = torch.stack([pixels.mean((1, 2)), F.adaptive_max_pool2d(features, 1).flatten(1)])
        pixels = pixels * self.channels(pooled).sum(0).sigmoid()[:, None, None]
        pooled = torch.stack([pixels.max(3).values, pixels.mean(3)], 1)
        return (pixels * self.places(pooled).sigmoid()[:, 0, :, :, None]).permute(0, 3, 1, 2)
