"""Right results and honest scores, in every family, with no option set."""

import json
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import pl_gans
from pl_gans.callbacks import FID
from pl_gans.cli import main
from pl_gans.errors import InputError
from pl_gans.models import registry
from tests.families import FAMILIES
from tests.support import After, PixelFeatures, fastgan, folder, stop_at, trainer


def flags(section, options):
    return [
        f"--{section}.{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in options.items()
    ]


def trained(family, photos, **reading):
    model, run = family.build(photos), trainer(1, enable_checkpointing=True, limit_val_batches=0)
    run.fit(model, family.data(photos, **reading))
    return model, run.checkpoint_callback.last_model_path


@pytest.mark.parametrize("preset", FAMILIES)
def test_scores_from_the_command_edits_and_exports(preset, photos, capsys):
    family = FAMILIES[preset]
    model, path = trained(family, photos)
    (expected,) = trainer().test(model, family.data(photos), verbose=False)
    capsys.readouterr()
    options = {key: value for key, value in family.source.options.items() if key != "load_size"}
    main(["test", path, f"--data.root={family.root(photos)}", *flags("data", options)])
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, rel=1e-4)
    assert Path("test-1.png").exists()

    # No file name, and no path of the data.
    folder = pl_gans.export(model, "out")
    facts = load_file(folder / "model.safetensors").get("facts_as_json", torch.zeros(0).byte())
    text = (
        bytes(facts.tolist()).decode()
        + (folder / "config.json").read_text()
        + (folder / "README.md").read_text()
    )
    private = [
        str(photos.parent),
        *family.data(photos).training_names(),
        *family.data(photos).facts.get("fonts", []),
    ]
    assert not [name for name in private if len(name) > 3 and name in text]

    # An edit to one filter shows at once.
    before = family.use(model)
    with torch.no_grad():
        for network in model.task.networks():
            for weight in (part for part in network.parameters() if part.ndim > 1):
                weight[-1] += 1
    assert not torch.equal(family.use(model), before)


def test_every_edit_to_one_filter_of_the_average_changes_the_samples():
    model = fastgan(width=8)
    before, weight = model.sample(1, 0), model.averaged_generator.stack.blocks[0][4].weight
    for index in range(3, len(weight), 16):
        weight.data[index] += 1
        before, earlier = model.sample(1, 0), before
        assert not torch.equal(before, earlier)


def test_scoring_takes_the_direction_from_the_model(photos, capsys):
    family = FAMILIES["pix2pix"]
    model, path = trained(family, photos, direction="BtoA")
    right = trainer().validate(model, family.data(photos, direction="BtoA"), verbose=False)
    for source in (path, pl_gans.export(model, "out")):
        assert trainer().validate(pl_gans.load(source), family.data(photos), verbose=False) == right
    with pytest.raises(InputError, match="trained with direction=BtoA"):
        trainer().validate(model, family.data(photos, direction="AtoB"))

    save_file(timm.create_model("test_resnet").state_dict(), "net.safetensors")
    fid = FID("test_resnet", "net.safetensors")
    trainer(callbacks=[fid]).validate(model, family.data(photos), verbose=False)
    capsys.readouterr()
    main(
        [
            "evaluate",
            "out",
            str(family.root(photos)),
            "--extractor=test_resnet",
            "--weights=net.safetensors",
        ]
    )
    printed = json.loads(capsys.readouterr().out)
    assert printed[fid.distance] == pytest.approx(fid.scores[fid.distance], rel=1e-3)
    # Twelve held-out inputs are too few, so the twelve of training join them.
    assert printed["protocol"]["held_out_inputs"] == printed["protocol"]["training_inputs"] == 12


def test_tf32_never_reaches_an_extractor(photos, request):
    class Watching(PixelFeatures):
        def forward(self, images):
            seen.add(
                (
                    torch.backends.cuda.matmul.fp32_precision,
                    torch.backends.cudnn.conv.fp32_precision,
                )
            )
            return super().forward(images)

    seen = set()
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False))
    torch.backends.cuda.matmul.allow_tf32 = True
    trainer(1, callbacks=[FID(Watching(), count=4)]).fit(fastgan(), folder(photos))
    assert seen == {("ieee", "ieee")} and torch.backends.cuda.matmul.allow_tf32


def test_the_share_of_time_for_evaluation_carries_over_resumes(photos, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("pl_gans.callbacks.fid.monotonic", lambda: clock[0])

    class Slow(PixelFeatures):
        def forward(self, images):
            clock[0] += 1
            return super().forward(images)

    for stop in range(2, 12, 2):  # No job alone is long enough to afford an evaluation.
        tick = After(lambda *_: clock.__setitem__(0, clock[0] + 10))
        preempt = After(lambda run, _, stop=stop: 1 / (run.global_step - stop))
        callbacks = [tick, FID(Slow(), every_n_steps=1, count=8, time_share=0.06), preempt]
        with pytest.raises(ZeroDivisionError):
            trainer(99, enable_checkpointing=True, callbacks=callbacks).fit(
                fastgan(), folder(photos), ckpt_path="last"
            )
    assert Path("runs/fastgan-1/evaluations.jsonl").read_text()


@pytest.mark.parametrize("preset", FAMILIES)
def test_a_presets_stages_and_schedules_fit_a_short_run(preset, photos):
    family, rates = FAMILIES[preset], []
    stated = registry.read_preset(preset.partition("+")[0])["model"].get("init_args", {})
    options = {
        key: value
        for key, value in family.tiny(photos).items()
        if not key.endswith("_steps") or "critic" in key
    }
    model = family.kind(
        **options | {key: stated[key] for key in stated if key.endswith("pretraining_steps")}
    )
    model.train_batch = lambda _: rates.append(
        [item.param_groups[0]["lr"] for item in run.optimizers]
    )
    run = trainer(24, limit_val_batches=0)
    run.fit(model, family.data(photos))
    assert all(step < 24 for step in model.stages().values())
    for index, updater in enumerate(model.optimizer_set.updaters.values()):
        if (schedule := updater.recipe.schedule) and not schedule.period:
            assert 0 < rates[-1][index] < 0.99 * rates[0][index]


@pytest.mark.parametrize(("preset", "second"), [("srgan", 1_000_000), ("csd", 300_000)])
def test_at_the_presets_length_a_stage_begins_where_the_papers_does(preset, second, photos):
    family, limit = FAMILIES[preset], registry.read_preset(preset)["trainer"]["max_steps"]
    model = family.build(photos, pretraining_steps=None)
    trainer(limit, callbacks=[stop_at(1)], limit_val_batches=0).fit(model, family.data(photos))
    assert list(model.stages().values()) == [second]


def test_with_a_limit_on_time_alone_the_stages_out_of_reach_are_named(photos, capsys):
    family = FAMILIES["srgan"]
    run = trainer(max_time={"hours": 1}, callbacks=[stop_at(1)], limit_val_batches=0)
    run.fit(family.build(photos, pretraining_steps=None), family.data(photos))
    assert "the GAN at step 1,000,000" in capsys.readouterr().err


def test_freezing_a_discriminator_that_was_never_trained_is_refused(photos):
    with pytest.raises(InputError, match="never trained"):
        trainer(1).fit(fastgan(freeze_discriminator=1), folder(photos))
