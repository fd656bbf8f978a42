"""`pl-gans preview`."""

import argparse
import itertools
from pathlib import Path

import torch

from pl_gans.cli.configuration import GANCommandLine
from pl_gans.cli.using import refuse_existing
from pl_gans.errors import require_at_least
from pl_gans.media.writing import to_grid, write_image
from pl_gans.transforms import AdaptiveAugment, to_uint8


def preview(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "pl-gans preview",
        description="Write a grid of training images: rows as the data gives them, each followed "
        "by the same row after the model's own augmentation. Also takes the options of `fit`, "
        "such as --data.root; the default preset is fastgan.",
        allow_abbrev=False,
    )
    parser.add_argument("--out", type=Path, default=Path("preview.png"), help="the image file")
    parser.add_argument("--count", type=int, default=32, help="how many images")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    options, rest = parser.parse_known_args(arguments)
    require_at_least(1, count=options.count)
    refuse_existing([] if options.overwrite else [options.out])

    setup = GANCommandLine(rest, default_preset="fastgan", with_trainer=False)
    data = setup.datamodule
    batches = itertools.chain.from_iterable(itertools.repeat(data.train_dataloader()))
    enough = itertools.islice(batches, -(-options.count // data.batch_size))
    images = torch.cat([data.on_after_batch_transfer(batch, 0)["image"] for batch in enough])
    rows = images[: options.count].split(min(8, options.count))
    if augment := getattr(setup.model, "augment", None):
        if isinstance(augment, AdaptiveAugment):
            augment.strength.fill_(0.5)  # It starts at 0, which would show nothing.
        rows = [version for row in rows for version in (row, augment(row))]
    columns = len(rows[0])
    padded = [torch.cat([row, row.new_ones(columns - len(row), *row.shape[1:])]) for row in rows]
    write_image(to_grid(to_uint8(torch.cat(padded)), columns), options.out)
    print(f"Wrote {options.out}, from {data.real_image_count()} images.")
