"""The DataModule for images with captions."""

import os
from collections import defaultdict
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from pl_gans.core.batches import Batch
from pl_gans.data.images import ImageDataModule
from pl_gans.data.loader import Position
from pl_gans.data.pairing import NameIndex
from pl_gans.data.readers import captions as readers
from pl_gans.data.readers import recognise
from pl_gans.data.splits import by_split_folder, complete_splits, splits_of_paths
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_share
from pl_gans.files import read_text
from pl_gans.media.captions import read_boxes, read_captions
from pl_gans.media.scanning import find_files, find_pictures
from pl_gans.media.words import split_words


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

    Captions are one to a line in "text-files" beside the images or in a parallel folder; in a
    "table", as CSV or `metadata.jsonl`; or in the lists of "coco" or "flickr". Training draws one
    of an image's captions at each visit; evaluation takes the first. `load_size` defaults to 76/64
    of `image_size`. `facts` has the training captions' "vocabulary". `ImageDataModule` and
    `BaseDataModule` describe the rest.

    Args:
        caption_file: The table, also relative to `root`, if it is not the only one there.
        caption_column: The captions' column or key, if it has no usual name such as "caption".
        held_out: The share set aside for validation where there is no val split.
    """

    batch_size: int = 20
    _: KW_ONLY
    caption_file: str | Path | None = None
    caption_column: str | None = None
    held_out: float = 0.05

    layouts = ("text-files", "table", "coco", "flickr")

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
        files = find_files(self.folder, readers.SUFFIXES)
        index = NameIndex(item.name for item in pictures)
        self._listed: dict[str, str] = {}
        captions = self._captions([item.name for item in pictures], files, index)
        self._read_split_lists(files, index)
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
        tables = by_split_folder(table, self._listed)
        self.check_files(enough=all(tables.values()))
        if not tables["train"]:
            raise InputError(f"All images in {self.root} are held out. Add a training split.")
        splits = complete_splits([tables], self.held_out)
        texts = (text for name in splits["train"].tables[0].names for text in captions[name])
        self._facts = {"vocabulary": sorted({word for text in texts for word in split_words(text)})}
        return splits | {"train": _AnyCaption(splits["train"].tables)}

    def remarks(self) -> list[str]:
        name, (caption,) = self.training_names()[0], self.column("caption").first(1).whole()
        return [
            f"A pair: {name} with {caption!r:.80}.",
            f"Words: {len(self.facts['vocabulary']):,}.",
        ]

    def _captions(
        self, names: list[str], files: list[str], index: NameIndex
    ) -> dict[str, list[str]]:
        """The captions that have words, for each image that has any entry at all."""
        every = readers.text_files, readers.tables, readers.coco_lists, readers.flickr_list
        known: dict[str, Any] = {
            name: partial(reader, files=files, images=names)
            for name, reader in zip(self.layouts, every)
        }
        if self.caption_file:
            self.found_layout = "table"
            found = self._from_tables([self.located(self.caption_file)], names, index)
        else:
            self.found_layout, _, sources = recognise(self.folder, known, self.layout, ())
            if isinstance(sources, dict):
                found = {
                    name: read_text(self.folder / file).split("\n")
                    for name, file in sources.items()
                }
            else:
                found = self._from_tables([self.folder / file for file in sources], names, index)
        return {
            name: [text.strip() for text in texts if split_words(text)]
            for name, texts in found.items()
        }

    def _from_tables(
        self, tables: list[Path], names: list[str], index: NameIndex
    ) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        paths = [Path(os.path.relpath(table, self.folder)).as_posix() for table in tables]
        folder_splits, named_splits = (
            splits_of_paths([*names, *paths]),
            readers.splits_of_lists(paths),
        )
        for table, path in zip(tables, paths):
            prefix, own = (
                f"{PurePosixPath(path).parent}/",
                folder_splits.get(path) or named_splits.get(path),
            )
            for entry, caption in read_captions(
                table, self.caption_column, lambda cell: bool(index.matches(cell))
            ):
                matches = index.matches(prefix + entry) or index.matches(entry)
                # A split's table never speaks for a file of the same name in another split.
                matches = [
                    name for name in matches if not own or folder_splits.get(name, own) == own
                ]
                if len(matches) > 1:
                    raise InputError(
                        f"In {table}, {entry} could be {matches[0]} or {matches[1]}. Name its "
                        "folder too."
                    )
                if not matches:
                    self.note_orphan(
                        self.folder / entry.lstrip("/"), f"in {table.name}, but not found"
                    )
                    continue
                found[matches[0]].append(caption)
                if own and len(tables) > 1:
                    self._listed[matches[0]] = own
        return found

    def _read_split_lists(self, files: list[str], index: NameIndex) -> None:
        """Files such as test.txt name an image on each line. One beside test.jpg is its caption."""
        lists = [file for file in files if file.lower().endswith(".txt") and file.count("/") < 2]
        for file, split in readers.splits_of_lists(
            [file for file in lists if not index.matches(PurePosixPath(file).stem)]
        ).items():
            lines = enumerate(map(str.strip, read_text(self.folder / file).split("\n")), 1)
            found = {(number, line): index.find(line) for number, line in lines if line}
            known = any(found.values())
            for (number, line), name in found.items():
                if name:
                    self._listed[name] = split
                elif known:
                    self.note_orphan(
                        self.folder / line.lstrip("/"), f"in {file}, line {number}, but not found"
                    )
                else:
                    raise InputError(
                        f"{self.folder / file}, line {number}: {line!r:.80} matches no image, "
                        "nor does any other line."
                    )
