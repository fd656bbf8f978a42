"""The layouts of paired, unpaired and labelled data, and tables of attributes."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pl_gans
from pl_gans.cli import main
from pl_gans.data import read_image
from pl_gans.data.tables import Table
from pl_gans.errors import InputError
from pl_gans.media.attributes import read_attributes
from pl_gans.transforms import resize
from tests.drawn import pictures, write


def flat(name, level, size=(8, 8)):
    write(Path("set", name), np.full((*size, 3), level))


def levels(data, key, split="train"):
    return data.column(key, split).whole()[:, 0, 4, 4].tolist()


def paired(**options):
    return pl_gans.PairedImageDataModule("set", **{"image_size": 8} | options)


def labelled(**options):
    return pl_gans.LabelledImageDataModule("set", 2, 8, **options)


LAYOUTS = ["{split}{side}", "{split}_{side}", "{split}/{side}", "{side}/{split}"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_folders_are_matched_by_name_and_not_by_order(layout):
    for split, first in (("train", 10), ("Val", 50), ("test", 90)):
        for index, name in enumerate(["é", "e", "sub/e"]):
            decomposed = unicodedata.normalize("NFD", name)
            flat(f"{layout.format(split=split, side='A')}/{name}.png", first + index)
            flat(f"{layout.format(split=split, side='b')}/{decomposed}.BMP", first + index + 100)
    for split, first in (("train", 10), ("val", 50), ("test", 90)):
        a, b = levels(paired(), "input", split), levels(paired(), "target", split)
        assert sorted(a) == [first, first + 1, first + 2] and b == [level + 100 for level in a]
        assert levels(paired(direction="BtoA"), "input", split) == b
    assert sorted(levels(pl_gans.UnpairedImageDataModule("set", 1, 8), "b", "val")) == [
        150,
        151,
        152,
    ]


def test_orphans_and_broken_files_are_named_together_or_skipped():
    for name in ("A/1", "B/1", "A/2", "B/3", "A/4"):
        flat(f"{name}.png", int(name[-1]))
    Path("set/B/4.png").touch()
    with pytest.raises(InputError, match=r"(?s)3 of the 6.*B/4.png.*A/2.png: no file.*B/3.png"):
        paired().setup()
    with pytest.warns(UserWarning, match="Skipped 3 broken or unmatched of 6"):
        assert levels(paired(skip_broken=True), "target") == [1]


def test_side_by_side_pairs_stay_aligned_under_crops_flips_and_transforms():
    import kornia.augmentation as K

    half = pictures(1, 30, 40)[0].permute(1, 2, 0)
    write(Path("set/1.png"), np.hstack([half, 255 - half]))
    data = paired(batch_size=16, image_size=(24, 32), transform=K.RandomVerticalFlip())
    batch = data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)
    torch.testing.assert_close(batch["input"], -batch["target"], atol=0.02, rtol=0)
    assert len(batch["input"].unique(dim=0)) > 8
    whole = resize(half.permute(2, 0, 1)[None], (24, 32), "bicubic").float()
    assert (data.column("input", "val").whole() - whole).abs().mean() < 2


def test_a_label_map_gets_no_new_colours():
    write(Path("set/1.png"), np.random.default_rng(0).choice([0, 70, 200], (33, 66)))
    data = paired(label_map="input", image_size=16, input_channels=1)
    assert data.column("input").whole().unique().tolist() == [0, 70, 200]
    assert len(data.column("target").whole().unique()) > 3


@pytest.mark.parametrize(
    "files, kind, message",
    [
        (["images/1", "labels/1"], paired, r"domains=\['images', 'labels'\]"),
        (["train/images/1", "train/labels/1"], paired, "domains="),
        (["1", "val/2"], paired, "no training folder"),
        (["trainA/1", "trainB/1", "valA/1"], paired, "no counterpart"),
        (["trainA/1"], lambda: pl_gans.UnpairedImageDataModule("set"), "domain 'B'"),
        (["x/1", "y/1", "z/1"], lambda: pl_gans.UnpairedImageDataModule("set"), "x, y, z"),
        (["x/1"], labelled, "two or more classes"),
        (["x/1", "y/1", "2"], labelled, "2.png: in no training class"),
    ],
)
def test_ambiguous_layouts_are_named(files, kind, message):
    for name in files:
        flat(f"{name}.png", 0)
    with pytest.raises(InputError, match=message):
        kind().setup()


def test_unpaired_epochs_cover_the_larger_set_and_pair_anew():
    for index in range(6):
        flat(f"cats/{index}.png", index)
        flat(f"dogs/{index % 4}.png", index % 4)
    batches = pl_gans.UnpairedImageDataModule("set", 2, 8).train_dataloader()
    epochs = [
        [
            tuple(pair)
            for batch in batches
            for pair in torch.stack([batch[key][:, 0, 0, 0] for key in "ab"], 1).tolist()
        ]
        for _ in range(30)
    ]
    assert all(sorted(a for a, _ in epoch) == list(range(6)) for epoch in epochs)
    assert len({pair for epoch in epochs for pair in epoch}) == 24


@given(st.integers(8, 200), st.floats(0.01, 0.5))
def test_holding_out_divides_and_barely_moves_when_a_file_is_added(count, share):
    def held(count):
        rest, part = Table([f"{index}.png" for index in range(count)], {}).hold_out(share)
        assert len({*rest.names, *part.names}) == len(rest) + len(part) == count
        return set(part.names)

    assert (
        len(held(count)) == max(2, round(count * share)) and len(held(count) - held(count + 1)) <= 1
    )


def test_class_folders_give_one_hot_labels():
    for split in ("train", "test"):
        for level, name in enumerate(["cat", "dog", "夏"]):
            flat(f"{split}/{name}/deeper/1.png", level)
    Path("set/LICENSE.txt").write_text("Not a table.")
    data = labelled()
    assert data.facts == {"labels": ["cat", "dog", "夏"], "kind": "classes"}
    assert data.column("label", "val").whole().argmax(1).tolist() == levels(data, "image", "val")


TABLES = {
    "list_attr_celeba.txt": "3\r\nBald Young \r\n2.png  1 -1\r\n0.png -1  1\r\n1.png  1  1\r\n",
    "labels.csv": "image_id,Bald,Young\n2.png,1,-1\n0.png,-1,1\n1.png,1,1",
    "sheet.CSV": "\ufeffMy faces;;\r\n;;\r\nfile;Bald;Young;\r\n2.png;1;0;\r\n\r\n;;\r\n"
    "0.png;0;1\r\n1.png;1,0;1\r\n",
    "pandas.csv": ',Bald,Young,file\n0,True,False,"images/2.png"\n'
    "1,False,True,images\\0.png\n2,TRUE,1.0,1.png",
    "tabs.tsv": "sep=\t\nid\tBald\tYoung\n2\t1\t0\n0\t0\t1\n1\t1\t1\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(name):
    for level in range(3):
        flat(f"images/{level}.png", level)
    Path("set", name).write_bytes(TABLES[name].encode())
    data = labelled()
    assert data.facts == {"labels": ["Bald", "Young"], "kind": "attributes"}
    assert levels(data, "image") == [0, 1, 2]
    assert data.column("label").whole().tolist() == [[0, 1], [1, 1], [1, 0]]
    assert labelled(attributes=["Young"]).column("label").whole().tolist() == [[1], [1], [0]]


@given(
    st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t "),
    st.sampled_from(["0", "-1"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_any_separator_and_spelling_gives_the_same_values(tmp_path_factory, rows, mark, no, end):
    cells = [
        [f"{index}.jpg", *("1" if value else no for value in row)] for index, row in enumerate(rows)
    ]
    path = tmp_path_factory.mktemp("table") / "table.txt"
    path.write_bytes(end.join(map(mark.join, [["file", "a", "b", "ü"], *cells])).encode())
    assert read_attributes(path).values.tolist() == rows and read_attributes(path).names == list(
        "abü"
    )


@pytest.mark.parametrize(
    "text, message",
    [
        (b"file,a,b\n0.png,1,1\n1.png,1,maybe", "line 3: b is 'maybe'"),
        (b"file,a,b\n0.png,1,1\n1.png,1", "line 3 has 2 cells, but there are 3"),
        (b"file,a,b\n0.png,1,1\n1.png,1,", "line 3: b is ''"),
        (b"file,a\n0.png,1\n0.png,0", "line 3: 0.png has other values"),
        (b"file,a,a\n0.png,1,0", "exactly one of the columns"),
        (b"0.png,1,1\n1.png,0,1", "needs a row of attribute names"),
        (b"file,class\n0.png,cat", "not a table of attributes"),
        (b"file,\xe4\n0.png,1", "not UTF-8"),
        (b"file,a\n0.png,1\n1.png,1\n7.png,0", "7.png: in table.csv, but not found"),
    ],
)
def test_faults_in_a_table_are_named(text, message):
    flat("0.png", 0), flat("1.png", 1)
    Path("set/table.csv").write_bytes(text)
    with pytest.raises(InputError, match=message):
        labelled().setup()


def test_preview_shows_both_sides_of_pairs(photos):
    main(
        [
            "preview",
            "--preset=pix2pix",
            f"--data.root={photos.with_name('pairs')}",
            "--data.image_size=32",
            "--model.width=1",
            "--count=8",
        ]
    )
    grid = read_image("preview.png").int()
    assert (grid[:, 2:34, 2:34] + grid[:, 36:68, 2:34] - 255).abs().max() <= 2


def fill(*folders, shape=(40, 40, 3), names=("a.png", "b.png")):
    for folder in folders:
        for name in names:
            write(Path(folder, name), np.zeros(shape))


def test_split_folders_are_found_at_any_depth():
    fill(*(f"classes/{kind}/{split}" for kind in "xy" for split in ("train", "test")))
    for split in ("train", "val"):  # Names are relative to a split's folder, so they say theirs.
        fill(
            f"pairs/facades/{split}", shape=(40, 80, 3), names=(f"{split}-a.png", f"{split}-b.png")
        )
    fill("large/HR/train", "large/HR/val", shape=(64, 64, 3))
    fill("large/LR/train", "large/LR/val", shape=(16, 16, 3))
    for data in (
        pl_gans.LabelledImageDataModule("classes", 2, 32),
        pl_gans.PairedImageDataModule("pairs", 2, 32),
        pl_gans.SuperResolutionDataModule("large", 2, 32),
    ):
        assert all("train" in name for name in data.training_names())
        assert not any("train" in name for name in data.splits["test"].tables[0].names)


def test_files_that_are_no_aligned_pairs_are_refused():
    fill("square", "apart/A")
    fill("three/input", "three/target", "three/masks", "apart/B", shape=(40, 80, 3))
    for root, message in (("square", "side by side"), ("three", "side by"), ("apart", "aspect")):
        with pytest.raises(InputError, match=message):
            pl_gans.PairedImageDataModule(root, 2, 32).setup()
    assert len(pl_gans.PairedImageDataModule("apart", 2, 32, fit="stretch").splits["train"]) == 2


def test_ready_made_small_images_are_used_or_named():
    fill("named/GT", "other/HR", shape=(64, 64, 3), names=["box2.png", "box3.png"])
    fill("named/LQ", "other/LR/X2", shape=(16, 16, 3), names=["box2.png", "box3.png"])
    assert pl_gans.SuperResolutionDataModule("named", 2, 32).training_names() == ["box2", "box3"]
    with pytest.raises(InputError, match="scale=4"):
        pl_gans.SuperResolutionDataModule("other", 2, 32).setup()


def test_a_note_after_the_first_row_shifts_no_column():
    Path("table.csv").write_text("file;Smiling;Young\n1.jpg;1;0;blurry\n2.jpg;0;1")
    with pytest.raises(InputError, match="line 2 has 4 cells"):
        read_attributes(Path("table.csv"), ["Smiling"])
