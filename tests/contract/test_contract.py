"""What every family promises on one device. `test_distributed.py` has the rest."""

import copy
import json
import pickle
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import lightning as L
import onnxruntime
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping

import pl_gans
from pl_gans.callbacks import FID, GANCheckpoint, SampleGrid
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.layers import compile_network
from pl_gans.models import registry
from pl_gans.transforms import to_float, to_uint8
from tests.drawn import pictures
from tests.families import FAMILIES, having, representative
from tests.support import (
    After,
    PixelFeatures,
    assert_identical,
    plain_sgd,
    saved_state,
    stop_at,
    trainer,
    weights,
)

PRESETS = registry.presets()


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "family" in metafunc.fixturenames and not any(mark.args[0] == "family" for mark in marks):
        metafunc.parametrize("family", FAMILIES, indirect=True)


@pytest.fixture
def family(request):
    return FAMILIES[request.param]


def fit(model, data, steps=-1, resume=None, **options):
    run = trainer(steps, enable_checkpointing=True, **options)
    run.fit(model, data, ckpt_path=resume)
    return run.checkpoint_callback.last_model_path


def only(names):
    return pytest.mark.parametrize("family", names, indirect=True)


def watchers(family):
    scores = [] if "fid" in family.lacks else [FID(PixelFeatures(), every_n_steps=3, count=8)]
    return [SampleGrid(2, count=2), *scores]


@pytest.mark.parametrize("stop", [3, 4], ids=["at a boundary", "mid-epoch"])
@pytest.mark.parametrize("busy", [False, True], ids=["bare", "workers, previews and FID"])
def test_resume_is_exact(family, photos, stop, busy):
    schedule = {"kind": "cosine", "end": 8, "warmup": 2}
    options = {"optimization": {family.optimizer: {"schedule": schedule, "gradient_noise": 0.01}}}

    def parts(busy, seed=1):
        model = family.build(photos, seed=seed, **options)
        return model, family.data(photos, num_workers=2 if busy else 0)

    def callbacks():
        return watchers(family) if busy else []

    straight = fit(*parts(busy=False), 2 * stop)
    first = fit(*parts(busy), 2 * stop, callbacks=[stop_at(stop), *callbacks()])
    assert saved_state(first)["step"] == stop
    resumed = fit(*parts(busy, seed=None), 2 * stop, first, callbacks=callbacks())
    assert_identical(saved_state(resumed), saved_state(straight))


@pytest.mark.parametrize("stop", [2, 3, 6])
def test_resume_keeps_the_count_of_epochs(family, photos, stop):
    by_epoch = {family.optimizer: {"schedule": {"kind": "linear", "unit": "epoch", "end": 3}}}
    build = partial(family.build, photos, optimization=by_epoch)
    every_step = GANCheckpoint(every_n_steps=1, keep_last=None)
    straight = fit(build(), family.data(photos), max_epochs=3, callbacks=[every_step])
    middle = Path(straight).with_name(f"step-{stop:07d}.ckpt")
    resumed = fit(build(), family.data(photos), resume=middle, max_epochs=3)
    assert saved_state(straight)["step"] == 9
    assert_identical(saved_state(resumed), saved_state(straight))


def test_a_finished_run_goes_on_for_more_epochs(family, photos):
    trainer(1).fit(model := family.build(photos), family.data(photos))
    constant = {name: {"schedule": None} for name in model.optimizer_set.updaters}
    build = partial(family.build, photos, optimization=constant)
    first = fit(build(), family.data(photos), max_epochs=1)
    resumed = fit(build(), family.data(photos), resume=first, max_epochs=2)
    assert_identical(saved_state(resumed), saved_state(fit(build(), family.data(photos), 6)))


@only(having("batches"))
@pytest.mark.parametrize("before, after", [(2, 6), (6, 2)])
def test_resume_with_another_batch_size_keeps_progress_and_says_so(family, photos, before, after):
    first, steps = fit(family.build(photos), family.data(photos, batch_size=before), 5), []
    note = After(lambda run, _: steps.append(run.global_step))
    with pytest.warns(UserWarning, match=f"batch_size {before} -> {after}.*no longer an exact"):
        fit(family.build(photos), family.data(photos, batch_size=after), 9, first, callbacks=[note])
    assert steps == [6, 7, 8, 9]


def test_each_loss_term_reaches_exactly_its_networks(family, photos):
    model, reached = family.build(photos), {}
    updating = model.updating

    @contextmanager
    def spying(*names):
        def spy(*keep, **terms):
            live = {name: part for name, part in model.named_parameters() if part.requires_grad}
            for term, value in terms.items():
                found = torch.autograd.grad(
                    value, list(live.values()), retain_graph=True, allow_unused=True
                )
                networks = {
                    name.split(".")[0] for name, part in zip(live, found) if part is not None
                }
                reached.setdefault(f"{names[0]}/{term}", set()).update(networks)
            minimize(*keep, **terms)

        with updating(*names) as minimize:
            yield spy

    model.updating = spying
    run = trainer(2)
    run.fit(model, family.data(photos))
    assert reached == family.reaches
    assert {f"loss/{term}" for term in reached} <= run.callback_metrics.keys()


