"""Layers in plain PyTorch. They take N x C x H x W maps and are fastest channels-last."""

from pl_gans.layers.blocks import (
    InstanceNorm,
    Norm,
    PatchDiscriminator,
    Residual,
    batch_norm,
    sample_norm,
)
from pl_gans.layers.compiling import compile_network
from pl_gans.layers.convolution import prepare_convolutions
from pl_gans.layers.folding import folded
from pl_gans.layers.gating import GatedLinearUnit, SkipLayerExcitation
from pl_gans.layers.noise import NoiseInjection, draw_noise, fixed_noise
from pl_gans.layers.pretrained import TimmBackbone, read_weights
from pl_gans.layers.spectral import (
    SpectralConvolution,
    SpectralLayer,
    SpectralProjection,
    SpectralUpsampling,
)
from pl_gans.layers.views import eval_view, with_fixed_statistics

__all__ = [
    "GatedLinearUnit",
    "InstanceNorm",
    "NoiseInjection",
    "Norm",
    "PatchDiscriminator",
    "Residual",
    "SkipLayerExcitation",
    "SpectralConvolution",
    "SpectralLayer",
    "SpectralProjection",
    "SpectralUpsampling",
    "TimmBackbone",
    "batch_norm",
    "compile_network",
    "draw_noise",
    "eval_view",
    "fixed_noise",
    "folded",
    "prepare_convolutions",
    "read_weights",
    "sample_norm",
    "with_fixed_statistics",
]
