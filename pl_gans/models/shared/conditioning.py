"""The layers that tell a generator and a discriminator an image's class.

Labels are N x classes one-hot floats, so that a walk can blend two classes.
"""

from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.layers import SpectralConvolution


class EmbeddingGenerator(nn.Module):
    """Adds a learned embedding of the label to each latent, before `network` takes it.

    The embedding starts at 0, so that the classes grow out of an unconditional model. With a strong
    one from the start, a small set collapses to one image a class.
    """

    def __init__(self, network: nn.Module, classes: int, latent_size: int) -> None:
        super().__init__()
        self.network = network
        self.embedding = nn.Parameter(torch.zeros(classes, latent_size))

    def forward(self, latents: Tensor, labels: Tensor, **options: Any) -> Any:
        return self.network(latents + labels @ self.embedding, **options)


class LabelProjection(nn.Module):
    """The projection term (Miyato and Koyama, ICLR 2018, arXiv 1802.05637): N x 1 x 1 x 1.

    It is the inner product of a discriminator's pooled map with an embedding of the label, which
    is spectrally normalised if `normalized`.
    """

    # What a normalised 4 x 4 kernel, such as those that give the other logits, gains at most over
    # the mean of its window.
    GAIN = 4

    def __init__(self, channels: int, classes: int, normalized: bool = True) -> None:
        super().__init__()
        embedding = SpectralConvolution(channels, classes, 1)
        self.embedding = embedding if normalized else embedding.unnormalized()

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        by_class = self.embedding(features.mean((2, 3), keepdim=True))
        return (by_class * labels[:, :, None, None]).sum(1, keepdim=True) * self.GAIN

    def added_to(self, layers: nn.Sequential, features: Tensor, labels: Tensor) -> Tensor:
        """The logits that `layers` give, plus the term for the map that their last one reads."""
        *body, head = layers
        for layer in body:
            features = layer(features)
        return head(features) + self(features, labels)
