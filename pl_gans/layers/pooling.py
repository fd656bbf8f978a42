"""Average pooling whose gradient every device can take, and repeat to the last bit.

Off the CPU, torch's adaptive pooling has no deterministic backward pass on CUDA, and MPS refuses
both uneven windows and the backward pass of channels-last maps. A mean over a view has none of
these faults.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _window_means(maps: Tensor, height: int, width: int) -> Tensor:
    windows = maps.permute(0, 2, 3, 1).unflatten(2, (-1, width)).unflatten(1, (-1, height))
    return windows.mean((2, 4)).permute(0, 3, 1, 2)


class HalvingPool(nn.Module):
    """`nn.AvgPool2d(2)`."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.device.type == "cpu" or maps.shape[2] % 2 or maps.shape[3] % 2:
            return F.avg_pool2d(maps, 2)
        return _window_means(maps, 2, 2)


def pool_to(maps: Tensor, side: int) -> Tensor:
    """`F.adaptive_avg_pool2d(maps, side)`."""
    height, width = maps.shape[2:]
    if maps.device.type == "cpu":
        return F.adaptive_avg_pool2d(maps, side)
    if (height, width) == (side, side):
        return maps
    if height % side == width % side == 0:
        return _window_means(maps, height // side, width // side)
    for axis, length in ((2, height), (3, width)):
        bounds = (
            (place * length // side, -(-(place + 1) * length // side)) for place in range(side)
        )
        maps = torch.stack(
            [maps.narrow(axis, low, high - low).mean(axis) for low, high in bounds], axis
        )
    return maps
