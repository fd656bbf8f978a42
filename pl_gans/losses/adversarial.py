"""Adversarial losses. Each takes raw logits of any shape and returns a float32 scalar.

Generator losses share the signature `(fake, real=None)`. Only the relativistic one reads `real`.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.errors import require_choice


def hinge(logits: Tensor, margin_jitter: float = 0) -> Tensor:
    """How far logits fall short of a margin, drawn for each from U(1 - `margin_jitter`, 1)."""
    logits = logits.float()
    margin = 1 - margin_jitter * torch.rand_like(logits) if margin_jitter else 1
    return F.relu(margin - logits).mean()


def hinge_discriminator(real: Tensor, fake: Tensor) -> Tensor:
    """Pushes real logits above 1 and fake ones below -1."""
    return hinge(real) + hinge(-fake)


def non_saturating_discriminator(real: Tensor, fake: Tensor) -> Tensor:
    """Binary cross-entropy, with real as 1 and fake as 0."""
    return F.softplus(-real.float()).mean() + F.softplus(fake.float()).mean()


def non_saturating_generator(fake: Tensor, real: Tensor | None = None) -> Tensor:
    """Binary cross-entropy, with fake as 1."""
    return F.softplus(-fake.float()).mean()


def least_squares_discriminator(real: Tensor, fake: Tensor) -> Tensor:
    """LSGAN: the squared distance of real from 1 plus that of fake from 0, not halved."""
    return (real.float() - 1).square().mean() + fake.float().square().mean()


def least_squares_generator(fake: Tensor, real: Tensor | None = None) -> Tensor:
    """LSGAN: the squared distance of fake from 1."""
    return (fake.float() - 1).square().mean()


def wasserstein_discriminator(real: Tensor, fake: Tensor) -> Tensor:
    """Minus the critic's estimate of the Wasserstein distance."""
    return fake.float().mean() - real.float().mean()


def wasserstein_generator(fake: Tensor, real: Tensor | None = None) -> Tensor:
    """Minus the mean logit. It is also the generator's side of the hinge loss."""
    return -fake.float().mean()


def relativistic_discriminator(real: Tensor, fake: Tensor) -> Tensor:
    """RpGAN (as in arXiv 2501.05441): each real logit against the fake one at the same index."""
    return F.softplus(fake.float() - real.float()).mean()


def relativistic_generator(fake: Tensor, real: Tensor | None = None) -> Tensor:
    """RpGAN with the roles swapped."""
    if real is None:
        raise TypeError("The relativistic generator loss needs the real images' logits too.")
    return relativistic_discriminator(fake, real)


class AdversarialLoss(NamedTuple):
    """The two sides of one game, and whether the generator's side needs real logits."""

    discriminator: Callable[[Tensor, Tensor], Tensor]
    generator: Callable[..., Tensor]
    paired: bool = False


_LOSSES = {
    "hinge": AdversarialLoss(hinge_discriminator, wasserstein_generator),
    "non-saturating": AdversarialLoss(non_saturating_discriminator, non_saturating_generator),
    "least-squares": AdversarialLoss(least_squares_discriminator, least_squares_generator),
    "wasserstein": AdversarialLoss(wasserstein_discriminator, wasserstein_generator),
    "relativistic": AdversarialLoss(relativistic_discriminator, relativistic_generator, True),
}


def adversarial_loss(name: str) -> AdversarialLoss:
    """Look up "hinge", "non-saturating", "least-squares", "wasserstein" or "relativistic"."""
    require_choice("loss", name, _LOSSES)
    return _LOSSES[name]
