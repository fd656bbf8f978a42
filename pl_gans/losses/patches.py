"""A distance between the local features of two batches, which needs no pairs and no training."""

import torch
import torch.nn.functional as F
from torch import Tensor

# All patches of a group meet all others, so these two keep the cost linear in the batch.
GROUP_SIZE, LARGEST_SIDE = 8, 16


def _patches(maps: Tensor) -> Tensor:
    rows, columns = (-(-side // LARGEST_SIDE) for side in maps.shape[2:])
    return F.normalize(maps[:, :, ::rows, ::columns].permute(0, 2, 3, 1).float(), dim=3)


def chamfer_distance(fake: Tensor, real: Tensor) -> Tensor:
    """The Chamfer distance between the positions of two N x C x H x W maps: a scalar in [0, 4].

    It is the mean cosine distance from each fake position to its nearest real one, plus the same
    from each real position. The first part asks for real-looking patches, and the second for every
    kind of them. Neighbours are sought within each 8 images, on a grid of at most 16 x 16.
    """
    totals = []
    patches = _patches(fake)
    for ours, theirs in zip(patches.split(GROUP_SIZE), _patches(real).split(GROUP_SIZE)):
        likeness = ours.flatten(0, 2) @ theirs.flatten(0, 2).T
        totals += [likeness.max(side).values.float().sum() for side in (0, 1)]
    return 2 - torch.stack(totals).sum() / patches.shape[:3].numel()
