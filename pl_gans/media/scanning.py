"""Finds the pictures and other files in a folder tree."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from pl_gans.errors import InputError
from pl_gans.files import RUN_MARK, PathLike
from pl_gans.media.reading import READABLE, UNREADABLE, Box, is_image

# Besides hidden names: archive and NAS litter, and logged sample grids.
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lightning_logs"})
PICTURE_SUFFIXES = READABLE | UNREADABLE
IMAGE_SUFFIXES = PICTURE_SUFFIXES | {".npy"}
_PACKED = {
    **dict.fromkeys(
        (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"), "an archive. Unpack it"
    ),
    **dict.fromkeys(
        (".parquet", ".arrow", ".h5", ".hdf5", ".mdb", ".tfrecord", ".tfrecords", ".npz"),
        "a table with the data packed inside. Save each item as a file",
    ),
}
SAMPLED_FILES = 8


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
        if root.is_file() and (advice := _packed([str(root)])):
            raise InputError(advice)
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise FileNotFoundError(f"The folder {root} {problem}.")
    return root


def _packed(names: Iterable[str]) -> str:
    for name in names:
        if advice := _PACKED.get(suffix := os.path.splitext(name)[1].lower()):
            return f"The {suffix} file {name} is {advice}, and give that folder as root."
    return ""


def describe_contents(root: PathLike) -> str:
    """A sentence or two on what a folder holds, for an error about what it lacks."""
    folders, files = subfolders(root), [name for name, _ in islice(walk(root), 1000)]
    loose = [name for name in files if "/" not in name]
    parts = [
        f"{kind} {', '.join(names[:6])}{', ...' if names[6:] else ''}"
        for kind, names in (("the folders", folders), ("the files", loose))
        if names
    ]
    return f"It holds {' and '.join(parts) or 'nothing'}. {_packed(files)}".strip()


def spread_sample[Item](items: Sequence[Item]) -> Sequence[Item]:
    """A few evenly spread ones. A wrong layout or depth shows in any of them."""
    return items[:: 1 + len(items) // SAMPLED_FILES]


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
            f"{' '.join(sorted(READABLE))}. {describe_contents(root)}"
        )
    return sorted(pictures)


def _is_picture(entry: os.DirEntry[str]) -> bool:
    if suffix := os.path.splitext(entry.name)[1].lower():
        return suffix in PICTURE_SUFFIXES
    # A dangling link may stand for a whole disk of pictures, so it is named as broken.
    return is_image(entry.path) if entry.is_file() else entry.is_symlink()
