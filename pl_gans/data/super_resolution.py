"""The DataModule for large photos and their shrunken versions."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, cast, get_args

import numpy as np
import torch
from torch import Tensor

from pl_gans.core.batches import Batch, floats
from pl_gans.core.reporting import iteration
from pl_gans.data.base import BaseDataModule
from pl_gans.data.loader import OrderedLoader, Position, StepLoader
from pl_gans.data.names import stem_key
from pl_gans.data.pair_pool import PairPool
from pl_gans.data.pairing import pair_up
from pl_gans.data.readers import recognise, resolutions
from pl_gans.data.splits import complete_splits
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_at_least, require_choice, require_share
from pl_gans.media.bands import check_value_range
from pl_gans.media.scanning import PICTURE_SUFFIXES
from pl_gans.media.store import Reading
from pl_gans.randomness import seeded
from pl_gans.transforms import (
    ImageSize,
    SecondOrderDegradation,
    as_size,
    center_crop,
    random_turn,
    resize,
    sharpen,
    together,
)
from pl_gans.transforms.blur import reflect
from pl_gans.transforms.degradation import Degradation

# Real-ESRGAN damages 400 px and then cuts out 256, so that few pairs show a padded border.
SURROUNDINGS = 400 / 256
MOST_POOLED = 10_000
# The side of a held-out photo's centre. Damaging all of a camera's photo would take gigabytes.
LARGEST_DAMAGED = 1024


@dataclass
class _Crops(Split):
    """Draws aligned windows. `sizes` are those of each key, and `scale` the step between them.

    With `surroundings`, it draws windows of that size instead, and fills up smaller photos.
    """

    sizes: dict[str, tuple[int, int]]
    scale: int
    length: int
    surroundings: tuple[int, int] | None = None

    def __len__(self) -> int:
        return self.length

    def draw(self, position: Position) -> Batch:
        (table,) = self.tables
        chosen = position.indices(len(table))
        store, rows = table.columns["high"]
        if self.surroundings:
            sizes = np.minimum(store.sizes[rows[chosen]], self.surroundings)
            corners = position.random().integers(store.sizes[rows[chosen]] - sizes + 1)
            windows = []
            for row, corner, size in zip(rows[chosen], corners, sizes):
                below, beside = (self.surroundings - size).tolist()
                window = store.windows(row[None], corner[None], size)
                windows.append(reflect(window, 0, below, 0, beside))
            return {"high": torch.cat(windows)}
        step = self.scale if "low" in table.columns else 1
        room = (store.sizes[rows[chosen]] - self.sizes["high"]) // step
        corners = position.random().integers(room + 1)
        return {
            key: store.windows(
                rows[chosen], corners * (step if key == "high" else 1), self.sizes[key]
            )
            for key, (store, rows) in table.columns.items()
        }


@dataclass
class _Damaged:
    """The centres of photos, each with damage that follows from its number and is made once."""

    photos: Split
    degrade: SecondOrderDegradation
    _made: dict[int, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.photos)

    def gather(self, indices: np.ndarray) -> Batch:
        (index,) = indices.tolist()
        photo = self.photos.gather(indices)["high"]
        height, width = (min(side, LARGEST_DAMAGED) for side in photo.shape[2:])
        high = _cut(center_crop(photo, (height, width)), self.degrade.scale)
        if index not in self._made:
            with seeded(0, "held-out damage", index):
                self._made[index] = self.degrade(high)
        return {"low": self._made[index], "high": high}


def _cut(images: Tensor, multiple: int) -> Tensor:
    height, width = (side // multiple * multiple for side in images.shape[2:])
    return images[:, :, :height, :width]


@dataclass(eq=False)
class SuperResolutionDataModule(BaseDataModule):
    """Crops of photos as "high", and the same crops `scale` times smaller as "low".

    `root` is a folder of "photos", which are shrunk on the device as `degradation` says.
    Or it has ready-made pairs: in "folders" such as HR and LR, or by "names" such as x_HR.png and
    x_LR.png. Photos are decoded once, into a cache file from which only the crops are read.
    Validation gets whole images, one at a time; with the second-order degradation, their central
    1,024 px. `BaseDataModule` describes the other options.

    Args:
        image_size: The side, or (height, width), of a "high" crop; cut to a multiple of `scale`.
        channels: 1 (grey) or 3 (RGB).
        scale: 2, 3, 4 or 8; or 1, for repairing images without enlarging them.
        flip: Mirror training crops both ways at random, and transpose square ones.
        crops_per_epoch: The length of an epoch.
        held_out: The share set aside for validation where there is no val folder.
        value_range: In files of over 8 bits, the values that stand for black and white.
        degradation: How photos are shrunk: by an antialiased "bicubic" filter, or through
            Real-ESRGAN's "second-order" blur, noise and JPEG, which teach a model to repair real
            photos. By default it is the one in the model's paper.
        sharpen: With the second-order degradation, train towards sharpened crops. The crops as they
            were are then under "unsharpened".
        pool_size: With the second-order degradation, batches are drawn from a pool of this many
            finished pairs, so that each holds many kinds of damage. 0 is no pool.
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
    degradation: Degradation | None = None
    sharpen: bool = True
    pool_size: int = 180

    layouts = ("photos", "folders", "names")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("channels", self.channels, (1, 3))
        require_choice("scale", self.scale, (1, 2, 3, 4, 8))
        require_choice("degradation", self.degradation, (None, *get_args(Degradation)))
        if not (isinstance(self.pool_size, int) and 0 <= self.pool_size <= MOST_POOLED):
            raise InputError(
                f"pool_size must be a whole number from 0 to {MOST_POOLED:,}, "
                f"not {self.pool_size!r}."
            )
        require_at_least(1, crops_per_epoch=self.crops_per_epoch)
        require_share(held_out=self.held_out)
        check_value_range(self.value_range)
        require_at_least(self.scale, image_size=min(as_size(self.image_size)))
        height, width = (side // self.scale for side in as_size(self.image_size))
        self.sizes = {"low": (height, width), "high": (height * self.scale, width * self.scale)}
        self.degrade = SecondOrderDegradation(self.scale)
        self._degradation: str = self.degradation or "bicubic"
        self._pool = PairPool(self.pool_size)

    @property
    def _paired(self) -> bool:
        return "low" in self.splits["train"].tables[0].columns

    @property
    def _damages(self) -> bool:
        return self._degradation == "second-order" and not self._paired

    def follow(self, trained: Mapping[str, Any]) -> None:
        published = getattr(getattr(self._module(), "task", None), "degradation", "bicubic")
        self._degradation = self.degradation or trained.get("degradation") or published

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        if stage == "fit" and self._paired and self.degradation == "second-order":
            raise InputError(
                f"{self.folder} holds ready-made pairs, and the second-order degradation makes its "
                "own. Give the folder of the large photos alone or, to train on these pairs, set "
                "degradation=None (--data.degradation null)."
            )
        if stage == "fit" and self.scale == 1 and not (self._paired or self._damages):
            raise InputError(
                "At scale=1 a bicubic copy is the photo itself, and there is nothing to learn. "
                "Give ready-made pairs, or set degradation='second-order'."
            )

    def teardown(self, stage: str | None = None) -> None:
        super().teardown(stage)
        self._pool = PairPool(self.pool_size)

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

    def _crops(self) -> _Crops:
        """The degradation may become known only after the photos were read."""
        crops = cast(_Crops, self.splits["train"])
        height, width = (round(side * SURROUNDINGS) * self.scale for side in self.sizes["low"])
        return replace(crops, surroundings=(height, width)) if self._damages else crops

    def train_dataloader(self) -> StepLoader:
        loader = super().train_dataloader()
        loader.source = self._crops()
        return loader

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
        copy = "a shrunken and damaged copy" if self._damages else "a shrunken copy"
        return [f"A pair: from {names.get('low', copy)} to {names['high']}."]

    def _usable(self, table: Table, training: bool) -> Table:
        store, rows = table.columns["high"]
        # Scoring needs an 11 px window within a border of `scale`, after cutting to a multiple.
        least = self.sizes["high"] if training else (11 + 3 * self.scale,) * 2
        usable = []
        for index, row in enumerate(rows):
            size, reason = store.sizes[row], None
            if (size < least).any():
                reason = "{}x{} is smaller than {}x{}".format(*size, *least)
                reason += ". A lower image_size would keep it" if training else ""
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
        photos = self.splits[split]
        damaged = self._degradation == "second-order" and "low" not in photos.tables[0].columns
        return OrderedLoader(_Damaged(photos, self.degrade) if damaged else photos, 1)

    def augment(self, batch: Batch) -> Batch:
        if self._damages:
            return self._damaged_batch(batch["high"])
        if self.flip:
            batch = dict(zip(batch, together(random_turn, *batch.values())))
        return floats(self.finish(batch))

    def _damaged_batch(self, crops: Tensor) -> Batch:
        pairs = self._pooled_pairs(crops) if self.trainer and self.pool_size else self._pairs(crops)
        layout = torch.channels_last
        batch = floats({key: part.contiguous(memory_format=layout) for key, part in pairs.items()})
        if not self.sharpen:
            return batch
        sharpened = sharpen(batch["high"]).contiguous(memory_format=layout)
        return batch | {"high": sharpened, "unsharpened": batch["high"]}

    def _pairs(self, crops: Tensor) -> Batch:
        """Damage crops with their surroundings, and cut the same window from both: uint8."""
        high = random_turn(crops) if self.flip else crops
        low = self.degrade(sharpen(high) if self.sharpen else high)
        for axis, side in enumerate(self.sizes["low"], 2):
            start = int(torch.randint(low.shape[axis] - side + 1, ()))
            low = low.narrow(axis, start, side)
            high = high.narrow(axis, start * self.scale, side * self.scale)
        return {"low": low, "high": high}

    def _pooled_pairs(self, crops: Tensor) -> Batch:
        assert self.trainer
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        now = Position(len(crops), self._seed(), iteration(self.trainer), rank, ranks)

        def pairs_at(step: int) -> Batch:
            drawn = (
                crops if step == now.step else self._crops().draw(now._replace(step=step))["high"]
            )
            with seeded(now.seed, "damage", step, rank, device=crops.device):
                return self._pairs(drawn.to(crops.device))

        return self._pool.exchange(pairs_at(now.step), now, pairs_at)

    def finish(self, batch: Batch) -> Batch:
        if "high" not in batch:
            return batch
        high = _cut(batch["high"], self.scale)
        height, width = (side // self.scale for side in high.shape[2:])
        # Shrinking uint8 rounds as a saved file does, which is what the model will be given.
        low = batch["low"] if "low" in batch else resize(high, (height, width), "bicubic")
        return {"low": low.contiguous(memory_format=torch.channels_last), "high": high}

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"flip": self.flip, "crops_per_epoch": self.crops_per_epoch}
        if not self._paired:
            settings["degradation"] = self._degradation
        if self._damages:
            settings |= {"sharpen": self.sharpen, "pool_size": self.pool_size}
        return settings
