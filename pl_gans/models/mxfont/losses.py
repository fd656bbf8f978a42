"""MX-Font's matching of experts to components, and its measure of independence."""

import math
from itertools import permutations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError

# Those of six experts among eight components.
MOST_ASSIGNMENTS = 20_160


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """The unbiased Hilbert-Schmidt independence criterion of two ... x N x C sets, for N >= 4.

    The kernel is exp(-d^2 / 2). The leading axes broadcast, and the result may be negative.
    """
    count = first.shape[-2]
    a, b = _kernel(first), _kernel(second)
    rows, columns = a.sum(-1), b.sum(-1)
    total = (
        (a * b).sum((-2, -1))
        + rows.sum(-1) * columns.sum(-1) / ((count - 1) * (count - 2))
        - 2 * (rows * columns).sum(-1) / (count - 2)
    )
    return total / (count * (count - 3))


def _kernel(vectors: Tensor) -> Tensor:
    """With a zero diagonal. Differences, since a matrix product would be cast to half precision."""
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    distances = (vectors.unsqueeze(-2) - vectors.unsqueeze(-3)).square().sum(-1)
    return (-0.5 * distances).exp() - torch.eye(vectors.shape[-2], device=vectors.device)


class Matching(nn.Module):
    """Gives each expert a component and each component an expert, with no wait for the device.

    It takes the one-to-one assignment with the largest sum of probabilities, by scoring them all,
    and repeats that for whichever side has some left over.
    """

    assignments: Tensor

    def __init__(self, experts: int, components: int) -> None:
        super().__init__()
        self.experts, self.columns = experts, max(experts, components)
        self.rounds = max(experts, math.ceil(components / experts))
        if math.perm(self.columns, experts) > MOST_ASSIGNMENTS:
            raise InputError(
                f"{experts} experts and {components} components can be matched in more than "
                f"{MOST_ASSIGNMENTS:,} ways. Lower `experts` or `max_components`."
            )
        table = torch.tensor(list(permutations(range(self.columns), experts)))
        self.register_buffer("assignments", table, persistent=False)

    @torch.no_grad()
    def forward(self, chances: Tensor, present: Tensor) -> Tensor:
        """N x E x M booleans, from such probabilities and N x M components that are `present`."""
        count, device = chances.shape[2], chances.device
        chances, present = (F.pad(part, (0, self.columns - count)) for part in (chances, present))
        experts, columns = (torch.arange(size, device=device) for size in chances.shape[1:])
        few = (present.sum(1) < self.experts)[:, None, None]
        free = present[:, None].expand_as(chances)
        matched = torch.zeros_like(free)
        for _ in range(self.rounds):
            # The 1 makes any free cell count for more than none.
            scores = torch.where(free, 1 + chances, 0)[:, experts, self.assignments].sum(2)
            picked = (self.assignments[scores.argmax(1), :, None] == columns) & free
            matched |= picked
            free = free & ~torch.where(few, picked.any(2, True), picked.any(1, True))
        return matched[..., :count]

    def loss(self, logits: Tensor, components: Tensor) -> Tensor:
        """The mean cross-entropy of the matched pairs, for E x N x K logits.

        `components` is N x M, distinct within a row, and filled with -1.
        """
        indices = components.clamp(min=0).expand(len(logits), -1, -1)
        logs = logits.log_softmax(2).gather(2, indices).transpose(0, 1)
        matched = self(logs.detach().exp(), components >= 0)
        return -(torch.where(matched, logs, 0).sum((1, 2)) / matched.sum((1, 2))).mean()
