"""Keeps a bad batch out of the networks' running statistics."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def finite_buffers(networks: Iterable[nn.Module]) -> Iterator[None]:
    """Undo any change in the block that leaves a float buffer NaN or infinite.

    It works on one flat copy, so it costs a few operations and never waits for the device.
    """
    buffers = [
        buffer.view(-1)
        for network in networks
        for buffer in network.buffers()
        if buffer.is_floating_point() and buffer.is_contiguous()
    ]
    before = torch.cat(buffers) if buffers else None
    yield
    if before is not None:
        after = torch.cat(buffers)
        kept = torch.where(after.abs() < torch.inf, after, before)
        torch._foreach_copy_(buffers, kept.split([len(buffer) for buffer in buffers]))
