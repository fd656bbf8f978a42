import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import pl_gans
from pl_gans.cli import main
from pl_gans.data.typefaces import typefaces
from pl_gans.errors import InputError
from tests.drawn import SYLLABLES, glyph, write
from tests.drawn_fonts import build_font
from tests.families import FAMILIES
from tests.support import trainer

FAMILY = FAMILIES["dmfont"]


def fonts(root="fonts", **options):
    return pl_gans.FontDataModule(root, 4, 32, **{"validation_episodes": 4} | options)


@pytest.fixture
def cuts():
    """Four typefaces in three weights, whose file names say nothing."""
    Path("fonts").mkdir()
    for number, name in enumerate(("Ash", "Birch", "Cedar", "Elm")):
        for weight, cut in enumerate(("", " Bold", "ExtraBold"), 1):
            build_font(weight, family=name + cut).save(f"fonts/{number}{weight}.ttf")


def test_each_named_instance_is_drawn_like_the_static_font_of_its_weight():
    Path("fonts").mkdir()
    build_font(1, instances={"Thin": 100, "Medium": 500, "Black": 900}).save("fonts/v.ttf")
    for name, weight in (("Thin", 1), ("Medium", 3), ("Black", 5)):
        build_font(weight).save(f"fonts/{name}.ttf")
    found = {
        font.name: font.glyphs[font.places].astype(float)
        for font in fonts(held_out=0).splits["train"].fonts
    }
    assert len(found) == 6
    for name in ("Thin", "Medium", "Black"):
        assert np.abs(found[f"v.ttf {name}"] - found[f"{name}.ttf"]).mean() < 2
    assert found["v.ttf Thin"].mean() > found["v.ttf Black"].mean() + 20


@pytest.mark.parametrize(
    "first, second, same",
    [
        ("NanumGothic", "NanumGothic Eco ExtraBold", True),
        ("NanumSquareB", "NanumSquareEB", True),
        ("Noto Sans CJK JP", "Noto Sans CJK KR Light", True),
        ("Hiragino Sans W3", "Hiragino Sans W6", True),
        ("mine/regular", "mine/bold", True),
        ("NanumGothic", "NanumMyeongjo", False),
        ("Black Han Sans", "Han Sans", False),
        ("writer 1", "writer 10", False),
        ("writer 100", "writer 200", False),
    ],
)
def test_cuts_of_a_typeface_are_known_by_name(first, second, same):
    assert len(set(typefaces({"a": first, "b": second}).values())) == (1 if same else 2)


@pytest.mark.parametrize("share, trained", [(0.1, 3), (0.5, 2)])
def test_a_typeface_stays_on_one_side(cuts, share, trained):
    names = fonts(held_out=share).facts["fonts"]
    assert len({name[0] for name in names}) == trained and len(names) == 3 * trained


def test_a_run_that_was_split_by_file_resumes_so(cuts, photos):
    model, data = FAMILY.build(photos), fonts(by_typeface=False)
    data.settings = lambda: {"targets": 2}
    (run := trainer(1, limit_val_batches=0)).fit(model, data)
    run.save_checkpoint("old.ckpt")
    trainer(2, limit_val_batches=0).fit(FAMILY.build(photos), data := fonts(), ckpt_path="old.ckpt")
    assert len(data.facts["fonts"]) == 11


def test_training_episodes_are_not_scored_as_held_out(photos):
    data, run = FAMILY.data(photos, held_out=0), trainer(3)
    run.fit(FAMILY.build(photos), data)
    assert not [name for name in run.callback_metrics if name.startswith("val/")]
    assert "train 108 glyphs of 4 fonts; none for validation" in data.summary()


def test_the_summary_counts_what_was_read(cuts):
    data = fonts()
    data.setup()
    assert data.summary().split("\n  ")[:3] == [
        "Read fonts, in the layout 'font-files'.",
        "Items: train 216 glyphs of 9 fonts, val 12 episodes.",
        "Script: korean, with 24 characters to train on and 3 held out.",
    ]