def check_that_every_network_trains(family, model, run, data):
    before = {}
    model.on_train_epoch_start = lambda: before.update(weights(model))
    run.fit(model, data)
    moved = {
        name.split(".")[0]
        for name, value in weights(model).items()
        if (value != before[name]).any()
    }
    averages = {name.split(".")[0] for name in before if name.startswith("averaged")}
    assert moved == averages.union(*family.reaches.values())
    assert all(value.isfinite() for value in run.callback_metrics.values())
    assert not any(value for name, value in run.callback_metrics.items() if "skipped" in name)


def test_bf16_trains_every_network(family, photos):
    run = trainer(2, precision="bf16-mixed")
    check_that_every_network_trains(family, family.build(photos), run, family.data(photos))


def test_micro_batches_train_every_network_or_are_refused(family, photos):
    if "micro-batches" in family.lacks:
        with pytest.raises(InputError, match="micro_batches does not apply"):
            family.build(photos, micro_batches=2)
    else:
        model = family.build(photos, micro_batches=2)
        check_that_every_network_trains(family, model, trainer(2), family.data(photos))


@only(having("micro-batches"))
def test_more_micro_batches_than_samples_are_refused(family, photos):
    with pytest.raises(InputError, match="micro_batches=5 exceeds the batch size, 4"):
        trainer(1).fit(family.build(photos, micro_batches=5), family.data(photos))


@pytest.mark.slow
@only(representative(FAMILIES))
def test_compiled_equals_eager(family, photos):
    results = []
    trainer(1).fit(model := family.build(photos), family.data(photos))
    plain = {name: {"optimizer": "SGD", "lr": 0.01} for name in model.optimizer_set.updaters}
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    for compiled in (False, True):
        model = family.build(photos, compiled=compiled, optimization=plain)
        with torch._inductor.config.patch(fallback_random=True):
            results.append(saved_state(fit(model, family.data(photos), 2))["weights"])
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    assert_identical(family.use(pickle.loads(pickle.dumps(model))), family.use(model))


@pytest.mark.slow
def test_networks_are_traced_whole_and_once_as_for_a_gpu(family, photos):
    """With torch's own kernels behind the tracer, since generating code takes minutes."""
    counters, traced = torch._dynamo.utils.counters, []
    options = {"backend": "eager", "dynamic": False}
    note = After(lambda *_: traced.append(counters["stats"]["unique_graphs"]))
    longer = {"steps_per_level": 9} if family.kind is pl_gans.SinGANModule else {}
    trainer(1, limit_val_batches=0).fit(model := family.build(photos), family.data(photos))
    longer["optimization"] = plain_sgd(*model.optimizer_set.updaters, rate=1e-4)
    eager, model = (family.build(photos, compiled=choice, **longer) for choice in (False, True))
    torch.compiler.reset()
    counters.clear()
    with (
        mock.patch("pl_gans.core.updater.shares_norms", lambda device: True),
        mock.patch(
            "pl_gans.core.compiling.compile_network",
            lambda network, _: compile_network(network, torch.device("cuda")),
        ),
        mock.patch(
            "torch.compile", lambda function, **_: torch._dynamo.optimize(**options)(function)
        ),
    ):
        for item, callbacks in ((eager, []), (model, [note])):
            # In float32, seven steps magnify the rounding of some tiny networks a thousandfold.
            run = trainer(7, callbacks=callbacks, limit_val_batches=0, precision="64-true")
            run.fit(item, family.data(photos))
    assert not counters["graph_break"]
    assert 0 < traced[3] == traced[6]
    torch.testing.assert_close(weights(model), weights(eager), atol=1e-6, rtol=0)


def test_checkpoint_export_and_copies_give_the_same_pictures(family, photos):
    model = family.build(photos)
    path = fit(model, family.data(photos), 4)
    twins = [
        pl_gans.load(path),
        pl_gans.load(Path(path).parent),
        type(model).load_from_checkpoint(path),
        pl_gans.load(pl_gans.export(model, "exported")),
        copy.deepcopy(model),
    ]
    for twin in twins:
        assert_identical(family.use(twin), family.use(model))
    assert_identical(twins[0].state_dict(), model.state_dict())


