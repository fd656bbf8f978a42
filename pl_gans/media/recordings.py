"""A corpus's recordings, analysed once into one cache file that all ranks map."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pl_gans.cache import Item, cached, entry_path
from pl_gans.errors import is_system_error
from pl_gans.files import PathLike, stamp
from pl_gans.media.audio import (
    SILENT_BELOW,
    UnreadableAudioError,
    is_silent,
    read_audio,
    resample,
    split_at_pauses,
    trimmed,
)
from pl_gans.media.parallel import in_parallel
from pl_gans.media.speech import FrontEnd

# Raise this when a front end changes what it returns.
_CACHE_VERSION = 1


class RecordingStore:
    """The files `names` below `root`, each as rows of one array. A subclass says what a row is.

    Args:
        trim: Cut the ends of each file that are this many dB below its loudest part.

    Attributes:
        spans: The rows of `frames` of each usable file.
        broken: The reason for each other one.
    """

    def __init__(
        self,
        root: Path,
        names: list[str],
        trim: float | None,
        cache_dir: PathLike | None,
        progress: bool,
        key: str,
        row: np.dtype,
    ) -> None:
        self.root, self.trim = root, trim

        def analyse(missing: list[str]) -> Iterator[Item | str]:
            # librosa loads its parts on first use, which threads must not race to do.
            if missing:
                self.rows(np.linspace(-1, 1, 2000, dtype=np.float32), 12_345)
            return in_parallel(self._read, missing, "Analysing", progress, each=4)

        source = str(root.resolve())
        path = entry_path("speech", [_CACHE_VERSION, source, key, trim], cache_dir)
        stamps = {name: stamp(root / name) for name in names}
        self.entry, self.broken = cached(path, source, stamps, analyse)
        index = {name: self.entry.index[name] for name in names if name not in self.broken}
        self.spans = {
            name: slice(start // row.itemsize, (start + length) // row.itemsize)
            for name, (_, start, length, _) in index.items()
        }
        count = self.entry.size // row.itemsize
        self.frames = np.memmap(self.entry.file, row, "r", 0, count) if index else np.empty(0)

    def rows(self, waveform: np.ndarray, rate: int) -> np.ndarray:
        raise NotImplementedError

    def _read(self, name: str) -> Item | str:
        """The rows, or the reason why there are none."""
        try:
            waveform, rate = read_audio(self.root / name)
        except UnreadableAudioError as error:
            return error.reason
        except OSError as error:
            if is_system_error(error):
                raise
            return str(error.strerror)
        if is_silent(waveform):
            return "it is silent"
        return Item(np.ascontiguousarray(self.rows(trimmed(waveform, self.trim), rate)))


class Recordings(RecordingStore):
    """A row is a frame's features and then its pitch."""

    def __init__(
        self,
        root: Path,
        names: list[str],
        front_end: FrontEnd,
        trim: float | None,
        cache_dir: PathLike | None,
        progress: bool,
    ) -> None:
        self.front_end, row = front_end, np.dtype((np.float32, front_end.bins + 1))
        super().__init__(root, names, trim, cache_dir, progress, repr(front_end), row)

    def rows(self, waveform: np.ndarray, rate: int) -> np.ndarray:
        parts = []
        for piece in split_at_pauses(waveform, rate):
            samples = resample(waveform[piece], rate, self.front_end.sample_rate)
            features, pitch, _ = self.front_end.analyse(samples)
            pitch = np.zeros(features.shape[1]) if pitch is None else pitch
            parts.append(np.vstack([features, pitch]).T.astype(np.float32))
        return np.concatenate(parts)


class Waveforms(RecordingStore):
    """A row is a 16-bit sample. Each file's peak is `FULL_SCALE`, so quiet ones lose no detail."""

    FULL_SCALE = 32_767

    def __init__(
        self,
        root: Path,
        names: list[str],
        sample_rate: int,
        trim: float | None,
        cache_dir: PathLike | None,
        progress: bool,
    ) -> None:
        self.sample_rate, key = sample_rate, f"samples at {sample_rate} Hz"
        super().__init__(root, names, trim, cache_dir, progress, key, np.dtype(np.int16))

    def rows(self, waveform: np.ndarray, rate: int) -> np.ndarray:
        samples = resample(waveform, rate, self.sample_rate)
        gain = self.FULL_SCALE / max(SILENT_BELOW, samples.max(), -samples.min())
        return np.rint(samples * gain).astype(np.int16)
