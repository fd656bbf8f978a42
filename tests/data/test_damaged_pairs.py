"""`SuperResolutionDataModule` with the second-order degradation, and its pool of pairs."""

from pathlib import Path

import numpy as np
import pytest
import torch

import pl_gans
from pl_gans.callbacks import GANCheckpoint
from pl_gans.data.loader import Position
from pl_gans.data.pair_pool import PairPool
from pl_gans.errors import InputError
from pl_gans.transforms import resize, sharpen, to_uint8
from tests.drawn import pictures, write
from tests.families import FAMILIES
from tests.support import assert_identical, saved_state, trainer


def damaged(root="set", **options):
    usual = {"batch_size": 4, "image_size": 32, "degradation": "second-order"}
    return pl_gans.SuperResolutionDataModule(root, **usual | options)


def write_photos(folder, *sizes):
    for index, size in enumerate(sizes):
        write(Path(folder, f"{index}.png"), pictures(1, *size, seed=index)[0].permute(1, 2, 0))


def numbered(step):
    return {"item": torch.arange(4) + 4 * step}


def pooled(steps, make=numbered, rank=0):
    pool = PairPool(18)
    return [
        pool.exchange(numbered(step), Position(4, 7, step, rank, 2), make)["item"].tolist()
        for step in steps
    ]


def test_the_pool_passes_batches_on_until_it_is_full_and_then_mixes_them():
    batches = pooled(range(200))
    assert batches[:5] == [numbered(step)["item"].tolist() for step in range(5)]
    later = [item for batch in batches[5:] for item in batch]
    assert len(set(later)) == len(later) == 800 - 20
    assert np.mean([len({item // 4 for item in batch}) for batch in batches[5:]]) > 3
    assert batches != pooled(range(200), rank=1)


@pytest.mark.parametrize("start", [1, 4, 5, 6, 500])
def test_a_new_pool_goes_on_exactly_and_makes_only_what_it_held(start):
    made = []
    resumed = pooled(range(start, start + 30), lambda step: made.append(step) or numbered(step))
    assert resumed == pooled(range(start + 30))[start:]
    assert 0 < len(made) <= 20


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_windows_stay_aligned_in_photos_of_any_size(scale):
    write_photos("set", (36, 90), (120, 37), (100, 100))
    data = damaged(scale=scale, image_size=36, sharpen=False)
    data.degrade = lambda images: images[:, :, ::scale, ::scale]
    for _, stored in zip(range(5), data.train_dataloader()):
        assert min(stored["high"].shape[2:]) >= 56
        batch = data.augment(stored)
        assert {key: part.shape[1:] for key, part in batch.items()} == data.image_shapes
        assert_identical(batch["low"], batch["high"][:, :, ::scale, ::scale])


def test_the_damage_starts_from_the_sharpened_crop_which_is_also_the_target():
    write_photos("set", (80, 80))
    data, seen = damaged(flip=False), []
    data.degrade = lambda images: seen.append(images) or to_uint8(resize(images, 12))
    stored = next(iter(data.train_dataloader()))
    batch = data.augment(stored)
    assert_identical(seen, [sharpen(stored["high"])])
    assert_identical(batch["high"], sharpen(batch["unsharpened"]))


def test_held_out_photos_have_fixed_damage_of_their_own():
    write_photos("set/train", (40, 40))
    for name in "ab":
        write_photos(f"set/val/{name}", (50, 1100))
    first, second = damaged().val_dataloader()
    assert first["low"].shape == (1, 3, 12, 256) and first["high"].shape == (1, 3, 48, 1024)
    assert torch.equal(first["high"], second["high"])
    assert not torch.equal(first["low"], second["low"])
    assert not torch.equal(first["low"], resize(first["high"], (12, 256), "bicubic"))
    torch.manual_seed(5)
    assert_identical(list(damaged().val_dataloader()), [first, second])


@pytest.mark.parametrize("preset", ["srgan", "csd"])
def test_any_upscaler_can_switch_it_on_and_resumes_exactly(preset, photos):
    family = FAMILIES[preset]

    def fit(resume=None, **options):
        saver = GANCheckpoint(every_n_steps=5, keep_last=None)
        run = trainer(8, enable_checkpointing=True, callbacks=[saver], limit_val_batches=0)
        run.fit(family.build(photos), family.data(photos, **options), ckpt_path=resume)
        return Path(saver.last_model_path)

    straight = fit(degradation="second-order", pool_size=12)
    expected = saved_state(straight)
    # The resumed run takes the degradation from the checkpoint.
    resumed = fit(straight.with_name("step-0000005.ckpt"), pool_size=12)
    assert_identical(saved_state(resumed), expected)
    with pytest.raises(AssertionError):
        assert_identical(saved_state(fit(degradation="second-order", pool_size=0)), expected)


@pytest.mark.parametrize(
    "preset, given, used",
    [
        ("srgan", None, "bicubic"),
        ("real-esrgan", None, "second-order"),
        ("real-esrgan", "bicubic", "bicubic"),
    ],
)
def test_the_default_is_the_models_published_degradation(preset, given, used, photos):
    family, keys = FAMILIES[preset], set()
    model = family.build(photos)
    model.on_train_batch_start = lambda batch, _: keys.update(batch)
    trainer(2, limit_val_batches=0).fit(model, family.data(photos, degradation=given))
    assert ("unsharpened" in keys) == (used == "second-order")
    assert pl_gans.load(pl_gans.export(model, "exported")).data_settings["degradation"] == used


def test_ready_made_pairs_are_never_replaced_silently(photos):
    write_photos("set/HR", (40, 40))
    write(Path("set/LR/0.png"), np.zeros((10, 10, 3)))
    model, brightest = FAMILIES["real-esrgan"].build(photos), []
    with pytest.raises(InputError, match="holds ready-made pairs"):
        trainer(2).fit(model, damaged())
    model.on_train_batch_start = lambda batch, _: brightest.append(batch["low"].max())
    trainer(2).fit(model, damaged(degradation=None))
    assert brightest == [-1, -1]
    assert trainer().validate(model, damaged(), verbose=False)[0]["val/bicubic_psnr"] < 12


@pytest.mark.parametrize(
    "options, message",
    [
        ({"degradation": "jpeg"}, "degradation must be one of"),
        ({"pool_size": -1}, "pool_size must be"),
        ({"pool_size": 10**9}, "pool_size must be"),
        ({"scale": 1, "degradation": "bicubic"}, "nothing to learn"),
    ],
)
def test_bad_options_are_refused(options, message):
    write_photos("set", (40, 40))
    with pytest.raises(InputError, match=message):
        damaged(**options).setup("fit")
