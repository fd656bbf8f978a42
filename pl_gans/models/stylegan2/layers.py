"""StyleGAN2's layers. Weights are stored as N(0, 1) and scaled on use: the equalised learning rate.

Leaky ReLU commutes with a positive factor. So the paper's gain of sqrt(2) after it goes into a
kernel or a style, where it costs no pass over a map.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import NoiseInjection
from pl_gans.layers.convolution import convolve, convolve_transposed

GAIN, SLOPE, EPSILON = math.sqrt(2), 0.2, 1e-8
TAPS = (1, 3, 3, 1)


def full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


def normalized(vectors: Tensor) -> Tensor:
    """N x D rows with a mean square of 1."""
    return vectors * (vectors.square().mean(1, keepdim=True) + EPSILON).rsqrt()


def _kernel(outputs: int, inputs: int, side: int) -> nn.Parameter:
    weight = torch.empty(outputs, inputs, side, side).normal_()
    return nn.Parameter(weight.contiguous(memory_format=torch.channels_last))


def _clamped(features: Tensor, limit: float | None, gain: float = 1) -> Tensor:
    return features if limit is None else features.clamp(-limit * gain, limit * gain)


def _filtered(maps: Tensor, kernel: Tensor, stride: int, padding: int, adjoint: bool) -> Tensor:
    if adjoint and stride > 1:
        # A CPU has no depthwise kernel for this in bf16, and takes thirty times as long there.
        dtype = torch.promote_types(maps.dtype, torch.float32) if maps.is_cpu else maps.dtype
        with full_precision(maps):
            parts = maps.to(dtype), kernel.to(dtype)
            return F.conv_transpose2d(*parts, None, stride, padding, 0, len(kernel)).to(maps.dtype)
    padding = len(TAPS) - 1 - padding if adjoint else padding  # The filter is symmetric.
    return F.conv2d(maps, kernel, None, stride, padding, groups=len(kernel))


class _Filter(torch.autograd.Function):
    """A constant filter and its adjoint are each other's gradients.

    Autograd's own second derivative would go through the channels one by one.
    """

    @staticmethod
    def forward(context: Any, maps: Tensor, kernel: Tensor, *geometry: Any) -> Tensor:
        context.kernel, context.geometry = kernel, geometry
        return _filtered(maps.contiguous(memory_format=torch.channels_last), kernel, *geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        stride, padding, adjoint = context.geometry
        kernel = context.kernel.to(gradient.dtype)
        return _Filter.apply(gradient, kernel, stride, padding, not adjoint), *[None] * 4


class Blur(nn.Module):
    """The binomial 4 x 4 filter on each channel, times `gain`; or else its `adjoint`."""

    kernel: Tensor

    def __init__(
        self, channels: int, padding: int, stride: int = 1, gain: float = 1, adjoint: bool = False
    ) -> None:
        super().__init__()
        kernel = torch.tensor([[gain * a * b / sum(TAPS) ** 2 for a in TAPS] for b in TAPS])
        self.register_buffer("kernel", kernel.repeat(channels, 1, 1, 1), persistent=False)
        self.geometry = stride, padding, adjoint

    def forward(self, maps: Tensor) -> Tensor:
        kernel = self.kernel.to(maps.dtype)
        if torch.compiler.is_compiling() or not maps.requires_grad:
            return _filtered(maps, kernel, *self.geometry)
        return _Filter.apply(maps, kernel, *self.geometry)


class EqualizedLinear(nn.Module):
    """A linear layer, perhaps `activated`, that learns at `rate` times the optimizer's."""

    def __init__(
        self, inputs: int, outputs: int, activated: bool = False, rate: float = 1, bias: float = 0
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs).normal_(std=1 / rate))
        self.bias = nn.Parameter(torch.full((outputs,), float(bias)))
        self.activated, self.factor = activated, rate * GAIN if activated else rate

    def forward(self, rows: Tensor, gain: float = 1) -> Tensor:
        factor = self.factor * gain
        # Scaling the rows costs less than scaling the weight, in both directions.
        scale = factor / math.sqrt(self.weight.shape[1])
        rows = F.linear(rows * scale, self.weight, self.bias * factor)
        return F.leaky_relu_(rows, SLOPE) if self.activated else rows