@pytest.mark.slow
@only(having("onnx"))
def test_onnx_draws_what_the_model_does(family, photos):
    model = family.build(photos)
    fit(model, family.data(photos), 4)
    folder = pl_gans.export(model, "exported", onnx=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    if hasattr(model, "vocode"):
        inputs = {"features": torch.randn(5, 16, 7) - 3}
        expected = to_uint8(model.vocode(inputs["features"]))
    elif hasattr(model, "latents"):
        inputs = {"latents": model.latents(5)}
        inputs |= {"labels": torch.eye(3)[[0, 2, 1, 1, 0]]} if hasattr(model, "labels") else {}
        expected = model.sample(latents=inputs["latents"], label=inputs.get("labels"))
    else:
        images, labels = pictures(5, 96, 32), torch.eye(3)[[0, 2, 1, 1, 0]]
        conditions = {"labels": labels} if hasattr(model, "labels") else {}
        inputs = {"inputs": to_float(images), **conditions}
        expected = getattr(model, model.task.methods[0])(images, *conditions.values())
    (actual,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    assert (to_uint8(torch.from_numpy(actual)).int() - expected).abs().max() <= 1


def test_every_preset_is_covered():
    assert {name.partition("+")[0] for name in FAMILIES} == PRESETS.keys()


@pytest.mark.parametrize("preset", PRESETS)
def test_the_preset_writes_the_same_checkpoint_keys_as_python(preset, photos):
    family = FAMILIES[preset]
    sections = {
        "model": family.tiny(photos),
        "data": family.source.options | {"root": str(family.root(photos))},
        "trainer": {"max_steps": 5, "accelerator": "cpu", "precision": "32-true", "logger": False},
    }
    flags = [
        f"--{section}.{key}={value if isinstance(value, str) else json.dumps(value)}"
        for section, options in sections.items()
        for key, value in options.items()
    ]
    main(["fit", f"--preset={preset}", "--fid=null", *flags])
    (path,) = Path().glob("runs/*/last.ckpt")
    assert list(path.parent.glob("samples/*.png"))
    from_command = torch.load(path, weights_only=True)
    model = family.kind(**from_command["hyper_parameters"])
    data = family.data(photos, **{"trim": 15} if preset.startswith("adain-vc") else {})
    from_python = torch.load(fit(model, data, 5), weights_only=True)
    assert from_command.keys() == from_python.keys()
    assert from_command["hyper_parameters"] == from_python["hyper_parameters"]
    assert_identical(from_command["state_dict"], from_python["state_dict"])


def test_validate_test_and_predict_are_repeatable_and_change_nothing(family, photos):
    model, data, run = family.build(photos), family.data(photos), trainer(2)
    run.fit(model, data)
    before = copy.deepcopy(model.state_dict())
    for stage in (run.validate, run.test):
        (scores,) = stage(model, data, verbose=False)
        assert scores and [scores] == stage(model, data, verbose=False)
    results = torch.stack([item for batch in run.predict(model, data) for item in batch])
    assert results.dtype == torch.uint8 or "images" in family.lacks
    # An item of the fonts' test split is an episode from each of its three kinds.
    count = len(data.splits["test"]) * (3 if isinstance(data, pl_gans.FontDataModule) else 1)
    assert len(results.unique(dim=0)) == count
    assert_identical(model.state_dict(), before)


def test_fast_dev_run_takes_one_step_and_writes_nothing(family, photos):
    run = L.Trainer(fast_dev_run=True, accelerator="cpu", callbacks=watchers(family))
    run.fit(family.build(photos), family.data(photos))
    assert run.global_step == 1 and set(Path().iterdir()) <= {Path("cache")}


def test_limits_on_time_and_batches(family, photos):
    slow = After(lambda *_: time.sleep(0.5))
    timed = fit(
        family.build(photos), family.data(photos), max_time={"seconds": 1}, callbacks=[slow]
    )
    assert saved_state(timed)["step"] <= 3
    limited = fit(family.build(photos), family.data(photos), max_epochs=2, limit_train_batches=2)
    assert saved_state(limited)["step"] == 4


def test_a_second_fit_trains_on(family, photos):
    model, run = family.build(photos), trainer(2, enable_checkpointing=True)
    run.fit(model, family.data(photos))
    first, before = run.checkpoint_callback.last_model_path, weights(model)
    run.fit_loop.epoch_loop.max_steps = 4
    run.fit(model, family.data(photos))
    assert saved_state(first)["step"] == 4
    second = fit(model.eval(), family.data(photos), 2)
    assert second != first and saved_state(second)["step"] == 2
    assert all(getattr(model, name).training for name in set().union(*family.reaches.values()))
    assert any((value != before[name]).any() for name, value in weights(model).items())


@only(having("fid"))
def test_early_stopping_counts_evaluations_and_not_epochs(family, photos):
    stopper = EarlyStopping("fd_custom", min_delta=1e9, patience=2)
    callbacks = [stopper, FID(PixelFeatures(), every_n_steps=7, count=8)]
    assert (
        saved_state(fit(family.build(photos), family.data(photos), 100, callbacks=callbacks))[
            "step"
        ]
        == 21
    )


@only(["fastgan"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "bf16-true"}, "'bf16-true' is not supported"),
        ({"precision": "16-true"}, "'16-true' is not supported"),
        ({"accumulate_grad_batches": 4}, "micro_batches=4"),
        ({"gradient_clip_val": 0.5}, "'clip_norm': 0.5"),
    ],
)
def test_trainer_options_that_cannot_apply_lead_to_ours(family, photos, options, message):
    with pytest.raises(InputError, match=message):
        trainer(1, **options).fit(family.build(photos), family.data(photos))
