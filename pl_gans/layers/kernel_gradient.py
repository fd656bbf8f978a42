"""A convolution whose kernel's gradient is a matrix product, for CPUs with AVX2 but no AVX-512.

There, the library takes up to five times as long for that gradient of a large channels-last map as
for the convolution itself, although both need the same arithmetic.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Pair = tuple[int, int]

SLOW_LIBRARY = torch.backends.cpu.get_cpu_capability() == "AVX2"
# With fewer multiplications than this, the maps stay in the cache and the library keeps up.
LEAST_WORK = 2**28
# Each thread's share of one product: about this many values, in at least so many windows.
CHUNK_VALUES, CHUNK_WINDOWS = 2**19, 256


def windows(features: Tensor, extent: Sequence[int], stride: Pair, padding: Pair) -> Tensor:
    """All that a kernel meets in N x C x H x W maps, as a view: N x H' x W' x `extent` x C."""
    pixels = F.pad(features.permute(0, 2, 3, 1), (0, 0, *[padding[1]] * 2, *[padding[0]] * 2))
    patches = pixels.unfold(1, extent[0], stride[0]).unfold(2, extent[1], stride[1])
    return patches.permute(0, 1, 2, 4, 5, 3)


def suits(kernel: Tensor, positions: int) -> bool:
    """Whether a CPU gains, for a kernel that is applied at so many positions in the batch."""
    if torch.compiler.is_compiling() or not (SLOW_LIBRARY and torch.is_grad_enabled()):
        return False
    single = kernel.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    large = math.prod(kernel.shape[2:]) > 1 and positions * kernel.numel() >= LEAST_WORK
    return kernel.requires_grad and single and large


def convolve(
    features: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    transposed: bool,
) -> Tensor:
    """`F.conv2d` or `F.conv_transpose2d`, with the same derivatives of every order."""
    # The engine can be asked about a view's node, but not about a parameter's.
    return _Convolution.apply(features, kernel.view_as(kernel), bias, stride, padding, transposed)


def _summed_products(maps: Tensor, patches: Tensor) -> Tensor:
    """The sum over positions of each channel of `maps` times the window there, as a kernel."""
    height, width, *window = patches.shape[1:]
    total = maps.new_zeros(maps.shape[1], math.prod(window))
    # All windows at once would be many times the map's size, and far outside the cache.
    count = torch.get_num_threads() * max(CHUNK_WINDOWS, CHUNK_VALUES // total.shape[1])
    images, rows = max(1, count // (height * width)), max(1, count // width)
    # One buffer serves all chunks, since copying into a fresh one for each can be slow.
    space = maps.new_empty(patches[:images, :rows].numel())
    for some_maps, some_patches in zip(
        maps.permute(0, 2, 3, 1).split(images), patches.split(images)
    ):
        for left, right in zip(some_maps.split(rows, 1), some_patches.split(rows, 1)):
            copied = space[: right.numel()].view(right.shape).copy_(right)
            total.addmm_(left.flatten(0, 2).T, copied.view(-1, total.shape[1]))
    return total.view(-1, *window).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        kernel: Tensor,
        bias: Tensor | None,
        stride: Pair,
        padding: Pair,
        transposed: bool,
    ) -> Tensor:
        context.save_for_backward(features, kernel)
        context.geometry = stride, padding, (1, 1), transposed, (0, 0), 1
        return torch.convolution(features, kernel, bias, *context.geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, kernel = context.saved_tensors
        stride, padding, _, transposed, *_ = context.geometry
        for_features, _, for_bias, *_ = context.needs_input_grad
        # A gradient penalty asks for the features' gradient alone, though the kernel has one too.
        for_kernel = torch._C._will_engine_execute_node(kernel.grad_fn)
        # The library's own can be differentiated again without keeping every window.
        as_product = for_kernel and not torch.is_grad_enabled()
        wanted = for_features, for_kernel and not as_product, False
        of_features, of_kernel, _ = torch.ops.aten.convolution_backward(
            gradient, features, kernel, None, *context.geometry, wanted
        )
        if as_product:
            small, large = (features, gradient) if transposed else (gradient, features)
            of_kernel = _summed_products(small, windows(large, kernel.shape[2:], stride, padding))
        of_bias = gradient.sum((0, 2, 3)) if for_bias else None
        return of_features, of_kernel, of_bias, None, None, None
