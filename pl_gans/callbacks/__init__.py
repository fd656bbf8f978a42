"""Callbacks. `GANCheckpoint` is for a `GANModule`; the others serve any LightningModule."""

from pl_gans.callbacks.checkpoint import GANCheckpoint
from pl_gans.callbacks.fid import FID
from pl_gans.callbacks.progress import RunProgressBar
from pl_gans.callbacks.sample_grid import SampleGrid

__all__ = ["FID", "GANCheckpoint", "RunProgressBar", "SampleGrid"]
