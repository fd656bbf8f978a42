"""Signals, kills and full disks."""

import multiprocessing
import os
import random
import signal
import tempfile
import time
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import SLURMEnvironment

import pl_gans
from pl_gans.callbacks import GANCheckpoint
from tests.support import (
    TINY_FLAGS,
    After,
    assert_identical,
    fastgan,
    finish,
    folder,
    saved_state,
    start,
    trainer,
)


def wait_for(pattern, process=None):
    deadline = time.monotonic() + 120
    while not any(Path().glob(pattern)):
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()[0]
        time.sleep(0.0005)


def whole_iteration():
    """The saved step, after checking that every optimizer has taken exactly that many."""
    (path,) = Path().glob("runs/*/last.ckpt")
    state = saved_state(path)
    assert [moments[0]["step"] for moments in state["moments"]] == [state["step"]] * 2
    return state["step"]


def interrupted_between_updates(number):
    model = fastgan()
    model.on_before_optimizer_step = lambda _: (
        model.global_step == 3 and signal.raise_signal(number)
    )
    return model


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_between_updates_saves_a_whole_iteration(photos, number):
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        trainer(8, enable_checkpointing=True).fit(
            interrupted_between_updates(number), folder(photos)
        )
    assert stop.value.code == 128 + number and whole_iteration() == 4
    assert signal.getsignal(number) is handler

    resumed, straight = fastgan(), fastgan()
    trainer(8, enable_checkpointing=True).fit(resumed, folder(photos), ckpt_path="last")
    trainer(8).fit(straight, folder(photos))
    assert_identical(resumed.state_dict(), straight.state_dict())
    assert whole_iteration() == 8


def test_the_same_trainer_goes_on_exactly_after_an_interrupt(photos):
    model, run, straight = (
        interrupted_between_updates(signal.SIGINT),
        trainer(8, enable_checkpointing=True),
        fastgan(),
    )
    with pytest.raises(SystemExit):
        run.fit(model, folder(photos))
    run.fit(model, folder(photos))
    trainer(8).fit(straight, folder(photos))
    assert_identical(model.state_dict(), straight.state_dict())
    assert whole_iteration() == 8


@pytest.mark.slow
def test_a_signal_that_also_kills_the_loaders_workers_still_saves():
    process = start("-m", "tests.ranks", "with_workers")
    wait_for("pid-0", process)
    os.killpg(process.pid, signal.SIGTERM)
    finish(process, status=None)
    assert whole_iteration() >= 2


def test_a_signal_saves_even_beside_a_users_own_callback(photos):
    run = trainer(
        8, enable_checkpointing=True, callbacks=[ModelCheckpoint("mine", every_n_train_steps=99)]
    )
    with pytest.raises(SystemExit):
        run.fit(interrupted_between_updates(signal.SIGTERM), folder(photos))
    assert whole_iteration() == 4


def test_slurms_requeue_waits_for_the_end_of_the_iteration(photos, monkeypatch):
    commands = []
    monkeypatch.setattr(
        "lightning.pytorch.trainer.connectors.signal_connector.call", commands.append
    )
    monkeypatch.setenv("SLURM_JOB_ID", "12")
    run = trainer(8, enable_checkpointing=True)
    run._accelerator_connector.cluster_environment = SLURMEnvironment()
    with pytest.raises(SystemExit):
        run.fit(interrupted_between_updates(signal.SIGUSR1), folder(photos))
    assert commands == [["scontrol", "requeue", "12"]] and whole_iteration() == 4


