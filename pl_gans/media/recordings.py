"""A folder's recordings, analysed once into a cache file that all ranks map."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm.auto import tqdm

from pl_gans.files import PathLike, cache_folder, digest, replacing
from pl_gans.media.audio import (
    UnreadableAudioError,
    is_silent,
    read_audio,
    resample,
    split_at_pauses,
    trimmed,
)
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
        settings = digest([_CACHE_VERSION, str(root.resolve()), repr(front_end), trim], 16)
        files = digest([(name, _stamp(root / name)) for name in names], 16)
        folder = cache_folder(cache_dir) / "speech"
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{settings}-{files}.frames"
        listing = path.with_suffix(".json")
        with FileLock(folder / f"{settings}.lock"):
            if not (path.exists() and listing.exists()):
                for outdated in folder.glob(f"{settings}-*"):
                    outdated.unlink()
                self._build(names, path, listing, progress)
            lengths, self.broken = json.loads(listing.read_text())
            ends = [0, *accumulate(lengths.values())]
            self.spans = dict(zip(lengths, map(slice, ends, ends[1:])))
            shape = ends[-1], front_end.bins + 1
            self.frames = np.memmap(path, np.float32, "r", shape=shape) if lengths else np.empty(0)

    def _build(self, names: list[str], path: Path, listing: Path, progress: bool) -> None:
        lengths, broken = {}, {}
        options: dict[str, Any] = {"delay": 1, "leave": False, "disable": not progress}
        # librosa loads its parts on first use, which threads must not race to do.
        self.front_end.analyse(resample(np.zeros(4000, np.float32), 2, 1))
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            with replacing(path) as file:
                results = pool.map(self._analyse, names)
                for name, result in zip(
                    tqdm(names, f"Analysing {self.root.name}", **options), results
                ):
                    if isinstance(result, str):
                        broken[name] = result
                    else:
                        lengths[name] = len(result)
                        file.write(result.tobytes())
        finally:
            pool.shutdown(cancel_futures=True)
        with replacing(listing) as file:
            file.write(json.dumps([lengths, broken]).encode())

    def _analyse(self, name: str) -> np.ndarray | str:
        """The frames, or the reason why there are none."""
        try:
            waveform, rate = read_audio(self.root / name)
        except UnreadableAudioError as error:
            return error.reason
        except OSError as error:
            return str(error.strerror)
        if is_silent(waveform):
            return "it is silent"
        waveform, parts = trimmed(waveform, self.trim), []
        for piece in split_at_pauses(waveform, rate):
            samples = resample(waveform[piece], rate, self.front_end.sample_rate)
            features, pitch, _ = self.front_end.analyse(samples)
            pitch = np.zeros(features.shape[1]) if pitch is None else pitch
            parts.append(np.vstack([features, pitch]).T.astype(np.float32))
        return np.concatenate(parts)


def _stamp(path: Path) -> tuple[int, int, int]:
    facts = path.stat() if path.exists() else path.lstat()
    return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
