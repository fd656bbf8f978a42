"""What the tasks that make sound share."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pl_gans.errors import InputError, require_at_least
from pl_gans.media.audio import (
    AUDIO_SUFFIXES,
    as_waveform,
    is_silent,
    read_audio,
    resample,
    split_at_pauses,
    write_audio,
)
from pl_gans.media.scanning import find_files
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Sound
from pl_gans.transforms import resize

PREVIEW_SIZE, PREVIEW_SECONDS, PREVIEWED_SOUNDS = (96, 192), 10, 2
_FADE_SECONDS = 0.005


def as_sound(waveform: Any, sample_rate: int | None) -> Sound:
    """A mono waveform and its rate, from a file, or from an array or tensor and its rate."""
    if isinstance(waveform, str | os.PathLike):
        waveform, sample_rate = read_audio(waveform)
    if sample_rate is None:
        raise InputError("A waveform needs its sample_rate.")
    require_at_least(1000, sample_rate=sample_rate)
    return as_waveform(waveform), sample_rate


def by_pieces(
    change: Callable[[np.ndarray], np.ndarray], rate: int, waveform: Any, sample_rate: int | None
) -> Tensor:
    """Apply `change`, which works at `rate`, to each piece between pauses, and join the sounds.

    The result has the length and the sample rate of the input, and lies in [-1, 1].
    """
    waveform, sample_rate = as_sound(waveform, sample_rate)
    result = np.zeros_like(waveform)
    for piece in split_at_pauses(waveform, sample_rate):
        # A network's norms would blow silence up to the loudness of speech.
        if is_silent(waveform[piece]):
            continue
        sound = change(resample(waveform[piece], sample_rate, rate))
        sound = resample(sound, rate, sample_rate)[: len(result[piece])]
        ramp = np.arange(1, len(sound) + 1, dtype=np.float32) / (_FADE_SECONDS * sample_rate)
        result[piece][: len(sound)] = sound * np.minimum(ramp, ramp[::-1]).clip(max=1)
    result /= max(1, result.max(), -result.min())
    return torch.from_numpy(result)


def spectrogram_pictures(features: Sequence[Tensor]) -> Tensor:
    """K x 1 x H x W uint8 from K of bins x T. The second, a result, takes the others' shades."""
    images = torch.cat(
        [resize(part.float().flip(0)[None, None], PREVIEW_SIZE) for part in features]
    )
    low, high = images[::2].aminmax()
    return ((images - low) / (high - low + 1e-6) * 255).clamp(0, 255).byte()


def convert_recordings(
    convert: Callable[[np.ndarray, int], Tensor], source: Path, out: Path, overwrite: bool
) -> None:
    """The body of a `generate` from recordings to WAV files."""

    def find(folder: Path) -> list[str]:
        if not (names := find_files(folder, AUDIO_SUFFIXES)):
            raise InputError(f"There are no recordings in {folder} or its subfolders.")
        return names

    def process(file: Path, path: Path) -> None:
        waveform, rate = read_audio(file)
        write_audio(convert(waveform, rate).numpy(), rate, path)

    outputs.convert_files(source, out, overwrite, process, ".wav", find)
