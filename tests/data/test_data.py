"""Scanning, caching, the order of batches and the DataModule."""

import os
import pickle
import shutil
from pathlib import Path

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from pl_gans.data import draw_flowers, read_image
from pl_gans.data.loader import batch_indices, steps_per_epoch
from pl_gans.errors import InputError
from pl_gans.media import store
from tests.support import assert_identical, fastgan, folder, trainer


def write(path, level=0, size=(8, 8)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, level).save(path, "PNG")


def seen_batches(data, steps, stage="fit"):
    model, batches = fastgan(image_size=data.image_size), []
    prepare = model.prepare_batch
    model.prepare_batch = lambda batch: batches.append(batch["image"]) or prepare(batch)
    model.score_batch = lambda batch, _: batches.append(batch["image"]) or {}
    getattr(trainer(steps), stage)(model, data)
    return torch.cat(batches)


def test_nested_linked_and_oddly_named_files_are_found_and_litter_is_not():
    write("set/download")
    Path("set/README").write_text("litter")
    wanted = ["A.JPG", "deep/er/b c.Png", "linked/far.png", "花/один.webp"]
    litter = [
        ".DS_Store",
        "._A.JPG",
        "__MACOSX/x.jpg",
        "Thumbs.db",
        ".ipynb_checkpoints/y.png",
        "notes.txt",
    ]
    for index, name in enumerate([*wanted[:2], wanted[3], "../outside/far.png"]):
        write(f"set/{name}", size=(8 + index, 30))
    for name in litter:
        Path("set", name).parent.mkdir(exist_ok=True)
        Path("set", name).write_text("litter")
    os.symlink("../outside", "set/linked")
    os.symlink("..", "set/deep/loop")
    assert folder("set").store.names == sorted([*wanted, "download"])


def test_a_runs_own_grids_are_not_taken_for_data():
    from pl_gans.callbacks import SampleGrid

    write("only.png")
    trainer(1, callbacks=[SampleGrid()]).fit(fastgan(), folder("."))
    write("runs/marathon-1/runner.png")
    assert folder(".").store.names == ["only.png", "runs/marathon-1/runner.png"]


@pytest.mark.parametrize("budget", [10**9, 0])
def test_broken_files_are_all_named_or_all_counted(photos, budget):
    shutil.copytree(photos, "set")
    Path("set/00003.png").write_bytes(Path("set/00003.png").read_bytes()[:200])
    Path("set/empty.jpg").touch()
    Path("set/phone.HEIC").write_bytes(b"ftypheic")
    os.symlink("gone.png", "set/link.png")
    run = trainer(1)
    with pytest.raises(
        InputError,
        match=r"(?s)4 of the 15.*00003.png.*empty.jpg.*link.png.*phone.HEIC.*skip_broken",
    ):
        run.fit(fastgan(), folder("set", memory_budget=budget))
    assert run.global_step == 0
    with pytest.warns(UserWarning, match="Skipped 4 broken of 15"):
        kept = folder("set", memory_budget=budget, skip_broken=True).store
    assert_identical(
        kept[range(11)], torch.stack([read_image(f"set/{name}", size=32) for name in kept.names])
    )


@pytest.mark.parametrize("budget", [10**9, 0])
def test_a_folder_of_only_broken_files_is_refused_even_when_skipping(budget):
    Path("set").mkdir()
    Path("set/a.heic").touch()
    with pytest.raises(InputError, match="convert to PNG or JPEG"):
        folder("set", skip_broken=True, memory_budget=budget).setup()


def test_the_cache_is_reused_notices_changes_and_leaves_the_folder_alone(monkeypatch):
    for index in range(3):
        write(f"set/{index}.png", index)
    decoded = []
    monkeypatch.setattr(
        store,
        "read_image",
        lambda path, **options: decoded.append(path) or read_image(path, **options),
    )

    def levels(images=None):
        images = images or folder("set", memory_budget=0).store
        return images[range(len(images))][:, 0, 0, 0].tolist()

    running = (data := folder("set", memory_budget=0)).store
    assert (
        levels() == levels(pickle.loads(pickle.dumps(data)).store) == [0, 1, 2]
        and len(decoded) == 3
    )
    times = os.stat("set/1.png")
    write("set/1.png", 9)
    os.utime("set/1.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert levels() == [0, 9, 2] and levels(running) == [0, 1, 2]
    os.remove("set/0.png")
    assert levels() == [9, 2]
    assert sorted(os.listdir("set")) == ["1.png", "2.png"]
    (cached,) = Path("cache").rglob("*.plcache")
    cached.write_bytes(b"cut short")
    assert levels() == [9, 2]


def test_a_cache_survives_a_kill_while_it_is_written(photos):
    if not (child := os.fork()):
        store.read_image = lambda path, **options: (
            os._exit(9) if "07" in path.name else read_image(path, **options)
        )
        folder(photos, memory_budget=0).setup()
    os.waitpid(child, 0)
    assert list(Path("cache").rglob("*.partial"))
    assert_identical(
        folder(photos, memory_budget=0).store[range(12)], folder(photos).store[range(12)]
    )
    assert not list(Path("cache").rglob("*.partial"))


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 4), st.integers(0, 3), st.integers())
def test_an_epoch_shows_every_item_evenly_in_full_batches(count, size, ranks, epoch, seed):
    length = steps_per_epoch(count, size, ranks)
    steps = range(epoch * length, (epoch + 1) * length)
    batches = np.array(
        [
            batch_indices(count, size, seed, step, rank, ranks)
            for step in steps
            for rank in range(ranks)
        ]
    )
    showings = np.bincount(batches.ravel(), minlength=count)
    assert batches.shape == (length * ranks, size) and batches.size - count < size * ranks
    assert showings.min() >= 1 and showings.max() - showings.min() <= 1


