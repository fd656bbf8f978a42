"""What the modules that train on speech features share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.module import GANModule
from pl_gans.errors import InputError


class Standardizer(nn.Module):
    """Brings each bin of N x bins x T features to a mean of 0 and a deviation of 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, statistics: dict[str, list[float]]) -> None:
        super().__init__()
        self.pitch = statistics["pitch"]
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(statistics[name])[:, None], persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.deviation + self.mean


def learn_speech(
    module: GANModule,
    facts: dict[str, Any] | None,
    wanted: Callable[[dict[str, Any]], dict[str, Any]],
) -> None:
    """Learn what is `wanted` of the data's facts. A trained model keeps its own statistics."""
    if facts is not None and "front_end" not in facts:
        raise InputError(f"{type(module).__name__} needs a SpeechDataModule.")
    chosen = wanted(facts) if facts else module.learned()
    module.learn(**chosen | ({"statistics": module.facts["statistics"]} if module.facts else {}))


def score_speech(module: GANModule, batch: Batch) -> dict[str, Tensor]:
    """The scores of the features and, outside a fit, which synthesis would slow, of the sound."""
    scores = module.task.scores(batch, module.pretrained)
    fitting = module.trainer.state.fn == "fit"
    return scores if fitting else scores | module.task.waveform_scores(batch)
