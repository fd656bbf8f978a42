"""Distances between recordings, in dB, from order x T mel-cepstra without coefficient 0."""

import math

import numpy as np

from pl_gans.media.audio import SILENT_BELOW, audio_library, resample, trimmed
from pl_gans.media.speech import Mel

_WINDOW, _HOP, _POWER_FLOOR = 64, 32, 1e-10
_COMMON_FEATURES, _TRIM_DECIBELS = Mel("mel", 16_000, 80), 30


def waveform_cepstra(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """24 x T mel-cepstra of a mono waveform, by one analysis whatever model made it.

    The sound is taken at 16 kHz and at full scale, without the ends that are 30 dB below its peak.
    """
    samples = resample(waveform, sample_rate, _COMMON_FEATURES.sample_rate)
    samples = trimmed(samples / max(SILENT_BELOW, np.abs(samples).max()), _TRIM_DECIBELS)
    return _COMMON_FEATURES.cepstra(_COMMON_FEATURES.analyse(samples).features)


def mel_cepstral_distortion(first: np.ndarray, second: np.ndarray) -> float:
    """MCD: the mean distance of frames along the path that dynamic time warping finds."""
    costs, path = audio_library("librosa").sequence.dtw(first, second)
    return float(10 / math.log(10) * math.sqrt(2) * costs[-1, -1] / len(path))


def modulation_spectra_distance(first: np.ndarray, second: np.ndarray) -> float:
    """MSD: the root-mean-square gap between the log spectra of each coefficient's trajectory.

    Power is averaged over windows of 64 frames, 32 apart. Shorter input is mirrored to 64.
    """
    return float(np.sqrt(np.mean((_modulation(first) - _modulation(second)) ** 2)))


def _modulation(cepstra: np.ndarray) -> np.ndarray:
    missing = max(0, _WINDOW - cepstra.shape[1])
    padded = np.pad(cepstra.astype(float), ((0, 0), (0, missing)), "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW, 1)[:, ::_HOP]
    return 10 * np.log10((np.abs(np.fft.rfft(windows)) ** 2).mean(1).clip(_POWER_FLOOR))
