"""The projected discriminator (Sauer et al., NeurIPS 2021, arXiv 2111.01007).

A frozen backbone gives maps from fine to coarse, a `Projection` mixes them, and a `Discriminator`,
the only trained part, judges the mixed maps. Or there is no mixing, and each of the discriminator's
heads learns a projection of its own, as in StyleGAN-T (Sauer et al., ICML 2023, arXiv 2301.09515).
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import SpectralConvolution, TimmBackbone, batch_norm, prepare_convolutions
from pl_gans.models.fastgan.networks import size_at
from pl_gans.models.shared.conditioning import LabelProjection

# Maps with a shorter side than this say too little about where things are to repay their cost.
LEAST_SIDE = 6
# A head halves its map until the shorter side is at most this.
JUDGED_SIDE = 8
# The channels of a head's last map, in multiples of the width.
HEAD_WIDTH = 8


def backbone_input(size: tuple[int, int], side: int | None) -> tuple[int, int]:
    """`size` with a shorter side of `side`, or else enlarged by half, but not beyond 224."""
    short = min(size)
    return size_at(size, side or max(short, min(224, short * 3 // 2)))


def choose_stages(name: str, size: tuple[int, int]) -> dict[int, torch.Size]:
    """Up to four of a timm model's stages from stride 4 on, with their maps' shapes."""
    blank = TimmBackbone(name, size, pretrained=False)
    with torch.no_grad():
        maps = blank(torch.zeros(1, 3, *size))
    features = blank.network.feature_info
    usable = [
        (index, part.shape[1:])
        for index, stride, part in zip(features.out_indices, features.reduction(), maps)
        if stride >= 4 and min(part.shape[2:]) >= LEAST_SIDE
    ]
    if not usable:
        raise InputError(f"The maps of {name} are too small at this size. Raise backbone_size.")
    return dict(usable[-4:])


class Projection(nn.Module):
    """Random, frozen mixing of each map's channels, and then of coarser maps into finer ones.

    Attributes:
        shapes: The (channels, height, width) of its results, whose sides are twice the inputs'.
    """

    def __init__(self, shapes: Sequence[Sequence[int]], width: int) -> None:
        super().__init__()
        wide = [width << level for level in range(len(shapes))]
        narrow = [width, *wide[:-1]]
        self.shapes = [(count, 2 * shape[1], 2 * shape[2]) for count, shape in zip(narrow, shapes)]
        self.within = nn.ModuleList(nn.Conv2d(a[0], b, 1) for a, b in zip(shapes, wide))
        self.across = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in zip(wide, narrow))
        prepare_convolutions(self.requires_grad_(False))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        results: list[Tensor] = []
        for level, features in reversed(list(enumerate(maps))):
            mixed = self.within[level](features)
            if results:
                mixed = mixed + _resized(results[0], mixed.shape[2:])
            # The 1 x 1 convolution commutes with the enlargement, and is cheaper before it.
            results.insert(0, _resized(self.across[level](mixed), self.shapes[level][1:]))
        return results


def _resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if maps.shape[2:] == size else F.interpolate(maps, size, mode="bilinear")


def _halvings(shape: Sequence[int]) -> int:
    return (min(shape[1:]) // (JUDGED_SIDE + 1)).bit_length()


def _block(inputs: int, outputs: int, *geometry: int) -> list[nn.Module]:
    convolution = SpectralConvolution(inputs, outputs, *geometry)
    return [convolution, batch_norm(outputs), nn.LeakyReLU(0.2, inplace=True)]


def widening_head(shape: Sequence[int], width: int) -> nn.Sequential:
    """The paper's head, for one of a `Projection`'s maps."""
    inputs, layers = shape[0], nn.Sequential()
    for remaining in reversed(range(max(1, _halvings(shape)))):
        outputs = HEAD_WIDTH * width >> min(remaining, 3)
        layers.extend(_block(inputs, outputs, 4, 2, 1))
        inputs = outputs
    return layers.append(SpectralConvolution(inputs, 1, 4))


def projecting_head(shape: Sequence[int], channels: int) -> nn.Sequential:
    """A head for one of the backbone's own maps, which a 1 x 1 convolution brings to `channels`."""
    layers = nn.Sequential(*_block(shape[0], channels, 1))
    for _ in range(_halvings(shape)):
        layers.extend(_block(channels, channels, 4, 2, 1))
    return layers.append(SpectralConvolution(channels, 1, 3))


class Discriminator(nn.Module):
    """One of the `heads` for each map. It returns all their logits, N x K.

    With `classes`, it also takes their labels.
    """

    def __init__(self, heads: Sequence[Any], classes: int = 0) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)
        if classes:
            terms = (LabelProjection(head[-1].weight.shape[-1], classes) for head in heads)
            self.label_projections: Any = nn.ModuleList(terms)

    def forward(self, maps: Sequence[Tensor], labels: Tensor | None = None) -> Tensor:
        if labels is None:
            logits = [head(part) for head, part in zip(self.heads, maps)]
        else:
            parts = zip(self.label_projections, self.heads, maps)
            logits = [term.added_to(head, part, labels) for term, head, part in parts]
        return torch.cat([part.flatten(1) for part in logits], 1)
