"""Whether a conditional model draws the class that was asked for, and what a rare class gains.

    python -m benchmarks.classes accuracy flowers/ --steps 1000 4000
    python -m benchmarks.classes rare flowers/ tulips

The models have `width=16`, and the images 64 px. Further flags go to `pl-gans fit`.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F

import pl_gans
from benchmarks.learning import DEVICE, held, train
from pl_gans.media.writing import to_grid, write_image
from pl_gans.metrics import Evaluator, Extractor, frechet_distance

SIDE, SAMPLES, RARE = 64, 100, 15


def fit(root, recipe, steps, score, *flags):
    small = f"--data.image_size={SIDE}", "--model.width=16"
    return train([*recipe, f"--data.root={root}", *small, *flags], steps, score)


def linear_probe(features, labels):
    """Logistic regression with a little weight decay, as a function from features to classes."""
    layer = torch.nn.Linear(features.shape[1], labels.shape[1])
    optimizer = torch.optim.Adam(layer.parameters(), 0.01, weight_decay=0.01)
    for _ in range(300):
        optimizer.zero_grad()
        F.cross_entropy(layer(features), labels).backward()
        optimizer.step()
    return lambda rows: layer(rows).argmax(1)


def accuracy(root, recipe, steps, grid):
    """The share of samples that a probe, fitted to the real images, gives the requested class."""
    data = pl_gans.LabelledImageDataModule(root, image_size=SIDE, held_out=0)
    network, labels = Extractor("dinov2"), data.column("label").whole()
    real = Evaluator(network, data.column("image"), 16, DEVICE, False).real_features().values
    tested = torch.arange(len(real)) % 4 == 0
    probe = linear_probe(real[~tested], labels[~tested])
    right = probe(real[tested]) == labels[tested].argmax(1)
    print(json.dumps({"probe on unseen real images": right.float().mean().item()}), flush=True)

    def score(model):
        asked = torch.arange(count := SAMPLES // 2 * len(model.labels)) % len(model.labels)
        batches = model.sample_batches(count, 0, label=asked)
        features = torch.cat([network(part, model.device).values for part in batches])
        right, scores = probe(features) == asked, {}
        for number, name in enumerate(model.labels):
            # One image a class would be perfectly accurate.
            spread = (
                features[asked == number].var(0).sum() / real[labels[:, number] == 1].var(0).sum()
            )
            scores[name] = {
                "right": right[asked == number].float().mean().item(),
                "diversity": spread.sqrt().item(),
            }
        return {"right": right.float().mean().item()} | scores

    model = fit(root, recipe, steps, score, "--model.conditional=true", "--data.held_out=0")
    if grid:
        write_image(to_grid(model.preview(8 * len(model.labels), 0), 1), grid)


def rare(root, name, recipe, steps, grid):
    """One class cut to 15 images: its distance from those left out, trained alone and with all."""
    with tempfile.TemporaryDirectory() as folder:
        kept, unseen = shutil.copytree(root, Path(folder, "kept")), Path(folder, "unseen")
        unseen.mkdir()
        for path in sorted((kept / name).iterdir())[RARE:]:
            path.rename(unseen / path.name)
        network, rows = Extractor("dinov2"), []
        seen, others = (
            Evaluator(network, data.column("image"), 16, DEVICE, False)
            for path in (kept / name, unseen)
            for data in [pl_gans.ImageFolderDataModule(path, image_size=SIDE)]
        )

        def score(model):
            images = model.sample(SAMPLES, 0, label=name if model.conditional else None)
            result = seen.evaluate(held(images))
            distance = frechet_distance(others.real_features().values, result.features.values)
            rows.append(images[:8])
            return {
                "conditional": model.conditional,
                "from unseen": distance,
                "from seen": result.scores["fd_dinov2"],
                "copies": result.scores["copies"],
            }

        conditional = "--model.conditional=true", "--data.held_out=0", "--data.balance=0.5"
        fit(kept, recipe, steps, score, *conditional)
        fit(kept / name, recipe, steps, score)
    if grid:
        write_image(to_grid(torch.cat(rows), 8), grid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.classes", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run, names in ((accuracy, ["root"]), (rare, ["root", "name"])):
        command = commands.add_parser(run.__name__, help=run.__doc__, allow_abbrev=False)
        command.set_defaults(run=run)
        for argument in names:
            command.add_argument(argument)
        command.add_argument("--preset", default="projected-gan")
        command.add_argument("--steps", type=int, nargs="+", default=[4000])
        command.add_argument("--grid", type=Path, help="write some samples here")
    known, flags = parser.parse_known_args()
    options = vars(known)
    options["recipe"] = [f"--preset={options.pop('preset')}", *flags]
    torch.manual_seed(0)
    options.pop("run")(**options)
