"""DataModules for two domains of images, paired or not."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch.nn.functional as F
from lightning.pytorch.utilities import rank_zero_info

from pl_gans.core.batches import Batch
from pl_gans.data.images import ImageDataModule
from pl_gans.data.layouts import (
    complete_splits,
    domain_folders,
    has_domains,
    other_folders,
    split_folders,
    split_of,
    stem_key,
)
from pl_gans.data.pairing import pair_up
from pl_gans.data.tables import Split, Table
from pl_gans.errors import InputError, require_choice, require_share
from pl_gans.media.reading import Half, check_reading, read_image
from pl_gans.media.store import ImageStore
from pl_gans.transforms import resize, together

USUAL_DOMAINS = ("A", "B")
SAMPLED_FILES = 8


@dataclass(eq=False)
class TwoDomainDataModule(ImageDataModule):
    """Training cuts `image_size` from 286/256 of it by default. Evaluation sees whole images.

    Args:
        domains: The folder names of A and B, if they are not "A" and "B".
        held_out: The share set aside for validation where there is no val or test folder.
    """

    batch_size: int = 1
    _: KW_ONLY
    domains: Sequence[str] | None = None
    held_out: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(held_out=self.held_out)

    def default_load_size(self) -> tuple[int, int]:
        return round(self.size[0] * 286 / 256), round(self.size[1] * 286 / 256)

    def finish(self, batch: Batch) -> Batch:
        return {key: resize(images, self.size, "bicubic") for key, images in batch.items()}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"domains": self.domains and list(self.domains)}

    def complete(self, found: list[dict[str, Table]]) -> dict[str, Split]:
        self.check_files(enough=all(table for tables in found for table in tables.values()))
        return complete_splits(found, self.held_out)


@dataclass(eq=False)
class PairedImageDataModule(TwoDomainDataModule):
    """Aligned images, as "input" and "target". Both get the same crop, flip and `transform`.

    `root` holds files with A on the left and B on the right, or folders A and B whose files match
    by name. Either may be divided into train, val and test. `TwoDomainDataModule`,
    `ImageDataModule` and `BaseDataModule` describe the other options.

    Args:
        direction: Which of the two is the input.
        input_channels: The input's channels; `channels` is the target's.
        label_map: The one, if any, whose colours stand for classes and must not be blended.
    """

    _: KW_ONLY
    direction: Literal["AtoB", "BtoA"] = "AtoB"
    input_channels: int = 3
    label_map: Literal["input", "target"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_reading(self.input_channels, self.fit)
        require_choice("direction", self.direction, ("AtoB", "BtoA"))
        require_choice("label_map", self.label_map, ("input", "target", None))

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {"input": (self.input_channels, *self.size), "target": (self.channels, *self.size)}

    def read(self) -> dict[str, Split]:
        if self.domains or has_domains(self.folder, USUAL_DOMAINS):
            a, b = domain_folders(self.folder, self.domains or USUAL_DOMAINS)
            for split in a.keys() ^ b.keys():
                raise InputError(f"{(a | b)[split]} has no counterpart in the other domain.")
            return self.complete([{name: self._pairs(a[name], b[name]) for name in a}])
        folders = split_folders(self.folder)
        if len(names := other_folders(folders["train"])) == 2:
            raise InputError(
                f"{folders['train']} has the folders {names[0]} and {names[1]}. If they hold the "
                f"two sides of each pair, name the input's first, as in domains={names}. Pairs "
                "that are side by side in one file belong in one folder."
            )
        return self.complete([{name: self._pairs(path, None) for name, path in folders.items()}])

    def _pairs(self, a: Path, b: Path | None) -> Table:
        sides: list[tuple[Path, Half | None]]
        sides = [(a, None), (b, None)] if b else [(a, "left"), (a, "right")]
        stores = {}
        for key, (folder, half) in zip(
            self.image_shapes, sides[:: 1 if self.direction == "AtoB" else -1]
        ):
            channels, nearest = self.image_shapes[key][0], key == self.label_map
            reading = replace(self.reading, channels=channels, half=half, nearest=nearest)
            stores[key] = self.open_images(folder, reading)
        table = pair_up(stores, self.note_orphan, stem_key if b else str)
        if not b:
            _check_side_by_side(stores["input"])
        elif self.fit != "stretch":
            _check_aligned(table)
        return table

    def augment(self, batch: Batch) -> Batch:
        return dict(zip(batch, together(self.vary, *batch.values())))

    def finish(self, batch: Batch) -> Batch:
        return {
            key: F.interpolate(images, self.size, mode="nearest-exact")
            if key == self.label_map
            else resize(images, self.size, "bicubic")
            for key, images in batch.items()
        }

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"direction": self.direction, "label_map": self.label_map}


@dataclass(eq=False)
class UnpairedImageDataModule(TwoDomainDataModule):
    """Two sets of images, as "a" and "b", shuffled and augmented independently.

    `root` holds trainA and trainB, perhaps with testA and testB; or just two folders, which are A
    and B in alphabetical order. An epoch shows the larger set once. `TwoDomainDataModule`,
    `ImageDataModule` and `BaseDataModule` describe the options.
    """

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return dict.fromkeys("ab", (self.channels, *self.size))

    def read(self) -> dict[str, Split]:
        found = domain_folders(self.folder, self.domains or self._evident_domains())
        return self.complete(
            [
                {name: self.folder_table(path, key) for name, path in folders.items()}
                for key, folders in zip("ab", found)
            ]
        )

    def _evident_domains(self) -> Sequence[str]:
        if has_domains(self.folder, USUAL_DOMAINS):
            return USUAL_DOMAINS
        names = other_folders(split_folders(self.folder)["train"])
        if len(names) != 2:
            raise InputError(
                f"{self.root} needs folders trainA and trainB, or exactly two folders, but has: "
                f"{', '.join(names) or 'none'}. Choose two with domains=[first, second]."
            )
        rank_zero_info(f"Domain a is {names[0]}, and domain b is {names[1]}.")
        return names


def _shapes(store: ImageStore, rows: np.ndarray) -> dict[Path, float]:
    """Width over height, of a few evenly spread files. A wrong layout shows in any of them."""
    paths = [store.root / store.names[row] for row in rows[:: 1 + len(rows) // SAMPLED_FILES]]
    sizes = (read_image(path, 1).shape[1:] for path in paths)
    return {path: width / height for path, (height, width) in zip(paths, sizes)}


def _check_side_by_side(store: ImageStore) -> None:
    # Splits may reuse names; the two sides of a pair do so within one.
    stems = {(*filter(split_of, Path(name).parts), Path(name).stem) for name in store.names}
    shapes = _shapes(store, np.arange(len(store))).values()
    if shapes and (2 * len(stems) <= len(store) or max(shapes) <= 1):
        raise InputError(
            f"The files in {store.root} do not look like pairs side by side: they share names, or "
            "are no wider than high. Put the two sides into folders A and B, or name theirs with "
            "`domains`."
        )


def _check_aligned(table: Table) -> None:
    inputs, targets = (_shapes(*column) for column in table.columns.values())
    for (first, shape), (second, other) in zip(inputs.items(), targets.items()):
        if abs(shape / other - 1) > 0.02:
            raise InputError(
                f"{first} and {second} differ in aspect ratio, so their crops would not align. If "
                "both show the same view, pass fit='stretch'."
            )
