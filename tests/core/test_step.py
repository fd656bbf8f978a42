"""The core's step against hand-written PyTorch loops."""

import copy
import csv
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import pl_gans
from pl_gans.core.schedules import Schedule
from pl_gans.errors import DivergenceError, InputError
from pl_gans.randomness import seeded
from tests.support import (
    After,
    ToyGAN,
    assert_identical,
    fastgan,
    folder,
    loader,
    toy_batches,
    trainer,
    weights,
)


def adam(parameters):
    return torch.optim.Adam(parameters, 0.01, (0.5, 0.999), fused=True)


def by_hand(model, batches, optimizer=adam, before_step=None, critic_steps=1, together=False):
    """Trains `model`'s networks in place. `together` takes both gradients before either step."""
    generator, critic = model.generator, model.discriminator
    optimizers = {
        "generator": optimizer(generator.parameters()),
        "discriminator": optimizer(critic.parameters()),
    }
    updates = 0

    def apply(name, step):
        if before_step:
            before_step(name, optimizers[name], step)
        optimizers[name].step()
        optimizers[name].zero_grad()

    for step, batch in enumerate(batches):
        fake = generator(batch["latent"])
        (
            F.softplus(-critic(batch["real"])).mean() + F.softplus(critic(fake.detach())).mean()
        ).backward()
        if not together:
            apply("discriminator", step)
        if (step + 1) % critic_steps == 0:
            F.softplus(-critic(fake)).mean().backward(inputs=list(generator.parameters()))
            apply("generator", step)
            updates += 1
            for mean, weight in zip(model.averaged_generator.parameters(), generator.parameters()):
                mean.lerp_(weight.detach(), 1 - min(0.9, updates / (updates + 9)))
        if together:
            apply("discriminator", step)
    return weights(model)


def fitted(model, batches, **options):
    trainer(len(batches), **options).fit(model, loader(batches))
    return weights(model)


def both(**settings):
    return {"generator": settings, "discriminator": settings}


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.01)


@pytest.mark.parametrize("critic_steps", [1, 3])
def test_steps_equal_a_hand_written_loop_bit_for_bit(critic_steps):
    batches = toy_batches(100)
    assert_identical(
        fitted(ToyGAN(seed=0, critic_steps=critic_steps), batches),
        by_hand(ToyGAN(seed=0), batches, critic_steps=critic_steps),
    )


@pytest.mark.parametrize("parts", [2, 3])
def test_micro_batches_equal_one_batch_with_deferred_steps(parts):
    batches = toy_batches(5)
    model = ToyGAN(seed=0, micro_batches=parts, optimization=both(optimizer="SGD"))
    expected = by_hand(ToyGAN(seed=0), batches, sgd, together=True)
    torch.testing.assert_close(fitted(model, batches), expected, atol=1e-7, rtol=0)


def test_micro_batches_log_the_whole_batchs_loss():
    logged = []
    for parts in (1, 3):
        run = trainer(1)
        run.fit(ToyGAN(seed=0, micro_batches=parts), loader(toy_batches(1)))
        logged.append(run.callback_metrics["loss/discriminator/real"].item())
    assert logged[0] == pytest.approx(logged[1])


def test_a_term_minimized_twice_is_logged_as_its_sum():
    class Twice(ToyGAN):
        def train_batch(self, batch):
            with self.updating("generator") as minimize:
                for value in (2, 3):
                    minimize(term=self.generator(batch["latent"]).sum() * 0 + value)

    run = trainer(2)
    run.fit(Twice(), loader(toy_batches(2)))
    assert run.callback_metrics["loss/generator/term"] == 5


@pytest.mark.slow
def test_networks_compiled_whole_equal_eager_under_a_penalty():
    batches, model = toy_batches(4), ToyGAN(seed=0, penalty=True, compiled=True)
    torch._dynamo.utils.counters.clear()
    torch.testing.assert_close(
        fitted(model, batches), fitted(ToyGAN(seed=0, penalty=True), batches)
    )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert model.state_dict().keys() == ToyGAN().state_dict().keys()


def clip_globally(name, optimizer, step):
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.05)


def clip_each(name, optimizer, step):
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad *= 0.05 / max(parameter.grad.norm(), 0.05)


def add_noise(name, optimizer, step):
    with seeded(0, f"{name} noise", step):
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.grad += 0.3 * torch.randn_like(parameter)


def decay(name, optimizer, step):
    optimizer.param_groups[0]["lr"] = 0.01 * [1, 1, 1, 0.75, 0.5, 0.25][step]


