"""`pl-gans fit`."""

from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.multiprocessing.spawn import ProcessRaisedException

from pl_gans.callbacks import SampleGrid
from pl_gans.cli.configuration import GANCommandLine
from pl_gans.core.keeper import keeper_of
from pl_gans.errors import InputError

_USER_ERRORS = ("pl_gans.", "FileNotFoundError: ", "OSError: ")


def fit(command: str, arguments: list[str]) -> None:
    setup = GANCommandLine(arguments)
    trainer, model = setup.trainer, setup.model
    try:
        trainer.fit(model, datamodule=setup.datamodule, ckpt_path=setup.plan.checkpoint)
    except MisconfigurationException as error:
        raise InputError(str(error)) from error
    except ProcessRaisedException as error:
        # A spawned rank's error arrives as the text of its traceback.
        lines = str(error).splitlines()
        if starts := [index for index, line in enumerate(lines) if line.startswith(_USER_ERRORS)]:
            raise InputError("\n".join(lines[starts[-1] :]).partition(": ")[2]) from error
        raise
    if not trainer.checkpoint_callbacks:
        model.optimizer_set.check_learning(trainer.global_step)
    if not (trainer.is_global_zero and (run := keeper_of(trainer).run)):
        return
    for callback in trainer.callbacks:
        if isinstance(callback, SampleGrid) and callback.last_path:
            print(f"Sample grid: {callback.last_path}")
    if run.has_checkpoints:
        print(f"Checkpoint: {run.folder / 'last.ckpt'}")
    if best := run.record.get("best"):
        score = f"{best['metric']} {best['score']:.4g}"
        print(f"Best checkpoint: {run.folder / 'best.ckpt'} (step {best['step']}, {score})")
