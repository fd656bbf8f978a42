import copy
import json
import shutil
from itertools import product
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.utils.data import DataLoader

import pl_gans
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.media.reading import read_image
from pl_gans.models.attngan import multiscale, networks
from pl_gans.models.attngan.matching import (
    ImageEncoder,
    alike_pairs,
    matching_losses,
    r_precision,
)
from pl_gans.models.attngan.text import Text, TextEncoder
from pl_gans.transforms import pyramid, to_float
from tests.drawn import COLORS, SHAPES, draw_shapes, pictures
from tests.families import FAMILIES
from tests.support import assert_identical, descend, plain_sgd, size_of, trainer, weights

CAPTIONS = ["a red circle", "blue", "a red circle", "a green square"]
VARIANTS = pytest.mark.parametrize("preset", ["attngan", "attngan-multiscale"])


def trained(preset, photos, steps=2, **options):
    model = FAMILIES[preset].build(photos, **options)
    trainer(steps, enable_checkpointing=True).fit(model, FAMILIES[preset].data(photos))
    return model


def test_the_published_sizes():
    assert size_of(TextEncoder(5450, 256, "lstm")) == 2_075_320
    assert size_of(ImageEncoder([768, 2048], 256)) == 721_152
    with torch.device("meta"):
        assert size_of(networks.Generator(256, 3, 32, 256, 2)) == 7_084_592
        judges = [size_of(networks.discriminator(side, 3, 64, 256)) for side in (64, 128, 256)]
        assert judges == [6_313_730, 19_424_002, 71_858_946]
        assert size_of(multiscale.Generator(256, 3, 64, 256)) == 31_620_801
        assert size_of(multiscale.discriminator(256, 3, 64, 256)) == 21_403_985


def test_the_matching_loss_equals_a_loop_over_pairs():
    lengths, regions, summary = [3, 1, 3, 4], torch.randn(4, 2, 3, 6), torch.randn(4, 6)
    mask = torch.arange(5) < torch.tensor(lengths)[:, None]
    text = Text(torch.randn(4, 5, 6), torch.randn(4, 6), mask)
    by_words, by_sentence = torch.zeros(2, 4, 4)
    for image, caption in product(range(4), repeat=2):
        words, places = text.words[caption, : lengths[caption]], regions[image].flatten(0, 1)
        contexts = (4 * (words @ places.T).softmax(0)).softmax(1) @ places
        by_words[image, caption] = (5 * F.cosine_similarity(contexts, words)).exp().sum().log()
        by_sentence[image, caption] = F.cosine_similarity(summary[image], text.sentence[caption], 0)

    def loss(scores):
        odds = (10 * scores.double()).exp()
        odds[0, 2] = odds[2, 0] = 0
        return sum(-(odds.diagonal() / odds.sum(axis)).log().mean() for axis in (0, 1)).float()

    alike = alike_pairs(torch.tensor([[5, 6], [5, 7], [5, 6], [8, 0]]), torch.arange(4))
    torch.testing.assert_close(
        matching_losses(regions, summary, text, alike),
        {"words": loss(by_words), "sentence": loss(by_sentence)},
    )


def test_r_precision_of_perfect_and_of_random_encoders():
    vectors, distinct = torch.randn(400, 16), torch.arange(400)
    assert r_precision(vectors, vectors, distinct[:, None], distinct) == pytest.approx((1, 0.01))
    assert r_precision(vectors, torch.randn(400, 16), distinct[:, None], distinct)[0] < 0.04
    twice = vectors[:5].repeat(2, 1)
    assert r_precision(twice, twice, distinct[:10, None] % 5, distinct[:10])[0] == 1


