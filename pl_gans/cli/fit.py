"""`pl-gans fit`."""

import re

from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.multiprocessing.spawn import ProcessRaisedException

from pl_gans.callbacks import SampleGrid
from pl_gans.cli.configuration import GANCommandLine
from pl_gans.errors import InputError


def fit(arguments: list[str]) -> None:
    setup = GANCommandLine(arguments)
    trainer = setup.trainer
    try:
        trainer.fit(setup.model, datamodule=setup.datamodule, ckpt_path=setup.checkpoint_path)
    except MisconfigurationException as error:
        raise InputError(str(error)) from error
    except ProcessRaisedException as error:
        # A spawned rank's error arrives as the text of its traceback.
        if ours := re.search(
            r"(?s).*\n(?:pl_gans\.errors\.\w+|FileNotFoundError|OSError): (.*)", str(error)
        ):
            raise InputError(ours[1].strip()) from error
        raise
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
