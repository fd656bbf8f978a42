"""Every family at its published size: training, inference, data start-up and evaluation."""

import contextlib
import tempfile
from concurrent.futures.process import BrokenProcessPool

import lightning as L
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from benchmarks import inputs
from benchmarks.cases import CASES, flags
from benchmarks.fitting import (
    COMMAND_ENVIRONMENT,
    QUIET,
    Length,
    build,
    through_command,
    through_trainer,
)
from benchmarks.measuring import heading, isolated, median_seconds, now, row
from pl_gans.callbacks import FID
from pl_gans.metrics.extractors import DINOV2

SECONDS, MANY, SCORED = 5, 16, 16


class OperationCounter(L.Callback, TorchDispatchMode):
    """Adds up the arithmetic of convolutions and matrix products in a fit's first `steps`."""

    def __init__(self, steps):
        TorchDispatchMode.__init__(self)
        self.steps, self.total = steps, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if formula := flop_registry.get(function.overloadpacket):
            self.total += formula(*arguments, **options or {}, out_val=result)
        return result

    def on_train_start(self, trainer, module):
        self.__enter__()

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step == self.steps:
            self.__exit__(None, None, None)


def convolution_rate(device, dtype):
    """Operations a second of a convolution that suits the hardware."""
    maps, kernel = (
        torch.randn(shape).to(device, dtype, memory_format=torch.channels_last)
        for shape in ((8 if device == "cpu" else 256, 256, 32, 32), (256, 256, 3, 3))
    )
    seconds = median_seconds(lambda: F.conv2d(maps, kernel, padding=1), 20, device)
    return 2 * kernel.numel() * len(maps) * 32 * 32 / seconds


def in_python(name, device, length):
    """Seconds of each task, and a step's images and operations."""
    model, data = build(flags(name, "--model.compiled=false"))
    started = now()
    data.setup()
    results = {"start": now() - started, "images": data.batch_size}
    counter = OperationCounter(length.cycle)
    results["bf16"] = through_trainer(
        model, data, device, length, [counter], precision="bf16-mixed"
    )
    results["float32"] = through_trainer(model, data, device, length)
    results["operations"] = counter.total / length.cycle

    use = CASES[name].use
    results["one"] = median_seconds(lambda: use(model.to(device), 1), 3, device)
    started = now(device)
    use(model, MANY)
    results["many"] = now(device) - started

    by_distance = model.task.compares and name != "pix2pix"
    scores = (
        [FID("dinov2", f"{DINOV2}.safetensors", count=SCORED, real_count=SCORED)]
        if by_distance
        else []
    )
    trainer = L.Trainer(
        accelerator=device, devices=1, limit_val_batches=1, callbacks=scores, **QUIET
    )
    started = now(device)
    trainer.validate(model, data, verbose=False)
    return results | {"evaluation": now(device) - started}


def measure(name, device):
    length = Length(0, SECONDS, CASES[name].cycle)
    with tempfile.TemporaryDirectory() as cache:
        environment = {"PL_GANS_CACHE": cache}
        results = isolated(in_python, name, device, length, environment=environment)
        environment |= COMMAND_ENVIRONMENT
        results["command"] = isolated(
            through_command, flags(name), device, length, environment=environment
        )
    return results


def run(device, names):
    rates = {
        kind: isolated(convolution_rate, device, kind) for kind in (torch.float32, torch.bfloat16)
    }
    print(
        "Convolution: {:.0f} GFLOP/s in float32, {:.0f} in bf16.".format(
            *(rate / 1e9 for rate in rates.values())
        )
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        isolated(inputs.write_all, folder)
        heading(
            "Case",
            "`Trainer.fit`, float32",
            "bf16",
            "`pl-gans fit`",
            "Against float32",
            "Against bf16",
            "Peak GB",
            "Of convolution rate",
        )
        measured = {}
        for name in names or CASES:
            try:
                results = measured[name] = measure(name, device)
            except BrokenProcessPool:
                row(name, "killed, probably for lack of memory")
                continue
            plain, half, tuned = (results[key].seconds for key in ("float32", "bf16", "command"))
            row(
                name,
                *(results["images"] / seconds for seconds in (plain, half, tuned)),
                plain / tuned,
                half / tuned,
                results["command"].memory,
                f"{results['operations'] / tuned / max(rates.values()):.0%}",
            )

    heading("Case", "One input, ms", f"{MANY} inputs, per s", "Data start-up, s", "Evaluation, s")
    for name, results in measured.items():
        row(
            name,
            1000 * results["one"],
            MANY / results["many"],
            results["start"],
            results["evaluation"],
        )
