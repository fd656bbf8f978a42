"""Images with their class or attributes changed."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import eval_view
from pl_gans.media.reading import Half
from pl_gans.metrics import Comparison
from pl_gans.tasks.base import ENOUGH_HELD_OUT, Batch, Card, Examples, Graph, Task, input_counts
from pl_gans.tasks.images import ImageSource, Shape, as_paths, side_by_side
from pl_gans.tasks.labels import Labels, Request
from pl_gans.tasks.mapping import (
    Results,
    Side,
    Tiling,
    at_trained_scale,
    each_batch,
    translate_files,
)
from pl_gans.tasks.outputs import SAMPLES
from pl_gans.transforms import resize, to_float, to_uint8

MOST_PREVIEWED = 10
# The first instance norm removes the labels from all but the border, so they fade beyond this.
LARGEST_EXCESS = 1.25


class LabelTranslator(Task):
    """Changes the labels of images of any size, with one generator.

    Args:
        generator: From N x C x H x W images and N x labels targets to images.
        classifier: From images to a pair whose second member is N x labels logits. It reads the
            attributes that are to stay.
        labels: Their names and their kind.
        shape: (C, H, W) in training.
        tiling: The sizes that the generator takes; by default multiples of the training size's.
    """

    methods = ("translate",)
    real_key = "image"

    def __init__(
        self,
        generator: nn.Module,
        classifier: nn.Module,
        labels: Labels,
        shape: Shape,
        tiling: Tiling | None = None,
    ) -> None:
        super().__init__(generator, *([] if labels.classes else [classifier]))
        self.generator, self.classifier, self.labels = generator, classifier, labels
        self.image_shapes, self.size, self.side = {"image": shape}, shape[1:], Side(shape[0])
        self.tiling = tiling or Tiling.for_size(self.size)

    def translate(self, images: ImageSource, to: Request, tile: int = 1024) -> Results:
        """Results on the CPU, each of its input's size. uint8 gives uint8, and floats give floats.

        Larger images than in training are translated at that size, and the change is enlarged.

        Args:
            images: N x C x H x W, as uint8 or as floats in [-1, 1]; or one or more files.
            to: A class, by name or index. Or attributes to change: "Young", ["Young", "Male=0"] or
                {"Male": False}; the others stay as the discriminator reads them in each image. Or
                a tensor with a value for every label, in one row or one per image.
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares.
        """
        wanted = self.labels.vector(to).cpu()
        count = images.shape[:-3].numel() if isinstance(images, Tensor) else len(as_paths(images))
        if len(wanted) not in (1, count):
            raise InputError(f"There are {len(wanted)} rows of labels for {count} images.")

        def convert(batch: Tensor, place: slice) -> Tensor:
            asked = wanted.expand(count, -1)[place]
            target = asked.to(self.reference)
            if asked.isnan().any():
                small = to_float(resize(batch, self.size, "bicubic")).to(self.reference)
                present = eval_view(self.classifier)(small)[1] > 0
                target = torch.where(target.isnan(), present.to(target), target)

            def run(part: Tensor) -> Tensor:
                return self.tiling.run(self.generator, part, tile, target)

            return at_trained_scale(run, batch, self.size, (self.side,) * 2, True, LARGEST_EXCESS)

        with self.inferring():
            return each_batch(images, self.side, self.reference.device, convert)

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """The cycle error. It says nothing of realism, so `FID` picks the best checkpoint."""
        real = to_float(batch["image"]).to(self.reference)
        label = self.labels.rows(batch.get("label")).to(real)
        with self.inferring():
            cycled = self.generator(self.generator(real, label.roll(1, 0)), label)
        return {"cycle": (cycled - real).abs().mean((1, 2, 3))}

    def predict(self, batch: Batch, seed: int) -> Results:
        """uint8 translations of the batch's images to the batch's labels."""
        return self.translate(to_uint8(batch["image"]), self.labels.rows(batch.get("label")))

    def _targets(self, labels: Tensor, index: int) -> Tensor:
        """Known `labels` with label `index` set or, if it is an attribute that holds, cleared."""
        labels, setting = self.labels.rows(labels), self.labels.vector(index)
        targets = torch.where(setting.isnan(), labels, setting)
        if not self.labels.classes:
            targets[:, index] = 1 - labels[:, index]
        return targets

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        images, labels = (
            examples.held_out_first(key).first(count).whole() for key in ("image", "label")
        )
        shown = range(min(MOST_PREVIEWED, len(self.labels.names)))
        results = [self.translate(images, self._targets(labels, index)) for index in shown]
        return side_by_side([images, *results])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        """For each label: the images that have it, and others translated to it."""
        real, sources = examples.training("image"), examples.held_out_first("image")
        real_labels = self.labels.rows(examples.training("label").whole())
        labels = self.labels.rows(examples.held_out_first("label").whole())
        held_out, each = examples.held_out("image").length, max(2, count // len(self.labels.names))

        def translated(index: int, rows: np.ndarray) -> Any:
            return self.translate(sources.read(rows), self._targets(labels[rows], index))

        comparisons = {}
        for index in range(len(self.labels.names)):
            having = np.flatnonzero(real_labels[:, index] > 0)
            lacking = np.flatnonzero(labels[:, index] == 0)[:each]
            held = int((lacking < held_out).sum())
            lacking = lacking[:held] if held >= ENOUGH_HELD_OUT else lacking
            if min(len(having), len(lacking)) >= 2:
                fake = sources._replace(read=partial(translated, index)).take(lacking)
                notes = input_counts(held, len(lacking))
                comparisons[f"to_{index}"] = Comparison(real.take(having), fake, notes)
        if not comparisons:
            raise InputError("FID needs a label that two images have, and that two others lack.")
        return comparisons

    def card(self) -> Card:
        kind = "classes" if self.labels.classes else "attributes"
        return Card(
            "image-to-image",
            f"It changes images among {len(self.labels.names)} {kind}, in `model.labels`.",
            'images = model.translate("input.png", to=model.labels[0])  # uint8',
        )

    def graphs(self) -> list[Graph]:
        count = len(self.labels.names)
        note = f" and `labels` (N x {count}, each 0 or 1)"
        labels = F.one_hot(torch.arange(3) % count, count).float()
        return [self.tiling.graph("model", self.generator, self.side.channels, note, labels=labels)]

    def generate_files(
        self,
        input: Path,
        to: list[str],
        out: Path = SAMPLES,
        half: Half | None = None,
        image_size: tuple[int, int] | None = None,
        tile: int = 1024,
        overwrite: bool = False,
    ) -> None:
        """Translate files.

        Args:
            to: A class, or attributes to set or to clear, as in Young Male=0.
        """
        translate = partial(self.translate, to=to, tile=tile)
        translate_files(translate, (self.side,) * 2, input, out, overwrite, half, image_size)
