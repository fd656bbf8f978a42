"""Takes a map of classes through the same augmentation as its image, without blending classes."""

from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.transforms.geometry import together


@torch.no_grad()
def with_label_map(transform: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Both N x C x H x W in [0, 1]. Kornia moves the labels and leaves their values alone.

    Of any other module nothing is known, so each of its results is set to the nearest class.
    """
    from kornia import augmentation

    steps: list[Any] = list(transform) if isinstance(transform, nn.Sequential) else [transform]
    if all(isinstance(step, augmentation.AugmentationBase2D) for step in steps) and not getattr(
        transform, "random_apply", False
    ):
        both = augmentation.AugmentationSequential(*steps, data_keys=["input", "mask"])
        images, labels = both(images, labels)
        return images, labels
    images, moved = together(transform, images, labels)
    classes, pixels = (part.permute(0, 2, 3, 1).flatten(0, 2) for part in (labels, moved))
    classes = classes.unique(dim=0)
    nearest = torch.cat([torch.cdist(part, classes).argmin(1) for part in pixels.split(1 << 14)])
    return images, classes[nearest].view_as(moved.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
