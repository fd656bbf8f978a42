"""`pl-gans fit`."""

from lightning.pytorch.utilities import rank_zero_only

from pl_gans.callbacks import SampleGrid
from pl_gans.cli.configuration import GANCommandLine


def fit(arguments: list[str]) -> None:
    setup = GANCommandLine(arguments)
    trainer = setup.trainer
    trainer.fit(setup.model, datamodule=setup.datamodule, ckpt_path=setup.checkpoint_path)

    grids = [
        callback.last_path for callback in trainer.callbacks if isinstance(callback, SampleGrid)
    ]
    results = {
        "Sample grid": grids[0] if grids else None,
        "Checkpoint": getattr(trainer.checkpoint_callback, "last_model_path", None),
        "Best checkpoint": getattr(trainer.checkpoint_callback, "best_model_path", None),
    }
    for label, path in results.items():
        if path:
            rank_zero_only(print)(f"{label}: {path}")
