"""Data in the forms in which people download it, and what each fit says of it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pl_gans
from pl_gans.data.splits import splits_among
from pl_gans.errors import InputError
from tests.drawn import write
from tests.families import FAMILIES
from tests.support import fastgan, folder, trainer


def fill(*names, size=(40, 40), level=90):
    for name in names:
        write(Path("set", f"{name}.png"), np.full((*size, 3), level))


def names(data, split="train"):
    return data.splits[split].tables[0].names


def paired(**options):
    return pl_gans.PairedImageDataModule("set", **{"image_size": 32} | options)


def captioned(**options):
    return pl_gans.CaptionedImageDataModule("set", 2, 32, **options)


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("train2014 val2014 annotations", "train val"),
        ("vcc2018_training vcc2018_evaluation", "train test"),
        ("train-clean-100 dev-clean test-clean", "train val test"),
        ("seg_train seg_test seg_pred", "train test"),
        ("train dev", "train val"),
        ("steam_train test_tube Dev", ""),
    ],
)
def test_splits_are_known_by_their_neighbours(folders, splits):
    assert splits_among(folders.split()) == dict(zip(folders.split(), splits.split()))


@given(
    st.text("abcxyz", min_size=1, max_size=5),
    st.sampled_from(["{0}_{1}", "{1}-{0}", "{0} {1}2017"]),
)
def test_any_shared_affix_leaves_a_split_a_split(affix, form):
    expected = {form.format(affix, split): split for split in ("train", "val", "test")}
    assert splits_among([*expected, affix]) == expected


def test_a_root_one_level_too_high_gives_the_same_classes():
    fill(
        *(f"archive/data/{split}/{name}/0" for split in ("seg_train", "seg_test") for name in "xy")
    )
    data = pl_gans.LabelledImageDataModule("set", 2, 32)
    assert data.facts["labels"] == ["x", "y"] and data.holds_out("test")


def test_a_class_may_be_called_train_but_shards_are_no_classes():
    fill("car/0", "train/0", "plane/0")
    assert pl_gans.LabelledImageDataModule("set", 2, 32).facts["labels"] == [
        "car",
        "plane",
        "train",
    ]
    shutil.rmtree("set")
    fill("00000/0", "00001/1", "00001/2")
    with pytest.raises(InputError, match="look like shards"):
        pl_gans.LabelledImageDataModule("set", 2, 32).setup()
    assert len(pl_gans.LabelledImageDataModule("set", 2, 32, layout="folders").facts["labels"]) == 2
    rows = [["00001/2.png", 7], ["00000/0.png", 3], ["00001/1.png", 3]]
    Path("set/dataset.json").write_text(json.dumps({"labels": rows}))
    data = pl_gans.LabelledImageDataModule("set", 2, 32)
    assert data.facts["labels"] == ["3", "7"]
    assert data.column("label").whole().argmax(1).tolist() == [0, 0, 1]


def test_class_folders_beside_a_table_of_the_same_images_are_a_doubt():
    fill("x/0", "y/1")
    Path("set/labels.csv").write_text("file,old\n0.png,1\n1.png,0\n")
    with pytest.raises(InputError, match="layout='folders' or layout='table'"):
        pl_gans.LabelledImageDataModule("set", 2, 32).setup()


def test_plain_photos_are_not_cut_in_half_unless_the_layout_is_named():
    fill("0", "1", size=(48, 64))
    with pytest.raises(InputError, match="layout='side-by-side'"):
        paired().setup()
    assert len(paired(layout="side-by-side").splits["train"]) == 2


@pytest.mark.parametrize("form", ["{}", "wrapper/train/{}", "train_{}"])
def test_inputs_and_targets_are_known_by_their_folders_names(form):
    fill(f"{form.format('noisy')}/0", level=10)
    fill(f"{form.format('clean')}/0", level=200)
    assert [int(paired().column(key).whole().max()) for key in ("input", "target")] == [10, 200]


@pytest.mark.parametrize(
    ("high", "low"),
    [
        ("a_HR", "a_LR"),
        ("HighRes/a", "LowRes/a"),
        ("GTmod12/a", "LRbicx4/a"),
        ("x/HR/a", "x/LR/ax4"),
    ],
)
def test_low_resolution_files_are_never_targets(high, low):
    fill(high, size=(160, 160), level=200)
    fill(low, level=50)
    batch = next(iter(pl_gans.SuperResolutionDataModule("set", 8, 32).train_dataloader()))
    assert batch["high"].unique().tolist() == [200] and batch["low"].unique().tolist() == [50]


def test_cocos_and_flickrs_lists_give_captions_and_splits():
    fill("train2017/1", "val2017/2")
    Path("set/annotations").mkdir()
    for number, split in enumerate(("train", "val", "test"), 1):
        images, caption = (
            [{"id": 9, "file_name": f"{number}.png"}],
            {"image_id": 9, "caption": split},
        )
        Path(f"set/annotations/captions_{split}2017.json").write_text(
            json.dumps({"images": images, "annotations": [caption]})
        )
    assert [captioned().column("caption", split).whole() for split in ("train", "val")] == [
        ["train"],
        ["val"],
    ]
    shutil.rmtree("set")
    fill("Images/1", "Images/2")
    Path("set/Flickr8k.token.txt").write_text('1.png#0\t"A dog, wet\n2.png#0\ta cat\n')
    Path("set/Flickr_8k.trainImages.txt").write_text("1.png\n")
    Path("set/Flickr_8k.devImages.txt").write_text("2.png\n")
    assert captioned().facts["vocabulary"] == ["a", "dog", "wet"] and names(captioned(), "val") == [
        "Images/2.png"
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"c.csv": 'file,caption\n0.png,"a dog\n1.png,a "cat\n'},
            "line 2: a quotation mark swallows",
        ),
        ({"c.csv": "file,caption\n0.png,a dog\n1.png\n"}, "line 3 has 1 cells"),
        (
            {"c.csv": "file,caption\n0.png,a\n1.png,b\n", "test.txt": "\n7.jpg\n"},
            "test.txt, line 2",
        ),
        ({"c.csv": "file,caption\n0.png,\n1.png,b\n"}, "0.png: its caption is empty"),
    ],
)
def test_a_faulty_list_is_named_with_its_line(files, message):
    fill("0", "1")
    for name, text in files.items():
        Path("set", name).write_text(text)
    with pytest.raises(InputError, match=message):
        captioned().setup()


def test_a_name_too_many_in_celebas_list_shifts_no_label():
    fill("0")
    Path("set/list_attr.txt").write_text("1\nBald Male Young Red_Hair\n0.png 1 -1 -1\n")
    with pytest.raises(InputError, match="line 3 has 4 cells, but there are 5"):
        pl_gans.LabelledImageDataModule("set", 2, 32, attributes=["Male"]).setup()


@pytest.mark.parametrize(
    ("name", "advice"), [("a.zip", "Unpack it"), ("a.parquet", "Save each item")]
)
@pytest.mark.parametrize("kind", ["ImageFolder", "PairedImage", "LabelledImage", "Speech"])
def test_packed_data_is_named_with_what_to_do(name, advice, kind):
    Path("set").mkdir()
    Path("set", name).touch()
    for root in ("set", f"set/{name}"):
        with pytest.raises(InputError, match=f"{name} is .*{advice}"):
            getattr(pl_gans, f"{kind}DataModule")(root).setup()


def test_the_best_checkpoint_is_never_chosen_on_test_or_training_items():
    fill(*(f"{split}/{index}" for split in ("train", "test") for index in range(8)), size=(32, 64))
    data = paired()
    assert len(names(data)) == 6 and {*names(data), *names(data, "val")} == {*names(data, "test")}
    assert "train" in str(data.splits["val"].column("input").values.root)
    run = trainer(1)
    run.fit(FAMILIES["pix2pix"].build("."), paired(held_out=0))
    assert not any(name.startswith("val/") for name in run.callback_metrics)


@pytest.mark.parametrize("preset", ["fastgan", "pix2pix", "stargan", "srgan", "damsm", "adain-vc"])
def test_a_fit_says_what_it_read(preset, photos, capsys):
    data = FAMILIES[preset].data(photos)
    trainer(1, limit_val_batches=0).fit(FAMILIES[preset].build(photos), data)
    said = capsys.readouterr().err
    assert (
        f"in the layout {data.found_layout!r}" in said
        and "Items: train " in said
        and " MB in " in said
    )
    assert preset == "fastgan" or any(
        word in said for word in ("A pair: ", "Classes: x (", "Speakers: ")
    )


def test_overfit_batches_repeats_its_batch(photos):
    seen = []
    model = fastgan()
    model.train_batch = lambda batch: seen.append(batch["image"])
    trainer(max_epochs=3, overfit_batches=1).fit(model, folder(photos, flip=False, load_size=None))
    assert len(seen) == 3 and len(torch.cat(seen).unique(dim=0)) == 4
