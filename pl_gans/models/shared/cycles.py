"""The generators' update in a cycle-consistent GAN between the domains "a" and "b"."""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.module import Minimize
from pl_gans.losses import least_squares_generator
from pl_gans.tasks.translator import DIRECTIONS


def minimize_cycles(
    minimize: Minimize,
    module: Any,
    batch: dict[str, Any],
    cycle_weight: float,
    identity_weight: float,
    masks: Mapping[str, Tensor] | None = None,
) -> dict[str, Tensor]:
    """Send the batch there and back. Returns the results, detached, by their discriminators' keys.

    `module.generator["b"]` draws domain b and `module.discriminator["b"]` judges that. If there is
    a `discriminator["cycled_b"]`, it judges what has come back to b. A mask goes to the first
    generator only. Each direction runs its own backward pass, so that one graph is held at a time.
    """
    generators, discriminators = module.generator, module.discriminator
    fakes: dict[str, Tensor] = {}
    for source, target in DIRECTIONS:
        real, back, second = batch[source], generators[source], f"cycled_{source}"
        fake = generators[target](real, *([masks[source]] if masks else [])).to(real.dtype)
        terms = {"adversarial": least_squares_generator(discriminators[target](fake))}
        cycled = back(fake)
        terms["cycle"] = cycle_weight * F.l1_loss(cycled, real)
        fakes[target] = fake.detach()
        if second in discriminators:
            terms["second_adversarial"] = least_squares_generator(discriminators[second](cycled))
            fakes[second] = cycled.detach().to(real.dtype)
        outputs = {"input": real, "fake": fake, "real": batch[target], "cycled": cycled}
        minimize(**terms, **module.extra_losses("generator", batch, outputs))
        if identity_weight:
            minimize(identity=identity_weight * F.l1_loss(back(real), real))
    return fakes
