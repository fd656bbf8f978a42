"""The recipes that the contract suite checks. A new family joins by adding a line."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support import fastgan, folder


@dataclass
class Family:
    """`module(**options)` and `data(root, **options)` build tiny versions of a preset.

    `reaches` maps each logged loss term to the networks that it must train, and no others.
    """

    module: Callable
    data: Callable
    reaches: dict
    options: dict = field(default_factory=dict)

    def build(self, **options):
        return self.module(**self.options | options)


GAN = {"generator/adversarial": {"generator"}, "discriminator/adversarial": {"discriminator"}}
DECODING = GAN | {"discriminator/reconstruction": {"discriminator"}}
PENALIZED = DECODING | {"discriminator/penalty": {"discriminator"}}

FAMILIES = {
    "fastgan": Family(fastgan, folder, DECODING),
    "fastgan-gp": Family(
        fastgan, folder, PENALIZED, {"penalty": "wgan-gp", "critic_steps": 2, "augment": "ada"}
    ),
}
