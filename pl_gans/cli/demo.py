"""`pl-gans demo`."""

import tempfile
from pathlib import Path

from pl_gans.cli.fit import fit
from pl_gans.data import draw_flowers


def demo(out: Path, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "preset": "fastgan",
            "data.root": draw_flowers(folder, size=32),
            "data.image_size": 32,
            "model.width": 16,
            "model.latent_size": 64,
            "fid": "null",
            "grid.every_n_steps": 250,
            "trainer.devices": 1,
            "trainer.max_steps": steps,
            "trainer.max_time": "00:00:02:00",
            "trainer.default_root_dir": out,
        }
        fit("fit", [f"--{name}={value}" for name, value in options.items()])
