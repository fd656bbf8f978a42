"""Spectrally normalised convolutions that keep maps, kernels and gradients channels-last."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers.convolution import convolve, convolve_transposed


class _DivideBySingularValue(torch.autograd.Function):
    """`matrix * gain / (left @ matrix @ right)`, with the vectors held constant.

    Autograd's own backward for this makes six temporaries of the weight's size; this makes one.
    """

    @staticmethod
    def forward(
        context: Any, matrix: Tensor, left: Tensor, right: Tensor, value: Tensor, gain: float
    ) -> Tensor:
        context.save_for_backward(matrix, left, right, value)
        context.gain = gain
        return matrix * (gain / value)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        matrix, left, right, value = context.saved_tensors
        with torch.autocast(matrix.device.type, enabled=False):
            factor = context.gain / value
            pull = -factor / value * torch.dot(gradient.flatten(), matrix.flatten())
            return (gradient * factor).addr_(left * pull, right), None, None, None, None


class SpectralLayer(nn.Module):
    """A bias-free kernel, divided by its largest singular value whenever it is used.

    Each training pass runs one power iteration, as `torch.nn.utils.spectral_norm` does. Unlike
    torch's two forms, this one can be both pickled and copied. `weight` is stored in the order
    that channels-last convolutions read: (outputs, height, width, inputs), or (inputs, height,
    width, outputs) when `transposed`. It starts as N(0, 0.02^2).

    Attributes:
        gain: A constant factor on the kernel.
        shared_kernel: While `SharedNorms` has set it, every pass uses this kernel.
    """

    transposed, gain = False, 1.0
    shared_kernel: Tensor | None = None
    singular_vector: Tensor | None

    def __init__(self, inputs: int, outputs: int, kernel_size: tuple[int, int]) -> None:
        super().__init__()
        first, last = (inputs, outputs) if self.transposed else (outputs, inputs)
        self.weight = nn.Parameter(torch.empty(first, *kernel_size, last).normal_(std=0.02))
        self.bias: nn.Parameter | None = None
        self.register_buffer("singular_vector", F.normalize(torch.randn(outputs), dim=0))

    def by_output(self) -> Tensor:
        """A view of `weight` with one row for each output channel."""
        return self.weight.flatten(0, 2).T if self.transposed else self.weight.flatten(1)

    def with_bias(self) -> Self:
        """Give the layer a bias, which starts at 0."""
        self.bias = nn.Parameter(self.weight.new_zeros(len(self.by_output())))
        return self

    def unnormalized(self) -> Self:
        """Use the weight as it is, keeping only the layer's faster arithmetic."""
        self.singular_vector = None
        return self

    def as_matrix(self) -> Tensor:
        """A contiguous view of `weight`: `by_output`, or its transpose."""
        return self.weight.flatten(0, 2) if self.transposed else self.weight.flatten(1)

    def kernel(self) -> Tensor:
        """The normalised weight times `gain`, laid out like `weight`."""
        if self.singular_vector is None:
            return self.weight if self.gain == 1 else self.weight * self.gain
        if (shared := self.shared_kernel) is not None:
            return shared if self.weight.requires_grad else shared.detach()
        matrix = self.as_matrix()
        with torch.no_grad(), torch.autocast(matrix.device.type, enabled=False):
            by_output = matrix.T if self.transposed else matrix
            outputs = self.singular_vector.clone()
            inputs = outputs @ by_output
            value = inputs.norm()
            inputs = F.normalize(inputs, dim=0)
            if self.training:
                outputs = by_output @ inputs
                value = outputs.norm()
                outputs = F.normalize(outputs, dim=0)
                self.singular_vector.copy_(outputs)
        left, right = (inputs, outputs) if self.transposed else (outputs, inputs)
        return _DivideBySingularValue.apply(matrix, left, right, value, self.gain).view_as(
            self.weight
        )

    @torch.no_grad()
    def converge(self, iterations: int = 32) -> None:
        """Fit the singular vector to a weight that was changed from outside, as by averaging.

        This is the Lanczos method: the best vector within the span of all the power iterates. The
        last iterate alone barely moves where the two largest singular values are close.
        """
        assert self.singular_vector is not None
        matrix, basis = self.by_output(), self.singular_vector[None]
        for _ in range(min(iterations, len(matrix) - 1)):
            vector = matrix @ (basis[-1] @ matrix)
            for _ in range(2):  # Rounding leaves a part of the span behind after one pass.
                vector = F.normalize(vector - (basis @ vector) @ basis, dim=0)
            basis = torch.cat([basis, vector[None]])
        # The small factorisations run on the CPU, since not every device has them.
        basis = torch.linalg.qr(basis.cpu().nan_to_num().T).Q.T
        images = (basis.to(matrix) @ matrix).cpu().double().nan_to_num(0, 0, 0)
        mixture = torch.linalg.eigh(images @ images.T).eigenvectors[:, -1]
        self.singular_vector.copy_(mixture.to(basis) @ basis)

    @torch.no_grad()
    def fold(self, scale: Tensor | None = None, shift: Tensor | None = None) -> None:
        """Bake in the normalisation and a following `scale` and `shift` per output channel."""
        factor = self.weight.new_ones(()) if scale is None else scale
        if self.singular_vector is not None:
            factor = factor / (self.singular_vector @ self.by_output()).norm()
        kernel = self.weight * (factor if self.transposed else factor.view(-1, 1, 1, 1))
        self.weight = nn.Parameter(kernel, requires_grad=False)
        if scale is not None and shift is not None:
            self.bias = nn.Parameter(
                shift if self.bias is None else self.bias * scale + shift, False
            )
        self.singular_vector = None


