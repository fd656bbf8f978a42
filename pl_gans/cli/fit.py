"""`pl-gans fit`."""

from pl_gans.callbacks import SampleGrid
from pl_gans.cli.configuration import GANCommandLine


def fit(arguments: list[str]) -> None:
    setup = GANCommandLine(arguments)
    trainer = setup.trainer
    trainer.fit(setup.model, datamodule=setup.datamodule, ckpt_path=setup.checkpoint_path)
    if not trainer.is_global_zero:
        return
    for callback in trainer.callbacks:
        if isinstance(callback, SampleGrid) and callback.last_path:
            print(f"Sample grid: {callback.last_path}")
    last = getattr(trainer.checkpoint_callback, "last_model_path", "")
    best = getattr(trainer.checkpoint_callback, "best_model_path", "")
    if last:
        print(f"Checkpoint: {last}")
    if best and best != last:
        print(f"Best checkpoint: {best}")
