"""AttnGAN's networks (Xu et al., CVPR 2018, arXiv 1711.10485). Image lists run small to large."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pl_gans.layers import (
    GatedLinearUnit,
    Residual,
    SpectralConvolution,
    SpectralLayer,
    SpectralUpsampling,
    batch_norm,
    prepare_convolutions,
)
from pl_gans.losses import kl_divergence
from pl_gans.tasks.text_to_image import Drawing, Prompt

CONDITION_SIZE = LATENT_SIZE = 100


def read_words(features: Tensor, words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's mix of its own caption's N x T x C `words`, and the weights of that mix."""
    count, _, height, width = features.shape
    scores = features.permute(0, 2, 3, 1).flatten(1, 2) @ words.mT
    weights = scores.masked_fill(~mask[:, None], -torch.inf).softmax(2)
    maps = (
        part.view(count, height, width, -1).permute(0, 3, 1, 2)
        for part in (weights @ words, weights)
    )
    return next(maps).to(features.dtype), next(maps)


def tile_beside(features: Tensor, vectors: Tensor) -> Tensor:
    planes = vectors.to(features.dtype)[:, :, None, None].expand(-1, -1, *features.shape[2:])
    return torch.cat([features, planes], 1)


def _convolution(inputs: int, outputs: int) -> nn.Module:
    return SpectralConvolution(inputs, outputs, 3, padding=1).unnormalized()


def _enlarge(inputs: int, outputs: int) -> nn.Module:
    doubling = SpectralUpsampling(inputs, 2 * outputs).unnormalized()
    return nn.Sequential(doubling, batch_norm(2 * outputs), GatedLinearUnit())


def _residual(width: int) -> nn.Module:
    gated = _convolution(width, 2 * width), batch_norm(2 * width), GatedLinearUnit()
    return Residual(*gated, _convolution(width, width), batch_norm(width))


@torch.no_grad()
def _initialize(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, SpectralLayer):
            layer.by_output().copy_(nn.init.orthogonal_(torch.empty(layer.by_output().shape)))
        elif isinstance(layer, nn.Linear | nn.Conv2d):
            layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape)))
            if layer.bias is not None:
                layer.bias.zero_()


class Generator(nn.Module):
    """Draws at a quarter of `side` from the sentence, then doubles twice while reading words."""

    noise_size = CONDITION_SIZE + LATENT_SIZE

    def __init__(self, side: int, channels: int, width: int, text_width: int, blocks: int) -> None:
        super().__init__()
        self.sides = [side // 4, side // 2, side]
        widths = [width << level for level in reversed(range((side // 16).bit_length()))]
        self.condition = nn.Sequential(nn.Linear(text_width, 4 * CONDITION_SIZE), nn.GLU())
        first = 2 * 16 * widths[0]
        self.stem = nn.Sequential(
            nn.Linear(self.noise_size, first, bias=False), nn.BatchNorm1d(first), nn.GLU()
        )
        self.sketch = nn.Sequential(*map(_enlarge, widths, widths[1:]))
        self.word_layers = nn.ModuleList(nn.Linear(text_width, width, bias=False) for _ in range(2))
        self.stages = nn.ModuleList(
            nn.Sequential(
                *(_residual(2 * width) for _ in range(blocks)), _enlarge(2 * width, width)
            )
            for _ in range(2)
        )
        self.heads = nn.ModuleList(_convolution(width, channels) for _ in self.sides)
        _initialize(self)

    def forward(self, prompt: Prompt) -> Drawing:
        words, sentence, mask = prompt.text
        # Conditioning augmentation: the code is drawn from a Gaussian around the sentence.
        mean, log_variance = self.condition(sentence).to(sentence.dtype).chunk(2, 1)
        condition_noise, latents = prompt.noise.split([CONDITION_SIZE, LATENT_SIZE], 1)
        code = torch.cat([mean + (log_variance / 2).exp() * condition_noise, latents], 1)
        maps = [self.sketch(self.stem(code).view(len(code), 4, 4, -1).permute(0, 3, 1, 2))]
        drawing = Drawing(terms={"kl": kl_divergence(mean, log_variance)})
        for project, stage in zip(self.word_layers, self.stages):
            context, attention = read_words(maps[-1], project(words), mask)
            maps.append(stage(torch.cat([maps[-1], context], 1)))
            drawing.attention.append(attention)
        drawing.images = [head(part).to(code.dtype).tanh() for head, part in zip(self.heads, maps)]
        return drawing


def _activated(convolution: nn.Conv2d) -> list[nn.Module]:
    return [convolution, batch_norm(convolution.out_channels), nn.LeakyReLU(0.2, True)]


class ConditionalDiscriminator(nn.Module):
    """A `trunk` that ends on a 4 x 4 map, with heads for realism and for fit with a sentence."""

    def __init__(self, trunk: nn.Module, alone: nn.Module, with_text: nn.Module) -> None:
        super().__init__()
        self.trunk, self.alone, self.with_text = trunk, alone, with_text
        prepare_convolutions(self)

    def forward(self, images: list[Tensor], sentences: list[Tensor]) -> list[Tensor]:
        """N logits of realism, and then those of fit with each set of up to N `sentences`."""
        features = self.trunk(images)
        joined = (tile_beside(features[: len(part)], part) for part in sentences)
        return [logits.flatten() for logits in (self.alone(features), *map(self.with_text, joined))]


class _OneSize(nn.Sequential):
    def forward(self, images: list[Tensor]) -> Tensor:
        (image,) = images
        return super().forward(image)


def discriminator(
    side: int, channels: int, width: int, text_width: int
) -> ConditionalDiscriminator:
    """For a list of one batch of images, of this `side`."""
    widths = [width << level for level in range((side // 8).bit_length())]
    layers = [nn.Conv2d(channels, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, True)]
    for inputs, outputs in pairwise(widths):
        layers += _activated(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False))
    for inputs, outputs in pairwise(reversed(widths[3:])):
        layers += _activated(nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False))
    last = widths[:4][-1]
    joining = _activated(nn.Conv2d(last + text_width, last, 3, 1, 1, bias=False))
    network = ConditionalDiscriminator(
        _OneSize(*layers), nn.Conv2d(last, 1, 4), nn.Sequential(*joining, nn.Conv2d(last, 1, 4))
    )
    _initialize(network)
    return network
