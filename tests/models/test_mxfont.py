import copy
from itertools import combinations

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pl_gans
from benchmarks import plain_fonts
from pl_gans.errors import InputError
from pl_gans.media.font_sets import FontSet
from pl_gans.models.mxfont import networks
from pl_gans.models.mxfont.episodes import Sampler
from pl_gans.models.mxfont.losses import Matching, hsic
from pl_gans.models.shared.glyph_networks import Classifier
from tests.drawn import pictures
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

FAMILY = FAMILIES["mxfont"]


def test_the_published_sizes():
    with torch.device("meta"):
        generator = networks.generator(32, 6)
        assert size_of(generator["encoder"]) == 97_181 + 16_197_696
        assert size_of(generator["split"]) == 987_648
        assert size_of(generator["decoder"]) == 985_344 + 4_493_697
        assert size_of(generator) == 22_761_566
        assert size_of(Classifier(32, 20 + 355)) == 8_391_168 + 513 * 375


def test_each_term_reaches_exactly_its_parts(photos):
    drawing = "adversarial", "feature", "pixel", "generated_font", "generated_component"
    assert parts_reached(FAMILY.build(photos), FAMILY.data(photos)) == {
        "discriminator/adversarial": {"discriminator"},
        **{f"generator/{term}": {"encoder", "split", "decoder"} for term in drawing},
        "generator/font": {"encoder", "split", "classifier"},
        "generator/component": {"encoder", "split", "classifier"},
        "generator/experts": {"encoder"},
        "generator/halves": {"encoder", "split"},
    }


def test_a_step_equals_a_hand_written_one_that_splits_each_glyph_and_matches_by_scipy(photos):
    model = FAMILY.build(photos, experts=3, optimization=SGD)
    batch = ready_for_a_step(model, FAMILY.data(photos), batch_size=3)
    batch["glyph_components"][:, ::2, 2] = -1
    for part in model.averaged_generator.parameters():
        part.data *= 0.9
    twin = copy.deepcopy(model).train()

    def halves_of(generator, levels):
        """By level, expert and half."""
        return [
            [
                [maps[e] @ layer.weight[e] + layer.bias[e] for layer in layers]
                for e in range(len(maps))
            ]
            for maps, *layers in zip(levels, generator["split"].style, generator["split"].content)
        ]

    def classification(classifier, halves, places):
        fonts, lists = (
            batch[key][:, places].flatten(0, 1) for key in ("glyph_fonts", "glyph_components")
        )
        count = len(twin.facts["fonts"])
        loss = sum(F.cross_entropy(classifier(style)[:, :count], fonts) for style, _ in halves) / 3
        logs = torch.stack([classifier(part)[:, count:].log_softmax(1) for _, part in halves], 1)
        for table, parts in zip(logs, lists):
            table = table[:, parts[parts >= 0]]
            pairs = plain_fonts.match(table.detach().exp().numpy())
            loss -= sum(table[pair] for pair in pairs) / len(pairs) / len(logs)
        return loss

    glyphs = torch.cat([batch["references"], batch["sources"]], 1).flatten(0, 1)
    features, decoder = twin.generator["encoder"](glyphs), twin.generator["decoder"]
    halves, merged, loss = halves_of(twin.generator, features), [], 0
    for level, merge in zip(halves, decoder.merge):
        experts = []
        for e, pair in enumerate(level):
            style, content = (half.unflatten(0, (3, 4)) for half in pair)
            both = torch.cat([style[:, :2].mean(1), content[:, 2:].mean(1)], 3)
            experts.append(both @ merge.weight[e] + merge.bias[e])
            for group in (slice(2), slice(2, 4)):
                loss += plain_fonts.hsic(
                    *(half[:, group].flatten(0, 1).mean((1, 2)) for half in (style, content))
                )
        merged.append(torch.cat(experts, 3))
    fake = decoder.decoder(*merged)
    real_maps = discriminator_step(twin, batch, fake)
    loss += sum(plain_fonts.hsic(*pair) for pair in combinations(features.main.mean((2, 3)), 2))
    loss += classification(twin.classifier, halves[0], slice(4))
    average = twin.averaged_generator
    for ours, live in zip(average.buffers(), twin.generator.buffers()):
        ours.copy_(live)
    reread = halves_of(average, average["encoder"](fake))[0]
    loss += classification(copy.deepcopy(twin.classifier), reread, slice(4, 5))
    descend(loss + drawing_loss(twin, batch, fake, real_maps), twin.generator, twin.classifier)
    assert_same_step(model, twin, batch)


