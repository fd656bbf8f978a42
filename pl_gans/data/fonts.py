"""The DataModule for few-shot font generation."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from pl_gans.cache import Item, cached, entry_path
from pl_gans.data.base import BaseDataModule
from pl_gans.data.episodes import EvaluationEpisodes, Font, TrainingEpisodes
from pl_gans.data.tables import Table
from pl_gans.errors import InputError, require_at_least, require_share
from pl_gans.files import stamp
from pl_gans.media.glyphs import (
    BLANK_ABOVE,
    FONT_SUFFIXES,
    named_character,
    read_faces,
    render,
)
from pl_gans.media.reading import READABLE
from pl_gans.media.scanning import find_files
from pl_gans.media.scripts import Script, load_script
from pl_gans.media.store import Reading
from pl_gans.randomness import stream
from pl_gans.transforms import ImageSize, as_size

# A font's name, its path, its glyphs, and the place among them of each character.
_Glyphs = tuple[str, Path, Any, dict[str, int]]
COMMON_KOREAN = 2350


@dataclass(eq=False)
class FontDataModule(BaseDataModule):
    """Episodes from a folder of font files, or from `<font>/<character>.png`.

    A batch has "references" (episodes x slots x 1 x H x W) and "targets" (episodes x `targets` x
    1 x H x W), black on white; the addresses of both as "reference_components" and
    "target_components"; and the numbers of the "font" and the targets' "characters". Glyphs without
    ink are left out. `BaseDataModule` describes the other options.

    Args:
        batch_size: Episodes per device.
        image_size: The side of a glyph.
        script: "korean", "thai", or a JSON file of {character: [a component for each slot]}.
        max_characters: The most characters to draw from font files; common ones come first.
        targets: Per episode.
        held_out: The share of the fonts, and of the characters, that training never sees.
        episodes_per_epoch: The length of an epoch.
        validation_episodes: For each of the three evaluation splits.
    """

    batch_size: int = 12
    image_size: ImageSize = 128
    _: KW_ONLY
    script: str | Path = "korean"
    max_characters: int = 2448
    targets: int = 2
    held_out: float = 0.1
    episodes_per_epoch: int = 12_000
    validation_episodes: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        self.side, other = as_size(self.image_size)
        if self.side != other:
            raise InputError(f"Glyphs are square, so image_size cannot be {self.image_size}.")
        require_at_least(1, max_characters=self.max_characters, targets=self.targets)
        require_at_least(
            1,
            episodes_per_epoch=self.episodes_per_epoch,
            validation_episodes=self.validation_episodes,
        )
        require_share(held_out=self.held_out)

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return dict.fromkeys(("references", "targets"), (1, self.side, self.side))

    def read(self) -> dict[str, Any]:
        script, files = load_script(self.script), find_files(self.folder, FONT_SUFFIXES)
        found = list(self._from_files(files, script))
        pictures = find_files(self.folder, tuple(READABLE))
        # Font packages come with specimen pictures, which are no glyphs.
        if not files or any(named_character(name, script) for name in pictures):
            found += self._from_images(script)
        present = [item for item in script.addresses if any(item in places for *_, places in found)]
        # Whatever shows a component must stay, or no glyph could teach it.
        unseen = self._held_out(present).difference(script.cover(among=present))
        characters = [item for item in present if item not in unseen]
        numbers = {character: number for number, character in enumerate(characters)}

        usable = {}
        for name, path, glyphs, places in found:
            labels = np.array([numbers.get(item, -1) for item in places], int)
            font = Font(
                name, glyphs, np.array([*places.values()], int), labels, script.table(places)
            )
            seen, random = font.only(labels >= 0), stream(0, "spare")
            tries = (
                seen.draw_episode(random, self.targets) for _ in range(20 * bool(seen.places.size))
            )
            if spare := next(filter(None, tries), None):
                usable[name] = seen, font.only(labels < 0), spare
            else:
                listing = path.with_suffix(".txt")
                limit = f", as {listing.name} limits them," * listing.is_file()
                self.note_orphan(
                    path, f"its {len(places)} glyphs of this script{limit} form no episode"
                )
        self.check_files(enough=bool(usable))

        strangers = self._held_out(list(usable))
        trained = [parts for name, parts in usable.items() if name not in strangers]
        others = [usable[name] for name in usable if name in strangers]
        kinds = {
            "seen_font_unseen_character": [
                (seen, rest) for seen, rest, _ in trained if rest.places.size
            ],
            "unseen_font_seen_character": [(seen, seen) for seen, _, _ in others],
            "unseen_font_unseen_character": [
                (seen, rest) for seen, rest, _ in others if rest.places.size
            ],
        }
        if not len(held := EvaluationEpisodes(kinds, self.validation_episodes)):
            kinds = {"seen_font_seen_character": [(seen, seen) for seen, _, _ in trained]}
            held = EvaluationEpisodes(kinds, self.validation_episodes)
        fonts, _, spares = map(list, zip(*trained))
        self._facts = {
            "script": script.source,
            "fonts": [font.name for font in fonts],
            "characters": characters,
        }
        train = TrainingEpisodes(fonts, spares, self.targets, self.episodes_per_epoch)
        return {"train": train, "val": held, "test": held}

    def _held_out(self, names: list[str]) -> set[str]:
        rest, part = Table(names, {}).hold_out(self.held_out, fewest=3, least=1)
        return set() if rest is part else set(part.names)

    def _from_files(self, files: list[str], script: Script) -> Iterator[_Glyphs]:
        everything, common = list(script.addresses), COMMON_KOREAN * (script.source == "korean")
        order = stream(0, "characters").permutation(len(everything))
        mixed = [everything[index] for index in sorted(order, key=lambda index: index >= common)]
        wanted = list(dict.fromkeys([*script.cover(), *mixed]))[: self.max_characters]
        yield from self._drawn(files, wanted) if files else ()

    def _drawn(self, files: list[str], wanted: list[str]) -> Iterator[_Glyphs]:
        """From one cache file that all ranks map."""

        def draw(file: str) -> Item | str:
            path = self.folder / file
            try:
                drawn = [render(face, wanted, self.side) for face in read_faces(path)]
            except InputError as error:
                if not str(error).startswith(str(path)):
                    raise
                return str(error).removeprefix(f"{path} ")
            characters, glyphs = zip(*drawn)
            return Item(np.concatenate(glyphs), characters)

        def draw_all(missing: list[str]) -> Iterator[Item | str]:
            quiet = not self.shows_progress
            return map(draw, tqdm(missing, "Drawing fonts", delay=1, leave=False, disable=quiet))

        source, paths = str(self.folder.resolve()), [self.folder / file for file in files]
        listings = (path.with_suffix(".txt") for path in paths)
        stamps = {
            file: stamp(path) + (stamp(listing) if listing.exists() else "")
            for file, path, listing in zip(files, paths, listings)
        }
        place = entry_path("glyphs", [source, self.side, wanted], self.cache_dir)
        entry, broken = cached(place, source, stamps, draw_all)
        self._entries.append(entry)
        shape = entry.size // self.side**2, 1, self.side, self.side
        glyphs = np.memmap(entry.file, np.uint8, "r", 0, shape) if entry.size else None
        for file, path in zip(files, paths):
            if file in broken:
                self.note_orphan(path, broken[file])
                continue
            _, start, _, faces = entry.index[file]
            first = start // self.side**2
            for number, characters in enumerate(faces):
                name = f"{file}#{number}" if len(faces) > 1 else file
                yield name, path, glyphs, {item: at for at, item in enumerate(characters, first)}
                first += len(characters)

    def _from_images(self, script: Script) -> Iterator[_Glyphs]:
        store = self.open_images(self.folder, Reading((self.side, self.side), 1, "pad"))
        fonts: dict[str, dict[str, int]] = defaultdict(dict)
        for start in range(0, len(store), 1024):
            rows = range(start, min(start + 1024, len(store)))
            for place, darkest in zip(rows, store[rows].amin((1, 2, 3)).tolist()):
                name = store.names[place]
                if not (character := named_character(name, script)):
                    self.note_orphan(
                        self.folder / name, "not named after a character of the script"
                    )
                elif darkest <= BLANK_ABOVE:
                    fonts[Path(name).parent.as_posix()][character] = place
        return ((name, self.folder / name, store, places) for name, places in fonts.items())

    def training_names(self) -> list[str]:
        return self.facts["fonts"]

    def settings(self) -> dict[str, Any]:
        return {"targets": self.targets, "episodes_per_epoch": self.episodes_per_epoch}
