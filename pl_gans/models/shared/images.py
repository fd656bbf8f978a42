"""The base of families that read and write images."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch, check_range
from pl_gans.core.module import GANModule
from pl_gans.core.reporting import publish
from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.transforms import ImageSize, as_size, to_float

Shape = tuple[int, int, int]
ImageSource = Tensor | PathLike | Sequence[PathLike]


class Graph(NamedTuple):
    """A one-pass network for ONNX, with float examples of its inputs, at least three of each.

    The batch size is free. So are the sides of the first input, in steps of any `multiple`.
    """

    name: str
    network: nn.Module
    inputs: dict[str, Tensor]
    note: str
    multiple: int | None = None


class Card(NamedTuple):
    """For the model card: the hub's name of the task, a sentence, and a line that uses `model`."""

    task: str
    summary: str
    example: str


class ImageModule(GANModule):
    """Checks batches against `image_shapes`, and tells exports what to write.

    Attributes:
        image_shapes: The (channels, height, width) of each image in a batch, by key.
        input_method: The method that `pl-gans generate --input` calls on each file.
        text_method: The one that it calls for `--text`.
    """

    image_shapes: Mapping[str, Shape]
    input_method: ClassVar[str | None] = None
    text_method: ClassVar[str | None] = None

    def card(self) -> Card:
        raise NotImplementedError

    def graphs(self) -> Iterator[Graph]:
        return iter(())

    def for_export(self) -> "ImageModule":
        """The model that an export holds."""
        return self

    def check_image_shapes(self, shapes: Mapping[str, Sequence[int]], source: str) -> None:
        """Refuse data whose keys or (channels, height, width) are not the module's, naming both."""

        def describe(shape: Sequence[int]) -> str:
            if len(shape) != 3:
                return f"items of shape {tuple(shape)}"
            return "{1}x{2} images with {0} channel(s)".format(*shape)

        name = type(self).__name__
        for key, shape in self.image_shapes.items():
            if key not in shapes:
                raise InputError(
                    f"{name} needs the key {key!r} in a batch, but {source} gives {sorted(shapes)}."
                )
            if tuple(shapes[key]) != shape:
                role = "draws" if key == "image" else f"takes as {key!r}"
                raise InputError(
                    f"{name} {role} {describe(shape)}, but {source} gives "
                    f"{describe(shapes[key])}. Give both the same sizes and channels."
                )

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        for key in self.image_shapes:
            check_range(batch[key])

    def prepare_batch(self, batch: Batch) -> Batch:
        if self.trainer.training:
            shapes = {key: getattr(value, "shape", ())[1:][-3:] for key, value in batch.items()}
            self.check_image_shapes(shapes, "the training data")
        batch = super().prepare_batch(batch)
        keys = batch.keys() & self.image_shapes
        return batch | {key: to_float(batch[key]).to(self.dtype) for key in keys}

    def log_scores(self, scores: Mapping[str, Tensor], count: int) -> None:
        """Log means over `count` held-out items, as `val/<name>` or `test/<name>`."""
        stage = "test" if self.trainer.testing else "val"
        means = {f"{stage}/{name}": values.float().mean() for name, values in scores.items()}
        # In a fit, Lightning would give loggers the number of the step before.
        fitting = self.trainer.state.fn == "fit"
        self.log_dict(means, batch_size=count, sync_dist=True, logger=not fitting)

    def on_validation_end(self) -> None:
        trainer = self.trainer
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            logged = trainer.callback_metrics
            scores = {name: float(logged[name]) for name in logged if name.startswith("val/")}
            publish(trainer, scores)
            if self.validation_metric and (name := self.validation_metric[0]) in scores:
                trainer.progress_bar_metrics[name] = scores[name]

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """No gradients, and full precision whatever the Trainer's is."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            yield


def size_in_steps(image_size: ImageSize, step: int, least: int, family: str) -> tuple[int, int]:
    """(height, width), if both are multiples of `step` and at least `least`."""
    size = as_size(image_size)
    if any(side % step or side < least for side in size):
        below = [max(least, side // step * step) for side in size]
        above = [max(least, -(-side // step) * step) for side in size]
        names = dict.fromkeys("{}x{}".format(*pair) for pair in (below, above))
        raise InputError(
            f"{family} cannot train on {size[0]}x{size[1]} images; the nearest valid: "
            f"{' and '.join(names)}. Sides are multiples of {step}, from {least} up."
        )
    return size


def halvings(size: tuple[int, int]) -> int:
    """How often both sides can be halved without a remainder."""
    return min((side & -side).bit_length() - 1 for side in size)


def as_paths(source: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [source] if isinstance(source, str | os.PathLike) else source


def checked_images(images: Tensor, channels: int) -> Tensor:
    """Refuse anything but uint8 N x `channels` x H x W."""
    fits = isinstance(images, Tensor) and images.ndim == 4 and images.shape[1] == channels
    if not (fits and images.dtype == torch.uint8 and images.numel()):
        raise InputError(
            f"Expected uint8 images of shape N x {channels} x H x W, not {images.dtype} "
            f"{tuple(images.shape)}."
        )
    return images
