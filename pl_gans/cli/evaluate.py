"""`pl-gans evaluate`."""

import json
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from pl_gans.cli.using import choose_device, refuse_existing
from pl_gans.core.runs import LAST
from pl_gans.core.saved import WEIGHTS, read_model
from pl_gans.data import ImageFolderDataModule
from pl_gans.errors import InputError, require_at_least
from pl_gans.loading import build
from pl_gans.media.reading import read_image
from pl_gans.media.scanning import find_pictures
from pl_gans.media.writing import write_image
from pl_gans.metrics import Evaluator, Extractor, Images, samples_of
from pl_gans.models.shared.unconditional import UnconditionalModule
from pl_gans.transforms import resize

READING = ("load_size", "fit", "background")


def evaluate(
    generated: str,
    real: Path | None,
    real_option: Path | None,
    extractor: str,
    weights: str | None,
    count: int | None,
    image_size: tuple[int, int] | None,
    fit: str | None,
    batch_size: int,
    seed: int,
    skip_broken: bool,
    neighbors: Path | None,
    device: str | None,
) -> None:
    require_at_least(2, count=count)
    refuse_existing([neighbors] if neighbors else [], "remove it")
    chosen, path = choose_device(device), Path(generated)
    reading: dict[str, Any] = {"fit": fit} if fit else {}

    def folder(root: Path) -> tuple[Images, dict[str, Any]]:
        data = ImageFolderDataModule(root, skip_broken=skip_broken, **reading)
        state = data.state_dict()
        return data.column("image"), {key: state[key] for key in READING}

    if path.is_dir() and not any((path / name).exists() for name in (LAST, WEIGHTS)):
        reading["image_size"] = image_size or _usual_size(path)
        fake, _ = folder(path)
        fake = fake.at_most(count or fake.length)
    else:
        saved = read_model(generated)
        model = build(saved).to(chosen)
        if not isinstance(model, UnconditionalModule):
            raise InputError(
                f"Write a {model.family} model's results to a folder with `pl-gans generate`, and "
                "evaluate that folder."
            )
        size = image_size or model.image_shape[1:]
        trained = {key: saved.data[key] for key in READING if key in saved.data}
        if image_size:
            trained.pop("load_size", None)
        reading = trained | reading | {"image_size": size, "channels": model.image_shape[0]}
        fake = samples_of(model, count or 5000, seed).mapped(
            lambda part: resize(part, size, "bicubic")
        )

    real_images, how = folder(real or real_option or Path())
    evaluator = Evaluator(Extractor(extractor, weights), real_images, batch_size, chosen)
    evaluation = evaluator.evaluate(fake)
    print(json.dumps({**evaluation.scores, "protocol": evaluation.protocol | how}, indent=2))
    if neighbors:
        write_image(evaluator.neighbor_grid(fake, evaluation), neighbors)


def _usual_size(folder: Path) -> tuple[int, ...]:
    """The commonest size among some of the files."""
    pictures, sizes = find_pictures(folder), Counter[tuple[int, ...]]()
    for picture in pictures[:: 1 + len(pictures) // 32]:
        with suppress(InputError, OSError):  # All broken files are named together, later.
            sizes[tuple(read_image(folder / picture.name).shape[1:])] += 1
    size = max(sizes, key=lambda size: (sizes[size], size), default=(64, 64))
    if len(sizes) > 1:
        warnings.warn(
            f"The images in {folder} differ in size, so both sets are read at {size[0]}x{size[1]}. "
            "Choose another with --image_size.",
            stacklevel=1,
        )
    return size