class SpectralConvolution(SpectralLayer):
    """A square convolution: N x inputs x H x W to N x outputs x H' x W'."""

    def __init__(
        self, inputs: int, outputs: int, kernel_size: int, stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__(inputs, outputs, (kernel_size, kernel_size))
        self.stride, self.padding = (stride, stride), (padding, padding)

    def forward(self, features: Tensor) -> Tensor:
        kernel = self.kernel()
        if self.padding == (0, 0) and features.shape[2:] == kernel.shape[1:3]:
            # One output position makes this a matrix product, which needs no kernel repacking.
            rows = features.permute(0, 2, 3, 1).flatten(1)
            return F.linear(rows, kernel.flatten(1), self.bias)[:, :, None, None]
        return convolve(features, kernel.permute(0, 3, 1, 2), self.bias, self.stride, self.padding)


class SpectralProjection(SpectralLayer):
    """A transposed convolution of a 1 x 1 map: N x inputs to N x outputs x height x width."""

    transposed = True

    def forward(self, latents: Tensor) -> Tensor:
        maps = (latents @ self.kernel().flatten(1)).unflatten(1, self.weight.shape[1:])
        return (maps if self.bias is None else maps + self.bias).permute(0, 3, 1, 2)


class _Box(torch.autograd.Function):
    """The gradient of this filter is the filter itself, with the other padding.

    Pooling's own backward pass takes four times as long on a CPU.
    """

    @staticmethod
    def forward(context: Any, maps: Tensor, padding: int) -> Tensor:
        context.padding = padding
        return F.avg_pool2d(maps, 2, 1, padding)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        return F.avg_pool2d(gradient, 2, 1, 1 - context.padding), None


def box_filter(maps: Tensor, padding: int) -> Tensor:
    """The mean of each 2 x 2 window, with a `padding` of 0 or 1."""
    if not maps.requires_grad:
        return F.avg_pool2d(maps, 2, 1, padding)
    if torch.compiler.is_compiling():  # Padded apart: CUDA got this gradient wrong before 2.14.
        return F.avg_pool2d(F.pad(maps, [padding] * 4), 2, 1)
    return _Box.apply(maps, padding)


class SpectralUpsampling(SpectralLayer):
    """Nearest-neighbour doubling and then a padded 3 x 3 convolution, without the doubled map.

    Doubling is zero insertion followed by a 2 x 2 box filter, and filters commute. So this is a
    stride-2 transposed convolution, with the box applied to the kernel (2.25 times fewer
    operations) or to the output (4 times fewer, but one more pass over the map). `weight` holds
    the 3 x 3 kernel turned by 180 degrees, as transposed convolutions read it.
    """

    transposed, gain = True, 4.0
    # With fewer inputs than this, the pass over the output saves little time and costs memory.
    BOX_ON_OUTPUT_FROM = 128

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, (3, 3))

    def forward(self, features: Tensor) -> Tensor:
        kernel = self.kernel().permute(0, 3, 1, 2)
        if len(kernel) >= self.BOX_ON_OUTPUT_FROM:
            return box_filter(convolve_transposed(features, kernel, self.bias, (2, 2)), 0)
        return convolve_transposed(features, box_filter(kernel, 1), self.bias, (2, 2), (1, 1))
