"""The DataModule for images with a class, or with attributes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_warn

from pl_gans.data.images import ImageDataModule
from pl_gans.data.layouts import (
    by_split_folder,
    complete_splits,
    name_key,
    other_folders,
    split_folders,
)
from pl_gans.data.pairing import NameIndex
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_share
from pl_gans.media.attributes import read_attributes
from pl_gans.media.scanning import Picture, find_pictures
from pl_gans.transforms import ImageSize


@dataclass(eq=False)
class LabelledImageDataModule(ImageDataModule):
    """Images as "image", with "label": N x labels floats that are 1 where a label holds, else 0.

    `root` holds a folder for each class, perhaps under train, val and test. Or it holds images
    and a table of their attributes. `ImageDataModule` and `BaseDataModule` describe the other
    options. `facts` has the "labels" in order, and their "kind": "classes" or "attributes".

    Args:
        attribute_file: The table, also relative to `root`. By default it is the one file in `root`
            or `root/Anno` with "attr" in its name or, without class folders, the one table there.
        attributes: The columns to use; by default CelebA's usual five if present, or else all.
        held_out: The share set aside for validation where there is no val or test folder.
    """

    batch_size: int = 16
    image_size: ImageSize = 128
    _: KW_ONLY
    attribute_file: str | Path | None = None
    attributes: Sequence[str] | None = None
    held_out: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(held_out=self.held_out)
        if isinstance(self.attributes, str):
            self.attributes = [self.attributes]

    def read(self) -> dict[str, Split]:
        folders = split_folders(self.folder)
        classes = other_folders(folders["train"])
        if path := self._table_file(len(classes) > 1):
            tables = self._by_attributes(path)
        elif self.attributes:
            raise InputError(f"`attributes` needs a table, and none was found in {self.root}.")
        else:
            tables = self._by_classes(folders)
        self.check_files(enough=all(tables.values()))
        return complete_splits([tables], self.held_out)

    def _table_file(self, has_classes: bool) -> Path | None:
        if self.attribute_file:
            return self.located(self.attribute_file)
        files = sorted([*self.folder.glob("[!.~]*.*"), *self.folder.glob("[Aa]nno/[!.~]*.*")])
        sheets = [path for path in files if path.suffix.lower() in (".csv", ".tsv")]
        texts = [path for path in files if path.suffix.lower() == ".txt"]
        found = [path for path in sheets + texts if "attr" in path.name.lower()]
        found = found or ([] if has_classes else sheets or texts)
        if sheets and not found:
            rank_zero_warn(
                f"The folders of {self.root} are taken as classes. If {sheets[0].name} holds the "
                "labels, name it as attribute_file."
            )
        if len(found) > 1:
            raise InputError(
                f"{self.root} has several tables: {', '.join(path.name for path in found)}. "
                "Choose one with attribute_file."
            )
        return found[0] if found else None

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

    def _by_attributes(self, path: Path) -> dict[str, Table]:
        listed = read_attributes(path, self.attributes)
        self._facts = {"labels": listed.names, "kind": "attributes"}
        pictures = find_pictures(self.folder, self.shows_progress)
        rows = self._match(listed.files, pictures, path)
        if not rows:
            self.check_files(enough=False)
        if unlisted := [item.name for item in pictures if item.name not in rows]:
            rank_zero_warn(f"Left out {len(unlisted)} images not in {path}, such as {unlisted[0]}.")
        chosen = [item for item in pictures if item.name in rows]
        store = self.open_images(self.folder, self.reading, chosen)
        labels = Column(
            torch.tensor(listed.values).float(), np.array([rows[name] for name in store.names], int)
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
