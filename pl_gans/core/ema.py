"""The exponential moving average (EMA) of a generator, kept right for eval mode."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.core.statistics import finite_buffers
from pl_gans.errors import InputError
from pl_gans.layers import SpectralLayer
from pl_gans.tasks.base import Inputs


class EMA:
    """A frozen copy of `source` whose parameters trail those of `source`.

    Averaged weights need buffers of their own. `refresh` derives them lazily, as a pure function
    of the two networks, so that previews and saves cannot change a run.
    """

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.source, self.decay = source, decay
        self.network = copy.deepcopy(source).eval().requires_grad_(False)
        self.stale = True

    def check(self) -> None:
        """Refuse a source whose layers were replaced after the copy was made."""
        layouts = [
            [(name, part.shape) for name, part in network.named_parameters()]
            for network in (self.source, self.network)
        ]
        if layouts[0] != layouts[1]:
            raise InputError(
                "A layer of the generator was replaced, and its EMA copy still has the old one. "
                "Build the whole network first, and pass it to the constructor as generator=...."
            )

    @torch.no_grad()
    def update(self, count: int) -> None:
        """Follow the source's update number `count`, from 1. Early averages are shorter."""
        decay = min(self.decay, count / (count + 9))
        averages, weights = list(self.network.parameters()), list(self.source.parameters())
        torch._foreach_lerp_(averages, weights, 1 - decay)  # type: ignore[arg-type]

    @torch.no_grad()
    def refresh(self, batches: Iterable[Any] | None) -> None:
        """Derive the buffers, with batch statistics from `batches` or else from the source."""
        _unsynchronize(self.network)
        for buffer, live in zip(self.network.buffers(), self.source.buffers(), strict=True):
            buffer.copy_(live)
        for layer in self.network.modules():
            if isinstance(layer, SpectralLayer) and layer.singular_vector is not None:
                layer.converge()
        if batches is not None:
            with finite_buffers([self.network]):
                _estimate_statistics(self.network, batches)
        self.stale = False


def _estimate_statistics(network: nn.Module, batches: Iterable[Any]) -> None:
    """Torch's `update_bn`, for all norms with running statistics, and with no wait."""
    layers = network.modules()
    norms = [
        item
        for item in layers
        if isinstance(item, nn.modules.batchnorm._NormBase) and item.track_running_stats
    ]
    if not norms:
        return
    momenta = [norm.momentum for norm in norms]
    try:
        network.train()
        for norm in norms:
            norm.reset_running_stats()
        for count, batch in enumerate(batches, 1):
            for norm in norms:
                norm.momentum = 1 / count
            if isinstance(batch, Inputs):
                network(*batch)
            else:
                network(batch[0] if isinstance(batch, list | tuple) else batch)
    finally:
        network.eval()
        for norm, momentum in zip(norms, momenta):
            norm.momentum = momentum


def _unsynchronize(network: nn.Module) -> None:
    """Undo `sync_batchnorm` on the average: one rank alone may refresh it, and must not wait."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.SyncBatchNorm):
            local = _AnyBatchNorm(layer.num_features, layer.eps, layer.momentum, layer.affine)
            local.load_state_dict(layer.state_dict(), assign=True)
            network.set_submodule(name, local.eval().requires_grad_(False))


class _AnyBatchNorm(nn.BatchNorm2d):
    """Takes inputs of any rank, since `SyncBatchNorm` has forgotten which it replaced."""

    def _check_input_dim(self, features: Tensor) -> None:
        pass
