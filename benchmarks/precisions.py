"""Every family at its published size, in three precisions, beside its textbook loop."""

import contextlib
import tempfile

import lightning as L
import torch

from benchmarks import inputs
from benchmarks.cases import CASES, flags
from benchmarks.fitting import QUIET, build
from benchmarks.measuring import heading, isolated, now, quietly, row
from benchmarks.plain_families import LOOPS, make_plain
from pl_gans.cli.configuration import has_native_bf16

# Whether it is the textbook loop, and the precision.
COLUMNS = {
    "Textbook, float32": (True, "32-true"),
    "Textbook, bf16": (True, "bf16-mixed"),
    "float32": (False, "32-true"),
    "bf16": (False, "bf16-mixed"),
    "float16": (False, "16-mixed"),
}
SECONDS = 0.7


class Pace(L.Callback):
    """The mean time of whole cycles of steps, with no wait for the device between them.

    Attributes:
        seconds: The result, once there is one.
    """

    def __init__(self, device, cycle):
        self.device, self.cycle, self.steps, self.seconds = device, cycle, 0, None
        self.warm_up = cycle if cycle > 1 else 6 if device == "cuda" else 2

    def begin(self):
        self.started = now(self.device)

    def tick(self):
        """Call it after each step. True once the time is known."""
        self.steps += 1
        timed = self.steps - self.warm_up
        if not timed:
            self.begin()
        elif timed >= 3 and not timed % self.cycle and now() - self.started > SECONDS:
            self.seconds = (now(self.device) - self.started) / timed
        return self.seconds is not None

    def on_train_batch_end(self, trainer, module, *_):
        trainer.should_stop = self.tick()


def measure(name, textbook, precision, pace):
    """Seconds a step. On CUDA, both sides may use TensorFloat-32, and neither tunes cuDNN."""
    device = pace.device
    torch.backends.cuda.matmul.allow_tf32 = True
    if textbook and name in LOOPS:
        casting = torch.autocast(device, torch.bfloat16, enabled=precision != "32-true")
        next(True for _ in LOOPS[name](device, casting) if pace.tick())
        return pace.seconds
    model, data = build(flags(name))
    limits = {"devices": 1, "max_steps": 10**6, "limit_val_batches": 0, **QUIET}
    trainer = L.Trainer(accelerator=device, precision=precision, callbacks=[pace], **limits)
    trainer.fit(make_plain(model) if textbook else model, data)
    return pace.seconds


def run(device, names):
    # An emulated precision would only show how slow the emulation is.
    native = {
        "32-true": True,
        "bf16-mixed": has_native_bf16(device, "auto"),
        "16-mixed": device == "cuda",
    }
    columns = {name: column for name, column in COLUMNS.items() if native[column[1]]}
    compared = [name for name in columns if f"Textbook, {name}" in columns]
    # Only on a CPU does one case's allocator change the next one's time.
    call = isolated if device == "cpu" else quietly
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        isolated(inputs.write_all, folder)
        heading("Milliseconds a step", *columns, *(f"Ratio, {name}" for name in compared))
        for name in names or (name for name in CASES if "," not in name):
            times = {
                title: 1000 * call(measure, name, *column, Pace(device, CASES[name].cycle))
                for title, column in columns.items()
            }
            ratios = (times[f"Textbook, {title}"] / times[title] for title in compared)
            row(name, *times.values(), *ratios)
