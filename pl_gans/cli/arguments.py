"""The list of commands, and the arguments of those that need no model or class to know them."""

import argparse
import re
from functools import partial
from pathlib import Path

from pl_gans.models import registry

# These read their own arguments: LightningCLI's, or those of a model's task.
OWN_PARSERS = {
    "fit": ("fit:fit", "train from a preset or a LightningCLI config"),
    "preview": ("preview:preview", "write a grid of what the networks will see in `fit`"),
    "validate": ("scoring:score", "print a model's scores on held-out data, as JSON"),
    "test": ("scoring:score", "the same, on the test split"),
    "generate": ("task_commands:run", "write samples, or results for your inputs"),
    "interpolate": ("task_commands:run", "write a walk through latent space"),
    "project": ("task_commands:run", "find the latents of images"),
    "sheet": ("task_commands:run", "write a page of the characters to write by hand for a font"),
    "import": ("using:import_model", "convert another project's checkpoint"),
}
MODEL = "a checkpoint, a run's folder, an exported folder or hf://user/name"


def image_size(text: str) -> tuple[int, int]:
    """Reads 64, 256x384 or [256,384]."""
    sides = [int(side) for side in re.split(r"[x,]", text.strip("[]()"), maxsplit=1)]
    return sides[0], sides[-1]


def _named(name: str, text: str) -> tuple[str, str]:
    return name, text


def add_model_options(parser: argparse.ArgumentParser, device: bool = True) -> None:
    parser.add_argument(
        "--class", dest="kind", metavar="MODULE.NAME", help="your own class that wrote the model"
    )
    for name in ("generator", "discriminator"):
        parser.add_argument(
            f"--model.{name}",
            dest="networks",
            action="append",
            default=[],
            type=partial(_named, name),
            metavar="NETWORK",
            help=f"your own {name}, given as for `fit`",
        )
    if device:
        parser.add_argument("--device", help="such as cpu or cuda:1; by default the best")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pl-gans",
        description="Train and use GANs.",
        epilog=f"presets for `fit --preset`: {', '.join(registry.presets())}",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (_, summary) in OWN_PARSERS.items():
        commands.add_parser(name, help=summary)

    def command(name: str, run: str, summary: str) -> argparse.ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary)
        child.set_defaults(run=run)
        return child

    evaluate = command("evaluate", "evaluate:evaluate", "print FID and other scores as JSON")
    add_model_options(evaluate)
    evaluate.add_argument("generated", help=f"a folder of images, or {MODEL}")
    real = evaluate.add_mutually_exclusive_group(required=True)
    real.add_argument(
        "real", type=Path, nargs="?", help="the folder of real images, or a translator's data"
    )
    real.add_argument("--real", type=Path, dest="real_option", metavar="REAL", help="the same")
    evaluate.add_argument("--extractor", default="inception", help="or dinov2, or a timm model")
    evaluate.add_argument("--weights", help="a local file for the extractor")
    evaluate.add_argument("--count", type=int, help="5000 samples, or a whole folder, by default")
    evaluate.add_argument("--image_size", type=image_size, help="by default the generated size")
    evaluate.add_argument(
        "--fit", help="by default as in training, or crop", choices=("crop", "pad", "stretch")
    )
    evaluate.add_argument(
        "--batch_size", type=int, default=32, help="images per pass of the extractor"
    )
    evaluate.add_argument("--seed", type=int, default=0, help="chooses the samples")
    evaluate.add_argument("--skip_broken", action="store_true", help="leave out unreadable files")
    evaluate.add_argument("--neighbors", type=Path, help="write a nearest-neighbour grid here")
    evaluate.add_argument(
        "--copies", type=Path, help="write each sample's nearest training file to this CSV file"
    )

    export = command("export", "using:export_model", "write safetensors, a model card and ONNX")
    add_model_options(export, device=False)
    export.add_argument("model", help=MODEL)
    export.add_argument("--out", type=Path, required=True, help="a new folder")
    export.add_argument(
        "--onnx",
        action=argparse.BooleanOptionalAction,
        help="by default, written if the [onnx] extra is installed",
    )

    runs = command("runs", "listing:runs", "list the runs here")
    runs.add_argument(
        "root", type=Path, nargs="?", default=Path(), help="the folder that holds runs/"
    )

    cache = command("cache", "listing:cache", "show or clear the cache of decoded data")
    cache.add_argument(
        "--cache_dir",
        type=Path,
        dest="folder",
        help="by default $PL_GANS_CACHE or the user's cache folder",
    )
    cache.add_argument("--clear", action="store_true", help="delete all that it holds")

    demo = command("demo", "demo:demo", "train for two minutes on drawn images, with no download")
    demo.add_argument("--out", type=Path, default=Path(), help="where runs/ goes")
    demo.add_argument("--steps", type=int, default=1500, help="stop sooner than the time limit")
    return parser
