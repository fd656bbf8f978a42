"""Ways to bring images of any size through a network."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor
from tqdm.auto import tqdm


def pad_to_multiple(images: Tensor, multiple: int, least: int = 1) -> Tensor:
    """Mirror the end of each axis after the second, up to multiples of at least `least`."""
    for axis in range(2, images.ndim):
        length = images.shape[axis]
        wanted = -(-max(length, least) // multiple) * multiple
        if wanted != length:
            places = torch.arange(wanted, device=images.device) % (2 * length)
            images = images.index_select(axis, torch.minimum(places, 2 * length - 1 - places))
    return images


def spread_crops(images: Tensor, side: int, count: int = 3) -> Tensor:
    """Up to `count` x `count` evenly spread windows of each image, none larger than `side`."""
    height, width = images.shape[2:]
    tops, lefts = (
        torch.linspace(0, max(0, length - side), min(count, -(-length // side))).long().tolist()
        for length in (height, width)
    )
    return torch.cat(
        [images[:, :, top : top + side, left : left + side] for top, left in product(tops, lefts)]
    )


def tiled(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    tile: int,
    margin: int,
    scale: int = 1,
    progress: bool = False,
) -> Tensor:
    """`function(images)`, from squares of side `tile` that each see `margin` more on every side.

    It is exact where no output depends on an input farther away than that. `function` enlarges
    by `scale`. With `progress`, a bar counts the tiles.
    """
    height, width = images.shape[2:]
    result = None
    corners = list(product(range(0, height, tile), range(0, width, tile)))
    for top, left in tqdm(corners, "Tiles", delay=1, leave=False) if progress else corners:
        above, before = min(top, margin), min(left, margin)
        window = images[
            :, :, top - above : top + tile + margin, left - before : left + tile + margin
        ]
        part = function(window)[:, :, above * scale :, before * scale :]
        if result is None:
            result = part.new_empty(*part.shape[:2], height * scale, width * scale)
        place = result[:, :, top * scale :, left * scale :]
        place[:, :, : tile * scale, : tile * scale] = part[:, :, : tile * scale, : tile * scale]
    assert result is not None
    return result
