"""A folder's images, decoded and resized once, in memory or in a shared cache file."""

import hashlib
import json
import math
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm.auto import tqdm

from pl_gans.errors import InputError
from pl_gans.files import PathLike, cache_folder, replacing
from pl_gans.media.reading import WHITE, Color, Fit, UnreadableImageError, read_image
from pl_gans.media.scanning import Picture, find_pictures

MEMORY_BUDGET = 1 << 30
# Beyond this many files or bytes, decoding again would slow every start.
QUICK_FILES, QUICK_BYTES = 2000, 64 << 20
# Raise this when `read_image` changes what it returns.
_CACHE_VERSION = 1


@dataclass(frozen=True)
class Reading:
    """The arguments of `read_image`."""

    size: tuple[int, int]
    channels: int = 3
    fit: Fit = "crop"
    background: Color = WHITE


class ImageStore:
    """Gathers uint8 batches by index.

    Args:
        root: The folder. Nothing is written to it.
        reading: How each file becomes pixels.
        skip_broken: Leave out the files that cannot be read, where otherwise all are named in
            one `InputError`.
        memory_budget: A set of more bytes than this goes to the cache file, as does one that is
            slow to decode. Processes share that file, and only the first decodes.
        cache_dir: Where that file goes; by default `cache_folder()`.
        progress: Show progress bars for work that takes over a second.

    Attributes:
        names: The usable files' paths below `root`, in index order.
        broken: The reason for each file left out.
    """

    def __init__(
        self,
        root: PathLike,
        reading: Reading,
        skip_broken: bool = False,
        memory_budget: int = MEMORY_BUDGET,
        cache_dir: PathLike | None = None,
        progress: bool = True,
    ) -> None:
        self.root, self.reading = Path(root).expanduser(), reading
        self.shape = (*reading.size, reading.channels)
        self.broken: dict[str, str] = {}
        pictures = find_pictures(self.root, progress)
        quick = len(pictures) <= QUICK_FILES and sum(item.size for item in pictures) <= QUICK_BYTES
        self._pixels: np.ndarray | _FileRows
        if quick and len(pictures) * math.prod(self.shape) <= memory_budget:
            self._pixels = np.empty((len(pictures), *self.shape), np.uint8)
            for index, pixels in enumerate(self._decode(pictures, progress)):
                self._pixels[index] = pixels
        else:
            folder = Path(cache_dir).expanduser() if cache_dir else cache_folder()
            self._pixels = self._cached(pictures, folder / "images", progress)
        self.names = [item.name for item in pictures if item.name not in self.broken]
        if self.broken and not (skip_broken and self.names):
            listing = "".join(f"\n  {name}: {reason}" for name, reason in self.broken.items())
            remedy = "\nMend or remove them, or go on without them with skip_broken=True."
            raise InputError(
                f"{len(self.broken)} of the {len(pictures)} images in {self.root} cannot be read:"
                f"{listing}{remedy if self.names else ''}"
            )

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, indices: Sequence[int] | np.ndarray) -> Tensor:
        """N x C x H x W, channels-last."""
        return torch.from_numpy(self._pixels[np.asarray(indices)]).permute(0, 3, 1, 2)

    def _decode(self, pictures: list[Picture], progress: bool) -> Iterator[np.ndarray]:
        """The usable files' pixels in order, read on all cores. Notes the others in `broken`."""

        def read(picture: Picture) -> np.ndarray | str:
            path = self.root / picture.name
            if not path.is_file():
                return "a broken link, or not a regular file"
            try:
                return read_image(path, **vars(self.reading)).permute(1, 2, 0).contiguous().numpy()
            except UnreadableImageError as error:
                return error.reason

        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        bar = tqdm(desc="Decoding", total=len(pictures), delay=1, leave=False, disable=not progress)
        with ThreadPoolExecutor(cores) as pool, bar:
            # In rounds, so that finished images never pile up in memory.
            for start in range(0, len(pictures), 32 * cores):
                chunk = pictures[start : start + 32 * cores]
                for picture, result in zip(chunk, pool.map(read, chunk)):
                    bar.update()
                    if isinstance(result, str):
                        self.broken[picture.name] = result
                    else:
                        yield result

    def _cached(self, pictures: list[Picture], folder: Path, progress: bool) -> "_FileRows":
        """One folder per (root, reading) holds the pixels of the files' latest state."""
        folder /= _digest([_CACHE_VERSION, str(self.root.resolve()), vars(self.reading)])
        path = folder / f"{_digest(pictures)}.pixels"
        report = path.with_suffix(".json")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if report.exists() and path.exists():
                self.broken = json.loads(report.read_text())
                rows = len(pictures) - len(self.broken)
                if path.stat().st_size == rows * math.prod(self.shape):
                    return _FileRows(path, self.shape)
            for outdated in folder.iterdir():
                outdated.unlink()
            self.broken = {}
            with replacing(path) as file:
                for pixels in self._decode(pictures, progress):
                    file.write(pixels.data)
            with replacing(report) as file:
                file.write(json.dumps(self.broken).encode())
            return _FileRows(path, self.shape)


class _FileRows:
    """Rows of a file, copied from the page cache that all processes share.

    Reading is faster than mapping for rows that are touched once in a while, and keeps the
    process's memory flat. The file stays open, so a run outlives the replacement of its cache.
    """

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.path, self.shape = path, shape
        self._open()

    def _open(self) -> None:
        self._file, self._lock = self.path.open("rb", buffering=0), threading.Lock()
        self._process = os.getpid()
        weakref.finalize(self, self._file.close)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        if self._process != os.getpid():  # Forked ranks would share one position in the file.
            self._open()
        rows = np.empty((len(indices), *self.shape), np.uint8)
        with self._lock:
            for index, row in zip(indices.tolist(), rows):
                self._file.seek(index * row.nbytes)
                if self._file.readinto(row.data) != row.nbytes:
                    raise IndexError(f"{self.path} has no image {index}.")
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _FileRows, (self.path, self.shape)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
