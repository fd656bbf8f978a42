"""When checkpoints are written, and what opens."""

import itertools
import os
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import pl_gans
from pl_gans.callbacks import GANCheckpoint
from pl_gans.errors import DivergenceError, InputError
from tests.support import (
    After,
    ToyGAN,
    assert_identical,
    fastgan,
    folder,
    loader,
    saved_state,
    toy_batches,
    trainer,
)


def fit(steps, *callbacks, model=None, resume=None, **options):
    run = trainer(steps, enable_checkpointing=True, callbacks=list(callbacks), **options)
    run.fit(model or ToyGAN(seed=0), loader(toy_batches(3)), ckpt_path=resume)
    return run


def steps_in(folder):
    return {path.name: saved_state(path)["step"] for path in Path(folder).glob("*.ckpt")}


def test_the_five_lines_run_with_a_stock_trainer(photos):
    model = pl_gans.FastGANModule(image_size=32, width=2)
    data = pl_gans.ImageFolderDataModule(photos, image_size=32, batch_size=8)
    L.Trainer(max_steps=5, accelerator="cpu").fit(model, data)
    (path,) = Path().rglob("*.ckpt")
    images = pl_gans.load(path).sample(16, seed=0)
    assert path == Path("runs/fastgan-1/last.ckpt") and saved_state(path)["step"] == 5
    assert (images.dtype, images.shape) == (torch.uint8, (16, 3, 32, 32))


def test_by_default_it_saves_within_ten_minutes_and_at_the_end(monkeypatch):
    clock, saves = [0], []
    monkeypatch.setattr("pl_gans.callbacks.checkpoint.monotonic", lambda: clock[0])
    model = ToyGAN()
    model.on_before_optimizer_step = lambda _: clock.__setitem__(0, 60 * (model.global_step + 1))
    monkeypatch.setattr(
        L.Trainer, "save_checkpoint", lambda run, *_, **__: saves.append(run.global_step)
    )
    fit(25, model=model)
    assert saves == [9, 18, 25]


def test_a_users_own_callback_is_respected_and_disabling_writes_nothing():
    trainer(4).fit(ToyGAN(), loader(toy_batches(3)))
    assert not list(Path().iterdir())
    mine = ModelCheckpoint("mine")
    assert fit(6, mine).checkpoint_callback is mine
    assert list(steps_in("mine").values()) == [6]
    assert steps_in("runs/gan-1") == {"last.ckpt": 6}  # The timed saves go on beside it.


def test_numbered_checkpoints_keep_the_last_few_across_a_resume():
    fit(7, GANCheckpoint(every_n_steps=2, keep_last=2))
    fit(9, GANCheckpoint(every_n_steps=2, keep_last=2), resume="last")
    assert steps_in("runs/gan-1") == {
        "step-0000006.ckpt": 6,
        "step-0000008.ckpt": 8,
        "last.ckpt": 9,
    }


@pytest.mark.parametrize("mode, best", [("min", 6), ("max", 2)])
def test_the_best_checkpoint_is_from_the_step_that_was_scored(mode, best):
    scores = {2: 9.0, 4: float("nan"), 6: 1.0, 10: 5.0}

    def callbacks():
        log = After(
            lambda run, model: (
                run.global_step in scores and model.log("score", scores[run.global_step])
            )
        )
        return log, GANCheckpoint(monitor="score", mode=mode, every_n_steps=3)

    fit(8, *callbacks())
    run = fit(12, *callbacks(), resume="last")
    assert saved_state(run.checkpoint_callback.best_model_path)["step"] == best
    assert run.checkpoint_callback.best_model_score == scores[best]


def test_the_best_checkpoint_outlasts_a_stretch_without_its_metric_and_other_metrics(monkeypatch):
    def rising(name):
        def log(run, model):
            model.log(name, float(run.global_step))

        callback = After(log)
        callback.setup = lambda _, model, stage: monkeypatch.setattr(
            "pl_gans.callbacks.checkpoint.quality_metric", lambda _: name
        )
        return callback

    fit(2, rising("a"))
    monkeypatch.setattr("pl_gans.callbacks.checkpoint.quality_metric", lambda _: None)
    fit(3, resume="last")
    fit(5, rising("b"), resume="last")
    fit(7, rising("a"), resume="last")
    named = {name: step for name, step in steps_in("runs/gan-1").items() if "step" not in name}
    assert named == {"best.ckpt": 1, "best-min-b.ckpt": 4, "last.ckpt": 7}


def test_a_metric_that_never_appears_is_reported():
    with pytest.warns(UserWarning, match="'typo' was never logged"):
        fit(2, GANCheckpoint(monitor="typo"))


@pytest.mark.parametrize("dirpath", [None, "chosen"])
def test_no_run_touches_anothers_files(dirpath):
    def saver():
        return GANCheckpoint(dirpath, every_n_steps=2, keep_last=2)

    first = Path(fit(6, saver()).checkpoint_callback.dirpath)
    before = {path: path.read_bytes() for path in first.glob("*.ckpt")}
    fresh = fit(10, saver())
    branch = fit(12, saver(), resume=first / "step-0000004.ckpt")
    assert len({first, *(Path(run.checkpoint_callback.dirpath) for run in (fresh, branch))}) == 3
    assert {path: path.read_bytes() for path in first.glob("*.ckpt")} == before


