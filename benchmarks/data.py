"""Delivery of batches against torchvision, and the cost of larger sets."""

import os
import tempfile
from pathlib import Path

import lightning as L
import numpy as np
import torch
from PIL import Image
from torchvision import datasets, transforms

import pl_gans
from benchmarks.measuring import heading, isolated, now, peak_memory, row
from benchmarks.training import Stopwatch


def write_jpegs(folder, count, size):
    """Fifty textured photos, linked under `count` names."""
    folder = Path(folder, "class")
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    for index in range(count):
        path = folder / f"{index:06d}.jpg"
        if index < 50:
            coarse = random.integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
            Image.fromarray(coarse).resize(size).save(path, quality=90)
        else:
            os.link(folder / f"{index % 50:06d}.jpg", path)
    return folder.parent


class Receiver(pl_gans.GANModule):
    """Takes batches from a Trainer and does nothing with them."""

    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(1, 1)
        self.add_optimizer("network", self.network)

    def train_batch(self, batch):
        assert batch["image"].shape == (8, 3, 256, 256) and batch["image"].is_floating_point()


def steps_a_second(model, data, steps):
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    L.Trainer(accelerator="cpu", max_steps=steps, callbacks=[Stopwatch()], **quiet).fit(model, data)
    ticks = Stopwatch.ticks[20:]
    return (len(ticks) - 1) / (ticks[-1] - ticks[0])


def torchvision_rate(root):
    steps = [
        transforms.Resize(286),
        transforms.RandomCrop(256),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(0.5, 0.5),
    ]
    images = datasets.ImageFolder(root, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(images, 8, True, num_workers=2, persistent_workers=True)
    return 8 * steps_a_second(Receiver(), loader, 420)


def our_rate(root, budget):
    data = pl_gans.ImageFolderDataModule(root, load_size=286, memory_budget=budget)
    return 8 * steps_a_second(Receiver(), data, 2020)


def small_fit(root):
    """A small model, so that any cost of the data shows."""
    data = pl_gans.ImageFolderDataModule(root, image_size=64, memory_budget=10**8)
    started = now()
    data.setup()
    start_up = now() - started
    return start_up, steps_a_second(pl_gans.FastGANModule(64, width=2), data, 500), peak_memory()


def delivery():
    with tempfile.TemporaryDirectory() as folder:
        cache = {"PL_GANS_CACHE": f"{folder}/cache"}
        root = write_jpegs(f"{folder}/photos", 400, (500, 375))
        heading("Source of 256 px batches", "Images/s", "Times as fast")
        theirs = isolated(torchvision_rate, root)
        row("torchvision `ImageFolder`, 2 workers", theirs, 1.0)
        for name, budget in (("in memory", 2**30), ("cache file", 0)):
            ours = isolated(our_rate, root, budget, environment=cache)
            row(f"`ImageFolderDataModule`, {name}", ours, ours / theirs)


def scale():
    with tempfile.TemporaryDirectory() as folder:
        cache = {"PL_GANS_CACHE": f"{folder}/cache"}
        heading("Images", "First start, s", "Second start, s", "Steps/s", "Peak GB")
        for count in (100, 10_000, 100_000):
            root = write_jpegs(f"{folder}/{count}", count, (96, 72))
            first, second = (isolated(small_fit, root, environment=cache) for _ in range(2))
            row(
                f"{count:,}",
                first[0],
                second[0],
                max(first[1], second[1]),
                max(first[2], second[2]),
            )
