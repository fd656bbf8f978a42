"""The variant that draws every size from 4 px up, for one discriminator that sees them all."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import (
    HalvingPool,
    Residual,
    SpectralConvolution,
    SpectralProjection,
    SpectralUpsampling,
)
from pl_gans.models.attngan.networks import ConditionalDiscriminator, read_words
from pl_gans.tasks.text_to_image import Drawing, Prompt

SELF_ATTENTION_SIDE = 64


def _widths(side: int, width: int) -> dict[int, int]:
    return {4 << level: width << max(0, 4 - level) for level in range((side // 4).bit_length())}


def _normalised(layer: nn.Module, outputs: int) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, True)]


def _drawing_block(inputs: int, outputs: int) -> list[nn.Module]:
    return _normalised(SpectralConvolution(inputs, outputs, 3, padding=1), outputs)


def _judging_block(inputs: int, outputs: int, size: int = 3) -> list[nn.Module]:
    convolution = SpectralConvolution(inputs, outputs, size, padding=size // 2).with_bias()
    return [convolution, nn.LeakyReLU(0.2, True)]


class _SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        small, half = max(1, width // 8), max(1, width // 2)
        self.query, self.key, self.value = (
            SpectralConvolution(width, count, 1) for count in (small, small, half)
        )
        self.output = SpectralConvolution(half, width, 1)
        self.strength = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        count, _, height, width = features.shape
        maps = (
            self.query(features),
            F.max_pool2d(self.key(features), 2),
            F.max_pool2d(self.value(features), 2),
        )
        query, key, value = (part.permute(0, 2, 3, 1).flatten(1, 2)[:, None] for part in maps)
        # The fused kernels, which never hold all pairs of pixels, need equal widths.
        query, key = (F.pad(part, (0, value.shape[3] - part.shape[3])) for part in (query, key))
        mixed = F.scaled_dot_product_attention(query, key, value, scale=1)
        mixed = self.output(mixed.reshape(count, height, width, -1).permute(0, 3, 1, 2))
        return features + (self.strength * mixed).to(features.dtype)


class _WordNorm(nn.modules.batchnorm._NormBase):
    """Batch norm of N x T x C word vectors, with statistics from the real words alone.

    It is no `BatchNorm1d`, which `sync_batchnorm` would replace by a layer that takes no mask.
    """

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        mean, variance, seen = self.running_mean, self.running_var, self.num_batches_tracked
        assert mean is not None and variance is not None and seen is not None
        words = words.to(mean.dtype)
        if self.training:
            running, share = (mean, variance), (mask / mask.sum())[:, :, None]
            mean = (words * share).sum((0, 1))
            variance = ((words - mean).square() * share).sum((0, 1))
            rate = self.momentum or 1 / seen.add_(1)
            for kept, now in zip(running, (mean, variance)):
                kept += rate * (now.detach() - kept)
        return (words - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias


class _WordLayer(nn.Module):
    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.project, self.norm = SpectralConvolution(text_width, width, 1), _WordNorm(width)

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        return F.leaky_relu(self.norm(F.linear(words, self.project.kernel().flatten(1)), mask), 0.2)


class Generator(nn.Module):
    """Its last two doublings read the words."""

    noise_size = 512

    def __init__(self, side: int, channels: int, width: int, text_width: int) -> None:
        super().__init__()
        widths = _widths(side, width)
        self.sides, top = list(widths), widths[4]
        projection = SpectralProjection(text_width + self.noise_size, top, (4, 4))
        self.stem = nn.Sequential(
            *_normalised(projection, top), Residual(*_drawing_block(top, top))
        )
        self.stages, self.word_layers = nn.ModuleList(), nn.ModuleList()
        for size in self.sides[1:]:
            inputs, outputs = widths[size // 2], widths[size]
            if size < side // 2:
                layers = _normalised(SpectralUpsampling(inputs, outputs), outputs)
            else:
                layers = [*_drawing_block(inputs, outputs), nn.Upsample(scale_factor=2)]
                self.word_layers.append(_WordLayer(text_width, inputs))
            layers.append(Residual(*_drawing_block(outputs, outputs)))
            if size == SELF_ATTENTION_SIDE:
                layers.append(_SelfAttention(outputs))
            self.stages.append(nn.Sequential(*layers))
        self.heads = nn.ModuleList(
            nn.Conv2d(count, channels, 1, bias=False) for count in widths.values()
        )
        for head in self.heads:
            nn.init.kaiming_normal_(head.weight)  # type: ignore[arg-type]

    def forward(self, prompt: Prompt) -> Drawing:
        words, sentence, mask = prompt.text
        maps, drawing = [self.stem(torch.cat([sentence, prompt.noise], 1))], Drawing()
        for index, stage in enumerate(self.stages, 2 - len(self.stages)):
            features = maps[-1]
            if index >= 0:
                context, attention = read_words(
                    features, self.word_layers[index](words, mask).to(features.dtype), mask
                )
                features = features + context
                drawing.attention.append(attention)
            maps.append(stage(features))
        drawing.images = [head(part).to(words.dtype).tanh() for head, part in zip(self.heads, maps)]
        return drawing


class _Trunk(nn.Module):
    def __init__(self, widths: dict[int, int], channels: int) -> None:
        super().__init__()
        self.entries = nn.ModuleList(
            nn.Sequential(*_judging_block(channels, count, 1)) for count in widths.values()
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *([_SelfAttention(count)] if size == SELF_ATTENTION_SIDE else []),
                Residual(*_judging_block(count, count)),
                *_judging_block(count, widths[size // 2]),
                HalvingPool(),
            )
            for size, count in widths.items()
            if size > 4
        )

    def forward(self, images: list[Tensor]) -> Tensor:
        *smaller, features = (
            enter(image.contiguous(memory_format=torch.channels_last))
            for enter, image in zip(self.entries, images, strict=True)
        )
        for block in reversed(self.blocks):
            features = block(features) + smaller.pop()
        # The minibatch standard deviation, as one more channel.
        deviation = (features.float().var(0, correction=0) + 1e-8).sqrt().mean().to(features.dtype)
        return torch.cat([features, deviation.expand(len(features), 1, 4, 4)], 1)


def discriminator(
    side: int, channels: int, width: int, text_width: int
) -> ConditionalDiscriminator:
    """For a list of batches of every size from 4 to `side`."""
    widths = _widths(side, width)
    top = widths[4]
    with_text = nn.Sequential(
        *_judging_block(top + 1 + text_width, top), nn.Conv2d(top, 1, 4, bias=False)
    )
    return ConditionalDiscriminator(
        _Trunk(widths, channels), nn.Conv2d(top + 1, 1, 4, bias=False), with_text
    )
