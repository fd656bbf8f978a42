"""Convolutions that take a detour on a CPU where its library kernel is slow for their shape.

The results are those of `F.conv2d` and `F.conv_transpose2d`. Other devices and exports get exactly
those calls.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import kernel_gradient
from pl_gans.layers.kernel_gradient import Pair, windows

# With so few positions in the batch, repacking so large a kernel takes longer than applying it.
FEW_POSITIONS, LARGE_KERNEL = 128, 2**18
# The library computes 16 output channels at once. For so few, most of its work is wasted.
FEW_OUTPUTS, WIDE_KERNEL = 4, 5


def _may_detour(features: Tensor) -> bool:
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return False
    return features.device.type == "cpu" and features.ndim == 4 and len(features) > 0


def _suits_product(count: int, size: Sequence[int], kernel: Tensor) -> bool:
    return count * math.prod(size) <= FEW_POSITIONS and kernel.numel() >= LARGE_KERNEL


def convolve(
    features: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
) -> Tensor:
    """N x inputs x H x W through a kernel of outputs x inputs x height x width."""
    if _may_detour(features):
        height, width = (
            (side + 2 * margin - extent) // step + 1
            for side, margin, extent, step in zip(
                features.shape[2:], padding, kernel.shape[2:], stride
            )
        )
        if _suits_product(len(features), (height, width), kernel):
            return _as_product(features, kernel, bias, stride, padding)
        if len(kernel) <= FEW_OUTPUTS and kernel.shape[3] >= WIDE_KERNEL and stride == (1, 1):
            return _by_columns(features, kernel, bias, padding)
        if kernel_gradient.suits(kernel, len(features) * height * width):
            return kernel_gradient.convolve(features, kernel, bias, stride, padding, False)
    return F.conv2d(features, kernel, bias, stride, padding)


def convolve_transposed(
    features: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
) -> Tensor:
    """N x inputs x H x W through a kernel of inputs x outputs x height x width."""
    if _may_detour(features):
        if _suits_product(len(features), features.shape[2:], kernel):
            return _as_transposed_product(features, kernel, bias, stride, padding)
        if kernel_gradient.suits(kernel, features.numel() // len(kernel)):
            return kernel_gradient.convolve(features, kernel, bias, stride, padding, True)
    return F.conv_transpose2d(features, kernel, bias, stride, padding)


def _as_transposed_product(
    features: Tensor, kernel: Tensor, bias: Tensor | None, stride: Pair, padding: Pair
) -> Tensor:
    """Each pixel times the whole kernel, and then the sum where these patches overlap."""
    patches = features.permute(0, 2, 3, 1).flatten(0, 2) @ kernel.permute(0, 2, 3, 1).flatten(1)
    columns = patches.view(len(features), -1, math.prod(kernel.shape[2:]), kernel.shape[1])
    size = tuple(
        (side - 1) * step + extent - 2 * margin
        for side, margin, extent, step in zip(features.shape[2:], padding, kernel.shape[2:], stride)
    )
    maps = F.fold(columns.transpose(1, 3).flatten(1, 2), size, kernel.shape[2:], 1, padding, stride)
    maps = maps.contiguous(memory_format=torch.channels_last)
    return maps if bias is None else maps + bias.to(maps.dtype).view(-1, 1, 1)


def _as_product(
    features: Tensor, kernel: Tensor, bias: Tensor | None, stride: Pair, padding: Pair
) -> Tensor:
    """Each window as a row, times the channels-last kernel as it is stored."""
    rows = windows(features, kernel.shape[2:], stride, padding).flatten(3).contiguous()
    return F.linear(rows, kernel.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


def _by_columns(features: Tensor, kernel: Tensor, bias: Tensor | None, padding: Pair) -> Tensor:
    """Each column of `kernel` as an output channel of its own, and then their shifted sum."""
    outputs, _, _, extent = kernel.shape
    columns = kernel.permute(3, 0, 1, 2).flatten(0, 1)[..., None]
    taps = F.conv2d(
        features, columns.contiguous(memory_format=torch.channels_last), padding=(padding[0], 0)
    )
    # Planes, so that the shifts run along contiguous rows; and summed in the kernel's precision.
    planes = F.pad(taps.to(kernel.dtype, memory_format=torch.contiguous_format), [padding[1]] * 2)
    width = planes.shape[3] - extent + 1
    parts = [part.narrow(3, shift, width) for shift, part in enumerate(planes.split(outputs, 1))]
    maps = sum(parts[1:], parts[0] if bias is None else parts[0] + bias.view(-1, 1, 1))
    return maps.to(taps.dtype, memory_format=torch.channels_last)


class Convolution(nn.Conv2d):
    """An `nn.Conv2d` without groups or dilation that goes through `convolve`."""

    stride: Pair
    padding: Pair

    def forward(self, features: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return convolve(features, self.weight, self.bias, self.stride, self.padding)
        # A CPU's autocast would make a float32 copy of the map, only to move its values.
        with torch.autocast(features.device.type, enabled=False):
            features = F.pad(features, self._reversed_padding_repeated_twice, self.padding_mode)
        return convolve(features, self.weight, self.bias, self.stride)


class TransposedConvolution(nn.ConvTranspose2d):
    """An `nn.ConvTranspose2d` without groups, dilation or output padding, likewise."""

    stride: Pair
    padding: Pair

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        return convolve_transposed(features, self.weight, self.bias, self.stride, self.padding)


def prepare_convolutions(network: nn.Module, deviation: float | None = None) -> None:
    """Store kernels channels-last, and give stock layers the detours that apply to them.

    With `deviation`, also draw the kernels anew and zero the biases.
    """
    faster: dict[type, type] = {nn.Conv2d: Convolution, nn.ConvTranspose2d: TransposedConvolution}
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            continue
        if deviation:
            nn.init.normal_(layer.weight, 0, deviation)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        plain = (layer.groups, layer.dilation, layer.output_padding) == (1, (1, 1), (0, 0))
        if plain and not isinstance(layer.padding, str):
            layer.__class__ = faster.get(type(layer), type(layer))
    network.to(memory_format=torch.channels_last)
