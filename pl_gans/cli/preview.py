"""`pl-gans preview`."""

import argparse
import itertools
from pathlib import Path

import torch
import torch.nn.functional as F

from pl_gans.cli.configuration import GANCommandLine
from pl_gans.cli.using import refuse_existing
from pl_gans.errors import InputError, require_at_least
from pl_gans.media.writing import to_grid, write_image
from pl_gans.transforms import AdaptiveAugment, to_rgb, to_uint8


def preview(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "pl-gans preview",
        description="Write a grid of training images: rows as the data gives them, each followed "
        "by its partners, or by itself after the model's own augmentation. Also takes the options "
        "of `fit`, such as --data.root; the default preset is fastgan.",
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
    seen = [data.on_after_batch_transfer(batch, 0) for batch in enough]
    columns = min(8, options.count)
    versions = [
        torch.cat([batch[key].flatten(0, -4) for batch in seen])[: options.count]
        for key, value in seen[0].items()
        if getattr(value, "ndim", 0) >= 4
    ]
    if not versions:
        raise InputError(f"{type(data).__name__} has no images to preview.")
    if augment := getattr(setup.model, "augment", None):
        if isinstance(augment, AdaptiveAugment):
            augment.strength.fill_(0.5)  # It starts at 0, which would show nothing.
        versions.append(augment(versions[0]))
    size = max(version.shape[2:] for version in versions)
    parts = [F.interpolate(to_rgb(version), size).split(columns) for version in versions]
    rows = [row for group in zip(*parts) for row in group]
    padded = [torch.cat([row, row.new_ones(columns - len(row), *row.shape[1:])]) for row in rows]
    write_image(to_grid(to_uint8(torch.cat(padded)), columns), options.out)
    count = len(data.training_names())
    print(f"Wrote {options.out}, from {count} files.")
