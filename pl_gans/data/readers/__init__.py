"""Small readers, one to a layout, each with a strict test of whether a folder has that layout."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from pl_gans.data.splits import PLAIN_NAMES
from pl_gans.errors import InputError
from pl_gans.media.scanning import describe_contents, subfolders, walk


class OtherLayoutError(Exception):
    """Says why a folder does not have a reader's layout."""


# It gets the folder, and whether the user has named this layout, which settles any doubt.
type Reader[Found] = Callable[[Path, bool], Found]


def recognise[Found](
    root: Path, readers: Mapping[str, Reader[Found]], chosen: str | None, suffixes: Collection[str]
) -> tuple[str, Path, Found]:
    """The one layout that fits, the folder in which it does, and what its reader found there.

    That folder is `root` or, if `root` only wraps another, one further down. `suffixes` are those
    of the files that count as contents; without any, only `root` is tried.
    """
    tried = {chosen: readers[chosen]} if chosen else readers
    failures: list[str] = []
    for folder in wrapped_folders(root, suffixes):
        found, reasons = {}, ""
        for name, reader in tried.items():
            try:
                found[name] = reader(folder, bool(chosen))
            except OtherLayoutError as reason:
                reasons += f"\n  {name}: {reason}"
        if len(found) > 1:
            choices = " or ".join(f"layout={name!r}" for name in found)
            raise InputError(f"{folder} could be read in more than one way. Choose with {choices}.")
        for name, result in found.items():
            return name, folder, result
        if not failures or subfolders(folder):  # The deepest folder that has any structure.
            failures.append(f"{folder} fits no known layout. {describe_contents(folder)}{reasons}")
    raise InputError(failures[-1])


def filled_folders(root: Path, suffixes: Collection[str]) -> list[str]:
    """The subfolders that hold a file with one of these lower-case suffixes, or with none."""
    return [
        name
        for name in subfolders(root)
        if any(_counts(file, suffixes) for file, _ in walk(root / name))
    ]


def _counts(file: str, suffixes: Collection[str]) -> bool:
    return os.path.splitext(file)[1].lower() in ("", *suffixes)


def wrapped_folders(root: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """`root`, and then each folder that is all that the one above holds, as after unpacking."""
    for _ in range(4 if suffixes else 1):
        yield root
        inside = filled_folders(root, suffixes)
        loose = any(
            path.suffix.lower() in suffixes for path in root.iterdir() if path.name[0] != "."
        )
        if loose or len(inside) != 1 or inside[0].casefold() in PLAIN_NAMES:
            return
        root /= inside[0]