@pytest.mark.parametrize("experts, most", [(6, 6), (3, 4), (4, 2), (2, 7), (1, 3)])
def test_matching_equals_repeated_linear_assignment(experts, most):
    chances = torch.rand(10 * most, experts, most, dtype=torch.float64)
    counts = torch.arange(len(chances)) % most + 1
    matched = Matching(experts, most)(chances, torch.arange(most) < counts[:, None])
    for table, count, found in zip(chances.numpy(), counts.tolist(), matched):
        pairs = sorted(plain_fonts.match(table[:, :count]))
        assert found.nonzero().tolist() == [*map(list, pairs)] and len(pairs) == max(experts, count)


def test_matching_is_not_greedy_and_refuses_a_huge_table():
    chances = torch.tensor([[[0.5, 0.4], [0.45, 0.1], [0.3, 0.2]]])
    assert Matching(3, 2)(chances, torch.ones(1, 2).bool()).nonzero()[:, 2].tolist() == [1, 0, 0]
    with pytest.raises(InputError, match="Lower `experts` or `max_components`"):
        pl_gans.MXFontModule(max_components=9)


def test_hsic_has_its_known_values():
    line = torch.arange(6.0)[:, None]
    assert hsic(line, line).item() == pytest.approx(0.098799, abs=1e-6)
    assert hsic(line, torch.ones(6, 3)).item() == pytest.approx(0, abs=1e-6)


def test_an_episode_shows_the_font_and_the_character_but_never_the_target():
    batch = Sampler(numbered_fonts(), 3, 2)(np.random.default_rng(0), 60, 0)
    keys = "references", "sources", "targets"
    references, sources, targets = (batch[key].flatten(1).long() for key in keys)
    assert (references // 20 == targets // 20).all() and (references != targets).all()
    assert (sources % 20 == targets % 20).all() and (sources != targets).all()
    glyphs = torch.cat([references, sources, targets], 1)
    assert (glyphs // 20 == batch["glyph_fonts"]).all()
    for glyph, row in zip(glyphs.flatten(), batch["glyph_components"].flatten(0, 1).tolist()):
        parts, whole = [part for part in row if part >= 0], set(LISTS[glyph % 20])
        assert set(parts) <= whole and len(set(parts)) == len(parts) == min(2, len(whole))


def test_any_character_is_written_from_references_in_any_order(photos):
    model = FAMILY.build(photos)
    trainer(1, limit_val_batches=0).fit(model, FAMILY.data(photos))
    a, b, source, other = pictures(4, 32, 32, 1)
    glyph = model.write("Ω", {"a": a, "b": b}, {"Ω": source}).int()
    assert_within_a_level(glyph, model.write("Ω", {"b": b, "a": a}, {"Ω": source}))
    assert (glyph - model.write("Ω", {"a": a}, {"Ω": source})).abs().max() > 1
    assert (glyph - model.write("Ω", {"a": a, "b": b}, {"Ω": other})).abs().max() > 1
    with pytest.raises(InputError, match="Cannot draw x y: the source font lacks them"):
        model.write("xΩy", {"a": a}, {"Ω": source})


def test_too_little_to_learn_from_is_refused(photos):
    with pytest.raises(InputError, match="HSIC needs at least 4"):
        trainer(1).fit(FAMILY.build(photos), FAMILY.data(photos, batch_size=1))
    with pytest.raises(InputError, match="at least two training fonts"):
        Sampler(FontSet([], np.array([[0, 1]]), None, 0), 2, 2)
