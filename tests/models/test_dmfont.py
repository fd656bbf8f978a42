import copy
import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fontTools.ttLib import TTCollection
from hypothesis import given
from hypothesis import strategies as st

import pl_gans
from pl_gans.cli import main
from pl_gans.data.loader import Position
from pl_gans.errors import InputError
from pl_gans.media.reading import read_image
from pl_gans.media.scripts import covering_characters, load_script
from pl_gans.models.dmfont import networks
from pl_gans.models.shared.glyph_networks import Classifier, Discriminator
from pl_gans.transforms import to_float
from tests.drawn import SYLLABLES, glyph, write
from tests.drawn_fonts import build_font
from tests.families import FAMILIES
from tests.routing import TABLE, moved_by
from tests.support import (
    assert_identical,
    assert_within_a_level,
    descend,
    finish,
    loader,
    plain_sgd,
    size_of,
    start,
    trainer,
    weights,
)

FAMILY = FAMILIES["dmfont"]


def fonts(root, **options):
    return pl_gans.FontDataModule(
        root, 4, 32, **{"held_out": 0, "validation_episodes": 4} | options
    )


@pytest.fixture(scope="module")
def model(photos):
    model = FAMILY.build(photos)
    trainer(2).fit(model, FAMILY.data(photos))
    return model


def test_the_published_sizes():
    with torch.device("meta"):
        assert size_of(networks.Encoder(128, 32, 3)) == 11_449_713
        assert size_of(networks.PersistentMemory(128, 32, 68)) == 6_226_688
        assert size_of(networks.Decoder(128, 32, 3)) == 25_932_161
        assert size_of(Discriminator(32, 68, 2203, networks.DISCRIMINATOR_WIDTHS)) == 40_762_496
        assert size_of(Classifier(32, 68)) == 8_426_052


@pytest.mark.parametrize(
    "precision, second_pass", [("32-true", "live"), ("bf16-mixed", "averaged")]
)
@pytest.mark.parametrize("term", TABLE)
def test_each_term_moves_exactly_its_networks(photos, term, precision, second_pass):
    assert moved_by(term, photos, second_pass, precision=precision)[0] == TABLE[term]


@pytest.mark.slow
def test_each_term_moves_exactly_its_networks_on_two_ranks(photos):
    finish(start("-m", "tests.routing", photos))
    first, second = (json.loads(Path(f"routing-{rank}.json").read_text()) for rank in (0, 1))
    assert first == second and {term: set(moved) for term, (moved, _) in first.items()} == TABLE


