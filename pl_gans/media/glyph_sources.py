"""Glyphs by character, from a font file, a folder of pictures, tensors or the installed fonts."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from pl_gans.errors import InputError
from pl_gans.media.glyphs import (
    BLANK_ABOVE,
    FONT_SUFFIXES,
    Face,
    Renderer,
    character_in,
    usual_face,
)
from pl_gans.media.scanning import find_pictures
from pl_gans.media.scans import read_glyphs
from pl_gans.media.scripts import Script

# Enough of a font file's glyphs to find its largest, by which all are scaled as in training.
MEASURED_GLYPHS = 2448
FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
)
_PLAIN_WORDS = ("sans", "gothic", "hei", "dotum")
_FANCY_WORDS = ("bold", "black", "heavy", "light", "thin", "italic", "oblique")


class FontGlyphs(Mapping[str, Tensor]):
    """A face's uint8 1 x H x W glyphs, drawn on demand. Iterating gives those of the `script`."""

    def __init__(self, face: Face, script: Script, side: int) -> None:
        claimed = [item for item in script.addresses if face.claimed.issuperset(item)]
        measured = dict.fromkeys([*script.cover(among=claimed), *claimed[:MEASURED_GLYPHS]])
        self._renderer = Renderer(face, measured, side)
        if not self._renderer.inked:
            raise InputError(f"{face.path} has no glyph of the model's script.")
        self._claimed, self._present = claimed, dict.fromkeys(self._renderer.inked, True)

    def __getitem__(self, character: str) -> Tensor:
        if (glyph := self._renderer.glyph(character)) is None:
            raise KeyError(character)
        return torch.from_numpy(glyph)[None]

    def __contains__(self, character: object) -> bool:
        character = str(character)
        if character not in self._present:
            self._present[character] = self._renderer.glyph(character) is not None
        return self._present[character]

    def __iter__(self) -> Iterator[str]:
        return (character for character in self._claimed if character in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def measured(self) -> list[str]:
        """Some of its characters, with every component that it has, known without more drawing."""
        return self._renderer.inked


def glyphs_in_folder(folder: Path, script: Script, side: int) -> dict[str, Tensor]:
    """From pictures named `<character>.png`, which may be scans or photos."""
    names = {item.name: character_in(item.name, script) for item in find_pictures(folder)}
    if unnamed := [name for name, character in names.items() if not character]:
        raise InputError(f"In {folder}, not named after a character: {', '.join(unnamed[:20])}")
    glyphs = read_glyphs([folder / name for name in names], side)
    return inked(dict(zip(map(str, names.values()), glyphs)))


def inked(glyphs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: glyph for key, glyph in glyphs.items() if glyph.min() <= BLANK_ABOVE}


def installed_font(characters: Collection[str]) -> Face | None:
    """The installed font that claims most of `characters`, and of those a plain one."""

    def merit(face: Face) -> tuple[int, bool, bool]:
        name = f"{face.family} {face.path.stem}".casefold()
        return (
            sum(map(face.claimed.issuperset, characters)),
            not any(word in name for word in _FANCY_WORDS),
            any(word in name for word in _PLAIN_WORDS),
        )

    def faces() -> Iterator[Face]:
        for folder in FONT_FOLDERS:
            for path in sorted(Path(os.path.expandvars(folder)).expanduser().rglob("*")):
                if path.suffix.lower() in FONT_SUFFIXES:
                    with suppress(InputError, OSError):  # A broken font is no fault of this run.
                        yield usual_face(path)

    best = max(faces(), key=merit, default=None)
    return best if best and merit(best)[0] else None
