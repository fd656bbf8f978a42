"""Real-ESRGAN's networks and its two stages."""

import copy

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torchvision.models import vgg

import pl_gans
from benchmarks.plain_real_esrgan import Compact, UNet, perceptual_loss
from benchmarks.plain_translators import cross_entropy
from pl_gans.errors import InputError
from pl_gans.layers import shapes_only
from pl_gans.models.real_esrgan import networks
from pl_gans.models.real_esrgan.importing import import_model
from pl_gans.transforms import to_float
from tests.drawn import pictures, write_vgg
from tests.families import FAMILIES
from tests.support import (
    After,
    assert_within_a_level,
    descend,
    loader,
    plain_sgd,
    size_of,
    trainer,
)

FAMILY = FAMILIES["real-esrgan"]


@pytest.mark.parametrize(
    "options, parameters",
    [
        ({}, 1_213_296),
        ({"blocks": 16}, 621_424),
        ({"architecture": "rrdb"}, 16_697_987),
        ({"architecture": "rrdb", "scale": 2}, 16_703_171),
        ({"architecture": "rrdb", "blocks": 6}, 4_467_779),
    ],
)
def test_the_networks_have_the_released_sizes(options, parameters):
    with shapes_only():
        model = pl_gans.RealESRGANModule(**options)
    assert (size_of(model.generator), size_of(model.discriminator)) == (parameters, 4_376_897)


def test_both_stages_equal_a_loop_written_by_hand():
    generator, judge, files = Compact(3, 4, 1), UNet(2), ("g.pth", "d.pth")
    for network, file in zip((generator, judge), files):
        torch.save(network.state_dict(), file)
    features = vgg.make_layers([4 if item != "M" else item for item in vgg.cfgs["D"]])
    state = load_file(write_vgg("vgg.safetensors", [4] * 13))
    features.load_state_dict({key.removeprefix("features."): state[key] for key in state})
    options = {"image_size": 32, "pretraining_steps": 1, "backbone_weights": "vgg.safetensors"}
    model = pl_gans.load(
        pl_gans.export(import_model(files[0], discriminator=files[1]), "imported"),
        optimization=plain_sgd("generator", "discriminator", rate=0.1),
        lpips=False,
        **options,
    )
    batch = {"low": pictures(2, 8, 8), "high": pictures(2, 32, 32)}
    batch["unsharpened"] = pictures(2, 32, 32, seed=1)
    trainer(3).fit(model, loader([batch] * 3))

    low, target, real = (images / 255 for images in batch.values())
    average, layers = copy.deepcopy(generator), {2: 0.1, 7: 0.1, 14: 1, 21: 1, 28: 1}
    for step in range(3):
        loss = F.l1_loss(fake := generator(low), target)
        if step:
            loss = loss + perceptual_loss(features, layers, fake, target)
            loss = loss + 0.1 * cross_entropy(judge(fake), 1)
        descend(loss, generator, rate=0.1)
        if step:
            loss = cross_entropy(judge(real), 1) + cross_entropy(judge(fake.detach()), 0)
            descend(loss, judge, rate=0.1)
        for mean, weight in zip(average.parameters(), generator.parameters()):
            mean.data.lerp_(weight.data, 9 / (step + 10))
    for ours, theirs in ((model.generator, generator), (model.averaged_generator, average)):
        torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))
    torch.testing.assert_close(model.discriminator.train()(real * 2 - 1), judge(real))


@pytest.mark.parametrize("given, first", [(None, 5), (2, 2), (0, 0)])
def test_the_gan_and_the_halved_rate_begin_together(photos, given, first):
    seen = []

    def note(run, module):
        rate = run.optimizers[0].param_groups[0]["lr"]
        seen.append(("loss/discriminator/real" in run.callback_metrics, rate))

    model = FAMILY.build(photos, pretraining_steps=given)
    trainer(7, callbacks=[After(note)], limit_val_batches=0).fit(model, FAMILY.data(photos))
    assert [adversarial for adversarial, _ in seen] == [step >= first for step in range(7)]
    # After a step, the rate is already that of the next.
    assert [rate for _, rate in seen] == [1e-4 if step >= first else 2e-4 for step in range(1, 8)]


@pytest.mark.parametrize("size", [(5, 90), (11, 20), (12, 20), (47, 13)])
def test_strips_and_tiles_of_the_compact_generator_are_exact(monkeypatch, size):
    monkeypatch.setattr(networks, "STRIP_PIXELS", 64)
    model, images = pl_gans.RealESRGANModule(width=8, blocks=5, scale=3), pictures(2, *size)
    model.averaged_generator.body[-1].weight.data *= 100
    whole = model(to_float(images))
    with torch.no_grad():
        torch.testing.assert_close(model(to_float(images)), whole, atol=1e-4, rtol=0)
    images = pictures(1, 40, 53)
    assert_within_a_level(model.upscale(images, tile=16), model.upscale(images))


@pytest.mark.parametrize("architecture", ["compact", "rrdb"])
@pytest.mark.parametrize("scale", [1, 2, 3, 8])
def test_every_scale_trains_and_takes_any_size(photos, architecture, scale):
    shape = {"scale": scale, "channels": 1}
    model = FAMILY.build(photos, architecture=architecture, growth=2, **shape)
    run = trainer(2, limit_val_batches=1)
    run.fit(model, FAMILY.data(photos, **shape))
    assert run.callback_metrics["val/psnr"].isfinite()
    image = pictures(1, 45, 39, 1)
    whole = model.upscale(image)
    assert whole.shape == (1, 1, 45 * scale, 39 * scale)
    assert_within_a_level(model.upscale(image, tile=18), whole)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"architecture": "swin"}, "architecture must be one of"),
        ({"unshuffle": 2}, "With 'compact' at scale 4, unshuffle must be"),
        ({"architecture": "rrdb", "scale": 2, "image_size": 34}, "a multiple of 4"),
        ({"architecture": "rrdb", "growth": 0}, "growth"),
        ({"scale": 5}, "scale must be one of"),
        ({"pretraining_steps": -1}, "pretraining_steps must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        pl_gans.RealESRGANModule(width=2, blocks=1, **options)
