"""The DataModule for large photos and their shrunken versions."""

import os
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from pl_gans.core.batches import Batch, floats
from pl_gans.data.base import BaseDataModule
from pl_gans.data.loader import OrderedLoader, Position
from pl_gans.data.names import stem_key
from pl_gans.data.pairing import pair_up
from pl_gans.data.readers import recognise, resolutions
from pl_gans.data.splits import complete_splits
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import require_at_least, require_choice, require_share
from pl_gans.media.bands import check_value_range
from pl_gans.media.scanning import PICTURE_SUFFIXES
from pl_gans.media.store import Reading
from pl_gans.transforms import ImageSize, as_size, random_turn, resize, together


@dataclass
class _Crops(Split):
    """Draws aligned windows. `sizes` are those of each key, and `scale` the step between them."""

    sizes: dict[str, tuple[int, int]]
    scale: int
    length: int

    def __len__(self) -> int:
        return self.length

    def draw(self, position: Position) -> Batch:
        (table,) = self.tables
        chosen = position.indices(len(table))
        store, rows = table.columns["high"]
        step = self.scale if "low" in table.columns else 1
        room = (store.sizes[rows[chosen]] - self.sizes["high"]) // step
        corners = position.random().integers(room + 1)
        return {
            key: store.windows(
                rows[chosen], corners * (step if key == "high" else 1), self.sizes[key]
            )
            for key, (store, rows) in table.columns.items()
        }


@dataclass(eq=False)
class SuperResolutionDataModule(BaseDataModule):
    """Crops of photos as "high", and the same crops `scale` times smaller as "low".

    `root` is a folder of "photos", which are shrunk on the device by an antialiased bicubic filter.
    Or it has ready-made pairs: in "folders" such as HR and LR, or by "names" such as x_HR.png and
    x_LR.png. Photos are decoded once, into a cache file from which only the crops are read.
    Validation gets whole images, one at a time. `BaseDataModule` describes the other options.

    Args:
        image_size: The side, or (height, width), of a "high" crop; cut to a multiple of `scale`.
        channels: 1 (grey) or 3 (RGB).
        scale: 2, 3, 4 or 8.
        flip: Mirror training crops both ways at random, and transpose square ones.
        crops_per_epoch: The length of an epoch.
        held_out: The share set aside for validation where there is no val folder.
        value_range: In files of over 8 bits, the values that stand for black and white.
    """

    batch_size: int = 16
    image_size: ImageSize = 96
    channels: int = 3
    _: KW_ONLY
    scale: int = 4
    flip: bool = True
    crops_per_epoch: int = 16_000
    held_out: float = 0.0125
    value_range: tuple[float, float] | None = None

    layouts = ("photos", "folders", "names")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("channels", self.channels, (1, 3))
        require_choice("scale", self.scale, (2, 3, 4, 8))
        require_at_least(1, crops_per_epoch=self.crops_per_epoch)
        require_share(held_out=self.held_out)
        check_value_range(self.value_range)
        require_at_least(self.scale, image_size=min(as_size(self.image_size)))
        height, width = (side // self.scale for side in as_size(self.image_size))
        self.sizes = {"low": (height, width), "high": (height * self.scale, width * self.scale)}

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {key: (self.channels, *size) for key, size in self.sizes.items()}

    def read(self) -> dict[str, Split]:
        readers = resolutions.plain_photos, resolutions.resolution_folders, resolutions.marked_names
        known = {
            name: partial(reader, scale=self.scale) for name, reader in zip(self.layouts, readers)
        }
        self.found_layout, _, found = recognise(self.folder, known, self.layout, PICTURE_SUFFIXES)
        tables = {
            split: self._usable(self._table(*folders), split == "train")
            for split, folders in found.items()
        }
        self.check_files(enough=all(tables.values()))
        splits = complete_splits([tables], self.held_out)
        crops = _Crops(splits["train"].tables, self.sizes, self.scale, self.crops_per_epoch)
        return splits | {"train": crops}

    def _table(self, high: resolutions.Photos, low: resolutions.Photos | None) -> Table:
        reading = Reading(None, self.channels, value_range=self.value_range)
        store = self.open_images(high.folder, reading, high.pictures)
        if not low:
            return Table(store.names, {"high": Column.of(store)})
        stores = {"high": store, "low": self.open_images(low.folder, reading, low.pictures)}
        same = set(map(stem_key, store.names)).intersection(map(stem_key, stores["low"].names))
        return pair_up(stores, self.note_orphan, stem_key if same else resolutions.pair_name)

    def remarks(self) -> list[str]:
        names = {
            key: os.path.relpath(store.root / store.names[rows[0]], self.folder)
            for key, (store, rows) in self.splits["train"].tables[0].columns.items()
        }
        return [f"A pair: from {names.get('low', 'a shrunken copy')} to {names['high']}."]

    def _usable(self, table: Table, training: bool) -> Table:
        store, rows = table.columns["high"]
        # Scoring needs an 11 px window within a border of `scale`, after cutting to a multiple.
        least = self.sizes["high"] if training else (11 + 3 * self.scale,) * 2
        usable = []
        for index, row in enumerate(rows):
            size, reason = store.sizes[row], None
            if (size < least).any():
                reason = "{}x{} is smaller than {}x{}".format(*size, *least)
            elif low := table.columns.get("low"):
                small = low.values.sizes[low.rows[index]]
                if (small != size // self.scale).any():
                    reason = "{}x{} is not {} times its partner's {}x{}".format(
                        *size, self.scale, *small
                    )
            if reason:
                self.note_orphan(store.root / store.names[row], reason)
            else:
                usable.append(index)
        return table.take(np.array(usable, int))

    def ordered(self, split: str) -> OrderedLoader:
        return OrderedLoader(self.splits[split], 1)

    def augment(self, batch: Batch) -> Batch:
        if self.flip:
            batch = dict(zip(batch, together(random_turn, *batch.values())))
        return floats(self.finish(batch))

    def finish(self, batch: Batch) -> Batch:
        if "high" not in batch:
            return batch
        height, width = (side // self.scale for side in batch["high"].shape[2:])
        high = batch["high"][:, :, : height * self.scale, : width * self.scale]
        # Shrinking uint8 rounds as a saved file does, which is what the model will be given.
        low = batch["low"] if "low" in batch else resize(high, (height, width), "bicubic")
        return {"low": low.contiguous(memory_format=torch.channels_last), "high": high}

    def settings(self) -> dict[str, Any]:
        return {"flip": self.flip, "crops_per_epoch": self.crops_per_epoch}
