"""The one cache: decoded images, speech features, drawn glyphs and the features of real images.

An entry is one file: arrays end to end, then their index in JSON, then the index's length. Readers
keep the file open, so deleting or replacing it never disturbs a run.
"""

import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from platformdirs import user_cache_path

from pl_gans.errors import InputError
from pl_gans.files import DRAFTS, PathLike, acquire_lock, digest, draft_of

SUFFIX = ".plcache"
DEFAULT_LIMIT_GB = 50
# A draft that has not grown for so long was left by a killed process.
ABANDONED_SECONDS = 3600


class Item(NamedTuple):
    """A C-contiguous array or other buffer, and a plain value that describes it."""

    content: Any
    note: Any = None


def cache_folder(chosen: PathLike | None = None) -> Path:
    """`chosen`, or `$PL_GANS_CACHE`, or the user's cache folder, such as `~/.cache/pl_gans`."""
    return Path(
        chosen or os.environ.get("PL_GANS_CACHE") or user_cache_path("pl_gans")
    ).expanduser()


def cache_limit() -> float:
    """In bytes, from `$PL_GANS_CACHE_GB`."""
    text = os.environ.get("PL_GANS_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return float(text) * 1e9
    except ValueError:
        raise InputError(f"PL_GANS_CACHE_GB must be a number, not {text!r}.") from None


class Entry:
    """An open cache file.

    Attributes:
        source: What it was made from, for people to read.
        index: For each item's name: its source's stamp, its start, its length and its note.
        size: The bytes of all items.
    """

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file, self._lock = path, file, threading.Lock()
        weakref.finalize(self, file.close)
        end = file.seek(-8, os.SEEK_END)
        self.size = end - int.from_bytes(file.read(8))
        file.seek(max(0, self.size))
        self.source, self.index = json.loads(file.read(end - max(0, self.size)))
        if sum(length for _, _, length, _ in self.index.values()) != self.size:
            raise ValueError(f"{path} is not of the size that its index gives.")

    @classmethod
    def open(cls, path: Path) -> Entry | None:
        """`None` if the file is missing, cut short or damaged."""
        try:
            file = path.open("rb")
        except FileNotFoundError, PermissionError:
            return None
        with suppress(OSError, ValueError, TypeError, AttributeError):
            return cls(path, file)
        return None

    @classmethod
    def write(cls, path: Path, source: str, items: Iterable[tuple[str, Any, Item]]) -> Entry:
        """Store (name, stamp, item) triples, and then bring the folder within its limit."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft, index = draft_of(path), {}
        file = draft.open("w+b")
        try:
            for name, stamp, item in items:
                index[name] = stamp, file.tell(), file.write(item.content), item.note
            file.write(file.write(json.dumps([source, index]).encode()).to_bytes(8))
            file.flush()
            os.fsync(file.fileno())
            with suppress(FileNotFoundError):  # The folder was deleted. The open file still serves.
                draft.replace(path)
        except BaseException:
            with suppress(OSError):
                file.close()
            raise
        finally:
            draft.unlink(missing_ok=True)
        evict(path.parent, cache_limit(), keep=path)
        return cls(path, file)

    def read_into(self, buffer: Any, start: int) -> None:
        """Reading is faster than mapping for bytes that are touched once in a while."""
        if hasattr(os, "preadv"):  # It has no position, which forked ranks would share.
            count = os.preadv(self.file.fileno(), [buffer], start)
        else:
            with self._lock:
                self.file.seek(start)
                count = self.file.readinto(buffer)  # type: ignore[attr-defined]
        if count != memoryview(buffer).nbytes:
            raise OSError(f"The cache file {self.path} was cut short while in use. Start again.")

    def item(self, name: str) -> Item:
        _, start, length, note = self.index[name]
        self.read_into(content := bytearray(length), start)
        return Item(content, note)

    def touch(self) -> None:
        """Count as recently used."""
        with suppress(OSError):
            os.utime(self.path)


def entry_path(kind: str, key: object, folder: PathLike | None = None) -> Path:
    return cache_folder(folder) / f"{kind}-{digest(key, 24)}{SUFFIX}"


def cached(
    path: Path,
    source: str,
    stamps: Mapping[str, str],
    compute: Callable[[list[str]], Iterator[Item | str]],
) -> tuple[Entry, dict[str, str]]:
    """An entry with an item for each usable name, and the reason why each other one has none.

    Only what is new, has changed or failed before is computed. A failure is never stored, since
    its cause may have passed. Of several processes, one computes and the others wait.

    Args:
        path: From `entry_path`.
        source: What the items are made from, for `pl-gans cache` to show.
        stamps: By name, a text that changes whenever the item would.
        compute: Gives, for each of some names in turn, its item or the reason why it has none.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock, broken = acquire_lock(path.with_suffix(".lock")), {}
    try:
        old = Entry.open(path)
        known = {
            name for name, row in (old.index if old else {}).items() if stamps.get(name) == row[0]
        }
        missing = [name for name in stamps if name not in known]

        def usable() -> Iterator[tuple[str, Any, Item]]:
            for name, result in zip(missing, compute(missing)):
                if isinstance(result, str):
                    broken[name] = result
                else:
                    yield name, stamps[name], result

        fresh = usable()
        first = next(fresh, None)
        if old and not first and len(known) == len(old.index):
            old.touch()
            return old, broken

        def everything() -> Iterator[tuple[str, Any, Item]]:
            yield from ((name, stamps[name], old.item(name)) for name in known if old)
            yield from [first] if first else []
            yield from fresh

        # While the lock is held, any draft of this entry is one that a killed process left.
        for draft in path.parent.glob(f".{path.name[:40]}.*.partial"):
            draft.unlink(missing_ok=True)
        return Entry.write(path, source, everything()), broken
    finally:
        lock.release()


def stored_files(folder: Path, pattern: str = f"*{SUFFIX}") -> dict[Path, os.stat_result]:
    """The cache's own files in `folder`, least recently used first."""
    found = {}
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            found[path] = path.stat()
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime))


def evict(folder: Path, limit: float, keep: Path | None = None) -> int:
    """Delete the least recently used entries beyond `limit` bytes. Returns the bytes freed."""
    entries, freed = stored_files(folder), 0
    excess = sum(facts.st_size for facts in entries.values()) - limit
    for path, facts in entries.items():
        if freed < excess and path != keep:
            with suppress(OSError):
                path.unlink()
                freed += facts.st_size
    for path, facts in stored_files(folder, DRAFTS).items():
        if time.time() - facts.st_mtime > ABANDONED_SECONDS:
            path.unlink(missing_ok=True)
    return freed
