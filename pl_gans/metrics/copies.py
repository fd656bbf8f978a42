"""Finds the samples that copy a training image, or its mirror image, or a crop of either.

Images are compared as thumbnails, by their pixels, so the result depends on no feature network.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_gans.metrics.images import Images
from pl_gans.transforms import resize, to_display

THUMBNAIL_SIDE = 32
# A copy is this much closer to one training image than to those that come next.
COPY_RATIO = 1 / 4
NEXT_NEAREST = 8
# Crops are first tried at up to this many places along each side, and then aligned exactly.
MOST_PLACES = 9
ALIGNED_BELOW = 0.95
_CHUNK = 1024


class Copies(NamedTuple):
    """For each sample: its nearest training image's number, the distance, and the verdict.

    A distance is the root mean square difference of two thumbnails, with pixels from 0 to 1.
    """

    nearest: Tensor
    distances: Tensor
    is_copy: Tensor


class CopyFinder:
    """Compares samples with the `uncropped` training images, of which training saw `size` crops."""

    def __init__(self, uncropped: Images, size: tuple[int, int]) -> None:
        self.uncropped, self.size = uncropped, size
        self._scale = min(1, THUMBNAIL_SIDE / (size[0] * size[1]) ** 0.5)
        self._thumbnails: Tensor | None = None

    def thumbnails(self, images: Tensor, size: tuple[int, ...] | None = None) -> Tensor:
        """uint8 RGB thumbnails of images that stand for `size`; by default that of a crop."""
        height, width = (max(1, round(side * self._scale)) for side in size or self.size)
        return resize(to_display(images.cpu()), (height, width))

    def find(self, fake: Images, thumbnails: Tensor) -> Copies:
        """Judge each of the `fake` images, whose `thumbnails` are given."""
        if self._thumbnails is None:
            self._thumbnails = self.uncropped.mapped(
                lambda part: self.thumbnails(part, part.shape[2:])
            ).whole()
        found = [self._nearest(part) for part in thumbnails.split(_CHUNK)]
        distances, numbers = map(torch.cat, zip(*found))
        usual, closest = distances[:, 1:].median(1).values, distances[:, 0].clone()
        for index in (closest <= ALIGNED_BELOW * usual).nonzero()[:, 0].tolist():
            original = self.uncropped.read(numbers[index, :1].numpy())
            sample = fake.read(np.array([index])) if original.shape[2:] != self.size else original
            closest[index] = self._aligned_distance(sample, thumbnails[index], original)
        return Copies(numbers[:, 0], closest, closest <= COPY_RATIO * usual)

    def _nearest(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The distances to the nearest few training images, and their numbers, in rising order."""
        assert self._thumbnails is not None
        height, width = samples.shape[2:]
        queries = torch.cat([samples, samples.flip(3)]).flatten(1) / 255
        rows, columns = (
            np.linspace(0, whole - part, min(MOST_PLACES, whole - part + 1)).round().astype(int)
            for whole, part in zip(self._thumbnails.shape[2:], (height, width))
        )
        distances, numbers = torch.empty(len(samples), 0), torch.empty(len(samples), 0).long()
        for start in range(0, len(self._thumbnails), _CHUNK):
            real = self._thumbnails[start : start + _CHUNK] / 255
            least = torch.full((len(queries), len(real)), torch.inf)
            for crop in (real[:, :, y : y + height, x : x + width] for y in rows for x in columns):
                least = least.minimum(torch.cdist(queries, crop.flatten(1)))
            distances = torch.cat([distances, torch.minimum(*least.chunk(2))], 1)
            numbers = torch.cat(
                [numbers, torch.arange(start, start + len(real)).expand(len(samples), -1)], 1
            )
            distances, order = distances.topk(
                min(1 + NEXT_NEAREST, distances.shape[1]), largest=False
            )
            numbers = numbers.gather(1, order)
        return distances / queries.shape[1] ** 0.5, numbers

    def _aligned_distance(self, sample: Tensor, thumbnail: Tensor, original: Tensor) -> Tensor:
        """To the best of the original's crops, at any pixel and either way round."""
        crops = [original, original.flip(3)]
        if original.shape[2:] != self.size:
            sample = resize(to_display(sample.cpu()), self.size)
            crops = [_best_crop(to_display(image), sample) for image in crops]
        errors = (self.thumbnails(torch.cat(crops)).float() - thumbnail) / 255
        return errors.square().mean((1, 2, 3)).sqrt().min()


def _best_crop(image: Tensor, sample: Tensor) -> Tensor:
    """The crop of 1 x C x H x W with the least squared error, by cross-correlation."""
    size, (height, width) = image.shape[2:], sample.shape[2:]

    def correlated(values: Tensor, kernel: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(values) * torch.fft.rfft2(kernel, size).conj()
        return torch.fft.irfft2(spectrum.sum((0, 1)), size)

    values, kernel = image.double(), sample.double()
    errors = correlated(values.square(), torch.ones_like(kernel)) - 2 * correlated(values, kernel)
    errors = errors[: size[0] - height + 1, : size[1] - width + 1]
    top, left = divmod(int(errors.argmin()), errors.shape[1])
    return image[:, :, top : top + height, left : left + width]
