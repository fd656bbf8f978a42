"""The `pl-gans` command. Nothing here imports torch until a command runs."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pl_gans.cli.arguments import OWN_PARSERS, build_parser
from pl_gans.errors import DivergenceError, InputError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A fault in the input ends it with one message and status 1."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # Huge pages make a CPU's large tensors cheaper to touch. Torch reads this once, at import.
    if "torch" not in sys.modules and sys.platform == "linux":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        # Threads that spin while they wait lose their core to any busy neighbour.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # As under `python -m`, so that `--class my_module.Name` finds a file in the working folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    options: dict[str, Any]
    try:
        if arguments and arguments[0] in OWN_PARSERS:
            run, options = (
                OWN_PARSERS[arguments[0]][0],
                {"command": arguments[0], "arguments": arguments[1:]},
            )
        else:
            options = vars(build_parser().parse_args(arguments))
            run = options.pop("run")
        module, function = run.split(":")
        getattr(import_module(f"pl_gans.cli.{module}"), function)(**options)
    except (InputError, DivergenceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
