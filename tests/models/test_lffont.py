import copy
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pl_gans
from pl_gans.errors import InputError
from pl_gans.models.lffont import networks
from pl_gans.models.lffont.episodes import Sampler
from pl_gans.models.shared.glyph_networks import Classifier, Discriminator, Features
from tests.drawn import SYLLABLES, pictures
from tests.families import FAMILIES
from tests.font_steps import (
    LISTS,
    SGD,
    assert_same_step,
    discriminator_step,
    drawing_loss,
    numbered_fonts,
    parts_reached,
    ready_for_a_step,
)
from tests.support import assert_within_a_level, descend, size_of, trainer

FAMILY = FAMILIES["lffont"]


@pytest.fixture(scope="module", params=[9, 1], ids=["phase 1", "phase 2"])
def model(photos, request):
    model = FAMILY.build(photos, pretraining_steps=request.param)
    trainer(3, limit_val_batches=0).fit(model, FAMILY.data(photos))
    return model


def test_the_published_sizes():
    with torch.device("meta"):
        generator = networks.generator(32, 371, 8)
        assert size_of(generator["encoder"]) == 97_181 + 47_488 + 2_699_616
        assert size_of(generator["factors"]) == 6_176
        assert size_of(generator["decoder"]) == 977_920 + 4_149_633
        assert size_of(generator) == 7_978_014
        assert size_of(Discriminator(32, 20, 1000)) == 9_597_056 + 512 * 1020
        assert size_of(Classifier(32, 371)) == 8_581_491


@pytest.mark.parametrize("second_pass", ["live", "averaged"])
@pytest.mark.parametrize("phase", [1, 2])
def test_each_term_reaches_exactly_its_parts(photos, phase, second_pass):
    model = FAMILY.build(photos, pretraining_steps=2 - phase, second_pass=second_pass)
    reading = {"encoder", "factors"} if phase == 2 else {"encoder"}
    drawing = "adversarial", "feature", "pixel", "generated_classification"
    assert parts_reached(model, FAMILY.data(photos)) == {
        "discriminator/adversarial": {"discriminator"},
        **{f"generator/{term}": reading | {"decoder"} for term in drawing},
        "generator/classification": reading | {"classifier"},
        **({"generator/consistency": reading} if phase == 2 else {}),
    }


def explicit_factors(level, maps):
    """2 x k x ...: the style factors and the component factors."""
    return level.weights[:, :, None, None] * maps + level.biases[:, :, None, None]


def mean(items):
    return torch.stack(list(items)).mean(0)


@pytest.mark.parametrize("phase", [1, 2])
def test_a_step_equals_a_hand_written_one_with_dictionaries_and_explicit_factors(photos, phase):
    model = FAMILY.build(photos, pretraining_steps=2 - phase, pairs=10, optimization=SGD)
    batch = ready_for_a_step(model, FAMILY.data(photos), batch_size=2 if phase == 1 else 16)
    for part in (*model.generator["factors"].parameters(), model.generator["encoder"].conditions):
        part.data += 0.2 * torch.randn_like(part)
    twin = copy.deepcopy(model).train()
    encoder, factors, decoder = twin.generator.values()
    shown = batch["references"].shape[1]
    rows = batch["pair_references"] + torch.tensor([[0], [shown]])
    found = encoder(
        batch["references"].flatten(0, 1), rows.flatten(), batch["pair_components"].flatten()
    )
    # A reference's font is that of the same glyph among the second phase's targets.
    fonts = (
        batch["font"][:, -shown:].gather(1, batch["pair_references"]) if phase == 2 else rows * 0
    )
    real_pairs = (batch["pair_shares"] > 0).nonzero().tolist()
    assert len(real_pairs) < rows.numel()

    levels, consistency = [], 0
    for level, maps in zip((factors.main, factors.skip), found):
        maps, features = maps.unflatten(0, rows.shape), []
        for episode in range(2):
            styles, components = defaultdict(list), defaultdict(list)
            for place in (place for number, place in real_pairs if number == episode):
                pair = maps[episode, place]
                style, component = explicit_factors(level, pair) if phase == 2 else (pair, pair)
                styles[fonts[episode, place].item()].append(style)
                components[batch["pair_components"][episode, place].item()].append(component)
            for memory in (styles, components):
                spreads = (torch.stack(group).var(0, False).mean() for group in memory.values())
                consistency += mean(spreads) / 2
            for font, number in zip(batch["font"][episode].tolist(), batch["characters"][episode]):
                parts = twin.script.addresses[twin.facts["characters"][number]]
                reads = [mean(components[part]) for part in parts]
                if phase == 2:
                    reads = [(mean(styles[font]) * read).sum(0) for read in reads]
                features.append(mean(reads))
        levels.append(torch.stack(features))
    fake = decoder(Features(*levels), batch["sources"].flatten(0, 1))
    real_maps = discriminator_step(twin, batch, fake)

    def named(reader, level, main):
        if phase == 2:
            main = torch.stack([explicit_factors(level, item).prod(0).sum(0) for item in main])
        return reader(main)

    logits = named(twin.classifier, factors.main, found.main).unflatten(0, rows.shape)
    loss = 0.1 * mean(
        F.cross_entropy(logits[episode, kept], batch["pair_components"][episode, kept])
        for episode, kept in enumerate(batch["pair_shares"] > 0)
    )
    second, asked = copy.deepcopy(twin), batch["classified_components"].flatten()
    twice = torch.arange(len(fake)).repeat_interleave(2)
    reread = second.generator["encoder"].eval()(fake, twice, asked).main
    logits = named(second.classifier, second.generator["factors"].main, reread)
    loss += 0.1 * F.cross_entropy(logits, asked) + drawing_loss(twin, batch, fake, real_maps)
    descend(loss + (consistency if phase == 2 else 0), twin.generator, twin.classifier)
    assert_same_step(model, twin, batch)


