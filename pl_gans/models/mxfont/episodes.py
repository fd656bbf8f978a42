"""MX-Font's episodes: a target, other characters of its font, and its character in other fonts."""

import numpy as np
import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.media.font_sets import FontSet, some


class Sampler:
    """Draws batches of episodes.

    A batch's "glyph_fonts" and "glyph_components" label an episode's references, then its sources,
    and last its target.

    Args:
        fonts: The training glyphs.
        references: The number of style glyphs, and that of content glyphs, in an episode.
        most_components: A longer list of distinct components gives this many at random.
    """

    def __init__(self, fonts: FontSet, references: int, most_components: int) -> None:
        self.fonts, self.references, self.most_components = fonts, references, most_components
        self.present = fonts.places >= 0
        self.targets = np.argwhere(self.present & (self.present.sum(0) > 1))
        if not len(self.targets):
            raise InputError("MX-Font needs at least two training fonts that share a character.")

    def __call__(self, random: np.random.Generator, count: int, step: int) -> dict[str, Tensor]:
        chosen = self.targets[random.integers(len(self.targets), size=count)]
        episodes = np.array([self._episode(random, *target) for target in chosen])
        fonts, characters = episodes[..., 0], episodes[..., 1]
        components = np.full((*characters.shape, self.most_components), -1)
        for place, character in np.ndenumerate(characters):
            row = random.permutation(self.fonts.distinct_components(character))
            components[place][: len(row)] = row[: self.most_components]
        glyphs = self.fonts.glyphs(fonts, characters).split(self.references, 1)
        return dict(zip(("references", "sources", "targets"), glyphs)) | {
            "font": torch.tensor(fonts[:, -1]),
            "characters": torch.tensor(characters[:, -1:]),
            "glyph_fonts": torch.tensor(fonts),
            "glyph_components": torch.tensor(components),
        }

    def _episode(
        self, random: np.random.Generator, font: int, character: int
    ) -> list[tuple[int, int]]:
        def others(present: np.ndarray, own: int) -> np.ndarray:
            pool = np.flatnonzero(present)
            return some(random, pool[pool != own], self.references)

        return [
            *((font, other) for other in others(self.present[font], character)),
            *((other, character) for other in others(self.present[:, character], font)),
            (font, character),
        ]
