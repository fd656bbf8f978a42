"""MX-Font's networks (Park et al., ICCV 2021, arXiv 2104.00887). Glyphs are N x 1 x H x W.

Features are channels-last and have the experts first: E x N x H x W x C.
"""

import torch
from torch import Tensor, nn

from pl_gans.layers import prepare_convolutions
from pl_gans.models.shared.glyph_networks import Decoder, Features, Head, trunk


class PerExpert(nn.Module):
    """A 1 x 1 convolution for each expert, in one product: E x ... x `inputs` to `outputs`."""

    def __init__(self, experts: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(experts, inputs, outputs) * (2 / inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(experts, 1, outputs))

    def forward(self, features: Tensor) -> Tensor:
        rows = torch.baddbmm(self.bias, features.flatten(1, -2), self.weight)
        return rows.unflatten(1, features.shape[1:-1])


class Encoder(nn.Module):
    """Glyphs to every expert's features, before they are split."""

    def __init__(self, width: int, experts: int) -> None:
        super().__init__()
        self.trunk = trunk(width)
        self.experts = nn.ModuleList(Head(width) for _ in range(experts))
        prepare_convolutions(self)

    def forward(self, glyphs: Tensor) -> Features:
        shared = self.trunk(glyphs)
        return Features(*map(torch.stack, zip(*(expert(shared) for expert in self.experts))))


class Split(nn.Module):
    """Takes the style or the content half of each level of features.

    It is linear, so means over glyphs or places are taken before it, where they cost less.
    """

    def __init__(self, width: int, experts: int) -> None:
        super().__init__()
        self.style, self.content = (
            nn.ModuleList(PerExpert(experts, size, size) for size in (8 * width, 4 * width))
            for _ in range(2)
        )

    def forward(self, styled: Features, shaped: Features) -> tuple[Features, Features]:
        """The style half of `styled`, and the content half of `shaped`."""
        return (
            Features(*(layer(maps) for layer, maps in zip(self.style, styled))),
            Features(*(layer(maps) for layer, maps in zip(self.content, shaped))),
        )

    def main_halves(self, main: Tensor) -> Tensor:
        """2 x E x N x H x W x C: the style and the content of main features."""
        return torch.stack([self.style[0](main), self.content[0](main)])


class MergingDecoder(nn.Module):
    """Merges each expert's style and content, and draws glyphs from all experts together."""

    def __init__(self, width: int, experts: int) -> None:
        super().__init__()
        self.merge = nn.ModuleList(
            PerExpert(experts, 2 * size, size) for size in (8 * width, 4 * width)
        )
        self.decoder = Decoder(width, experts, experts)

    def forward(self, style: Features, content: Features) -> Tensor:
        """One style may serve for all glyphs."""
        merged = (
            layer(torch.cat([first.expand_as(second), second], 4))
            for layer, first, second in zip(self.merge, style, content)
        )
        return self.decoder(*(maps.permute(1, 2, 3, 0, 4).flatten(3) for maps in merged))


def generator(width: int, experts: int) -> nn.ModuleDict:
    return nn.ModuleDict(
        {
            "encoder": Encoder(width, experts),
            "split": Split(width, experts),
            "decoder": MergingDecoder(width, experts),
        }
    )
