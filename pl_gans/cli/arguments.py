"""The arguments of every command but `fit` and `preview`, which take LightningCLI's."""

import argparse
import re
from pathlib import Path

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
_MODEL = "a checkpoint, a run's folder, an exported folder or a hub id"


def image_size(text: str) -> tuple[int, int]:
    """Reads 64, 256x384 or [256,384]."""
    sides = [int(side) for side in re.split(r"[x,]", text.strip("[]()"), maxsplit=1)]
    return sides[0], sides[-1]


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pl-gans",
        description="Train and use GANs.",
        epilog=f"presets for `fit --preset`: {', '.join(PRESETS)}",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("fit", help="train from a preset or a LightningCLI config")

    def command(name: str, run: str, summary: str, device: bool = False) -> argparse.ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary)
        child.set_defaults(run=run)
        if device:
            child.add_argument("--device", help="such as cpu or cuda:1; by default the best")
        return child

    demo = command("demo", "demo:demo", "train for two minutes on drawn images, with no download")
    demo.add_argument("--out", type=Path, default=Path(), help="where runs/ and the logs go")
    demo.add_argument("--steps", type=int, default=1500, help="stop sooner than the time limit")

    generate = command(
        "generate", "generate:generate", "write samples or results as PNG or WAV files", device=True
    )
    generate.add_argument("model", help=_MODEL)
    generate.add_argument("--out", type=Path, default=Path("samples"), help="the folder")
    generate.add_argument("--count", type=int, help="how many; 16 by default")
    generate.add_argument(
        "--latents", type=Path, help="a .npy file of N x latent size, or `project`'s .npz"
    )

    generate.add_argument("--input", type=Path, dest="source", help="a file or folder to work from")
    generate.add_argument(
        "--references", type=Path, nargs="+", help="a font or its glyphs, or recordings of a voice"
    )
    generate.add_argument("--text", nargs="+", action="extend", help="captions, or what to write")
    generate.add_argument(
        "--to", nargs="+", help="a domain, class or speaker, or attributes: Male=0"
    )
    generate.add_argument("--mode", choices=("paper", "eval"), help="pix2pix's test-time procedure")
    generate.add_argument("--half", choices=("left", "right"), help="of side-by-side inputs")
    generate.add_argument("--image_size", type=image_size, help="stretch the inputs to this first")
    generate.add_argument("--tile", type=int, help="the side of the squares of large inputs")
    for flag, text in (("ensemble", "average eight turns"), ("teacher", "use CSD's full width")):
        generate.add_argument(f"--{flag}", action="store_true", default=None, help=text)
    generate.add_argument("--size", type=image_size, help="of SinGAN's samples, such as 200x400")
    generate.add_argument("--level", type=int, help="where SinGAN's noise or input enters")
    generate.add_argument("--mask", type=Path, help="bright where SinGAN is to harmonise")
    generate.add_argument("--radius", type=int, help="grows the mask: 7 by default, 20 to edit")

    walk = command("interpolate", "using:interpolate", "write a latent walk", device=True)
    walk.add_argument("model", help=_MODEL)
    walk.add_argument("--out", type=Path, default=Path("walk.gif"), help="a .gif or .webp file")
    walk.add_argument("--keyframes", type=int, default=4, help="how many latents to visit")
    walk.add_argument("--latents", type=Path, help="a .npy file of keyframes to visit instead")
    walk.add_argument("--steps", type=int, default=24, help="frames between two keyframes")
    walk.add_argument("--fps", type=float, default=25, help="frames a second")

    for child in (generate, walk):
        child.add_argument(
            "--seed", type=int, help="for samples, by default a new one, which is printed"
        )
    generate.add_argument("--truncation", type=float, help="below 1, more typical")
    walk.add_argument("--truncation", type=float, default=1.0, help="below 1, more typical")

    project = command("project", "using:project", "find the latents of images", device=True)
    project.add_argument("model", help=_MODEL)
    project.add_argument("--input", type=Path, required=True, dest="source", help="file or folder")
    project.add_argument("--out", type=Path, default=Path("projected"), help="the folder")
    project.add_argument("--steps", type=int, default=300, help="iterations of the search")
    project.add_argument("--seed", type=int, default=0, help="fixes where the search starts")

    for child in (generate, walk, project):
        child.add_argument("--overwrite", action="store_true", help="replace existing files")

    evaluate = command("evaluate", "evaluate:evaluate", "print FID and more as JSON", device=True)
    evaluate.add_argument("generated", help=f"a folder of generated images, or {_MODEL}")
    real = evaluate.add_mutually_exclusive_group(required=True)
    real.add_argument("real", nargs="?", type=Path, help="the folder of real images")
    real.add_argument("--real", dest="real_option", type=Path, metavar="REAL", help="the same")
    evaluate.add_argument("--extractor", default="inception", help="or dinov2, or a timm model")
    evaluate.add_argument("--weights", help="a local file for the extractor")
    evaluate.add_argument("--count", type=int, help="5000 samples, or a whole folder, by default")
    evaluate.add_argument("--image_size", type=image_size, help="by default the generated size")
    evaluate.add_argument(
        "--fit", help="by default as in training, or crop", choices=("crop", "pad", "stretch")
    )
    evaluate.add_argument("--batch_size", type=int, default=32)
    evaluate.add_argument("--seed", type=int, default=0)
    evaluate.add_argument("--skip_broken", action="store_true", help="leave out unreadable files")
    evaluate.add_argument("--neighbors", type=Path, help="write a nearest-neighbour grid here")

    export = command("export", "using:export_model", "write safetensors, a model card and ONNX")
    export.add_argument("model", help=_MODEL)
    export.add_argument("--out", type=Path, required=True, help="a new folder")
    export.add_argument(
        "--onnx",
        action=argparse.BooleanOptionalAction,
        help="by default, written if the [onnx] extra is installed",
    )

    foreign = command("import", "using:import_model", "convert the paper authors' checkpoint")
    foreign.add_argument("family", choices=("fastgan", "pix2pix", "cyclegan"))
    foreign.add_argument("files", type=Path, nargs="+", help="one file; for cyclegan, one or two")
    foreign.add_argument("--out", type=Path, required=True, help="a new folder")

    commands.add_parser("preview", help="write a grid of what the networks will see in `fit`")
    return parser
