"""FastGAN's networks (Liu et al., ICLR 2021, arXiv 2101.04775, figures 3 and 4).

A map is named by its shorter side. Below 256 px, the stages for larger maps are left out and the
skip-layer excitations span fewer stages.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import (
    GatedLinearUnit,
    HalvingPool,
    NoiseInjection,
    Norm,
    SkipLayerExcitation,
    SpectralConvolution,
    SpectralProjection,
    SpectralUpsampling,
    batch_norm,
)
from pl_gans.models.shared.conditioning import LabelProjection

Size = tuple[int, int]

SIDES = (32, 64, 128, 256, 512, 1024)
# Channels at each side for the paper's width of 64.
GENERATOR_CHANNELS = {
    4: 1024,
    8: 512,
    16: 256,
    32: 128,
    64: 128,
    128: 64,
    256: 32,
    512: 16,
    1024: 8,
}
DISCRIMINATOR_CHANNELS = {512: 8, 256: 16, 128: 32, 64: 64, 32: 128, 16: 256, 8: 512}
SMALL_BRANCH_CHANNELS = {64: 32, 32: 64, 16: 128, 8: 256}
DECODER_CHANNELS = {16: 128, 32: 64, 64: 64, 128: 32}


def check_size(size: Size) -> None:
    """Refuse a size that cannot be reached by doubling a map whose shorter side is 4."""
    short, long = sorted(size)
    if short in SIDES and long % (short // 4) == 0:
        return
    below = max((side for side in SIDES if side <= short), default=SIDES[0])
    above = min((side for side in SIDES if side >= short), default=SIDES[-1])
    if short in SIDES:
        step = short // 4
        nearest = [(short, long // step * step), (short, long // step * step + step)]
    else:
        nearest = [(side, round(4 * long / short) * side // 4) for side in sorted({below, above})]
    names = ["{}x{}".format(*(pair if size[0] <= size[1] else pair[::-1])) for pair in nearest]
    raise InputError(
        f"FastGAN cannot draw {size[0]}x{size[1]} images; the nearest valid sizes are "
        f"{' and '.join(names)}. The shorter side must be one of {', '.join(map(str, SIDES))}, "
        "and the longer side a multiple of a quarter of it."
    )


def size_at(size: Size, side: int) -> Size:
    """`size`, scaled so that its shorter side is `side`."""
    return size[0] * side // min(size), size[1] * side // min(size)


def small_side(size: Size) -> int:
    """The shorter side of the generator's second output, and of the decoders' outputs."""
    return min(128, min(size) // 2)


def _scaled(channels: dict[int, int], width: int, low: int, high: int) -> dict[int, int]:
    return {
        side: max(1, count * width // 64) for side, count in channels.items() if low <= side <= high
    }


def _gate(channels: int, norm: Norm = batch_norm) -> list[nn.Module]:
    return [norm(2 * channels), GatedLinearUnit()]


def _enlarge(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(SpectralUpsampling(inputs, 2 * outputs), *_gate(outputs))


def _enlarge_and_refine(inputs: int, outputs: int, size: Size) -> nn.Module:
    return nn.Sequential(
        SpectralUpsampling(inputs, 2 * outputs),
        NoiseInjection(size),
        *_gate(outputs),
        SpectralConvolution(outputs, 2 * outputs, 3, padding=1),
        NoiseInjection(size),
        *_gate(outputs),
    )


def _activate(channels: int, norm: Norm | None = None) -> list[nn.Module]:
    return [*([norm(channels)] if norm else []), nn.LeakyReLU(0.2, inplace=True)]


def _halve(inputs: int, outputs: int, norm: Norm | None = None) -> list[nn.Module]:
    return [SpectralConvolution(inputs, outputs, 4, 2, 1), *_activate(outputs, norm)]


def _halvings(widths: Sequence[int], norm: Norm) -> nn.Module:
    """Strided convolutions through `widths`. The one that reads pixels has no norm."""
    layers = _halve(widths[0], widths[1])
    for inputs, outputs in pairwise(widths[1:]):
        layers += _halve(inputs, outputs, norm)
    return nn.Sequential(*layers)


class _Shrink(nn.Module):
    """Halves a map along a deep path and a direct one, and averages the two."""

    def __init__(self, inputs: int, outputs: int, norm: Norm) -> None:
        super().__init__()
        self.deep = nn.Sequential(
            *_halve(inputs, outputs, norm),
            SpectralConvolution(outputs, outputs, 3, padding=1),
            *_activate(outputs, norm),
        )
        self.direct = nn.Sequential(
            HalvingPool(), SpectralConvolution(inputs, outputs, 1), *_activate(outputs, norm)
        )

    def forward(self, features: Tensor) -> Tensor:
        return (self.deep(features) + self.direct(features)).mul_(0.5)


class _ExcitedStack(nn.Module):
    """Runs blocks in turn and returns all maps. Map i gates map i + `span`, for i up to 3."""

    def __init__(self, blocks: Sequence[nn.Module], widths: Sequence[int], span: int) -> None:
        super().__init__()
        self.span = min(span, len(blocks) - 1)
        self.blocks = nn.ModuleList(blocks)
        self.gates = nn.ModuleList(map(SkipLayerExcitation, widths[:4], widths[self.span :]))

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = [features]
        for source, block in enumerate(self.blocks, start=1 - self.span):
            features = block(features)
            if 0 <= source < len(self.gates):
                features = self.gates[source](maps[source], features)
            maps.append(features)
        return maps


class Generator(nn.Module):
    """Turns N x `latent_size` latents into N x `channels` x H x W images, roughly in [-1, 1]."""

    def __init__(self, size: Size, channels: int, width: int, latent_size: int, tanh: bool) -> None:
        super().__init__()
        widths = _scaled(GENERATOR_CHANNELS, width, 4, min(size))
        self.stem = nn.Sequential(
            SpectralProjection(latent_size, 2 * widths[4], size_at(size, 4)), *_gate(widths[4])
        )
        blocks = [
            _enlarge(widths[side // 2], widths[side])
            if index % 2
            else _enlarge_and_refine(widths[side // 2], widths[side], size_at(size, side))
            for index, side in enumerate(list(widths)[1:])
        ]
        self.stack = _ExcitedStack(blocks, list(widths.values()), span=4)
        self.large_head = SpectralConvolution(widths[min(size)], channels, 3, padding=1)
        self.small_head = SpectralConvolution(widths[small_side(size)], channels, 1)
        self.small_index = list(widths).index(small_side(size))
        self.bound = nn.Tanh() if tanh else nn.Identity()

    def forward(self, latents: Tensor, with_small: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """The images; `with_small` adds the smaller ones that only training uses."""
        maps = self.stack(self.stem(latents))
        large = self.bound(self.large_head(maps[-1]))
        if not with_small:
            return large
        return large, self.bound(self.small_head(maps[self.small_index]))


def _decoder(inputs: int, channels: int, width: int, side: int) -> nn.Module:
    widths = [inputs, *_scaled(DECODER_CHANNELS, width, 16, side).values()]
    head = SpectralConvolution(widths[-1], channels, 3, padding=1)
    return nn.Sequential(*map(_enlarge, widths, widths[1:]), head, nn.Tanh())


def quadrant(maps: Tensor, choice: Tensor) -> Tensor:
    """The quarter of each map at `choice`, a (row, column) pair of 0 or 1 on the device."""
    halves = maps.permute(0, 2, 3, 1).unflatten(2, (2, -1)).unflatten(1, (2, -1))
    part = halves.index_select(1, choice[:1]).index_select(3, choice[1:])
    return part[:, 0, :, 0].permute(0, 3, 1, 2)


class Discriminator(nn.Module):
    """Scores an image and its small version, and can decode both again from its features."""

    def __init__(
        self, size: Size, channels: int, width: int, norm: Norm = batch_norm, classes: int = 0
    ) -> None:
        super().__init__()
        side, small = min(size), small_side(size)
        widths = list(_scaled(DISCRIMINATOR_CHANNELS, width, 8, min(side, 256)).values())
        if side > 256:
            entry = _scaled(DISCRIMINATOR_CHANNELS, width, 256, side // 2)
            self.stem = _halvings([channels, *entry.values()], norm)
        else:
            self.stem = nn.Sequential(
                SpectralConvolution(channels, widths[0], 3, padding=1), *_activate(widths[0])
            )
        blocks = [_Shrink(inputs, outputs, norm) for inputs, outputs in pairwise(widths)]
        self.stack = _ExcitedStack(blocks, widths, span=3)
        self.large_head = nn.Sequential(
            SpectralConvolution(widths[-1], 2 * widths[-1], 1),
            *_activate(2 * widths[-1], norm),
            SpectralConvolution(2 * widths[-1], 1, 4),
        )
        small_widths = list(_scaled(SMALL_BRANCH_CHANNELS, width, 8, small // 2).values())
        self.small_branch = _halvings([channels, *small_widths], norm)
        self.small_head = SpectralConvolution(small_widths[-1], 1, 4)
        self.decoders = nn.ModuleList(
            _decoder(inputs, channels, width, small)
            for inputs in (widths[-1], small_widths[-1], widths[-2])
        )
        if classes:
            self.large_projection = LabelProjection(widths[-1], classes)
            self.small_projection = LabelProjection(small_widths[-1], classes)

    def forward(
        self, large: Tensor, small: Tensor, part: Tensor | None = None, labels: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Logits (N x 50 for square images) and decoded images.

        The decoders run only when `part` chooses a `quadrant`. They give, each at the small size,
        the large image, the small image and that quadrant. With `classes`, it needs `labels`.
        """
        maps = self.stack(self.stem(large.contiguous(memory_format=torch.channels_last)))
        small_map = self.small_branch(small.contiguous(memory_format=torch.channels_last))
        logits = torch.cat([self.large_head(maps[-1]), self.small_head(small_map)], 1)
        if labels is not None:
            large_term = self.large_projection(maps[-1], labels)
            logits = logits + torch.cat([large_term, self.small_projection(small_map, labels)], 1)
        logits = logits.flatten(1)
        if part is None:
            return logits, []
        codes = maps[-1], small_map, quadrant(maps[-2], part)
        return logits, [decode(code) for decode, code in zip(self.decoders, codes)]
