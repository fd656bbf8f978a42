"""FastGAN's networks and step."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain_fastgan
from pl_gans.errors import InputError
from pl_gans.layers import SpectralLayer, SpectralUpsampling
from pl_gans.models.fastgan import networks
from pl_gans.randomness import seeded
from pl_gans.transforms import DiffAugment
from tests.support import assert_identical, fastgan, folder, loader, trainer, weights


@pytest.mark.parametrize(
    ("side", "counts"),
    [
        (256, (29_127_846, 11_526_160)),
        (512, (29_174_392, 11_526_496)),
        (1024, (29_176_512, 11_528_192)),
    ],
)
def test_parameter_counts_are_the_papers(side, counts):
    with torch.device("meta"):
        pair = (
            networks.Generator((side, side), 3, 64, 256, False),
            networks.Discriminator((side, side), 3, 64),
        )
    assert tuple(sum(weight.numel() for weight in net.parameters()) for net in pair) == counts


def test_full_size_networks_equal_the_baselines_in_output_and_gradient():
    fast = nn.ModuleList(
        [
            networks.Generator((256, 256), 3, 64, 256, False),
            networks.Discriminator((256, 256), 3, 64),
        ]
    )
    plain = nn.ModuleList([plain_fastgan.Generator(), plain_fastgan.Discriminator()])
    ours, theirs = (
        [layer for layer in net.modules() if list(layer.parameters(False))] for net in (fast, plain)
    )

    def stored(layer, value):
        if isinstance(layer, SpectralUpsampling):
            return value.flip(2, 3).permute(1, 2, 3, 0)
        return value.permute(0, 2, 3, 1) if value.ndim == 4 else value

    pairs = []
    for layer, stock in zip(ours, theirs, strict=True):
        if isinstance(layer, SpectralLayer):
            layer.singular_vector.copy_(stock.weight_u)
        if isinstance(stock, plain_fastgan.Noise):
            stock.strength.data.fill_(0.01)
        for mine, other in zip(layer.parameters(), stock.parameters(), strict=True):
            mine.data.copy_(stored(layer, other))
            pairs.append((layer, mine, other))

    latents = torch.randn(2, 256)
    with seeded(0, "noise"):
        images = fast[0](latents, with_small=True)
    logits, decoded = fast[1](*images, torch.tensor([0, 0]))
    with seeded(0, "noise"):
        plain_images = plain[0](latents[:, :, None, None])
    plain_logits, codes = plain[1](*plain_images)
    plain_decoded = [decode(code) for decode, code in zip(plain[1].decoders, codes)]
    outputs = [*images, logits, *decoded], [*plain_images, plain_logits.flatten(1), *plain_decoded]
    torch.testing.assert_close(*outputs, atol=2e-3, rtol=1e-3)
    for group in outputs:
        sum(part.square().mean() for part in group).backward()
    for layer, mine, other in pairs:
        if mine.numel() > 1:  # A noise strength's gradient is a sum that nearly cancels.
            assert (mine.grad - stored(layer, other.grad)).norm() < 0.02 * other.grad.norm()


def test_steps_equal_the_papers_algorithm_written_by_hand():
    batches = list(torch.rand(3, 4, 3, 32, 48, dtype=torch.float64) * 2 - 1)
    model = fastgan(image_size=(32, 48)).double()
    generator, critic = copy.deepcopy(model.generator), copy.deepcopy(model.discriminator)
    trainer(3, precision="64-true").fit(model, loader(batches))

    generator_adam, critic_adam = (
        torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999)) for net in (generator, critic)
    )
    augment = DiffAugment()

    def hinge(logits):
        return F.relu(1 - 0.2 * torch.rand_like(logits.float()) - logits).mean()

    torch.set_default_dtype(torch.float64)
    try:
        for step, images in enumerate(batches):
            with seeded(model.seed, "step", step, 0):
                real = augment(images)
                row, column = part = torch.randint(2, (2,))
                small = real[:, :, ::2, ::2]
                real_logits, decoded = critic(real, small, part)
                corner = real[:, :, 16 * row : 16 * row + 16, 24 * column : 24 * column + 24]
                loss = hinge(real_logits) + sum(map(F.mse_loss, decoded, (small, small, corner)))
                fakes = [augment(fake) for fake in generator(torch.randn(4, 8), with_small=True)]
                loss = loss + hinge(-critic(*(fake.detach() for fake in fakes))[0])
            critic_adam.zero_grad()
            loss.backward()
            critic_adam.step()
            generator_adam.zero_grad()
            (-critic(*fakes)[0].mean()).backward()
            generator_adam.step()
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(
        model.generator.state_dict(), generator.state_dict(), atol=1e-6, rtol=0
    )
    torch.testing.assert_close(
        model.discriminator.state_dict(), critic.state_dict(), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize(
    ("size", "channels"),
    [
        (32, 1),
        (64, 4),
        (128, 3),
        ((64, 80), 3),
        ((48, 32), 1),
        ((256, 384), 3),
        (512, 3),
        (1024, 3),
    ],
)
def test_every_size_trains_all_its_weights(photos, size, channels, monkeypatch):
    monkeypatch.setattr("pl_gans.tasks.sampler.CALIBRATION_BATCHES", 1)
    model = fastgan(image_size=size, channels=channels)
    before = weights(model)
    trainer(1).fit(model, folder(photos, image_size=size, channels=channels, batch_size=2))
    still = [value for name, value in weights(model).items() if torch.equal(value, before[name])]
    # Spectral norm leaves nothing to learn in a kernel of one number.
    assert all(value.shape == (1, 1, 1, 1) for value in still)
    assert model.sample(1).shape == (1, *model.image_shape)


@pytest.mark.parametrize(
    ("size", "nearest"),
    [
        (100, "64x64 and 128x128"),
        (16, "32x32"),
        (2048, "1024x1024"),
        ((300, 256), "256x256 and 320x256"),
        ((200, 300), "128x192 and 256x384"),
    ],
)
def test_an_unsupported_size_names_the_nearest(size, nearest):
    with pytest.raises(InputError, match=nearest):
        fastgan(image_size=size)


def test_with_a_penalty_the_discriminator_treats_samples_separately():
    images = torch.randn(3, 3, 32, 32, requires_grad=True)
    (slope,) = torch.autograd.grad(fastgan(penalty="wgan-gp").score(images)[0], images)
    assert slope[0].any() and not slope[1:].any()


def test_generator_weights_that_the_user_froze_stay_as_they_are(photos):
    model = fastgan()
    before = weights(model.generator.stem.requires_grad_(False))
    trainer(2).fit(model, folder(photos))
    assert_identical(weights(model.generator.stem), before)


def test_a_lazy_penalty_runs_when_due_with_a_larger_weight(photos):
    model, calls, run = fastgan(penalty="r1", penalty_every=3, penalty_weight=2), [], trainer(7)
    model.penalty.penalty = lambda critic, real, _: (
        calls.append(model.global_step) or critic(real).sum() * 0 + 1
    )
    run.fit(model, folder(photos))
    assert calls == [2, 5] and run.callback_metrics["loss/discriminator/penalty"] == 6


def test_the_average_has_its_own_statistics_and_unit_spectral_norms(photos):
    model = fastgan(width=4, optimization={"generator": {"lr": 0.01}})
    trainer(20).fit(model, folder(photos))
    latents = model.latents(128)
    in_eval_mode = model(latents)
    in_train_mode = copy.deepcopy(model.averaged_generator).train()(latents)
    spread = in_train_mode.std(0).mean()
    assert (in_eval_mode - in_train_mode).std() < 0.5 * spread
    assert 0.7 * spread < in_eval_mode.std(0).mean() < 1.3 * spread
    for layer in model.averaged_generator.modules():
        if isinstance(layer, SpectralLayer):
            matrix = layer.kernel().flatten(0, 2) if layer.transposed else layer.kernel().flatten(1)
            assert torch.linalg.matrix_norm(matrix / layer.gain, 2).item() == pytest.approx(
                1, abs=0.03
            )


def test_a_synchronised_average_is_refreshed_locally():
    plain, converted = fastgan(), nn.SyncBatchNorm.convert_sync_batchnorm(fastgan())
    assert_identical(converted.sample(2, seed=0), plain.sample(2, seed=0))
    assert not any(
        isinstance(layer, nn.SyncBatchNorm) for layer in converted.averaged_generator.modules()
    )


def test_ada_strength_rises_when_real_images_score_high(photos):
    model, run = fastgan(augment="ada", micro_batches=2), trainer(8)
    model.discriminator.register_forward_hook(lambda _, __, output: (output[0] + 100, output[1]))
    run.fit(model, folder(photos))
    assert run.callback_metrics["augment/strength"].item() == pytest.approx(8 * 4 / 100_000)


@pytest.mark.slow
def test_it_learns_a_known_layout():
    images = torch.full((64, 3, 32, 32), -0.8)
    images[:, 0, :16], images[:, 2, 16:] = torch.rand(2, 64, 1, 1) * 0.6 + 0.2
    model = fastgan(width=8)
    trainer(300).fit(model, torch.utils.data.DataLoader(images, 8, shuffle=True))
    samples = model.sample(32, seed=0).float()
    red_over_blue = samples[:, 0] - samples[:, 2]
    assert red_over_blue[:, :12].mean() > 60 and red_over_blue[:, 20:].mean() < -60
