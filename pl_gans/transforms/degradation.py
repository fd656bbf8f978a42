"""Real-ESRGAN's synthetic damage (Wang et al., ICCV Workshops 2021, arXiv 2107.10833).

Images are N x C x H x W floats in [0, 1], with one or three channels, unless a function says
otherwise. Settings are drawn on the CPU, so that nothing waits for the device.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.transforms.blur import (
    blur,
    chance,
    random_blur_kernels,
    random_ringing_kernels,
    uniform,
)
from pl_gans.transforms.values import to_float, upload

Degradation = Literal["bicubic", "second-order"]
Range = tuple[float, float]


def jpeg(images: Tensor, qualities: Tensor) -> Tensor:
    """Compress with 4:2:0 chroma. The N `qualities` stay on the CPU, where kornia checks them."""
    from kornia.enhance import jpeg_codec_differentiable

    colors = images.clamp(0, 1).expand(-1, 3, -1, -1).contiguous()
    result = jpeg_codec_differentiable(colors, qualities)
    return result if images.shape[1] == 3 else result.mean(1, keepdim=True)


def gaussian_noise(images: Tensor, deviations: Tensor, grey: Tensor) -> Tensor:
    """Add noise of N `deviations`. Where `grey`, all of an image's channels get the same."""
    return _with_noise(images, torch.randn_like(images), deviations, grey)


def poisson_noise(images: Tensor, gains: Tensor, grey: Tensor) -> Tensor:
    """Add shot noise, times N `gains`. Where `grey`, it is that of the luma.

    White stands for as many photons as the image has levels, raised to a power of two.
    """
    from kornia.color import rgb_to_grayscale

    luma = rgb_to_grayscale(images) if images.shape[1] == 3 else images
    levels = torch.where(grey.view(-1, 1, 1, 1), luma, images).mul_(255).round_().clamp_(0, 255)
    present = images.new_zeros(len(images), 256).scatter_(1, levels.flatten(1).long(), 1)
    photons = present.sum(1).log2().ceil().exp2().view(-1, 1, 1, 1)
    means = levels.mul_(photons / 255)
    return _with_noise(images, (torch.poisson(means) - means) / photons, gains, grey)


def _with_noise(images: Tensor, noise: Tensor, gains: Tensor, grey: Tensor) -> Tensor:
    noise = torch.where(grey.view(-1, 1, 1, 1), noise[:, :1], noise)
    return images.addcmul(noise, gains.view(-1, 1, 1, 1)).clamp_(0, 1)


def _resize_at_random(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Without antialiasing, since aliasing is part of the damage."""
    mode = ("area", "bilinear", "bicubic")[int(torch.randint(3, ()))]
    if images.shape[2:] == size:
        return images
    if mode == "area" and images.device.type != "cpu":
        return area_resize(images, size)
    return F.interpolate(images, size, mode=mode)


def area_resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """`F.interpolate(mode="area")` as two products, since MPS refuses its uneven windows."""

    def means(inputs: int, outputs: int) -> Tensor:
        starts, places = torch.arange(outputs)[:, None] * inputs, torch.arange(inputs) * outputs
        overlaps = (places + outputs > starts) & (places < starts + inputs)
        return upload(F.normalize(overlaps.to(images.dtype), p=1), images.device)

    return means(images.shape[2], size[0]) @ images @ means(images.shape[3], size[1]).T


@dataclass(frozen=True)
class DegradationPass:
    """One round of blur, resizing, noise and JPEG. Values are drawn uniformly from their ranges.

    Args:
        blur_probability: That of blurring the batch.
        blur_deviation: The kernels' deviations, in pixels.
        resize_odds: Those of enlarging the batch, of shrinking it and of keeping its size.
        resize_factor: The least factor in shrinking, and the greatest in enlarging.
        noise_deviation: That of Gaussian noise, in levels of 255.
        poisson_gain: The factor on Poisson noise, which half of the batches get instead.
        grey_probability: That of an image's channels all getting the same noise.
        jpeg_quality: From 1 to 100.
    """

    blur_probability: float = 1.0
    blur_deviation: Range = (0.2, 3.0)
    resize_odds: tuple[float, float, float] = (0.2, 0.7, 0.1)
    resize_factor: Range = (0.15, 1.5)
    noise_deviation: Range = (1, 30)
    poisson_gain: Range = (0.05, 3.0)
    grey_probability: float = 0.4
    jpeg_quality: Range = (30, 95)

    def distort(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        """Blur, resize to a random multiple of `size`, and add noise."""
        count, device = len(images), images.device
        if chance(1, self.blur_probability):
            images = blur(images, upload(random_blur_kernels(count, self.blur_deviation), device))

        least, most = self.resize_factor
        direction = int(torch.multinomial(torch.tensor(self.resize_odds, dtype=torch.float32), 1))
        factor = float(uniform(1, ((1, most), (least, 1), (1, 1))[direction]))
        height, width = (max(1, int(side * factor)) for side in size)
        images = _resize_at_random(images, (height, width))

        grey = upload(chance(count, self.grey_probability), device)
        if chance(1, 0.5):
            deviations = uniform(count, self.noise_deviation) / 255
            return gaussian_noise(images, upload(deviations, device), grey)
        return poisson_noise(images, upload(uniform(count, self.poisson_gain), device), grey)

    def compress(self, images: Tensor) -> Tensor:
        return jpeg(images, uniform(len(images), self.jpeg_quality))


@dataclass(frozen=True)
class SecondOrderDegradation:
    """Shrinks a batch through two rounds of blur, resizing, noise and JPEG, and adds ringing.

    A batch shares its resizes, its kinds of noise and the order of the last steps. All else is
    drawn for each image, from torch's global generators.

    Args:
        scale: How many times smaller the results are.
        first: The first round, which resizes relative to the input's size.
        second: The second round, which resizes relative to the result's size.
        ringing_probability: That of an image's last sinc filter.
    """

    scale: int = 4
    first: DegradationPass = DegradationPass()
    second: DegradationPass = DegradationPass(
        0.8, (0.2, 1.5), (0.3, 0.4, 0.3), (0.3, 1.2), (1, 25), (0.05, 2.5)
    )
    ringing_probability: float = 0.8

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """uint8 results for N x C x H x W images that are uint8, or floats in [-1, 1]."""
        if images.ndim != 4 or images.shape[1] not in (1, 3) or min(images.shape[2:]) < self.scale:
            raise InputError(
                f"Expected N x C x H x W images with 1 or 3 channels and sides of at least "
                f"{self.scale}, not {tuple(images.shape)}."
            )
        height, width = images.shape[2:]
        small = height // self.scale, width // self.scale

        def finish(images: Tensor) -> Tensor:
            kernels = random_ringing_kernels(len(images), self.ringing_probability)
            return blur(_resize_at_random(images, small), upload(kernels, images.device))

        with torch.autocast(images.device.type, enabled=False):
            images = (to_float(images).float() + 1) / 2
            images = self.first.compress(self.first.distort(images, (height, width)))
            images = self.second.distort(images, small)
            if chance(1, 0.5):
                images = self.second.compress(finish(images))
            else:
                images = finish(self.second.compress(images))
        return (images * 255).round_().clamp_(0, 255).to(torch.uint8)
