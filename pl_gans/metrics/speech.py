"""Distances between recordings, in dB, from order x T mel-cepstra without coefficient 0."""

import math

import numpy as np

from pl_gans.media.audio import audio_library

_WINDOW, _HOP, _POWER_FLOOR = 64, 32, 1e-10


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
