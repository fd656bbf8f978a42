"""Finds splits and domains in the folder layouts that published data sets use."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from pl_gans.data.tables import Split, Table
from pl_gans.errors import InputError
from pl_gans.media.scanning import subfolders

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_RESOLUTION_WORDS = (("hr", "lr"), ("gt", "lr"), ("gt", "lq"), ("high", "low"), ("target", "data"))


def name_key(name: str) -> str:
    """One spelling for a relative path, whichever system saved it."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def stem_key(name: str) -> str:
    """`name_key` without the extension."""
    return str(PurePosixPath(name_key(name)).with_suffix(""))


def _below(root: Path, relative: str) -> Path | None:
    """The folder at `relative`, in any letter case."""
    for part in relative.split("/"):
        wanted = name_key(part).casefold()
        names = [name for name in subfolders(root) if name_key(name).casefold() == wanted]
        if not names:
            return None
        root /= part if part in names else names[0]
    return root


def other_folders(root: Path) -> list[str]:
    """The subfolders that are not splits."""
    return [name for name in subfolders(root) if not split_of(name)]


def split_folders(root: Path, domain: str | None = None) -> dict[str, Path]:
    """The folders of "train", "val" and "test", as far as they exist; empty without `domain`.

    With the domain "A", training images may be in `trainA`, `train_A`, `train/A`, `A/train` or `A`.
    """
    forms = ("{0}",) if domain is None else ("{0}{1}", "{0}_{1}", "{0}/{1}", "{1}/{0}")
    found = {}
    for split, names in _SPLITS.items():
        places = (_below(root, form.format(name, domain)) for name in names for form in forms)
        if place := next(filter(None, places), None):
            found[split] = place
    if "train" not in found:
        whole = root if domain is None else _below(root, domain)
        if found and (whole is None or any(whole in place.parents for place in found.values())):
            raise InputError(
                f"{next(iter(found.values()))} has no training folder beside it. Move the training "
                "images into one, so that they cannot mix with the held-out ones."
            )
        if whole:
            found["train"] = whole
    return found


def domain_folders(root: Path, domains: Sequence[str]) -> list[dict[str, Path]]:
    """`split_folders` of two domains that the user named."""
    if isinstance(domains, str) or len(set(domains)) != 2:
        raise InputError(f"domains must name two different folders, not {domains!r}.")
    found = [split_folders(root, domain) for domain in domains]
    for domain, folders in zip(domains, found):
        if not folders:
            raise InputError(
                f"{root} has no folder for the domain {domain!r}, such as {domain} or "
                f"train{domain}. Its folders are: {', '.join(subfolders(root)) or 'none'}."
            )
    return found


def has_domains(root: Path, domains: Sequence[str]) -> bool:
    return any(split_folders(root, domain) for domain in domains)


def words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.casefold()))


def resolution_folders(root: Path, scale: int) -> dict[str, tuple[Path, Path | None]]:
    """Each split's folder of photos, and that of their ready-made small versions if there is one.

    Pairs are in HR and LR, perhaps with more words as in DIV2K_train_HR and
    DIV2K_train_LR_bicubic/X4; or in target and data, perhaps below SRF_4.
    """
    if found := _resolution_pairs(root, scale):
        if "train" not in found:
            raise InputError(f"{root} has held-out photos, but no folder of training photos.")
        return found
    return {
        split: next(iter(_resolution_pairs(folder, scale).values()), (folder, None))
        for split, folder in split_folders(root).items()
    }


def _resolution_pairs(root: Path, scale: int) -> dict[str, tuple[Path, Path | None]]:
    root = _below(root, f"SRF_{scale}") or root
    names, found = subfolders(root), {}
    for high, low in _RESOLUTION_WORDS:
        for name in (name for name in names if high in words(name)):
            wanted = words(name) - {high} | {low}
            partners = [
                other for other in names if words(other) - {"bicubic", f"x{scale}"} == wanted
            ]
            small = root / partners[0] if partners else None
            if small and any(re.fullmatch(r"[xX]\d", inner) for inner in subfolders(small)):
                small = _below(small, f"X{scale}")
            split = next((key for key in _SPLITS if wanted.intersection(_SPLITS[key])), "train")
            unused = [other for other in names if wanted <= words(other)]
            if unused and not small:
                raise InputError(
                    f"{root / unused[0]} has no bicubic or plain images for scale={scale}. Put "
                    f"them in a folder named like {name} with {low.upper()} for {high.upper()}, or "
                    f"give {root / name} as root to have its photos shrunk."
                )
            if partners or high == "hr":
                if split in found:
                    raise InputError(f"{root} has several folders of photos. Give one as root.")
                found[split] = root / name, small
    return found


def split_of(name: str) -> str | None:
    """The split that a folder or a list of this name stands for."""
    return next((split for split, names in _SPLITS.items() if name.casefold() in names), None)


def splits_in(name: str) -> list[str]:
    """The splits that the folders of a relative path stand for, outermost first."""
    return list(filter(None, map(split_of, name.split("/")[:-1])))


def by_split_folder(table: Table, listed: Mapping[str, str] = {}) -> dict[str, Table]:
    """Divide rows by the split `listed` for them, or else by a folder in their names."""
    folders = (iter(splits_in(name)) for name in table.names)
    splits = [listed.get(name) or next(found, "train") for name, found in zip(table.names, folders)]
    return {
        split: table.take(np.flatnonzero(np.array(splits) == split)) for split in {"train", *splits}
    }


def complete_splits(found: Sequence[dict[str, Table]], share: float) -> dict[str, Split]:
    """The "train", "val" and "test" splits, from each table's "train" and any others it has.

    "val" and "test" stand in for each other. With neither, `share` of "train" is set aside.
    """
    complete = []
    for tables in found:
        # Split folders may also lie deeper, such as within each class.
        if len(tables) == 1 and (deeper := by_split_folder(tables["train"]))["train"]:
            tables = deeper
        train, other = tables["train"], tables.get("val", tables.get("test"))
        if other is None:
            train, other = train.hold_out(share)
        complete.append({"train": train, "val": other, "test": tables.get("test", other)})
    return {name: Split([tables[name] for tables in complete]) for name in complete[0]}
