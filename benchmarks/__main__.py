"""Times pl_gans beside its baselines and prints Markdown tables. Run it on a quiet machine."""

import argparse
import os

import torch

from benchmarks import data, families, operations, precisions, ranks, training, using
from benchmarks.cases import CASES

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suite",
        nargs="?",
        default="training",
        choices=(
            "training",
            "precisions",
            "families",
            "operations",
            "ranks",
            "data",
            "scale",
            "using",
        ),
    )
    parser.add_argument(
        "--device", default="cuda" if torch.cuda.is_available() else "cpu", choices=("cpu", "cuda")
    )
    parser.add_argument("--steps", type=int, help="timed steps a case: 8 on a CPU, 50 on CUDA")
    parser.add_argument("--compiled", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, help="only these of `families` or `precisions`"
    )
    options = parser.parse_args()
    hardware = (
        torch.cuda.get_device_name() if options.device == "cuda" else f"{os.cpu_count()} CPU cores"
    )
    print(f"torch {torch.__version__}, {hardware}")
    if options.suite == "training":
        training.run(
            options.device,
            options.steps or (8 if options.device == "cpu" else 50),
            options.compiled,
        )
    elif options.suite == "precisions":
        precisions.run(options.device, options.cases)
    elif options.suite == "families":
        families.run(options.device, options.cases)
    elif options.suite == "operations":
        operations.run()
    elif options.suite == "ranks":
        ranks.run(options.device)
    elif options.suite == "using":
        using.run(options.device)
    elif options.suite == "data":
        data.delivery()
    else:
        data.scale()
