"""Decides whether a fit compiles its networks."""

import logging
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from unittest import mock

import torch
from lightning.pytorch import Trainer
from torch import nn

from pl_gans.core.lightning_compat import time_limit
from pl_gans.errors import InputError
from pl_gans.layers import compile_network, uncompile_network

Compiled = bool | Literal["auto"]

# A shorter run would not win back the time that compiling takes.
LEAST_STEPS, LEAST_SECONDS = 5000, 1800
MOST_SHAPES = 128


def should_compile(choice: Compiled, trainer: Trainer, before: bool | None) -> bool:
    """With "auto", only a long run on a CPU with a compiler: no GPU's gain has been measured.

    A resumed run then stays as it was `before`, since compiled code rounds differently.
    """
    on_cpu = trainer.strategy.root_device.type == "cpu"
    if choice == "auto":
        return on_cpu and (_is_long(trainer) if before is None else before) and _has_compiler()
    if choice and on_cpu and not _has_compiler():
        raise InputError("compiled=True needs a C++ compiler. Install g++, or name one in $CXX.")
    return choice


@contextmanager
def compiled_networks(networks: Iterable[nn.Module], device: torch.device) -> Iterator[None]:
    """Compile the networks for the block, and leave them and torch's settings as they were."""
    import torch._dynamo.config
    import torch._functorch.config

    for network in networks:
        compile_network(network, device)
    try:
        with (
            # Two backward passes may share one graph, whose buffers must outlive the first.
            torch._functorch.config.patch(donated_buffer=False),
            # Networks of one class, as at each level of a pyramid, share one limit on their shapes.
            torch._dynamo.config.patch(recompile_limit=MOST_SHAPES),
        ):
            yield
    finally:
        for network in networks:
            uncompile_network(network)


def _is_long(trainer: Trainer) -> bool:
    steps, seconds = trainer.estimated_stepping_batches, time_limit(trainer) or LEAST_SECONDS
    return not 0 <= steps < LEAST_STEPS and seconds >= LEAST_SECONDS


def _has_compiler() -> bool:
    # Torch's build tools miss CUDA when they are imported, though a CPU's kernels need none.
    with mock.patch.object(logging.getLogger("torch.utils.cpp_extension"), "disabled", True):
        import torch.utils.cpp_extension  # noqa: F401
        from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except RuntimeError:
        return False
    # The kernels are built as Python extensions, and some distributions ship the headers apart.
    return Path(sysconfig.get_path("include"), "Python.h").exists()
