"""StyleGAN2's networks (Karras et al., CVPR 2020, arXiv 1912.04958, figures 2 and 7).

A style is a vector w. The generator reads one in each of its slots: N x slots x `latent_size`.
"""

import math
from contextlib import nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn

from pl_gans.models.stylegan2.layers import (
    GAIN,
    Blur,
    EqualizedConvolution,
    EqualizedLinear,
    ModulatedConvolution,
    ToImage,
    full_precision,
    normalized,
    with_deviation,
)

# The channels of the maps, by their side, from 4 up.
Widths = dict[int, int]

SIDES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048)
MAPPING_RATE, DISCRIMINATOR_MAPPING_LAYERS = 0.01, 8


def widths_up_to(side: int, width: int, max_width: int) -> Widths:
    """A map of 256 px has `width` channels, and each halving doubles them, up to `max_width`."""
    sides = (size for size in (4, *SIDES) if size <= side)
    return {size: max(1, min(256 * width // size, max_width)) for size in sides}


class Mapping(nn.Module):
    """Maps N x `size` latents, N x `classes` labels, or both, to N x `size`; in full precision."""

    def __init__(self, size: int, layers: int, classes: int, with_latents: bool = True) -> None:
        super().__init__()
        if classes:
            self.embedding = EqualizedLinear(classes, size)
        sizes = [2 * size if classes and with_latents else size, *[size] * layers]
        self.layers = nn.Sequential(
            *(EqualizedLinear(*pair, activated=True, rate=MAPPING_RATE) for pair in pairwise(sizes))
        )

    def forward(self, latents: Tensor | None, labels: Tensor | None = None) -> Tensor:
        parts = [] if latents is None else [normalized(latents)]
        with full_precision(next(self.parameters())):
            if labels is not None:
                parts.append(normalized(self.embedding(labels)))
            return self.layers(torch.cat(parts, 1) if parts[1:] else parts[0])


class Synthesis(nn.Module):
    """N x `slots` x `style_size` styles to N x `channels` x S x S images, roughly in [-1, 1]."""

    def __init__(self, widths: Widths, channels: int, style_size: int, clamp: float | None) -> None:
        super().__init__()
        self.constant = nn.Parameter(torch.empty(1, widths[4], 4, 4).normal_())
        layers = [ModulatedConvolution(widths[4], widths[4], style_size, 4, clamp, input_gain=1)]
        for (_, inputs), (side, outputs) in pairwise(widths.items()):
            layers += [
                ModulatedConvolution(inputs, outputs, style_size, side, clamp, enlarging=True),
                ModulatedConvolution(outputs, outputs, style_size, side, clamp),
            ]
        self.convolutions, self.slots = nn.ModuleList(layers), len(layers) + 1
        self.to_images = nn.ModuleList(
            ToImage(count, channels, style_size, clamp) for count in widths.values()
        )
        self.enlarge = Blur(channels, padding=1, stride=2, gain=4, adjoint=True)

    def forward(self, styles: Tensor) -> Tensor:
        slots, device = styles.unbind(1), styles.device.type
        reduced = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if reduced else styles.dtype
        constant = self.constant.to(dtype, memory_format=torch.channels_last)
        features = self.convolutions[0](constant, slots[0])
        images = self.to_images[0](features, slots[1])
        for level in range(1, len(self.to_images)):
            for slot in (2 * level - 1, 2 * level):
                features = self.convolutions[slot](features, slots[slot])
            images = self.enlarge(images) + self.to_images[level](features, slots[2 * level + 1])
        return images


class Generator(nn.Module):
    """The mapping and the synthesis network. With `classes`, it needs N x `classes` labels.

    Attributes:
        mean_styles: What truncation moves towards: a row for each class, or one row.
        constant_noise: The noise of all layers end to end, for images that must not vary.
    """

    mean_styles: Tensor
    constant_noise: Tensor

    def __init__(
        self,
        widths: Widths,
        channels: int,
        latent_size: int,
        mapping_layers: int,
        classes: int = 0,
        clamp: float | None = None,
    ) -> None:
        super().__init__()
        self.mapping = Mapping(latent_size, mapping_layers, classes)
        self.synthesis = Synthesis(widths, channels, latent_size, clamp)
        pixels = 2 * sum(side**2 for side in widths) - 4**2
        self.register_buffer("mean_styles", torch.zeros(max(1, classes), latent_size))
        self.register_buffer("constant_noise", torch.empty(1, pixels).normal_())

    def styles(self, latents: Tensor, labels: Tensor | None = None, mixing: float = 0) -> Tensor:
        """Each latent's style in all slots.

        With the probability `mixing`, the slots from a random one on take a new latent's instead.
        """
        slots, device = self.synthesis.slots, latents.device
        if not mixing:
            return self.mapping(latents, labels)[:, None].expand(-1, slots, -1)
        both = torch.cat([latents, torch.randn_like(latents)])
        mapped = self.mapping(both, None if labels is None else labels.repeat(2, 1))
        first, second = mapped[:, None].chunk(2)
        later = torch.arange(slots, device=device) >= torch.randint(1, slots, (), device=device)
        mixed = later & (torch.rand((), device=device) < mixing)
        return torch.where(mixed[:, None], second, first)

    def mean_style(self, labels: Tensor | None = None) -> Tensor:
        """1 x 1 x `latent_size`, or N x 1 x `latent_size` for these labels."""
        return (self.mean_styles if labels is None else labels @ self.mean_styles)[:, None]

    def forward(
        self,
        latents: Tensor,
        labels: Tensor | None = None,
        mixing: float = 0,
        truncation: float = 1,
    ) -> Tensor:
        """Images from N x `latent_size` latents, or from styles."""
        styles = latents if latents.ndim == 3 else self.styles(latents, labels, mixing)
        if truncation != 1:
            styles = self.mean_style(labels).lerp(styles, truncation)
        return self.synthesis(styles)


class _Halving(nn.Module):
    def __init__(self, inputs: int, outputs: int, clamp: float | None, skip: bool) -> None:
        super().__init__()
        gain = 1 / GAIN if skip else 1
        self.first = EqualizedConvolution(inputs, inputs, 3, clamp)
        self.blur = Blur(inputs, padding=2)
        self.second = EqualizedConvolution(inputs, outputs, 3, clamp, stride=2, gain=gain)
        self.shrink = Blur(inputs, padding=1, stride=2)
        self.skip = (
            EqualizedConvolution(inputs, outputs, 1, None, gain=gain, activated=False)
            if skip
            else None
        )

    def forward(self, features: Tensor) -> Tensor:
        deep = self.second(self.blur(self.first(features)))
        return deep + self.skip(self.shrink(features)) if self.skip else deep


class Discriminator(nn.Module):
    """N x `channels` x S x S to N x 1 logits. With `classes`, it needs N x `classes` labels."""

    def __init__(
        self,
        widths: Widths,
        channels: int,
        classes: int = 0,
        clamp: float | None = None,
        group_size: int = 4,
        skips: bool = True,
    ) -> None:
        super().__init__()
        counts, last, self.group_size = list(widths.values())[::-1], widths[4], group_size
        self.from_image = EqualizedConvolution(channels, counts[0], 1, clamp)
        self.blocks = nn.Sequential(*(_Halving(*pair, clamp, skips) for pair in pairwise(counts)))
        self.last_convolution = EqualizedConvolution(last + 1, last, 3, clamp)
        self.hidden = EqualizedLinear(last * 4**2, last, activated=True)
        self.output = EqualizedLinear(last, last if classes else 1)
        if classes:
            self.mapping = Mapping(last, DISCRIMINATOR_MAPPING_LAYERS, classes, with_latents=False)

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        features = self.from_image(images.contiguous(memory_format=torch.channels_last))
        features, dtype = self.blocks(features), self.output.weight.dtype
        # These layers have no limit on their results, which float16 might not hold.
        with full_precision(features) if features.dtype == torch.float16 else nullcontext():
            features = self.last_convolution(with_deviation(features.to(dtype), self.group_size))
            hidden = self.hidden(features.flatten(1)).to(dtype)
        with full_precision(hidden):
            outputs = self.output(hidden)
            if labels is None:
                return outputs
            embedded = self.mapping(None, labels)
            return (outputs * embedded).sum(1, keepdim=True) / math.sqrt(outputs.shape[1])
