"""Losses and penalties against closed forms and other libraries."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scipy.spatial.distance import cdist

from pl_gans import losses
from pl_gans.errors import InputError
from tests.support import fastgan, folder, trainer

REAL, FAKE = torch.tensor([2.0, 0.5]), torch.tensor([-3.0, 1.0])


def softplus(*values):
    return sum(math.log1p(math.exp(value)) for value in values) / len(values)


@pytest.mark.parametrize(
    ("name", "discriminator", "generator"),
    [
        ("hinge", 0.25 + 1, 1),
        ("non-saturating", softplus(-2, -0.5) + softplus(-3, 1), softplus(3, -1)),
        ("least-squares", 0.625 + 5, 8),
        ("wasserstein", -1 - 1.25, 1),
        ("relativistic", softplus(-5, 0.5), softplus(5, -0.5)),
    ],
)
def test_adversarial_losses(name, discriminator, generator):
    loss = losses.adversarial_loss(name)
    assert loss.discriminator(REAL, FAKE).item() == pytest.approx(discriminator)
    assert loss.generator(FAKE, REAL).item() == pytest.approx(generator)


def test_jittered_margin_averages_point_nine():
    zeros = torch.zeros(100_000)
    assert losses.hinge(zeros, 0.2).item() == pytest.approx(0.9, abs=2e-3)


@pytest.mark.parametrize("name", ["wgan-gp", "r1", "r2", "r1+r2"])
def test_penalties_of_a_linear_critic(name):
    slope = torch.randn(3, 4, 5, requires_grad=True)
    real, fake = torch.randn(2, 6, 3, 4, 5)
    fake.requires_grad_()
    penalty = losses.named_penalty(name)(lambda x: (x * slope).sum((1, 2, 3)), real, fake)
    norm = slope.norm()
    expected = {"wgan-gp": (norm - 1) ** 2, "r1+r2": 2 * norm**2}.get(name, norm**2)
    torch.testing.assert_close(penalty, expected)
    penalty.backward()
    torch.testing.assert_close(slope.grad, torch.autograd.grad(expected, slope)[0])
    assert fake.grad is None


def test_r1_and_r2_look_at_their_own_samples():
    def critic(inputs):
        return inputs.square().sum(1) / 2

    real, fake = torch.ones(2, 3), torch.full((2, 3), 2.0)
    assert losses.r1_penalty(critic, real, fake) == 3
    assert losses.r2_penalty(critic, real, fake) == 12


def test_flat_critic_has_penalty_one_and_a_finite_gradient():
    slope = torch.zeros(3, requires_grad=True)
    penalty = losses.gradient_penalty(lambda x: x @ slope, torch.randn(4, 3), torch.randn(4, 3))
    penalty.backward()
    assert penalty == 1 and slope.grad.isfinite().all()


def test_penalty_blends_per_sample_and_runs_in_float32():
    seen = []

    def critic(inputs):
        seen.append(F.linear(inputs, torch.ones(1, 3)))
        return seen[-1]

    with torch.autocast("cpu", torch.float16):
        losses.gradient_penalty(critic, torch.ones(8, 3), torch.zeros(8, 3).half())
    assert seen[0].dtype == torch.float32 and len(seen[0].unique()) == 8


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    from torchvision.models.vgg import cfgs, make_layers

    features, path = make_layers(cfgs["D"]), tmp_path_factory.mktemp("vgg") / "vgg.safetensors"
    for name, parameter in features.named_parameters():
        if "weight" in name:
            torch.nn.init.kaiming_normal_(parameter)
    save_file(features.state_dict(prefix="features."), path)
    return features, str(path)


def test_lpips_equals_torchmetrics_and_takes_values_out_of_range(vgg, monkeypatch):
    from torchmetrics.functional.image import lpips

    ours = losses.LPIPS(vgg[1])
    monkeypatch.setattr(lpips, "_get_tv_model_features", lambda *_: vgg[0])
    # Otherwise torch refuses the old format of the file that torchmetrics ships.
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))
    first, second = torch.rand(2, 3, 3, 32, 48) * 2 - 1
    expected = lpips.learned_perceptual_image_patch_similarity(first, second, "vgg", "sum")
    torch.testing.assert_close(ours(first, second).sum(), expected)
    assert ours(first - 1, second).isfinite().all()


def test_fastgan_trains_with_lpips_and_keeps_it_out_of_the_state(vgg, photos):
    model, run = fastgan(reconstruction="lpips", lpips_weights=vgg[1]), trainer(2)
    run.fit(model, folder(photos))
    assert run.callback_metrics["loss/discriminator/reconstruction"] > 0
    assert model.state_dict().keys() == fastgan().state_dict().keys()
    assert not model.pretrained["lpips"].training


def test_a_failed_lpips_download_names_the_way_out(monkeypatch):
    def refuse(*_):
        raise ConnectionError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match="lpips_weights"):
        losses.LPIPS()


@pytest.mark.parametrize("seed", range(6))
def test_chamfer_distance_equals_scipys_nearest_neighbours(seed):
    torch.manual_seed(seed)
    count, height, width = (int(torch.randint(1, limit, ())) for limit in (20, 40, 40))
    fake, real = torch.randn(2, count, 5, height, width)
    found = []
    for start in range(0, count, 8):
        grid = slice(None, None, math.ceil(height / 16)), slice(None, None, math.ceil(width / 16))
        rows = (
            maps[start : start + 8, :, *grid].movedim(1, 3).flatten(0, 2) for maps in (fake, real)
        )
        distances = cdist(*rows, "cosine")
        found += [*(distances.min(0) + distances.min(1))]
    assert losses.chamfer_distance(fake, real) == pytest.approx(sum(found) / len(found), abs=1e-5)


def test_chamfer_distance_ignores_order_and_scale_and_notices_a_missing_kind():
    real = torch.eye(4).view(4, 4, 1, 1)
    assert losses.chamfer_distance(3 * real.flip(0), real) == 0
    assert losses.chamfer_distance(real[[0, 0, 0, 0]], real) == 0.75
