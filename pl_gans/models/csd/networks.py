"""A slimmable EDSR and its contrastive loss (Wang et al., IJCAI 2021, arXiv 2105.11683)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import prepare_convolutions
from pl_gans.layers.convolution import convolve

DIV2K_MEAN = (0.4488, 0.4371, 0.4040)
STAGE_WEIGHTS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1)


class _Slimmable(nn.Conv2d):
    """A 3 x 3 convolution that uses only the leading slices of its weight and bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, features: Tensor, outputs: int) -> Tensor:  # type: ignore[override]
        assert self.bias is not None
        kernel = self.weight[:outputs, : features.shape[1]]
        return convolve(features, kernel, self.bias[:outputs], padding=(1, 1))


class SlimmableEDSR(nn.Module):
    """Enlarges images in [-1, 1] by the product of `factors`. Inside, they are in [0, 255].

    Attributes:
        width: The channels in use by default.
        reach: No output depends on an input that is more pixels away than this.
    """

    mean: Tensor

    def __init__(self, channels: int, width: int, blocks: int, factors: Sequence[int]) -> None:
        super().__init__()
        self.width, self.factors, self.reach = width, factors, 2 * blocks + 5
        mean = torch.tensor(DIV2K_MEAN)
        mean = (mean if channels == 3 else mean.mean()).view(-1, 1, 1)
        self.register_buffer("mean", 2 * mean - 1, persistent=False)
        self.head = _Slimmable(channels, width)
        self.firsts, self.seconds = (
            nn.ModuleList(_Slimmable(width, width) for _ in range(blocks)) for _ in range(2)
        )
        self.merge = _Slimmable(width, width)
        self.wideners = nn.ModuleList(_Slimmable(width, width * factor**2) for factor in factors)
        self.tail = _Slimmable(width, channels)
        prepare_convolutions(self)

    def forward(self, images: Tensor, width: int | None = None) -> Tensor:
        width = width or self.width
        features = start = self.head((images - self.mean) * 127.5, width)
        for first, second in zip(self.firsts, self.seconds):
            features = features.add(second(first(features, width).relu_(), width), alpha=0.1)
        features = self.merge(features, width) + start
        for widen, factor in zip(self.wideners, self.factors):
            features = F.pixel_shuffle(widen(features, width * factor**2), factor)
        return self.tail(features, images.shape[1]).to(images.dtype) / 127.5 + self.mean


class _SummedDistances(torch.autograd.Function):
    """The sum over negatives of the mean absolute difference from each to all of `anchors`.

    Autograd would keep one difference of the batch's size for each negative; this keeps none.
    """

    @staticmethod
    def forward(context: Any, anchors: Tensor, negatives: Tensor) -> Tensor:
        context.save_for_backward(anchors, negatives)
        return torch.stack([_distance(anchors, other) for other in negatives.split(1)]).sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        anchors, negatives = context.saved_tensors
        signs = torch.zeros_like(anchors)
        for other in negatives.split(1):
            signs += (anchors - other).sign_()
        return signs.mul_(gradient / anchors.numel()), None


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).abs().mean(dtype=torch.promote_types(first.dtype, torch.float32))


def contrastive_loss(
    student: Sequence[Tensor], teacher: Sequence[Tensor], negatives: Sequence[Tensor]
) -> Tensor:
    """From five VGG maps of each: the distance to the teacher over that to the negatives."""
    terms = [
        weight * _distance(anchors, positives) / (_SummedDistances.apply(anchors, others) + 1e-7)
        for weight, anchors, positives, others in zip(STAGE_WEIGHTS, student, teacher, negatives)
    ]
    return torch.stack(terms).sum()
