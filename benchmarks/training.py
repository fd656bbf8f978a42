"""FastGAN at 256 px and batch 8: `Trainer.fit` and `pl-gans fit` against the textbook loop."""

import statistics
import tempfile
from itertools import pairwise

import lightning as L

import pl_gans
from benchmarks import plain_fastgan
from benchmarks.measuring import heading, isolated, now, peak_memory, row
from pl_gans.cli import main
from pl_gans.core.allocator import retain_pages
from pl_gans.data import draw_flowers

WARM_UP = 5


class Stopwatch(L.Callback):
    """Times whole iterations, with their data, logging and callbacks."""

    ticks = ()

    def on_train_start(self, trainer, module):
        Stopwatch.ticks = [now(module.device.type)]

    def on_train_batch_start(self, trainer, module, *_):
        Stopwatch.ticks.append(now(module.device.type))

    @classmethod
    def seconds(cls):
        """The first step, and the median of those after the warm-up."""
        steps = [end - start for start, end in pairwise(cls.ticks[1:])]
        return steps[0], statistics.median(steps[WARM_UP:])


def baseline(device, steps, bf16=False, retain=False):
    if retain:
        retain_pages(True)
    seconds = plain_fastgan.time_steps(device, bf16, WARM_UP + steps)
    return seconds[0], statistics.median(seconds[WARM_UP:]), peak_memory(device)


def through_trainer(device, steps, root, precision, compiled=False):
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(
            accelerator=device,
            devices=1,
            precision=precision,
            max_steps=WARM_UP + steps + 1,
            callbacks=[Stopwatch()],
            default_root_dir=folder,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(pl_gans.FastGANModule(compiled=compiled), pl_gans.ImageFolderDataModule(root))
    return *Stopwatch.seconds(), peak_memory(device)


def through_command(device, steps, root):
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "preset": "fastgan",
            "data.root": root,
            "fid": "null",
            "grid": "null",
            "trainer.accelerator": device,
            "trainer.devices": 1,
            "trainer.max_steps": WARM_UP + steps + 1,
            "trainer.callbacks": f"{__name__}.Stopwatch",
            "trainer.default_root_dir": folder,
            "trainer.enable_progress_bar": False,
            "trainer.enable_checkpointing": False,
        }
        main(["fit", *(f"--{name}={value}" for name, value in options.items())])
    return *Stopwatch.seconds(), peak_memory(device)


def run(device, steps, compiled):
    with tempfile.TemporaryDirectory() as root:
        draw_flowers(root, 100, 256)
        on_cpu = device == "cpu"
        cases = {
            "Baseline, float32": (baseline,),
            "Baseline, bf16": (baseline, True),
            "Baseline, float32, pages retained": on_cpu and (baseline, False, True),
            "`Trainer.fit`, float32": (through_trainer, root, "32-true"),
            "`Trainer.fit`, bf16": (through_trainer, root, "bf16-mixed"),
            "`Trainer.fit`, bf16, compiled": compiled
            and (through_trainer, root, "bf16-mixed", True),
            "`pl-gans fit`": (through_command, root),
        }
        heading(
            "Case", "s/step", "Images/s", "Times as fast", "Peak GB", "Of baseline", "First step, s"
        )
        reference = None
        for name, (function, *arguments) in ((name, case) for name, case in cases.items() if case):
            # The command sets this before torch loads, which here has already happened.
            environment = {"THP_MEM_ALLOC_ENABLE": "1"} if function is through_command else {}
            first, seconds, memory = isolated(
                function, device, steps, *arguments, environment=environment
            )
            reference = reference or (seconds, memory)
            row(
                name,
                seconds,
                8 / seconds,
                reference[0] / seconds,
                memory,
                f"{memory / reference[1]:.0%}",
                first,
            )
