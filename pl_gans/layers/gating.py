"""Layers that multiply features by learned gates."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pl_gans.layers.pooling import pool_to
from pl_gans.layers.spectral import SpectralConvolution


class _Gate(torch.autograd.Function):
    """Keeps the gate and the output, which the next layer holds anyway, and lets the input go."""

    @staticmethod
    def forward(context: Any, features: Tensor) -> Tensor:
        value, logit = features.chunk(2, 1)
        # The copy is worth it: a sigmoid over half of each pixel's channels is not vectorised.
        gate = logit.clone(memory_format=torch.channels_last).sigmoid_()
        output = value * gate
        context.save_for_backward(gate, output)
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> Tensor:
        gate, output = context.saved_tensors
        count, channels, height, width = gate.shape
        result = gate.new_empty(count, height, width, 2 * channels).permute(0, 3, 1, 2)
        of_value, of_logit = result.chunk(2, 1)
        torch.mul(gradient, gate, out=of_value)
        torch.sub(gradient, of_value, out=of_logit).mul_(output)
        return result


def _gate_rows(rows: Tensor) -> Tensor:
    return F.glu(rows)


@cache
def _compiled_gate() -> Callable[[Tensor], Tensor]:
    """One kernel for maps of every size, so it is compiled once for all layers."""
    return torch.compile(_gate_rows, dynamic=True)


class GatedLinearUnit(nn.Module):
    """The first half of the channels times the sigmoid of the second: 2C to C channels.

    `nn.GLU(1)` returns its gradient channels-first, which makes the batch norm before it
    several times slower. On a CPU, this one has no second derivative.

    Attributes:
        fused: Use a compiled kernel. `compile_network` sets it.
    """

    fused = False

    def forward(self, features: Tensor) -> Tensor:
        tracing = torch.compiler.is_compiling()
        if features.device.type == "cpu" and not (tracing or self.fused):
            return _Gate.apply(features)
        pixels = features.permute(0, 2, 3, 1)
        rows = (_compiled_gate() if self.fused and not tracing else _gate_rows)(
            pixels.flatten(0, 2)
        )
        return rows.unflatten(0, pixels.shape[:3]).permute(0, 3, 1, 2)


class SkipLayerExcitation(nn.Module):
    """Scales each channel of `target` by a gate in (0, 1) computed from the map `source`."""

    def __init__(self, source_channels: int, target_channels: int) -> None:
        super().__init__()
        self.squeeze = SpectralConvolution(source_channels, target_channels, 4)
        self.excite = SpectralConvolution(target_channels, target_channels, 1)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        summary = F.silu(self.squeeze(pool_to(source, 4)))
        if target.device.type != "cpu":
            return target * self.excite(summary).sigmoid()
        # With the gates repeated along a row, the product and the sum in its backward pass both
        # run over long contiguous stretches, however few channels there are.
        row = self.excite(summary).sigmoid().expand(-1, -1, -1, target.shape[3])
        return target * row.contiguous(memory_format=torch.channels_last)