@VARIANTS
def test_steps_equal_a_hand_written_loop(preset, photos):
    options = {"optimization": plain_sgd("generator", "discriminator"), "noise_deviation": 0}
    encoders = pl_gans.load(photos.with_name("encoders"))
    model = FAMILIES[preset].build(photos, encoders=encoders, **options).double()
    twin, images = copy.deepcopy(model).train(), to_float(pictures(4, 32, 32)).double()
    batches = DataLoader(list(zip(images, CAPTIONS)), 4)
    trainer(2, precision="64-true").fit(model, batches)

    def bce(logits, label):
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    tokens, several = twin.vocabulary.encode(CAPTIONS), preset == "attngan"
    for _ in range(2):
        text = twin.text_encoder(tokens)
        noise = torch.zeros(4, twin.generator.noise_size).double()
        drawing = twin.generator(networks.Prompt(text, noise))
        reals, fakes = pyramid(images, twin.generator.sides[0]), drawing.images
        sentence, loss = text.sentence, 0
        if several:
            for judge, real, fake in zip(twin.discriminator, reals, fakes):
                alone, fit, misfit = judge([real], [sentence, sentence[1:]])
                fake_alone, fake_fit = judge([fake.detach()], [sentence])
                loss += (bce(alone, 1) + bce(fit, 1)) / 2
                loss += (bce(fake_alone, 0) + bce(fake_fit, 0) + bce(misfit, 0)) / 3
        else:
            (judge,), both = twin.discriminator, [sentence, sentence[[2, 3, 0, 1]]]
            alone, fit, misfit = judge(reals, both)
            fake_alone, fake_fit, fake_misfit = judge([fake.detach() for fake in fakes], both)
            # The first and the third caption are the same, so neither is the other's mismatch.
            loss = (bce(misfit[[1, 3]], 0) + bce(fake_fit, 0) + bce(fake_misfit, 0)) / 3
            loss += bce(alone, 1) + bce(fake_alone, 0) + bce(fit, 1)
        descend(loss, twin.discriminator)
        groups = [[fake] for fake in fakes] if several else [fakes]
        verdicts = [judge(group, [sentence]) for judge, group in zip(twin.discriminator, groups)]
        loss = sum(bce(logits, 1) for pair in verdicts for logits in pair)
        alike = alike_pairs(tokens, torch.arange(4))
        matching = sum(matching_losses(*twin.image_encoder(fakes[-1]), text, alike).values())
        loss += 5 * matching + drawing.terms["kl"] if several else 2 * matching
        descend(loss, twin.generator)
    for name in ("generator", "discriminator"):
        expected, actual = (weights(getattr(each, name)) for each in (twin, model))
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


@VARIANTS
def test_an_image_depends_on_its_caption_and_seed_alone(preset, photos):
    model = trained(preset, photos, width=4)
    together = model.draw(CAPTIONS, seed=3, attention=True)
    assert_identical(together.images[1], model.draw("Blue!", seed=3)[0])
    assert_identical(together.images[3], model.draw(CAPTIONS[::-1], seed=3)[0])
    assert not torch.equal(together.images[0], together.images[2])
    assert together.words[:2] == [["a", "red", "circle"], ["blue"]]
    for words, maps in zip(together.words, together.maps):
        assert len(maps) == len(words)
        torch.testing.assert_close(maps.sum(0), torch.ones(16, 16))
    tokens, noise = model.vocabulary.encode(CAPTIONS), torch.randn(4, model.generator.noise_size)
    torch.testing.assert_close(
        model(tokens, noise)[1:2], model(tokens[1:2], noise[1:2]), atol=1e-4, rtol=0
    )


def test_unknown_words_are_reported(photos):
    model = trained("attngan", photos)
    with pytest.warns(UserWarning, match="unknown words: mauve"):
        assert_identical(model.draw("a mauve circle", 0), model.draw("a circle", 0))
    for caption in ("mauve", " "):
        with pytest.raises(InputError, match="no word that the model knows"):
            model.draw(caption)


def test_encoders_are_needed_at_the_first_start_only_and_never_change(photos, checkpoint):
    family = FAMILIES["attngan"]
    for encoders, message in ((None, "needs trained encoders"), (checkpoint, "not this fastgan")):
        with pytest.raises(InputError, match=message):
            trainer(1).fit(family.build(photos, encoders=encoders), family.data(photos))
    shutil.copytree(photos.with_name("encoders"), "encoders")
    before = pl_gans.load("encoders").state_dict()
    trained("attngan", photos, encoders="encoders")
    shutil.rmtree("encoders")
    model = family.build(photos, encoders="encoders")
    trainer(4).fit(model, family.data(photos), ckpt_path="runs/attngan-1/last.ckpt")
    assert_identical({key: model.state_dict()[key] for key in before}, before)
    assert pl_gans.load("runs/attngan-1").draw("red").shape == (1, 3, 32, 32)


