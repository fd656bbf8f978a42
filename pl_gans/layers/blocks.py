"""Norms, blocks and the patch discriminator that several families use."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers.convolution import prepare_convolutions

Norm = Callable[[int], nn.Module]


class BatchNorm(nn.BatchNorm2d):
    """Off the CPU it does not count its batches: that is an operation, and nothing reads it."""

    def forward(self, features: Tensor) -> Tensor:
        if features.device.type == "cpu" or self.momentum is None:
            return super().forward(features)
        statistics = self.running_mean, self.running_var
        return F.batch_norm(
            features, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps
        )


def batch_norm(channels: int) -> nn.Module:
    """With its scale drawn from N(1, 0.02^2), as DCGAN introduced."""
    norm = BatchNorm(channels)
    nn.init.normal_(norm.weight, 1, 0.02)
    return norm


def sample_norm(channels: int) -> nn.Module:
    """Normalises each sample as a whole, so that it can serve under a gradient penalty."""
    return nn.GroupNorm(1, channels)


class InstanceNorm(nn.Module):
    """`nn.InstanceNorm2d` without running statistics, for channels-last maps.

    It is one batch norm in which each image has channels of its own. On a CPU that is several
    times as fast as torch's instance norm, which transposes the map, or its group norm.
    """

    def __init__(self, channels: int, affine: bool = False) -> None:
        super().__init__()
        self.channels = channels
        self.weight = nn.Parameter(torch.ones(channels)) if affine else None
        self.bias = nn.Parameter(torch.zeros(channels)) if affine else None

    def forward(self, features: Tensor) -> Tensor:
        # Off the CPU torch's own takes fewer operations, unless it has to transpose the map.
        direct = features.device.type != "cpu" and features.is_contiguous()
        if torch.compiler.is_compiling() or direct:
            return F.instance_norm(features, weight=self.weight, bias=self.bias)
        count, channels, height, width = features.shape
        # Through a flat view, which gives the batch of one its usual stride. With another, torch's
        # CPU kernel can mistake the layout and return a wrong gradient.
        flat = features.permute(2, 3, 0, 1).reshape(-1)
        wide = flat.view(1, height, width, -1).permute(0, 3, 1, 2)
        weight, bias = (
            None if part is None else part.repeat(count) for part in (self.weight, self.bias)
        )
        wide = F.batch_norm(wide, None, None, weight, bias, training=True)
        if count == 1:
            return wide
        pixels = wide.permute(0, 2, 3, 1)
        images = pixels.reshape(height, width, count, channels).permute(2, 3, 0, 1)
        return images.contiguous(memory_format=torch.channels_last)


class Residual(nn.Sequential):
    """Adds the result of its layers to their input."""

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class PatchDiscriminator(nn.Module):
    """The PatchGAN, which gives a logit to each 70 x 70 patch (arXiv 1611.07004).

    At 256 px there are 30 x 30 of them. `bias` concerns the convolutions that a norm follows.
    """

    def __init__(self, channels: int, width: int, norm: Norm, bias: bool) -> None:
        super().__init__()
        layers = [nn.Conv2d(channels, width, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
        widths = [width << level for level in range(4)]
        for (inputs, outputs), stride in zip(pairwise(widths), (2, 2, 1)):
            convolution = nn.Conv2d(inputs, outputs, 4, stride, 1, bias=bias)
            layers += [convolution, norm(outputs), nn.LeakyReLU(0.2, inplace=True)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 1))
        prepare_convolutions(self, 0.02)

    def forward(self, *images: Tensor) -> Tensor:
        """Several images are judged together, with their channels joined in the order given."""
        return self.layers(torch.cat(images, 1) if images[1:] else images[0])
