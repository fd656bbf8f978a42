"""Training fonts as one table, from which a model draws episodes of its own kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

# From a generator of draws, the batch size and the step, to a batch.
DrawBatch = Callable[[np.random.Generator, int, int], dict[str, Tensor]]


@dataclass
class FontSet:
    """Fonts and characters are known by their numbers.

    Attributes:
        stores: For each font, what gives uint8 N x 1 x H x W for an array of places.
        places: Fonts x characters: each glyph's place in its store, or -1 where there is none.
        components: Characters x the longest list: addresses, filled with -1.
        source: The font that shows what each character is.
    """

    stores: Sequence[Any]
    places: np.ndarray
    components: np.ndarray
    source: int

    def glyphs(self, fonts: Any, characters: np.ndarray) -> Tensor:
        """uint8 ... x 1 x H x W, for arrays of numbers that broadcast."""
        fonts, characters = np.broadcast_arrays(fonts, characters)
        found = [
            np.asarray(self.stores[font][self.places[font, [character]]])
            for font, character in zip(fonts.flat, characters.flat)
        ]
        return torch.from_numpy(np.concatenate(found)).unflatten(0, fonts.shape)

    def distinct_components(self, character: int) -> np.ndarray:
        row = self.components[character]
        return np.unique(row[row >= 0])


@runtime_checkable
class DrawsEpisodes(Protocol):
    """A module that tells `FontDataModule` how to draw its episodes. It uses a source font.

    Attributes:
        usual_script: The script where the user names none.
        validation_references: The glyphs that a held-out episode shows of its font.
        covers_target: Whether these must hold all components of the episode's target.
    """

    usual_script: str
    validation_references: int
    covers_target: bool

    def episode_sampler(self, fonts: FontSet, targets: int | None) -> DrawBatch:
        """`targets` is the user's choice for an episode. It raises if there can be no episodes."""


def some(random: np.random.Generator, pool: np.ndarray, count: int) -> np.ndarray:
    """`count` of `pool` in a random order, with repeats only if it has too few."""
    return np.resize(random.choice(pool, min(count, len(pool)), replace=False), count)