@pytest.mark.parametrize("second_pass", ["live", "averaged"])
def test_a_step_equals_a_hand_written_one_with_a_dictionary_for_memory(photos, second_pass):
    data, rates = FAMILY.data(photos), plain_sgd("generator", "classifier", "discriminator")
    batch = data.augment(data.splits["train"].draw(Position(3, 0, 0, 0, 1)))
    batch |= {key: batch[key].double() for key in ("references", "targets")}
    model = FAMILY.build(photos, optimization=rates, second_pass=second_pass)
    model.learn(**data.facts)
    for layer in model.double().modules():
        if isinstance(layer, torch.nn.Dropout | torch.nn.Dropout2d):
            layer.p = 0
    for part in model.averaged_generator.parameters():
        part.data *= 0.9
    twin = copy.deepcopy(model).train()
    trainer(1, precision="64-true").fit(model, loader([batch]))

    encoder, memory, decoder = twin.generator.values()
    written, entries = encoder(batch["references"].flatten(0, 1)), {}
    for index, addresses in enumerate(batch["reference_components"].flatten(0, 1).tolist()):
        for slot, address in enumerate(addresses):
            entries[index // 3, address] = [part[index, slot] for part in written]
    wanted = batch["target_components"].flatten(0, 1)
    main_features, skip_features = (
        torch.stack(
            [
                torch.stack([entries[index // 2, address][kind] for address in addresses])
                for index, addresses in enumerate(wanted.tolist())
            ]
        )
        for kind in (0, 1)
    )
    fake = decoder(main_features + memory(wanted), skip_features)
    real = batch["targets"].flatten(0, 1)
    labels = batch["font"].repeat_interleave(2), batch["characters"].flatten()
    real_logits, real_maps = twin.discriminator(real, *labels)
    fake_logits = twin.discriminator(fake.detach(), *labels)[0]
    descend(((1 - real_logits).relu() + (1 + fake_logits).relu()).mean(0).sum(), twin.discriminator)
    source = twin.generator if second_pass == "live" else twin.averaged_generator
    reread = copy.deepcopy(source["encoder"]).eval()(fake).main
    generated = 0.1 * F.cross_entropy(twin.classifier(reread).flatten(0, 1), wanted.flatten())
    reached = [*encoder.parameters(), *decoder.parameters()]
    extra = torch.autograd.grad(generated, reached, retain_graph=True)
    fake_logits, fake_maps = twin.discriminator(fake, *labels)
    loss = 0.1 * F.l1_loss(fake, real) - fake_logits.mean(0).sum()
    loss += sum(F.l1_loss(ours, theirs.detach()) for ours, theirs in zip(fake_maps, real_maps)) / 7
    named = twin.classifier(written.main).flatten(0, 1)
    loss += 0.1 * F.cross_entropy(named, batch["reference_components"].flatten())
    descend(loss, twin.generator, twin.classifier)
    for part, gradient in zip(reached, extra):
        part.data -= 0.02 * gradient
    for name in ("generator", "classifier", "discriminator"):
        expected, actual = (weights(getattr(each, name)) for each in (twin, model))
        torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-5)


@given(st.integers(0xAC00, 0xD7A3))
def test_korean_follows_unicodes_arithmetic(code):
    script, index = load_script("korean"), code - 0xAC00
    assert script.addresses[chr(code)] == (index // 588, 19 + index // 28 % 21, 40 + index % 28)
    assert script.split(unicodedata.normalize("NFD", chr(code) * 2)) == [chr(code)] * 2


@pytest.mark.parametrize("name, components, needed", [("korean", 68, 28), ("thai", 64, 44)])
def test_few_characters_cover_a_script(name, components, needed):
    cover = covering_characters(name)
    assert len(cover) == needed and len(set(load_script(name).table(cover).flat)) == components


def test_thai_marks_join_their_consonant_in_either_order():
    script = load_script("thai")
    assert (
        script.split("ก\u0e48\u0e35ข") == script.split("ก\u0e35\u0e48ข") == ["ก\u0e35\u0e48", "ข"]
    )


@given(st.integers(0, 10**6))
def test_targets_are_made_of_their_references_components(photos, step):
    batch = FAMILY.data(photos).splits["train"].draw(Position(4, 0, step, 0, 1))
    assert batch["references"].shape == (4, 3, 1, 32, 32) and batch["targets"].shape[1] == 2
    shared = batch["target_components"][:, :, None] == batch["reference_components"][:, None]
    assert (shared.sum(2) == 1).all() and (shared.sum(3) == 1).all()
    # The middle of each bar's row shows which component the image really has.
    columns = batch["targets"][:, :, 0, [5, 15, 25]].argmin(3) // 10
    addresses = torch.tensor([[0, 2, 3], [19, 23, 27], [41, 44, 48]])
    assert_identical(addresses[torch.arange(3), columns], batch["target_components"])


def test_font_files_and_collections_leave_out_blank_glyphs():
    Path("fonts").mkdir()
    build_font(1, blank="각").save("fonts/thin.TTF")
    collection = TTCollection()
    collection.fonts = [build_font(2), build_font(3)]
    collection.save("fonts/two.ttc")
    found = {font.name: len(font.places) for font in fonts("fonts").splits["train"].fonts}
    assert found == {"thin.TTF": 26, "two.ttc#0": 27, "two.ttc#1": 27}
    for syllable, place in SYLLABLES.items():
        write(Path(f"fonts/by hand/{syllable}.png"), glyph(place, 1))
    assert "by hand" in fonts("fonts").facts["fonts"]
    Path("fonts/broken.otf").write_bytes(b"OTTO")
    with pytest.raises(InputError, match=r"broken\.otf: is not a readable font"):
        fonts("fonts").setup()


def test_decomposed_file_names_and_a_script_of_ones_own(photos):
    for path in photos.with_name("glyphs").rglob("*.png"):
        copied = Path("mac", path.parent.name, unicodedata.normalize("NFD", path.name))
        write(copied, read_image(path, 1)[0])
    assert fonts("mac").facts == fonts(photos.with_name("glyphs")).facts
    text = unicodedata.normalize("NFD", json.dumps(SYLLABLES, ensure_ascii=False))
    Path("bars.json").write_text(text, "utf-8-sig")
    model = FAMILY.build(photos)
    trainer(1, enable_checkpointing=True).fit(model, fonts("mac", script="bars.json"))
    Path("bars.json").unlink()
    assert len(pl_gans.load("runs/dmfont-1").script.components) == 9


def test_three_evaluation_splits_are_logged(photos, model):
    (scores,) = trainer().validate(model, FAMILY.data(photos), verbose=False)
    splits = ("seen_font_unseen", "unseen_font_seen", "unseen_font_unseen")
    each = [scores[f"val/{split}_character/ssim"] for split in splits]
    assert scores["val/ssim"] == pytest.approx(np.mean(each), abs=1e-5)


def test_write_equals_an_episode_and_names_what_is_missing(photos, model):
    Path("few").mkdir()
    for syllable in "간낙":
        shutil.copy(photos.with_name("glyphs") / f"weight 2/{syllable}.png", "few")
    images = model.write(unicodedata.normalize("NFD", "각 난"), "few")
    references = to_float(torch.stack([read_image(f"few/{name}.png", 1) for name in "간낙"]))
    addresses = (torch.from_numpy(model.script.table(text))[None] for text in ("간낙", "각난"))
    assert_within_a_level(
        images[::2], pl_gans.transforms.to_uint8(model(references[None], *addresses))
    )
    assert images[1].unique().tolist() == [255]
    with pytest.raises(InputError, match="lack \u1103 \\(slot 1\\)"):
        model.write("닥", "few")
    with pytest.raises(InputError, match="does not have: / x"):
        model.write("/x", "few")


def test_the_command_writes_from_a_font_file(model):
    build_font(2).save("bars.ttf")
    pl_gans.export(model, "model")
    main(["generate", "model", "--text", "각난", "--references", "bars.ttf", "--out", "out"])
    written = [read_image(path, 1) for path in sorted(Path("out").iterdir())]
    assert_identical(torch.stack(written), model.write("각난", "bars.ttf"))


@pytest.mark.slow
def test_it_learns_to_compose_syllables_that_it_never_saw(photos):
    fast = {name: {"lr": 2e-3} for name in ("generator", "classifier")}
    model = FAMILY.build(photos, width=4, pixel_weight=20, optimization=fast)
    trainer(200, limit_val_batches=0).fit(model, FAMILY.data(photos))
    unseen = [syllable for syllable in SYLLABLES if syllable not in model.facts["characters"]]
    references = {
        syllable: torch.from_numpy(glyph(place, 3))[None]
        for syllable, place in SYLLABLES.items()
        if syllable not in unseen
    }
    rows = model.write("".join(unseen), references)[:, 0, [5, 15, 25]]
    assert unseen and (rows.argmin(2) // 10).tolist() == [[*SYLLABLES[key]] for key in unseen]
