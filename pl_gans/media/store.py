"""A folder's images, decoded and resized once, in memory or in a shared cache file."""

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

from pl_gans.files import PathLike, cache_folder, digest, replacing
from pl_gans.media.reading import WHITE, Color, Fit, Half, UnreadableImageError, read_image
from pl_gans.media.scanning import Picture, find_pictures

MEMORY_BUDGET = 1 << 30
# Beyond this many files or bytes, decoding again would slow every start.
QUICK_FILES, QUICK_BYTES = 2000, 64 << 20
# Raise this when `read_image` changes what it returns.
_CACHE_VERSION = 1


@dataclass(frozen=True)
class Reading:
    """The arguments of `read_image`."""

    size: tuple[int, int] | None
    channels: int = 3
    fit: Fit = "crop"
    background: Color = WHITE
    half: Half | None = None
    nearest: bool = False


class ImageStore:
    """Gathers uint8 batches by index.

    Args:
        root: The folder. Nothing is written to it.
        reading: How each file becomes pixels. Without a size, each keeps its own.
        memory_budget: A set of more bytes than this goes to the cache file, as does one that is
            slow to decode or keeps its sizes. Processes share that file; only the first decodes.
        cache_dir: Where that file goes; by default `cache_folder()`.
        progress: Show progress bars for work that takes over a second.
        pictures: The files to read; by default all below `root`.

    Attributes:
        names: The usable files' paths below `root`, in index order.
        sizes: Their heights and widths as stored, N x 2.
        broken: The reason for each file left out.
    """

    def __init__(
        self,
        root: PathLike,
        reading: Reading,
        memory_budget: int = MEMORY_BUDGET,
        cache_dir: PathLike | None = None,
        progress: bool = True,
        pictures: list[Picture] | None = None,
    ) -> None:
        self.root, self.reading = Path(root).expanduser(), reading
        self.broken: dict[str, str] = {}
        pictures = pictures or find_pictures(self.root, progress)
        quick = len(pictures) <= QUICK_FILES and sum(item.size for item in pictures) <= QUICK_BYTES
        shape = (len(pictures), *(reading.size or ()), reading.channels)
        self._pixels: np.ndarray | _CacheFile
        if reading.size and quick and math.prod(shape) <= memory_budget:
            self._pixels = np.empty(shape, np.uint8)
            for index, pixels in enumerate(self._decode(pictures, progress)):
                self._pixels[index] = pixels
            self.sizes = np.tile(reading.size, (len(pictures) - len(self.broken), 1))
        else:
            self._pixels = self._cached(pictures, cache_folder(cache_dir) / "images", progress)
        self.names = [item.name for item in pictures if item.name not in self.broken]
        self._starts = np.cumsum([0, *self.sizes.prod(1)]) * reading.channels

    def __len__(self) -> int:
        return len(self.names)

    @property
    def held(self) -> int:
        """The bytes that count against a memory budget."""
        return self._pixels.nbytes if isinstance(self._pixels, np.ndarray) else 0

    def __getitem__(self, indices: Sequence[int] | np.ndarray) -> Tensor:
        """N x C x H x W, channels-last. The images must be of one size."""
        indices = np.asarray(indices)
        if isinstance(self._pixels, np.ndarray):
            pixels = self._pixels[indices]
        else:
            shape = (len(indices), *self.sizes[indices[0]], self.reading.channels)
            pixels = self._pixels.read(self._starts[indices], shape)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def windows(self, indices: np.ndarray, corners: np.ndarray, size: tuple[int, int]) -> Tensor:
        """A window of `size` from each image, at its (top, left) in `corners`: N x C x H x W."""
        assert isinstance(self._pixels, _CacheFile)
        channels = self.reading.channels
        pixels = np.empty((len(indices), *size, channels), np.uint8)
        for window, index, (top, left) in zip(pixels, indices, corners):
            width = self.sizes[index, 1]
            start = self._starts[index] + top * width * channels
            (rows,) = self._pixels.read(np.array([start]), (1, size[0], width, channels))
            window[:] = rows[:, left : left + size[1]]
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def _decode(self, pictures: list[Picture], progress: bool) -> Iterator[np.ndarray]:
        """The usable files' pixels in order, read on all cores. Notes the others in `broken`."""

        def read(picture: Picture) -> np.ndarray | str:
            path = self.root / picture.name
            if not path.is_file():
                return "a broken link, or not a regular file"
            try:
                image = read_image(path, box=picture.box, **vars(self.reading))
                return image.permute(1, 2, 0).contiguous().numpy()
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

    def _cached(self, pictures: list[Picture], folder: Path, progress: bool) -> "_CacheFile":
        """One folder per (root, reading) holds the pixels of the files' latest state."""
        folder /= digest([_CACHE_VERSION, str(self.root.resolve()), vars(self.reading)], 24)
        path = folder / f"{digest(pictures, 24)}.pixels"
        report = path.with_suffix(".json")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if report.exists() and path.exists():
                self.broken, sizes = json.loads(report.read_text())
                self.sizes = np.array(sizes, int).reshape(-1, 2)
                if path.stat().st_size == self.sizes.prod(1).sum() * self.reading.channels:
                    return _CacheFile(path)
            for outdated in folder.iterdir():
                outdated.unlink()
            self.broken, sizes = {}, []
            with replacing(path) as file:
                for pixels in self._decode(pictures, progress):
                    file.write(pixels.data)
                    sizes += pixels.shape[:2]
            with replacing(report) as file:
                file.write(json.dumps([self.broken, sizes]).encode())
            self.sizes = np.array(sizes, int).reshape(-1, 2)
            return _CacheFile(path)


class _CacheFile:
    """Stretches of a file, copied from the page cache that all processes share.

    Reading is faster than mapping for bytes that are touched once in a while, and keeps the
    process's memory flat. The file stays open, so a run outlives the replacement of its cache.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open()

    def _open(self) -> None:
        self._file, self._lock = self.path.open("rb", buffering=0), threading.Lock()
        self._process = os.getpid()
        weakref.finalize(self, self._file.close)

    def read(self, starts: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """An array of `shape` whose row i holds the bytes from `starts[i]` on."""
        if self._process != os.getpid():  # Forked ranks would share one position in the file.
            self._open()
        rows = np.empty(shape, np.uint8)
        with self._lock:
            for start, row in zip(starts.tolist(), rows):
                self._file.seek(start)
                if self._file.readinto(row.data) != row.nbytes:
                    raise IndexError(f"{self.path} ends before byte {start + row.nbytes}.")
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _CacheFile, (self.path,)
