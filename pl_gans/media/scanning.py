"""Finds the pictures and other files in a folder tree."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from pl_gans.errors import InputError
from pl_gans.files import RUN_MARK, PathLike
from pl_gans.media.reading import READABLE, UNREADABLE, Box, is_image

# Besides hidden names: archive and NAS litter, and logged sample grids.
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lightning_logs"})
PICTURE_SUFFIXES = READABLE | UNREADABLE


class Picture(NamedTuple):
    """A file's path below the root, and what changes when it is edited or replaced.

    A `box` limits which part of it is read.
    """

    name: str
    size: int
    modified: int
    changed: int
    box: Box | None = None


def existing_folder(root: PathLike) -> Path:
    root = Path(root).expanduser()
    if not root.is_dir():
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise FileNotFoundError(f"The folder {root} {problem}.")
    return root


def subfolders(root: PathLike) -> list[str]:
    """The sorted names of the folders in `root`, without litter."""
    entries = os.scandir(existing_folder(root))
    return sorted(entry.name for entry in entries if entry.is_dir() and not _is_litter(entry))


def _is_litter(entry: os.DirEntry[str]) -> bool:
    return entry.name.startswith(".") or entry.name in _LITTER


def walk(root: PathLike) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file and its path below `root`. Links are followed once, and runs are left out."""
    visited, waiting = set(), deque([(str(existing_folder(root)), "")])
    while waiting:
        folder, prefix = waiting.popleft()
        real = os.path.realpath(folder)
        if real in visited or (prefix and os.path.exists(os.path.join(folder, RUN_MARK))):
            continue
        visited.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if _is_litter(entry):
                continue
            if entry.is_dir():
                waiting.append((entry.path, f"{prefix}{entry.name}/"))
            else:
                yield prefix + entry.name, entry


def find_files(root: PathLike, suffixes: tuple[str, ...]) -> list[str]:
    """The sorted paths below `root` with one of these lower-case suffixes, in any letter case."""
    return sorted(name for name, _ in walk(root) if name.lower().endswith(suffixes))


def find_pictures(root: PathLike, progress: bool = True, arrays: bool = False) -> list[Picture]:
    """Every picture below `root`, readable or not, sorted by name. `arrays` adds .npy files."""
    pictures = []
    options: dict[str, Any] = {"delay": 1, "leave": False, "disable": not progress}
    for name, entry in tqdm(walk(root), "Scanning", unit=" files", **options):
        if _is_picture(entry) or (arrays and name.lower().endswith(".npy")):
            facts = entry.stat(follow_symlinks=entry.is_file())
            pictures.append(Picture(name, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    if not pictures:
        raise InputError(
            f"There are no images in {Path(root).expanduser()} or its subfolders. Looked for "
            f"{' '.join(sorted(READABLE))}."
        )
    return sorted(pictures)


def _is_picture(entry: os.DirEntry[str]) -> bool:
    if suffix := os.path.splitext(entry.name)[1].lower():
        return suffix in PICTURE_SUFFIXES
    # A dangling link may stand for a whole disk of pictures, so it is named as broken.
    return is_image(entry.path) if entry.is_file() else entry.is_symlink()
