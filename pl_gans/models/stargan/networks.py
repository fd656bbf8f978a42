"""StarGAN's networks (Choi et al., CVPR 2018, arXiv 1711.09020)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pl_gans.layers import InstanceNorm, Residual, prepare_convolutions


def _normalised(
    convolution: nn.Conv2d | nn.ConvTranspose2d, activate: bool = True
) -> list[nn.Module]:
    norm = InstanceNorm(convolution.out_channels, affine=True)
    return [convolution, norm, nn.ReLU(inplace=True)] if activate else [convolution, norm]


class Generator(nn.Module):
    """Images whose sides are multiples of 4, and N x `labels` targets, to images in [-1, 1]."""

    def __init__(self, channels: int, labels: int, width: int, blocks: int) -> None:
        super().__init__()
        wide = 4 * width
        # Only zero padding lets the label through: instance norm removes what is constant.
        layers = _normalised(nn.Conv2d(channels + labels, width, 7, 1, 3, bias=False))
        for count in (width, 2 * width):
            layers += _normalised(nn.Conv2d(count, 2 * count, 4, 2, 1, bias=False))
        for _ in range(blocks):
            first, second = (nn.Conv2d(wide, wide, 3, 1, 1, bias=False) for _ in range(2))
            layers.append(Residual(*_normalised(first), *_normalised(second, activate=False)))
        for count in (2 * width, width):
            layers += _normalised(nn.ConvTranspose2d(2 * count, count, 4, 2, 1, bias=False))
        head = nn.Conv2d(width, channels, 7, 1, 3, bias=False)
        self.layers = nn.Sequential(*layers, head, nn.Tanh())
        prepare_convolutions(self)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        planes = labels.to(images.dtype)[:, :, None, None].expand(-1, -1, *images.shape[2:])
        return self.layers(torch.cat([images, planes], 1))


class Discriminator(nn.Module):
    """Images of `size` to a map of scores, and to N x `labels` logits."""

    def __init__(
        self, size: tuple[int, int], channels: int, labels: int, width: int, depth: int
    ) -> None:
        super().__init__()
        widths = [channels, *(width << level for level in range(depth))]
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.layers.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.01, True)])
        self.score = nn.Conv2d(widths[-1], 1, 3, 1, 1, bias=False)
        self.classify = nn.Conv2d(
            widths[-1], labels, (size[0] >> depth, size[1] >> depth), bias=False
        )
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.layers(images)
        return self.score(features), self.classify(features).flatten(1)