@pytest.mark.parametrize(
    ("settings", "before_step"),
    [
        ({"clip_norm": 0.05}, clip_globally),
        ({"clip_tensor_norm": 0.05}, clip_each),
        ({"gradient_noise": 0.3}, add_noise),
        ({"schedule": {"kind": "linear", "start": 2, "end": 6}}, decay),
    ],
)
def test_optimizer_options(settings, before_step):
    batches = toy_batches(6)
    actual = fitted(ToyGAN(seed=0, optimization=both(optimizer="SGD", **settings)), batches)
    torch.testing.assert_close(
        actual, by_hand(ToyGAN(seed=0), batches, sgd, before_step), atol=1e-7, rtol=0
    )
    assert not torch.allclose(
        actual["generator.2.bias"], by_hand(ToyGAN(seed=0), batches, sgd)["generator.2.bias"]
    )


@given(st.integers(1, 30), st.floats(0, 1), st.lists(st.integers(1, 30), min_size=1, unique=True))
def test_schedules_agree_with_torch(end, final, milestones):
    from torch.optim import lr_scheduler

    cases = {
        Schedule("cosine", end=end, final=final): (lr_scheduler.CosineAnnealingLR, end, final),
        Schedule("linear", end=end, final=final): (lr_scheduler.LinearLR, 1.0, final, end),
        Schedule("steps", milestones=tuple(milestones)): (lr_scheduler.MultiStepLR, milestones),
        Schedule(warmup=end): (lr_scheduler.LinearLR, 1 / end, 1.0, end - 1),
    }
    for schedule, (kind, *arguments) in cases.items():
        optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
        scheduler = kind(optimizer, *arguments)
        for step in range(end + 1):
            assert schedule(step) == pytest.approx(scheduler.get_last_lr()[0], abs=1e-9)
            optimizer.step()
            scheduler.step()


@pytest.mark.parametrize(
    ("optimization", "message"),
    [
        ({"critic": {}}, "'discriminator', 'generator'"),
        ({"generator": 3}, "must be a mapping"),
        ({"generator": {"rate": 1}}, "no setting rate"),
        ({"generator": {"optimizer": "os.system"}}, "not an optimizer"),
        ({"generator": {"schedule": {"kind": "linear"}}}, "`end`"),
        ({"generator": {"schedule": {"until": 3}}}, "until"),
        ({"generator": {"clip_norm": 0}}, "clip_norm"),
        ({"generator": {"lr": "fast"}}, "lr"),
        ({"generator": {"betas": 0.5}}, "generator"),
        ({"generator": {"betas": (2, 0.5)}}, "beta"),
    ],
)
def test_bad_settings_are_named(optimization, message):
    with pytest.raises(InputError, match=message):
        fitted(ToyGAN(optimization=optimization), toy_batches(1))


def test_other_networks_are_frozen_during_the_forward_pass_and_restored():
    model, flags = ToyGAN(), []
    model.discriminator[0].bias.requires_grad = False
    model.discriminator.register_forward_pre_hook(
        lambda net, _: flags.append(net[0].weight.requires_grad)
    )
    fitted(model, toy_batches(2))
    assert flags == [True, True, False] * 2
    assert (
        model.discriminator[0].weight.requires_grad
        and not model.discriminator[0].bias.requires_grad
    )


def test_an_auxiliary_network_gets_only_the_loss_routed_to_it():
    class Routed(pl_gans.GANModule):
        def __init__(self):
            super().__init__()
            self.generator, self.classifier = (nn.Linear(1, 1, bias=False) for _ in range(2))
            for name, value in (("generator", 2), ("classifier", 3)):
                nn.init.constant_(getattr(self, name).weight, value)
                self.add_optimizer(name, getattr(self, name), optimizer="SGD", lr=0.1)

        def train_batch(self, batch):
            with self.updating("generator", "classifier") as minimize:
                made = self.generator(batch["image"])
                with self.frozen(self.classifier):
                    judged = self.classifier(made)
                minimize(True, fooling=judged.sum())
                minimize(shared=10 * self.classifier(made).sum())

    result = fitted(Routed(), [torch.ones(1, 1)])
    assert result["generator.weight"].item() == pytest.approx(2 - 0.1 * (3 + 30))
    assert result["classifier.weight"].item() == pytest.approx(3 - 0.1 * 20)


def test_one_clock_drives_losses_and_learning_rates():
    logger = CSVLogger(".")
    optimization = {"generator": {"schedule": {"kind": "steps", "milestones": [3]}}}
    run = trainer(7, logger=logger, log_every_n_steps=2, callbacks=[LearningRateMonitor("step")])
    steps = []
    run.callbacks.append(After(lambda run, _: steps.append(run.global_step)))
    run.fit(ToyGAN(critic_steps=2, optimization=optimization), loader(toy_batches(3)))
    assert steps == list(range(1, 8))
    with open(f"{logger.log_dir}/metrics.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in rows if row["loss/generator/adversarial"]] == [
        "2",
        "4",
        "6",
        "7",
    ]
    (rate,) = (key for key in rows[0] if key.startswith("lr-") and key.endswith("/generator"))
    assert [float(row[rate]) for row in rows if row[rate]] == pytest.approx([0.01, 0.001, 0.001])