def test_one_callback_object_serves_two_runs():
    saver = GANCheckpoint()
    fit(2, saver)
    fit(3, saver)
    assert (steps_in("runs/gan-1"), steps_in("runs/gan-2")) == ({"last.ckpt": 2}, {"last.ckpt": 3})


def test_weights_that_are_not_finite_never_replace_a_good_checkpoint():
    spoil = After(
        lambda run, model: run.global_step == 3 and model.generator[0].bias.data.fill_(torch.inf)
    )
    with pytest.raises(DivergenceError, match=r"generator\.0\.bias"):
        fit(5, spoil, GANCheckpoint(every_minutes=0))
    assert steps_in("runs/gan-1") == {"step-0000001.ckpt": 1, "last.ckpt": 2}


def test_new_optimizer_settings_apply_on_resume_but_a_new_class_is_refused():
    fit(2)
    changed = ToyGAN(optimization={"generator": {"lr": 0.5, "betas": (0, 0.9)}})
    optimizer = fit(3, model=changed, resume="last").optimizers[1]
    assert (optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["betas"]) == (0.5, (0, 0.9))
    assert next(iter(optimizer.state.values()))["step"] == 3
    with pytest.raises(InputError, match="from Adam to SGD"):
        fit(4, model=ToyGAN(optimization={"generator": {"optimizer": "SGD"}}), resume="last")


@pytest.mark.parametrize("option", [{"width": 4}, {"penalty": "r1"}, {"output_tanh": True}])
def test_resuming_with_other_networks_names_the_option(checkpoint, photos, option):
    with pytest.raises(InputError, match=f"changing {next(iter(option))}"):
        trainer(8).fit(fastgan(**option), folder(photos), ckpt_path=checkpoint)


def test_unusual_option_types_are_saved_as_plain_values(photos):
    optimization = {"generator": {"optimizer": torch.optim.AdamW, "lr": np.float64(1e-4)}}
    model = fastgan(width=np.int64(2), lpips_weights=Path("unused"), optimization=optimization)
    trainer(1, enable_checkpointing=True).fit(model, folder(photos))
    loaded = pl_gans.load("runs/fastgan-1")
    assert loaded.hparams.optimization == {"generator": {"optimizer": "AdamW", "lr": 1e-4}}


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def edited(source, **header):
    saved = torch.load(source)
    saved["pl_gans"] |= header
    torch.save(saved, "bad.ckpt")


BAD_FILES = {
    "truncated": (
        lambda good: Path("bad.ckpt").write_bytes(Path(good).read_bytes()[:9000]),
        "truncated",
    ),
    "empty": (lambda _: Path("bad.ckpt").touch(), "truncated"),
    "text": (lambda _: Path("bad.ckpt").write_text("<html>Not found</html>"), "not a checkpoint"),
    "foreign": (lambda _: torch.save({"state_dict": {}}, "bad.ckpt"), "not written by pl_gans"),
    "tensor": (lambda _: torch.save(torch.zeros(2), "bad.ckpt"), "not written by pl_gans"),
    "pickle": (lambda _: torch.save({"hyper_parameters": Trap()}, "bad.ckpt"), "unsafe"),
    "newer": (lambda good: edited(good, format_version=99), "version 99, from a newer"),
    "class path": (lambda good: edited(good, family="os.system"), "os.system"),
}
OPENERS = {
    "load": lambda _: pl_gans.load("bad.ckpt"),
    "load_from_checkpoint": lambda _: pl_gans.FastGANModule.load_from_checkpoint("bad.ckpt"),
    "resume": lambda photos: trainer(9).fit(fastgan(), folder(photos), ckpt_path="bad.ckpt"),
}


@pytest.mark.parametrize("kind, opener", list(itertools.product(BAD_FILES, OPENERS)))
def test_a_bad_file_gets_a_clear_message(checkpoint, photos, kind, opener):
    write, message = BAD_FILES[kind]
    write(checkpoint)
    with pytest.raises(InputError, match=message):
        OPENERS[opener](photos)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("exported", [False, True])
def test_fine_tuning_starts_at_step_zero_and_can_freeze_early_stages(checkpoint, photos, exported):
    original = pl_gans.load(checkpoint)
    source = pl_gans.export(original, "exported") if exported else checkpoint
    if exported:
        with pytest.raises(InputError, match="never trained, and an export holds none"):
            pl_gans.load(source, freeze_discriminator=2)
    model, steps = (
        pl_gans.load(source, freeze_discriminator=0 if exported else 2, augment="ada"),
        [],
    )
    start = original.averaged_generator if exported else original.generator
    assert_identical(model.generator.state_dict(), start.state_dict())
    before = {name: value.clone() for name, value in model.discriminator.named_parameters()}
    trainer(2, callbacks=[After(lambda run, _: steps.append(run.global_step))]).fit(
        model, folder(photos)
    )
    assert steps == [1, 2]
    for name, value in model.discriminator.named_parameters():
        assert torch.equal(value, before[name]) == (
            not exported and name.startswith(("stem", "stack.blocks.0"))
        )
