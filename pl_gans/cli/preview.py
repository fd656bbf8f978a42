"""`pl-gans preview`."""

import argparse
import itertools
from pathlib import Path

import torch

from pl_gans.cli.configuration import GANCommandLine
from pl_gans.core.batches import image_batches
from pl_gans.errors import InputError, require_size
from pl_gans.media.writing import batch_picture, write_image
from pl_gans.tasks.outputs import refuse_existing
from pl_gans.transforms import AdaptiveAugment

DEFAULT_PRESET = "fastgan"
_CHOICES = {
    "--preset",
    "--config",
    "-c",
    "--model",
    "--class",
    "--name",
    "--ckpt_path",
    "--finetune",
}


def preview(command: str, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "pl-gans preview",
        description="Write a grid of training images: rows as the data gives them, each followed "
        "by its partners, or by itself after the model's own augmentation. Also takes the options "
        f"of `fit`, such as --data.root; the default preset is {DEFAULT_PRESET}.",
        allow_abbrev=False,
    )
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="the image file")
    parser.add_argument("--count", type=int, default=32, help="how many images")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    options, rest = parser.parse_known_args(arguments)
    require_size(grid_count=options.count)
    refuse_existing([options.out], options.overwrite)
    if _CHOICES.isdisjoint(item.partition("=")[0] for item in rest):
        rest.append(f"--preset={DEFAULT_PRESET}")

    setup = GANCommandLine(rest, with_trainer=False)
    data = setup.datamodule
    batches = itertools.chain.from_iterable(itertools.repeat(data.train_dataloader()))
    enough = itertools.islice(batches, -(-options.count // data.batch_size))
    seen = [
        image_batches(data.on_after_batch_transfer(batch, 0), options.count) for batch in enough
    ]
    versions = [torch.cat(parts)[: options.count] for parts in zip(*seen)]
    if not versions:
        raise InputError(f"{type(data).__name__} has no images to preview.")
    if augment := getattr(setup.model, "augment", None):
        if isinstance(augment, AdaptiveAugment):
            augment.strength.fill_(0.5)  # It starts at 0, which would show nothing.
        versions.append(augment(versions[0]))
    write_image(batch_picture(versions), options.out)
    count = len(data.training_names())
    print(f"Wrote {options.out}, from {count} files.")
