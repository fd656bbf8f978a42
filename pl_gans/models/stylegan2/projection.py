"""The search for the styles of a given image (arXiv 1912.04958, appendix D)."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.layers import fixed_noise
from pl_gans.models.stylegan2.networks import Generator
from pl_gans.randomness import stream

LATENTS_FOR_START = 10_000
RATE, WARM_UP, COOL_DOWN = 0.1, 0.05, 0.25
JITTER, JITTER_ENDS = 0.05, 0.75
NOISE_WEIGHT, SMALLEST_NOISE = 1e5, 8


def autocorrelation(noise: Tensor) -> Tensor:
    """How far N x 1 x S x S maps are from white noise, at every scale: N values."""
    total = noise.new_zeros(len(noise))
    while True:
        for axis in (2, 3):
            total = total + (noise * noise.roll(1, axis)).mean((1, 2, 3)).square()
        if noise.shape[2] <= SMALLEST_NOISE:
            return total
        noise = F.avg_pool2d(noise, 2)


def _statistics(generator: Generator, latents: Tensor, *label: Tensor) -> tuple[Tensor, Tensor]:
    """The mean style of one class, and the root mean square distance from it."""
    styles = generator.mapping(latents, *(row.expand(len(latents), -1) for row in label))
    return styles.mean(0), styles.var(0, correction=0).sum().sqrt()


def fit_styles(
    generator: Generator,
    targets: Tensor,
    labels: list[Tensor],
    distance: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    seed: int,
    extended: bool,
) -> tuple[Tensor, Tensor]:
    """The styles and noise that draw float `targets`. If `extended`, each slot has its own style.

    `labels` is empty, or holds the targets' N x classes labels. `distance` gives N values.
    """
    random, (count, slots) = stream(seed, "projection"), (len(targets), generator.synthesis.slots)

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(random.standard_normal(shape, "float32")).to(targets)

    latents = normal(LATENTS_FOR_START, size := generator.mean_styles.shape[1])
    with torch.no_grad():
        starts = [_statistics(generator, latents, *row) for row in zip(*labels)]
        mean, spread = map(torch.stack, zip(*starts or [_statistics(generator, latents)]))
    styles = mean[:, None].expand(count, slots if extended else 1, size).clone().requires_grad_()
    layers: Any = generator.synthesis.convolutions
    sides = [layer.noise.size[0] for layer in layers]
    # All images get the same draws, so that a result does not depend on the others in its batch.
    maps = [normal(1, 1, side, side).repeat(count, 1, 1, 1).requires_grad_() for side in sides]
    optimizer = torch.optim.Adam([styles, *maps])
    for step in range(steps):
        progress = step / steps
        cooling = (1 - math.cos(math.pi * min(1, (1 - progress) / COOL_DOWN))) / 2
        optimizer.param_groups[0]["lr"] = RATE * min(1, progress / WARM_UP) * cooling
        deviation = JITTER * max(0, 1 - progress / JITTER_ENDS) ** 2 * spread.view(-1, 1, 1)
        with torch.enable_grad():
            jittered = styles + normal(*styles.shape[1:]) * deviation
            with fixed_noise(generator, torch.cat([part.flatten(1) for part in maps], 1)):
                images = generator(jittered.expand(-1, slots, -1))
            structure = torch.stack(list(map(autocorrelation, maps))).sum(0)
            optimizer.zero_grad()
            loss = distance(images, targets) + NOISE_WEIGHT * structure
            loss.sum().backward(inputs=[styles, *maps])
        optimizer.step()
        for part in map(Tensor.detach, maps):
            variance, centre = torch.var_mean(part, (1, 2, 3), correction=0, keepdim=True)
            part.sub_(centre).mul_(variance.rsqrt())
    noise = torch.cat([part.detach().flatten(1) for part in maps], 1)
    return styles.detach().expand(-1, slots, -1).contiguous().cpu(), noise.cpu()
