"""Paths through latent space, and the search for the latent of a given image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.transforms import pyramid, resize


def spherical_walk(keyframes: Tensor, steps: int) -> Tensor:
    """(K x `steps`) x D latents along great circles through K x D keyframes and back to the first.

    A straight line would pass through shorter latents than the generator has ever seen.
    """
    start, end = keyframes[:, None], keyframes.roll(-1, 0)[:, None]
    angle = F.cosine_similarity(start, end, dim=2).clamp(-0.999999, 0.999999).acos()[..., None]
    time = torch.arange(steps)[:, None] / steps
    path = ((1 - time) * angle).sin() / angle.sin() * start + (
        time * angle
    ).sin() / angle.sin() * end
    return path.flatten(0, 1)


def fit_latents(generator: nn.Module, targets: Tensor, candidates: Tensor, steps: int) -> Tensor:
    """Descend on the pixel error from the best of `candidates`, for float `targets` in [-1, 1].

    Coarse levels count as much as fine ones, so the layout settles before the detail.
    """
    with torch.no_grad():
        thumbnails = torch.cat([resize(generator(part), 16) for part in candidates.split(8)])
        nearest = torch.cdist(resize(targets, 16).flatten(1), thumbnails.flatten(1)).argmin(1)
    latents = candidates[nearest].requires_grad_()
    optimizer = torch.optim.Adam([latents])
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 + math.cos(math.pi * step / steps))
        with torch.enable_grad():
            images = generator(latents)
            # Where the target is saturated, any value beyond it gives the same picture.
            error = torch.where(targets.abs() < 1, images, images.clamp(-1, 1)) - targets
            levels = [level.square().mean((1, 2, 3)) for level in pyramid(error, 8)]
            optimizer.zero_grad()
            torch.stack(levels).sum().backward()
        optimizer.step()
    return latents.detach()
