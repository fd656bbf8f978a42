"""Delivery of batches against torchvision, and the cost of larger sets."""

import tempfile

import torch
from torchvision import datasets, transforms

import pl_gans
from benchmarks.fitting import Length, through_trainer
from benchmarks.inputs import write_jpegs
from benchmarks.measuring import heading, isolated, now, peak_memory, row


class Receiver(pl_gans.GANModule):
    """Takes batches from a Trainer and does nothing with them."""

    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(1, 1)
        self.add_optimizer("network", self.network)

    def train_batch(self, batch):
        assert batch["image"].shape == (8, 3, 256, 256) and batch["image"].is_floating_point()


def steps_a_second(model, data, steps):
    """In cycles of 50 steps, so that the start of an epoch counts too."""
    return 1 / through_trainer(model, data, "cpu", Length(steps, cycle=50)).seconds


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
    return 8 * steps_a_second(Receiver(), loader, 400)


def our_rate(root, budget):
    data = pl_gans.ImageFolderDataModule(root, load_size=286, memory_budget=budget)
    return 8 * steps_a_second(Receiver(), data, 2000)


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
        root = write_jpegs(f"{folder}/photos/class", 400, (500, 375)).parent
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
