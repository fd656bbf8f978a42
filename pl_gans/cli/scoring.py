"""`pl-gans validate` and `pl-gans test`."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from pl_gans.cli.arguments import MODEL, add_model_options
from pl_gans.cli.configuration import GANCommandLine
from pl_gans.cli.using import Networks, choose_device, open_model
from pl_gans.core.examples import Examples
from pl_gans.errors import InputError
from pl_gans.media.writing import to_grid, write_image
from pl_gans.messages import say
from pl_gans.tasks import VoiceConverter
from pl_gans.tasks.outputs import refuse_existing

SHOWN = 8


def with_its_data(
    model: str, class_name: str | None, networks: Networks, flags: list[str]
) -> tuple[Any, Any]:
    """A saved model, and a DataModule that reads as the model's own did, except for `flags`."""
    flags = [*(f"--model.{name}={text}" for name, text in networks), *flags]
    flags = [f"--finetune={model}", *([f"--class={class_name}"] if class_name else []), *flags]
    setup = GANCommandLine(flags, with_trainer=False, scoring=True)
    return setup.model.eval(), setup.datamodule


def score(command: str, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        f"pl-gans {command}",
        description="Print a model's own scores on held-out data as JSON, and write a sheet of its "
        "results. Name the data with --data.root. Other --data.* and --model.* options are as for "
        "`fit`, and by default the model's.",
        allow_abbrev=False,
    )
    parser.add_argument("model", help=f"{MODEL}; give it first")
    add_model_options(parser)
    parser.add_argument(
        "--out", type=Path, help=f"the sheet; by default the first free {command}-N.png"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing sheet")
    parser.add_argument("--vocoder", metavar="MODEL", help="score converted speech through this")
    options, flags = parser.parse_known_args(arguments)
    sheet = options.out or Path(f"{command}-1.png")
    while not options.out and sheet.exists():
        sheet = sheet.with_stem(f"{command}-{int(sheet.stem.rpartition('-')[2]) + 1}")
    refuse_existing([sheet], options.overwrite)

    device, split = choose_device(options.device), "test" if command == "test" else "val"
    model, data = with_its_data(options.model, options.kind, options.networks, flags)
    if options.vocoder:
        if not isinstance(model.task, VoiceConverter):
            raise InputError(f"--vocoder does not apply to a {model.family} model.")
        model.task.use_vocoder(open_model(options.vocoder).to(device))
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    trainer = Trainer(
        accelerator=device.type,
        devices=[device.index] if device.index else 1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    scores = getattr(trainer, command)(model, datamodule=data, verbose=False)
    if not (scores and scores[0]):
        raise InputError(
            f"This {model.family} model has no scores of its own. Use `pl-gans evaluate`."
        )
    if not data.holds_out(split):
        say(f"{data.folder} has no {split} split, so these scores are of all its items.")
    print(json.dumps(scores[0], indent=2))
    images = model.to(device).task.preview(Examples(data, split, fill=False), SHOWN, 0)
    write_image(to_grid(images, 1 if images.ndim == 5 else None), sheet)
    say(f"Wrote {sheet}.")
