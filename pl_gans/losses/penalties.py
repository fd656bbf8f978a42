"""Gradient penalties, unweighted.

`critic` maps N x ... inputs to logits, and must treat samples separately (no batch norm). The
gradient is that of the sum of its logits. It runs in float32, because small float16 gradients
vanish, and uncompiled, because compiled graphs have no second derivative.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pl_gans.errors import require_choice

Critic = Callable[[Tensor], Tensor]
Penalty = Callable[[Critic, Tensor, Tensor], Tensor]


def _gradients(critic: Critic, inputs: Tensor) -> Tensor:
    inputs = inputs.detach().to(torch.promote_types(inputs.dtype, torch.float32)).requires_grad_()
    with (
        torch.autocast(inputs.device.type, enabled=False),
        torch.compiler.set_stance("force_eager"),
    ):
        (gradients,) = torch.autograd.grad(critic(inputs).sum(), inputs, create_graph=True)
    return gradients


def gradient_penalty(critic: Critic, real: Tensor, fake: Tensor, per_pixel: bool = False) -> Tensor:
    """WGAN-GP: the mean of (gradient norm - 1)^2, at one random blend per pair of samples.

    `per_pixel` is SinGAN's form, in which each norm covers the channels of one pixel.
    """
    share = torch.rand(len(real), *[1] * (real.ndim - 1), device=real.device)
    gradients = _gradients(critic, share * real + (1 - share) * fake)
    norms = torch.linalg.vector_norm(gradients if per_pixel else gradients.flatten(1), dim=1)
    return (norms - 1).square().mean()


def r1_penalty(critic: Critic, real: Tensor, fake: Tensor | None = None) -> Tensor:
    """The mean squared gradient norm at real samples. Papers weight it by gamma / 2."""
    return _gradients(critic, real).flatten(1).square().sum(1).mean()


def r2_penalty(critic: Critic, real: Tensor | None, fake: Tensor) -> Tensor:
    """The mean squared gradient norm at generated samples."""
    return r1_penalty(critic, fake)


def r1_r2_penalty(critic: Critic, real: Tensor, fake: Tensor) -> Tensor:
    """R1 plus R2, which the relativistic loss needs in order to converge."""
    return r1_penalty(critic, real) + r1_penalty(critic, fake)


_PENALTIES: dict[str, Penalty] = {
    "wgan-gp": gradient_penalty,
    "r1": r1_penalty,
    "r2": r2_penalty,
    "r1+r2": r1_r2_penalty,
}


def named_penalty(name: str) -> Penalty:
    """Look up "wgan-gp", "r1", "r2" or "r1+r2"."""
    require_choice("penalty", name, _PENALTIES)
    return _PENALTIES[name]


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Of these normal distributions from the standard one, as a mean over all elements."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
