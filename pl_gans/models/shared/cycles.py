"""The generators' update in a cycle-consistent GAN between the domains "a" and "b"."""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.step import Minimize
from pl_gans.losses import least_squares_generator

DIRECTIONS = (("a", "b"), ("b", "a"))


def minimize_cycles(
    minimize: Minimize,
    generators: Any,
    judges: Any,
    reals: Mapping[str, Tensor],
    cycle_weight: float,
    identity_weight: float,
    masks: Mapping[str, Tensor] | None = None,
) -> dict[str, Tensor]:
    """Send `reals` there and back, and return the results, detached, under their judges' keys.

    `generators["b"]` draws domain b and `judges["b"]` judges that. If there is a
    `judges["cycled_b"]`, it judges what has come back to b. A mask goes to the first generator
    only. Each direction runs its own backward pass, so that only one graph is held at a time.
    """
    fakes = {}
    for source, target in DIRECTIONS:
        real, back, second = reals[source], generators[source], f"cycled_{source}"
        fake = generators[target](real, *([masks[source]] if masks else [])).to(real.dtype)
        terms = {"adversarial": least_squares_generator(judges[target](fake))}
        cycled = back(fake)
        terms["cycle"] = cycle_weight * F.l1_loss(cycled, real)
        fakes[target] = fake.detach()
        if second in judges:
            terms["second_adversarial"] = least_squares_generator(judges[second](cycled))
            fakes[second] = cycled.detach().to(real.dtype)
        minimize(**terms)
        if identity_weight:
            minimize(identity=identity_weight * F.l1_loss(back(real), real))
    return fakes
