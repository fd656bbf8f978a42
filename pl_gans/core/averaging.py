"""The exponential moving average of a generator, kept right for eval mode."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.core.statistics import finite_buffers
from pl_gans.layers import SpectralLayer, folded


class WeightAverage:
    """A frozen copy of `source` whose parameters trail those of `source`.

    Averaged weights need buffers of their own. `refresh` derives them lazily, as a pure function
    of the two networks, so that previews and saves cannot change a run.
    """

    def __init__(self, source: nn.Module, decay: float) -> None:
        self.source, self.decay = source, decay
        self.network = copy.deepcopy(source).eval().requires_grad_(False)
        self.stale = True
        self._folded: tuple[Tensor, nn.Module] | None = None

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
                torch.optim.swa_utils.update_bn(batches, self.network)
        self.stale, self._folded = False, None

    @torch.no_grad()
    def folded(self) -> nn.Module:
        """The average with its norms folded away, rebuilt whenever its tensors have changed."""
        tensors = [part for part in self.network.state_dict().values() if part.is_floating_point()]
        # A few values of each tensor also reveal loads and edits that `update` never saw.
        fingerprint = torch.cat(
            [part.flatten()[:: 1 + part.numel() // 8].cpu() for part in tensors]
        )
        if (
            self._folded is None
            or not torch.equal(self._folded[0], fingerprint)
            or next(self._folded[1].parameters()).device != tensors[0].device
        ):
            # Tensors made in inference mode could never again take part in autograd.
            with torch.inference_mode(False):
                self._folded = fingerprint, folded(self.network)
        return self._folded[1]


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
