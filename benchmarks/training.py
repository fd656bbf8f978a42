"""FastGAN at 256 px and batch 8: `Trainer.fit` and `pl-gans fit` against the textbook loop."""

import tempfile
from contextlib import nullcontext

import pl_gans
from benchmarks import plain_fastgan
from benchmarks.fitting import COMMAND_ENVIRONMENT, Length, through_command, through_trainer
from benchmarks.measuring import heading, isolated, row
from pl_gans.core.allocator import retained_pages
from pl_gans.data import draw_flowers


def baseline(device, length, bf16=False, retain=False):
    with retained_pages() if retain else nullcontext():
        return length.summary(plain_fastgan.time_steps(device, bf16, length.steps), device)


def ours(device, length, root, precision, compiled=False):
    model, data = pl_gans.FastGANModule(compiled=compiled), pl_gans.ImageFolderDataModule(root)
    return through_trainer(model, data, device, length, precision=precision)


def command(device, length, root):
    flags = ["--preset=fastgan", f"--data.root={root}", "--fid=null", "--grid=null"]
    return through_command([*flags, "--trainer.devices=1"], device, length)


def run(device, steps, compiled):
    length = Length(2 * steps)
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
        draw_flowers(root, 100, 256)
        cases = {
            "Baseline, float32": (baseline,),
            "Baseline, bf16": (baseline, True),
            "Baseline, float32, pages retained": device == "cpu" and (baseline, False, True),
            "`Trainer.fit`, float32": (ours, root, "32-true"),
            "`Trainer.fit`, bf16": (ours, root, "bf16-mixed"),
            "`Trainer.fit`, bf16, compiled": compiled and (ours, root, "bf16-mixed", True),
            "`pl-gans fit`": (command, root),
        }
        heading("Case", "s/step", "Images/s", "Times as fast", "Peak GB", "First step, s")
        reference = None
        for name, (function, *arguments) in ((name, case) for name, case in cases.items() if case):
            # The compiler's cache is cold.
            environment = {"TORCHINDUCTOR_CACHE_DIR": cache}
            environment |= COMMAND_ENVIRONMENT if function is command else {}
            timing = isolated(function, device, length, *arguments, environment=environment)
            reference = reference or timing.seconds
            seconds, first, memory = timing
            row(name, seconds, 8 / seconds, reference / seconds, memory, first)