def test_the_factors_start_as_the_identity():
    maps = torch.rand(3, 4, 4, 16)
    torch.testing.assert_close(networks.Factorization(16, 8)(maps, maps), maps, atol=5e-3, rtol=0)


@pytest.mark.parametrize("second_phase", [False, True])
@pytest.mark.parametrize("pairs", [3, 12])
def test_episodes_have_one_shape_and_shares_that_follow_the_lists(second_phase, pairs):
    sampler, shapes = Sampler(numbered_fonts(), 3, pairs, second_phase), set()
    for seed in range(20):
        batch = {key: rows[0] for key, rows in sampler(np.random.default_rng(seed), 1).items()}
        shapes.add(tuple(rows.shape for rows in batch.values()))
        references, targets = (batch[key].flatten().long() for key in ("references", "targets"))
        assert targets.tolist() == (20 * batch["font"] + batch["characters"]).tolist()
        assert batch["sources"].flatten().tolist() == batch["characters"].tolist()
        assert not {*(targets[:3] % 20).tolist()} & {*(references % 20).tolist()}
        shown = references[batch["pair_references"]]
        assert all(part in LISTS[item % 20] for item, part in zip(shown, batch["pair_components"]))
        assert not batch["component_shares"][:, batch["pair_shares"] == 0].any()
        found = batch["component_shares"] @ F.one_hot(batch["pair_components"], 5).float()
        expected = [np.bincount(LISTS[n], minlength=5) / len(LISTS[n]) for n in targets % 20]
        np.testing.assert_allclose(found, expected, atol=1e-6)
        if second_phase:
            fonts = batch["font_shares"] @ F.one_hot(shown // 20, 4).float()
            torch.testing.assert_close(fonts, F.one_hot(batch["font"], 4).float())
        else:
            assert len({*(references // 20).tolist(), *(targets // 20).tolist()}) == 1
    assert len(shapes) == 1


def test_fonts_that_form_no_episode_are_refused():
    with pytest.raises(InputError, match="form no episode"):
        Sampler(numbered_fonts([[number] for number in range(8)]), 2, 12, False)


def test_writing_equals_plain_means_over_the_pairs(model):
    references, sources = pictures(5, 32, 32, 1).split([3, 2])
    written = model.write("각난", dict(zip("간낙닥", references)), dict(zip("각난", sources)))
    encoder, factors, decoder = model.averaged_generator.values()

    def read(glyph, component):
        glyph = pl_gans.transforms.to_float(glyph[None])
        return encoder(glyph, torch.tensor([0]), torch.tensor([component]))

    def average(items):
        return Features(*map(mean, zip(*items)))

    pairs = [
        (part, read(glyph, part))
        for glyph, character in zip(references, "간낙닥")
        for part in model.script.addresses[character]
    ]
    for glyph, source, character in zip(written, sources, "각난"):
        parts = model.script.addresses[character]
        if factors.in_use:
            style = average(features for _, features in pairs)
            features = factors(style, average(read(source, part) for part in parts))
        else:
            features = average(average(f for at, f in pairs if at == part) for part in parts)
        expected = decoder(features, pl_gans.transforms.to_float(source[None]))[0]
        assert_within_a_level(glyph, pl_gans.transforms.to_uint8(expected))


def test_only_the_first_phase_needs_references_that_cover_the_text(photos, model):
    references, sources = ({key: pictures(1, 32, 32, 1)[0]} for key in "간낙")
    (scores,) = trainer().validate(model, FAMILY.data(photos), verbose=False)
    if model.pretraining_steps == 1:
        assert model.write("낙", references, sources).shape == (1, 1, 32, 32)
        assert "val/ssim" in scores
    else:
        with pytest.raises(InputError, match="the references lack \u1102"):
            model.write("낙", references, sources)
        assert "val/ssim" not in scores and "val/phase_1/ssim" in scores
    with pytest.raises(InputError, match="Cannot draw 학: training never saw \u1112"):
        model.write("학", references, {"학": sources["낙"]})
    with pytest.raises(InputError, match="does not have these references: A"):
        model.write("낙", {"A": references["간"]}, sources)


def test_the_targets_list_and_its_repeats_change_the_glyph(photos):
    lists = {
        key: [f"{row}-{column}" for row, column in enumerate(place)]
        for key, place in SYLLABLES.items()
    }
    lists |= {"x": ["0-0", "1-1"], "y": ["0-0", "0-0", "1-1"], "z": ["1-1", "0-0"]}
    Path("lists.json").write_text(json.dumps(lists))
    model = FAMILY.build(photos)
    trainer(2, limit_val_batches=0).fit(model, FAMILY.data(photos, script="lists.json"))
    model.averaged_generator["encoder"].conditions.normal_()
    first, second, source = pictures(3, 32, 32, 1)
    x, y, z = model.write("xyz", {"간": first}, dict.fromkeys("xyz", source)).int()
    assert (x - z).abs().max() <= 1 < (x - y).abs().max()
    assert (x - model.write("x", {"간": second}, {"x": source})).abs().max() > 1
    assert pl_gans.load(pl_gans.export(model, "model")).script.addresses == model.script.addresses


def test_the_first_phase_is_the_papers_share_of_the_run(photos):
    model = FAMILY.build(photos, pretraining_steps=None)
    assert model.stages() == {"the factorisation": 800_000}
    (run := trainer(3, limit_val_batches=0)).fit(model, FAMILY.data(photos))
    assert model.stages() == {"the factorisation": 2}
    assert "loss/generator/consistency" in run.callback_metrics
