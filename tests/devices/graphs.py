"""A stand-in for CUDA graphs on the CPU: it repeats the recorded operations, and no Python."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pl_gans.core import cuda_graphs, updater


def _tensors(tree):
    return [part for part in tree_leaves(tree) if isinstance(part, torch.Tensor)]


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


class Graph(TorchDispatchMode):
    """Like a real capture, recording changes no tensor that was there before."""

    def __init__(self):
        super().__init__()
        self.calls, self.made, self.before = [], set(), {}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        # Aliases keep their shapes, and the memory that they point to, whatever happens later.
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options or {}))
        for part in _tensors(given):
            if (key := _address(part)) not in self.made and key not in self.before:
                self.before[key] = part.untyped_storage(), part.untyped_storage().clone()
        result = function(*arguments, **options or {})
        inputs = set(map(_address, _tensors(given)))
        new = [None if _address(part) in inputs else part.detach() for part in _tensors(result)]
        self.made.update(_address(part) for part in new if part is not None)
        if function.namespace == "aten" and torch.Tag.inplace_view not in function.tags:
            self.calls.append((function, given, new))
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for function, (arguments, options), places in self.calls:
                for place, value in zip(places, _tensors(function(*arguments, **options))):
                    if place is not None:
                        place.untyped_storage().copy_(value.untyped_storage())


def capture(work, earlier):
    with torch.random.fork_rng([]), Graph() as graph:
        result = work()
    for storage, saved in graph.before.values():
        storage.copy_(saved)
    return graph, result


@contextmanager
def simulated_graphs():
    with (
        mock.patch.object(updater, "replays_on", lambda device: True),
        mock.patch.multiple(
            cuda_graphs,
            capture=capture,
            has_room=lambda device: True,
            noting_host_work=lambda: nullcontext([]),
        ),
    ):
        yield
