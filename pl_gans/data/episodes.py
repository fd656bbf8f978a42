"""Few-shot episodes: some glyphs of one font, and others that are made of their components."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import torch

from pl_gans.core.batches import Batch
from pl_gans.data.loader import Position
from pl_gans.randomness import stream

# The glyphs of an episode, as rows of its font: references, and then targets.
Episode = tuple[np.ndarray, np.ndarray]
TARGETS_TRIED, REFERENCES_TRIED = 20, 32


@dataclass
class Font:
    """Row i is the character number `characters[i]`, drawn in `glyphs[places[i]]`.

    `glyphs` gives uint8 N x 1 x H x W, and `addresses` is N x slots.
    """

    name: str
    glyphs: Any
    places: np.ndarray
    characters: np.ndarray
    addresses: np.ndarray

    def __post_init__(self) -> None:
        self._rows = {row: index for index, row in enumerate(map(tuple, self.addresses.tolist()))}

    def only(self, kept: np.ndarray) -> "Font":
        return Font(
            self.name, self.glyphs, self.places[kept], self.characters[kept], self.addresses[kept]
        )

    def draw_episode(self, random: np.random.Generator, count: int) -> Episode | None:
        """References that differ in every slot, and `count` targets that take one slot from each.

        The first target is drawn evenly from all glyphs. Where its references give too few others,
        targets repeat, so that shapes stay fixed. `None` if the tries run out.
        """
        slots = np.arange(self.addresses.shape[1])
        orders = np.array(list(permutations(slots)))
        for target in random.integers(len(self.addresses), size=TARGETS_TRIED):
            shared = self.addresses == self.addresses[target]
            alone = shared.sum(1) == 1
            pools = [np.flatnonzero(shared[:, slot] & alone) for slot in slots]
            if not all(map(len, pools)):
                continue
            tries = np.stack(
                [pool[random.integers(len(pool), size=REFERENCES_TRIED)] for pool in pools], 1
            )
            distinct = (np.diff(np.sort(self.addresses[tries], 1), axis=1) != 0).all((1, 2))
            best: Episode | None = None
            for references in tries[distinct]:
                # The first order is the one that gives `target` itself.
                mixes = self.addresses[references[orders], slots][1:].tolist()
                others = [self._rows[mix] for mix in map(tuple, mixes) if mix in self._rows]
                if best is None or len(others) >= len(best[1]):
                    best = references, np.array([target, *random.permutation(others)], int)
                if len(best[1]) >= count:
                    break
            if best:
                return best[0], np.resize(best[1], count)
        return None

    def pick(self, rows: np.ndarray, key: str) -> Batch:
        return {
            key: torch.as_tensor(np.asarray(self.glyphs[self.places[rows]])),
            f"{key[:-1]}_components": torch.from_numpy(self.addresses[rows]),
        }


def _stacked(episodes: list[Batch]) -> Batch:
    return {key: torch.stack([episode[key] for episode in episodes]) for key in episodes[0]}


class TrainingEpisodes:
    """Batches of episodes, each from one font. `spares` has one known episode of each font."""

    def __init__(self, fonts: list[Font], spares: list[Episode], targets: int, length: int) -> None:
        self.fonts, self.spares, self.targets, self.length = fonts, spares, targets, length

    def __len__(self) -> int:
        return self.length

    def draw(self, position: Position) -> Batch:
        random, episodes = position.random(), []
        for index in position.indices(len(self.fonts)):
            font = self.fonts[index]
            references, targets = font.draw_episode(random, self.targets) or self.spares[index]
            labels = {
                "font": torch.tensor(index),
                "characters": torch.from_numpy(font.characters[targets]),
            }
            episodes.append(
                font.pick(references, "references") | font.pick(targets, "targets") | labels
            )
        return _stacked(episodes)


class EvaluationEpisodes:
    """Fixed episodes of one target. Item i is an episode from each kind, named under "split".

    Each kind lists (a font's training glyphs, its glyphs to draw). For each slot, the reference is
    another glyph with that component.
    """

    def __init__(self, kinds: dict[str, list[tuple[Font, Font]]], length: int) -> None:
        found = {name: self._choose(name, fonts, length) for name, fonts in kinds.items() if fonts}
        self.episodes = {name: episodes for name, episodes in found.items() if episodes}

    @staticmethod
    def _choose(name: str, fonts: list[tuple[Font, Font]], length: int) -> list[tuple[Any, ...]]:
        random, chosen = stream(0, name), []
        for turn in range(4 * length):
            known, wanted = fonts[turn % len(fonts)]
            target = random.integers(len(wanted.addresses), size=1)
            shared = known.addresses == wanted.addresses[target]
            pools = [np.flatnonzero(column & ~shared.all(1)) for column in shared.T]
            if all(map(len, pools)):
                chosen.append(
                    (known, np.array([random.choice(pool) for pool in pools]), wanted, target)
                )
            if len(chosen) == length:
                break
        return chosen

    def __len__(self) -> int:
        return min(map(len, self.episodes.values()), default=0)

    def gather(self, indices: np.ndarray) -> Batch:
        chosen: list[Any] = [
            (name, *rows[index]) for index in indices for name, rows in self.episodes.items()
        ]
        parts = [
            known.pick(references, "references") | wanted.pick(target, "targets")
            for _, known, references, wanted, target in chosen
        ]
        return _stacked(parts) | {"split": [name for name, *_ in chosen]}
