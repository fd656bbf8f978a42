"""Few-shot episodes: some glyphs of one font, and others of it to draw."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import permutations
from typing import Any

import numpy as np
import torch

from pl_gans.core.batches import Batch
from pl_gans.data.font_files import FoundFont
from pl_gans.data.loader import Position
from pl_gans.media.font_sets import DrawBatch, DrawsEpisodes, FontSet, some
from pl_gans.media.scripts import PADDING
from pl_gans.randomness import stream

# The glyphs of an episode, as rows of its font: references, and then targets.
Episode = tuple[np.ndarray, np.ndarray]
TARGETS_TRIED, REFERENCES_TRIED = 20, 32
# A source font has this share of the fullest font's glyphs, and is judged on so many of them.
NEARLY_FULL, COMPARED_GLYPHS = 0.98, 64


@dataclass
class Font:
    """Row i is the character `names[i]`, of number `characters[i]`, in `glyphs[places[i]]`.

    `glyphs` gives uint8 N x 1 x H x W, and `addresses` is N x slots, or N x the longest list.
    """

    name: str
    glyphs: Any
    places: np.ndarray
    characters: np.ndarray
    addresses: np.ndarray
    names: np.ndarray

    @cached_property
    def _rows(self) -> dict[tuple[int, ...], int]:
        return {row: index for index, row in enumerate(map(tuple, self.addresses.tolist()))}

    def only(self, kept: np.ndarray) -> Font:
        columns = self.places, self.characters, self.addresses, self.names
        return Font(self.name, self.glyphs, *(column[kept] for column in columns))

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

    def images(self, rows: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(np.asarray(self.glyphs[self.places[rows]]))

    def pick(self, rows: np.ndarray, key: str, length: int = 0) -> Batch:
        """The glyphs, and their addresses padded to at least `length`."""
        addresses = self.addresses[rows]
        if (extra := length - addresses.shape[1]) > 0:
            addresses = np.pad(addresses, ((0, 0), (0, extra)), constant_values=PADDING)
        return {key: self.images(rows), f"{key[:-1]}_components": torch.from_numpy(addresses)}


def plainest(fonts: list[Font]) -> int:
    """Of the fonts that have most characters, the one whose glyphs are nearest to the mean."""
    most = max(len(font.places) for font in fonts)
    full = [index for index, font in enumerate(fonts) if len(font.places) >= NEARLY_FULL * most]
    shared = reduce(np.intersect1d, (fonts[index].characters for index in full))[:COMPARED_GLYPHS]
    if not len(shared):
        return full[0]

    def sample(font: Font) -> torch.Tensor:
        order = np.argsort(font.characters)
        return font.images(order[np.searchsorted(font.characters[order], shared)]).float()

    mean = sum(sample(fonts[index]) for index in full) / len(full)
    return min(full, key=lambda index: (sample(fonts[index]) - mean).square().mean().item())


def font_set(fonts: list[Font], components: np.ndarray, source: int) -> FontSet:
    places = np.full((len(fonts), len(components)), -1)
    for row, font in zip(places, fonts):
        row[font.characters] = font.places
    return FontSet([font.glyphs for font in fonts], places, components, source)


def _stacked(episodes: list[Batch]) -> Batch:
    return {key: torch.stack([episode[key] for episode in episodes]) for key in episodes[0]}


class ModelEpisodes:
    """Batches as a model's `sampler` draws them. Without one, any two glyphs of a font."""

    def __init__(
        self, fonts: list[Font], table: FontSet, sampler: DrawBatch | None, length: int
    ) -> None:
        self.fonts, self.table, self.sampler, self.length = fonts, table, sampler, length

    def __len__(self) -> int:
        return self.length

    def draw(self, position: Position) -> Batch:
        random = position.random()
        if self.sampler:
            return self.sampler(random, position.batch_size, position.step)
        fonts = position.indices(len(self.fonts))[:, None]
        pairs = np.stack([some(random, self.fonts[index].characters, 2) for index in fonts.flat])
        references, targets = self.table.glyphs(fonts, pairs).split(1, 1)
        return {"references": references, "targets": targets}


class SlotEpisodes:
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
    another glyph with that component. With a `source` font, an episode has its glyph of the target
    too, and the references are as the `model` asks.
    """

    def __init__(
        self,
        kinds: dict[str, list[tuple[Font, Font]]],
        length: int,
        source: FoundFont | None = None,
        model: DrawsEpisodes | None = None,
    ) -> None:
        self.source = source
        self.references = model.validation_references if model else 1
        self.covering = bool(model and model.covers_target)
        found = {name: self._choose(name, fonts, length) for name, fonts in kinds.items()}
        self.episodes = {name: episodes for name, episodes in found.items() if episodes}

    def _choose(self, name: str, fonts: list[tuple[Font, Font]], length: int) -> list[Any]:
        if source := self.source:
            fonts = [
                (known, wanted.only(np.array([key in source.places for key in wanted.names], bool)))
                for known, wanted in fonts
            ]
        fonts = [(known, wanted) for known, wanted in fonts if len(wanted.places)]
        random, chosen = stream(0, name), list[Any]()
        choose = self._of_any_kind if source else self._by_slot
        for turn in range(4 * length if fonts else 0):
            known, wanted = fonts[turn % len(fonts)]
            target = random.integers(len(wanted.addresses), size=1)
            if (references := choose(random, known, wanted.only(target))) is not None:
                chosen.append((known, references, wanted, target))
            if len(chosen) == length:
                break
        return chosen

    @staticmethod
    def _by_slot(random: np.random.Generator, known: Font, target: Font) -> np.ndarray | None:
        shared = known.addresses == target.addresses
        pools = [np.flatnonzero(column & ~shared.all(1)) for column in shared.T]
        return np.array([random.choice(pool) for pool in pools]) if all(map(len, pools)) else None

    def _of_any_kind(
        self, random: np.random.Generator, known: Font, target: Font
    ) -> np.ndarray | None:
        others = known.characters != target.characters
        needed = np.setdiff1d(target.addresses, PADDING) if self.covering else ()
        pools = [np.flatnonzero((known.addresses == part).any(1) & others) for part in needed]
        if len(pools) > self.references or not all(map(len, pools)):
            return None
        rest = some(random, np.flatnonzero(others), self.references - len(pools))
        return np.array([*(random.choice(pool) for pool in pools), *rest], int)

    def __len__(self) -> int:
        return min(map(len, self.episodes.values()), default=0)

    def gather(self, indices: np.ndarray) -> Batch:
        chosen: list[Any] = [
            (name, *rows[index]) for index in indices for name, rows in self.episodes.items()
        ]
        length = max(known.addresses.shape[1] for _, known, *_ in chosen)
        parts = []
        for _, known, references, wanted, target in chosen:
            part = known.pick(references, "references", length)
            part |= wanted.pick(target, "targets", length)
            if source := self.source:
                place = np.array([source.places[wanted.names[target[0]]]])
                part["sources"] = torch.as_tensor(np.asarray(source.glyphs[place]))
            parts.append(part)
        return _stacked(parts) | {"split": [name for name, *_ in chosen]}
