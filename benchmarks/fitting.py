"""Times the steps of a fit, through `Trainer.fit` and through `pl-gans fit`."""

import statistics
import tempfile
from typing import NamedTuple

import lightning as L

from benchmarks.measuring import now, peak_memory
from pl_gans.cli import main
from pl_gans.cli.configuration import GANCommandLine

QUIET = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)
# The command sets this before torch loads, which in a benchmark's process has already happened.
COMMAND_ENVIRONMENT = {"THP_MEM_ALLOC_ENABLE": "1"}


class Length(NamedTuple):
    """At least `steps`, two whole cycles, and `seconds` after the first step."""

    steps: int = 0
    seconds: float = 0
    cycle: int = 1

    def reached(self, times):
        long = len(times) >= max(self.steps, 2 * self.cycle) and sum(times[1:]) >= self.seconds
        return long and len(times) % self.cycle == 0

    def summary(self, times, device):
        """The median over the later half of the cycles. The earlier half warms up."""
        starts = range(0, len(times), self.cycle)
        cycles = [statistics.fmean(times[start : start + self.cycle]) for start in starts]
        return Timing(statistics.median(cycles[len(cycles) // 2 :]), times[0], peak_memory(device))


class Timing(NamedTuple):
    """Seconds of a usual step and of the first, and peak gigabytes."""

    seconds: float
    first: float
    memory: float


class Stopwatch(L.Callback):
    """Times whole iterations, with their data, logging and callbacks, and then ends the fit.

    It talks through its class, because the command line makes the instance.
    """

    length, times = Length(), ()

    def on_train_start(self, trainer, module):
        Stopwatch.times, self.since = [], now(module.device.type)

    def on_train_batch_end(self, trainer, module, *_):
        self.times.append(now(module.device.type) - self.since)
        self.since += self.times[-1]
        trainer.should_stop = self.length.reached(self.times)


def build(flags):
    """The module and the data that `pl-gans fit` would train."""
    setup = GANCommandLine(flags, with_trainer=False)
    return setup.model, setup.datamodule


def through_trainer(model, data, device, length, callbacks=(), **options):
    Stopwatch.length = length
    settings = QUIET | {"devices": 1, "max_epochs": -1, "limit_val_batches": 0} | options
    L.Trainer(accelerator=device, callbacks=[Stopwatch(), *callbacks], **settings).fit(model, data)
    return length.summary(Stopwatch.times, device)


def through_command(flags, device, length):
    Stopwatch.length = length
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "accelerator": device,
            "callbacks": f"{__name__}.Stopwatch",
            "default_root_dir": folder,
            "limit_val_batches": 0,
            "enable_progress_bar": False,
            "enable_checkpointing": False,
        }
        main(["fit", *flags, *(f"--trainer.{name}={value}" for name, value in options.items())])
    return length.summary(Stopwatch.times, device)
