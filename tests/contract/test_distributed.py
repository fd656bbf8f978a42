"""What every family promises on two ranks."""

import copy
import inspect
import socket
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy
from torch import nn

import pl_gans
from pl_gans.callbacks import FID
from pl_gans.core.guest import check_trainer
from pl_gans.errors import InputError
from tests.families import FAMILIES
from tests.support import (
    PixelFeatures,
    ToyGAN,
    assert_identical,
    fastgan,
    finish,
    folder,
    loader,
    saved_state,
    start,
    toy_batches,
    trainer,
    weights,
)


def witnessed(name):
    return [torch.load(f"{name}-{rank}.pt") for rank in (0, 1)]


def check_launch():
    first, second = witnessed("launch")
    assert first["step"] == second["step"] == 3
    assert_identical(first["weights"], second["weights"])
    for kind in ("latents", "images"):
        assert not any(map(torch.equal, first[kind], second[kind])) and len(first[kind]) == 3
    model = pl_gans.load(first["last"])
    sizes = [
        sum(part.numel() for part in net.parameters())
        for net in (model.discriminator, model.generator)
    ]
    assert [count for count in first["sent"] if count > 2] == sizes * 3
    assert first["writes"] and not second["writes"]
    assert len(list(Path("runs").iterdir())) == 1
    assert_identical(torch.load("parent.pt"), model.sample(2, seed=0))
    assert model.state_dict().keys() == fastgan(penalty="wgan-gp").state_dict().keys()


@pytest.mark.parametrize(
    "strategy",
    [
        "ddp_notebook",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("auto", "ddp", "ddp_spawn")),
    ],
)
def test_ranks_differ_in_draws_and_agree_in_weights(photos, strategy):
    finish(start("-m", "tests.ranks", "launch", photos, strategy))
    check_launch()


@pytest.mark.slow
def test_two_nodes_under_torchrun(photos):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cluster = [
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    program = ["-m", "tests.ranks", "launch", photos, "ddp", 2]
    nodes = [
        start("-m", "torch.distributed.run", *cluster, f"--node-rank={node}", *program)
        for node in (0, 1)
    ]
    for node in nodes:
        finish(node)
    check_launch()


@pytest.mark.slow
@pytest.mark.parametrize("names", [" ".join([*FAMILIES][first::7]) for first in range(7)])
def test_resume_is_exact_on_two_ranks(photos, names, subtests):
    """Several presets share one start of the ranks, which takes as long as their fits."""
    finish(start("-m", "tests.ranks", "resume", photos, *names.split()), timeout=1200)
    for name in names.split():
        with subtests.test(name):
            check_resume(photos, name)


def check_resume(photos, name):
    straight, other = witnessed(f"{name}-straight")
    assert_identical(straight["weights"], other["weights"])
    for key in straight["state"]:
        if key.startswith(("augment", "averaged")):
            assert_identical(straight["state"][key], other["state"][key])
    for label in ("boundary", "middle"):
        resumed = witnessed(f"{name}-{label}")[0]
        assert_identical(saved_state(resumed["last"]), saved_state(straight["last"]))

    family, alone = FAMILIES[name], FID(PixelFeatures(), count=20, batch_size=7)
    if "fid" not in family.lacks:
        model = pl_gans.load(straight["last"])
        trainer(callbacks=[alone]).validate(model, family.data(photos), verbose=False)
        for rank in witnessed(f"{name}-middle"):
            scores = {key: rank["metrics"][key].item() for key in alone.scores}
            assert scores == pytest.approx(alone.scores, rel=1e-4)

    run = trainer(10)
    with pytest.warns(UserWarning, match="devices 2 -> 1.*no longer an exact"):
        run.fit(family.build(photos), family.data(photos), ckpt_path=straight["last"])
    assert run.global_step == 10


@pytest.mark.slow
def test_two_halves_equal_a_whole_batch_and_odd_cases_do_not_hang():
    finish(start("-m", "tests.ranks", "mechanics"))
    whole = ToyGAN(seed=0, penalty=True)
    trainer(6).fit(whole, loader(toy_batches(6)))
    torch.testing.assert_close(witnessed("halves")[1]["weights"], weights(whole), atol=1e-6, rtol=0)

    first, second = witnessed("spoiled")
    assert_identical(first["weights"], second["weights"])
    assert (
        first["metrics"]["skipped/discriminator"] == second["metrics"]["skipped/discriminator"] == 1
    )

    # One all-reduce for each of two updates. A slow machine votes on stopping in more steps.
    each_step = np.diff(witnessed("counted")[0]["collectives"])
    assert each_step.min() == 2 and each_step.max() <= 3

    for count in (1, 3, 5):
        assert [rank["step"] for rank in witnessed(f"set-{count}")] == [2, 2]
    # Both ranks read one decoded copy of each set.
    assert len(list(Path("cache").rglob("*.plcache"))) == 3


def test_strategies_that_cannot_work_are_refused_by_name(photos):
    with pytest.raises(InputError, match="static_graph"):
        trainer(1, strategy=DDPStrategy(static_graph=True)).fit(fastgan(), folder(photos))
    sharded = trainer(1)
    sharded._accelerator_connector.strategy = FSDPStrategy()
    with pytest.raises(InputError, match="FSDPStrategy is not supported"):
        check_trainer(sharded)


@pytest.mark.parametrize("name", FAMILIES)
def test_sync_batchnorm_finds_the_same_layers_at_the_start_and_on_resume(photos, name):
    family, found = FAMILIES[name], []

    class Converting(L.Callback):
        """Looks where Lightning converts: after `setup`, and before the module moves."""

        def on_fit_start(self, run, model):
            assert self.layers == [name for name, _ in model.named_modules()]

    for path in (None, "last"):
        model, callback = family.build(photos), Converting()

        def convert(model=model, callback=callback):
            callback.layers = [name for name, _ in model.named_modules()]
            twin = nn.SyncBatchNorm.convert_sync_batchnorm(
                copy.deepcopy(nn.ModuleDict(dict(model.named_children())))
            )
            swapped = {
                name for name, layer in twin.named_modules() if isinstance(layer, nn.SyncBatchNorm)
            }
            # A layer that takes more than its input would break.
            assert all(
                len(inspect.signature(model.get_submodule(name).forward).parameters) == 1
                for name in swapped
            )
            found.append(swapped)

        model.configure_model = convert
        run = trainer(1, enable_checkpointing=True, callbacks=[callback], limit_val_batches=0)
        run.fit(model, family.data(photos), ckpt_path=path)
    assert found[0] == found[1]