def float16(scale):
    return {"plugins": [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", scale))]}


@pytest.mark.parametrize("micro_batches", [1, 2])
@pytest.mark.parametrize("optimizer", [{"optimizer": "SGD"}, {"optimizer": "SGD", "fused": True}])
def test_an_overflow_in_one_network_leaves_the_others_update_alone(micro_batches, optimizer):
    batches = toy_batches(1)
    model = ToyGAN(seed=0, micro_batches=micro_batches, optimization=both(**optimizer))
    before = weights(model)
    model.discriminator[0].weight.register_hook(lambda gradient: gradient * math.inf)
    run = trainer(1, **float16(1024))
    run.fit(model, loader(batches))
    expected = by_hand(ToyGAN(seed=0), batches, sgd, together=True)
    for name, value in weights(model).items():
        if name.startswith("discriminator"):
            assert_identical(value, before[name])
        elif name.startswith("generator"):
            torch.testing.assert_close(
                value - before[name], expected[name] - before[name], atol=3e-6, rtol=0.02
            )
    assert run.precision_plugin.scaler.get_scale() == 512
    assert (
        run.callback_metrics["skipped/discriminator"],
        run.callback_metrics["skipped/generator"],
    ) == (1, 0)


def test_float16_clips_unscaled_gradients():
    model = ToyGAN(seed=0, penalty=True, optimization=both(optimizer="SGD", lr=1.0, clip_norm=0.01))
    before = nn.utils.parameters_to_vector(model.discriminator.parameters())
    fitted(model, toy_batches(1), **float16(1024))
    moved = nn.utils.parameters_to_vector(model.discriminator.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("optimizer", ["Adam", "RMSprop"])
def test_a_bad_batch_is_skipped_and_counted_while_the_schedule_goes_on(optimizer):
    batches = toy_batches(3)
    spoiled = {key: value * math.nan for key, value in batches[1].items()}
    model, clean = (ToyGAN(seed=0, optimization=both(optimizer=optimizer)) for _ in range(2))
    run = trainer(3)
    run.fit(model, loader([batches[0], spoiled, batches[2]]))
    fitted(clean, batches[::2])
    assert_identical(weights(model.generator), weights(clean.generator))
    assert_identical(weights(model.discriminator), weights(clean.discriminator))
    assert run.global_step == 3 and run.callback_metrics["skipped/generator"] == 1

    schedule = {"kind": "linear", "end": 4}
    run = trainer(3)
    run.fit(
        ToyGAN(optimization=both(optimizer=optimizer, schedule=schedule)), loader([spoiled] * 3)
    )
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.0025)


def test_a_bad_batch_never_reaches_the_running_statistics():
    images = torch.rand(3, 4, 3, 32, 32)
    images[1, 0, 0, 16, 16] = math.nan
    model, run = fastgan(augment="ada"), trainer(3)
    run.fit(model, loader(list(images)))
    assert run.callback_metrics["skipped/discriminator"] == 1
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


def test_a_long_streak_stops_the_run_and_names_the_term():
    batches = toy_batches(100)
    for batch in batches[5:]:
        batch["real"] *= math.nan
    with pytest.raises(DivergenceError, match="because loss/discriminator/real was not finite"):
        fitted(ToyGAN(), batches)


@pytest.mark.parametrize("augment", ["ada", ["color", "translation", "cutout"]])
def test_an_ordinary_step_reads_nothing_back_from_the_device(photos, augment):
    reads = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if any(name in str(function) for name in ("_local_scalar_dense", "nonzero", "equal")):
                reads.append(run.global_step)
            return function(*arguments, **options or {})

    optimization = both(clip_norm=1, clip_tensor_norm=1, gradient_noise=0.1)
    model, run = fastgan(augment=augment, penalty="wgan-gp", optimization=optimization), trainer(5)
    with Watch():
        run.fit(model, folder(photos))
    assert not {2, 3, 4} & set(reads)


def test_steps_leave_the_callers_random_stream_alone(photos):
    model, state = fastgan(), torch.get_rng_state()
    trainer(2).fit(model, folder(photos))
    assert_identical(torch.get_rng_state(), state)


def test_the_seed_fixes_a_run_and_defaults_to_torchs(photos):
    def run(torch_seed, seed):
        torch.manual_seed(torch_seed)
        model = fastgan(seed=seed)
        trainer(2).fit(model, folder(photos))
        return copy.deepcopy(model.generator.large_head.weight)

    assert torch.equal(run(1, None), run(1, None)) and torch.equal(run(1, 5), run(2, 5))
    assert not torch.equal(run(1, None), run(2, None))
