"""The `pl-gans` command. Nothing here imports torch until a command runs."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from pl_gans.cli.arguments import build_parser
from pl_gans.errors import DivergenceError, InputError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A fault in the input ends it with one message and status 1."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # Huge pages make a CPU's large tensors cheaper to touch. Torch reads this once, at import.
    if "torch" not in sys.modules and sys.platform == "linux":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        if arguments and (name := arguments[0]) in ("fit", "preview"):
            getattr(import_module(f"pl_gans.cli.{name}"), name)(arguments[1:])
        else:
            options = vars(build_parser().parse_args(arguments))
            module, function = options.pop("run").split(":")
            getattr(import_module(f"pl_gans.cli.{module}"), function)(**options)
    except (InputError, DivergenceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
