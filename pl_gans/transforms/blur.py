"""Random blur kernels, blurring by one kernel for each image, and unsharp masking."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.transforms.values import to_float

KERNEL_SIDE, LEAST_SIDE = 21, 7
# The shares of Gaussian and of generalised Gaussian kernels. The rest are plateaus.
GAUSSIAN, GENERALIZED = 0.7, 0.15


def uniform(count: int, limits: tuple[float, float]) -> Tensor:
    """`count` draws on the CPU."""
    return torch.empty(count, device="cpu").uniform_(*limits)


def chance(count: int, probability: float | Tensor) -> Tensor:
    """`count` Booleans on the CPU, each true with this probability."""
    return uniform(count, (0, 1)) < probability


def _offsets() -> tuple[Tensor, Tensor]:
    steps = torch.arange(KERNEL_SIDE, dtype=torch.float32) - KERNEL_SIDE // 2
    return steps[:, None], steps


def _windowed(values: Tensor, sides: Tensor) -> Tensor:
    down, across = _offsets()
    inside = torch.maximum(down.abs(), across.abs()) <= sides[:, None, None] // 2
    values = torch.where(inside, values, 0)
    return values / values.sum((1, 2), keepdim=True)


def sinc_kernels(sides: Tensor, cutoffs: Tensor) -> Tensor:
    """Ideal circular low-pass filters, which ring: N x 21 x 21, from N odd sides and cutoffs."""
    phases = cutoffs[:, None, None] * torch.hypot(*_offsets())
    return _windowed(torch.where(phases > 0, torch.special.bessel_j1(phases) / phases, 0.5), sides)


def bell_kernels(
    sides: Tensor, deviations: Tensor, angles: Tensor, powers: Tensor, plateau: Tensor
) -> Tensor:
    """exp(-q^power / 2), or 1 / (1 + q^power) where `plateau`: N x 21 x 21.

    q is the squared distance from the centre, in units of the N x 2 `deviations`, along axes that
    are turned by `angles`. The other arguments have N values.
    """
    down, across = _offsets()
    cosine, sine = angles.cos()[:, None, None], angles.sin()[:, None, None]
    turned = torch.stack([cosine * across + sine * down, cosine * down - sine * across], 1)
    distances = (turned / deviations[:, :, None, None]).square().sum(1) ** powers[:, None, None]
    values = torch.where(plateau[:, None, None], 1 / (1 + distances), (-distances / 2).exp())
    # Denormal numbers would slow a CPU many times over.
    return _windowed(torch.where(values > 1e-12, values, 0), sides)


def _random_sides(count: int) -> Tensor:
    return torch.randint(LEAST_SIDE // 2, KERNEL_SIDE // 2 + 1, (count,)) * 2 + 1


def random_blur_kernels(count: int, deviation: tuple[float, float], sinc: float = 0.1) -> Tensor:
    """Real-ESRGAN's mixture of kernels, on the CPU: `count` x 21 x 21.

    Args:
        count: How many.
        deviation: The range of the bell-shaped kernels' deviations, in pixels.
        sinc: The share of sinc kernels.
    """
    sides, shape = _random_sides(count), uniform(count, (0, 1))
    gaussian, plateau = shape < GAUSSIAN, shape >= GAUSSIAN + GENERALIZED
    isotropic = chance(count, torch.where(gaussian, 0.45 / GAUSSIAN, 0.12 / GENERALIZED))
    first, second = uniform(count, deviation), uniform(count, deviation)
    deviations = torch.stack([first, torch.where(isotropic, first, second)], 1)
    limits = torch.where(
        chance(count, 0.5), torch.where(plateau, 1, 0.5), torch.where(plateau, 2, 4)
    )
    powers = torch.where(gaussian, 1, 1 + (limits - 1) * uniform(count, (0, 1)))
    bells = bell_kernels(sides, deviations, uniform(count, (-math.pi, math.pi)), powers, plateau)

    lowest = torch.where(sides < 13, math.pi / 3, math.pi / 5)
    sincs = sinc_kernels(sides, lowest + (math.pi - lowest) * uniform(count, (0, 1)))
    return torch.where(chance(count, sinc)[:, None, None], sincs, bells)


def random_ringing_kernels(count: int, probability: float) -> Tensor:
    """On the CPU, `count` x 21 x 21: each a sinc with this probability, or else the identity."""
    sincs = sinc_kernels(_random_sides(count), uniform(count, (math.pi / 3, math.pi)))
    identity = (torch.hypot(*_offsets()) == 0).float()
    return torch.where(chance(count, probability)[:, None, None], sincs, identity)


def reflect(images: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """Pad by reflection. Unlike in `F.pad`, the border may be wider than the images."""
    if max(top, bottom) < images.shape[2] and max(left, right) < images.shape[3]:
        return F.pad(images, (left, right, top, bottom), "reflect")
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        length = images.shape[axis]
        period = max(1, 2 * length - 2)
        places = torch.arange(-before, length + after, device=images.device) % period
        images = images.index_select(axis, torch.minimum(places, period - places))
    return images


def blur(images: Tensor, kernels: Tensor) -> Tensor:
    """Filter N x C x H x W floats, each with its own kernel of odd sides. The borders reflect."""
    rows, columns = (side // 2 for side in kernels.shape[1:])
    padded = reflect(images, rows, rows, columns, columns)
    if images.device.type != "cpu":
        from kornia.filters import filter2d

        return filter2d(padded, kernels, padding="valid")
    # On a CPU a product of spectra is faster, at sizes that have no large prime factor.
    size = [-(-side // 32) * 32 for side in padded.shape[2:]]
    spectrum = torch.fft.rfft2(padded, size).mul_(torch.fft.rfft2(kernels[:, None], size).conj())
    return torch.fft.irfft2(spectrum, size)[:, :, : images.shape[2], : images.shape[3]]


def _wide_gaussian(images: Tensor) -> Tensor:
    """As kornia's `gaussian_blur2d`, but in the layout that is fastest on a CPU."""
    radius, deviation = 25, 8
    offsets = torch.arange(-radius, radius + 1, device=images.device, dtype=images.dtype)
    planes = reflect(images, *[radius] * 4).flatten(0, 1)[None]
    planes, count = planes.contiguous(memory_format=torch.channels_last), planes.shape[1]
    taps = (-offsets.square() / (2 * deviation**2)).softmax(0).repeat(count, 1, 1, 1)
    planes = F.conv2d(F.conv2d(planes, taps, groups=count), taps.mT, groups=count)
    return planes.contiguous().view(images.shape)


def sharpen(images: Tensor) -> Tensor:
    """Real-ESRGAN's unsharp mask, from uint8 or floats in [-1, 1] to such floats.

    It adds half of what a wide blur removes, except where that is below 10 levels of 255.
    """
    images = to_float(images).contiguous()
    detail = images - _wide_gaussian(images)
    edges = _wide_gaussian((detail.abs() > 10 / 127.5).to(images.dtype))
    return images.lerp((images + detail / 2).clamp_(-1, 1), edges)
