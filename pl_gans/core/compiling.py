"""Decides whether a fit compiles its networks, and whether it replays CUDA graphs."""

import inspect
import logging
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from unittest import mock

import torch
from lightning.pytorch import callbacks
from torch import nn

from pl_gans.core import updater
from pl_gans.errors import InputError
from pl_gans.layers import compile_network, uncompile_network
from pl_gans.messages import say

if TYPE_CHECKING:
    from pl_gans.core.module import GANModule

Compiled = bool | Literal["auto", "cuda-graph"]

MOST_SHAPES = 128
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
# Lightning's callbacks that change nothing in a step.
_ONLOOKERS = (
    callbacks.Checkpoint,
    callbacks.DeviceStatsMonitor,
    callbacks.EarlyStopping,
    callbacks.LearningRateMonitor,
    callbacks.ModelSummary,
    callbacks.ProgressBar,
    callbacks.Timer,
)


def should_compile(choice: Compiled, device: torch.device, before: bool) -> bool:
    """With "auto", a resumed run stays as it was `before`: compiled code rounds differently."""
    on_cpu = device.type == "cpu"
    if choice is True and on_cpu and not _has_compiler():
        raise InputError("compiled=True needs a C++ compiler. Install g++, or name one in $CXX.")
    return choice is True or (choice == "auto" and before and (not on_cpu or _has_compiler()))


def should_replay(module: "GANModule") -> bool:
    """Whether steps are replayed as CUDA graphs: if asked for, or if that cannot go wrong."""
    if not (module.compiled and updater.replays_on(module.device)):
        return False
    obstacle = _obstacle(module)
    if module.compiled == "cuda-graph":
        if obstacle:
            raise InputError(f'compiled="cuda-graph" does not work with {obstacle}.')
        return True
    if not obstacle and (doubt := _users_code(module)):
        say(
            f"Steps are not replayed as CUDA graphs, which would skip the Python in {doubt}. If "
            'that does the same in every step, compiled="cuda-graph" may be several times faster.'
        )
        return False
    return not obstacle


def _obstacle(module: "GANModule") -> str | None:
    updaters = module.optimizer_set.updaters.values()
    obstacles = {
        "several processes": module.trainer.world_size > 1,
        "detect_anomaly": torch.is_anomaly_enabled(),
        "an optimizer that is not fused": not all(item.is_fused for item in updaters),
        "gradient_noise": any(item.recipe.gradient_noise for item in updaters),
    }
    return next((name for name, present in obstacles.items() if present), None)


def _users_code(module: "GANModule") -> str | None:
    """The name of something of the user's that could make one step differ from the next."""
    if module.own_networks:
        return f"your {module.own_networks[0]}"
    parts = [*module.modules(), *module.trainer.callbacks]
    for part in parts:
        kind, name = type(part), type(part).__name__
        onlooker = isinstance(part, _ONLOOKERS) and kind.__module__.startswith("lightning.")
        if not (onlooker or kind.__module__.startswith(("pl_gans.", "torch.", "timm."))):
            return name
        if any(inspect.isfunction(getattr(kind, key, None)) for key in vars(part)):
            return f"a replaced method of {name}"
        if any(getattr(part, hooks, None) for hooks in _HOOKS):
            return f"a hook of {name}"
    hooked = any(weight._backward_hooks for weight in module.parameters())
    return "a hook of a parameter" if hooked else None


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
