"""Lightning's private names stand in one file, and each of them still exists."""

import inspect
import re
from operator import attrgetter

import pytest
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.strategies import DDPStrategy, launchers
from lightning.pytorch.trainer import call

from pl_gans.core import lightning_compat
from tests.support import REPOSITORY, trainer

PRIVATE = {
    trainer: """fit_loop._can_stop_early fit_loop._data_source.instance _run _fit_impl
        _checkpoint_connector._ckpt_path _checkpoint_connector._user_managed
        _accelerator_connector _signal_connector._slurm_sigusr_handler_fn
        fit_loop.epoch_loop._batches_that_stepped fit_loop.epoch_loop._broadcast_sigterm_tensor
        fit_loop.epoch_loop.manual_optimization.optim_step_progress
        fit_loop.epoch_loop.batch_progress.total.processed""",
    LightningModule: "_trainer",
    lambda: call: "_interrupt",
    lambda: launchers: "_MultiProcessingLauncher",
    Timer: "_duration",
    DDPStrategy: "_ddp_kwargs _ddp_comm_hook",
    lambda: EarlyStopping("loss"): "_run_early_stopping_check",
    WandbLogger: "_experiment _id _wandb_init",
    ModelCheckpoint: "_fs _find_last_checkpoints",
}


@pytest.mark.parametrize("make", PRIVATE)
def test_each_private_name_exists(make):
    owner = make()
    assert len(attrgetter(*PRIVATE[make].split(), "__class__")(owner)) > 1


def test_the_arguments_and_file_names_that_we_read_exist():
    for method in (Trainer._run, Trainer._fit_impl):
        assert "ckpt_path" in inspect.signature(method).parameters
    assert lightning_compat.SPAWN_RESULT in inspect.getsource(launchers.multiprocessing)


def test_every_private_name_in_use_is_guarded_and_stands_in_that_one_file():
    guarded = set(re.findall(r"\b_[a-z]\w+", " ".join(PRIVATE.values())))
    used = set(re.findall(r"\.(_[a-z]\w+)", inspect.getsource(lightning_compat)))
    assert used <= guarded
    distinctive = guarded - {"_run", "_id", "_fs"}
    for path in (REPOSITORY / "pl_gans").rglob("*.py"):
        if path.name != "lightning_compat.py":
            assert distinctive.isdisjoint(re.findall(r"\.(_[a-z]\w+)", path.read_text())), path
