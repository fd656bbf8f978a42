"""Writing and locking files without risking the previous ones."""

import errno
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import BaseFileLock, FileLock

from pl_gans.errors import InputError

PathLike = str | os.PathLike[str]
# An empty file in each run's folder, so that no other run writes there or trains on its grids.
RUN_MARK = ".pl_gans_run"
DRAFTS = ".*.partial"


def digest(value: object, length: int = 64) -> str:
    """Hexadecimal digits that stand for a plain value, such as the settings behind a cache file."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]


def stamp(path: Path) -> str:
    """What changes when a file is edited or replaced."""
    facts = path.stat() if path.exists() else path.lstat()
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


def draft_of(path: Path) -> Path:
    """A new name beside `path`, since a rename is atomic only within one filesystem."""
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="surrogateescape"))


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or 'CSV UTF-8'.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def acquire_lock(path: Path, seconds: float = -1) -> BaseFileLock:
    """A lock that the system releases when its process dies. It raises `TimeoutError` if taken.

    On a filesystem that offers no locks, the result holds nothing.
    """
    lock = FileLock(path, seconds, thread_local=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno != errno.ENOLCK:
            raise
    return lock
