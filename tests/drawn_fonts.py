"""Font files of the drawn syllables."""

from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib.tables.TupleVariation import TupleVariation

from tests.drawn import SYLLABLES


def build_font(weight, blank="", family="Bars", instances=()):
    """The drawn syllables as outlines. Those in `blank` are claimed but have none.

    `instances` names weights from 100 to 900, over which the bars grow by 200 units.
    """
    builder, outlines = FontBuilder(1000), {".notdef": TTGlyphPen(None).glyph()}
    for syllable, place in SYLLABLES.items():
        pen = TTGlyphPen(None)
        for row, column in enumerate(() if syllable in blank else place):
            left, top, right = 300 * column, 300 * row, 300 * column + 50 * weight
            pen.moveTo((left, top))
            for corner in ((left, top + 200), (right, top + 200), (right, top)):
                pen.lineTo(corner)
            pen.closePath()
        outlines[f"uni{ord(syllable):X}"] = pen.glyph()
    builder.setupGlyphOrder(list(outlines))
    builder.setupCharacterMap({ord(syllable): f"uni{ord(syllable):X}" for syllable in SYLLABLES})
    builder.setupGlyf(outlines)
    builder.setupHorizontalMetrics(dict.fromkeys(outlines, (1000, 0)))
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": family, "styleName": "Regular"})
    builder.setupPost()
    if instances:
        named = [{"stylename": name, "location": {"wght": at}} for name, at in instances.items()]
        builder.setupFvar([("wght", 100, 100, 900, "Weight")], named)
        wider = [(0, 0), (0, 0), (200, 0), (200, 0)] * 3 + [(0, 0)] * 4
        builder.setupGvar(
            {name: [TupleVariation({"wght": (0, 1, 1)}, wider)] for name in list(outlines)[1:]}
        )
    return builder.font
