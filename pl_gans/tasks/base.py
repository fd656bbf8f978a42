"""What every task offers to callbacks, exports and the command line."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.metrics import Comparison, Images

Batch = dict[str, Any]
Sound = tuple[np.ndarray, int]
# Fewer held-out inputs than this give too rough a distance, so training inputs join them.
ENOUGH_HELD_OUT = 50


class Inputs(tuple[Tensor, ...]):
    """A calibration batch for a network that takes several arguments."""


class Graph(NamedTuple):
    """A one-pass network for ONNX, with float examples of its inputs, at least three of each.

    The batch size is free. So are the first input's sides or frames, in steps of any `multiple`.
    """

    name: str
    network: nn.Module
    inputs: dict[str, Tensor]
    note: str
    multiple: int | None = None
    output: str = "images"


class Card(NamedTuple):
    """For the model card: the hub's name of the task, a sentence, and a line that uses `model`."""

    task: str
    summary: str
    example: str


class Examples(Protocol):
    """The data of a fit or a validation, by batch key and unaugmented."""

    def training(self, key: str) -> Images:
        """The items that training sees."""

    def uncropped(self, key: str) -> Images:
        """The same images before the crop that training makes at random."""

    def held_out(self, key: str) -> Images:
        """Those that it never sees, in a fixed random order. There may be none."""

    def held_out_first(self, key: str) -> Images:
        """The held-out items, and then the training items."""

    def first_batch(self, count: int) -> Batch:
        """The first items of validation, as its loader gives them."""


class Model(Protocol):
    """A trained module. A command's argument of this type is a flag that names a saved model."""

    task: Any


def unseen_inputs(examples: Examples, key: str, count: int) -> tuple[Images, int]:
    """Up to `count` inputs to score a model on, and how many of the first are held out."""
    held = examples.held_out(key).first(count)
    enough = held.length >= min(count, ENOUGH_HELD_OUT)
    return held if enough else examples.held_out_first(key).first(count), held.length


def input_counts(held_out: int, total: int) -> dict[str, int]:
    """For an evaluation's protocol."""
    return {"held_out_inputs": held_out, "training_inputs": total - held_out}


def _nothing() -> None:
    pass


class Task:
    """The uses of some trained networks. A module names one by assigning it to `self.task`.

    A method named `<command>_files` is that command of `pl-gans`, and its arguments are the flags.

    Attributes:
        methods: The methods that the module offers as its own.
        unit: What the items of a batch are called.
        real_key: The key of the real images that samples are compared with.
        image_shapes: The (channels, height, width) of the images in a training batch, by key.
        data: How the training data was read, as far as that is known.
        grid_columns: The images or groups in a row of the preview. `None` makes it near square.
    """

    methods: ClassVar[tuple[str, ...]] = ()
    unit: ClassVar[str] = "images"
    real_key: ClassVar[str | None] = None

    def __init__(self, *networks: nn.Module) -> None:
        self._networks, self._refresh = networks, _nothing
        self.image_shapes: dict[str, tuple[int, int, int]] = {}
        self.data: Mapping[str, Any] = {}
        self.grid_columns: int | None = None

    def attach(self, refresh: Callable[[], None], data: Mapping[str, Any]) -> None:
        """`refresh` brings the buffers of EMA networks up to date, and runs before each use."""
        self._refresh, self.data = refresh, data

    def networks(self) -> tuple[nn.Module, ...]:
        """Those that an export must hold."""
        return self._networks

    @property
    def reference(self) -> Tensor:
        """A tensor of the networks' device and type."""
        return next(part for network in self._networks for part in network.parameters())

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """No gradients, and full precision whatever the Trainer's is."""
        with torch.no_grad(), torch.autocast(self.reference.device.type, enabled=False):
            self._refresh()
            yield

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """What `SampleGrid` shows: uint8 N x C x H x W, or N x K x C x H x W in groups of K."""
        raise InputError("For SampleGrid, a module needs a `task`, `preview` or `sample`.")

    def preview_sounds(self, examples: Examples) -> dict[str, Sound]:
        """Waveforms and their rates, for `SampleGrid` to write."""
        return {}

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        """The sets that `FID` compares, by name."""
        raise NotImplementedError

    @property
    def compares(self) -> bool:
        return type(self).comparisons is not Task.comparisons

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """Each held-out item's scores, by name."""
        return {}

    def predict(self, batch: Batch, seed: int) -> Any:
        """The result of `Trainer.predict` for one batch."""
        raise InputError("To predict, a module needs a `task` or a `predict_step`.")

    def calibration_batches(self) -> Iterable[Any] | None:
        """Inputs that give an EMA network its batch statistics. `None` copies the live ones."""
        return None

    def card(self) -> Card:
        raise InputError(
            "To be exported, a module must name a task, as in self.task = Sampler(...). One that "
            "builds its networks from its data must have been fitted."
        )

    def graphs(self) -> list[Graph]:
        """The forms for ONNX, if there are any."""
        return []