class EqualizedConvolution(nn.Module):
    """A convolution times `gain`. An `activated` one has a bias, and is limited to +-`clamp`."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        side: int,
        clamp: float | None,
        stride: int = 1,
        gain: float = 1,
        activated: bool = True,
    ) -> None:
        super().__init__()
        self.weight = _kernel(outputs, inputs, side)
        self.bias = nn.Parameter(torch.zeros(outputs)) if activated else None
        self.clamp, self.gain = clamp, gain
        self.stride, self.padding = (stride, stride), (side // 2 if stride == 1 else 0,) * 2

    def forward(self, features: Tensor) -> Tensor:
        gain, kernel = self.gain if self.bias is None else self.gain * GAIN, self.weight
        scale = gain / math.sqrt(kernel.shape[1:].numel())
        if features.numel() < kernel.numel():
            features = features * scale
        else:
            kernel = kernel * scale  # type: ignore[assignment]
        if self.bias is None:
            return convolve(features, kernel, None, self.stride, self.padding)
        features = convolve(features, kernel, self.bias * gain, self.stride, self.padding)
        return _clamped(F.leaky_relu_(features, SLOPE), self.clamp, self.gain)


class ModulatedConvolution(nn.Module):
    """A 3 x 3 convolution with a style, demodulation, noise and activation, to a map of `side`.

    The style scales the input and the demodulation scales the output, so that all images share
    one kernel. The result still lacks the activation's `GAIN`, which its readers apply as their
    `input_gain`. If `enlarging`, `weight` is inputs x outputs x 3 x 3, as it is read.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        style_size: int,
        side: int,
        clamp: float | None,
        enlarging: bool = False,
        input_gain: float = GAIN,
    ) -> None:
        super().__init__()
        self.affine = EqualizedLinear(style_size, inputs, bias=1)
        self.weight = _kernel(inputs, outputs, 3) if enlarging else _kernel(outputs, inputs, 3)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.blur = Blur(outputs, padding=1, gain=4) if enlarging else None
        self.noise, self.clamp, self.input_gain = NoiseInjection((side, side)), clamp, input_gain

    def forward(self, features: Tensor, styles: Tensor) -> Tensor:
        with full_precision(styles):
            scale = self.affine(styles, gain=(9 * features.shape[1]) ** -0.5)
            energy = (self.weight * self.weight).sum((2, 3))
            variance = scale.square() @ (energy if self.blur else energy.T)
            demodulation = (variance + EPSILON).rsqrt() * self.input_gain
            if features.dtype == torch.float16:  # Large styles would overflow its range.
                excess = variance.detach().amax(1, keepdim=True).sqrt().clamp(min=1)
                scale, demodulation = scale / excess, demodulation * excess
        features = features * scale.to(features.dtype)[:, :, None, None]
        if self.blur:
            features = self.blur(convolve_transposed(features, self.weight, None, (2, 2)))
        else:
            features = convolve(features, self.weight, padding=(1, 1))
        bias, demodulation = (
            part.to(features.dtype)[..., None, None] for part in (self.bias, demodulation)
        )
        features = self.noise((features * demodulation).add_(bias))
        return _clamped(F.leaky_relu_(features, SLOPE), self.clamp, 1 / GAIN)


class ToImage(nn.Module):
    """A 1 x 1 convolution with a style, of a `ModulatedConvolution`'s map; in full precision."""

    def __init__(self, inputs: int, channels: int, style_size: int, clamp: float | None) -> None:
        super().__init__()
        self.affine, self.clamp = EqualizedLinear(style_size, inputs, bias=1), clamp
        self.weight, self.bias = _kernel(channels, inputs, 1), nn.Parameter(torch.zeros(channels))

    def forward(self, features: Tensor, styles: Tensor) -> Tensor:
        with full_precision(styles):
            scale = self.affine(styles, gain=GAIN / math.sqrt(self.weight.shape[1]))
        # With so few outputs, each image's own kernel is far smaller than its map.
        kernels = scale[:, :, None] * self.weight.flatten(1).T
        pixels = features.permute(0, 2, 3, 1).flatten(1, 2) @ kernels + self.bias
        return _clamped(pixels, self.clamp).unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)


def with_deviation(features: Tensor, group_size: int) -> Tensor:
    """Append the minibatch standard deviation as a channel.

    Groups have the largest size up to `group_size` that divides the batch.
    """
    count = len(features)
    size = max(size for size in range(1, min(group_size, count) + 1) if count % size == 0)
    variance = features.unflatten(0, (size, -1)).var(0, correction=0)
    deviation = (variance + EPSILON).sqrt().mean((1, 2, 3)).repeat(size)
    plane = deviation.view(-1, 1, 1, 1).expand(-1, 1, *features.shape[2:])
    return torch.cat([features, plane], 1).contiguous(memory_format=torch.channels_last)
