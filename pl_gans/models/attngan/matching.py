"""DAMSM's image side, its loss and its score (Xu et al., CVPR 2018, arXiv 1711.10485)."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import prepare_convolutions
from pl_gans.randomness import stream
from pl_gans.tasks.text_to_image import Text
from pl_gans.transforms import to_rgb

INCEPTION, SMALL = "inception_v3.tv_in1k", "small"
REGION_SHARPNESS, WORD_SHARPNESS, SCORE_SHARPNESS = 4, 5, 10
MISMATCHED_CAPTIONS = 99


class SmallBackbone(nn.Module):
    """Four halvings that are trained with the encoders, for images unlike ImageNet's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [3, max(1, width // 4), max(1, width // 2), width, width]
        self.stages = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2d(a, b, 4, 2, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU(True)
                )
                for a, b in pairwise(widths)
            )
        )
        prepare_convolutions(self)

    def forward(self, images: Tensor) -> list[Tensor]:
        regions = self.stages[:3](images)
        return [regions, self.stages[3](regions)]


class ImageEncoder(nn.Module):
    """Projects a backbone's two maps to N x R x `width` regions and an N x `width` summary.

    Without `channels`, it has a `SmallBackbone` of its own.
    """

    def __init__(self, channels: list[int] | None, width: int) -> None:
        super().__init__()
        self.backbone = SmallBackbone(width) if channels is None else None
        fine, coarse = channels or (width, width)
        self.regions, self.summary = nn.Linear(fine, width, bias=False), nn.Linear(coarse, width)
        for layer in (self.regions, self.summary):
            nn.init.uniform_(layer.weight, -0.1, 0.1)

    def forward(self, images: Tensor, pretrained: Any = None) -> tuple[Tensor, Tensor]:
        """`regions` keeps its map's shape: N x H x W x `width`."""
        fine, coarse = (self.backbone or pretrained)(to_rgb(images))
        return self.regions(fine.permute(0, 2, 3, 1)), self.summary(coarse.mean((2, 3)))


def attend(regions: Tensor, text: Text) -> Tensor:
    """Each word's weights over each image's regions: images x captions x T x R."""
    scores = torch.einsum("ire,cte->ictr", regions.flatten(1, 2), text.words)
    by_word = scores.masked_fill(~text.mask[:, :, None], -torch.inf).softmax(2)
    return (REGION_SHARPNESS * by_word).softmax(3)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Of each row of `first` with each of `second`."""
    return F.normalize(first, dim=1, eps=1e-8) @ F.normalize(second, dim=1, eps=1e-8).T


def matching_losses(
    regions: Tensor, summary: Tensor, text: Text, alike: Tensor
) -> dict[str, Tensor]:
    """The "words" and "sentence" terms, for all pairs at once. `alike` pairs are no negatives."""
    with torch.autocast(regions.device.type, enabled=False):
        regions, summary = regions.to(text.words), summary.to(text.words)
        contexts = torch.einsum("ictr,ire->icte", attend(regions, text), regions.flatten(1, 2))
        fits = WORD_SHARPNESS * F.cosine_similarity(contexts, text.words[None], 3)
        by_words = fits.masked_fill(~text.mask, -torch.inf).logsumexp(2)
        own = torch.arange(len(alike), device=alike.device)
        ignored = alike & (own[:, None] != own)

        def both_ways(scores: Tensor) -> Tensor:
            logits = (SCORE_SHARPNESS * scores).masked_fill(ignored, -torch.inf)
            return F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)

        return {
            "words": both_ways(by_words),
            "sentence": both_ways(cosines(summary, text.sentence)),
        }


def alike_pairs(tokens: Tensor, groups: Tensor) -> Tensor:
    """N x N: true where two items have the same words, or are of one group."""
    return (tokens[:, None] == tokens).all(2) | (groups[:, None] == groups)


def r_precision(
    summaries: Tensor, sentences: Tensor, tokens: Tensor, groups: Tensor
) -> tuple[float, float]:
    """The share of images whose own caption beats up to 99 mismatched ones, and that by chance."""
    hits, chances, random = [], [], stream(0, "mismatched")
    texts = tokens.unique(dim=0, return_inverse=True)[1]
    for index, summary in enumerate(summaries):
        others = ((texts != texts[index]) & (groups != groups[index])).nonzero()[:, 0].numpy()
        rivals = random.choice(others, min(MISMATCHED_CAPTIONS, len(others)), replace=False)
        scores = cosines(summary[None], sentences[[index, *rivals]])[0]
        hits.append(bool((scores[1:] < scores[0]).all()))
        chances.append(1 / len(scores))
    return sum(hits) / len(hits), sum(chances) / len(chances)
