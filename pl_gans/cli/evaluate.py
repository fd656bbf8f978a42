"""`pl-gans evaluate`."""

import csv
import io
import json
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pl_gans.cli.using import Networks, choose_device, open_model
from pl_gans.core.examples import Examples
from pl_gans.data import ImageFolderDataModule, LabelledImageDataModule
from pl_gans.data.names import name_key
from pl_gans.errors import InputError, require_at_least
from pl_gans.files import RUN_MARK, write_text
from pl_gans.media.reading import read_image
from pl_gans.media.scanning import find_pictures
from pl_gans.media.writing import write_image
from pl_gans.messages import listed
from pl_gans.metrics import ByClass, Comparison, Evaluator, Extractor, Images, samples_of
from pl_gans.metrics.copies import Copies
from pl_gans.metrics.evaluation import combined
from pl_gans.runs.run import LAST
from pl_gans.runs.saved import WEIGHTS
from pl_gans.tasks import Sampler
from pl_gans.tasks.outputs import refuse_existing
from pl_gans.transforms import resize

READING = ("load_size", "fit", "background", "value_range")
DEFAULT_COUNT = 5000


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
    copies: Path | None,
    kind: str | None,
    networks: Networks,
    device: str | None,
) -> None:
    require_at_least(2, count=count)
    refuse_existing(filter(None, (neighbors, copies)), remedy="remove it")
    chosen, path, root = choose_device(device), Path(generated), real or real_option or Path()
    reading: dict[str, Any] = {"skip_broken": skip_broken} | ({"fit": fit} if fit else {})
    names: list[str] | None = None
    data: Any

    if path.is_dir() and not any((path / name).exists() for name in (LAST, RUN_MARK, WEIGHTS)):
        reading["image_size"] = image_size or _usual_size(path)
        samples, data = (ImageFolderDataModule(folder, **reading) for folder in (path, root))
        fake = samples.column("image").at_most(count or 2**62)
        names = _listed(samples.training_names()).at_most(fake.length).whole()
        classes = _classes_by_folder(data.training_names(), names)
        comparisons = {"": Comparison(data.column("image"), fake, classes=classes)}
    elif isinstance((model := open_model(generated, kind, networks).to(chosen)).task, Sampler):
        channels, *size = model.task.image_shape
        trained = {key: value for key, value in model.data_settings.items() if key in READING}
        if image_size:
            trained.pop("load_size", None)
        reading = trained | reading | {"image_size": image_size or size, "channels": channels}
        if known := model.task.classes:
            layout = model.data_settings.get("layout")
            data = LabelledImageDataModule(root, held_out=0, layout=layout, **reading)
            numbers = _class_numbers(data, known.names)
            fake, classes = model.task.samples_by_class(numbers, count or DEFAULT_COUNT, seed)
            folders = known.folders()
            names = [
                f"{folders[number]}/{_generated_name(seed, index)}"
                for index, number in enumerate(classes.fake.tolist())
            ]
        else:
            data = ImageFolderDataModule(root, **reading)
            fake, classes = samples_of(model.task, count or DEFAULT_COUNT, seed), None
        fake = fake.mapped(lambda part: resize(part, data.size, "bicubic"))
        uncropped = data.column("image", stored=True)
        comparisons = {"": Comparison(data.column("image"), fake, {}, uncropped, classes)}
    elif model.task.compares and not (image_size or (copies and model.task.real_key != "image")):
        from pl_gans.cli.scoring import with_its_data

        flags = [f"--data.{key}={value}" for key, value in {"root": root, **reading}.items()]
        model, data = with_its_data(generated, kind, networks, flags)
        comparisons = model.to(chosen).task.comparisons(
            Examples(data), count or DEFAULT_COUNT, seed
        )
    else:
        raise InputError(
            f"Write a {model.family} model's results to a folder with `pl-gans generate`, and "
            "evaluate that folder. `pl-gans validate` gives its own scores."
        )

    network = Extractor(extractor, weights)
    evaluators = {
        name: Evaluator(network, item.real, batch_size, chosen, uncropped=item.uncropped)
        for name, item in comparisons.items()
    }
    results = {name: evaluators[name].evaluate(item.fake) for name, item in comparisons.items()}
    scores, protocol = combined(results, comparisons)
    how = {key: value for key, value in data.settings().items() if key in READING and value}
    print(json.dumps({**scores, "protocol": protocol | how}, indent=2))
    name, first = next(iter(comparisons.items()))
    if neighbors:
        write_image(evaluators[name].neighbor_grid(first.fake, results[name]), neighbors)
    if copies:
        names = names or [_generated_name(seed, index) for index in range(first.fake.length)]
        _write_copies(copies, results[name].copies, names, data.training_names())


def _generated_name(seed: int, index: int) -> str:
    """The name that `generate` gives this same sample."""
    return f"seed{seed}-{index:05d}.png"


def _class_numbers(data: LabelledImageDataModule, known: list[str]) -> Tensor:
    """Each training image's number among a model's classes, of which the data may lack some."""
    found = data.facts["labels"]
    if unknown := [name for name in found if name not in known]:
        raise InputError(
            f"{data.folder} has classes that the model lacks: {listed(unknown)}. The model's are "
            f"{listed(known)}."
        )
    return torch.tensor(list(map(known.index, found)))[data.column("label").whole().argmax(1)]


def _classes_by_folder(real: Sequence[str], fake: Sequence[str]) -> ByClass | None:
    """The classes of two sets of files, if all the generated ones lie in folders of real ones."""
    real, fake = ([name_key(name).rpartition("/")[0] for name in part] for part in (real, fake))
    real, fake = ([folder.partition("/")[0] for folder in part] for part in (real, fake))
    if "" in fake or not set(fake) <= set(real):
        return None
    places = {name: number for number, name in enumerate(sorted(set(fake)))}
    ours, drawn = (torch.tensor([places.get(name, -1) for name in part]) for part in (real, fake))
    return ByClass(list(places), Images(len(ours), lambda indices: ours[indices]), drawn)


def _listed(names: Sequence[str]) -> Images:
    return Images(len(names), lambda indices: [names[index] for index in indices])  # type: ignore[arg-type,return-value]


def _write_copies(path: Path, found: Copies, samples: Sequence[str], files: Sequence[str]) -> None:
    def cell(name: str) -> str:
        """A spreadsheet would run a name that starts like a formula. This is the same file."""
        return f"./{name}" if name[0] in "=+-@\t\r" else name

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["sample", "nearest", "distance", "copy"])
    for index in found.distances.argsort(stable=True).tolist():
        number, distance, is_copy = (column[index].item() for column in found)
        writer.writerow(
            [
                cell(samples[index]),
                cell(files[int(number)]),
                f"{distance:.5f}",
                str(is_copy).lower(),
            ]
        )
    write_text(path, text.getvalue())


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
