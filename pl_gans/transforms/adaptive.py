"""Adaptive discriminator augmentation (Karras et al., NeurIPS 2020, arXiv 2006.06676)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, distributed, nn

from pl_gans.ranks import rank_and_count


def _matrices(*entries: Tensor) -> Tensor:
    """N x 2 x 2 matrices from four vectors of N entries, row by row."""
    return torch.stack(entries, 1).view(-1, 2, 2)


def _rotation(angle: Tensor) -> Tensor:
    return _matrices(angle.cos(), -angle.sin(), angle.sin(), angle.cos())


def _scaling(across: Tensor, down: Tensor) -> Tensor:
    return torch.diag_embed(torch.stack([across, down], 1))


class _Draws:
    """Per-sample parameters that are 0, and so do nothing, where their operation does not fire."""

    def __init__(self, images: Tensor, probability: Tensor) -> None:
        self.count, self.device, self.probability = len(images), images.device, probability

    def _fired(self, values: Tensor, probability: Tensor | None = None) -> Tensor:
        chance = self.probability if probability is None else probability
        return values * (torch.rand(self.count, device=self.device) < chance)

    def choice(self, options: int) -> Tensor:
        chosen = torch.randint(options, (self.count,), device=self.device)
        return self._fired(chosen.to(torch.get_default_dtype()))

    def normal(self, deviation: float, *leading: int) -> Tensor:
        return self._fired(torch.randn(*leading, self.count, device=self.device) * deviation)

    def uniform(self, reach: float, *leading: int, probability: Tensor | None = None) -> Tensor:
        values = (2 * torch.rand(*leading, self.count, device=self.device) - 1) * reach
        return self._fired(values, probability)


class _Resample(torch.autograd.Function):
    """Bilinear sampling at a constant `grid` of the images' size, or its `adjoint`.

    Both are linear, so each is the other's gradient. A gradient penalty through them then needs
    no second derivative of `grid_sample`, which some devices lack.
    """

    @staticmethod
    def forward(context: Any, images: Tensor, grid: Tensor, adjoint: bool) -> Tensor:
        context.save_for_backward(grid)
        context.adjoint = adjoint
        if not adjoint:
            return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        bilinear, reflection, wanted = 0, 2, (True, False)
        backward = torch.ops.aten.grid_sampler_2d_backward
        return backward(images, images, grid, bilinear, reflection, False, wanted)[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Resample.apply(gradient, *context.saved_tensors, not context.adjoint), None, None


def _warp(images: Tensor, draw: _Draws) -> Tensor:
    """Blitting and geometry, composed as the map from output to input, in pixels off centre."""
    sides = torch.stack([images.new_full((), side) for side in images.shape[:1:-1]])
    either = 1 - (1 - draw.probability).sqrt()
    mirror = 1 - 2 * draw.choice(2)
    blit = _scaling(mirror, torch.ones_like(mirror)) @ _rotation(draw.choice(4) * math.pi / 2)
    jump = (draw.uniform(1 / 8, 2).T * sides).round()
    zoom, stretch = draw.normal(0.2).exp2(), draw.normal(0.2).exp2()
    smooth = (
        _rotation(draw.uniform(math.pi, probability=either))
        @ _scaling(zoom * stretch, zoom / stretch)
        @ _rotation(draw.uniform(math.pi, probability=either))
    )
    slide = draw.normal(1 / 8, 2).T * sides
    offset = blit @ (jump[..., None] + smooth @ slide[..., None])
    theta = torch.cat([blit @ smooth * sides, 2 * offset], 2) / sides[:, None]
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return _Resample.apply(images, grid, False)


def _recolor(images: Tensor, draw: _Draws) -> Tensor:
    """Brightness, contrast and luma flip; then, for colour images, hue and saturation."""

    def each(values: Tensor) -> Tensor:
        return values.view(-1, 1, 1, 1)

    color = (images[:, :3] + each(draw.normal(0.2))) * each(draw.normal(0.5).exp2())
    luma = color.mean(1, keepdim=True)
    chroma = color - luma
    flip, hue, saturation = 1 - 2 * draw.choice(2), draw.uniform(math.pi), draw.normal(1).exp2()
    # The cross product with the grey axis turns the chroma by a quarter.
    turned = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
    chroma = chroma * each(saturation * hue.cos()) + turned * each(saturation * hue.sin())
    return torch.cat([luma * each(flip) + chroma, images[:, 3:]], 1)


class AdaptiveAugment(nn.Module):
    """Augments float N x C x H x W batches with a strength that follows the overfitting.

    Departures from the paper: the warp is plain bilinear, and `strength` is also capped at 1.

    Args:
        target: The mean sign of the real logits to steer towards.
        horizon: How many images it takes for `strength` to go from 0 to 1.
    """

    INTERVAL = 4
    strength: Tensor
    tally: Tensor

    def __init__(self, target: float = 0.6, horizon: int = 100_000) -> None:
        super().__init__()
        self.target, self.horizon = target, horizon
        self.register_buffer("strength", torch.zeros(()))
        self.register_buffer("tally", torch.zeros(2))

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            draw = _Draws(images, self.strength)
            return _recolor(_warp(images.to(torch.get_default_dtype()), draw), draw)

    def observe(self, mean_sign: Tensor, images: int) -> None:
        """Count a batch of real `images` on this rank, and the mean sign of their logits."""
        self.tally[0] += (mean_sign - self.target) * images
        self.tally[1] += images

    def adapt(self) -> None:
        """Move `strength` by what all ranks have observed since the last call.

        Every rank must call it, once in `INTERVAL` steps.
        """
        if rank_and_count()[1] > 1:
            distributed.all_reduce(self.tally)
        self.strength.add_(self.tally[0].sign() * self.tally[1] / self.horizon).clamp_(0, 1)
        self.tally.zero_()
