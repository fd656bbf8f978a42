"""Glyphs from font files and from folders of images: uint8, black on white."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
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
# A shape that so many characters share is a box that stands for missing glyphs.
SHARERS_OF_A_BOX = 8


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


def usual_face(path: Path) -> Face:
    """The first font of a file; of a variable font, the Regular instance or else the default."""
    regular = (face for face in read_faces(path) if face.style.casefold() == "regular")
    return next(regular, None) or read_faces(path, instances=False)[0]


class Renderer:
    """Draws a face's glyphs, each centred on one size of square, so that relative sizes survive.

    Args:
        face: The font.
        measured: The characters whose largest gives that square.
        side: That of a result, in pixels.

    Attributes:
        inked: Those of `measured` that have a glyph of their own.
    """

    def __init__(self, face: Face, measured: Iterable[str], side: int) -> None:
        self.face, self.side, self._fonts = face, side, dict[bool, ImageFont.FreeTypeFont]()
        shapes = {item: _shape(ink) for item in measured if (ink := self._ink(item))}
        uses = Counter(shapes.values())
        least = max(2, min(SHARERS_OF_A_BOX, len(shapes)))
        self._boxes = {shape for shape, count in uses.items() if count >= least}
        self.inked = [item for item, shape in shapes.items() if shape not in self._boxes]
        if shapes and not self.inked:
            raise InputError(f"{face.path} draws one box for every character.")
        self._extent = max((max(shapes[item][0]) for item in self.inked), default=0)

    def _font(self, shaped: bool) -> ImageFont.FreeTypeFont:
        if shaped not in self._fonts:
            if shaped and not features.check("raqm"):
                raise InputError(
                    "Characters of several code points need Pillow's raqm layout: install FriBiDi."
                )
            engine = ImageFont.Layout.RAQM if shaped else ImageFont.Layout.BASIC
            path, number = self.face.path, self.face.number
            font = ImageFont.truetype(path, 2 * self.side, number, layout_engine=engine)
            if self.face.location:
                font.set_variation_by_axes(list(self.face.location))
            self._fonts[shaped] = font
        return self._fonts[shaped]

    def _ink(self, character: str) -> Image.Image | None:
        if not self.face.claimed.issuperset(character):
            return None
        side = self.side
        canvas = Image.new("L", (6 * side, 6 * side))
        try:
            font = self._font(len(character) > 1)
            ImageDraw.Draw(canvas).text((3 * side, 3 * side), character, 255, font, "mm")
        except OSError as error:
            raise InputError(f"{self.face.path} is not a readable font ({error}).") from error
        return canvas.crop(box) if (box := canvas.getbbox()) else None

    def glyph(self, character: str) -> np.ndarray | None:
        """`side` x `side` pixels, or `None` if the face has no glyph for it."""
        if not (ink := self._ink(character)) or _shape(ink) in self._boxes:
            return None
        return centred(ink, max(self._extent, *ink.size), self.side)


def _shape(ink: Image.Image) -> tuple[tuple[int, int], int]:
    return ink.size, zlib.crc32(ink.tobytes())


def centred(ink: Image.Image, extent: int, side: int) -> np.ndarray:
    """Light `ink` in the middle of a square of this `extent`, as a black glyph of this `side`."""
    square = Image.new("L", (extent, extent))
    square.paste(ink, ((extent - ink.width) // 2, (extent - ink.height) // 2))
    return 255 - np.asarray(square.resize((side, side), Image.Resampling.BILINEAR))


def render(face: Face, characters: Sequence[str], side: int) -> tuple[list[str], np.ndarray]:
    """Those of `characters` that the face has, and their N x `side` x `side` glyphs."""
    renderer = Renderer(face, characters, side)
    glyphs = np.array(list(map(renderer.glyph, renderer.inked)), np.uint8)
    return renderer.inked, glyphs.reshape(-1, side, side)


def character_in(name: str, script: Script) -> str | None:
    """The one character that a file such as 한.png, U+D55C.png or uniD55C.png is named after."""
    stem = Path(name).stem
    if code := re.fullmatch(r"(?i)(?:u\+|uni)([0-9a-f]{4,5})", stem):
        stem = chr(int(code[1], 16))
    character = script.spell(stem)
    return character if len(character) == 1 or character in script.addresses else None


def named_character(name: str, script: Script) -> str | None:
    """`character_in`, if `script` has it."""
    return character if (character := character_in(name, script)) in script.addresses else None
