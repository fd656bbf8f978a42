"""DataModules for two domains of images, paired or not."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pl_gans.core.batches import Batch
from pl_gans.data import readers
from pl_gans.data.depth import common_form
from pl_gans.data.images import ImageDataModule
from pl_gans.data.names import stem_key
from pl_gans.data.pairing import pair_up
from pl_gans.data.readers import domains as domain_layouts
from pl_gans.data.splits import complete_splits
from pl_gans.data.tables import Column, Split, Table
from pl_gans.errors import InputError, require_choice, require_share, require_size
from pl_gans.media.bands import Form, check_value_range
from pl_gans.media.reading import Half, check_reading, image_size
from pl_gans.media.scanning import IMAGE_SUFFIXES, find_pictures, spread_sample
from pl_gans.media.store import ImageStore
from pl_gans.transforms import center_crop, resize, together, whole_size
from pl_gans.transforms.label_maps import with_label_map


@dataclass(eq=False)
class TwoDomainDataModule(ImageDataModule):
    """Images with any number of bands. Those of over 8 bits are kept as floats, at full depth.

    Training cuts `image_size` from 286/256 of it by default, and evaluation sees whole images.
    With a much larger `load_size`, evaluation cuts the centre, so that the scale is training's.

    Args:
        domains: The folder names of A and B, if they are not "A" and "B".
        held_out: The share set aside for validation where there is no val folder.
        input_value_range: The `value_range` of the inputs, or of domain a, where it differs.
    """

    batch_size: int = 1
    _: KW_ONLY
    domains: Sequence[str] | None = None
    held_out: float = 0.05
    input_value_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_share(held_out=self.held_out)
        domain_layouts.check_domains(self.domains)
        check_value_range(self.input_value_range)
        self._forms: dict[str, Form | None] = {}
        self._trained: dict[str, Any] = {}

    def check_channels(self) -> None:
        check_reading(3, self.fit)
        require_size(channels=self.channels)

    def default_load_size(self) -> tuple[int, int]:
        return round(self.size[0] * 286 / 256), round(self.size[1] * 286 / 256)

    def chosen(self, option: str) -> Any:
        """An option as it was given or, if it was not, as the model was trained."""
        return getattr(self, option, None) or self._trained.get(option)

    def follow(self, trained: Mapping[str, Any]) -> None:
        options = (
            "direction",
            "domains",
            "label_map",
            "layout",
            "value_range",
            "input_value_range",
        )
        before = list(map(self.chosen, options))
        self._trained = {key: trained.get(key) for key in options}
        if (domains := self._trained["domains"]) and not self._has_domains(domains):
            self._trained["domains"] = None
        for key in ("direction", "domains"):
            ours, theirs = self.chosen(key), self._trained[key]
            if theirs and list(ours) != list(theirs) and sorted(ours) == sorted(theirs):
                raise InputError(
                    f"This model was trained with {key}={theirs}, and another would change its "
                    "task. Leave it out, or fine-tune to start a new run."
                )
        if before != list(map(self.chosen, options)):
            self._splits = None

    def _has_domains(self, domains: Sequence[str]) -> bool:
        folders = readers.wrapped_folders(self.folder, IMAGE_SUFFIXES)
        return any(
            all(domain_layouts.domain_splits(root, name) for name in domains) for root in folders
        )

    def recognise(
        self, known: dict[str, readers.Reader[domain_layouts.Domains]]
    ) -> domain_layouts.Domains:
        layout = self.chosen("layout")
        if domains := self.chosen("domains"):
            known, layout = (
                {"folders": lambda root, _: domain_layouts.named_folders(root, domains)},
                None,
            )
        self.found_layout, _, found = readers.recognise(self.folder, known, layout, IMAGE_SUFFIXES)
        self._forms = {}
        return found

    def open_side(self, folder: Path, key: str, half: Half | None = None) -> ImageStore:
        """Decode the images of one key. The training split, which is first, settles their form."""
        channels, labels = self.image_shapes[key][0], key == self.chosen("label_map")
        pictures = find_pictures(folder, self.shows_progress, arrays=True)
        is_input = key == next(iter(self.image_shapes))
        span = (
            None
            if labels
            else (is_input and self.chosen("input_value_range")) or self.chosen("value_range")
        )
        if key not in self._forms:
            form = common_form(folder, pictures, channels, labels)
            self._forms[key] = form and form | {"value_range": span and list(span)}
        reading = replace(
            self.reading,
            channels=channels,
            half=half,
            nearest=labels,
            value_range=span,
            repeat_edges=bool(self.chosen("label_map")),
            deep=bool(self._forms[key]) or channels not in (1, 3, 4),
        )
        return self.open_images(folder, reading, pictures)

    def finish(self, batch: Batch) -> Batch:
        if whole_size(self.size, self.stored_size) != self.size:
            return {key: center_crop(images, self.size) for key, images in batch.items()}
        return {
            key: resize(
                images, self.size, "nearest" if key == self.chosen("label_map") else "bicubic"
            )
            for key, images in batch.items()
        }

    def settings(self) -> dict[str, Any]:
        _ = self.splits
        listed = {
            key: (value := self.chosen(key)) and list(value)
            for key in ("domains", "value_range", "input_value_range")
        }
        return super().settings() | listed | {"layout": self.chosen("layout"), "forms": self._forms}

    def complete(self, found: list[dict[str, Table]]) -> dict[str, Split]:
        self.check_files(enough=all(table for tables in found for table in tables.values()))
        return complete_splits(found, self.held_out)

    def example(self, key: str) -> str:
        """The first training file of a key."""
        store, rows = self.splits["train"].column(key)
        name = os.path.relpath(store.root / store.names[rows[0]], self.folder)
        return f"the {store.reading.half} half of {name}" if store.reading.half else name


@dataclass(eq=False)
class PairedImageDataModule(TwoDomainDataModule):
    """Aligned images, as "input" and "target". Both get the same crop, flip and `transform`.

    `root` holds files with A on the left and B on the right (the layout "side-by-side"), or two
    "folders" whose files match by name. Either may be divided into train, val and test.
    `TwoDomainDataModule`, `ImageDataModule` and `BaseDataModule` describe the other options.

    Args:
        direction: Which of A and B is the input. `None` is "AtoB" in a new fit, and otherwise the
            direction in which the model was trained.
        input_channels: The input's channels; `channels` is the target's.
        label_map: The side, if any, whose values stand for classes and must not be blended.
    """

    _: KW_ONLY
    direction: Literal["AtoB", "BtoA"] | None = None
    input_channels: int = 3
    label_map: Literal["input", "target"] | None = None

    layouts = ("side-by-side", "folders")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size(input_channels=self.input_channels)
        require_choice("direction", self.direction, ("AtoB", "BtoA", None))
        require_choice("label_map", self.label_map, ("input", "target", None))

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {"input": (self.input_channels, *self.size), "target": (self.channels, *self.size)}

    def read(self) -> dict[str, Split]:
        halves = partial(domain_layouts.side_by_side, aspect=self.size[1] / self.size[0])
        a, *others = self.recognise(
            {"side-by-side": halves, "folders": domain_layouts.paired_folders}
        )
        b = others[0] if others else None
        for split in a.keys() ^ (b or a).keys():
            raise InputError(f"{(a | (b or a))[split]} has no counterpart in the other domain.")
        splits = sorted(a, key=lambda split: split != "train")
        return self.complete(
            [{split: self._pairs(a[split], b[split] if b else None) for split in splits}]
        )

    def _pairs(self, a: Path, b: Path | None) -> Table:
        sides: list[tuple[Path, Half | None]]
        sides = [(a, None), (b, None)] if b else [(a, "left"), (a, "right")]
        if self.chosen("direction") == "BtoA":
            sides.reverse()
        stores = {
            key: self.open_side(folder, key, half)
            for key, (folder, half) in zip(self.image_shapes, sides)
        }
        table = pair_up(stores, self.note_orphan, stem_key if b else str)
        if b and self.fit != "stretch":
            _check_aligned(table)
        return table

    def augment(self, batch: Batch) -> Batch:
        if not (self.transform and (labels := self.chosen("label_map"))):
            return dict(zip(batch, together(self.vary, *batch.values())))
        keys = sorted(batch, key=lambda key: key == labels)
        images, classes = (
            (part + 1) / 2 for part in together(self.crop_and_flip, *map(batch.__getitem__, keys))
        )
        results = dict(zip(keys, with_label_map(self.transform.to(images.device), images, classes)))
        return {key: results[key].clamp(0, 1) * 2 - 1 for key in batch}

    def remarks(self) -> list[str]:
        return [f"A pair: from {self.example('input')} to {self.example('target')}."]

    def settings(self) -> dict[str, Any]:
        direction = self.chosen("direction") or "AtoB"
        return super().settings() | {"direction": direction, "label_map": self.chosen("label_map")}


@dataclass(eq=False)
class UnpairedImageDataModule(TwoDomainDataModule):
    """Two sets of images, as "a" and "b", shuffled and augmented independently.

    `root` holds trainA and trainB, perhaps with testA and testB; or just two folders, which are A
    and B in alphabetical order. An epoch shows the larger set once. `TwoDomainDataModule`,
    `ImageDataModule` and `BaseDataModule` describe the other options.

    Args:
        input_channels: The channels of domain a, where they differ from b's.
    """

    _: KW_ONLY
    input_channels: int | None = None

    layouts = ("folders",)

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {
            "a": (self.input_channels or self.channels, *self.size),
            "b": (self.channels, *self.size),
        }

    def read(self) -> dict[str, Split]:
        def table(folder: Path, key: str) -> Table:
            store = self.open_side(folder, key)
            return Table(store.names, {key: Column.of(store)})

        found = zip("ab", self.recognise({"folders": domain_layouts.two_folders}))
        return self.complete(
            [{split: table(path, key) for split, path in folders.items()} for key, folders in found]
        )

    def remarks(self) -> list[str]:
        return [f"Domain a has {self.example('a')}, and domain b has {self.example('b')}."]


def _check_aligned(table: Table) -> None:
    for row in spread_sample(range(len(table))):
        paths = [store.root / store.names[rows[row]] for store, rows in table.columns.values()]
        first, second = (width / height for height, width in map(image_size, paths))
        if abs(first / second - 1) > 0.02:
            raise InputError(
                f"{paths[0]} and {paths[1]} differ in aspect ratio, so their crops would not "
                "align. If both show the same view, pass fit='stretch'."
            )
