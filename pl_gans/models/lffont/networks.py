"""LF-Font's networks (Park et al., AAAI 2021, arXiv 2009.11042). Glyphs are N x 1 x H x W."""

import torch
from torch import Tensor, nn

from pl_gans.layers import InstanceNorm, prepare_convolutions
from pl_gans.models.shared.glyph_blocks import block, plain
from pl_gans.models.shared.glyph_networks import Decoder, Features, Head, trunk


class Encoder(nn.Module):
    """The features of pairs of a glyph and one of its components, in (0, 1)."""

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.trunk, self.head = trunk(width), Head(width)
        self.conditions = nn.Parameter(torch.zeros(components, 4 * width))
        prepare_convolutions(self)

    def forward(self, glyphs: Tensor, rows: Tensor, components: Tensor) -> Features:
        """Pair i is `glyphs[rows[i]]` with `components[i]`. The trunk sees each glyph once."""
        maps = self.trunk(glyphs).permute(0, 2, 3, 1).index_select(0, rows)
        maps = maps + self.conditions.index_select(0, components)[:, None, None].to(maps.dtype)
        return Features(*(part.sigmoid() for part in self.head(maps.permute(0, 3, 1, 2))))


class Factorization(nn.Module):
    """The sum over i of (w_i * style + b_i) * (v_i * component + c_i), for ... x `channels` maps.

    `weights` holds w and v, and `biases` b and c. They start so that equal inputs pass unchanged,
    since random factors would shock a decoder that has already been trained.
    """

    def __init__(self, channels: int, factors: int) -> None:
        super().__init__()
        weights, biases = torch.randn(2, factors, channels), torch.randn(2, factors, 1)
        weights, biases = 0.01 * weights, 0.01 * biases
        weights[:, :2] = torch.eye(2)[..., None]
        biases[:, :2] = 0.5 - 0.5 * torch.eye(2)[..., None]
        self.weights, self.biases = nn.Parameter(weights), nn.Parameter(biases)

    def forward(self, style: Tensor, component: Tensor) -> Tensor:
        # The factors are affine, so their sum is bilinear and none of them has to be built.
        first, second = torch.stack([self.weights, self.biases.expand_as(self.weights)], 1)
        (both, of_style), (of_component, constant) = (first[:, None] * second).sum(2)
        return (both * style + of_component) * component + (of_style * style + constant)

    def spread(self, variances: Tensor) -> Tensor:
        """The style factors' mean variance plus the component factors', from 2 x `channels`."""
        return (self.weights.square().mean(1) * variances).mean(1).sum()


class ContentDecoder(nn.Module):
    """Draws glyphs from their components' features and from the source font's glyphs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.content = nn.Sequential(
            plain(1, width, 3),
            *(
                block(width << level, 2 * width << level, InstanceNorm, "stride")
                for level in range(3)
            ),
            block(8 * width, 8 * width, InstanceNorm),
        )
        self.decoder = Decoder(width, mains=2, skips=1)
        prepare_convolutions(self.content)

    def forward(self, features: Features, sources: Tensor) -> Tensor:
        content = self.content(sources).permute(0, 2, 3, 1)
        return self.decoder(torch.cat([features.main.to(content.dtype), content], 3), features.skip)


class Factors(nn.Module):
    """A `Factorization` for each of the `Features`.

    Attributes:
        in_use: Whether the second phase has begun, so that the decoder expects their results.
    """

    in_use: Tensor

    def __init__(self, width: int, factors: int) -> None:
        super().__init__()
        self.main, self.skip = Factorization(8 * width, factors), Factorization(4 * width, factors)
        self.register_buffer("in_use", torch.tensor(False))

    def forward(self, style: Features, component: Features) -> Features:
        return Features(
            self.main(style.main, component.main), self.skip(style.skip, component.skip)
        )

    def consistency(self, features: Features, groups: Tensor) -> Tensor:
        """The variance of the style factors within a font, plus the others' within a component.

        Args:
            features: Of all episodes' pairs.
            groups: Episodes x 2 x pairs x pairs: each row averages the pairs of that pair's font,
                and of its component. Rows and columns of padding are 0.
        """
        # A pair's weight on the diagonal is one over its group's size, so each group counts once.
        shares = groups.diagonal(dim1=2, dim2=3)
        shares = shares / shares.sum(2, keepdim=True) / len(groups)
        terms = []
        for level, maps in zip((self.main, self.skip), features):
            rows = maps.reshape(len(groups), 1, groups.shape[2], -1)
            gaps = (rows - groups.to(rows.dtype) @ rows).unflatten(3, (-1, maps.shape[-1]))
            terms.append(level.spread((gaps.square().mean(3) * shares[..., None]).sum((0, 2))))
        return terms[0] + terms[1]


def averaged(features: Features, shares: Tensor) -> Features:
    """Means of all episodes' pairs, by episodes x targets x pairs `shares`, target by target."""
    episodes, _, pairs = shares.shape
    return Features(
        *(
            (shares.to(maps.dtype) @ maps.reshape(episodes, pairs, -1)).view(-1, *maps.shape[1:])
            for maps in features
        )
    )


def generator(width: int, components: int, factors: int) -> nn.ModuleDict:
    return nn.ModuleDict(
        {
            "encoder": Encoder(width, components),
            "factors": Factors(width, factors),
            "decoder": ContentDecoder(width),
        }
    )
