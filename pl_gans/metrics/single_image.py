"""Scores of samples from a model of one image (arXiv 1905.01164). Images are uint8."""

from statistics import fmean

import torch
from torch import Tensor, nn

from pl_gans.layers import read_weights
from pl_gans.metrics.frechet import frechet_distance
from pl_gans.transforms import to_float, to_rgb

_LAYERS = ("Conv2d_1a_3x3", "Conv2d_2a_3x3", "Conv2d_2b_3x3")


class SIFID(nn.Module):
    """The mean Fréchet distance between one image and each sample, over positions.

    The features are the 64 channels of the third convolution of torchvision's ImageNet
    Inception v3, from images in [-1, 1] at their own size.

    Args:
        weights: A safetensors file of that network. By default it is downloaded from the hub.
    """

    def __init__(self, weights: str | None = None) -> None:
        from torchvision.models.inception import BasicConv2d

        super().__init__()
        state = read_weights("inception_v3.tv_in1k", weights, "sifid_weights", _LAYERS)
        for name, (inputs, outputs, stride, padding) in zip(
            _LAYERS, ((3, 32, 2, 0), (32, 32, 1, 0), (32, 64, 1, 1))
        ):
            self.add_module(
                name, BasicConv2d(inputs, outputs, kernel_size=3, stride=stride, padding=padding)
            )
        self.load_state_dict(state)
        self.eval().requires_grad_(False)

    @torch.no_grad()
    def forward(self, image: Tensor, samples: Tensor) -> float:
        """`image` is 1 x C x H x W, and `samples` N x C x H' x W'."""
        real = self._positions(image)
        return fmean(frechet_distance(real, self._positions(one)) for one in samples.split(1))

    def _positions(self, image: Tensor) -> Tensor:
        features = to_rgb(to_float(image)).to(next(self.parameters()))
        with torch.autocast(features.device.type, enabled=False):
            for layer in self.children():
                features = layer(features)
        return features[0].flatten(1).T.cpu()


def pixel_diversity(image: Tensor, samples: Tensor) -> Tensor:
    """The mean deviation of a pixel's intensity over the samples, over that within the image."""
    spread = image.float().mean(1).std().clamp(min=1e-6)
    return samples.float().mean(1).std(0).mean() / spread
