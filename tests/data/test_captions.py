import csv
import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pl_gans
from pl_gans.errors import InputError
from pl_gans.media.captions import read_captions
from pl_gans.media.words import slug, split_words
from tests.drawn import write

CAPTIONS = {
    "a.png": 'A "red" bird, small; fast',
    "b b.PNG": "красная птица",
    "sub/c.png": "빨간 새",
}


@pytest.fixture
def root():
    for shade, name in enumerate(CAPTIONS):
        write(Path("set/images", name), np.full((40, 50, 3), shade))
    return Path("set")


def read(root, **options):
    data = pl_gans.CaptionedImageDataModule(root, 2, 32, **options)
    images, captions = (data.column(key).whole() for key in ("image", "caption"))
    return dict(zip(images[:, 0, 0, 0].tolist(), captions))


def as_text_files(root, folder):
    for name, caption in CAPTIONS.items():
        path = (root / folder / name).with_suffix(".txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"\n{caption}\r\n\r\n", "utf-8-sig")


def as_table(root, separator, header=(("file", "caption"),), order=1):
    with (root / "Captions.CSV").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [*header, ("", ""), *CAPTIONS.items(), ()]
        csv.writer(file, delimiter=separator).writerows(row[::order] for row in rows)


def as_json_lines(root):
    rows = ({"file_name": f"images/{name}", "text": text} for name, text in CAPTIONS.items())
    (root / "metadata.jsonl").write_text("\n\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    "save",
    [
        lambda root: as_text_files(root, "images"),
        lambda root: as_text_files(root, "text"),
        lambda root: as_table(root, ","),
        lambda root: as_table(root, ";", [("My birds",), ("file", "caption")]),
        lambda root: as_table(root, "\t", []),
        lambda root: as_table(root, ",", order=-1),
        as_json_lines,
    ],
)
def test_every_layout_gives_the_same_captions(root, save):
    save(root)
    assert read(root) == dict(enumerate(CAPTIONS.values()))


def test_missing_and_empty_captions_are_named_together(root):
    as_text_files(root, "images")
    (root / "images/a.txt").unlink()
    (root / "images/sub/c.txt").write_text(" ... \n")
    with pytest.raises(InputError, match=r"(?s)a\.png: it has no caption.*c\.png: its caption is"):
        read(root)
    with pytest.warns(UserWarning, match="Skipped 2"):
        assert read(root, skip_broken=True) == {1: CAPTIONS["b b.PNG"]}


def test_an_unclear_column_is_asked_for(root):
    rows = [f"{name},one,two" for name in CAPTIONS]
    (root / "table.csv").write_text("\n".join(["file,english,french", *rows]))
    with pytest.raises(InputError, match="caption_column, from: english, french"):
        read(root)
    assert set(read(root, caption_column="french").values()) == {"two"}


def test_the_birds_are_cut_to_their_boxes_and_grouped_by_species():
    names = ["001.Gull/a.jpg.png", "001.Gull/b.png", "002.Tern/c.png"]
    pixels = np.zeros((200, 300, 3))
    pixels[40:100, 190:250] = 200
    for name in names:
        write(Path("birds/CUB_200_2011/images", name), pixels)
        (path := Path("birds/text", name).with_suffix(".txt")).parent.mkdir(0o777, True, True)
        path.write_text("first one\nsecond one")
    lists = Path("birds/CUB_200_2011")
    (lists / "images.txt").write_text("".join(f"{i} {name}\n" for i, name in enumerate(names)))
    (lists / "bounding_boxes.txt").write_text("".join(f"{i} 200.0 50.0 40 40\n" for i in range(3)))
    data = pl_gans.CaptionedImageDataModule("birds", 12, 32)
    assert data.column("image").whole().unique().tolist() == [200]
    assert data.column("group").whole().tolist() == [0, 0, 1]
    assert set(next(iter(data.train_dataloader()))["caption"]) == {"first one", "second one"}


def test_the_vocabulary_is_the_training_splits():
    for split, caption in (("train", "Ein Bär"), ("test", "ein Fuchs")):
        write(Path(split, "a.png"), torch.zeros(32, 32, 3))
        Path(split, "a.txt").write_text(unicodedata.normalize("NFD", caption))
    assert pl_gans.CaptionedImageDataModule(".", 2, 32).facts == {"vocabulary": ["bär", "ein"]}


@pytest.mark.parametrize(
    "text, words",
    [
        ("Café, naïve!", "café naïve"),
        ("लाल चिड़िया", "लाल चिड़िया"),
        ("一只红色的鸟", "一 只 红 色 的 鸟"),
        ("红鸟OK", "红 鸟 ok"),
        ("นกสีแดง", "น ก สี แ ด ง"),
        ("2 cats🐈🐈", "2 cats 🐈 🐈"),
    ],
)
def test_words_of_any_script_are_kept(text, words):
    assert split_words(text) == words.split()


@given(st.text())
def test_a_slug_is_one_short_harmless_name(text):
    assert not set(slug(text)) & set('/\\.:\0\n "<>') and len(slug(text).encode()) <= 192


@given(st.lists(st.text("ab ,;\t\"'|é", max_size=12), min_size=1), st.sampled_from(",;\t"))
def test_any_caption_survives_a_spreadsheet(captions, separator):
    rows = [(f"{index}.png", f"x{caption}x") for index, caption in enumerate(captions)]
    with Path("table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("file", "caption"), *rows])
    assert list(read_captions(Path("table.csv"), None, lambda _: False)) == rows


@pytest.mark.parametrize(
    "table",
    [",id,caption\n0,1,one\n1,0,zero", "url,file,caption\nx/7.jpg,1.png,one\nx/8.jpg,0.png,zero"],
)
def test_row_numbers_and_addresses_are_not_taken_for_files(table):
    for shade in (0, 1):
        write(Path(f"set/{shade}.png"), np.full((32, 32, 3), shade))
    Path("set/table.csv").write_text(table)
    assert read("set") == {0: "zero", 1: "one"}
    Path("set/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(InputError, match="layout='text-files' or layout='table'"):
        read("set")


def test_a_held_out_caption_never_goes_to_a_training_image():
    for split, files in (("train", "12"), ("test", "1")):
        for name in files:
            write(Path(split, f"{name}.png"), np.zeros((32, 32, 3)))
        Path(split, "metadata.csv").write_text(f"file,text\n1.png,{split}\n2.png,{split}")
    with pytest.raises(InputError, match=r"2\.png: in metadata\.csv, but not found"):
        read(".")
