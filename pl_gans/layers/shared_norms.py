"""Spectral normalisation of a whole network at once, for devices that wait for Python.

On its own, a layer takes some twenty small operations in each pass. Here it takes two for each
state of its weights, and two more in each backward pass; the rest are `foreach` calls.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.layers.spectral import SpectralLayer


class _DivideBySingularValues(torch.autograd.Function):
    """Each matrix times its `gain / value`, where `value` is `left @ matrix @ right`.

    Nothing is saved in autograd's way, so several backward passes may go through one result.
    """

    @staticmethod
    def forward(context: Any, facts: tuple[Any, ...], *matrices: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        context.facts, context.matrices = facts, [matrix.detach() for matrix in matrices]
        return tuple(torch._foreach_mul(matrices, facts[0]))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        used = [
            index
            for index, part in enumerate(gradients)
            if part is not None and context.needs_input_grad[index + 1]
        ]
        given, matrices, factors, values, lefts, rights = (
            [items[index] for index in used]
            for items in (gradients, context.matrices, *context.facts)
        )
        results: dict[int, Tensor] = {}
        if used:
            with torch.autocast(matrices[0].device.type, enabled=False):
                scaled = torch._foreach_mul(given, factors)
                products = [torch.dot(a.flatten(), b.flatten()) for a, b in zip(scaled, matrices)]
                pulls = torch._foreach_mul(lefts, torch._foreach_div(products, values))
                for index, part, pull, right in zip(used, scaled, pulls, rights):
                    results[index] = part.addr_(pull, right, alpha=-1)
        return None, *map(results.get, range(len(gradients)))


def _unit(vectors: list[Tensor]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """The vectors at length 1, and their lengths."""
    lengths = torch._foreach_clamp_min(torch._foreach_norm(vectors), 1e-12)
    return torch._foreach_div(vectors, lengths), lengths


class SharedNorms:
    """Normalises the spectral layers of some networks together, for all passes until `forget`.

    The first state of the weights in a step gets one power iteration. Later ones reuse its vector,
    whose error enters the norm only in the second order.
    """

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        layers = (layer for network in networks for layer in network.modules())
        self.layers = [
            item
            for item in layers
            if isinstance(item, SpectralLayer) and item.singular_vector is not None
        ]

    @property
    def is_shared(self) -> bool:
        return all(layer.shared_kernel is not None for layer in self.layers[:1])

    def share(self, iterate: bool) -> None:
        """Give each layer its kernel. Gradients reach the weights that now require them."""
        if not self.layers:
            return
        by_output = [layer.by_output().detach() for layer in self.layers]
        stored: Any = [layer.singular_vector for layer in self.layers]
        with torch.autocast(by_output[0].device.type, enabled=False):
            inputs, values = _unit(
                [matrix.T.mv(vector) for vector, matrix in zip(stored, by_output)]
            )
            outputs = stored
            if iterate:
                outputs, values = _unit(
                    [matrix @ vector for vector, matrix in zip(inputs, by_output)]
                )
                torch._foreach_copy_(stored, outputs)
            factors = torch._foreach_reciprocal(values)
            torch._foreach_mul_(factors, [layer.gain for layer in self.layers])
            pairs = [
                (a, b) if layer.transposed else (b, a)
                for layer, a, b in zip(self.layers, inputs, outputs)
            ]
            with torch.enable_grad():
                matrices = (layer.as_matrix() for layer in self.layers)
                kernels = _DivideBySingularValues.apply((factors, values, *zip(*pairs)), *matrices)
                for layer, kernel in zip(self.layers, kernels):
                    layer.shared_kernel = kernel.view_as(layer.weight)

    def forget(self) -> None:
        for layer in self.layers:
            layer.shared_kernel = None
