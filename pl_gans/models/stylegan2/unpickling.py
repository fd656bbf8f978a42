"""Reads NVIDIA's .pkl files without running them.

Opened the usual way, such a file executes the source code that it embeds. Here, each of the few
names that a file may use stands for a function of ours, and any other name ends the reading.
"""

import io
from collections.abc import Callable
from typing import Any

from pl_gans.errors import InputError, is_system_error
from pl_gans.files import PathLike
from pl_gans.unpickling import AllowList, ForbiddenNameError, read_old_format


class _Unused:
    """Stands in for NumPy's scalars and their types, which no weight depends on."""

    def __setstate__(self, state: Any) -> None:
        pass


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch.storage._load_from_bytes": lambda content: read_old_format(io.BytesIO(content)),
    # The argument holds the module's source, which stays text, and its attributes as "state".
    "torch_utils.persistence._reconstruct_persistent_obj": lambda description: description,
    "numpy.dtype": lambda *_: _Unused(),
    "numpy.core.multiarray.scalar": lambda *_: _Unused(),
    "numpy._core.multiarray.scalar": lambda *_: _Unused(),
}


def read_pickle(path: PathLike) -> Any:
    """The file's content, with each network as a dict that `module_state` can read."""
    with open(path, "rb") as file:
        try:
            return AllowList(file, _FUNCTIONS, {"dnnlib.util.EasyDict": dict}).load()
        except ForbiddenNameError as error:
            if str(error).startswith("dnnlib.tflib"):
                raise InputError(
                    f"{path} is refused: it is from the TensorFlow code. Convert it with legacy.py "
                    "of NVIDIA's stylegan2-ada-pytorch."
                ) from None
            raise InputError(
                f"{path} is refused: it names {str(error)!r:.100}, which no file of StyleGAN2's "
                "weights needs. Nothing in it was run."
            ) from None
        except Exception as error:  # Damaged bytes surface as nearly any type.
            if isinstance(error, OSError) and is_system_error(error):
                raise
            raise InputError(f"{path} is truncated, damaged or not a checkpoint.") from error


def module_state(module: Any, prefix: str = "") -> dict[str, Any]:
    """A pickled network's `state_dict`, plus each layer's "conv_clamp" where it has one."""
    state = module["state"]
    found = {**state["_parameters"], **state["_buffers"]}
    named = {prefix + name: value for name, value in found.items() if value is not None}
    if "conv_clamp" in state:
        named[f"{prefix}conv_clamp"] = state["conv_clamp"]
    for name, child in state["_modules"].items():
        named |= module_state(child, f"{prefix}{name}.") if child is not None else {}
    return named
