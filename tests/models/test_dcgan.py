"""DCGAN and WGAN-GP, also with a user's own networks."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import pl_gans
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.randomness import seeded
from pl_gans.transforms import to_float
from tests.drawn import pictures
from tests.support import (
    assert_identical,
    descend,
    loader,
    plain_sgd,
    saved_state,
    size_of,
    trainer,
    weights,
)


class OwnGenerator(nn.Sequential):
    """Like the usual tutorial's, it wants latents of N x D x 1 x 1."""

    def __init__(self, side: int = 8):
        super().__init__(nn.ConvTranspose2d(4, 3, side), nn.Tanh())


class OwnDiscriminator(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(192, 1), nn.Flatten(0))


def dcgan(**options):
    tiny = {"image_size": 16, "width": 2, "latent_size": 4, "seed": 1}
    return pl_gans.DCGANModule(**tiny | options)


def test_parameter_counts():
    model = pl_gans.DCGANModule()
    assert size_of(model.generator) == 3_576_704 and size_of(model.discriminator) == 2_765_568


@pytest.mark.parametrize("size", [(8, 8), (28, 28), (48, 80), (128, 128)])
def test_other_sizes(size):
    model = dcgan(image_size=size, channels=1)
    assert model.score(to_float(model.sample(2))).shape == (2,) and model.sample().shape[2:] == size
    with pytest.raises(InputError, match="96x96 and 112x112"):
        dcgan(image_size=100)


@pytest.mark.parametrize("wasserstein", [False, True])
def test_steps_equal_a_hand_written_loop(wasserstein):
    options = (
        {"loss": "wasserstein", "penalty": "wgan-gp", "critic_steps": 2} if wasserstein else {}
    )
    model = dcgan(optimization=plain_sgd("generator", "discriminator"), **options)
    generator, critic = copy.deepcopy((model.generator, model.discriminator))
    assert wasserstein != any(isinstance(layer, nn.BatchNorm2d) for layer in critic.modules())
    batches = [to_float(pictures(count, 16, 16, seed=count)) for count in (4, 5, 3)]
    trainer(3).fit(model, loader(batches))

    for step, real in enumerate(batches):
        with seeded(1, "step", step, 0):
            fake = generator(torch.randn(len(real), 4))
            if not wasserstein:
                right = critic(real).sigmoid().log() + (1 - critic(fake.detach()).sigmoid()).log()
                descend(-right.mean(), critic)
                descend(-critic(fake).sigmoid().log().mean(), generator)
                continue
            blend = fake.lerp(real, torch.rand(len(real), 1, 1, 1)).detach().requires_grad_()
            (slope,) = torch.autograd.grad(critic(blend).sum(), blend, create_graph=True)
            penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
            descend(critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty, critic)
            if step == 1:
                descend(-critic(generator(torch.randn(len(real), 4))).mean(), generator)
    torch.testing.assert_close(weights(model.generator), weights(generator), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(weights(model.discriminator), weights(critic), atol=1e-4, rtol=1e-3)


def test_own_networks_train_from_yaml_and_python_and_are_never_imported_from_a_file(photos):
    Path("own.yaml").write_text(f"""
model:
  class_path: pl_gans.DCGANModule
  init_args:
    latent_size: 4
    loss: relativistic
    penalty: r1+r2
    generator: {{class_path: {__name__}.OwnGenerator}}
    discriminator: {{class_path: {__name__}.OwnDiscriminator}}
data:
  class_path: pl_gans.ImageFolderDataModule
  init_args: {{root: {photos}, image_size: 8}}
trainer: {{logger: false, accelerator: cpu}}
""")
    for steps in (2, 4):
        main(["fit", "--config=own.yaml", "--resume", f"--trainer.max_steps={steps}"])
    assert saved_state("runs/dcgan-1/last.ckpt")["step"] == 4
    with pytest.raises(InputError, match=r"of your own.*pass them again"):
        pl_gans.load("runs/dcgan-1")

    def own():
        return {"generator": OwnGenerator(), "discriminator": OwnDiscriminator()}

    model = pl_gans.load("runs/dcgan-1", **own())
    trainer(2).fit(model, pl_gans.ImageFolderDataModule(photos, 4, 8))
    twins = pl_gans.load(pl_gans.export(model, "model"), **own()), pickle.loads(pickle.dumps(model))
    for twin in twins:
        assert_identical(twin.sample(2, seed=0), model.sample(2, seed=0))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"generator": OwnGenerator(9)}, "draws N x 3 x 9 x 9"),
        ({"discriminator": OwnDiscriminator().append(nn.Sigmoid())}, "Remove its final Sigmoid"),
        ({"discriminator": nn.BatchNorm2d(3), "penalty": "r1"}, "without batch norm"),
        ({"discriminator": nn.Linear(5, 1)}, "do not fit"),
    ],
)
def test_own_networks_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        dcgan(image_size=8, **options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"loss": "wasserstein", "penalty": "wgan-gp"}])
def test_it_learns_a_bright_square_of_varying_brightness(options):
    images = torch.zeros(64, 1, 8, 8, dtype=torch.uint8)
    images[:, :, 2:6, 2:6] = torch.linspace(100, 255, 64).view(-1, 1, 1, 1)
    fast = {name: {"lr": 3e-3, "betas": (0, 0.9)} for name in ("generator", "discriminator")}
    model = dcgan(image_size=8, channels=1, width=16, optimization=fast, **options)
    trainer(600).fit(model, DataLoader(images, 16, shuffle=True))
    samples = model.sample(64, seed=0).float()
    assert (samples.mean(0) - images.float().mean(0)).abs().mean() < 20
