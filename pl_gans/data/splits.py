"""Recognises the train, val and test splits by their folders' names, and completes them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pl_gans.data.names import words
from pl_gans.data.tables import Split, Table
from pl_gans.errors import InputError
from pl_gans.media.scanning import subfolders

PLAIN_NAMES = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
# These count only beside a training folder, since Dev may be a speaker.
SPLIT_WORDS = PLAIN_NAMES | {"dev": "val", "eval": "test", "evaluation": "test"}


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """The split that each of these neighbouring folders or lists stands for, where it does.

    A name with more words, such as val2014, counts if a training folder has the same other words.
    So "test tube" beside "steam train" stays a class.
    """
    found, groups = {}, defaultdict[tuple[str, ...], dict[str, str]](dict)
    for name in names:
        if name.casefold() in PLAIN_NAMES:
            found[name] = PLAIN_NAMES[name.casefold()]
        marks = [word for word in words(name) if word in SPLIT_WORDS]
        if len(marks) == 1:
            others = tuple(word for word in words(name) if word not in marks)
            groups[others][name] = SPLIT_WORDS[marks[0]]
    for group in groups.values():
        if {*group.values()} > {"train"}:
            found |= group
    return found


def other_folders(root: Path) -> list[str]:
    """The subfolders that are not splits."""
    splits = splits_among(names := subfolders(root))
    return [name for name in names if name not in splits]


def split_folders(root: Path) -> dict[str, Path]:
    """The folders of "train", "val" and "test", as far as they exist. With none, `root` trains."""
    found: dict[str, Path] = {}
    for name, split in splits_among(subfolders(root)).items():
        if split in found:
            raise InputError(
                f"Both {found[split].name} and {name} in {root} could be the {split} split. Give "
                "one folder as root, or move one of the two away."
            )
        found[split] = root / name
    require_training(found)
    return {split: found[split] for split in ("train", "val", "test") if split in found} or {
        "train": root
    }


def require_training(found: Mapping[str, Path]) -> None:
    if found and "train" not in found:
        raise InputError(
            f"{next(iter(found.values()))} has no training folder beside it. Move the training "
            "files into one, so that they cannot mix with the held-out ones."
        )


def splits_of_paths(paths: Iterable[str]) -> dict[str, str]:
    """The split of each relative path that lies in a split's folder, at any depth."""
    parts = {path: tuple(path.split("/")[:-1]) for path in paths}
    inside = defaultdict[tuple[str, ...], set[str]](set)
    for folders in set(parts.values()):
        for depth, name in enumerate(folders):
            inside[folders[:depth]].add(name)
    named = {
        (*parent, name): split
        for parent, names in inside.items()
        for name, split in splits_among(names).items()
    }
    outermost = (
        (
            path,
            next(
                (
                    named[folders[:depth]]
                    for depth in range(1, len(folders) + 1)
                    if folders[:depth] in named
                ),
                None,
            ),
        )
        for path, folders in parts.items()
    )
    return {path: split for path, split in outermost if split}


def by_split_folder(table: Table, listed: Mapping[str, str] = {}) -> dict[str, Table]:
    """Divide rows by the split `listed` for them, or else by a folder in their names."""
    known = splits_of_paths(table.names) | dict(listed)
    splits = np.array([known.get(name, "train") for name in table.names])
    return {
        split: table.take(np.flatnonzero(splits == split))
        for split in {"train", *known.values()}
        if split == "train" or split in splits
    }


def complete_splits(found: Sequence[dict[str, Table]], share: float) -> dict[str, Split]:
    """The "train", "val" and "test" splits, from each table's "train" and any others it has.

    Without "val", `share` of "train" is set aside, so that no choice is made on the test set.
    Without "test", "val" stands in for it.
    """
    complete = []
    for tables in found:
        # Split folders may also lie deeper, such as within each class.
        if len(tables) == 1 and (deeper := by_split_folder(tables["train"]))["train"]:
            tables = deeper
        train, val = (
            (tables["train"], tables["val"]) if "val" in tables else tables["train"].hold_out(share)
        )
        complete.append({"train": train, "val": val, "test": tables.get("test", val)})
    return {name: Split([tables[name] for tables in complete]) for name in complete[0]}
