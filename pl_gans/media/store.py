"""A folder's images, decoded and resized once, in memory or in a shared cache file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pl_gans.cache import Entry, Item, cached, entry_path
from pl_gans.files import PathLike
from pl_gans.media.bands import ValueRange
from pl_gans.media.parallel import in_parallel
from pl_gans.media.reading import (
    WHITE,
    Box,
    Color,
    Fit,
    Half,
    UnreadableImageError,
    read_image,
    read_values,
)
from pl_gans.media.scanning import Picture, find_pictures

MEMORY_BUDGET = 1 << 30
# Beyond this many files or bytes, decoding again would slow every start.
QUICK_FILES, QUICK_BYTES = 2000, 64 << 20
# Raise this when `read_image` changes what it returns.
_CACHE_VERSION = 1


@dataclass(frozen=True)
class Reading:
    """The arguments of `read_image` or, if it is `deep`, of `read_values`."""

    size: tuple[int, int] | None
    channels: int = 3
    fit: Fit = "crop"
    background: Color = WHITE
    half: Half | None = None
    nearest: bool = False
    value_range: ValueRange | None = None
    repeat_edges: bool = False
    deep: bool = False

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.deep else np.uint8)

    def read(self, path: Path, box: Box | None) -> Tensor:
        options = {key: value for key, value in vars(self).items() if key != "deep"}
        return (read_values if self.deep else read_image)(path, box=box, **options)


class ImageStore:
    """Gathers batches by index: uint8, or floats in [-1, 1] for a deep reading.

    Args:
        root: The folder. Nothing is written to it.
        reading: How each file becomes pixels. Without a size, each keeps its own.
        memory_budget: A set of more bytes than this goes to the cache file, as does one that is
            slow to decode or keeps its sizes. Processes share that file; only the first decodes.
        cache_dir: Where that file goes; by default `cache_folder()`.
        progress: Show progress bars for work that takes over a second.
        pictures: The files to read; by default all below `root`.
        part: Tells apart stores that read different files of one folder in the same way.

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
        part: int = 0,
    ) -> None:
        self.root, self.reading = Path(root).expanduser(), reading
        self.broken: dict[str, str] = {}
        found = {item.name: item for item in pictures or find_pictures(self.root, progress)}
        quick = (
            len(found) <= QUICK_FILES and sum(item.size for item in found.values()) <= QUICK_BYTES
        )
        shape = (len(found), *(reading.size or ()), reading.channels)

        def decode(names: list[str]) -> Iterator[Item | str]:
            return in_parallel(self._decode, [found[name] for name in names], "Decoding", progress)

        self.entry: Entry | None = None
        if reading.size and quick and math.prod(shape) * reading.dtype.itemsize <= memory_budget:
            self._pixels = np.empty(shape, reading.dtype)
            self.names: list[str] = []
            for name, result in zip(found, decode(list(found))):
                if isinstance(result, str):
                    self.broken[name] = result
                else:
                    self._pixels[len(self.names)] = result.content
                    self.names.append(name)
            self.sizes = np.tile(reading.size, (len(self.names), 1))
            return
        root = str(self.root.resolve())
        path = entry_path("images", [_CACHE_VERSION, root, vars(reading), part], cache_dir)
        stamps = {name: str(item[1:]) for name, item in found.items()}
        self.entry, self.broken = cached(path, root, stamps, decode)
        self.names = [name for name in found if name not in self.broken]
        rows = [self.entry.index[name] for name in self.names]
        self._starts = np.array([start for _, start, _, _ in rows], int)
        self.sizes = np.array([size for *_, size in rows], int).reshape(-1, 2)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def held(self) -> int:
        """The bytes that count against a memory budget."""
        return 0 if self.entry else self._pixels.nbytes

    def __getitem__(self, indices: Sequence[int] | np.ndarray) -> Tensor:
        """N x C x H x W, channels-last. The images must be of one size."""
        indices = np.asarray(indices)
        if self.entry:
            shape = (len(indices), *self.sizes[indices[0]], self.reading.channels)
            pixels = np.empty(shape, self.reading.dtype)
            for image, start in zip(pixels, self._starts[indices].tolist()):
                self.entry.read_into(image.data, start)
        else:
            pixels = self._pixels[indices]
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def windows(self, indices: np.ndarray, corners: np.ndarray, size: tuple[int, int]) -> Tensor:
        """A window of `size` from each image, at its (top, left) in `corners`: N x C x H x W."""
        assert self.entry
        pixels = np.empty((len(indices), *size, self.reading.channels), np.uint8)
        for window, index, (top, left) in zip(pixels, indices, corners):
            rows = np.empty((size[0], self.sizes[index, 1], self.reading.channels), np.uint8)
            self.entry.read_into(rows.data, self._starts[index] + top * rows[0].nbytes)
            window[:] = rows[:, left : left + size[1]]
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    def _decode(self, picture: Picture) -> Item | str:
        """H x W x C pixels, or the reason why there are none."""
        path = self.root / picture.name
        if not path.is_file():
            return "a broken link, or not a regular file"
        try:
            image = self.reading.read(path, picture.box)
        except UnreadableImageError as error:
            return error.reason
        return Item(image.permute(1, 2, 0).contiguous().numpy(), list(image.shape[1:]))
