"""SinGAN."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import pl_gans
from pl_gans.cli import main
from pl_gans.data import read_image
from pl_gans.errors import InputError
from pl_gans.metrics import frechet_distance
from pl_gans.models.singan.networks import level_sizes
from pl_gans.randomness import seeded
from pl_gans.transforms import to_float
from tests.drawn import pictures, write
from tests.support import (
    After,
    assert_identical,
    assert_within_a_level,
    size_of,
    trainer,
    weights,
)


def singan(**options):
    tiny = {"width": 2, "min_size": 12, "steps_per_level": 4, "seed": 1}
    return pl_gans.SinGANModule(**tiny | options)


@pytest.fixture
def data():
    write(Path("image.png"), pictures(1, 20, 30)[0].permute(1, 2, 0))
    return pl_gans.SingleImageDataModule("image.png")


@pytest.fixture
def trained(data):
    model = singan()
    trainer().fit(model, data)
    return model


def test_the_pyramid_and_the_parameter_counts():
    model = pl_gans.SinGANModule()
    model.learn(shape=[3, 186, 248], original_size=[186, 248])
    assert model.generator.sizes == [
        (25, 34), (33, 43), (42, 56), (54, 71), (69, 91),
        (88, 117), (113, 151), (145, 193), (186, 248),
    ]  # fmt: skip
    assert [size_of(part) for part in model.generator.levels[::4]] == [29_763, 114_819, 450_819]
    assert [size_of(part) for part in model.discriminator[::4]] == [29_185, 113_665, 448_513]


@given(st.integers(26, 250), st.integers(26, 250), st.integers(1, 9))
def test_pyramids_rise_from_the_smallest_side_to_the_image(height, width, shrink):
    sizes = level_sizes((height, width), (height * shrink, width * shrink), 25, 0.75)
    assert min(sizes[0]) == 25 and sizes[-1] == (height, width) and sizes == sorted(sizes)


def test_a_bare_trainer_runs_every_level_once_and_ends(data, recwarn):
    model, seen = singan(steps_per_level=5), []

    def note(run, _):
        seen.append(
            (
                copy.deepcopy(model.generator.levels.state_dict()),
                run.optimizers[1].param_groups[0]["lr"],
            )
        )

    run = trainer(callbacks=[After(note)])
    run.fit(model, data)
    assert run.global_step == 20 and not [
        item for item in recwarn if "max_epochs" in str(item.message)
    ]
    for step in range(1, 20):
        changed = {
            key[0]
            for key, value in seen[step][0].items()
            if not torch.equal(value, seen[step - 1][0][key])
        }
        assert changed == {str(step // 5)}
    assert [rate for _, rate in seen[4:10]] == pytest.approx([5e-4] * 4 + [5e-5, 5e-4])
    assert {int(state["step"]) for state in run.optimizers[1].state.values()} == {15}


def test_the_second_level_equals_a_hand_written_loop(data):
    recipe = {
        name: {"optimizer": "SGD", "lr": 0.01, "schedule": None, "clip_tensor_norm": 0.2}
        for name in ("generator", "discriminator")
    }
    first, model = (singan(steps_per_level=1, optimization=recipe) for _ in "12")
    trainer(1).fit(first, data)
    trainer(2).fit(model, data)
    finished = first.generator.levels[0].eval()
    generator, critic = copy.deepcopy(finished).train().requires_grad_(), first.discriminator[0]
    small, size = first.generator.sizes[:2]

    def cubic(image):
        return F.interpolate(image, size, mode="bicubic", antialias=True).clamp(-1, 1).detach()

    def draw(network, base, noise):
        return base + network(F.pad(base + noise, [5] * 4)).tanh()

    def clipped_descent(loss, network):
        for part, slope in zip(
            network.parameters(), torch.autograd.grad(loss, list(network.parameters()))
        ):
            part.data -= 0.01 * slope * min(1, 0.2 / (slope.norm().item() + 1e-12))

    real, blank = cubic(to_float(read_image("image.png")[None])), torch.zeros(1, 3, *small)
    anchored = cubic(draw(finished, blank, first.generator.anchor))
    amplitude = 0.1 * F.mse_loss(anchored, real).sqrt()
    with seeded(1, "step", 1, 0):
        noise = amplitude * torch.randn(1, 3, *size)
        for _ in range(3):
            base = cubic(draw(finished, blank, torch.randn(1, 1, *small)))
            fake = draw(generator, base, noise).detach()
            blend = fake.lerp(real, torch.rand(1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(blend).sum(), blend, create_graph=True)
            penalty = (slope.norm(dim=1) - 1).square().mean()
            clipped_descent(critic(fake).mean() - critic(real).mean() + 0.1 * penalty, critic)
    for _ in range(3):
        fooling = -critic(draw(generator, base, noise)).mean()
        clipped_descent(fooling + 10 * F.mse_loss(draw(generator, anchored, 0), real), generator)
    torch.testing.assert_close(model.generator.amplitudes[1], amplitude)
    torch.testing.assert_close(
        weights(model.generator.levels[1]), weights(generator), atol=1e-4, rtol=1e-3
    )
    torch.testing.assert_close(
        weights(model.discriminator[1]), weights(critic), atol=1e-4, rtol=1e-3
    )


def test_samples_of_any_size_and_start_level(trained):
    assert trained.sample(2, 0, size=(7, 101)).shape == (2, 3, 7, 101)
    assert_identical(trained.sample(3, seed=4)[:1], trained.sample(1, seed=4))
    spreads = [trained.sample(8, 0, level=level).float().std(0).mean() for level in (0, 3, 4)]
    assert spreads[0] > spreads[1] > spreads[2] == 0
    with pytest.raises(InputError, match="needs level=0"):
        trained.sample(1, 0, size=50, level=1)


def test_harmonising_changes_only_what_is_near_the_mask():
    write(Path("image.png"), pictures(1, 20, 90)[0].permute(1, 2, 0))
    model, image = singan(steps_per_level=1), read_image("image.png")[None]
    trainer().fit(model, pl_gans.SingleImageDataModule("."))
    pasted, mask = image.clone(), torch.zeros(20, 90, dtype=torch.bool)
    pasted[..., :15], mask[:, :15] = 255, True
    result = model.harmonize(pasted, mask)
    assert_identical(result[..., 43:], image[..., 43:])
    assert_within_a_level(result[..., :6], model.harmonize(pasted)[..., :6])
    assert not torch.equal(model.edit(pasted, mask)[..., 30:40], result[..., 30:40])

    write(Path("pasted.png"), pasted[0].permute(1, 2, 0))
    write(Path("mask.png"), mask * 255)
    pl_gans.export(model, "model")
    main(["generate", "model", "--input=pasted.png", "--mask=mask.png"])
    main(["generate", "model", "--count=1", "--size=10x40", "--seed=2"])
    assert_identical(read_image("samples/pasted.png"), result[0])
    assert_identical(read_image("samples/seed2-00000.png"), model.sample(1, 2, (10, 40))[0])


def test_sifid_equals_the_distance_of_torchvisions_maps_and_comes_with_diversity(data):
    from safetensors.torch import save_file
    from torchvision.models import Inception3

    stock = Inception3(init_weights=False, aux_logits=False).eval()
    save_file(
        {key: value for key, value in stock.state_dict().items() if key.startswith("Conv")},
        "weights",
    )
    model, run = singan(sifid_weights="weights", width=8), trainer()
    run.fit(model, data)
    images = torch.cat([read_image("image.png")[None], model.sample(16, seed=0)])
    with torch.no_grad():
        real, *fakes = nn.Sequential(*list(stock.children())[:3])(to_float(images)).flatten(2).mT
    expected = np.mean([frechet_distance(real, fake) for fake in fakes])
    assert run.callback_metrics["val/sifid"].item() == pytest.approx(expected, rel=1e-3)
    assert run.callback_metrics["val/diversity"] > 0


def test_what_cannot_work_is_refused(data, photos):
    with pytest.raises(InputError, match="20x30, but both sides must exceed min_size=25"):
        trainer().fit(pl_gans.SinGANModule(), data)
    with pytest.raises(InputError, match="holds 12 images"):
        trainer().fit(singan(), pl_gans.SingleImageDataModule(photos))
    trainer(2, enable_checkpointing=True).fit(singan(), data)
    with pytest.raises(InputError, match=r"changing steps_per_level .saved: 4"):
        trainer().fit(singan(steps_per_level=9), data, ckpt_path="runs/singan-1/last.ckpt")


@pytest.mark.slow
def test_it_learns_to_rebuild_its_image(data):
    fast = {name: {"lr": 3e-3} for name in ("generator", "discriminator")}
    model, run = (
        singan(width=8, steps_per_level=100, reconstruction_weight=100, optimization=fast),
        trainer(),
    )
    run.fit(model, data)
    assert (
        run.callback_metrics["val/reconstruction_rmse"]
        < to_float(read_image("image.png")).std() / 2
    )
