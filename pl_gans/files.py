"""Where derived data is cached, and how files are written without risking the previous one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

PathLike = str | os.PathLike[str]
# An empty file in each run's folder, so that no other run writes there or trains on its grids.
RUN_MARK = ".pl_gans_run"


def cache_folder(chosen: PathLike | None = None) -> Path:
    """`chosen`, or `$PL_GANS_CACHE`, or the user's cache folder, such as `~/.cache/pl_gans`."""
    return Path(
        chosen or os.environ.get("PL_GANS_CACHE") or user_cache_path("pl_gans")
    ).expanduser()


def digest(value: object, length: int = 64) -> str:
    """Hexadecimal digits that stand for a plain value, such as the settings behind a cache file."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is whole and on the disk.

    The draft is a sibling because a rename is atomic only within one filesystem. Its name is
    fixed so that the next write clears away what a killed process left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
