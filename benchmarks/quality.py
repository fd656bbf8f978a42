"""Time to quality: the DINOv2 distance of an unconditional model as it trains.

    python -m benchmarks.quality train cats/seen cats/unseen \\
        --preset fastgan --seconds 120 360 >> curves.jsonl
    python -m benchmarks.quality plot curves.jsonl curves.png

Further flags go to `pl-gans fit`. By default the images have 64 px, and the model `width=16`.
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import pl_gans
from benchmarks import learning
from pl_gans.media.writing import to_grid, write_image
from pl_gans.metrics import Evaluator, Extractor, frechet_distance

SAMPLES = 200


def train(flags, seen, unseen, side, steps, seconds, name, grid):
    network = Extractor("dinov2")
    known, others = (
        Evaluator(network, data.column("image"), 50, learning.DEVICE, progress=False)
        for root in (seen, unseen)
        for data in [pl_gans.ImageFolderDataModule(root, image_size=side)]
    )

    def score(model):
        result = known.evaluate(learning.held(model.sample(SAMPLES, seed=0)))
        return {
            "name": name or model.preset,
            "data": f"{Path(seen).resolve().parent.name}, {side} px",
            "seed": model.seed,
            "distance": result.scores["fd_dinov2"],
            "from unseen": frechet_distance(others.real_features().values, result.features.values),
            "recall": result.scores["recall_dinov2"],
            "copies": result.scores["copies"],
        }

    small = f"--data.root={seen}", f"--data.image_size={side}", "--model.width=16"
    model = learning.train(
        [*small, *flags], seconds or steps, score, "seconds" if seconds else "step"
    )
    if grid:
        write_image(
            to_grid(model.sample(32 if side < 256 else 8, seed=0), 8 if side < 256 else 4), grid
        )


def plot(flags, curves, out):
    """A panel for each set and size, with each name's median over the seeds within their range."""
    from matplotlib.figure import Figure

    panels = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for line in curves.read_text().splitlines():
        if line.startswith("{"):
            point = json.loads(line)
            panels[point["data"]][point["name"]][point["mark"]].append(point)
    rows, columns = -(-len(panels) // 2), min(2, len(panels))
    figure = Figure((4.4 * columns, 3 * rows), layout="constrained")
    for place, (title, names) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=title, xscale="log")
        for name, curve in sorted(names.items()):
            marks = [points for _, points in sorted(curve.items())]
            seconds = [statistics.median(point["seconds"] for point in part) for part in marks]
            distances = [[point["distance"] for point in part] for part in marks]
            axes.plot(seconds, list(map(statistics.median, distances)), "o-", label=name)
            axes.fill_between(seconds, [*map(min, distances)], [*map(max, distances)], alpha=0.2)
        ticks = sorted({int(spent) for line in axes.lines for spent in line.get_xdata()})
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.supxlabel("Seconds of training")
    figure.supylabel("Fréchet distance on DINOv2")
    figure.savefig(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    commands = parser.add_subparsers(required=True)
    training, plotting = (
        commands.add_parser("train", allow_abbrev=False),
        commands.add_parser("plot"),
    )
    training.set_defaults(run=train)
    training.add_argument("seen", help="the training photos")
    training.add_argument("unseen", help="others of their kind")
    training.add_argument("--side", type=int, default=64)
    training.add_argument("--steps", type=int, nargs="+", default=[200, 400, 1200, 3600])
    training.add_argument("--seconds", type=int, nargs="+", help="score at these times instead")
    training.add_argument("--name", help="that of the curve; by default the preset's")
    training.add_argument("--grid", type=Path, help="write the final samples here")
    plotting.set_defaults(run=plot)
    plotting.add_argument("curves", type=Path)
    plotting.add_argument("out", type=Path)
    known, flags = parser.parse_known_args()
    options = vars(known)
    options.pop("run")(flags, **options)