def test_an_error_between_updates_keeps_the_last_whole_checkpoint(photos):
    model = fastgan()
    model.generator.large_head.weight.register_hook(
        lambda _: None if model.global_step < 3 else 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        trainer(8, enable_checkpointing=True, callbacks=[GANCheckpoint(every_n_steps=2)]).fit(
            model, folder(photos)
        )
    assert whole_iteration() == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "target", "number"),
    [
        ("ddp", "rank 0", signal.SIGTERM),
        ("ddp", "rank 1", signal.SIGTERM),
        ("ddp", "group", signal.SIGTERM),
        ("ddp", "group", signal.SIGINT),
        ("ddp_notebook", "group", signal.SIGINT),
        ("ddp_spawn", "parent", signal.SIGTERM),
    ],
)
def test_a_signal_to_any_rank_ends_all_with_a_checkpoint(photos, strategy, target, number):
    process = start("-m", "tests.ranks", "endless", photos, strategy, 2)
    for rank in (0, 1):
        wait_for(f"pid-{rank}", process)
    if target == "group":
        os.killpg(process.pid, number)
    else:
        os.kill(
            process.pid if target == "parent" else int(Path(f"pid-{target[-1]}").read_text()),
            number,
        )
    finish(process, status=None, timeout=60)
    assert whole_iteration() >= 2


@pytest.mark.slow
def test_a_callback_that_fails_in_a_forked_rank_costs_no_training(photos):
    output = finish(start("-m", "tests.ranks", "failing", photos, "ddp_notebook"), status=None)
    assert "ZeroDivisionError" in output and whole_iteration() == 3


@pytest.mark.slow
def test_the_command_passes_an_interrupt_on_to_spawned_ranks(photos):
    spawning = ["--trainer.strategy=ddp_spawn", "--trainer.devices=2", "--grid.every_n_steps=2"]
    process = start(
        "-m", "pl_gans", "fit", "--preset=fastgan", f"--data.root={photos}", *TINY_FLAGS, *spawning
    )
    wait_for("runs/fastgan-1/samples", process)
    process.send_signal(signal.SIGINT)
    finish(process, status=None, timeout=60)
    assert whole_iteration() >= 2


@pytest.mark.slow
def test_a_cluster_job_can_repeat_one_command(photos):
    command = [
        "-m",
        "pl_gans",
        "fit",
        "--preset=fastgan",
        f"--data.root={photos}",
        "--resume",
        *TINY_FLAGS,
    ]
    process = start(*command, "--grid.every_n_steps=2")
    wait_for("runs/fastgan-1/samples", process)
    process.terminate()
    assert "Traceback" not in finish(process, status=143)
    step = whole_iteration()
    finish(start(*command, f"--trainer.max_steps={step + 2}"))
    assert whole_iteration() == step + 2


def save_for_ever(photos, elsewhere):
    tempfile.tempdir = elsewhere
    model = fastgan()
    model.register_buffer("ballast", torch.zeros(4_000_000, dtype=torch.uint8))
    run = trainer(10**6, enable_checkpointing=True, callbacks=[GANCheckpoint(every_minutes=0)])
    run.fit(model, folder(photos), ckpt_path="last")


@pytest.mark.slow
def test_twenty_kills_aimed_at_a_save_leave_a_loadable_checkpoint(photos):
    # Shared memory is another filesystem, which is where moving a temp file stops being atomic.
    elsewhere = "/dev/shm" if Path("/dev/shm").is_dir() else tempfile.gettempdir()
    drafts, hits, delays = "runs/fastgan-1/.last.ckpt.*.partial", 0, random.Random(0)
    while hits < 20:
        process = multiprocessing.get_context("fork").Process(
            target=save_for_ever, args=(photos, elsewhere), daemon=True
        )
        process.start()
        wait_for("runs/fastgan-1/last.ckpt")
        wait_for(drafts)
        time.sleep(delays.uniform(0, 0.03))
        process.kill()
        process.join()
        for draft in Path().glob(drafts):
            draft.unlink()
            hits += 1
        assert whole_iteration() >= 1


def test_a_full_disk_keeps_the_previous_checkpoint(photos):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(run, _):
        if run.global_step == 4:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))

    run = trainer(
        8, enable_checkpointing=True, callbacks=[After(fill), GANCheckpoint(every_minutes=0)]
    )
    try:
        with pytest.raises(OSError, match="Earlier checkpoints are intact"):
            run.fit(fastgan(), folder(photos))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert whole_iteration() == 3 and pl_gans.load("runs/fastgan-1")
    assert not list(Path("runs").rglob("*.partial"))
