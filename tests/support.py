"""Small models, data and helpers that many tests share."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

import pl_gans
from pl_gans.losses import gradient_penalty

REPOSITORY = Path(__file__).parent.parent
TINY_FLAGS = [
    "--data.image_size=32",
    "--data.batch_size=4",
    "--model.width=2",
    "--model.latent_size=8",
    "--fid=null",
    "--trainer.accelerator=cpu",
    "--trainer.precision=32-true",
    "--trainer.logger=false",
]


def trainer(max_steps=-1, **options):
    quiet = {
        "accelerator": "cpu",
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return L.Trainer(max_steps=max_steps, **quiet | options)


def fastgan(**options):
    tiny = {"image_size": 32, "width": 2, "latent_size": 8, "seed": 1}
    return pl_gans.FastGANModule(**tiny | options)


def folder(root, **options):
    return pl_gans.ImageFolderDataModule(root, **{"batch_size": 4, "image_size": 32} | options)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def weights(network):
    return {name: value.detach().clone() for name, value in network.named_parameters()}


def saved_state(path):
    """Everything in a checkpoint that training depends on."""
    saved = torch.load(path, weights_only=True)
    moments = [optimizer["state"] for optimizer in saved["optimizer_states"]]
    state = {"step": saved["global_step"], "weights": saved["state_dict"], "moments": moments}
    return state | {"ranks": saved["pl_gans"].get("ranks", [])}


def start(*arguments, **options):
    """A Python process that can import these tests."""
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), **options.pop("env", {})}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, status=0, timeout=240):
    """Wait for a process, and return its output. `status=None` expects any failure."""
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        raise AssertionError(f"It hung:\n{process.communicate()[0]}") from None
    assert process.returncode != 0 if status is None else process.returncode == status, output
    return output


class PixelFeatures(nn.Module):
    """An extractor with no weights: a 4 x 4 thumbnail."""

    def forward(self, images):
        return F.adaptive_avg_pool2d(images.float() / 255, 4).flatten(1)


class After(L.Callback):
    """Calls `action(trainer, module)` after each step."""

    def __init__(self, action):
        self.action = action

    def on_train_batch_end(self, trainer, module, *_):
        self.action(trainer, module)


def stop_at(step):
    """Ends a fit early. A lower limit would shorten its stages and schedules."""
    return After(partial(_stop, step))


def _stop(step, run, _):
    run.should_stop |= run.global_step == step


class ToyGAN(pl_gans.GANModule):
    """A GAN on 2-D points whose batches bring their own latents, so any loop can mirror it."""

    def __init__(self, penalty=False, critic_steps=1, **options):
        super().__init__(**options)
        self.penalty, self.critic_steps = penalty, critic_steps
        with self.initializing():
            self.generator = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
            self.discriminator = nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 1))
        self.averaged_generator = self.add_average(self.generator, 0.9)
        self.add_optimizer("discriminator", self.discriminator, lr=0.01, betas=(0.5, 0.999))
        self.add_optimizer("generator", self.generator, lr=0.01, betas=(0.5, 0.999))

    def train_batch(self, batch):
        fake = self.generator(batch["latent"])
        with self.updating("discriminator") as minimize:
            minimize(
                real=F.softplus(-self.discriminator(batch["real"]).float()).mean(),
                fake=F.softplus(self.discriminator(fake.detach()).float()).mean(),
            )
            if self.penalty:
                minimize(penalty=gradient_penalty(self.discriminator, batch["real"], batch["real"]))
        if self.every(self.critic_steps):
            with self.updating("generator") as minimize:
                minimize(adversarial=F.softplus(-self.discriminator(fake).float()).mean())


def toy_batches(count, size=8):
    random = torch.Generator().manual_seed(3)
    return [
        {
            "real": torch.randn(size, 2, generator=random),
            "latent": torch.randn(size, 3, generator=random),
        }
        for _ in range(count)
    ]


def loader(batches):
    return DataLoader(batches, batch_size=None)


def plain_sgd(*names, rate=0.02):
    """Adam would blow rounding up to whole steps where a gradient is zero in theory."""
    return {name: {"optimizer": "SGD", "lr": rate, "schedule": None} for name in names}


def descend(loss, *networks, rate=0.02):
    """One step of `plain_sgd`, by hand."""
    parameters = [part for network in networks for part in network.parameters()]
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    for parameter, gradient in zip(parameters, gradients):
        if gradient is not None:
            parameter.data -= rate * gradient


def size_of(network):
    return sum(part.numel() for part in network.parameters())


def assert_within_a_level(first, second):
    assert first.shape == second.shape and (first.int() - second.int()).abs().max() <= 1