def test_the_order_changes_with_epoch_and_seed():
    orders = {tuple(batch_indices(20, 20, seed, step)) for seed in range(3) for step in range(3)}
    assert len(orders) == 9


@pytest.mark.parametrize("count, steps", [(1, 2), (3, 2), (5, 4)])
def test_tiny_sets_train(count, steps):
    run = trainer(max_epochs=2)
    run.fit(fastgan(), folder(draw_flowers("set", count)))
    assert run.global_step == steps


def test_training_crops_and_flips_while_validation_takes_the_centre():
    Image.fromarray(np.random.default_rng(0).integers(256, size=(34, 49, 3), dtype=np.uint8)).save(
        "a.png"
    )
    data, whole = (
        folder(".", image_size=(32, 48), load_size=(34, 49)),
        read_image("a.png") / 127.5 - 1,
    )
    windows = [whole[:, top : top + 32, left : left + 48] for top in range(3) for left in range(2)]
    expected = torch.stack([version for window in windows for version in (window, window.flip(2))])
    assert_identical(seen_batches(data, 20).unique(dim=0), expected.unique(dim=0))
    assert_identical(seen_batches(data, 1, "validate")[0], whole[:, 1:33, :48])


def test_a_kornia_transform_is_seeded_by_the_step_and_left_out_of_validation(photos):
    def data(transform):
        return folder(photos, image_size=(32, 48), flip=False, transform=transform)

    plain = seen_batches(data(None), 2)
    torch.testing.assert_close(seen_batches(data(K.RandomInvert(p=1)), 2), -plain)
    first, second = (seen_batches(data(K.RandomRotation(90, p=1)), 2) for _ in range(2))
    assert torch.equal(first, second) and not torch.allclose(first, plain)
    assert_identical(
        seen_batches(data(K.RandomInvert(p=1)), 1, "validate"),
        seen_batches(data(None), 1, "validate"),
    )


@pytest.mark.parametrize("kind", ["tensors", "labelled", "uint8", "our loader"])
def test_plain_loaders_train_too(photos, kind):
    images = torch.rand(8, 3, 32, 32) * 2 - 1
    loaders = {
        "tensors": DataLoader(images, 4),
        "labelled": DataLoader(TensorDataset(images, torch.zeros(8)), 3),
        "uint8": DataLoader((images * 127 + 128).byte(), 4),
        "our loader": folder(photos).train_dataloader(),
    }
    model, seen = fastgan(augment=[]), []
    model.discriminator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    trainer(4).fit(model, loaders[kind])
    assert len(seen) == 12 and -1 <= seen[0].min() < -0.5 and 0.5 < seen[0].max() <= 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            lambda root: folder(root, image_size=64),
            "FastGANModule draws 32x32.*ImageFolderDataModule gives 64x64",
        ),
        (lambda root: folder(root, channels=1), r"3 channel.*1 channel"),
        (lambda _: DataLoader(torch.zeros(4, 3, 32, 48), 4), "32x32.*32x48"),
        (lambda _: DataLoader(torch.full((4, 3, 32, 32), 255.0), 4), r"must be in \[-1, 1\]"),
    ],
)
def test_data_that_does_not_fit_is_refused_before_step_one(photos, data, message):
    run = trainer(1)
    with pytest.raises(InputError, match=message):
        run.fit(fastgan(), data(photos))
    assert run.global_step == 0


def test_resuming_on_other_images_says_so(checkpoint):
    with pytest.warns(UserWarning, match="differs from the checkpoint's in: images, flip"):
        trainer(7).fit(fastgan(), folder(draw_flowers("set", 5), flip=False), ckpt_path=checkpoint)


def test_subfolders_named_like_splits_are_trained_on_too():
    for name in ("train", "val", "test"):
        draw_flowers(f"set/{name}", 2)
    assert len(folder("set").training_names()) == 6
