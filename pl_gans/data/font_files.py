"""Draws a folder's font files into one cache file, which all ranks map."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from pl_gans.cache import Entry, Item, cached, entry_path
from pl_gans.errors import InputError
from pl_gans.files import PathLike, stamp
from pl_gans.media.glyphs import read_faces, render
from pl_gans.media.scripts import Script
from pl_gans.randomness import stream


class FoundFont(NamedTuple):
    """`places` gives each character's row in `glyphs`, and `face` the font's place in its file."""

    name: str
    family: str
    path: Path
    face: int
    glyphs: Any
    places: dict[str, int]


def characters_to_draw(script: Script, most: int) -> list[str]:
    """Some that show every component, and then a fixed random choice with the common ones first."""
    everything = list(script.addresses)
    order = stream(0, "characters").permutation(len(everything))
    mixed = sorted(order, key=lambda index: index >= len(script.common))
    return list(dict.fromkeys([*script.cover(), *(everything[index] for index in mixed)]))[:most]


class DrawnFonts:
    """The fonts of some `files` in a `folder`, with the `wanted` characters at this `side`.

    Attributes:
        entry: The cache file.
        broken: Why each unusable file is so.
    """

    entry: Entry

    def __init__(
        self,
        folder: Path,
        files: list[str],
        wanted: list[str],
        side: int,
        instances: bool,
        cache_dir: PathLike | None,
        progress: bool,
    ) -> None:
        self.folder, self.files, self.wanted = folder, files, wanted
        self.side, self.instances = side, instances

        def draw_all(missing: list[str]) -> Iterator[Item | str]:
            bar = tqdm(missing, "Drawing fonts", delay=1, leave=False, disable=not progress)
            return map(self._draw, bar)

        listings = {file: (folder / file).with_suffix(".txt") for file in files}
        stamps = {
            file: stamp(folder / file) + (stamp(listing) if listing.exists() else "")
            for file, listing in listings.items()
        }
        source = str(folder.resolve())
        place = entry_path("glyphs", [source, side, instances, wanted], cache_dir)
        self.entry, self.broken = cached(place, source, stamps, draw_all)

    def _draw(self, file: str) -> Item | str:
        path = self.folder / file
        try:
            faces = read_faces(path, self.instances)
            drawn = [render(face, self.wanted, self.side) for face in faces]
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

    def __iter__(self) -> Iterator[FoundFont]:
        entry, area = self.entry, self.side**2
        shape = entry.size // area, 1, self.side, self.side
        glyphs = np.memmap(entry.file, np.uint8, "r", 0, shape) if entry.size else None
        for file in (file for file in self.files if file not in self.broken):
            _, start, _, faces = entry.index[file]
            first = start // area
            for face, (number, style, family, characters) in enumerate(faces):
                name = f"{file}{number} {style}" if style else file + number
                places = {item: at for at, item in enumerate(characters, first)}
                yield FoundFont(name, family, self.folder / file, face, glyphs, places)
                first += len(characters)
