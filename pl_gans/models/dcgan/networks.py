"""DCGAN's networks (Radford et al., ICLR 2016, arXiv 1511.06434), with a stage per doubling."""

from itertools import pairwise

from torch import Tensor, nn

from pl_gans.layers import Norm, batch_norm, prepare_convolutions
from pl_gans.models.shared.conditioning import LabelProjection

Size = tuple[int, int]


def stage_count(size: Size) -> int:
    """The doublings from a first map whose shorter side is 4 to 7."""
    return max(1, min(size).bit_length() - 3)


def _plan(size: Size, width: int) -> tuple[list[int], Size]:
    """The channels from the largest map to the smallest, and the size of that one."""
    stages = stage_count(size)
    widths = [width << min(stage, 4) for stage in range(stages)]
    return widths, (size[0] >> stages, size[1] >> stages)


class Generator(nn.Module):
    """N x `latent_size` to N x `channels` x H x W in [-1, 1]."""

    def __init__(self, size: Size, channels: int, width: int, latent_size: int) -> None:
        super().__init__()
        widths, smallest = _plan(size, width)
        self.layers = nn.Sequential(
            nn.ConvTranspose2d(latent_size, widths[-1], smallest, bias=False)
        )
        for inputs, outputs in pairwise([*reversed(widths), channels]):
            double = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
            self.layers.extend([batch_norm(inputs), nn.ReLU(inplace=True), double])
        prepare_convolutions(self, 0.02)

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(latents[:, :, None, None]).tanh()


class Discriminator(nn.Module):
    """N x `channels` x H x W to N x 1 logits. With `classes`, it also takes their labels."""

    def __init__(self, size: Size, channels: int, width: int, norm: Norm, classes: int = 0) -> None:
        super().__init__()
        widths, smallest = _plan(size, width)
        self.layers = nn.Sequential()
        for stage, (inputs, outputs) in enumerate(pairwise([channels, *widths])):
            self.layers.append(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False))
            self.layers.extend([*([norm(outputs)] if stage else []), nn.LeakyReLU(0.2, True)])
        self.layers.append(nn.Conv2d(widths[-1], 1, smallest, bias=False))
        prepare_convolutions(self, 0.02)
        if classes:
            self.label_projection = LabelProjection(widths[-1], classes, normalized=False)

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        if labels is None:
            return self.layers(images).flatten(1)
        return self.label_projection.added_to(self.layers, images, labels).flatten(1)
