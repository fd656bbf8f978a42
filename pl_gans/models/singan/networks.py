"""SinGAN's pyramid (Rott Shaham et al., ICCV 2019, arXiv 1905.01164). Level 0 is the coarsest."""

import copy
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import batch_norm, prepare_convolutions
from pl_gans.tasks.single_image import Size, rescale

MOST_LEVELS = 64


def level_sizes(size: Size, original: Size, smallest: int, ratio: float) -> list[Size]:
    """From a shorter side of `smallest` up to `size`, in even steps of about 1 / `ratio`."""
    if min(size) <= smallest:
        raise InputError(
            f"The image is {size[0]}x{size[1]}, but both sides must exceed min_size={smallest}."
        )
    whole, skipped = (
        math.ceil(math.log(share, ratio) - 1e-9)
        for share in (smallest / min(original), max(size) / max(original))
    )
    if (top := whole + 1 - skipped) >= MOST_LEVELS:
        raise InputError(f"ratio={ratio} gives {top + 1} levels. The limit is {MOST_LEVELS}.")
    factors = [(smallest / min(size)) ** (1 - level / top) for level in range(top + 1)]
    # Without the margin, rounding error could turn 25 into 26.
    return [(math.ceil(size[0] * f - 1e-6), math.ceil(size[1] * f - 1e-6)) for f in factors]


class PatchNetwork(nn.Module):
    """Five unpadded 3 x 3 convolutions: the output is 10 pixels smaller."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for count in (inputs, width, width, width):
            self.layers.extend(
                [nn.Conv2d(count, width, 3), batch_norm(width), nn.LeakyReLU(0.2, True)]
            )
        self.layers.append(nn.Conv2d(width, outputs, 3))
        for layer in self.layers[::3]:
            nn.init.normal_(layer.get_parameter("weight"), 0, 0.02)
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.contiguous(memory_format=torch.channels_last))


def patch_networks(
    inputs: int, outputs: int, width: int, count: int, own: nn.Module | None = None
) -> nn.ModuleList:
    """One for each level: copies of `own`, or ours, whose width doubles after every four, twice."""
    widths = (width << min(level // 4, 2) for level in range(count))
    return nn.ModuleList(
        copy.deepcopy(own) or PatchNetwork(inputs, outputs, width) for width in widths
    )


class Generator(nn.Module):
    """All levels, and what they need besides their weights.

    Attributes:
        amplitudes: Each level's factor on its noise.
        anchor: The noise at level 0 from which, with no more noise, the training image is drawn.
        image: The training image, 1 x C x H x W in [-1, 1].
        begun: How many levels have had training.
    """

    amplitudes: Tensor
    anchor: Tensor
    image: Tensor
    begun: Tensor

    def __init__(
        self, channels: int, sizes: Sequence[Size], width: int, own: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.channels, self.sizes, self.padding = channels, sizes, 0 if own else 5
        self.levels = patch_networks(channels, channels, width, len(sizes), own)
        self.register_buffer("amplitudes", torch.ones(len(sizes)))
        self.register_buffer("anchor", torch.randn(1, 1, *sizes[0]))
        self.register_buffer("image", torch.zeros(1, channels, *sizes[-1]))
        self.register_buffer("begun", torch.ones((), dtype=torch.long))

    def noise_shape(self, level: int, size: Size) -> tuple[int, ...]:
        """At level 0, one plane serves all channels."""
        return 1, self.channels if level else 1, *size

    def draw_noise(self, level: int) -> Tensor:
        return torch.randn(
            self.noise_shape(level, self.sizes[level]),
            device=self.image.device,
            dtype=self.image.dtype,
        )

    def fixed_noise(self, level: int) -> Tensor:
        """That of the reconstruction."""
        return self.image.new_zeros(1, 1, *self.sizes[level]) if level else self.anchor

    def blank(self) -> Tensor:
        """What level 0 starts from."""
        return self.image.new_zeros(1, self.channels, *self.sizes[0])

    def refine(self, level: int, base: Tensor, noise: Tensor) -> Tensor:
        """`base`, of this level's size, plus the detail that the level adds to it."""
        noisy = F.pad(base + self.amplitudes[level] * noise, [self.padding] * 4)
        return base + self.levels[level](noisy).to(base.dtype).tanh()

    def forward(self, image: Tensor, noises: Sequence[Tensor], first: int = 0) -> Tensor:
        """`image` after one level for each noise, from level `first`. The noises set the sizes."""
        for level, noise in enumerate(noises, first):
            image = self.refine(level, rescale(image, (noise.shape[2], noise.shape[3])), noise)
        return image
