"""Finds splits and domains in the folder layouts that published data sets use."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pl_gans.errors import InputError
from pl_gans.media.scanning import subfolders

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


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
    splits = [name for names in _SPLITS.values() for name in names]
    return [name for name in subfolders(root) if name.casefold() not in splits]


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
