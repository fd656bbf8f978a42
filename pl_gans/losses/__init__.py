"""Losses and penalties in plain PyTorch."""

from pl_gans.losses.adversarial import (
    AdversarialLoss,
    adversarial_loss,
    hinge,
    hinge_discriminator,
    least_squares_discriminator,
    least_squares_generator,
    non_saturating_discriminator,
    non_saturating_generator,
    relativistic_discriminator,
    relativistic_generator,
    wasserstein_discriminator,
    wasserstein_generator,
)
from pl_gans.losses.patches import chamfer_distance
from pl_gans.losses.penalties import (
    gradient_penalty,
    kl_divergence,
    named_penalty,
    r1_penalty,
    r1_r2_penalty,
    r2_penalty,
)
from pl_gans.losses.perceptual import LPIPS, VGGFeatures

__all__ = [
    "LPIPS",
    "AdversarialLoss",
    "VGGFeatures",
    "adversarial_loss",
    "chamfer_distance",
    "gradient_penalty",
    "hinge",
    "hinge_discriminator",
    "kl_divergence",
    "least_squares_discriminator",
    "least_squares_generator",
    "named_penalty",
    "non_saturating_discriminator",
    "non_saturating_generator",
    "r1_penalty",
    "r1_r2_penalty",
    "r2_penalty",
    "relativistic_discriminator",
    "relativistic_generator",
    "wasserstein_discriminator",
    "wasserstein_generator",
]
