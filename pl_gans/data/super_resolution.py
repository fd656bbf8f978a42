"""The DataModule for large photos and their shrunken versions."""

import re
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pl_gans.core.batches import Batch, floats
from pl_gans.data.base import BaseDataModule
from pl_gans.data.layouts import complete_splits, resolution_folders, stem_key, words
from pl_gans.data.loader import OrderedLoader, Position
from pl_gans.data.pairing import pair_up
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_at_least, require_choice, require_share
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

    `root` is a folder of photos, which are shrunk on the device by an antialiased bicubic filter.
    Or it has ready-made pairs, as HR and LR folders or in the DIV2K layout. Photos are decoded
    once, into a cache file from which only the crops are read. Validation gets whole images, one
    at a time. `BaseDataModule` describes the other options.

    Args:
        image_size: The side, or (height, width), of a "high" crop; cut to a multiple of `scale`.
        channels: 1 (grey) or 3 (RGB).
        scale: 2, 3, 4 or 8.
        flip: Mirror training crops both ways at random, and transpose square ones.
        crops_per_epoch: The length of an epoch.
        held_out: The share set aside for validation where there is no val or test folder.
    """

    batch_size: int = 16
    image_size: ImageSize = 96
    channels: int = 3
    _: KW_ONLY
    scale: int = 4
    flip: bool = True
    crops_per_epoch: int = 16_000
    held_out: float = 0.0125

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("channels", self.channels, (1, 3))
        require_choice("scale", self.scale, (2, 3, 4, 8))
        require_at_least(1, crops_per_epoch=self.crops_per_epoch)
        require_share(held_out=self.held_out)
        require_at_least(self.scale, image_size=min(as_size(self.image_size)))
        height, width = (side // self.scale for side in as_size(self.image_size))
        self.sizes = {"low": (height, width), "high": (height * self.scale, width * self.scale)}

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {key: (self.channels, *size) for key, size in self.sizes.items()}

    def read(self) -> dict[str, Split]:
        tables = {
            split: self._usable(self._table(*folders), split == "train")
            for split, folders in resolution_folders(self.folder, self.scale).items()
        }
        self.check_files(enough=all(tables.values()))
        splits = complete_splits([tables], self.held_out)
        crops = _Crops(splits["train"].tables, self.sizes, self.scale, self.crops_per_epoch)
        return splits | {"train": crops}

    def _table(self, high: Path, low: Path | None) -> Table:
        reading = Reading(None, self.channels)
        store = self.open_images(high, reading)
        if low:
            stores = {"high": store, "low": self.open_images(low, reading)}
            same = set(map(stem_key, store.names)).intersection(map(stem_key, stores["low"].names))
            return pair_up(stores, self.note_orphan, stem_key if same else _pair_name)
        for name in store.names:
            if any("lr" in words(part) for part in name.split("/")[:-1]):
                raise InputError(
                    f"{high / name} looks like a low-resolution copy. Give as root the folder that "
                    "directly holds the HR and LR folders, or the HR folder alone."
                )
        return Table(store.names, {"high": Column.of(store)})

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


def _pair_name(name: str) -> str:
    """Without the endings that tell partners apart, as in 0001x4.png or img_LR.png."""
    return re.sub(r"(?i)([_-](lr|hr|gt))?([_-]?x[2348])?$", "", stem_key(name), count=1)
