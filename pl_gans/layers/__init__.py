"""Layers in plain PyTorch. They take N x C x H x W maps and are fastest channels-last."""

from pl_gans.layers.blocks import (
    InstanceNorm,
    Norm,
    PatchDiscriminator,
    Residual,
    batch_norm,
    sample_norm,
)
from pl_gans.layers.compiling import compile_network, uncompile_network
from pl_gans.layers.convolution import prepare_convolutions
from pl_gans.layers.folding import folded
from pl_gans.layers.gating import GatedLinearUnit, SkipLayerExcitation
from pl_gans.layers.noise import NoiseInjection, draw_noise, fixed_noise
from pl_gans.layers.pooling import HalvingPool
from pl_gans.layers.pretrained import TimmBackbone, create_timm_model, read_weights
from pl_gans.layers.shared_norms import SharedNorms
from pl_gans.layers.spectral import (
    SpectralConvolution,
    SpectralLayer,
    SpectralProjection,
    SpectralUpsampling,
)
from pl_gans.layers.views import (
    Dropout,
    eval_view,
    shapes_only,
    with_fixed_statistics,
    with_training_behaviour,
)

__all__ = [
    "Dropout",
    "GatedLinearUnit",
    "HalvingPool",
    "InstanceNorm",
    "NoiseInjection",
    "Norm",
    "PatchDiscriminator",
    "Residual",
    "SharedNorms",
    "SkipLayerExcitation",
    "SpectralConvolution",
    "SpectralLayer",
    "SpectralProjection",
    "SpectralUpsampling",
    "TimmBackbone",
    "batch_norm",
    "compile_network",
    "create_timm_model",
    "draw_noise",
    "eval_view",
    "fixed_noise",
    "folded",
    "prepare_convolutions",
    "read_weights",
    "sample_norm",
    "shapes_only",
    "uncompile_network",
    "with_fixed_statistics",
    "with_training_behaviour",
]
