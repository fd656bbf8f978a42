"""How closely images match their targets. Each takes two uint8 N x C x H x W batches: N values."""

import torch
from torch import Tensor

from pl_gans.errors import InputError

# ITU-R BT.601 with studio range, which is what MATLAB's rgb2ycbcr and so the papers use.
_LUMA = (65.481, 128.553, 24.966)
_SSIM_WINDOW = 11


def psnr(output: Tensor, target: Tensor) -> Tensor:
    """Decibels over all channels, with a peak of 255; infinite for equal images."""
    return _psnr(*_floats(output, target, 0))


def ssim(output: Tensor, target: Tensor) -> Tensor:
    """Structural similarity with an 11 x 11 Gaussian window, averaged over the channels."""
    return _ssim(*_floats(output, target, 0))


def luma_psnr(output: Tensor, target: Tensor, border: int = 0) -> Tensor:
    """`psnr` as super-resolution papers give it: on luma, without `border` pixels on each side."""
    return _psnr(*map(_luma, _floats(output, target, border)))


def luma_ssim(output: Tensor, target: Tensor, border: int = 0) -> Tensor:
    """`ssim` on the same pixels as `luma_psnr`."""
    return _ssim(*map(_luma, _floats(output, target, border)))


def _floats(output: Tensor, target: Tensor, border: int) -> list[Tensor]:
    if (
        output.shape != target.shape
        or output.ndim != 4
        or {output.dtype, target.dtype} != {torch.uint8}
    ):
        raise InputError(
            f"Expected two uint8 batches of one shape, N x C x H x W, not {output.dtype} "
            f"{tuple(output.shape)} and {target.dtype} {tuple(target.shape)}."
        )
    height, width = output.shape[2:]
    if not 0 <= 2 * border < min(height, width):
        raise InputError(f"Cannot remove a border of {border} from {height}x{width} images.")
    return [
        images[:, :, border : height - border, border : width - border].float()
        for images in (output, target)
    ]


def _luma(images: Tensor) -> Tensor:
    if images.shape[1] == 1:  # The papers' scripts take a grey image as its own luma.
        return images
    planes = zip(_LUMA, images.split(1, 1))
    return torch.stack([weight / 255 * plane for weight, plane in planes]).sum(0) + 16


def _psnr(output: Tensor, target: Tensor) -> Tensor:
    from torchmetrics.functional.image import peak_signal_noise_ratio

    return peak_signal_noise_ratio(output, target, 255.0, reduction="none", dim=(1, 2, 3))


def _ssim(output: Tensor, target: Tensor) -> Tensor:
    from torchmetrics.functional.image import structural_similarity_index_measure

    if min(output.shape[2:]) < _SSIM_WINDOW:
        raise InputError(f"SSIM needs at least {_SSIM_WINDOW} pixels on each side.")
    with torch.autocast(output.device.type, enabled=False):
        _, local = structural_similarity_index_measure(
            output, target, data_range=255.0, return_full_image=True
        )
    # torchmetrics pads; the definition uses only windows that lie within the image.
    reach = _SSIM_WINDOW // 2
    return local[:, :, reach:-reach, reach:-reach].mean((1, 2, 3))
