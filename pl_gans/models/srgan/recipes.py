"""The two recipes that go by the name of SRGAN."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pl_gans.losses import AdversarialLoss, adversarial_loss

PAPER_PRETRAINING, PAPER_FAST_STEPS, PAPER_LENGTH = 1_000_000, 100_000, 1_200_000


@dataclass(frozen=True)
class Recipe:
    """What `SRGANModule`'s `recipe` stands for.

    Attributes:
        defaults: What each option that is left at `None` means.
        loss: The adversarial loss.
        error_scale: A factor on squared errors, which on [0, 1] are a quarter of those on [-1, 1].
        tanh: Bound the generator's output.
        dense_head: The discriminator flattens its last map, where otherwise it pools.
        feature_pooling: The side of the max pooling after the VGG's last map.
        rate: Adam's.
        decays: Whether the rate falls to a tenth in the adversarial stage.
    """

    defaults: dict[str, Any]
    loss: AdversarialLoss
    error_scale: float
    tanh: bool
    dense_head: bool
    feature_pooling: int
    rate: float
    decays: bool

    def adam(self, pretraining_steps: int | None) -> dict[str, Any]:
        if not self.decays:
            return {"lr": self.rate}
        start, length = (
            (PAPER_PRETRAINING, PAPER_LENGTH)
            if pretraining_steps is None
            else (pretraining_steps, None)
        )
        schedule = {"kind": "steps", "milestones": [start + PAPER_FAST_STEPS], "length": length}
        return {"lr": self.rate, "schedule": schedule}


# The compact recipe's game is linear in the probabilities; it is not cross-entropy.
def _linear_generator(fake: Tensor) -> Tensor:
    return 1 - fake.float().sigmoid().mean()


def _linear_discriminator(real: Tensor, fake: Tensor) -> Tensor:
    return _linear_generator(real) + fake.float().sigmoid().mean()


RECIPES = {
    "paper": Recipe(
        {
            "blocks": 16,
            "pixel_weight": 0.0,
            "variation_weight": 0.0,
            "backbone": "vgg19",
            "normalize_features": True,
        },
        adversarial_loss("non-saturating"),
        error_scale=1,
        tanh=False,
        dense_head=True,
        feature_pooling=1,
        rate=1e-4,
        decays=True,
    ),
    "compact": Recipe(
        {
            "blocks": 5,
            "pretraining_steps": 0,
            "pixel_weight": 1.0,
            "variation_weight": 2e-8,
            "backbone": "vgg16",
            "normalize_features": False,
        },
        AdversarialLoss(_linear_discriminator, _linear_generator),
        error_scale=0.25,
        tanh=True,
        dense_head=False,
        feature_pooling=2,
        rate=1e-3,
        decays=False,
    ),
}
