"""Two ranks against one, what they exchange, and the cost of a step's own bookkeeping."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import lightning as L
import torch
from torch import nn

import pl_gans
from benchmarks.fitting import QUIET, Length, Stopwatch, through_trainer
from benchmarks.measuring import heading, isolated, row
from pl_gans.data import draw_flowers

STEPS = 40


class Traffic(L.Callback):
    """Counts the bytes that a rank hands to `all_reduce`, and leaves its findings in a file."""

    def __init__(self, path):
        self.path, self.sent = path, 0

    def on_train_start(self, trainer, module):
        Stopwatch.length = Length(STEPS)  # Here, so that it reaches spawned ranks.
        all_reduce = torch.distributed.all_reduce

        def counting(tensor, *arguments, **options):
            self.sent += tensor.nbytes
            return all_reduce(tensor, *arguments, **options)

        mock.patch("torch.distributed.all_reduce", counting).start()

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.is_global_zero and trainer.global_step == STEPS:
            timing = Length().summary(Stopwatch.times, module.device.type)
            torch.save((timing.seconds, self.sent // STEPS), self.path)


def fit(device, ranks, folder):
    model, data = (
        pl_gans.FastGANModule(64, width=16),
        pl_gans.ImageFolderDataModule(folder, image_size=64),
    )
    path, strategy = (
        Path(folder, f"findings-{os.getpid()}.pt"),
        "ddp_fork" if device == "cpu" else "ddp_spawn",
    )
    L.Trainer(
        accelerator=device,
        devices=ranks,
        strategy=strategy if ranks > 1 else "auto",
        max_steps=STEPS,
        callbacks=[Stopwatch(), Traffic(path)],
        **QUIET,
    ).fit(model, data)
    trained = [*model.generator.parameters(), *model.discriminator.parameters()]
    return *torch.load(path), sum(part.nbytes for part in trained)


class Trivial(pl_gans.GANModule):
    def __init__(self):
        super().__init__()
        self.generator, self.discriminator = nn.Linear(1, 1), nn.Linear(1, 1)
        self.add_optimizer("discriminator", self.discriminator)
        self.add_optimizer("generator", self.generator)

    def train_batch(self, batch):
        fake = self.generator(batch["image"])
        with self.updating("discriminator") as minimize:
            minimize(adversarial=self.discriminator(fake.detach()).mean())
        with self.updating("generator") as minimize:
            minimize(adversarial=-self.discriminator(fake).mean())


class Bare(L.LightningModule):
    """The same updates, with no logging, seeding or checks."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.discriminator = nn.Linear(1, 1), nn.Linear(1, 1)

    def configure_optimizers(self):
        return [torch.optim.Adam(part.parameters(), fused=True) for part in self.children()]

    def training_step(self, batch):
        for_generator, for_discriminator = self.optimizers(use_pl_optimizer=False)
        fake = self.generator(batch)
        self.descend(for_discriminator, self.discriminator(fake.detach()).mean())
        self.descend(for_generator, -self.discriminator(fake).mean())

    def descend(self, optimizer, loss):
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()


def trivial_step(kind):
    """In cycles of 50 steps, so that what happens only now and then counts too."""
    loader = torch.utils.data.DataLoader([torch.ones(1, 1)] * 1000, batch_size=None)
    with tempfile.TemporaryDirectory() as folder:
        logger = L.pytorch.loggers.CSVLogger(folder) if kind is Trivial else False
        return through_trainer(kind(), loader, "cpu", Length(3000, cycle=50), logger=logger).seconds


def run(device):
    with tempfile.TemporaryDirectory() as folder:
        draw_flowers(folder, 100, 64)
        cases = [(1, 1), (1, 2), (2, 1)] if device == "cpu" else [(1, 1), (2, 1)]
        heading(
            "Ranks", "Threads each", "Images/s", "Times as fast", "Bytes sent a step", "Gradients"
        )
        reference = None
        for ranks, threads in cases:
            environment = {"OMP_NUM_THREADS": str(threads), "PL_GANS_CACHE": f"{folder}/.cache"}
            seconds, sent, gradients = isolated(fit, device, ranks, folder, environment=environment)
            rate = 8 * ranks / seconds
            reference = reference or rate
            row(ranks, threads, rate, rate / reference, f"{sent:,}", f"{gradients:,}")
    bare, ours = (1000 * isolated(trivial_step, kind) for kind in (Bare, Trivial))
    print(f"\nTrivial networks: {ours:.2f} ms a step, {ours - bare:.2f} more than bare Lightning.")
