"""LF-Font's episodes. All bookkeeping is done here, so that the step has fixed shapes.

A pair is a reference and one of its components. Every mean over pairs is a row of shares.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.media.font_sets import FontSet, some
from pl_gans.randomness import stream

# The characters that an episode shows, and in the second phase the fonts that show each.
REFERENCES = 3
# The components of each generated glyph that the classifier is asked about.
CLASSIFIED = 2
TRIES, SPARE_TRIES = 20, 2000


class Episode(NamedTuple):
    """Glyphs as rows of (font, character), and pairs as rows of (reference, component)."""

    references: np.ndarray
    targets: np.ndarray
    pairs: np.ndarray


def _shares(hits: np.ndarray) -> np.ndarray:
    return (hits / hits.sum(-1, keepdims=True).clip(min=1e-9)).astype(np.float32)


class Sampler:
    """Draws episodes of one phase.

    Args:
        fonts: The training glyphs.
        targets: The glyphs to draw, besides the references in the second phase.
        pairs: The most pairs in an episode of the first phase. The second has three times as many.
        second_phase: Show each character in several fonts, and not all in one.
    """

    def __init__(self, fonts: FontSet, targets: int, pairs: int, second_phase: bool) -> None:
        self.fonts, self.targets, self.second_phase = fonts, targets, second_phase
        self.pairs = pairs * REFERENCES if second_phase else pairs
        self.present = (fonts.places >= 0) & (fonts.places[fonts.source] >= 0)
        # Components x characters. The last row is that of padding.
        self.holds = np.zeros((fonts.components.max() + 2, len(fonts.components)), bool)
        self.holds[fonts.components, np.arange(len(fonts.components))[:, None]] = True
        if not (spare := self._search(stream(0, "spare"), SPARE_TRIES)):
            raise InputError(
                f"These fonts form no episode: no {REFERENCES} characters, in {pairs} pairs, show "
                "all components of another. Add characters that share components, also to the "
                "source font, or raise max_characters or pairs."
            )
        self.spare = spare

    def __call__(self, random: np.random.Generator, count: int) -> dict[str, Tensor]:
        episodes = [
            self._tensors(random, self._search(random, TRIES) or self.spare) for _ in range(count)
        ]
        return {key: torch.stack([episode[key] for episode in episodes]) for key in episodes[0]}

    def _search(self, random: np.random.Generator, tries: int) -> Episode | None:
        return next(filter(None, (self._attempt(random) for _ in range(tries))), None)

    def _covering(self, random: np.random.Generator, pool: np.ndarray) -> np.ndarray | None:
        """A target and then its references, from the characters that the mask `pool` has."""
        if pool.sum() <= REFERENCES:
            return None
        chosen, pool = [random.choice(np.flatnonzero(pool))], pool.copy()
        missing = random.permutation(self.fonts.distinct_components(int(chosen[0])))
        for left in range(REFERENCES, 0, -1):
            pool[chosen[-1]] = False
            # Each reference takes its share of the components that none has shown yet.
            fitting = pool & self.holds[missing[: -(-len(missing) // left)]].all(0)
            if not fitting.any():
                return None
            chosen.append(random.choice(np.flatnonzero(fitting)))
            missing = missing[~self.holds[missing, chosen[-1]]]
        return np.array(chosen)

    def _attempt(self, random: np.random.Generator) -> Episode | None:
        font = random.integers(len(self.present))
        if (chosen := self._covering(random, self.present[font])) is None:
            return None
        first, characters = chosen[0], chosen[1:]
        references = np.array([(font, character) for character in characters])
        if self.second_phase:
            references = np.array(
                [
                    (other, character)
                    for character in characters
                    for other in some(
                        random, np.flatnonzero(self.present[:, character]), REFERENCES
                    )
                ]
            )
        shown = np.append(self.holds[:-1, characters].any(1), True)
        fonts = np.unique(references[:, 0])
        possible = shown[self.fonts.components].all(1) & self.present[fonts].any(0)
        if not possible[first]:
            return None
        possible[chosen] = False
        others = random.permutation(np.flatnonzero(possible))
        targets = np.array(
            [
                (random.choice(fonts[self.present[fonts, character]]), character)
                for character in np.resize([first, *others], self.targets)
            ]
        )
        if self.second_phase:
            targets = np.concatenate([targets, references])
        pairs = self._pairs(random, references, targets)
        return None if pairs is None else Episode(references, targets, pairs)

    def _pairs(
        self, random: np.random.Generator, references: np.ndarray, targets: np.ndarray
    ) -> np.ndarray | None:
        """As many as fit, with one for each font and component that a target needs."""
        pairs = random.permutation(np.argwhere(self.holds[:-1, references[:, 1]].T))
        needed = np.isin(pairs[:, 1], self.fonts.components[targets[:, 1]])
        vital = np.zeros(len(pairs), bool)
        vital[np.unique(pairs[:, 1], return_index=True)[1]] = True
        vital &= needed
        if self.second_phase:
            vital[np.unique(references[pairs[:, 0], 0], return_index=True)[1]] = True
        if vital.sum() > self.pairs:
            return None
        return pairs[np.lexsort((~needed, ~vital))][: self.pairs]

    def _tensors(self, random: np.random.Generator, episode: Episode) -> dict[str, Tensor]:
        references, targets, pairs = episode
        # Padding repeats real pairs, since blank ones would skew the batch norms.
        real = np.arange(self.pairs) < len(pairs)
        rows, components = np.resize(pairs, (self.pairs, 2)).T
        lists = self.fonts.components[targets[:, 1]]
        by_component = _shares((lists[..., None] == components) & real)
        arrays = {
            "font": targets[:, 0],
            "characters": targets[:, 1],
            "pair_references": rows,
            "pair_components": components,
            "pair_shares": _shares(real),
            "component_shares": _shares(by_component.sum(1)),
            "classified_components": np.stack(
                [some(random, row[row >= 0], CLASSIFIED) for row in lists]
            ),
        }
        if self.second_phase:
            fonts = references[rows, 0]
            arrays["font_shares"] = _shares((targets[:, :1] == fonts) & real)
            labels = np.stack([fonts, components])
            same = labels[:, :, None] == labels[:, None]
            arrays["pair_groups"] = _shares(same & real & real[:, None])
        return {
            "references": self.fonts.glyphs(*references.T),
            "sources": self.fonts.glyphs(self.fonts.source, targets[:, 1]),
            "targets": self.fonts.glyphs(*targets.T),
        } | {key: torch.tensor(array) for key, array in arrays.items()}
