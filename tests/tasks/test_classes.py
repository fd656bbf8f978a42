"""Classes on request, in every family that has them."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

import pl_gans
from pl_gans.callbacks import FID, SampleGrid
from pl_gans.cli import main
from pl_gans.cli.configuration import GANCommandLine
from pl_gans.data import read_image
from pl_gans.errors import InputError
from pl_gans.metrics import frechet_distance
from pl_gans.models.shared.conditioning import LabelProjection
from pl_gans.tasks import Classes, Sampler
from pl_gans.transforms import adaptive
from tests.families import CLASSES, FAMILIES
from tests.support import (
    TINY_FLAGS,
    PixelFeatures,
    assert_identical,
    assert_within_a_level,
    fastgan,
    folder,
    saved_state,
    trainer,
    weights,
)


class Swatches(nn.Module):
    """Fills one colour channel for each class, and varies a little with the latent."""

    def __init__(self):
        super().__init__()
        self.strength = nn.Parameter(torch.tensor(0.1))

    def forward(self, latents, labels):
        colors = 1.6 * labels - 0.8 + self.strength * latents[:, :3].tanh()
        return colors[:, :, None, None].expand(-1, -1, 32, 32)


class Judge(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, images, labels):
        return super().forward(images.mean((2, 3))) * labels


def swatches(names=("x", "y", "z")):
    return Sampler(Swatches(), 8, (3, 32, 32), classes=Classes(names))


def classes_of(images):
    return images[:, :, 0, 0].argmax(1).tolist()


def labelled(root, **options):
    return pl_gans.LabelledImageDataModule(root, **{"batch_size": 4, "image_size": 32} | options)


@pytest.fixture
def root(photos):
    return photos.parent / CLASSES.folder


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("y", [1] * 5),
        (np.int64(2), [2] * 5),
        (None, [0, 1, 2, 0, 1]),
        (["z", 0, "z", "y", 1], [2, 0, 2, 1, 1]),
        (torch.tensor([1, 1, 0, 2, 2]), [1, 1, 0, 2, 2]),
        (torch.tensor([0.2, 0.1, 0.7]), [2] * 5),
    ],
)
def test_each_way_to_name_classes(label, expected):
    assert classes_of(swatches().sample(5, 0, label=label)) == expected


def test_an_image_depends_only_on_its_number_and_its_class():
    task, asked = swatches(), [2, 0, 1, 1, 0, 2, 2]
    by_class = [task.sample(12, 4, label=number) for number in range(3)]
    later = torch.cat(list(task.sample_batches(7, 4, start=5, label=asked)))
    assert_identical(later, torch.stack([by_class[c][i] for i, c in enumerate(asked, 5)]))
    assert_identical(torch.cat(list(task.sample_batches(7, 4, start=5))), task.sample(12, 4)[5:])


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("w", "one of 'x', 'y', 'z'"),
        (3, "index"),
        (-1, "index"),
        (["x", "y"], "2 labels for 5 images"),
        (1.5, "name or number"),
        ([], "name or number"),
        (torch.ones(2), "3 columns"),
        (torch.full((3,), torch.nan), "finite"),
    ],
)
def test_other_labels_are_refused(label, message):
    with pytest.raises(InputError, match=message):
        swatches().sample(5, label=label)


def test_a_walk_blends_the_classes_of_its_keyframes():
    frames = swatches().interpolate(torch.zeros(2, 8) + 1e-6, steps=4, label=["x", "z"])
    shares = (frames[:, 2, 0, 0] / 127.5 - 0.2) / 1.6
    assert shares.tolist() == pytest.approx([0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25], abs=0.01)
    assert classes_of(swatches().interpolate(4, 1, seed=0)) == [0, 1, 2, 0]
    with pytest.raises(InputError, match="3 labels for only 2 keyframes"):
        swatches().interpolate(2, label=["x", "y", "z"])


def test_projection_searches_within_each_images_class():
    task = swatches()
    images = task.sample(2, 9, label=["z", "x"])
    assert_within_a_level(task.project(images, 60, label=["z", "x"]).images, images)
    with pytest.raises(InputError, match="needs the images' class"):
        task.project(images)


def test_generate_writes_a_folder_a_class_and_names_stay_text():
    task = swatches(["../up", "a/b", "é"])
    task.generate_files(Path("out/all"), count=2, seed=1)
    files = sorted(Path().rglob("*.png"))
    assert [str(path.parent) for path in files[::2]] == [
        "out/all/_._up",
        "out/all/a_b",
        "out/all/é",
    ]
    assert classes_of(torch.stack([read_image(path) for path in files])) == [0, 0, 1, 1, 2, 2]
    assert Classes(["Rose", "rose", ".."]).folders() == ["0-Rose", "1-rose", "2-__"]

    shutil.rmtree(files[0].parent)
    with pytest.raises(FileExistsError):
        task.generate_files(Path("out/all"), count=2, seed=1)
    assert not files[0].parent.exists()


def test_the_projection_term_is_the_inner_product_with_the_class_embedding():
    term, features = LabelProjection(5, 3, normalized=False), torch.randn(2, 5, 4, 4)
    embedding = term.embedding.weight.flatten(1)[[2, 0]]
    expected = 4 * (features.mean((2, 3)) * embedding).sum(1)
    torch.testing.assert_close(term(features, torch.eye(3)[[2, 0]]).flatten(), expected)


@pytest.mark.parametrize("preset", ["fastgan", "fastgan-gp", "projected-gan", "dcgan", "wgan-gp"])
def test_both_networks_use_the_label_and_files_keep_the_names(preset, photos, root):
    model, before = FAMILIES[preset].build(photos, conditional=True, width=4), {}
    model.on_train_epoch_start = lambda: before.update(weights(model))
    trainer(2, enable_checkpointing=True).fit(model, labelled(root))
    embeddings = [key for key in before if "embedding" in key and "averaged" not in key]
    assert {key.split(".")[0] for key in embeddings} == {"generator", "discriminator"}
    assert not any(before[key].equal(weights(model)[key]) for key in embeddings)

    images = model(model.latents(1).repeat(2, 1), ["x", "y"])
    scores = model.eval().score(images[[0, 0]], torch.eye(3)[:2])
    assert not images[0].equal(images[1]) and scores[0] != scores[1]
    for source in (next(Path("runs").iterdir()), pl_gans.export(model, "out")):
        twin = pl_gans.load(source)
        assert twin.labels == ["x", "y", "z"]
        assert_identical(twin.sample(2, 0, label="z"), model.sample(2, 0, label=2))
    trainer(1).fit(twin, labelled(root))


def test_your_own_networks_and_loader_with_unequal_classes():
    model = pl_gans.DCGANModule(
        32, latent_size=8, generator=Swatches(), discriminator=Judge(), conditional=True
    )
    items = [(torch.zeros(3, 32, 32), label) for label in [0] * 12 + [2] * 4]
    with pytest.raises(InputError, match="needs the names of the classes"):
        trainer(1).fit(model, DataLoader(items, 16))
    model.learn(labels=["a", "b", "c"], kind="classes")
    trainer(64).fit(model, DataLoader(items * 64, 16))
    assert classes_of(model.sample(2, label="b")) == [1, 1]
    # The averaged generator's batch statistics are estimated at the classes' frequencies.
    shares = torch.cat([labels for _, labels in model.calibration_batches()]).mean(0)
    assert shares.tolist() == pytest.approx([0.75, 0, 0.25], abs=0.03)


def test_what_cannot_have_classes_is_refused(photos, root, checkpoint):
    with pytest.raises(InputError, match="no classes"):
        fastgan().sample(label="x")
    with pytest.raises(InputError, match="LabelledImageDataModule"):
        trainer(1).fit(fastgan(conditional=True), folder(photos))
    with pytest.raises(InputError, match="one class for each image"):
        fastgan(conditional=True).learn(labels=["a", "b"], kind="attributes")
    with pytest.raises(InputError, match="from its data"):
        fastgan(conditional=True).sample()
    released = Path(__file__).parents[1] / "formats/1/export"
    for source in (checkpoint, released):
        with pytest.raises(InputError, match="conditional"):
            pl_gans.load(source, conditional=True)


def test_grids_have_a_row_a_class_and_evaluation_scores_each(root):
    model = pl_gans.DCGANModule(
        32, latent_size=8, generator=Swatches(), discriminator=Judge(), conditional=True
    )
    grid, scorer = SampleGrid(count=6), FID(PixelFeatures(), count=12, real_count=10)
    trainer(1, callbacks=[grid, scorer]).fit(model, data := labelled(root))
    centres = np.array(Image.open(grid.last_path))[18::34, 18::34]
    assert centres.argmax(2).tolist() == [[0] * 4, [1] * 4, [2] * 4]

    real, labels = (data.column(key).at_most(10).whole() for key in ("image", "label"))
    sets = real[labels[:, 1] == 1], model.sample(8, 0, label="y")[4:]
    expected = frechet_distance(*map(PixelFeatures(), sets))
    assert scorer.scores["fd_custom/y"] == pytest.approx(expected, rel=1e-4)
    assert {"fd_custom", "copies", "copies/x", "fd_custom/z"} <= scorer.scores.keys()


@pytest.mark.parametrize(("balance", "share"), [(0, 1 / 10), (0.5, 1 / 4), (1, 1 / 2)])
def test_balance_draws_a_rare_class_more_often(balance, share):
    for index in range(10):
        Path(name := "set/common" if index else "set/rare").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (index, 0, 0)).save(f"{name}/{index}.png")
    data = labelled("set", batch_size=2000, held_out=0, balance=balance)
    batch = next(iter(data.train_dataloader()))
    assert batch["label"][:, 1].mean().item() == pytest.approx(share, abs=0.04)
    assert_identical(batch["image"][:, 0, 0, 0] == 0, batch["label"][:, 1] == 1)
    assert len(data.training_names()) == 10 and not data.holds_out("val")
    with pytest.raises(InputError, match="from 0 to 1"):
        labelled("set", balance=2)


def test_the_flag_alone_reads_class_folders_at_the_presets_sizes(root):
    for preset, sizes in {"fastgan": (8, 256), "dcgan": (64, 64), "stylegan2": (16, 256)}.items():
        flags = [f"--preset={preset}", f"--data.root={root}", "--model.conditional", "true"]
        data = GANCommandLine(flags, with_trainer=False).datamodule
        assert (data.batch_size, data.image_size, data.balance) == (*sizes, 0)


def test_the_commands_train_resume_generate_and_find_copies(root, photos, capsys):
    fit = ["fit", "--preset=fastgan", "--name=a", f"--data.root={root}", *TINY_FLAGS]
    main([*fit, "--model.conditional=true", "--data.balance=1", "--trainer.max_steps=2"])
    main(["fit", "--name=a", "--resume", "--trainer.max_steps=3"])
    assert saved_state("runs/a/last.ckpt")["step"] == 3
    main(["generate", "runs/a", "--count=6", "--seed=0"])
    main(["generate", "runs/a", "--count=2", "--seed=0", "--label=y", "--out=one"])
    main(["interpolate", "runs/a", "--label", "x", "z", "--steps=2"])
    name = "seed0-00001.png"
    assert Path("one", name).read_bytes() == Path("samples/y", name).read_bytes()

    def evaluate(source, real):
        capsys.readouterr()
        network = ["--extractor=test_resnet", f"--weights={photos.parent / 'resnet.safetensors'}"]
        main(["evaluate", source, str(real), *network, f"--copies={len(source)}.csv", *count])
        with open(f"{len(source)}.csv") as file:
            return json.loads(capsys.readouterr().out), list(csv.DictReader(file))

    count = ["--count=6"]
    scores, rows = evaluate("runs/a", root)
    assert {f"{kind}/{name}" for kind in ("copies", "fd_test_resnet") for name in "xyz"} < {*scores}
    assert len(rows) == 6 and all(Path("samples", row["sample"]).exists() for row in rows)

    count, planted = [], next((root / "train/z").iterdir())
    Image.open(planted).resize((32, 32)).save("samples/z/planted.png")
    with pytest.warns(UserWarning, match="copying"):
        scores, rows = evaluate("samples", root / "train")
    assert [scores[f"copies/{name}"] for name in "xyz"] == [0, 0, 1]
    assert (rows[0]["sample"], rows[0]["nearest"]) == ("z/planted.png", f"z/{planted.name}")

    shutil.copytree(root / "train", "other")
    Path("other/x").rename("other/w")
    with pytest.raises(SystemExit):
        evaluate("runs/a/last.ckpt", "other")
    assert "classes that the model lacks: w" in capsys.readouterr().err


def test_ada_sums_over_the_ranks_only_when_it_adapts(photos, monkeypatch):
    def with_an_overfitting_rank(tally):
        steps.append(run.global_step + 1)
        tally += torch.tensor([100.0, 16])

    monkeypatch.setattr(adaptive, "rank_and_count", lambda: (0, 2))
    monkeypatch.setattr(torch.distributed, "all_reduce", with_an_overfitting_rank)
    model, run, steps = fastgan(augment="ada"), trainer(9), []
    barrier = lambda *_, **__: pytest.fail("This begins with a barrier.")  # noqa: E731
    model.on_train_epoch_start = lambda: setattr(run.strategy, "reduce", barrier)
    run.fit(model, folder(photos))
    assert steps == [4, 8]
    assert model.augment.strength.item() == pytest.approx(2 * (16 + 16) / 100_000)
