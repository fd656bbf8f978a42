"""Layers in plain PyTorch. They take N x C x H x W maps and are fastest channels-last."""

from pl_gans.layers.compiling import compile_network
from pl_gans.layers.folding import folded
from pl_gans.layers.gating import GatedLinearUnit, SkipLayerExcitation
from pl_gans.layers.noise import NoiseInjection, draw_noise, fixed_noise
from pl_gans.layers.spectral import (
    SpectralConvolution,
    SpectralLayer,
    SpectralProjection,
    SpectralUpsampling,
)

__all__ = [
    "GatedLinearUnit",
    "NoiseInjection",
    "SkipLayerExcitation",
    "SpectralConvolution",
    "SpectralLayer",
    "SpectralProjection",
    "SpectralUpsampling",
    "compile_network",
    "draw_noise",
    "fixed_noise",
    "folded",
]
