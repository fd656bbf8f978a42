"""DiffAugment (Zhao et al., NeurIPS 2020, arXiv 2006.10738)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import require_choice
from pl_gans.transforms.geometry import crop_at


def _color(images: Tensor) -> Tensor:
    """Brightness, saturation and contrast in turn, as one affine map. Alpha is left alone."""
    brightness, saturation, contrast = torch.rand(3, len(images), 1, 1, 1, device=images.device)
    saturation, contrast = 2 * saturation, contrast + 0.5
    color = images[:, :3] if images.shape[1] == 4 else images
    grey = color.mean(1, keepdim=True)
    offset = (1 - contrast) * grey.mean((2, 3), keepdim=True) + brightness - 0.5
    color = color * (contrast * saturation) + (grey * (contrast * (1 - saturation)) + offset)
    return torch.cat([color, images[:, 3:]], 1) if images.shape[1] == 4 else color


def _translation(images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    rows, columns = (height + 4) // 8, (width + 4) // 8
    top = torch.randint(2 * rows + 1, (count,), device=images.device)
    left = torch.randint(2 * columns + 1, (count,), device=images.device)
    return crop_at(F.pad(images, (columns, columns, rows, rows)), top, left, (height, width))


def _cutout(images: Tensor) -> Tensor:
    def covered(side: int) -> Tensor:
        extent = (side + 1) // 2
        centre = torch.randint(side + 1 - extent % 2, (len(images), 1), device=images.device)
        offsets = torch.arange(side, device=images.device) - centre + extent // 2
        return (offsets >= 0) & (offsets < extent)

    box = covered(images.shape[2])[:, None, :, None] & covered(images.shape[3])[:, None, None]
    return images * ~box


_OPERATIONS = {"color": _color, "translation": _translation, "cutout": _cutout}


class DiffAugment(nn.Module):
    """Differentiable, unclamped augmentation of float N x C x H x W batches, drawn per sample.

    Args:
        operations: Any of "color", "translation" and "cutout", applied in the order given.
    """

    def __init__(self, operations: Sequence[str] = ("color", "translation")) -> None:
        super().__init__()
        for name in operations:
            require_choice("Each DiffAugment operation", name, _OPERATIONS)
        self.operations = tuple(operations)

    def forward(self, images: Tensor) -> Tensor:
        for name in self.operations:
            images = _OPERATIONS[name](images)
        return images
