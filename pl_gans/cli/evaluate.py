"""`pl-gans evaluate`."""

import json
from pathlib import Path

from pl_gans.cli.using import choose_device, refuse_existing
from pl_gans.core.runs import LAST
from pl_gans.errors import require_at_least
from pl_gans.loading import WEIGHTS, load
from pl_gans.media.reading import Fit, read_image
from pl_gans.media.scanning import find_pictures
from pl_gans.media.store import ImageStore, Reading
from pl_gans.media.writing import write_image
from pl_gans.metrics import Evaluator, Extractor, Images, samples_of
from pl_gans.transforms import resize


def evaluate(
    generated: str,
    real: Path | None,
    real_option: Path | None,
    extractor: str,
    weights: str | None,
    count: int | None,
    image_size: tuple[int, int] | None,
    fit: Fit,
    batch_size: int,
    seed: int,
    skip_broken: bool,
    neighbors: Path | None,
    device: str | None,
) -> None:
    require_at_least(2, count=count)
    refuse_existing([neighbors] if neighbors else [], "remove it")
    chosen, path = choose_device(device), Path(generated)

    def folder(root: Path, reading: Reading) -> Images:
        store = ImageStore(root, reading, skip_broken)
        return Images(len(store), store.__getitem__)

    if path.is_dir() and not any((path / name).exists() for name in (LAST, WEIGHTS)):
        size = image_size or read_image(path / find_pictures(path)[0].name).shape[1:]
        reading = Reading((size[0], size[1]), fit=fit)
        fake = folder(path, reading)
        fake = fake.at_most(count or fake.length)
    else:
        model = load(generated).to(chosen)
        reading = Reading(image_size or model.image_shape[1:], model.image_shape[0], fit)
        samples = samples_of(model, count or 5000, seed)
        fake = samples._replace(
            read=lambda rows: resize(samples.read(rows), reading.size, "bicubic")
        )

    real_images = folder(real or real_option or Path(), reading)
    evaluator = Evaluator(Extractor(extractor, weights), real_images, batch_size, chosen)
    evaluation = evaluator.evaluate(fake)
    print(json.dumps({**evaluation.scores, "protocol": evaluation.protocol}, indent=2))
    if neighbors:
        write_image(evaluator.neighbor_grid(fake, evaluation), neighbors)
