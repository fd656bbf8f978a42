"""Pixels keep their meaning: classes, depth, bands, transparency and scale."""

from pathlib import Path

import kornia.augmentation as K
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms

import pl_gans
from pl_gans import cache
from pl_gans.cli import main
from pl_gans.data import read_image
from pl_gans.errors import InputError
from pl_gans.transforms import resize, to_uint8
from tests.drawn import pictures, write
from tests.families import FAMILIES
from tests.support import assert_identical, assert_within_a_level, folder, trainer

STRIPES = np.tile(np.arange(64) // 8, (48, 1))


def put(name, picture):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(name)


def palette_picture():
    picture = Image.fromarray(STRIPES.astype(np.uint8), "P")
    picture.putpalette([100] * 768)
    return picture


class Blur(torch.nn.Module):
    def forward(self, images):
        return (images + images.roll(1, 3)) / 2


@pytest.mark.parametrize(
    "transform", [None, K.RandomAffine(10, p=1), K.ColorJitter(0.4, 0.4), Blur()], ids=type
)
@pytest.mark.parametrize(
    "picture",
    [
        Image.fromarray(STRIPES.astype(np.uint16)),
        Image.fromarray((STRIPES * 1001).astype(np.uint16)),
        palette_picture(),
    ],
    ids=["16 bits", "large numbers", "palette"],
)
def test_a_label_maps_classes_survive(picture, transform):
    put("set/A/0.png", picture)
    write(Path("set/B/0.png"), pictures(1, 48, 64)[0].permute(1, 2, 0))
    data = pl_gans.PairedImageDataModule(
        "set", 4, 32, input_channels=1, label_map="input", fit="pad", transform=transform
    )
    assert len(data.column("input").whole().unique()) == 8
    batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
    assert 6 <= len((batch["input"] * 32767).round().unique()) <= 8


def test_twelve_bits_are_refused_with_advice_and_then_read_by_their_range():
    put("set/0.tif", Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)))
    with pytest.raises(InputError, match=r"value_range=\[0, 4095\]"):
        folder("set", channels=1).setup()
    image = folder("set", image_size=64, channels=1, value_range=(0, 4095)).column("image").whole()
    assert_within_a_level(image.flatten(), (torch.arange(4096) * 255 / 4095).round())


@pytest.mark.parametrize("suffix", [".npy", ".tif"])
@pytest.mark.parametrize("preset", ["pix2pix", "cyclegan"])
def test_bands_train_at_full_depth_and_come_out_in_the_same_form(preset, suffix):
    random = np.random.default_rng(0)
    arrays = {
        "A": random.integers(4096, size=(32, 32, 5), dtype=np.uint16),
        "B": random.integers(4096, size=(32, 32, 2), dtype=np.uint16),
    }
    for side, values in arrays.items():
        Path("set", side).mkdir(parents=True)
        path = f"set/{side}/0{suffix}"
        np.save(path, values) if suffix == ".npy" else tifffile.imwrite(
            path, values, photometric="minisblack", planarconfig="contig"
        )
    family, channels = FAMILIES[preset], {"input_channels": 5, "channels": 2}
    data = family.source.kind("set", 1, 32, load_size=32, value_range=(0, 4095), **channels)
    source = data.column(family.kind.batch_keys[0]).whole()
    torch.testing.assert_close(
        source[0].permute(1, 2, 0), torch.from_numpy(arrays["A"] / 2047.5 - 1).float()
    )
    trainer(1, enable_checkpointing=True).fit(model := family.build(".", **channels), data)
    main(["generate", str(pl_gans.export(model, "out")), "--input=set/A"])
    result = (np.load if suffix == ".npy" else tifffile.imread)(f"samples/0{suffix}")
    expected = (model.translate(source)[0].permute(1, 2, 0) + 1) * 2047.5
    assert result.dtype == np.uint16 and np.abs(result - expected.numpy()).max() <= 1


def test_a_fourth_band_is_neither_dropped_nor_taken_for_alpha():
    bands = np.tile(np.uint8([60, 90, 40, 170]), (8, 8, 1))
    tifffile.imwrite("a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert read_image("a.tif", 4)[:, 0, 0].tolist() == [60, 90, 40, 170]
    with pytest.raises(InputError, match="4 band"):
        read_image("a.tif", 3)


@pytest.mark.parametrize("form", ["png", "webp", "jpeg"])
def test_upscaling_keeps_transparency_and_the_profile(form):
    sprite, profile = (
        np.zeros((16, 16, 4), np.uint8),
        ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
    )
    sprite[4:12, 4:12] = 200, 20, 20, 255
    Image.fromarray(sprite).save("sprite.png", icc_profile=profile)
    pl_gans.export(pl_gans.SRGANModule(32, width=2, blocks=1, bicubic_skip=True), "model")
    main(["generate", "model", "--input=sprite.png", f"--format={form}"])
    result = Image.open(next(Path("samples").iterdir()))
    assert (result.format, result.size, result.info["icc_profile"]) == (
        form.upper(),
        (64, 64),
        profile,
    )
    assert form == "jpeg" or [result.getpixel((at, at))[3] for at in (0, 32)] == [0, 255]


def test_a_large_input_is_translated_at_the_trained_scale_and_labels_stay_labels(photos):
    family = FAMILIES["pix2pix"]
    trainer(1).fit(model := family.build(photos), family.data(photos, label_map="input"))
    small = pictures(1, 32, 64)
    large = resize(small, (128, 256), "nearest")
    assert_identical(model.translate(large), resize(model.translate(small), (128, 256), "bicubic"))
    assert not torch.equal(model.translate(large, rescale=False), model.translate(large))


def test_validation_has_the_scale_of_training_on_crops_of_large_images():
    image = pictures(1, 128, 128)
    for side in "AB":
        write(Path(f"set/{side}/0.png"), image[0].permute(1, 2, 0))
    data = pl_gans.PairedImageDataModule("set", 1, 32, load_size=128)
    assert_identical(to_uint8(data.column("input", "val").whole()), image[:, :, 48:80, 48:80])


def test_the_cache_has_a_limit_and_a_command(photos, monkeypatch, capsys):
    monkeypatch.setenv("PL_GANS_CACHE_GB", "0.0001")
    stores = [folder(photos, memory_budget=0, load_size=side).store for side in (33, 34, 35)]
    assert [store.entry.path for store in stores[1:]] == list(
        cache.stored_files(Path("cache").absolute())
    )
    main(["cache"])
    assert capsys.readouterr().out.count(str(photos)) == 2
    main(["cache", "--clear"])
    assert not cache.stored_files(Path("cache"))
    assert_identical(stores[0][range(12)], folder(photos, load_size=33).store[range(12)])