def test_a_timm_backbone_stays_frozen_and_out_of_checkpoints(photos):
    save_file(timm.create_model("test_resnet").state_dict(), "backbone.safetensors")
    options = {"backbone_weights": "backbone.safetensors"}
    model = trained("damsm", photos, backbone="test_resnet", backbone_size=64, **options)
    fresh = pl_gans.load("runs/damsm-1")
    assert_identical(FAMILIES["damsm"].use(fresh), FAMILIES["damsm"].use(model))
    assert not any("backbone" in key for key in model.state_dict())
    drawer = trained("attngan", photos, encoders="runs/damsm-1", **options)
    assert_identical(*(each.pretrained["backbone"].state_dict() for each in (drawer, fresh)))


def test_the_commands_draw_and_match_and_keep_captions_out_of_paths(photos, capsys):
    model = trained("attngan", photos)
    main(["generate", "runs/attngan-1", "--text", "../a/red circle", "--seed=4", "--out=out"])
    (path,) = Path("out").iterdir()
    assert_identical(read_image(path), model.draw("a red circle", 4)[0])
    capsys.readouterr()
    encoders = photos.with_name("encoders")
    main(["generate", str(encoders), "--text", "red", "--input", str(path)])
    expected = pl_gans.load(encoders).match(path, "red").item()
    assert json.loads(capsys.readouterr().out) == {str(path): {"red": pytest.approx(expected)}}


@pytest.mark.slow
def test_captions_never_seen_get_the_named_color():
    unseen = [("red", "square"), ("green", "circle"), ("blue", "square")]
    seen = [kind for kind in product(COLORS, SHAPES) if kind not in unseen]
    root = draw_shapes(Path("shapes"), seen * 32)
    for index, (color, _) in enumerate(seen * 8):
        (root / f"{index}.txt").write_text(f"A {color} thing.")
    for index, (color, shape) in enumerate(seen * 8, 24):
        other = SHAPES[1 - SHAPES.index(shape)]
        (root / f"{index}.txt").write_text(f"A {color} {shape}, not a {other}.")
    data = pl_gans.CaptionedImageDataModule(root, 12, 32)
    encoders = pl_gans.DAMSMModule(32, width=16, backbone="small", seed=0)
    trainer(100, limit_val_batches=0).fit(encoders, data)
    fast = {name: {"lr": 1e-3} for name in ("generator", "discriminator")}
    model = pl_gans.AttnGANModule(encoders, 32, width=4, blocks=1, seed=0, optimization=fast)
    trainer(300, limit_val_batches=0).fit(model, data)
    images = model.draw([f"a {color} {shape}" for color, shape in unseen] * 20, seed=0)
    share = (images.float().mean((2, 3)).argmax(1) == torch.arange(60) % 3).float().mean()
    print(f"{share:.0%} have the named colour")
    assert share >= 0.8


def test_encoders_that_cannot_read_the_captions_are_refused(photos):
    for path in draw_shapes(Path("french"), [("red", "circle")] * 4).glob("*.txt"):
        path.write_text("un cercle rouge")
    with pytest.raises(InputError, match="do not know 3 of the captions' 3 words"):
        trainer(1).fit(
            FAMILIES["attngan"].build(photos), pl_gans.CaptionedImageDataModule("french", 4, 32)
        )


def test_encoders_see_drawings_at_the_size_that_they_learned(photos):
    model = FAMILIES["attngan"].build(photos, encoders=pl_gans.load(photos.with_name("encoders")))
    regions = (model.encode_images(torch.zeros(2, 3, side, side))[0] for side in (32, 128))
    assert next(regions).shape == next(regions).shape
