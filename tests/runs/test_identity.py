"""Which run a job continues, and what it leaves alone."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pl_gans
from pl_gans.callbacks import GANCheckpoint
from pl_gans.cli import main
from pl_gans.data import draw_flowers
from pl_gans.errors import InputError
from pl_gans.runs.history import thinned
from tests.support import (
    REPOSITORY,
    After,
    assert_identical,
    fastgan,
    finish,
    folder,
    saved_state,
    start,
    stop_at,
    trainer,
)

TINY = [
    "--data.image_size=8",
    "--data.batch_size=4",
    "--model.width=1",
    "--fid=null",
    "--grid=null",
]
TINY += ["--trainer.accelerator=cpu", "--trainer.precision=32-true"]


def fit(root, steps, *flags, preset="dcgan"):
    main(
        [
            "fit",
            f"--preset={preset}",
            f"--data.root={root}",
            f"--trainer.max_steps={steps}",
            *TINY,
            *flags,
        ]
    )


def steps():
    return {
        path.parent.name: saved_state(path)["step"] for path in Path("runs").glob("*/last.ckpt")
    }


def options(run):
    return torch.load(f"runs/{run}/last.ckpt")["hyper_parameters"]


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="1"):
        fit(*arguments)
    return capsys.readouterr().err


@pytest.fixture
def others(photos):
    return photos.with_name("classes")


def test_a_named_run_resumes_with_no_other_flag_and_belongs_to_its_job(photos, others, capsys):
    fit(
        photos,
        2,
        "--name=cats",
        "--model.critic_steps=2",
        "--data.flip=false",
        "--checkpoint=GANCheckpoint",
        "--checkpoint.every_n_steps=3",
        preset="wgan-gp",
    )
    main(["fit", "--name=cats", "--resume", "--trainer.max_steps=4"])
    assert steps() == {"cats": 4} and options("cats")["critic_steps"] == 2
    assert Path("runs/cats/step-0000003.ckpt").exists()
    assert torch.load("runs/cats/last.ckpt")["pl_gans"]["data"]["flip"] is False
    assert "Add --resume" in refusal(capsys, photos, 5, "--name=cats")
    assert "of the preset wgan-gp" in refusal(capsys, photos, 5, "--name=cats", "--resume")
    with pytest.raises(SystemExit):
        main(["fit", "--name=cats", "--resume", f"--data.root={others}"])
    assert "other data" in capsys.readouterr().err and steps() == {"cats": 4}


def test_other_data_preset_seed_or_source_is_another_job(photos, others):
    fit(photos, 1, "--resume", "--seed_everything=1")
    before = Path("runs/dcgan-1/last.ckpt").read_bytes()
    fit(others, 2, "--resume", "--seed_everything=1")
    fit(photos, 3, "--resume", "--seed_everything=1", preset="wgan-gp")
    fit(photos, 4, "--resume", "--seed_everything=2")
    for limit in (4, 5):
        fit(photos, limit, "--resume", "--seed_everything=1", "--finetune=runs/dcgan-1")
    assert steps() == {f"dcgan-{number}": number for number in range(1, 6)}
    assert Path("runs/dcgan-1/last.ckpt").read_bytes() == before


def test_data_is_known_by_content_wherever_it_lies_and_though_files_were_added(photos):
    fit(shutil.copytree(photos, "scratch-1"), 1, "--resume")
    Path("scratch-1").rename("scratch-2")
    shutil.copy(draw_flowers("more", 13, 16) / "00012.png", "scratch-2/new.png")
    with pytest.warns(UserWarning, match="no longer an exact"):
        fit("scratch-2", 2, "--resume")
    assert steps() == {"dcgan-1": 2}


def test_a_sweep_has_a_run_for_each_value_and_a_doubt_is_refused(photos, capsys):
    for limit in (1, 2):
        for rate in (1e-4, 1e-3):
            fit(
                photos,
                2,
                "--resume",
                f"--model.optimization.generator.lr={rate}",
                f"--trainer.max_epochs={limit}",
                "--trainer.limit_train_batches=1",
            )
    assert steps() == {"dcgan-1": 2, "dcgan-2": 2}
    assert [options(run)["optimization"]["generator"]["lr"] for run in sorted(steps())] == [
        1e-4,
        1e-3,
    ]
    assert "dcgan-1, at step 2" in refusal(capsys, photos, 3, "--resume")


def test_a_preset_does_not_reset_a_saved_option(photos):
    fit(photos, 1, "--resume", "--model.optimization.generator.lr=0.5e-4", preset="wgan-gp")
    fit(photos, 2, "--resume", preset="wgan-gp")
    assert (
        steps() == {"dcgan-1": 2} and options("dcgan-1")["optimization"]["generator"]["lr"] == 5e-5
    )


def test_a_live_run_is_locked_and_a_dead_jobs_lock_blocks_nothing(photos, capsys):
    fit(photos, 1, "--name=cats")
    hold = "from pl_gans.runs.run import Run; (run := Run('runs/cats')).lock(); input('\\n')"
    job = start("-c", hold, stdin=subprocess.PIPE)
    job.stdout.readline()
    assert "Another job is training" in refusal(capsys, photos, 2, "--name=cats", "--resume")
    job.kill()
    finish(job, None)
    fit(photos, 2, "--name=cats", "--resume")
    assert steps() == {"cats": 2}


def test_last_from_python_takes_no_other_jobs_run(photos, others):
    for root, limit in ((photos, 1), (others, 2), (photos, 3)):
        trainer(limit, enable_checkpointing=True).fit(fastgan(), folder(root), ckpt_path="last")
    assert steps() == {"fastgan-1": 3, "fastgan-2": 2}


def test_a_released_run_resumes_with_its_own_options(photos):
    shutil.copytree(REPOSITORY / "tests/formats/1/run", "runs/dcgan-1")
    shutil.copytree(photos, "sets/photos")
    main(
        ["fit", "--preset=wgan-gp", "--data.root=sets/photos", "--resume", "--trainer.max_steps=3"]
    )
    assert steps() == {"dcgan-1": 3} and options("dcgan-1")["critic_steps"] == 2


def test_a_diverged_run_exits_with_an_error_and_keeps_a_checkpoint_that_learns(photos, capsys):
    fit(photos, 2, "--resume")
    rates = [f"--model.optimization.{name}.lr=1e30" for name in ("generator", "discriminator")]
    assert "not finite" in refusal(capsys, photos, 8, "--name=dcgan-1", "--resume", *rates)
    assert steps() == {"dcgan-1": 2}
    main(["runs"])
    assert "diverged" in capsys.readouterr().out


def test_earlier_checkpoints_stay_and_stand_in_for_a_damaged_last(photos, capsys):
    def run(limit):
        often = GANCheckpoint(every_minutes=0)
        trainer(limit, enable_checkpointing=True, callbacks=[often]).fit(
            fastgan(), folder(photos), ckpt_path="last"
        )

    run(3)
    run(12)
    kept = sorted(int(path.stem[5:]) for path in Path("runs/fastgan-1").glob("step-*"))
    assert len(kept) == 4 and {3, 11} < {*kept}
    expected = saved_state("runs/fastgan-1/last.ckpt")
    Path("runs/fastgan-1/last.ckpt").write_bytes(b"cut short")
    run(12)
    assert "Taking the newest good checkpoint, step-0000011" in capsys.readouterr().err
    assert_identical(saved_state("runs/fastgan-1/last.ckpt"), expected)


def test_thinning_keeps_checkpoints_spread_over_a_long_run():
    kept = []
    for step in range(1, 1000):
        kept = thinned([*kept, step], 3, step + 1)
    assert kept[-1] == 999 and 200 < kept[0] < kept[1] < 900


def test_a_failing_callback_does_not_cost_the_training(photos):
    failing = After(lambda run, _: 1 / (run.global_step - 4))
    with pytest.raises(ZeroDivisionError):
        trainer(6, enable_checkpointing=True, callbacks=[failing]).fit(fastgan(), folder(photos))
    assert steps() == {"fastgan-1": 4}


def test_a_requeue_leaves_nothing_that_a_later_run_picks_up(photos, monkeypatch):
    fit(photos, 2)
    shutil.copy("runs/dcgan-1/last.ckpt", "hpc_ckpt_1.ckpt")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    fit(photos, 1)
    trainer(1, enable_checkpointing=True).fit(fastgan(), folder(photos))
    assert steps() == {"dcgan-1": 2, "dcgan-2": 1, "fastgan-1": 1}


@pytest.mark.parametrize("board", [True, False], ids=["TensorBoard", "CSV"])
def test_curves_are_in_the_run_and_continue_across_resumes(photos, board, monkeypatch):
    monkeypatch.setattr("pl_gans.core.curves.find_spec", lambda _: board)
    for limit in (2, 4):
        fit(photos, limit, "--resume", "--trainer.log_every_n_steps=1")
    wanted = {"logits/real", "logits/fake", "gradient_norm/generator", "lr/discriminator"}
    if board:
        events = EventAccumulator("runs/dcgan-1").Reload()
        names, logged = (
            events.Tags()["scalars"],
            [item.step for item in events.Scalars("logits/real")],
        )
    else:
        names, *rows = (
            line.split(",") for line in Path("runs/dcgan-1/metrics.csv").read_text().split()
        )
        logged = [int(row[0]) for row in rows]
    assert wanted <= {*names} and logged == [1, 2, 3, 4] and not Path("lightning_logs").exists()


def test_scores_are_printed_kept_and_listed(photos, capsys):
    pairs = photos.with_name("pairs")
    fit(pairs, 2, "--data.image_size=32", "--model.lpips=false", "--name=facades", preset="pix2pix")
    output = capsys.readouterr()
    (row,) = map(json.loads, Path("runs/facades/validations.jsonl").read_text().splitlines())
    assert (
        f"step 2, val/l1 {row['val/l1']:.4g}" in output.out and "Validation at step 2" in output.err
    )
    main(["runs"])
    listing = capsys.readouterr().out.splitlines()[1].split()
    assert (
        listing[:5] == ["facades", "pix2pix", str(pairs), "2", "val/l1"]
        and listing[-1] == "finished"
    )
    pl_gans.load("runs/facades")
    assert "facades/last.ckpt, from step 2" in capsys.readouterr().err


def test_each_command_without_a_seed_draws_and_prints_its_own(photos, capsys):
    fit(photos, 1)
    seed = capsys.readouterr().err.partition("Drew the seed ")[2].partition(".")[0]
    fit(photos, 1)
    fit(photos, 1, f"--seed_everything={seed}")
    assert options("dcgan-1")["seed"] == options("dcgan-3")["seed"] != options("dcgan-2")["seed"]


@pytest.mark.parametrize(
    "change", [{"width": 600}, {"width": 10**9}, {"image_size": 2**20}, {"width": "wide"}]
)
def test_a_config_that_disagrees_with_the_weights_builds_no_network(change, monkeypatch):
    path = pl_gans.export(fastgan(), "out") / "config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"options": config["options"] | change}))
    devices, register = set(), torch.nn.Module.register_parameter

    def noting(module, name, parameter):
        devices.add(getattr(parameter, "device", torch.device("meta")).type)
        register(module, name, parameter)

    monkeypatch.setattr(torch.nn.Module, "register_parameter", noting)
    with pytest.raises(InputError, match="cannot be opened"):
        pl_gans.load("out")
    assert devices <= {"meta"}


def test_a_wandb_run_keeps_its_id(photos):
    import wandb
    from lightning.pytorch.loggers import WandbLogger

    identifiers = set()
    for stop in (1, 2):
        logger = WandbLogger(offline=True)
        run = trainer(2, enable_checkpointing=True, logger=logger, callbacks=[stop_at(stop)])
        run.fit(fastgan(), folder(photos), ckpt_path="last")
        identifiers.add(logger.experiment.id)
        wandb.finish()
    assert len(identifiers) == 1 and steps() == {"fastgan-1": 2}
