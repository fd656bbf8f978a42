"""The DataModule for images with captions."""

import os
from collections import Counter, defaultdict
from dataclasses import KW_ONLY, dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from pl_gans.core.batches import Batch
from pl_gans.data.images import ImageDataModule
from pl_gans.data.layouts import by_split_folder, complete_splits, split_of, splits_in, stem_key
from pl_gans.data.loader import Position
from pl_gans.data.pairing import NameIndex
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_share
from pl_gans.files import read_text
from pl_gans.media.captions import read_boxes, read_captions
from pl_gans.media.scanning import find_files, find_pictures
from pl_gans.media.words import split_words

# Folders by which the paths of an image and of its text file may differ.
_PARALLEL = frozenset(
    {
        "images",
        "image",
        "imgs",
        "img",
        "jpg",
        "text",
        "texts",
        "txt",
        "text_c10",
        "captions",
        "caps",
        "cub_200_2011",
    }
)


class _Captions(list[list[str]]):
    """All captions of each image. Taking rows gives each one's first."""

    def __getitem__(self, rows: np.ndarray) -> list[str]:  # type: ignore[override]
        return [self.of(row)[0] for row in rows]

    def of(self, row: int) -> list[str]:
        return super().__getitem__(row)


class _AnyCaption(Split):
    def draw(self, position: Position) -> Batch:
        (table,), random = self.tables, position.random()
        chosen, (captions, rows) = position.indices(len(table)), table.columns["caption"]
        options = map(captions.of, rows[chosen])
        return table.gather(chosen) | {
            "caption": [texts[random.integers(len(texts))] for texts in options]
        }


@dataclass(eq=False)
class CaptionedImageDataModule(ImageDataModule):
    """Images as "image", each with a "caption" (text) and a "group" of images that are alike.

    Captions are in a CSV file, in `metadata.jsonl`, or one to a line in `.txt` files beside the
    images or in a parallel folder. Training draws one of an image's captions at each visit;
    evaluation takes the first. `load_size` defaults to 76/64 of `image_size`. `facts` has the
    training captions' "vocabulary". `ImageDataModule` and `BaseDataModule` describe the rest.

    Args:
        caption_file: The table, also relative to `root`, if it is not the only one there.
        caption_column: Its column or key, if that has no usual name such as "caption" or "text".
        held_out: The share set aside for validation where there is no val or test split.
    """

    batch_size: int = 20
    _: KW_ONLY
    caption_file: str | Path | None = None
    caption_column: str | None = None
    held_out: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(held_out=self.held_out)

    def default_load_size(self) -> tuple[int, int]:
        return self.size[0] * 76 // 64, self.size[1] * 76 // 64

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, index: int) -> Batch:
        """Groups stay on the CPU with the captions, since fetching them back would wait."""
        images = super().transfer_batch_to_device(batch["image"], device, index)
        return batch | {"image": images}

    def read(self) -> dict[str, Split]:
        pictures = find_pictures(self.folder, self.shows_progress)
        files = find_files(self.folder, (".txt", ".csv", ".tsv", ".jsonl"))
        index = NameIndex(item.name for item in pictures)
        captions = self._captions([item.name for item in pictures], files, index)
        for item in pictures:
            if not captions.get(item.name):
                problem = "its caption is empty" if item.name in captions else "it has no caption"
                self.note_orphan(self.folder / item.name, problem)
        boxes = {
            index.find(f"{PurePosixPath(file).parent}/images/{name}") or index.find(name): box
            for file in files
            if PurePosixPath(file).name == "bounding_boxes.txt"
            for name, box in read_boxes((self.folder / file).parent).items()
        }
        chosen = [
            item._replace(box=boxes.get(item.name)) for item in pictures if captions.get(item.name)
        ]
        if not chosen:
            self.check_files(enough=False)

        store = self.open_images(self.folder, self.reading, chosen)
        # In the CUB layout a folder is a species, whose captions fit each other's images.
        kinds = [os.path.dirname(name) if boxes else name for name in store.names]
        columns = {
            "image": store,
            "caption": _Captions(captions[name] for name in store.names),
            "group": torch.from_numpy(np.unique(kinds, return_inverse=True)[1]),
        }
        table = Table(store.names, {key: Column.of(values) for key, values in columns.items()})
        tables = by_split_folder(table, self._listed_splits(files, index))
        self.check_files(enough=all(tables.values()))
        if not tables["train"]:
            raise InputError(f"All images in {self.root} are held out. Add a training split.")
        splits = complete_splits([tables], self.held_out)
        texts = (text for name in splits["train"].tables[0].names for text in captions[name])
        self._facts = {"vocabulary": sorted({word for text in texts for word in split_words(text)})}
        return splits | {"train": _AnyCaption(splits["train"].tables)}

    def _captions(
        self, names: list[str], files: list[str], index: NameIndex
    ) -> dict[str, list[str]]:
        """The captions that have words, for each image that has any entry at all."""
        beside = {_place(file): file for file in files if file.lower().endswith(".txt")}
        found: dict[str, list[str]] = defaultdict(list)
        if not self.caption_file:
            for name in names:
                if file := beside.get(_place(name)):
                    found[name] += read_text(self.folder / file).split("\n")
        rivals = [file for file in files if file.lower().endswith((".csv", ".tsv", ".jsonl"))]
        if found and rivals:
            raise InputError(
                f"{self.root} has both text files and {rivals[0]}. Name that as caption_file if it "
                "holds the captions, and otherwise move it away."
            )
        for table in [] if found else self._tables(files):
            prefix = os.path.relpath(table.parent, self.folder) + "/"
            own = set(splits_in(prefix))

            def known(cell: str) -> bool:
                return bool(index.matches(cell))

            for entry, caption in read_captions(table, self.caption_column, known):
                match = index.find(prefix + entry) or index.find(entry)
                # A split's table never speaks for a file of the same name in another split.
                if match and own <= (set(splits_in(match)) or own):
                    found[match].append(caption)
                else:
                    self.note_orphan(
                        self.folder / entry.lstrip("/"), f"in {table.name}, but not found"
                    )
        return {
            name: [text.strip() for text in texts if split_words(text)]
            for name, texts in found.items()
        }

    def _tables(self, files: list[str]) -> list[Path]:
        if self.caption_file:
            return [self.located(self.caption_file)]
        tables = [
            self.folder / file
            for file in files
            if not file.lower().endswith(".txt") or file.lower() == "captions.txt"
        ]
        tables = [path for path in tables if path.stem.lower() == "metadata"] or tables
        if not tables:
            raise InputError(
                f"{self.root} has no captions. Put a .txt file beside each image, or add a CSV "
                "file of file and caption, or a metadata.jsonl."
            )
        if max(Counter(path.parent for path in tables).values()) > 1:
            raise InputError(
                f"{self.root} has several tables: {', '.join(path.name for path in tables)}. "
                "Choose one with caption_file."
            )
        return tables

    def _listed_splits(self, files: list[str], index: NameIndex) -> dict[str, str]:
        """From files such as test.txt in `root`, which name an image on each line."""
        return {
            name: split
            for file in files
            if file.endswith(".txt") and (split := split_of(file.removesuffix(".txt")))
            for line in read_text(self.folder / file).split("\n")
            if line.strip() and (name := index.find(line.strip()))
        }


def _place(name: str) -> tuple[str, ...]:
    *folders, stem = stem_key(name).split("/")
    return *(part for part in folders if part.lower() not in _PARALLEL), stem
