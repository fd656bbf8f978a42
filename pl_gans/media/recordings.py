"""A corpus's recordings, analysed once into one cache file that all ranks map."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pl_gans.cache import Item, cached, entry_path
from pl_gans.errors import is_system_error
from pl_gans.files import PathLike, stamp
from pl_gans.media.audio import (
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


class Recordings:
    """The frames of the files `names` below `root`. A frame is its features and then its pitch.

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
        front_end: FrontEnd,
        trim: float | None,
        cache_dir: PathLike | None,
        progress: bool,
    ) -> None:
        self.root, self.front_end, self.trim = root, front_end, trim

        def analyse(missing: list[str]) -> Iterator[Item | str]:
            # librosa loads its parts on first use, which threads must not race to do.
            if missing:
                front_end.analyse(resample(np.zeros(4000, np.float32), 2, 1))
            return in_parallel(self._analyse, missing, "Analysing", progress, each=4)

        source = str(root.resolve())
        path = entry_path("speech", [_CACHE_VERSION, source, repr(front_end), trim], cache_dir)
        stamps = {name: stamp(root / name) for name in names}
        self.entry, self.broken = cached(path, source, stamps, analyse)
        width = 4 * (front_end.bins + 1)
        rows = {name: self.entry.index[name] for name in names if name not in self.broken}
        self.spans = {
            name: slice(start // width, (start + length) // width)
            for name, (_, start, length, _) in rows.items()
        }
        shape = self.entry.size // width, front_end.bins + 1
        self.frames = np.memmap(self.entry.file, np.float32, "r", 0, shape) if rows else np.empty(0)

    def _analyse(self, name: str) -> Item | str:
        """The frames, or the reason why there are none."""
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
        waveform, parts = trimmed(waveform, self.trim), []
        for piece in split_at_pauses(waveform, rate):
            samples = resample(waveform[piece], rate, self.front_end.sample_rate)
            features, pitch, _ = self.front_end.analyse(samples)
            pitch = np.zeros(features.shape[1]) if pitch is None else pitch
            parts.append(np.vstack([features, pitch]).T.astype(np.float32))
        return Item(np.ascontiguousarray(np.concatenate(parts)))
