"""Time to quality: the DINOv2 distance of `fastgan` and `projected-gan` as they train.

    python -m benchmarks.quality train photos/ fastgan 0 >> curves.jsonl    # a preset and a seed
    python -m benchmarks.quality plot curves.jsonl curves.png

A run has one core and 64 px images. Its clock is the CPU time spent on training, without scoring.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from pathlib import Path

import lightning as L
import torch

from benchmarks.fitting import QUIET, build
from pl_gans.media.writing import to_grid, write_image
from pl_gans.metrics import Evaluator, Extractor, samples_of

SAMPLES = 200


class Curve(L.Callback):
    """Prints a line of JSON at each of the given times, and ends the fit at the last."""

    def __init__(self, marks, **labels):
        self.marks, self.labels = sorted(marks), labels

    def on_train_start(self, trainer, module):
        real = trainer.datamodule.column("image")
        self.evaluator = Evaluator(Extractor("dinov2"), real, batch_size=4, progress=False)
        self.started = time.process_time()

    def on_train_batch_end(self, trainer, module, *_):
        if (spent := time.process_time() - self.started) < self.marks[0]:
            return
        distance = self.evaluator.evaluate(samples_of(module, SAMPLES, 0)).scores["fd_dinov2"]
        point = {"seconds": self.marks.pop(0), "step": trainer.global_step, "distance": distance}
        print(json.dumps(self.labels | point), flush=True)
        trainer.should_stop = not self.marks
        self.started = time.process_time() - spent


def train(root, preset, seed, seconds, grid, options):
    torch.set_num_threads(1)
    small = ["--data.image_size=64", "--model.width=16", "--model.compiled=false"]
    small += [f"--{option}" for option in options]
    model, data = build(
        [f"--preset={preset}", f"--data.root={root}", f"--model.seed={seed}", *small]
    )
    curve = Curve(seconds, preset=preset, seed=seed)
    L.Trainer(
        accelerator="cpu", precision="bf16-mixed", max_epochs=-1, callbacks=[curve], **QUIET
    ).fit(model, data)
    if grid:
        write_image(to_grid(model.sample(32, seed=0), 8), grid)


def plot(curves, out):
    """Each preset's median over the seeds, within their range."""
    from matplotlib.figure import Figure

    points = defaultdict(lambda: defaultdict(list))
    for line in curves.read_text().splitlines():
        if line.startswith("{"):
            point = json.loads(line)
            points[point["preset"]][point["seconds"]].append(point["distance"])
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for preset, curve in sorted(points.items()):
        seconds, distances = zip(*sorted(curve.items()))
        medians = list(map(statistics.median, distances))
        print(preset, dict(zip(seconds, map(round, medians))))
        axes.plot(seconds, medians, "o-", label=preset)
        axes.fill_between(seconds, list(map(min, distances)), list(map(max, distances)), alpha=0.2)
    axes.set(xlabel="Seconds of training on one core", ylabel="Fréchet distance on DINOv2", xlim=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    commands = parser.add_subparsers(required=True)
    training, plotting = commands.add_parser("train"), commands.add_parser("plot")
    training.set_defaults(run=train)
    for name in ("root", "preset", "seed"):
        training.add_argument(name)
    training.add_argument("--seconds", type=int, nargs="+", default=[100, 200, 400, 600])
    training.add_argument("--grid", type=Path, help="write the final samples here")
    training.add_argument("--options", nargs="+", default=[], help="such as model.width=8")
    plotting.set_defaults(run=plot)
    plotting.add_argument("curves", type=Path)
    plotting.add_argument("out", type=Path)
    options = vars(parser.parse_args())
    options.pop("run")(**options)
