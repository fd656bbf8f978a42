"""1-D kernels under weight norm or spectral norm, with torch's default initialisation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.layers import SpectralLayer
from pl_gans.layers.convolution import convolve
from pl_gans.layers.polyphase import convolve_1d


class WeightNormLayer(nn.Module):
    """A bias, and the kernel g v / |v|, where the norm is over all axes of v but the first.

    Unlike torch's two forms of weight norm, this one can be both pickled and copied.
    """

    def __init__(self, shape: tuple[int, int, int], outputs: int) -> None:
        super().__init__()
        bound = (shape[1] * shape[2]) ** -0.5
        direction = torch.empty(shape).uniform_(-bound, bound)
        self.weight_g = nn.Parameter(torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True))
        self.weight_v = nn.Parameter(direction)
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))

    def kernel(self) -> Tensor:
        return torch._weight_norm(self.weight_v, self.weight_g)


class RowConvolution(WeightNormLayer):
    """From N x inputs x 1 x L to N x outputs x 1 x L."""

    def __init__(self, inputs: int, outputs: int, size: int, dilation: int = 1) -> None:
        super().__init__((outputs, inputs, size), outputs)
        self.dilation, self.padding = (1, dilation), (0, dilation * (size // 2))

    def forward(self, maps: Tensor) -> Tensor:
        return F.conv2d(maps, self.kernel()[:, :, None], self.bias, 1, self.padding, self.dilation)


class ColumnConvolution(WeightNormLayer):
    """Down each column of N x inputs x L x P, to N x outputs x ceil(L / stride) x P."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__((outputs, inputs, size), outputs)
        self.stride, self.padding = (stride, 1), (size // 2, 0)

    def forward(self, maps: Tensor) -> Tensor:
        return convolve(maps, self.kernel()[..., None], self.bias, self.stride, self.padding)


class RowUpsampling(WeightNormLayer):
    """A transposed convolution of N x inputs x 1 x L, to N x outputs x 1 x (L x rate)."""

    def __init__(self, inputs: int, outputs: int, size: int, rate: int) -> None:
        super().__init__((inputs, outputs, size), outputs)
        self.rate, self.padding = rate, (size - rate) // 2

    def forward(self, maps: Tensor) -> Tensor:
        geometry = (1, self.rate), (0, self.padding)
        return F.conv_transpose2d(maps, self.kernel()[:, :, None], self.bias, *geometry)


class GroupedConvolution(WeightNormLayer):
    """From N x inputs x L to N x outputs x ceil(L / stride)."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, groups: int) -> None:
        super().__init__((outputs, inputs // groups, size), outputs)
        self.stride, self.groups = stride, groups

    def forward(self, maps: Tensor) -> Tensor:
        return convolve_1d(maps, self.kernel(), self.bias, self.stride, self.groups)


class SpectralGroupedConvolution(SpectralLayer):
    """`GroupedConvolution` under spectral norm. `weight` is outputs x 1 x size x inputs."""

    bias: nn.Parameter

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, groups: int) -> None:
        super().__init__(inputs // groups, outputs, (1, size))
        self.stride, self.groups, bound = stride, groups, (inputs // groups * size) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))

    def forward(self, maps: Tensor) -> Tensor:
        kernel = self.kernel().squeeze(1).transpose(1, 2)
        return convolve_1d(maps, kernel, self.bias, self.stride, self.groups)
