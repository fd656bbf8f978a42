"""The layouts of labelled images: class folders, a table of attributes, or StyleGAN's list."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from pl_gans.data.readers import OtherLayoutError, filled_folders
from pl_gans.data.splits import split_folders, splits_among
from pl_gans.errors import InputError
from pl_gans.files import read_json
from pl_gans.media.attributes import Attributes
from pl_gans.media.scanning import PICTURE_SUFFIXES
from pl_gans.media.text import names_image, read_rows

STYLEGAN_LIST = "dataset.json"
MOST_CLASSES = 100_000
_SHARD = re.compile(r"\d{5,}|(part|shard|chunk|batch)[ _-]?\d+", re.IGNORECASE)


def class_folders(root: Path, named: bool) -> dict[str, Path]:
    """Each split's folder, which has a folder for each class."""
    inside = filled_folders(root, PICTURE_SUFFIXES)
    splits = splits_among(inside)
    # Beside "car" and "plane", a "train" without folders of its own is a class.
    is_class = len(splits) == 1 < len(inside) and not filled_folders(
        root / next(iter(splits)), PICTURE_SUFFIXES
    )
    folders = (
        {"train": root}
        if is_class and (named or "train" in splits.values())
        else split_folders(root)
    )
    classes = filled_folders(folders["train"], PICTURE_SUFFIXES)
    if len(classes) < 2:
        raise OtherLayoutError("it needs a folder of images for each of two or more classes")
    if named:
        return folders
    if (root / STYLEGAN_LIST).exists() or any(
        "attr" in path.name.lower() for path in _tables(root)
    ):
        raise OtherLayoutError("a list of labels says more than the folders")
    if all(map(_SHARD.fullmatch, classes)):
        raise OtherLayoutError(
            f"{classes[0]} and {classes[1]} look like shards of one set. If they are classes, pass "
            "layout='folders'"
        )
    return folders


def _tables(root: Path) -> list[Path]:
    files = sorted([*root.glob("[!.~]*.*"), *root.glob("[Aa]nno/[!.~]*.*")])
    return [path for path in files if path.suffix.lower() in (".csv", ".tsv", ".txt")]


def _lists_images(path: Path) -> bool:
    with suppress(InputError):
        rows = read_rows(path, lambda cells: any(map(names_image, cells)))
        return any(len(cells) > 1 and any(map(names_image, cells)) for _, cells in rows)
    return False


def attribute_table(root: Path, named: bool) -> Path:
    """The table with "attr" in its name, or else the only one."""
    tables = _tables(root)
    sheets = [path for path in tables if path.suffix.lower() != ".txt"]
    found = [path for path in tables if "attr" in path.name.lower()]
    if not (found or named) and len(filled_folders(root, PICTURE_SUFFIXES)) > 1:
        found = list(filter(_lists_images, sheets))
    elif not found:
        found = sheets or (tables if named else list(filter(_lists_images, tables)))
    if not found:
        raise OtherLayoutError("it needs a table of attributes, or its name as attribute_file")
    if len(found) > 1:
        raise InputError(
            f"{root} has several tables: {', '.join(path.name for path in found)}. Choose one with "
            "attribute_file."
        )
    return found[0]


def stylegan_list(root: Path, named: bool) -> Path:
    if not (root / STYLEGAN_LIST).is_file():
        raise OtherLayoutError(f"it needs StyleGAN's {STYLEGAN_LIST}")
    return root / STYLEGAN_LIST


def read_stylegan_list(path: Path) -> tuple[Attributes, np.ndarray]:
    """The classes, named by their numbers, with each file's place among them."""
    content = read_json(path)
    rows = content.get("labels") if isinstance(content, dict) else None
    if not (rows and isinstance(rows, list)):
        raise InputError(f"{path} has no labels. For unlabelled images, use ImageFolderDataModule.")
    for number, row in enumerate(rows, 1):
        if not (
            isinstance(row, list)
            and list(map(type, row)) == [str, int]
            and 0 <= row[1] < MOST_CLASSES
        ):
            raise InputError(
                f"{path}: entry {number} is not a file's name and a class number: {row!r:.80}"
            )
    files, numbers = zip(*rows)
    classes, places = np.unique(numbers, return_inverse=True)
    return Attributes(
        list(map(str, classes)), list(files), np.eye(len(classes), dtype=bool)
    ), places
