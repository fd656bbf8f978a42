"""Users' own networks, losses and classes, with every family and with the callbacks."""

import copy
import json
import logging
import warnings
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn

import pl_gans
from pl_gans.callbacks import FID, SampleGrid
from pl_gans.cli import main
from pl_gans.data import read_image
from pl_gans.errors import InputError
from pl_gans.models import registry
from pl_gans.transforms import to_float, to_uint8
from tests.drawn import pictures
from tests.families import FAMILIES
from tests.own_parts import Critic, Dreamer, EdgePix2Pix, Ordinary, Painter, TinyGAN
from tests.support import (
    PixelFeatures,
    assert_identical,
    assert_within_a_level,
    fastgan,
    folder,
    trainer,
    weights,
)

OWN = {
    "fastgan": lambda: (Dreamer(), Critic()),
    "projected-gan": lambda: (Dreamer(), None),
    "dcgan": lambda: (Dreamer(), Critic()),
    "stylegan2": lambda: (Dreamer(), Critic()),
    "pix2pix": lambda: (Painter(), Critic(6)),
    "cyclegan": lambda: (Painter(), Critic()),
    "stargan": lambda: (Painter(), Critic(labels=3)),
    "srgan": lambda: (Painter(scale=4), Critic()),
    "real-esrgan": lambda: (Painter(scale=4), Critic()),
    "csd": lambda: (Painter(scale=4), None),
    "singan": lambda: (Painter(), Critic()),
    "attngan": lambda: (Dreamer(108), Critic()),
    "dmfont": lambda: (None, Critic(1)),
    "lffont": lambda: (None, Critic(1)),
    "mxfont": lambda: (None, Critic(1)),
}


def own_networks(preset, *roles):
    networks = dict(zip(("generator", "discriminator"), OWN[preset]()))
    return {role: networks[role] for role in roles or networks if networks[role]}


CASES = [
    (preset, roles)
    for preset in OWN
    for roles in (("generator",), ("discriminator",))
    if own_networks(preset, *roles)
]


@pytest.mark.parametrize(("preset", "roles"), [*CASES, ("fastgan", ()), ("pix2pix", ())], ids=str)
def test_own_networks_train_and_come_back(preset, roles, photos):
    family, networks = FAMILIES[preset], own_networks(preset, *roles)
    model, run = family.build(photos, **networks), trainer(2, enable_checkpointing=True)
    before = {}
    model.on_train_epoch_start = lambda: before.update(weights(model))
    run.fit(model, family.data(photos))
    moved = {
        name.split(".")[0] for name, part in weights(model).items() if (part != before[name]).any()
    }
    assert moved >= networks.keys()
    for network in networks.values():
        assert not (network._forward_pre_hooks or network._forward_hooks)

    path = run.checkpoint_callback.last_model_path
    with pytest.raises(InputError, match="of your own"):
        pl_gans.load(path)
    assert_identical(
        family.use(pl_gans.load(path, **own_networks(preset, *roles))), family.use(model)
    )
    generator = own_networks(preset, "generator") if "generator" in networks else {}
    assert_identical(
        family.use(pl_gans.load(pl_gans.export(model, "out"), **generator)), family.use(model)
    )


@pytest.mark.parametrize(("preset", "roles"), CASES, ids=str)
def test_a_network_that_does_not_fit_is_refused_before_step_one(preset, roles, photos):
    family, run = FAMILIES[preset], trainer(1)
    with pytest.raises(InputError, match=roles[0]):
        run.fit(family.build(photos, **{roles[0]: Painter(7, 5)}), family.data(photos))
    assert run.global_step == 0


@pytest.mark.parametrize("preset", FAMILIES)
def test_extra_losses_join_the_one_update_and_replacing_a_network_is_refused(preset, photos):
    family, asked = FAMILIES[preset], set()

    class Extended(family.kind):
        def extra_losses(self, optimizer, batch, outputs):
            asked.add(optimizer)
            made = outputs["fake"] if "fake" in outputs else outputs["text"]
            assert made.requires_grad == (optimizer != "discriminator")
            return {"mine": made.detach().mean() * 0 + 1}

    plain, extended = (kind(**family.tiny(photos)) for kind in (family.kind, Extended))
    runs = trainer(2), trainer(2)
    for run, model in zip(runs, (plain, extended)):
        run.fit(model, family.data(photos))
    assert_identical(weights(extended), weights(plain))
    assert asked == {term.split("/")[0] for term in family.reaches}
    assert all(runs[1].callback_metrics[f"loss/{name}/mine"] >= 1 for name in asked)
    with pytest.raises(InputError, match="cannot be replaced"):
        setattr(plain, min(next(iter(family.reaches.values()))), nn.Linear(1, 1))


