"""What differs between AttnGAN as published and its multi-scale variant."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.models.attngan import multiscale, networks
from pl_gans.tasks.text_to_image import Drawing, Prompt

Images = list[Tensor]


def as_fake(logits: Tensor, counted: Tensor | None = None) -> Tensor:
    """Binary cross-entropy against 0, over the `counted` logits. Negate them for that against 1."""
    losses = F.softplus(logits.to(torch.promote_types(logits.dtype, torch.float32)))
    return (
        losses.mean() if counted is None else (losses * counted).sum() / counted.sum().clamp(min=1)
    )


class Stacked:
    """The paper's: three sizes, each with a discriminator of its own."""

    width, matching_weight, betas = 32, 5, (0.5, 0.999)
    generator = networks.Generator
    judges_mismatched_fakes = False

    def discriminators(
        self, sides: list[int], channels: int, width: int, text_width: int
    ) -> list[nn.Module]:
        return [networks.discriminator(side, channels, 2 * width, text_width) for side in sides]

    def per_discriminator(self, images: Images) -> list[Images]:
        return [[image] for image in images]

    def mismatches(self, rows: Tensor) -> Tensor:
        """For the first of these rows, those whose captions serve as the wrong ones."""
        return rows[1:]

    def loss(self, real: list[Tensor], fake: list[Tensor], wrong: Tensor) -> Tensor:
        """From the logits of realism, of fit with the caption, and of fit with a `wrong` one."""
        misses = as_fake(fake[0]) + as_fake(fake[1]) + as_fake(real[2], wrong)
        return (as_fake(-real[0]) + as_fake(-real[1])) / 2 + misses / 3


class Multiscale:
    """All sizes from 4 px up, for one discriminator. Its methods are those of `Stacked`."""

    width, matching_weight, betas = 64, 2, (0.0, 0.999)
    judges_mismatched_fakes = True

    def generator(
        self, side: int, channels: int, width: int, text_width: int, blocks: int
    ) -> nn.Module:
        return multiscale.Generator(side, channels, width, text_width)

    def discriminators(
        self, sides: list[int], channels: int, width: int, text_width: int
    ) -> list[nn.Module]:
        return [multiscale.discriminator(sides[-1], channels, width, text_width)]

    def per_discriminator(self, images: Images) -> list[Images]:
        return [images]

    def mismatches(self, rows: Tensor) -> Tensor:
        return rows.roll(len(rows) // 2)

    def loss(self, real: list[Tensor], fake: list[Tensor], wrong: Tensor) -> Tensor:
        misses = as_fake(real[2], wrong) + as_fake(fake[1]) + as_fake(fake[2])
        return as_fake(-real[0]) + as_fake(fake[0]) + as_fake(-real[1]) + misses / 3


VARIANTS: dict[str, Stacked | Multiscale] = {"attngan": Stacked(), "multiscale": Multiscale()}


class OwnGenerator(nn.Module):
    """Gives a user's `network` the sentence vectors and the noise."""

    noise_size = networks.LATENT_SIZE

    def __init__(self, network: nn.Module, side: int) -> None:
        super().__init__()
        self.network, self.sides = network, [side]

    def forward(self, prompt: Prompt) -> Drawing:
        return Drawing([self.network(prompt.text.sentence, prompt.noise)])


class OwnDiscriminator(nn.Module):
    """Takes a user's `network`, with each image's own caption, for the logits of realism too."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Images, sentences: list[Tensor]) -> list[Tensor]:
        logits = [
            self.network(images[-1][: len(part)], part).reshape(len(part), -1).mean(1)
            for part in sentences
        ]
        return [logits[0], *logits]
