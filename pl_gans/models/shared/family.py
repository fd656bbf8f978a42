"""What every built-in family has besides its step: scores, inference and an export."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from pl_gans.core.module import GANModule
from pl_gans.core.reporting import publish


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


class FamilyModule(GANModule):
    """Logs held-out scores, and tells exports and the command line what it can do.

    Attributes:
        input_method: The method that `pl-gans generate --input` calls on each file.
        text_method: The one that it calls for `--text`.
    """

    input_method: ClassVar[str | None] = None
    text_method: ClassVar[str | None] = None

    def card(self) -> Card:
        raise NotImplementedError

    def graphs(self) -> Iterator[Graph]:
        return iter(())

    def for_export(self) -> "FamilyModule":
        """The model that an export holds."""
        return self

    def log_scores(self, scores: Mapping[str, Tensor], count: int) -> None:
        """Log means over `count` held-out items, as `val/<name>` or `test/<name>`."""
        stage = "test" if self.trainer.testing else "val"
        means = {f"{stage}/{name}": values.float().mean() for name, values in scores.items()}
        # In a fit, Lightning would give loggers the number of the step before.
        fitting = self.trainer.state.fn == "fit"
        self.log_dict(means, batch_size=count, sync_dist=True, logger=False if fitting else None)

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
