"""The checks that need CUDA. `make test-gpu` runs them, and then the benchmarks."""

import pytest
import torch

import pl_gans
from pl_gans import transforms
from pl_gans.callbacks import FID, SampleGrid
from tests.families import FAMILIES
from tests.support import (
    After,
    PixelFeatures,
    assert_identical,
    fastgan,
    finish,
    folder,
    start,
    trainer,
    weights,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", FAMILIES)
def test_trains_evaluates_resumes_and_opens_on_a_cpu(name, precision, photos):
    family = FAMILIES[name]

    def fit(steps, resume=None):
        scores = [] if "fid" in family.lacks else [FID(PixelFeatures(), every_n_steps=10, count=16)]
        callbacks = [SampleGrid(10), *scores]
        model = family.build(photos, width=8, **{"steps_per_level": 12} if name == "singan" else {})
        run = trainer(
            steps,
            accelerator="cuda",
            precision=precision,
            enable_checkpointing=True,
            callbacks=callbacks,
        )
        run.fit(model, family.data(photos), ckpt_path=resume)
        return model, run

    model, run = fit(40, fit(20)[1].checkpoint_callback.last_model_path)
    assert run.global_step == 40 and all(
        value.isfinite() for value in run.callback_metrics.values()
    )
    assert max(run.callback_metrics[key] for key in run.callback_metrics if "skipped" in key) <= (
        16 if precision == "16-mixed" else 0
    )
    on_cpu = family.use(pl_gans.load(run.checkpoint_callback.last_model_path))
    assert (family.use(model.cuda()).float() - on_cpu).abs().mean() < 1


@pytest.mark.parametrize("name", FAMILIES)
def test_a_step_never_waits_for_the_device(name, photos):
    model = FAMILIES[name].build(photos)
    step = model.training_step

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error" if model.global_step > 2 else "default")
        try:
            step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    model.training_step = watched
    stop = After(lambda run, _: setattr(run, "should_stop", run.global_step == 8))
    run = trainer(100, accelerator="cuda", callbacks=[stop])
    run.fit(model, FAMILIES[name].data(photos))
    assert run.global_step == 8


def test_compiled_equals_eager(photos):
    results = []
    plain = {name: {"optimizer": "SGD", "lr": 0.01} for name in ("generator", "discriminator")}
    for compiled in (False, True):
        model = fastgan(compiled=compiled, optimization=plain)
        with (
            torch._inductor.config.patch(fallback_random=True),
            torch.backends.cudnn.flags(True, allow_tf32=False),
        ):
            trainer(2, accelerator="cuda").fit(model, folder(photos))
        results.append(weights(model))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_a_seed_gives_the_same_image_alone_or_in_a_batch(checkpoint):
    model = pl_gans.load(checkpoint).cuda()
    assert_identical(model.sample(1, seed=0), model.sample(100, seed=0)[:1])


def test_together_replays_the_devices_draws():
    images = torch.randn(8, 3, 12, 20, device="cuda")
    assert_identical(
        *transforms.together(lambda batch: transforms.random_crop(batch, 6), images, images)
    )


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_synchronised_batch_norm_keeps_ranks_identical(photos):
    finish(start("-m", "tests.ranks", "synchronised", photos))
    assert_identical(*(torch.load(f"synchronised-{rank}.pt", "cpu")["state"] for rank in (0, 1)))
