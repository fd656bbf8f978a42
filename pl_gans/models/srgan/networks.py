"""SRGAN's networks (Ledig et al., CVPR 2017, arXiv 1609.04802). Images are in [-1, 1]."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import Residual, prepare_convolutions


def _normalised(width: int) -> list[nn.Module]:
    return [nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)]


class Generator(nn.Module):
    """SRResNet: N x C x H x W, enlarged by the product of `factors`.

    Attributes:
        reach: No output depends on an input that is more pixels away than this.
    """

    def __init__(
        self, channels: int, width: int, blocks: int, factors: Sequence[int], tanh: bool, skip: bool
    ) -> None:
        super().__init__()
        self.tanh, self.skip, self.reach = tanh, skip, 2 * blocks + 10
        body = [
            Residual(*_normalised(width), nn.PReLU(), *_normalised(width)) for _ in range(blocks)
        ]
        self.layers = nn.Sequential(
            nn.Conv2d(channels, width, 9, padding=4),
            nn.PReLU(),
            Residual(*body, *_normalised(width)),
        )
        for factor in factors:
            widen = nn.Conv2d(width, width * factor**2, 3, padding=1)
            self.layers.extend([widen, nn.PixelShuffle(factor), nn.PReLU()])
        self.head = nn.Conv2d(width, channels, 9, padding=4)
        if skip:  # So that training starts from the bicubic enlargement itself.
            self.head.weight.data.zero_()
            self.head.bias.data.zero_()  # type: ignore[union-attr]
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        output = self.head(self.layers((images + 1) / 2)).to(images.dtype)
        output = output.tanh() if self.tanh else output
        if self.skip:
            return output + F.interpolate(images, output.shape[2:], mode="bicubic")
        return output


class Discriminator(nn.Module):
    """Images to N x 1 logits. With a `size` it has the paper's dense head; without, it pools."""

    def __init__(self, channels: int, width: int, size: Sequence[int] | None) -> None:
        super().__init__()
        self.layers, self.pools = nn.Sequential(), size is None
        for index in range(8):
            outputs = width << index // 2
            self.layers.append(nn.Conv2d(channels, outputs, 3, 1 + index % 2, 1))
            self.layers.extend(
                [*([nn.BatchNorm2d(outputs)] if index else []), nn.LeakyReLU(0.2, True)]
            )
            channels = outputs
        places = 1 if size is None else -(-size[0] // 16) * -(-size[1] // 16)
        self.head = nn.Sequential(
            nn.Linear(channels * places, 2 * channels),
            nn.LeakyReLU(0.2),
            nn.Linear(2 * channels, 1),
        )
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        if self.pools:  # The compact recipe's images are in [0, 1].
            return self.head(self.layers((images + 1) / 2).mean((2, 3)))
        return self.head(self.layers(images).permute(0, 2, 3, 1).flatten(1))
