"""The DataModule for few-shot font generation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from pl_gans.cache import Item, cached, entry_path
from pl_gans.data.base import BaseDataModule
from pl_gans.data.episodes import EvaluationEpisodes, Font, TrainingEpisodes
from pl_gans.data.tables import Table
from pl_gans.data.typefaces import typefaces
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
from pl_gans.messages import listed
from pl_gans.randomness import stream
from pl_gans.transforms import ImageSize, as_size

COMMON_KOREAN = 2350


class _Glyphs(NamedTuple):
    """A font as it was found. `places` gives each character's row in `glyphs`."""

    name: str
    family: str
    path: Path
    glyphs: Any
    places: dict[str, int]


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
        script: "korean", "thai", or a JSON file of {character: [a component for each slot]}. By
            default that of a trained model, or else "korean".
        max_characters: The most characters to draw from font files; common ones come first.
        targets: Per episode.
        held_out: The share of the fonts, and of the characters, that training never sees.
        episodes_per_epoch: The length of an epoch.
        validation_episodes: For each of the three evaluation splits.
        by_typeface: Read every named instance of a variable font, and hold out all cuts of a
            typeface together. By default it is on, unless a run began without it.
    """

    batch_size: int = 12
    image_size: ImageSize = 128
    _: KW_ONLY
    script: str | Path | None = None
    max_characters: int = 2448
    targets: int = 2
    held_out: float = 0.1
    episodes_per_epoch: int = 12_000
    validation_episodes: int = 256
    by_typeface: bool | None = None

    layouts = ("font-files", "glyph-folders", "mixed")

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
        self._script: Any = self.script or "korean"
        self._by_typeface = self.by_typeface is not False

    def follow(self, trained: Mapping[str, Any]) -> None:
        before, module = (self._script, self._by_typeface), self._module()
        if self.script is None and module and module.facts:
            self._script = module.facts["script"]
        if self.by_typeface is None:
            self._by_typeface = trained.get("by_typeface", not trained)
        if before != (self._script, self._by_typeface):
            self._splits = None

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return dict.fromkeys(("references", "targets"), (1, self.side, self.side))

    def read(self) -> dict[str, Any]:
        found = self._find(script := load_script(self._script))
        present = [item for item in script.addresses if any(item in places for *_, places in found)]
        # Whatever shows a component must stay, or no glyph could teach it.
        unseen = self._held_out(present).difference(script.cover(among=present))
        characters = [item for item in present if item not in unseen]
        numbers = {character: number for number, character in enumerate(characters)}

        usable = {}
        for name, _, path, glyphs, places in found:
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

        groups = {item.name: item.name for item in found if item.name in usable}
        if self._by_typeface:
            groups = typefaces({item.name: item.family for item in found if item.name in usable})
        held_groups = self._held_out(list(dict.fromkeys(groups.values())))
        strangers = [name for name in usable if groups[name] in held_groups]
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
        held = EvaluationEpisodes(kinds, self.validation_episodes)
        self._holds_out, self._strangers, self._unseen = bool(len(held)), strangers, unseen
        if not self._holds_out:  # For previews. A fit does not score them.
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

    def holds_out(self, split: str) -> bool:
        return self.splits[split] is not self.splits["train"] and self._holds_out

    def count(self, split: str) -> str:
        items: Any = self.splits[split]
        if split == "train":
            glyphs = sum(len(font.places) for font in items.fonts)
            return f"{glyphs:,} glyphs of {len(items.fonts):,} fonts"
        return f"{len(items) * len(items.episodes):,} episodes"

    def remarks(self) -> list[str]:
        facts = self.facts
        script = facts["script"] if isinstance(facts["script"], str) else "your own"
        return [
            f"Script: {script}, with {len(facts['characters']):,} characters to train on and "
            f"{len(self._unseen):,} held out.",
            f"Training fonts: {listed(facts['fonts'], 6)}.",
            f"Held-out fonts: {listed(self._strangers, 6) or 'none'}.",
        ]

    def _find(self, script: Script) -> list[_Glyphs]:
        files = find_files(self.folder, FONT_SUFFIXES)
        if self.layout is None:
            # Font packages come with specimen pictures, which are no glyphs.
            pictures = find_files(self.folder, tuple(READABLE))
            named = any(named_character(name, script) for name in pictures)
            self.found_layout = "glyph-folders" if not files else "mixed" if named else "font-files"
        found: list[_Glyphs] = []
        if self.found_layout != "glyph-folders":
            if not files:
                raise InputError(f"{self.folder} has no font files: {' '.join(FONT_SUFFIXES)}.")
            found += self._from_files(files, script)
        if self.found_layout != "font-files":
            found += self._from_images(script)
        return found

    def _held_out(self, names: list[str]) -> set[str]:
        rest, part = Table(names, {}).hold_out(self.held_out, fewest=3, least=1)
        return set() if rest is part else set(part.names)

    def _from_files(self, files: list[str], script: Script) -> Iterator[_Glyphs]:
        everything, common = list(script.addresses), COMMON_KOREAN * (script.source == "korean")
        order = stream(0, "characters").permutation(len(everything))
        mixed = [everything[index] for index in sorted(order, key=lambda index: index >= common)]
        wanted = list(dict.fromkeys([*script.cover(), *mixed]))[: self.max_characters]
        return self._drawn(files, wanted)

    def _drawn(self, files: list[str], wanted: list[str]) -> Iterator[_Glyphs]:
        """From one cache file that all ranks map."""

        def draw(file: str) -> Item | str:
            path = self.folder / file
            try:
                faces = read_faces(path, self._by_typeface)
                drawn = [render(face, wanted, self.side) for face in faces]
            except InputError as error:
                if not str(error).startswith(str(path)):
                    raise
                return str(error).removeprefix(f"{path} ")
            characters, glyphs = zip(*drawn)
            several = faces[-1].number > 0
            notes = [
                (f"#{face.number}" if several else "", face.style, face.family, inked)
                for face, inked in zip(faces, characters)
            ]
            return Item(np.concatenate(glyphs), notes)

        def draw_all(missing: list[str]) -> Iterator[Item | str]:
            quiet = not self.shows_progress
            return map(draw, tqdm(missing, "Drawing fonts", delay=1, leave=False, disable=quiet))

        source, paths = str(self.folder.resolve()), [self.folder / file for file in files]
        listings = (path.with_suffix(".txt") for path in paths)
        stamps = {
            file: stamp(path) + (stamp(listing) if listing.exists() else "")
            for file, path, listing in zip(files, paths, listings)
        }
        key = [source, self.side, wanted, self._by_typeface]
        place = entry_path("glyphs", key, self.cache_dir)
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
            for number, style, family, characters in faces:
                name = f"{file}{number} {style}" if style else file + number
                places = {item: at for at, item in enumerate(characters, first)}
                yield _Glyphs(name, family, path, glyphs, places)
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
        for name, places in fonts.items():
            yield _Glyphs(name, name, self.folder / name, store, places)

    def training_names(self) -> list[str]:
        return self.facts["fonts"]

    def settings(self) -> dict[str, Any]:
        names = "targets", "episodes_per_epoch", "max_characters", "held_out"
        return {name: getattr(self, name) for name in names} | {"by_typeface": self._by_typeface}
