"""Sampling, saving and evaluation."""

import tempfile

import lightning as L
import torch
from spandrel import ModelLoader
from torchmetrics.image import FrechetInceptionDistance

import pl_gans
from benchmarks import plain_fastgan
from benchmarks.measuring import heading, isolated, median_seconds, now, peak_memory, row
from benchmarks.plain_real_esrgan import Compact
from pl_gans.callbacks import GANCheckpoint
from pl_gans.data import draw_flowers
from pl_gans.metrics import Features, compare, frechet_distance
from pl_gans.transforms import to_uint8
from tests.drawn import pictures


@torch.no_grad()
def baseline_sampling(device, count):
    generator = plain_fastgan.Generator().to(device).eval()

    def sample():
        batches = torch.randn(count, 256, 1, 1, device=device).split(8 if device == "cpu" else 32)
        return torch.cat([to_uint8(generator(latents)[0]).cpu() for latents in batches])

    return median_seconds(sample, device=device)


def our_sampling(device, count):
    model = pl_gans.FastGANModule().to(device)
    return median_seconds(lambda: model.sample(count, seed=0), device=device)


@torch.no_grad()
def upscaling(device, ours):
    """Seconds for a photo of 2,000 x 1,333 px, through a network like `realesr-animevideov3`."""
    photo = pictures(1, 1333, 2000)
    if ours:
        model = pl_gans.RealESRGANModule(blocks=16).to(device)
        return median_seconds(lambda: model.upscale(photo), 1, device)
    theirs = ModelLoader().load_from_state_dict(Compact(blocks=16).state_dict()).to(device)
    return median_seconds(
        lambda: theirs(photo.to(device) / 255).mul(255).round().byte().cpu(), 1, device
    )


class TimedCheckpoint(GANCheckpoint):
    def save(self, *arguments):
        started = now()
        super().save(*arguments)
        self.seconds = now() - started


def saving(device):
    with tempfile.TemporaryDirectory() as folder:
        callback, quiet = (
            TimedCheckpoint(),
            {"enable_progress_bar": False, "enable_model_summary": False},
        )
        trainer = L.Trainer(
            accelerator=device,
            devices=1,
            max_steps=3,
            callbacks=[callback],
            default_root_dir=folder,
            **quiet,
        )
        trainer.fit(
            pl_gans.FastGANModule(),
            pl_gans.ImageFolderDataModule(draw_flowers(f"{folder}/set", 100)),
        )
    return callback.seconds, callback.seconds / (60 * callback.every_minutes)


def distances():
    real, fake = torch.randn(100, 2048), torch.randn(5000, 2048)
    given = torch.nn.Identity()
    given.num_features = 2048
    theirs = FrechetInceptionDistance(given)
    theirs.update(real, real=True)
    theirs.update(fake, real=False)
    return median_seconds(lambda: type(theirs).compute(theirs), 2), median_seconds(
        lambda: frechet_distance(real, fake)
    )


def large_evaluation():
    real, fake = Features(torch.randn(5000, 2048)), Features(torch.randn(50_000, 2048))
    started = now()
    compare(real, fake)
    return now() - started, peak_memory()


def run(device):
    heading("Task", "Other, s", "pl_gans, s", "Times as fast")
    for count in (1, 32):
        theirs, ours = (isolated(case, device, count) for case in (baseline_sampling, our_sampling))
        row(
            f"Sample {count} at 256 px, against the baseline's generator",
            theirs,
            ours,
            theirs / ours,
        )
    theirs, ours = (isolated(upscaling, device, side) for side in (False, True))
    row("Upscale a 2,000 px photo, against spandrel", theirs, ours, theirs / ours)
    theirs, ours = isolated(distances)
    row("Fréchet distance, 100 x 5,000 x 2,048, against torchmetrics", theirs, ours, theirs / ours)
    print(
        "\nA save at 256 px: {:.1f} s, {:.1%} of the default interval.".format(
            *isolated(saving, device)
        )
    )
    if device == "cpu":
        print(
            "All scores from 5,000 and 50,000 x 2,048 features: {:.0f} s, {:.1f} GB.".format(
                *isolated(large_evaluation)
            )
        )
