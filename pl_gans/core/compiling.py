"""Decides whether a fit compiles its networks."""

import logging
import sysconfig
from pathlib import Path
from typing import Literal

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Timer

from pl_gans.errors import InputError

Compiled = bool | Literal["auto"]

# A shorter run would not win back the time that compiling takes.
LEAST_STEPS, LEAST_SECONDS = 5000, 1800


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


def _is_long(trainer: Trainer) -> bool:
    timers = [item for item in trainer.callbacks if isinstance(item, Timer)]  # type: ignore[attr-defined]
    seconds = [timer._duration for timer in timers if timer._duration]
    steps = trainer.estimated_stepping_batches
    return not 0 <= steps < LEAST_STEPS and all(limit >= LEAST_SECONDS for limit in seconds)


def _has_compiler() -> bool:
    # Torch's build tools miss CUDA when they are imported, though a CPU's kernels need none.
    logging.getLogger("torch.utils.cpp_extension").addFilter(
        lambda record: not record.getMessage().startswith("No CUDA runtime is found")
    )
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except RuntimeError:
        return False
    # The kernels are built as Python extensions, and some distributions ship the headers apart.
    return Path(sysconfig.get_path("include"), "Python.h").exists()
