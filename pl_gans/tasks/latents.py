"""Paths through latent space, and the search for the latent of a given image."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError, is_system_error
from pl_gans.layers import fixed_noise
from pl_gans.transforms import pyramid, resize


class Projection(NamedTuple):
    """uint8 `images`, and the `latents` and `noise` from which `sample` draws them."""

    images: Tensor
    latents: Tensor
    noise: Tensor


def slerp_walk(keyframes: Tensor, steps: int) -> Tensor:
    """(K x `steps`) x D latents by slerp through K x D keyframes and back to the first.

    A straight line would pass through shorter latents than the generator has ever seen.
    """
    start, end = keyframes[:, None], keyframes.roll(-1, 0)[:, None]
    angle = F.cosine_similarity(start, end, dim=2).clamp(-0.999999, 0.999999).acos()[..., None]
    time = torch.arange(steps)[:, None] / steps
    path = ((1 - time) * angle).sin() * start + (time * angle).sin() * end
    return (path / angle.sin()).flatten(0, 1)


def linear_walk(keyframes: Tensor, steps: int) -> Tensor:
    """(K x `steps`) x ... values on straight lines through K keyframes and back to the first."""
    time = (torch.arange(steps) / steps).view(-1, *[1] * (keyframes.ndim - 1))
    return keyframes[:, None].lerp(keyframes.roll(-1, 0)[:, None], time).flatten(0, 1)


def pixel_error(images: Tensor, targets: Tensor) -> Tensor:
    """Each float image's mean squared error, summed over its pyramid's levels: N values."""
    # Where the target is saturated, any value beyond it gives the same picture.
    error = torch.where(images * targets.trunc() > 1, targets, images) - targets
    return torch.stack([level.square().mean((1, 2, 3)) for level in pyramid(error, 8)]).sum(0)


def _nearest_candidates(
    generator: nn.Module, targets: Tensor, candidates: Tensor, *label: Tensor
) -> Tensor:
    """For each target, the candidate whose image, in the class of this one label, is nearest."""
    images = (
        generator(part, *(row.expand(len(part), -1) for row in label))
        for part in candidates.split(8)
    )
    thumbnails = torch.cat([resize(part, 16) for part in images])
    return candidates[torch.cdist(resize(targets, 16).flatten(1), thumbnails.flatten(1)).argmin(1)]


def fit_inputs(
    generator: nn.Module,
    targets: Tensor,
    labels: list[Tensor],
    candidates: Tensor,
    noise: Tensor,
    steps: int,
) -> tuple[Tensor, Tensor]:
    """The latents and noise that draw float `targets`, from the best of `candidates` and `noise`.

    Coarse levels of the error count as much as fine ones, and the noise starts to move later than
    the latents, so that the layout is explained by the latents. `labels` is empty, or holds the
    targets' N x classes labels.
    """
    groups = zip(targets.split(1), *labels) if labels else [(targets,)]
    with torch.no_grad():
        starts = [
            _nearest_candidates(generator, group, candidates.to(targets), *label)
            for group, *label in groups
        ]
    latents = torch.cat(starts).requires_grad_()
    noise = noise.to(targets.device).repeat(len(targets), 1).requires_grad_()
    optimizer = torch.optim.Adam([{"params": [latents]}, {"params": [noise]}])
    for step in range(steps):
        rate = 0.1 * (1 + math.cos(math.pi * step / steps))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.param_groups[1]["lr"] = rate * min(1, 5 * step / steps)
        with torch.enable_grad(), fixed_noise(generator, noise):
            optimizer.zero_grad()
            error = pixel_error(generator(latents, *labels), targets)
            error.sum().backward(inputs=[latents, noise])
        optimizer.step()
    return latents.detach().cpu(), noise.detach().cpu()


def read_latents(path: Path) -> dict[str, Tensor]:
    """The "latents" of a .npy file, or the "latents" and "noise" that `project` wrote."""
    try:
        loaded = np.load(path)
        keys = () if isinstance(loaded, np.ndarray) else ("latents", "noise")
        arrays = {key: loaded[key] for key in keys} or {"latents": loaded}
        return {
            key: torch.tensor(np.atleast_2d(arrays[key]), dtype=torch.float32) for key in arrays
        }
    except Exception as error:  # Damaged bytes surface as nearly any type.
        if isinstance(error, FileNotFoundError) or (
            isinstance(error, OSError) and is_system_error(error)
        ):
            raise
        raise InputError(
            f"{path} is not a .npy file of numbers, or a projection's .npz."
        ) from error