def test_a_subclass_trains_from_the_command_and_never_becomes_its_parent(photos, capsys):
    name, data = "tests.own_parts.EdgePix2Pix", FAMILIES["pix2pix"].root(photos)
    flags = [
        "--model.width=2",
        "--model.edge_weight=3",
        "--model.lpips=false",
        "--data.image_size=32",
    ]
    main(
        [
            "fit",
            "--preset=pix2pix",
            f"--model={name}",
            f"--data.root={data}",
            "--trainer.max_steps=2",
            *flags,
        ]
    )
    main(["fit", "--name=pix2pix-1", "--resume", "--trainer.max_steps=3"])
    main(["export", "runs/pix2pix-1", f"--class={name}", "--out=out", "--no-onnx"])
    for source in ("runs/pix2pix-1", "out"):
        with pytest.raises(InputError, match=f"--class {name}"):
            pl_gans.load(source)
        model = pl_gans.load(source, cls=EdgePix2Pix)
        assert type(model) is EdgePix2Pix and model.edge_weight == 3
    main(["generate", "out", "--class", name, "--input", str(photos / "00000.png")])
    assert_identical(read_image("samples/00000.png"), model.translate(photos / "00000.png")[0])


def test_a_module_that_names_a_task_gets_grids_scores_exports_and_commands(photos):
    model, callbacks = TinyGAN(seed=0), [SampleGrid(), FID(PixelFeatures(), count=8)]
    run = trainer(2, enable_checkpointing=True, callbacks=callbacks)
    run.fit(model, folder(photos))
    names = {path.name for path in Path("runs/tiny-1").iterdir()}
    assert names >= {
        "samples",
        "real.png",
        "first-batch.png",
        "time-lapse.gif",
        "evaluations.jsonl",
        "best.ckpt",
    }
    pl_gans.export(model, "out")
    main(["generate", "--count", "1", "--seed=4", "out", "--class=tests.own_parts.TinyGAN"])
    assert_identical(read_image("samples/seed4-00000.png"), model.sample(1, seed=4)[0])


def test_a_package_joins_the_registry_by_an_entry_point(photos, monkeypatch):
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("site/mine-1.dist-info/entry_points.txt").write_text(
        "[pl_gans.families]\ntiny = my_gans:Mine\n"
    )
    Path("site/my_gans/presets").mkdir(parents=True)
    Path("site/my_gans/__init__.py").write_text(
        "from tests.own_parts import TinyGAN\nclass Mine(TinyGAN): pass\n"
    )
    data = {"class_path": "pl_gans.ImageFolderDataModule", "init_args": {"image_size": 32}}
    Path("site/my_gans/presets/mine.yaml").write_text(
        json.dumps({"model": {"class_path": "my_gans.Mine"}, "data": data})
    )
    monkeypatch.syspath_prepend("site")
    assert "mine" in registry.presets()
    main(["fit", "--preset=mine", f"--data.root={photos}", "--trainer.max_steps=1"])
    assert type(pl_gans.load("runs/tiny-1")).__name__ == "Mine"


def test_the_callbacks_serve_an_ordinary_module_and_change_nothing(photos):
    watched = copy.deepcopy(alone := Ordinary())
    callbacks = [SampleGrid(2), FID(PixelFeatures(), every_n_steps=2, count=40)]
    for model, given in ((alone, []), (watched, callbacks)):
        torch.manual_seed(1)
        (run := trainer(max_epochs=1, callbacks=given)).fit(model, folder(photos))
    assert_identical(watched.state_dict(), alone.state_dict())
    assert sorted(path.stem for path in Path("samples").iterdir()) == [
        "step-0000002",
        "step-0000003",
    ]
    assert run.callback_metrics["fd_custom"] > 0


@pytest.mark.parametrize("preset", ["pix2pix", "cyclegan"])
def test_translators_take_any_channels_and_give_floats_for_floats(preset, photos):
    model = FAMILIES[preset].build(photos, input_channels=5, channels=2)
    images = pictures(2, 33, 50, 5)
    floats = model.translate(to_float(images))
    assert floats.dtype == torch.float32 and floats.shape == (2, 2, 33, 50)
    assert_within_a_level(to_uint8(floats), model.translate(images))


def test_a_built_in_family_has_at_most_two_ancestors_of_ours():
    for name in registry.built_in():
        kind = registry.family_class(name)
        assert kind.family == name
        assert sum(item.__module__.startswith("pl_gans") for item in kind.__mro__[1:]) <= 2


def test_a_fit_leaves_the_process_and_the_users_objects_as_they_were(photos):
    def settings():
        levels = {
            name: logging.getLogger(name).level for name in ("torch.onnx", "lightning.pytorch")
        }
        return (
            list(warnings.filters),
            levels,
            torch.backends.cudnn.allow_tf32,
            torch.get_num_threads(),
        )

    trainer(1).fit(fastgan(), folder(photos))  # Imports may add filters of their own.
    stopper = EarlyStopping("fd_custom")
    run = trainer(2, callbacks=[stopper, FID(PixelFeatures(), count=8)])
    before, attributes = settings(), set(vars(stopper))
    run.fit(fastgan(), folder(photos))
    assert (
        settings() == before
        and vars(stopper).keys() - attributes <= {"log", "log_dict"}
        and stopper in run.callbacks
    )
