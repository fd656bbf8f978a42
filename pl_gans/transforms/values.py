"""Conversions between uint8 images, floats in [-1, 1] and what pretrained networks read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pl_gans.transforms.geometry import ImageSize, resize

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def upload(values: Tensor, device: torch.device) -> Tensor:
    """A temporary of the CPU, on `device`. Only CUDA may copy it later; MPS would find it freed."""
    return values.to(device, non_blocking=device.type == "cuda")


def to_float(images: Tensor) -> Tensor:
    """uint8 to float32 in [-1, 1]. Floats pass unchanged."""
    return images if images.is_floating_point() else images.float().div_(127.5).sub_(1)


def to_uint8(images: Tensor) -> Tensor:
    """Floats in [-1, 1] to uint8, rounded and clamped. uint8 passes unchanged."""
    if images.dtype == torch.uint8:
        return images
    return (images.detach().float() + 1).mul_(127.5).round_().clamp_(0, 255).to(torch.uint8)


def to_rgb(images: Tensor) -> Tensor:
    """Floats in [-1, 1] with 1, 3 or 4 channels to 3: grey is repeated, RGBA laid on white."""
    if images.shape[1] == 4:
        return 1 + (images[:, :3] - 1) * (images[:, 3:] + 1) / 2
    return images.expand(-1, 3, -1, -1)


def to_display(images: Tensor) -> Tensor:
    """Any images as uint8 RGB. Of bands (floats, or other channel counts), the first three."""
    if images.dtype == torch.uint8 and images.shape[1] == 3:
        return images
    if images.is_floating_point() or images.shape[1] != 4:
        images = images[:, : 3 if images.shape[1] >= 3 else 1]
    return to_uint8(to_rgb(to_float(images)))


def inception_input(images: Tensor, size: ImageSize = 299) -> Tensor:
    """uint8 or [-1, 1] images as timm's Inception v3 reads them: RGB in [-1, 1]."""
    return resize(to_rgb(to_float(images)), size)


def imagenet_input(
    images: Tensor,
    size: ImageSize = 299,
    mode: str = "bilinear",
    mean: Sequence[float] = IMAGENET_MEAN,
    deviation: Sequence[float] = IMAGENET_DEVIATION,
) -> Tensor:
    """uint8 or [-1, 1] images as resized RGB, standardised by statistics given for [0, 1]."""
    return standardize(resize(to_rgb(to_float(images)), size, mode).clamp(-1, 1), mean, deviation)


def standardize(
    images: Tensor,
    mean: Sequence[float] = IMAGENET_MEAN,
    deviation: Sequence[float] = IMAGENET_DEVIATION,
) -> Tensor:
    """RGB floats near [-1, 1], standardised by statistics given for [0, 1]; channels-last."""
    planes = zip(((images + 1) / 2).unbind(1), mean, deviation)
    standard = [(plane - shift) / scale for plane, shift, scale in planes]
    return torch.stack(standard, 3).permute(0, 3, 1, 2)
