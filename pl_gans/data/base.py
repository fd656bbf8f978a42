"""What all DataModules share: loaders, seeded transforms, and one report of unusable files."""

import os
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from operator import is_
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_warn

from pl_gans.cache import Entry
from pl_gans.core.batches import Batch, floats
from pl_gans.core.module import GANModule
from pl_gans.core.reporting import iteration
from pl_gans.data.depth import refuse_flat
from pl_gans.data.loader import OrderedLoader, StepLoader
from pl_gans.data.tables import Split
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.files import digest
from pl_gans.media.scanning import Picture
from pl_gans.media.store import MEMORY_BUDGET, ImageStore, Reading
from pl_gans.messages import printable, say
from pl_gans.metrics import Images
from pl_gans.randomness import draw_seed, seeded

# Broken files are all named. A list that does not match its folder could run to 200,000 lines.
MOST_ORPHANS_NAMED = 50


@dataclass(eq=False)
class BaseDataModule(LightningDataModule):
    """A subclass defines `read` and, unless its stored batches are final, `augment` and `finish`.

    Args:
        root: The folder. Nothing is written to it.
        batch_size: Per device. Training batches are always full.
        skip_broken: Leave out unreadable or unmatched files, with a warning, where otherwise they
            are an error.
        memory_budget: Bytes of decoded pixels to hold in memory. Larger sets use a cache file.
        cache_dir: Where that file goes; by default `$PL_GANS_CACHE` or the user's cache folder.
        num_workers: Threads that fetch batches ahead, for a cache on a slow disk.
        layout: The name of the folder's layout, where it could be read in two ways.
    """

    root: str | Path
    batch_size: int = 8
    _: KW_ONLY
    skip_broken: bool = False
    memory_budget: int = MEMORY_BUDGET
    cache_dir: str | Path | None = None
    num_workers: int = 0
    layout: str | None = None

    # The names that `layout` takes. The first is assumed until `read` has found out.
    layouts: ClassVar[tuple[str, ...]] = ("files",)

    def __post_init__(self) -> None:
        super().__init__()
        require_size(batch_size=self.batch_size)
        require_at_least(0, memory_budget=self.memory_budget, num_workers=self.num_workers)
        require_choice("layout", self.layout, (None, *self.layouts))
        self.folder = Path(self.root).expanduser()
        self.found_layout = self.layout or self.layouts[0]
        self._splits: dict[str, Split] | None = None
        self._facts: dict[str, Any] = {}
        self._stores: list[ImageStore] = []
        self._validation_limit: float | None = None
        self._entries: list[Entry] = []
        self._orphans: dict[Path, str] = {}
        self._broken: dict[Path, str] = {}
        self._opened: list[tuple[Path, Collection[str]]] = []

    def read(self) -> dict[str, Split]:
        """The "train", "val" and "test" splits. Call `check_files` once all files are known."""
        raise NotImplementedError

    def augment(self, batch: Batch) -> Batch:
        """A stored batch as training sees it, with draws from torch's global generator."""
        return floats(batch)

    def finish(self, batch: Batch) -> Batch:
        """A stored batch, or some of its keys, as evaluation sees it: the same each time."""
        return batch

    @property
    def image_shapes(self) -> dict[str, tuple[int, int, int]]:
        """(channels, height, width) of the images in a training batch, by key."""
        return {}

    def settings(self) -> dict[str, Any]:
        """The options, as plain values, whose change would make a resumed run inexact."""
        return {}

    def follow(self, trained: Mapping[str, Any]) -> None:
        """Take what was left unset from the `settings` of the data that trained the model."""

    def remarks(self) -> list[str]:
        """What `summary` says of the items themselves, such as their classes or an example."""
        return []

    def summary(self) -> str:
        """A few lines on what was read, which every fit prints."""
        counts = [
            f"{split} {self.count(split)}"
            for split in ("train", "val", "test")
            if split == "train" or (self.holds_out(split) and (split == "val" or self._has_test()))
        ]
        held = sum(store.held for store in self._stores)
        places = [f"{held / 1e6:,.1f} MB in memory"] if held else []
        if self._entries:
            size = sum(entry.size for entry in self._entries)
            places.append(f"{size / 1e6:,.1f} MB in the cache at {self._entries[0].path.parent}")
        lines = [
            f"Read {self.folder}, in the layout {self.found_layout!r}.",
            f"Items: {', '.join(counts)}"
            + ("." if self.holds_out("val") else "; none for validation."),
            *self.remarks(),
            *([f"Decoded: {' and '.join(places)}."] if places else []),
        ]
        return "\n  ".join(map(printable, lines))

    def count(self, split: str) -> str:
        """How many items a split has, for `summary`."""
        items = self.splits[split]
        if isinstance(items, Split):
            return " + ".join(f"{len(table):,}" for table in items.tables)
        return f"{len(items):,}"

    def _has_test(self) -> bool:
        val, test = self.splits["val"], self.splits["test"]
        return val is not test and not (
            isinstance(test, Split) and all(map(is_, val.tables, test.tables))
        )

    def options(self) -> dict[str, Any]:
        """The constructor's arguments. A transform is given by its text."""
        options = {item.name: getattr(self, item.name) for item in fields(self)}
        if (transform := options.pop("transform", None)) is not None:
            options["transform_text"] = repr(transform)
        return options

    def __getstate__(self) -> dict[str, Any]:
        """A copy reads the data again, since open cache files cannot travel."""
        return vars(self) | {"_splits": None, "_stores": [], "_entries": []}

    @property
    def splits(self) -> dict[str, Split]:
        """The decoded data, read on first use."""
        if self._splits is None:
            self._stores, self._opened, self._orphans, self._broken = [], [], {}, {}
            self._entries = []
            self._splits = self.read()
        return self._splits

    @property
    def facts(self) -> dict[str, Any]:
        """What `read` found out that a module builds its networks from."""
        _ = self.splits
        return self._facts

    @property
    def shows_progress(self) -> bool:
        return not self.trainer or self.trainer.progress_bar_callback is not None

    def open_images(
        self, folder: Path, reading: Reading, pictures: list[Picture] | None = None
    ) -> ImageStore:
        """Decode a folder. `check_files` reports what could not be read."""
        # Ranks share one cache file, where each would otherwise decode and hold its own copy.
        shared = self.trainer and self.trainer.world_size > 1
        budget = 0 if shared else self.memory_budget - sum(item.held for item in self._stores)
        part = sum((item.root, item.reading) == (folder, reading) for item in self._stores)
        store = ImageStore(
            folder, reading, budget, self.cache_dir, self.shows_progress, pictures, part
        )
        refuse_flat(store)
        self._stores.append(store)
        self._entries += [store.entry] if store.entry else []
        self.note_opened(store.root, store.names, store.broken)
        return store

    def located(self, file: str | Path) -> Path:
        """A file that the user named, by its own path or relative to `root`."""
        path = Path(file).expanduser()
        return path if path.exists() else self.folder / path

    def note_opened(self, root: Path, usable: Collection[str], broken: dict[str, str]) -> None:
        """Have `check_files` count these files below `root`, and report the `broken` ones."""
        self._opened.append((root, usable))
        self._broken |= {root / name: reason for name, reason in broken.items()}

    def note_orphan(self, path: Path, reason: str) -> None:
        """Have `check_files` report a file that is readable but of no use, or is missing."""
        self._orphans[path] = reason

    def check_files(self, enough: bool) -> None:
        """Name all unusable files in one error, or warn if skipping them leaves `enough`."""
        if not (faults := self._broken | self._orphans):
            return
        total = len({*faults, *(root / name for root, names in self._opened for name in names)})
        names = [str(path.relative_to(self.folder)) for path in faults]
        if self.skip_broken and enough:
            rank_zero_warn(
                f"Skipped {len(faults)} {'broken or unmatched' if self._orphans else 'broken'} of "
                f"{total} files in {self.root}: {', '.join(names[:5])}"
                f"{', ...' if len(names) > 5 else ''}"
            )
            return
        lines = [f"{name}: {reason}" for name, reason in zip(names, faults.values())]
        if len(lines) > (shown := len(self._broken) + MOST_ORPHANS_NAMED):
            lines[shown:] = [f"and {len(lines) - shown} more like these"]
        count = f"{len(faults)} of the {total} files" if self._opened else f"{len(faults)} files"
        raise InputError(
            f"{count} in {self.folder} cannot be used:"
            + "".join(f"\n  {line}" for line in lines)
            + (
                "\nMend or remove them, or go on without them with skip_broken=True "
                "(--data.skip_broken true)."
                if enough
                else ""
            )
        )

    def column(self, key: str, split: str = "train", stored: bool = False) -> Images:
        """One key of a split's items, unaugmented and on the CPU; images are uint8."""
        values, rows = self.splits[split].column(key)

        def read(indices: np.ndarray) -> Any:
            items = values[rows[indices]]
            return items if stored else self.finish({key: items})[key]

        return Images(len(rows), read)

    def holds_out(self, split: str) -> bool:
        """Whether `split` has items that training never sees."""
        ours, trained = self.splits[split], self.splits["train"]
        return not (isinstance(ours, Split) and any(map(is_, ours.tables, trained.tables)))

    def first_batch(self, split: str, count: int) -> Batch:
        """A split's first items, as its loader gives them."""
        items = self.splits[split]
        return items.gather(np.arange(min(count, len(items))))

    def setup(self, stage: str | None = None) -> None:
        # Before decoding, which may take minutes.
        if module := self._module():
            module.check_image_shapes(self.image_shapes, type(self).__name__)
            # A new fit may well be on data that is laid out otherwise.
            self.follow({} if stage == "fit" and not module.resuming else module.data_settings)
        _ = self.splits
        if self.trainer and stage == "fit":
            say(self.summary())
        # Scores of training items would pass for held-out ones, and pick the best checkpoint.
        inherited = type(self).val_dataloader is BaseDataModule.val_dataloader
        if self.trainer and stage == "fit" and inherited and not self.holds_out("val"):
            self._validation_limit = self.trainer.limit_val_batches
            self.trainer.limit_val_batches = 0

    def teardown(self, stage: str | None = None) -> None:
        if self.trainer and self._validation_limit is not None:
            self.trainer.limit_val_batches, self._validation_limit = self._validation_limit, None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown()

    def train_dataloader(self) -> StepLoader:
        seed = self._seed() if self.trainer else draw_seed()
        return StepLoader(
            self.splits["train"], self.batch_size, seed, self.trainer, self.num_workers
        )

    def ordered(self, split: str) -> OrderedLoader:
        return OrderedLoader(self.splits[split], self.batch_size)

    def val_dataloader(self) -> OrderedLoader:
        return self.ordered("val")

    def test_dataloader(self) -> OrderedLoader:
        return self.ordered("test")

    predict_dataloader = test_dataloader

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        trainer = self.trainer
        if trainer is None:
            return self.augment(batch)
        if not trainer.training:
            return floats(self.finish(batch))
        position = iteration(trainer), trainer.global_rank
        with seeded(self._seed(), "batch", *position, device=trainer.strategy.root_device):
            return self.augment(batch)

    def training_names(self) -> list[str]:
        return [name for table in self.splits["train"].tables for name in table.names]

    def state_dict(self) -> dict[str, Any]:
        """What training saw: to notice changes at resume, and for `pl-gans evaluate` to repeat."""
        return {"images": digest(self.training_names()), **self.settings()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self.trainer or self.trainer.state.fn != "fit":
            return
        changed = [key for key, now in self.state_dict().items() if state_dict.get(key, now) != now]
        for key in {"direction", "domains"}.intersection(changed):
            raise InputError(
                f"This run was trained with {key}={state_dict.get(key)}, and another would "
                "change its task. Give the same again, or fine-tune to start a new run."
            )
        if changed:
            rank_zero_warn(
                f"The data differs from the checkpoint's in: {', '.join(changed)}. Progress is "
                "kept, but the run is no longer an exact continuation."
            )

    def _module(self) -> GANModule | None:
        module = self.trainer.lightning_module if self.trainer else None
        return module if isinstance(module, GANModule) else None

    def _seed(self) -> int:
        """The module's or, for an ordinary one, that of `seed_everything`."""
        module = self._module()
        return module.seed if module else int(os.environ.get("PL_GLOBAL_SEED", 0))
