"""Replayed steps against eager ones, on a stand-in for CUDA graphs. `test_gpu.py` has real ones."""

import pytest
import torch
from torch import nn

from pl_gans.errors import DivergenceError, InputError
from tests.devices.graphs import simulated_graphs
from tests.families import FAMILIES
from tests.support import (
    After,
    ToyGAN,
    assert_identical,
    fastgan,
    folder,
    loader,
    replayed_and_eager,
    toy_batches,
    trainer,
    weights,
)


@pytest.fixture(autouse=True)
def graphs():
    with simulated_graphs():
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_replayed_run_equals_an_eager_one(name, photos):
    (count, replayed), (_, eager) = replayed_and_eager(FAMILIES[name], photos)
    assert bool(count) == ("graphs" not in FAMILIES[name].lacks)
    assert_identical(replayed, eager)


def compare(kind, batches, callbacks=(), **options):
    """The number of replayed steps, in a run that must equal an eager one."""
    models = [kind(seed=0, compiled=choice, **options) for choice in ("cuda-graph", False)]
    for model in models:
        trainer(len(batches), callbacks=list(callbacks)).fit(model, loader(batches))
    assert_identical(*map(weights, models))
    return models[0].replayed_steps


def test_each_kind_of_step_and_of_batch_gets_its_own_graph():
    assert compare(ToyGAN, toy_batches(12), critic_steps=3) == 12 - 2 * 2
    assert compare(ToyGAN, toy_batches(5) + toy_batches(5, size=3)) == 10 - 2 * 2
    assert compare(ToyGAN, toy_batches(5), micro_batches=3) == 5 - 2


def test_a_graph_follows_the_schedule_and_what_a_callback_sets():
    def change(run, module):
        if run.global_step == 4:
            module.penalty = True
        if run.global_step == 8:
            run.optimizers[0].param_groups[0]["betas"] = 0.1, 0.9

    falling = {"generator": {"schedule": {"kind": "linear", "end": 12}}}
    assert compare(ToyGAN, toy_batches(12), [After(change)], optimization=falling) == 12 - 3 * 2


def test_a_step_that_reads_its_number_stays_eager_and_says_so(capsys):
    class Fading(ToyGAN):
        def train_batch(self, batch):
            super().train_batch(batch | {"real": batch["real"] / (1 + self.global_step)})

    assert compare(Fading, toy_batches(5)) == 0
    assert "".join(capsys.readouterr()).count("reads global_step") == 1


def test_replayed_updates_that_are_not_finite_are_skipped_and_stop_the_run():
    batches = toy_batches(60)
    for batch in batches[5:]:
        batch["real"][0] = torch.nan
    with pytest.raises(DivergenceError, match="loss/discriminator/real"):
        trainer(60).fit(model := ToyGAN(compiled="cuda-graph"), loader(batches))
    assert model.replayed_steps > 30 and all(part.isfinite().all() for part in model.parameters())


@pytest.mark.parametrize("own", ["nothing", "callback", "network", "hook", "method"])
def test_by_default_no_graph_skips_the_users_code(own, photos, capsys):
    critic = nn.Conv2d(3, 1, 4) if own == "network" else None
    model = fastgan(discriminator=critic)
    if own == "hook":
        model.generator.register_forward_hook(lambda *_: None)
    if own == "method":
        model.extra_losses = lambda *_: {}
    callbacks = [After(lambda *_: None)] if own == "callback" else []
    trainer(4, callbacks=callbacks).fit(model, folder(photos))
    assert model.replayed_steps == (2 if own == "nothing" else 0)
    assert ("not replayed" in "".join(capsys.readouterr())) == (own != "nothing")


def test_a_graph_that_cannot_be_had_is_refused_by_name():
    model = ToyGAN(compiled="cuda-graph", optimization={"generator": {"optimizer": "SGD"}})
    with pytest.raises(InputError, match="not fused"):
        trainer(1).fit(model, loader(toy_batches(1)))
