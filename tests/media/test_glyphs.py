import io
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from fontTools.pens.areaPen import AreaPen
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont, features

from pl_gans.errors import InputError
from pl_gans.media.font_writing import write_font
from pl_gans.media.glyphs import read_faces, render
from pl_gans.media.scans import read_glyphs
from pl_gans.media.scripts import load_script
from tests.drawn import SYLLABLES, glyph, write
from tests.drawn_fonts import build_font


def lists(script):
    return {key: [script.components[part] for part in row] for key, row in script.addresses.items()}


def test_the_chinese_table():
    script = load_script("chinese")
    found = lists(script)
    assert (len(found), len(script.components), len(script.common)) == (20_902, 355, 3755)
    assert ["".join(found[key]) for key in "森想林"] == ["木木木", "木目心", "林"]
    assert {*script.table(script.cover()).flat} - {-1} == {*range(355)}
    # Saved models depend on the numbering.
    assert zlib.crc32(json.dumps(script.addresses).encode()) == 3747530764


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_both_json_formats_give_the_same_lists(encoding):
    files = {
        "named": {"明": ["日", "月"], "森": ["木", "木", "木"], "月": ["月"]},
        "primals": ["木", "水", "月", "日"],
        "coded": {"660E": [3, 2], "68ee": [0, 0, 0], "6708": [2]},
    }
    for name, content in files.items():
        Path(name).write_text(json.dumps(content, ensure_ascii=False), encoding)
    expected = {"明": (3, 2), "森": (0, 0, 0), "月": (2,)}
    for script in (load_script("named", "primals"), load_script("coded")):
        assert script.addresses == load_script(script.source).addresses == expected
    assert lists(load_script("named")) == files["named"]


@pytest.mark.parametrize(
    "text, fault",
    [
        ('["日"]', "must map characters"),
        ('{"明": "日月"}', "the entry '明'"),
        ('{"明": []}', "the entry '明'"),
        ('{"660E": [123456789]}', "numbered below"),
        ('{"明": ', "not valid JSON"),
    ],
)
def test_a_bad_table_is_named(text, fault):
    Path("table.json").write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"table.json .*{fault}"):
        load_script("table.json")


@pytest.mark.parametrize("boxed", [10, 27])
def test_boxes_are_no_glyphs(boxed):
    font, syllables = build_font(2), list(SYLLABLES)
    for table in font["cmap"].tables:
        table.cmap |= {ord(key): f"uni{ord(syllables[2]):X}" for key in syllables[:boxed]}
    font.save("boxes.ttf")
    (face,) = read_faces(Path("boxes.ttf"))
    if boxed == 27:
        with pytest.raises(InputError, match="draws one box for every character"):
            render(face, syllables, 32)
    else:
        assert render(face, syllables, 32)[0] == syllables[boxed:]


def rings(side=64):
    """Like 回, with a mark that tells its corners apart."""
    picture = Image.new("L", (64, 64), 255)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((2, 2, 61, 61), outline=0, width=6)
    pen.rectangle((26, 26, 49, 49), outline=0, width=6)
    pen.rectangle((12, 12, 19, 19), fill=0)
    return np.asarray(picture.resize((side, side)))


def overlap(first, second):
    first, second = np.asarray(first) < 128, np.asarray(second) < 128
    return (first & second).sum() / (first | second).sum()


def typeset(path, text, engine=ImageFont.Layout.BASIC):
    """The square that the first glyph was traced from, at 230 px."""
    picture, font = Image.new("L", (250, 250), 255), ImageFont.truetype(path, 250, 0, "", engine)
    ImageDraw.Draw(picture).text((0, 220), text, 0, font, "ls")
    return picture.crop((10, 10, 240, 240))


@pytest.mark.parametrize("suffix, direction", [(".ttf", -1), (".otf", 1)])
def test_freetype_draws_a_written_font_as_its_glyphs(suffix, direction):
    glyphs = {"回": rings(), "\U00020000": rings().T[::-1], "空": np.full((64, 64), 255, np.uint8)}
    write_font(glyphs.items(), path := Path("my").with_suffix(suffix), "我的 font")
    assert overlap(typeset(path, "回"), rings(230)) > 0.93
    assert overlap(typeset(path, "\U00020000"), rings(230).T[::-1]) > 0.93
    loaded = ImageFont.truetype(path, 100)
    assert [loaded.getlength(text) for text in ("回", " ", "\u3000")] == [100, 50, 100]
    font = TTFont(io.BytesIO(path.read_bytes()))
    assert font["name"].getBestFamilyName() == "我的 font" and font["OS/2"].fsType == 0
    assert font["name"].getDebugName(6).isascii()
    font.getGlyphSet()[font.getBestCmap()[ord("回")]].draw(area := AreaPen())
    assert np.sign(area.value) == direction


@pytest.mark.skipif(not features.check("raqm"), reason="Shaping needs raqm.")
def test_thai_clusters_are_ligatures_however_they_are_typed():
    typed = ["ก", "ก\u0e35\u0e48", "ก\u0e38\u0e49", "ก\u0e48\u0e33"]
    script = load_script("thai")
    glyphs = [(script.spell(text), np.rot90(rings(), turns)) for turns, text in enumerate(typed)]
    write_font(glyphs, Path("thai.ttf"), "Thai")
    for turns, text in enumerate(typed):
        assert (
            overlap(typeset("thai.ttf", text, ImageFont.Layout.RAQM), np.rot90(rings(230), turns))
            > 0.93
        )


@pytest.mark.parametrize("paper, ink", [(255, 0), (190, 70), (30, 200)])
@pytest.mark.parametrize("side", [90, 700])
def test_a_photo_becomes_a_centred_black_glyph(paper, ink, side):
    marks = np.pad(1 - rings(side) / 255, ((side // 9, side // 2), (side, side // 5)))
    marks[3:5, 3:5] = 1  # Dust.
    marks[-9:-7] = 0.15  # A printed line.
    light = np.linspace(0.7, 1, marks.shape[1])
    grain = np.random.default_rng(0).normal(0, 3, marks.shape)
    write(Path("photo.jpg"), ((paper + (ink - paper) * marks) * light + grain).clip(0, 255))
    (found,) = read_glyphs([Path("photo.jpg")], 250)
    expected = np.pad(
        np.array(Image.fromarray(rings()[2:62, 2:62]).resize((230, 230))), 10, constant_values=255
    )
    assert overlap(found[0], expected) > 0.9 and found[0, :8].min() == 255 and found.min() < 30


def test_rendered_glyphs_keep_their_sizes_and_blank_paper_is_named():
    glyphs = glyph((0, 0, 0), 1), glyph((2, 2, 2), 3)
    for name, pixels in zip("ab", glyphs):
        write(Path(f"{name}.png"), pixels)
    found = read_glyphs([Path("a.png"), Path("b.png")], 32)
    assert np.array_equal(np.concatenate(found), glyphs)
    write(Path("c.png"), np.random.default_rng(0).normal(200, 3, (50, 70)))
    with pytest.raises(InputError, match=r"no ink, or it is too faint, in c\.png\.$"):
        read_glyphs([Path("a.png"), Path("c.png")], 32)
