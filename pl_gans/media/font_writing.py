"""Traces glyphs to outlines, and writes them as a TrueType or OpenType font."""

import io
import re
import zlib
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from pl_gans.errors import InputError
from pl_gans.files import replacing

WRITABLE_FONTS = (".ttf", ".otf")
EM, ASCENT, DESCENT = 1024, 900, 124
# Tracing an enlargement keeps the edges that a small glyph has only as shades of grey.
TRACED_SIDE = 512
# The share of the em that a glyph's square takes, so that neighbours do not touch.
FILL = 0.92
SPACES = {" ": EM // 2, "\u00a0": EM // 2, "\u3000": EM}
SARA_AM, NIKHAHIT, SARA_AA = "\u0e33", "\u0e4d", "\u0e32"
# The bits of the code pages for Thai, simplified Chinese and Korean, and their characters.
_CODE_PAGES = {16: range(0xE00, 0xE80), 18: range(0x4E00, 0xA000), 19: range(0xAC00, 0xD7A4)}


def require_font_tools() -> None:
    if not (find_spec("fontTools") and find_spec("vtracer")):
        raise InputError("Writing a font needs the [fonts] extra: pip install fonttools vtracer")


def trace(glyph: np.ndarray, pen: Any) -> None:
    """Draw a black uint8 H x W glyph into a fontTools `pen`, with outer contours clockwise."""
    import vtracer
    from fontTools.pens.transformPen import TransformPen
    from fontTools.svgLib.path import parse_path

    large = Image.fromarray(glyph).resize((TRACED_SIDE, TRACED_SIDE), Image.Resampling.BICUBIC)
    large.point(lambda shade: 255 if shade > 127 else 0).save(png := io.BytesIO(), "PNG")
    # By position: keyword arguments crash vtracer 0.6 on Python 3.14.
    svg = vtracer.convert_raw_image_to_svg(png.getvalue(), "png", "binary", None, "spline")
    scale, margin = FILL * EM / TRACED_SIDE, (1 - FILL) * EM / 2
    for path in ElementTree.fromstring(svg).iterfind("{*}path"):
        x, y = map(float, re.findall(r"-?[\d.]+", path.get("transform", "0 0")))
        matrix = scale, 0, 0, -scale, margin + scale * x, ASCENT - margin - scale * y
        parse_path(path.get("d", ""), TransformPen(pen, matrix))


def _outline(glyph: np.ndarray | None, advance: int, truetype: bool) -> tuple[Any, int]:
    """The outline in the font's format, and its left edge."""
    from fontTools.pens.cu2quPen import Cu2QuPen
    from fontTools.pens.reverseContourPen import ReverseContourPen
    from fontTools.pens.t2CharStringPen import T2CharStringPen
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    pen = TTGlyphPen(None) if truetype else T2CharStringPen(advance, None)
    if glyph is not None:
        trace(glyph, Cu2QuPen(pen, 1) if truetype else ReverseContourPen(pen))
    if not truetype:
        return pen.getCharString(), 0
    outline = pen.glyph()
    outline.recalcBounds(None)
    return outline, outline.xMin


def _name(character: str) -> str:
    return "_".join(f"u{ord(point):04X}" for point in character)


def _spellings(cluster: str) -> set[str]:
    """The orders of its code points that a text shaper may hand to the font."""
    if SARA_AM not in cluster:
        return {cluster}
    # Shapers split this Thai vowel in two, around any tone mark.
    return {cluster, cluster.replace(SARA_AM, NIKHAHIT) + SARA_AA}


def _ligatures(clusters: Sequence[str]) -> str:
    rules = (
        f"sub {' '.join(map(_name, spelling))} by {_name(cluster)};"
        for cluster in clusters
        for spelling in sorted(_spellings(cluster))
    )
    systems = "languagesystem DFLT dflt; languagesystem thai dflt;"
    return f"{systems} feature ccmp {{ {' '.join(rules)} }} ccmp;"


def _names(family: str) -> dict[str, str]:
    # A PostScript name is plain ASCII, and two installed fonts must not share one.
    plain = re.sub(r"[^A-Za-z0-9]", "", family)[:40]
    unique = plain if family.isascii() and plain else f"{plain}F{zlib.crc32(family.encode()):08X}"
    return {
        "familyName": family,
        "styleName": "Regular",
        "uniqueFontIdentifier": f"{unique}-Regular",
        "fullName": family,
        "psName": f"{unique}-Regular",
        "version": "Version 1.000",
    }


def write_font(glyphs: Iterable[tuple[str, np.ndarray]], path: Path, family: str) -> None:
    """Write characters and their black uint8 H x W glyphs as a `.ttf` or `.otf` font.

    Every glyph is one em wide. A character of several code points becomes a ligature.
    """
    from fontTools.fontBuilder import FontBuilder

    truetype, outlines, metrics = path.suffix.lower() == ".ttf", {}, {}

    def add(name: str, glyph: np.ndarray | None, advance: int) -> None:
        outlines[name], left = _outline(glyph, advance, truetype)
        metrics[name] = advance, left

    box = np.pad(np.pad(np.full((20, 20), 255, np.uint8), 2), 4, constant_values=255)
    add(".notdef", box, EM)
    characters = []
    for character, glyph in glyphs:
        add(_name(character), glyph, EM)
        characters.append(character)
    clusters = [character for character in characters if len(character) > 1]
    marks = {point for item in clusters for spelling in _spellings(item) for point in spelling}
    empty = dict.fromkeys(sorted(marks.difference(characters)), 0) | SPACES
    for character, advance in empty.items():
        add(_name(character), None, advance)

    builder, names = FontBuilder(EM, isTTF=truetype), _names(family)
    builder.setupGlyphOrder(list(outlines))
    points = [item for item in (*characters, *empty) if len(item) == 1]
    builder.setupCharacterMap({ord(point): _name(point) for point in points})
    if truetype:
        builder.setupGlyf(outlines)
    else:
        builder.setupCFF(names["psName"], {}, outlines, {})
        for name, outline in outlines.items():
            metrics[name] = metrics[name][0], round((outline.calcBounds(None) or (0,))[0])
    builder.setupHorizontalMetrics(metrics)
    builder.setupHorizontalHeader(ascent=ASCENT, descent=-DESCENT)
    builder.setupNameTable(names, mac=False)
    builder.setupOS2(
        sTypoAscender=ASCENT,
        sTypoDescender=-DESCENT,
        usWinAscent=ASCENT,
        usWinDescent=DESCENT,
        fsType=0,
        fsSelection=0x40,
    )
    # Windows offers a font for a script only if it claims that script's code page.
    pages = {bit for item in points for bit, codes in _CODE_PAGES.items() if ord(item) in codes}
    builder.font["OS/2"].ulCodePageRange1 = sum(1 << bit for bit in pages or {0})
    builder.setupPost(keepGlyphNames=False)
    if clusters:
        builder.addOpenTypeFeatures(_ligatures(clusters))
    with replacing(path) as file:
        builder.save(file)