def test_a_layout_chooses_between_files_and_folders(cuts, photos):
    shutil.copytree(photos.with_name("glyphs"), "fonts", dirs_exist_ok=True)
    for layout, count in ((None, 16), ("font-files", 12), ("glyph-folders", 4)):
        data = fonts(layout=layout, held_out=0)
        assert (len(data.facts["fonts"]), data.found_layout) == (count, layout or "mixed")
    with pytest.raises(InputError, match="has no font files"):
        fonts(photos.with_name("glyphs"), layout="font-files").setup()


def test_validate_takes_the_script_from_an_export(photos, capsys):
    Path("bars.json").write_text(json.dumps(SYLLABLES))
    model, run = FAMILY.build(photos), trainer(3)
    run.fit(model, FAMILY.data(photos, script="bars.json"))
    pl_gans.export(model, "model")
    capsys.readouterr()
    main(
        ["validate", "model", f"--data.root={FAMILY.root(photos)}", "--data.validation_episodes=4"]
    )
    expected = run.callback_metrics["val/ssim"].item()
    assert json.loads(capsys.readouterr().out)["val/ssim"] == pytest.approx(expected, abs=1e-4)


def read_for(name, photos, data):
    trainer(limit_val_batches=1).validate(FAMILIES[name].build(photos), data, verbose=False)
    return data


def test_the_source_font_is_the_most_typical_full_one_and_is_named(photos):
    Path("fonts").mkdir()
    for weight in (1, 2, 3, 5):
        build_font(weight, "".join(SYLLABLES)[:9] if weight == 5 else "").save(
            f"fonts/{weight}.ttf"
        )
    data = read_for("mxfont", photos, fonts(script="korean", held_out=0))
    assert "Source font: 2.ttf, as the most typical" in data.summary()


def test_a_named_source_font_is_never_held_out(cuts, photos):
    trained = fonts().facts["fonts"]
    stranger = next(path for path in Path("fonts").iterdir() if path.name not in trained)
    data = read_for("lffont", photos, fonts(script="korean", source=stranger))
    assert stranger.name in data.facts["fonts"] and len(data.facts["fonts"]) == 9
    with pytest.raises(InputError, match="source must be one of the fonts in fonts"):
        read_for("lffont", photos, fonts(script="korean", source="other.ttf"))


@pytest.mark.parametrize("name", ["lffont", "mxfont"])
def test_a_held_out_episode_shows_the_source_glyph_and_never_the_target(photos, name):
    data = read_for(name, photos, FAMILIES[name].data(photos, source="weight 1"))
    batch = data.first_batch("val", 4)
    shared = batch["reference_components"] == batch["target_components"]
    assert not shared.all(2).any() and (name == "mxfont" or shared.any(1).all())
    columns = [batch[key][:, 0, 0, [5, 15, 25]].argmin(2) for key in ("sources", "targets")]
    assert columns[0].equal(columns[1]) and not batch["sources"].equal(batch["targets"])


def test_a_script_that_the_fonts_or_the_model_lack_is_named(cuts, photos):
    with pytest.raises(InputError, match="its 0 glyphs of the script 'chinese'"):
        read_for("lffont", photos, fonts())
    with pytest.raises(InputError, match="use LF-Font or MX-Font"):
        read_for("dmfont", photos, fonts(script="chinese"))


@pytest.mark.parametrize("name", ["dmfont", "lffont", "mxfont"])
def test_every_family_trains_on_thai(photos, name):
    slots = (
        "กขคง",
        [*"\u0e38\u0e39\u0e3a", ""],
        "\u0e34\u0e35\u0e36\u0e37",
        "\u0e48\u0e49\u0e4a\u0e4b",
    )
    for weight, parts in product((1, 2), product(*slots)):
        write(Path(f"thai/{weight}/{''.join(parts)}.png"), glyph((0, 1, 2), weight))
    model = FAMILIES[name].build(photos)
    trainer(3, limit_val_batches=0).fit(model, fonts("thai", script="thai", held_out=0))
    assert len(model.write("ก\u0e48\u0e34 ข\u0e35\u0e49", "thai/2")) == 3
