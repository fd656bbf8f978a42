"""Tells whether two sets of data are the same, wherever they lie and though files were added.

A fingerprint is a MinHash sketch: the items with the smallest keys, each with a hash of its
content. Only those few are read, however large the set.
"""

import hashlib
import heapq
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pl_gans.files import PathLike
from pl_gans.media.audio import AUDIO_SUFFIXES
from pl_gans.media.glyphs import FONT_SUFFIXES
from pl_gans.media.scanning import PICTURE_SUFFIXES, walk

Fingerprint = dict[str, Any]
SAMPLED_FILES, SAMPLED_BYTES = 256, 1 << 14
# A set is still the same while it keeps this share of its files, and most of its files are those.
LEAST_KEPT = 0.8
_SUFFIXES = {*PICTURE_SUFFIXES, *AUDIO_SUFFIXES, *FONT_SUFFIXES, ".npy", ""}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def folder_fingerprint(root: PathLike) -> Fingerprint:
    """Of the pictures, recordings and fonts below a folder, or of one file."""
    root = Path(root).expanduser().resolve()
    files = [root] if root.is_file() else [entry for _, entry in walk(root)]
    keyed = []
    for file in files:
        if os.path.splitext(file.name)[1].lower() in _SUFFIXES and file.is_file():
            size = file.stat().st_size
            # By size, so that renaming changes nothing. The name only breaks ties.
            key = f"{_hash(size.to_bytes(8))}{zlib.crc32(os.fsencode(file.name)):08x}"
            keyed.append((key, size, os.fspath(file)))
    sample = []
    for key, size, path in heapq.nsmallest(SAMPLED_FILES, keyed):
        with suppress(PermissionError, FileNotFoundError), open(path, "rb") as stream:
            stream.seek(max(0, size - SAMPLED_BYTES) // 2)
            sample.append(f"{key}:{_hash(size.to_bytes(8) + stream.read(SAMPLED_BYTES))}")
    return {"root": str(root), "count": len(keyed), "sample": " ".join(sample)}


def items_fingerprint(items: Iterable[bytes]) -> Fingerprint:
    """Of the first few items of a data set that has no folder."""
    sample = [f"0:{_hash(item)}" for item in items]
    return {"root": None, "count": len(sample), "sample": " ".join(sample)}


def same_data(earlier: Fingerprint, now: Fingerprint) -> bool:
    samples = [[item.split(":") for item in part["sample"].split()] for part in (earlier, now)]
    # A sample speaks for its whole set only up to its own largest key.
    cut = [max(rows)[0] for rows in samples if len(rows) == SAMPLED_FILES]
    old, new = (
        {content for key, content in rows if key <= min(cut, default=key)} for rows in samples
    )
    shared = len(old & new)
    return old == new or (shared >= LEAST_KEPT * len(old) and 2 * shared > len(new))
