"""`pl-gans demo`."""

import tempfile
from pathlib import Path

from pl_gans.cli.fit import fit
from pl_gans.data import draw_flowers


def demo(out: Path, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "preset": "dcgan",
            "seed_everything": 0,
            "data.root": draw_flowers(folder),
            "data.batch_size": 16,
            "model.width": 16,
            "model.latent_size": 16,
            "model.optimization": "{generator: {lr: 2.0e-3}, discriminator: {lr: 5.0e-4}}",
            "fid": "null",
            "grid.count": 64,
            "grid.every_n_steps": 200,
            "trainer.devices": 1,
            "trainer.max_steps": steps,
            "trainer.max_time": "00:00:02:00",
            "trainer.default_root_dir": out,
        }
        fit("fit", [f"--{name}={value}" for name, value in options.items()])
