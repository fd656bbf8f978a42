"""Reads, resamples and writes recordings: float32 mono waveforms in [-1, 1]."""

import math
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pl_gans.errors import InputError
from pl_gans.files import PathLike, replacing

READABLE_AUDIO = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
# These are looked for too, so that they are reported and not passed over.
AUDIO_SUFFIXES = (*READABLE_AUDIO, ".m4a", ".aac", ".wma", ".amr", ".webm")
LONGEST_SECONDS = 2 * 60 * 60
# 80 dB below full scale, which is about the dither of a silent 16-bit file.
SILENT_BELOW = 1e-4


class UnreadableAudioError(InputError):
    """A file that gives no usable sound, and the `reason`."""

    def __init__(self, path: PathLike, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def audio_library(name: str) -> Any:
    """The module "librosa", "soundfile" or "pyworld"."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "pkg_resources is deprecated")
            return import_module(name)
    except ImportError as error:
        if name == "pyworld":
            raise InputError(
                f"WORLD features need the [world] extra ({error}), which takes a C++ compiler to "
                'install: pip install pyworld "setuptools<81". Mel features do without it.'
            ) from None
        raise InputError(
            f"Speech needs the [audio] extra ({error}): pip install librosa soundfile"
        ) from None


def read_audio(path: PathLike) -> tuple[np.ndarray, int]:
    """A file's waveform, with its channels averaged, and its sample rate."""
    soundfile = audio_library("soundfile")
    with Path(path).expanduser().open("rb") as stream:
        try:
            with soundfile.SoundFile(stream) as file:
                if file.frames > LONGEST_SECONDS * file.samplerate:
                    reason = "it is longer than 2 hours, or has no length in its header"
                    raise UnreadableAudioError(path, reason)
                # In one call: reading by blocks seeks between them, which garbles some MP3 files.
                waveform = file.read(dtype="float32", always_2d=True).mean(1)
        except soundfile.LibsndfileError as error:
            reason = f"not a readable WAV, FLAC, OGG or MP3 file ({error.error_string})"
            raise UnreadableAudioError(path, reason) from error
    if not waveform.size or not np.isfinite(waveform).all():
        raise UnreadableAudioError(path, "it has no samples, or some that are not finite")
    return waveform, file.samplerate


def as_waveform(samples: Any) -> np.ndarray:
    """Mono from a float array or tensor. Of two axes, the shorter one is the channels."""
    samples = np.asarray(samples.detach().cpu() if hasattr(samples, "detach") else samples)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or not samples.size:
        raise InputError(
            f"A waveform is floats in [-1, 1], with or without an axis of channels, not "
            f"{samples.dtype} {samples.shape}."
        )
    if not np.isfinite(samples).all():
        raise InputError("The waveform has samples that are not finite.")
    mono = samples.mean(int(np.argmin(samples.shape))) if samples.ndim == 2 else samples
    return mono.astype(np.float32, copy=False)


def is_silent(waveform: np.ndarray) -> bool:
    return bool(np.ptp(waveform) < 2 * SILENT_BELOW)


def resample(waveform: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return audio_library("librosa").resample(waveform, orig_sr=rate, target_sr=new_rate)


def trimmed(waveform: np.ndarray, decibels: float | None) -> np.ndarray:
    """Without the ends that are this far below the loudest part."""
    return (
        audio_library("librosa").effects.trim(waveform, top_db=decibels)[0]
        if decibels
        else waveform
    )


class Clip(NamedTuple):
    """The part of a file from `start` to `stop`, which are shares of what `trim` leaves of it."""

    path: Path
    trim: float | None
    start: float
    stop: float

    def read(self) -> tuple[np.ndarray, int]:
        waveform, rate = read_audio(self.path)
        length = len(waveform := trimmed(waveform, self.trim))
        return waveform[int(self.start * length) : math.ceil(self.stop * length)], rate


def split_at_pauses(waveform: np.ndarray, rate: int, seconds: float = 20) -> list[slice]:
    """Pieces of at most `seconds`, each ending in the quietest 20 ms of its third quarter."""
    edges, longest, frame = [0], int(seconds * rate), max(1, rate // 50)
    while len(waveform) - edges[-1] > longest:
        start, count = edges[-1] + longest // 2, longest // 4 // frame
        frames = waveform[start : start + count * frame].reshape(count, frame)
        edges.append(start + int(frames.var(1).argmin()) * frame + frame // 2)
    return [slice(start, stop) for start, stop in zip(edges, [*edges[1:], len(waveform)])]


def write_audio(waveform: np.ndarray, rate: int, path: Path) -> None:
    """As 16-bit WAV."""
    with replacing(path) as file:
        audio_library("soundfile").write(file, waveform, rate, "PCM_16", format="WAV")
