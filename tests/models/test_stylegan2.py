"""StyleGAN2 against its published sizes, its test vector and a step written by hand."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import pl_gans
from benchmarks import plain_stylegan2 as plain
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.layers import shapes_only
from pl_gans.media.writing import write_image
from pl_gans.models.stylegan2 import layers, layouts
from pl_gans.models.stylegan2.importing import import_model
from pl_gans.models.stylegan2.projection import autocorrelation
from pl_gans.randomness import seeded
from pl_gans.transforms import AdaptiveAugment, adaptive, to_uint8
from tests.support import (
    assert_identical,
    assert_within_a_level,
    descend,
    loader,
    plain_sgd,
    size_of,
    trainer,
)


def stylegan2(classes=(), **options):
    tiny = {"image_size": 16, "max_width": 8, "latent_size": 8, "seed": 1}
    model = pl_gans.StyleGAN2Module(**tiny | options, conditional=bool(classes))
    if classes:
        model.learn(labels=list(classes), kind="classes")
    return model


@pytest.mark.parametrize(
    ("options", "classes", "counts"),
    [
        ({}, 0, (23_191_522, 24_001_089)),
        ({"conditional": True}, 10, (23_459_298, 26_370_112)),
        ({"mapping_layers": 8}, 0, (24_767_458, 24_001_089)),
        ({"mapping_layers": 8, "width": 128}, 0, (30_034_338, 28_864_129)),
    ],
)
def test_the_published_parameter_counts(options, classes, counts):
    with shapes_only():
        model = pl_gans.StyleGAN2Module(**options)
        if classes:
            model.learn(labels=list("abcdefghij"), kind="classes")
    assert (size_of(model.generator), size_of(model.discriminator)) == counts


def test_settings_follow_the_size():
    with shapes_only():
        models = [pl_gans.StyleGAN2Module(side) for side in (256, 512, 1024)]
    assert [model.widths[256] for model in models] == [64, 128, 128]
    rates = [model.optimizer_set.recipes()["generator"].arguments["lr"] for model in models]
    assert rates == [0.0025, 0.0025, 0.002]


def test_two_steps_equal_a_loop_on_networks_with_a_kernel_for_each_image():
    generator, judge = plain.Generator([8] * 3, 8), plain.Discriminator([8] * 3)
    for weight in (*generator.parameters(), *judge.parameters()):
        weight.data += 0.2 * torch.randn_like(weight)
    torch.save({"g": generator.state_dict(), "d": judge.state_dict()}, "start.pt")
    options = {"r1_every": 2, "path_length_every": 2, "mixing": 0, "seed": 5}
    rates = plain_sgd("generator", "discriminator")
    model = pl_gans.load(
        pl_gans.export(import_model("start.pt"), "a"), optimization=rates, **options
    )
    model.augment.strength.fill_(0.7)
    batches, augment = list(torch.rand(2, 8, 3, 16, 16) * 2 - 1), copy.deepcopy(model.augment)
    trainer(2).fit(model, loader(batches))

    for step, real in enumerate(batches):
        with seeded(5, "step", step, 0):
            fake = augment(generator(generator.styles(torch.randn(8, 8))))
            loss = (
                F.softplus(-judge(augment(real))).mean() + F.softplus(judge(fake.detach())).mean()
            )
            if step:
                total = judge(augment(real.requires_grad_())).sum()
                (slope,) = torch.autograd.grad(total, real, create_graph=True)
                loss += 2 * (0.0002 * 16**2 / 8) / 2 * slope.square().sum((1, 2, 3)).mean()
            descend(loss, judge)
            loss = F.softplus(-judge(fake)).mean()
            if step:
                images = generator(styles := generator.styles(torch.randn(4, 8)))
                total = (images * torch.randn(4, 3, 16, 16) / 16).sum()
                (jacobian,) = torch.autograd.grad(total, styles, create_graph=True)
                lengths = jacobian.square().sum(2).mean(1).sqrt()
                loss += 2 * 2 * (lengths - 0.01 * lengths.mean().item()).square().mean()
            descend(loss, generator)

    expected = generator.state_dict() | judge.state_dict()
    ours = [
        *layouts.generator_tensors(model.generator, layouts.ROSINALITY),
        *layouts.discriminator_tensors(model.discriminator, layouts.ROSINALITY),
    ]
    for key, tensor in ours:
        torch.testing.assert_close(tensor.squeeze(), expected[key].squeeze(), atol=2e-4, rtol=1e-4)
    assert model.path_length.mean.item() == pytest.approx(0.01 * lengths.mean().item(), rel=1e-3)


@pytest.mark.parametrize(
    "geometry", [(2,), (1, 2), (1, 2, 4, True)], ids=["blur", "shrink", "enlarge"]
)
def test_the_filter_has_the_first_two_derivatives_of_its_values(geometry):
    blur, maps = layers.Blur(2, *geometry).double(), torch.randn(1, 2, 4, 4).double()
    assert torch.autograd.gradcheck(blur, maps.requires_grad_())
    assert torch.autograd.gradgradcheck(blur, maps)


def test_a_penalty_through_ada_needs_only_the_first_derivative_of_grid_sample():
    grid, images = torch.rand(1, 4, 5, 2).double() * 3 - 1.5, torch.randn(1, 2, 4, 5).double()
    inputs = images.requires_grad_(), grid, False
    assert torch.autograd.gradcheck(adaptive._Resample.apply, inputs)
    assert torch.autograd.gradgradcheck(adaptive._Resample.apply, inputs)

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            assert not ("grid_sampler" in function.__name__ and torch.is_grad_enabled())
            seen.append(function.__name__)
            return function(*arguments, **options or {})

    weight, seen = torch.randn(3, 8, 8, requires_grad=True), []
    with Watching():
        score = lambda images: (AdaptiveAugment()(images) * weight).tanh()  # noqa: E731
        pl_gans.losses.r1_penalty(score, torch.randn(2, 3, 8, 8)).backward()
    assert seen.count("grid_sampler_2d.default") == 2 and weight.grad.any()


@pytest.mark.parametrize(
    ("count", "groups"), [(8, [[0, 2, 4, 6], [1, 3, 5, 7]]), (6, [[0, 2, 4], [1, 3, 5]])]
)
def test_the_deviation_is_that_of_each_group(count, groups):
    features = torch.randn(count, 3, 4, 4)
    result = layers.with_deviation(features, 4)
    for group in groups:
        assert result[group, 3].numpy() == pytest.approx(
            features[group].numpy().std(0).mean(), 1e-5
        )


def test_style_mixing_cuts_once_at_any_inner_slot_in_its_share_of_batches():
    generator, latents, cuts = stylegan2().generator, torch.randn(2, 8), []
    for _ in range(300):
        styles = generator.styles(latents, mixing=0.8)
        torch.testing.assert_close(styles[:, 0], generator.mapping(latents))
        (changes,) = styles.diff(dim=1).any(2).all(0).nonzero(as_tuple=True)
        assert len(changes) <= 1
        cuts += changes.tolist()
    assert set(cuts) == set(range(5)) and 215 < len(cuts) < 265


def test_float16_holds_large_styles():
    layer = layers.ModulatedConvolution(64, 8, 4, 4, clamp=256)
    features, styles = 200 * torch.rand(2, 64, 4, 4), 3000 * torch.randn(2, 4)
    with torch.autocast("cpu", torch.float16):
        halved = layer(features.half(), styles)
    torch.testing.assert_close(halved.float(), layer(features, styles), atol=0.5, rtol=0.01)


def test_truncation_moves_styles_towards_the_mean_of_their_class():
    model = stylegan2(classes="ab")
    latents = model.latents(3)
    styles = model.styles(latents, "b")
    mean = model.styles(torch.randn(20_000, 8), "b").mean(0)
    expected = mean + 0.5 * (styles - mean)
    torch.testing.assert_close(model.styles(latents, "b", 0.5), expected, atol=0.03, rtol=0)
    partly = model.styles(latents, "b", 0.5, truncated_slots=2)
    assert_identical(partly[:, 2:], styles[:, 2:])
    assert_identical(partly[:, :2], model.styles(latents, "b", 0.5)[:, :2])
    assert_within_a_level(
        model.sample(latents=latents, truncation=0.5, label="b"),
        model.sample(latents=model.styles(latents, "b", 0.5)),
    )
    assert len(model.sample(latents=latents, truncation=0, label="a").unique(dim=0)) == 1


def test_a_walk_between_styles_is_straight():
    model = stylegan2()
    styles = model.styles(model.latents(2))
    frames = model.interpolate(styles, steps=2)
    assert_within_a_level(frames[1:2], model.sample(latents=styles.mean(0, keepdim=True)))


def test_projection_finds_a_mixed_image_and_w_plus_comes_closer():
    model = stylegan2(classes="ab")
    for layer in model.averaged_generator.synthesis.to_images:
        layer.weight.data *= 0.2
    first, second = model.styles(model.latents(2, seed=3), "b")
    target = model.sample(latents=torch.cat([first[:3], second[3:]])[None])
    results = [
        model.project(target, steps, label="b", space=space, distance="pixel")
        for steps, space in ((0, "w"), (120, "w"), (120, "w+"))
    ]
    start, shared, extended = ((item.images.float() - target).abs().mean() for item in results)
    assert extended < shared < start / 2
    assert [len(item.latents[0].unique(dim=0)) for item in results] == [1, 1, 6]
    _, styles, noise = results[2]
    assert_identical(model.sample(latents=styles, noise=noise), results[2].images)
    assert noise[0, -256:].std(correction=0).item() == pytest.approx(1, abs=1e-4)


def test_the_noise_penalty_is_the_squared_correlation_of_neighbours_at_each_scale():
    stripes = torch.tensor([1.0, -1]).repeat(16, 8)
    # Stripes give 1 along both axes and then vanish; a constant gives that at both scales.
    assert autocorrelation(torch.stack([stripes, torch.ones(16, 16)])[:, None]).tolist() == [2, 4]


def test_the_commands_project_by_lpips_and_draw_the_result_again(monkeypatch):
    class Distance(torch.nn.Module):
        def __init__(self, weights):
            super().__init__()
            asked.append(weights)

        def forward(self, images, targets):
            return (images - targets).abs().mean((1, 2, 3))

    asked, model = [], stylegan2()
    monkeypatch.setattr("pl_gans.models.stylegan2.task.LPIPS", Distance)
    write_image(to_uint8(model(model.latents(1)))[0], "a.png")
    pl_gans.export(model, "model")
    main(["project", "model", "--input=a.png", "--steps=3", "--space=w+", "--lpips_weights=v"])
    main(["generate", "model", "--latents=projected/latents.npz"])
    assert asked == ["v"] and np.load("projected/latents.npz")["latents"].shape == (1, 6, 8)
    assert (
        Path("samples/latents-00000.png").read_bytes() == Path("projected/00000-a.png").read_bytes()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": 48}, "cannot draw 48x48"),
        ({"image_size": (16, 32)}, "must be square"),
        ({"mixing": 2}, "mixing must be from 0 to 1"),
        ({"mapping_layers": 0}, "mapping_layers"),
        ({"freeze_discriminator": 3}, "from 0 to 2"),
        ({"r1_every": 0}, "r1_every"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        stylegan2(**options)


@pytest.mark.slow
def test_it_learns_a_colour_for_each_class():
    labels = torch.arange(64) % 2
    images = torch.full((64, 3, 8, 8), -0.7) + 0.1 * torch.randn(64, 3, 1, 1)
    images[torch.arange(64), 2 * labels] += 1.4
    model = stylegan2(
        classes=["red", "blue"], image_size=8, max_width=32, latent_size=32, r1_gamma=1
    )
    trainer(140).fit(model, torch.utils.data.DataLoader(list(zip(images, labels)), 8, shuffle=True))
    red, blue = (model.sample(16, 0, label=name).float().mean((2, 3)) for name in model.labels)
    assert (red[:, 0] - red[:, 2]).mean() > 80 and (blue[:, 2] - blue[:, 0]).mean() > 80
