"""Glyphs from font files and from folders of images: uint8, black on white."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from pl_gans.errors import InputError
from pl_gans.files import read_text
from pl_gans.media.scripts import Script

FONT_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc")
# An image whose darkest pixel is lighter than this has no ink.
BLANK_ABOVE = 240


class Face(NamedTuple):
    """One font of a file, and the characters that its tables claim.

    A named instance of a variable font also has a `style`, and a `location` on each axis.
    """

    path: Path
    number: int
    claimed: frozenset[str]
    family: str
    style: str = ""
    location: tuple[float, ...] = ()


def _faces(font: Any, path: Path, number: int, instances: bool) -> list[Face]:
    maps = [table.cmap for table in font["cmap"].tables if table.isUnicode()]
    names, claimed = font.get("name"), frozenset(chr(code) for cmap in maps for code in cmap)
    face = Face(path, number, claimed, (names and names.getBestFamilyName()) or path.stem)
    if not (instances and "fvar" in font):
        return [face]
    axes = [axis.axisTag for axis in font["fvar"].axes]
    styles = {
        tuple(item.coordinates[axis] for axis in axes): names.getDebugName(item.subfamilyNameID)
        for item in font["fvar"].instances
    }
    uses = Counter(styles.values())
    return [
        face._replace(style=style if style and uses[style] == 1 else str(place), location=place)
        for place, style in styles.items()
    ] or [face]


def read_faces(path: Path, instances: bool = True) -> list[Face]:
    """The fonts of a file. A `.txt` file of the same name beside it limits their characters.

    A variable font gives each of its named `instances`, or else its default alone.
    """
    try:
        from fontTools.ttLib import TTCollection, TTFont
    except ImportError:
        raise InputError("Font files need the [fonts] extra: pip install fonttools") from None

    with path.open("rb") as file:
        try:
            collection = file.read(4) == b"ttcf"
            file.seek(0)
            fonts = TTCollection(file, lazy=True).fonts if collection else [TTFont(file, lazy=True)]
            faces = [
                face
                for number, font in enumerate(fonts)
                for face in _faces(font, path, number, instances)
            ]
        except Exception as error:  # Damaged bytes surface as nearly any type.
            raise InputError(f"{path} is not a readable font ({error}).") from error
    if (listing := path.with_suffix(".txt")).is_file():
        listed = set(unicodedata.normalize("NFC", read_text(listing)))
        return [face._replace(claimed=face.claimed & listed) for face in faces]
    return faces


def render(face: Face, characters: Sequence[str], side: int) -> tuple[list[str], np.ndarray]:
    """Those of `characters` that leave ink, and their N x `side` x `side` glyphs.

    Each is centred on a square as large as the largest of them, so relative sizes survive.
    """
    characters = [character for character in characters if face.claimed.issuperset(character)]
    shaped = any(len(character) > 1 for character in characters)
    if shaped and not features.check("raqm"):
        raise InputError(
            "Characters of several code points need Pillow's raqm layout: install FriBiDi."
        )
    engine = ImageFont.Layout.RAQM if shaped else ImageFont.Layout.BASIC
    inks = {}
    try:
        font = ImageFont.truetype(face.path, 2 * side, face.number, layout_engine=engine)
        if face.location:
            font.set_variation_by_axes(list(face.location))
        for character in characters:
            canvas = Image.new("L", (6 * side, 6 * side))
            ImageDraw.Draw(canvas).text((3 * side, 3 * side), character, 255, font, "mm")
            if box := canvas.getbbox():
                inks[character] = canvas.crop(box)
    except OSError as error:
        raise InputError(f"{face.path} is not a readable font ({error}).") from error
    largest = max((max(ink.size) for ink in inks.values()), default=0)
    glyphs = np.empty((len(inks), side, side), np.uint8)
    for glyph, ink in zip(glyphs, inks.values()):
        square = Image.new("L", (largest, largest))
        square.paste(ink, ((largest - ink.width) // 2, (largest - ink.height) // 2))
        glyph[:] = 255 - np.asarray(square.resize((side, side), Image.Resampling.BILINEAR))
    return list(inks), glyphs


def named_character(name: str, script: Script) -> str | None:
    """The character of a file such as 한.png, U+D55C.png or uniD55C.png, if `script` has it."""
    stem = Path(name).stem
    if code := re.fullmatch(r"(?i)(?:u\+|uni)([0-9a-f]{4,5})", stem):
        stem = chr(int(code[1], 16))
    return character if (character := script.spell(stem)) in script.addresses else None
