"""The DataModule for images with a class, or with attributes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_warn

from pl_gans.data.images import ImageDataModule
from pl_gans.data.loader import Position
from pl_gans.data.names import name_key
from pl_gans.data.pairing import NameIndex
from pl_gans.data.readers import labels as readers
from pl_gans.data.readers import recognise
from pl_gans.data.splits import by_split_folder, complete_splits
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_share
from pl_gans.media.attributes import Attributes, read_attributes
from pl_gans.media.scanning import PICTURE_SUFFIXES, Picture, find_pictures
from pl_gans.messages import listed
from pl_gans.transforms import ImageSize


@dataclass
class _WeightedSplit(Split):
    """One table, whose rows training draws with replacement. `edges` is their weights' cumsum."""

    edges: np.ndarray

    def draw(self, position: Position) -> dict[str, Any]:
        points = position.random().random(position.batch_size) * self.edges[-1]
        return self.gather(self.edges.searchsorted(points))


@dataclass(eq=False)
class LabelledImageDataModule(ImageDataModule):
    """Images as "image", with "label": N x labels floats that are 1 where a label holds, else 0.

    `root` holds "folders", one for each class, perhaps under train, val and test; or images and a
    "table" of their attributes; or a "stylegan" set with its dataset.json. `ImageDataModule` and
    `BaseDataModule` describe the other options. `facts` has the "labels" in order, and their
    "kind": "classes" or "attributes".

    Args:
        attribute_file: The table, also relative to `root`. By default it is the one file in `root`
            or `root/Anno` with "attr" in its name or, without class folders, the one table there.
        attributes: The columns to use; by default CelebA's usual five if present, or else all.
        held_out: The share set aside for validation where there is no val folder.
        balance: From 0, where training sees each class as often as it occurs, to 1, where it sees
            all equally often. A class of n images is drawn in proportion to n^(1 - `balance`).
    """

    batch_size: int = 16
    image_size: ImageSize = 128
    _: KW_ONLY
    attribute_file: str | Path | None = None
    attributes: Sequence[str] | None = None
    held_out: float = 0.05
    balance: float = 0.0

    layouts = ("folders", "table", "stylegan")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(held_out=self.held_out)
        if not (isinstance(self.balance, Real) and 0 <= self.balance <= 1):
            raise InputError(f"balance must be a number from 0 to 1, not {self.balance!r}.")
        if isinstance(self.attributes, str):
            self.attributes = [self.attributes]

    def read(self) -> dict[str, Split]:
        known: dict[str, Any] = dict(
            zip(
                self.layouts,
                (readers.class_folders, readers.attribute_table, readers.stylegan_list),
            )
        )
        if self.attribute_file:
            self.found_layout, root, found = "table", self.folder, self.located(self.attribute_file)
        else:
            layout = self.layout or ("table" if self.attributes else None)
            self.found_layout, root, found = recognise(self.folder, known, layout, PICTURE_SUFFIXES)
        if isinstance(found, dict):
            tables = self._by_classes(found)
        elif self.found_layout == "table":
            content = read_attributes(found, self.attributes)
            tables = self._by_list(
                root, found, content, np.arange(len(content.files)), "attributes"
            )
        else:
            tables = self._by_list(root, found, *readers.read_stylegan_list(found), "classes")
        self.check_files(enough=all(tables.values()))
        splits = complete_splits([tables], self.held_out)
        return splits | {"train": self._balanced(splits["train"])} if self.balance else splits

    def _balanced(self, split: Split) -> Split:
        if self._facts["kind"] != "classes":
            raise InputError("balance needs one class for each image, not a table of attributes.")
        values, rows = split.column("label")
        numbers = values.argmax(1).numpy()[rows]
        weights = np.bincount(numbers)[numbers] ** -float(self.balance)
        return _WeightedSplit(split.tables, weights.cumsum())

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"balance": self.balance}

    def remarks(self) -> list[str]:
        counts = self.column("label").whole().sum(0).long().tolist()
        names = [f"{name} ({count:,})" for name, count in zip(self.facts["labels"], counts)]
        return [f"{self.facts['kind'].capitalize()}: {listed(names)}."]

    def _by_classes(self, folders: dict[str, Path]) -> dict[str, Table]:
        tables = {name: self.folder_table(path, "image") for name, path in folders.items()}
        inside = (name_key(name).split("/") for name in tables["train"].names)
        labels = sorted({parts[0] for parts in inside if len(parts) > 1})
        if len(labels) < 2:
            self.check_files(enough=False)
            raise InputError(
                f"{folders['train']} needs a folder of images for each of two or more classes, or "
                "a table of attributes (see attribute_file)."
            )
        self._facts = {"labels": labels, "kind": "classes"}
        places = {label: index for index, label in enumerate(labels)}
        for split, table in tables.items():
            rows = np.array([places.get(name_key(name).split("/")[0], -1) for name in table.names])
            for index in np.flatnonzero(rows < 0):
                self.note_orphan(folders[split] / table.names[index], "in no training class")
            table.columns["label"] = Column(torch.eye(len(labels)), rows)
            tables[split] = table.take(np.flatnonzero(rows >= 0))
        return tables

    def _by_list(
        self, root: Path, path: Path, content: Attributes, places: np.ndarray, kind: str
    ) -> dict[str, Table]:
        """The list's file number i has the labels `content.values[places[i]]`."""
        self._facts = {"labels": content.names, "kind": kind}
        pictures = find_pictures(root, self.shows_progress)
        rows = self._match(content.files, pictures, path)
        if not rows:
            self.check_files(enough=False)
        if unlisted := [item.name for item in pictures if item.name not in rows]:
            rank_zero_warn(f"Left out {len(unlisted)} images not in {path}, such as {unlisted[0]}.")
        chosen = [item for item in pictures if item.name in rows]
        store = self.open_images(root, self.reading, chosen)
        labels = Column(
            torch.tensor(content.values).float(), places[[rows[name] for name in store.names]]
        )
        table = Table(store.names, {"image": Column.of(store), "label": labels})
        return by_split_folder(table)

    def _match(self, files: list[str], pictures: list[Picture], table: Path) -> dict[str, int]:
        """Each listed picture's row."""
        index, rows = NameIndex(item.name for item in pictures), {}
        for row, file in enumerate(files):
            if name := index.find(file):
                rows[name] = row
            else:
                self.note_orphan(self.folder / file.lstrip("/"), f"in {table.name}, but not found")
        return rows
