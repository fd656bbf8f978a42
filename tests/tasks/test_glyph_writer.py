import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from fontTools.ttLib import TTFont

import pl_gans
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.media import glyph_sources
from pl_gans.media.reading import read_image
from tests.drawn import SYLLABLES, glyph, pictures, write
from tests.drawn_fonts import build_font
from tests.families import FAMILIES
from tests.support import assert_identical, trainer

NAMES = ["dmfont", "lffont", "mxfont"]


@pytest.fixture(scope="module")
def runs(photos, tmp_path_factory):
    """A short run of each family, on four font files."""
    root, found = tmp_path_factory.mktemp("runs"), {}
    (root / "private").mkdir()
    for weight in range(1, 5):
        build_font(weight, family=f"Secret {weight}").save(root / f"private/secret-{weight}.ttf")
    for name in NAMES:
        options = FAMILIES[name].source.options | {"cache_dir": root / "cache"}
        run = trainer(2, default_root_dir=root, enable_checkpointing=True, limit_val_batches=0)
        run.fit(FAMILIES[name].build(photos), pl_gans.FontDataModule(root / "private", **options))
        found[name] = run.checkpoint_callback.last_model_path
    return found


@pytest.fixture(autouse=True)
def references(monkeypatch):
    build_font(5).save("wide.ttf")
    Path("installed").mkdir()
    monkeypatch.setattr(glyph_sources, "FONT_FOLDERS", ["installed", "absent"])


def generate(model, *flags):
    main(["generate", str(model), "--references=wide.ttf", *flags])


def characters_of(path):
    return {chr(code) for code in TTFont(path).getBestCmap() if not chr(code).isspace()}


@pytest.mark.parametrize("name", NAMES)
def test_a_font_has_all_that_can_be_drawn_and_the_rest_is_named(runs, name, capsys):
    generate(runs[name], "--out=my.ttf")
    assert characters_of("my.ttf") == set(SYLLABLES)
    assert "Cannot draw 가 " in (said := capsys.readouterr().err) and "11,105 more" in said
    generate(runs[name], "--out=two.otf", "--text", "각", "난", "--family=Two")
    assert characters_of("two.otf") == {"각", "난"}
    assert TTFont("two.otf")["name"].getBestFamilyName() == "Two"


@pytest.mark.parametrize("name", NAMES)
def test_a_line_has_its_glyphs_and_spaces(runs, name):
    generate(runs[name], "--out=line.png", "--text=각 난\n난")
    line, (first, second) = (
        read_image("line.png", 1),
        pl_gans.load(runs[name]).write("각난", "wide.ttf"),
    )
    assert line.shape == (1, 70, 87)
    for expected, left, top in ((first, 2, 2), (second, 53, 2), (second, 2, 36)):
        assert_identical(line[:, top : top + 32, left : left + 32], expected)
    assert line[:, :, 34:53].unique().tolist() == [255]


@pytest.mark.parametrize(
    "flags, fault",
    [
        (["--out=line.png"], "can do without --text"),
        (["--out=my.woff2"], "written as .ttf or .otf"),
        (["--out=wide.ttf"], "exists"),
        (["--out=wide.ttf", "--overwrite"], "would replace an input"),
        (["--out=my.ttf", "--text=각학"], "Cannot draw 학: the source font lacks"),
        (["--out=my.ttf", "--source=latin.ttf"], "latin.ttf has no glyph of the model's script"),
        (["--out=my.ttf", "--references=latin.ttf"], "latin.ttf has no glyph"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(runs, flags, fault, capsys):
    latin = build_font(1)
    for table in latin["cmap"].tables:
        table.cmap = dict(enumerate(table.cmap.values(), ord("A")))
    latin.save("latin.ttf")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    with pytest.raises(SystemExit):
        generate(runs["lffont"], *flags)
    assert fault in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


@pytest.mark.parametrize("name", NAMES)
def test_an_export_holds_no_fonts_name(runs, name):
    folder = pl_gans.export(pl_gans.load(runs[name]), "model")
    content = b"".join(path.read_bytes() for path in folder.iterdir()).lower()
    assert b"secret" in Path(runs[name]).read_bytes()
    assert b"secret" not in content and b"private" not in content


def test_the_source_is_that_of_training_or_else_an_installed_font(runs, capsys):
    model = pl_gans.load(runs["mxfont"])
    expected, source = model.write("각", "wide.ttf"), model.data_settings["source_file"][0]
    assert f"The source font is {source}, as in training" in capsys.readouterr().err
    exported = pl_gans.load(pl_gans.export(model, "model"))
    with pytest.raises(InputError, match="needs a source font"):
        exported.write("각", "wide.ttf")
    Path("installed/broken.ttf").write_bytes(b"no font")
    build_font(6, family="Bars Black").save("installed/a.ttf")
    shutil.copy(source, "installed/b.ttf")
    assert_identical(exported.write("각", "wide.ttf"), expected)
    assert "The source font is installed/b.ttf" in capsys.readouterr().err
    with pytest.raises(InputError, match="uses no source font"):
        pl_gans.load(runs["dmfont"]).write("각", "wide.ttf", source)


def test_scans_of_either_polarity_are_the_same_references(runs):
    for syllable in "간낙":
        large = np.pad(glyph(SYLLABLES[syllable], 4).repeat(5, 0).repeat(5, 1), 9, "edge")
        write(Path(f"dark/{syllable}.png"), large[3:])
        write(Path(f"light/U+{ord(syllable):X}.png"), 255 - large[:, 5:])
    model = pl_gans.load(runs["dmfont"])
    assert_identical(model.write("각난", "dark"), model.write("각난", "light"))


@pytest.mark.parametrize("name, count", [("dmfont", 28), ("lffont", 8), ("mxfont", 8)])
def test_the_sheet_lists_what_to_write(runs, name, count, capsys):
    main(["sheet", runs[name], "--source=wide.ttf"])
    characters, script = capsys.readouterr().out.split(), pl_gans.load(runs[name]).script
    assert len(characters) == count and len({*script.table(characters).flat}) == min(68, 3 * count)
    page = read_image("sheet.png", 1)
    assert (page == 215).sum() >= count * 4 * 170 * 2 and page.min() == 0


@pytest.mark.parametrize("name", NAMES)
def test_no_pass_grows_with_the_batch_or_the_references(runs, photos, name, monkeypatch):
    model, data, sizes = pl_gans.load(runs[name]), FAMILIES[name].data(photos), []
    model = pl_gans.load(pl_gans.export(model, "model"))
    trainer(limit_val_batches=1).validate(model, data, verbose=False)
    batch = data.first_batch("val", 4)
    references = dict(zip(SYLLABLES, pictures(27, 32, 32, 1)))
    source = None if name == "dmfont" else references

    def results():
        written = model.write("".join(SYLLABLES), references, source)
        return torch.cat([model.task.predict(batch, 0), written]).int()

    whole = results()
    monkeypatch.setattr("pl_gans.tasks.pens.images_at_once", lambda *_: 4)
    for layer in model.averaged_generator.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    assert (results() - whole).abs().max() <= 1
    # DM-Font's persistent memory has a map for each of a glyph's three slots.
    assert max(sizes) == (12 if name == "dmfont" else 4)
