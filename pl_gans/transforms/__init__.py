"""Batch transforms in plain PyTorch. They run on the images' device, with no loop over a batch."""

from pl_gans.transforms.adaptive import AdaptiveAugment
from pl_gans.transforms.blur import sharpen
from pl_gans.transforms.degradation import DegradationPass, SecondOrderDegradation
from pl_gans.transforms.diff_augment import DiffAugment
from pl_gans.transforms.geometry import (
    ImageSize,
    as_size,
    center_crop,
    limited_size,
    pyramid,
    random_crop,
    random_flip,
    random_resized_crop,
    random_turn,
    resize,
    resize_and_crop,
    shrink_with_border,
    together,
    whole_size,
)
from pl_gans.transforms.tiling import pad_to_multiple, spread_crops, tiled
from pl_gans.transforms.values import (
    imagenet_input,
    inception_input,
    standardize,
    to_display,
    to_float,
    to_rgb,
    to_uint8,
    upload,
)

__all__ = [
    "AdaptiveAugment",
    "DegradationPass",
    "DiffAugment",
    "ImageSize",
    "SecondOrderDegradation",
    "as_size",
    "center_crop",
    "imagenet_input",
    "inception_input",
    "limited_size",
    "pad_to_multiple",
    "pyramid",
    "random_crop",
    "random_flip",
    "random_resized_crop",
    "random_turn",
    "resize",
    "resize_and_crop",
    "sharpen",
    "shrink_with_border",
    "spread_crops",
    "standardize",
    "tiled",
    "to_display",
    "to_float",
    "to_rgb",
    "to_uint8",
    "together",
    "upload",
    "whole_size",
]
