"""The one log-mel front end. It is differentiable, so that it also serves as a loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError, require_at_least, require_choice, require_share, require_size
from pl_gans.media.audio import audio_library

LONGEST_FFT = 32_768
# Features that differ in any of these describe other stretches of sound, or other detail.
_UNBRIDGEABLE = (
    "sample_rate",
    "hop_length",
    "window_length",
    "n_fft",
    "bins",
    "center",
    "emphasis",
)


@dataclass(frozen=True)
class MelSettings:
    """What log-mel features mean. The bands are Slaney's, of magnitudes, and normalised by area.

    Args:
        sample_rate: In Hz.
        bins: The number of bands.
        n_fft: The length of each Fourier transform, in samples.
        hop_length: The samples from one frame to the next.
        window_length: That of the periodic Hann window, at most `n_fft`.
        center: Centre frame t on sample t x `hop_length`, and not on the hop that begins there.
        emphasis: The coefficient of pre-emphasis; 0 is none.
        fmin: Where the lowest band begins, in Hz.
        fmax: Where the highest band ends, in Hz. `None` is half the sample rate.
        epsilon: Added to each power before its square root is taken.
        floor: The least magnitude of a band.
        ceiling: The greatest magnitude of a band, if there is a limit.
        logarithm: "log10" or "ln".
    """

    sample_rate: int = 22_050
    bins: int = 80
    n_fft: int = 1024
    hop_length: int = 256
    window_length: int = 1024
    center: bool = False
    emphasis: float = 0.0
    fmin: float = 0.0
    fmax: float | None = None
    epsilon: float = 1e-20
    floor: float = 1e-5
    ceiling: float | None = None
    logarithm: Literal["log10", "ln"] = "log10"

    def __post_init__(self) -> None:
        require_size(sample_rate=self.sample_rate, bins=self.bins)
        lengths = [self.hop_length, self.window_length, self.n_fft, LONGEST_FFT]
        if not all(type(item) is int and item > 0 for item in lengths) or lengths != sorted(
            lengths
        ):
            raise InputError(
                "hop_length, window_length and n_fft must be whole numbers from 1 to "
                f"{LONGEST_FFT:,}, none less than the one before, not {lengths[:3]}."
            )
        require_choice("center", self.center, (False, True))
        require_choice("logarithm", self.logarithm, ("log10", "ln"))
        require_share(emphasis=self.emphasis)
        require_at_least(0, fmin=self.fmin, fmax=self.fmax)
        require_at_least(1e-30, epsilon=self.epsilon, floor=self.floor, ceiling=self.ceiling)
        if not self.fmin < self.top <= self.sample_rate / 2:
            raise InputError(
                f"The bands from fmin={self.fmin:g} to fmax={self.top:g} Hz must rise, and end by "
                f"half the sample_rate of {self.sample_rate}."
            )

    def changed(self, changes: Mapping[str, Any]) -> MelSettings:
        for name in changes:
            require_choice("Each setting of the features", name, [f.name for f in fields(self)])
        return replace(self, **changes)

    @property
    def top(self) -> float:
        """`fmax`, as a number."""
        return self.fmax or self.sample_rate / 2

    @property
    def nepers(self) -> float:
        """The factor from these features to natural logarithms."""
        return math.log(10) if self.logarithm == "log10" else 1.0

    @property
    def padding(self) -> int:
        """The mirrored samples before the first one."""
        return (self.n_fft if self.center else self.n_fft - self.hop_length) // 2

    def frames(self, samples: int) -> int:
        """The number of frames of a waveform. Their hops cover all of it."""
        return samples // self.hop_length + 1 if self.center else -(-samples // self.hop_length)

    def filters(self) -> np.ndarray:
        """bins x (`n_fft` / 2 + 1) weights."""
        return audio_library("librosa").filters.mel(
            sr=self.sample_rate, n_fft=self.n_fft, n_mels=self.bins, fmin=self.fmin, fmax=self.top
        )

    def band_centres(self) -> np.ndarray:
        """In Hz."""
        edges = audio_library("librosa").mel_frequencies(
            self.bins + 2, fmin=self.fmin, fmax=self.top
        )
        return edges[1:-1]


def mirrored(waveforms: Tensor, before: int, after: int) -> Tensor:
    """Reflection padding of ... x samples, which may be longer than the waveforms themselves."""
    length = waveforms.shape[-1]
    if not (before or after):
        return waveforms
    if max(before, after) < length:
        # Not `F.pad`, whose gradient CUDA cannot repeat exactly.
        first, last = waveforms[..., 1 : before + 1], waveforms[..., length - after - 1 : -1]
        parts = [first.flip(-1), waveforms] if before else [waveforms]
        return torch.cat([*parts, last.flip(-1)], -1)
    period = max(1, 2 * length - 2)
    places = torch.arange(-before, length + after, device=waveforms.device) % period
    return waveforms[..., torch.minimum(places, period - places)]


class LogMel(nn.Module):
    """From N x samples in [-1, 1] to N x bins x frames, in its own precision under any autocast."""

    window: Tensor
    filters: Tensor

    def __init__(self, settings: MelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("window", torch.hann_window(settings.window_length), persistent=False)
        self.register_buffer("filters", torch.tensor(settings.filters()), persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        settings, length = self.settings, waveforms.shape[1]
        needed = (settings.frames(length) - 1) * settings.hop_length + settings.n_fft
        with torch.autocast(waveforms.device.type, enabled=False):
            waveforms = waveforms.to(self.window.dtype)
            if settings.emphasis:
                waveforms = waveforms - settings.emphasis * F.pad(waveforms[:, :-1], (1, 0))
            spectra = torch.stft(
                mirrored(waveforms, settings.padding, max(0, needed - settings.padding - length)),
                settings.n_fft,
                settings.hop_length,
                settings.window_length,
                self.window,
                center=False,
                return_complex=True,
            )
            real, imaginary = torch.view_as_real(spectra).square().unbind(3)
            bands = self.filters @ (real + imaginary + settings.epsilon).sqrt()
            bands = bands.clamp(settings.floor, settings.ceiling)
            return bands.log10() if settings.logarithm == "log10" else bands.log()


class MelBridge:
    """Turns bins x T features of the `source` kind into those that a vocoder was trained on.

    The logarithm is converted, and the bands are interpolated linearly in Hz between their centres.
    """

    def __init__(self, source: MelSettings, target: MelSettings) -> None:
        faults = [
            f"{name} (model: {getattr(source, name)}, vocoder: {getattr(target, name)})"
            for name in _UNBRIDGEABLE
            if getattr(source, name) != getattr(target, name)
        ]
        if target.fmin < source.fmin or target.top > source.top:
            faults.append(
                f"frequency range (model: {source.fmin:g} to {source.top:g} Hz, vocoder: "
                f"{target.fmin:g} to {target.top:g} Hz)"
            )
        if faults:
            raise InputError(
                f"The model's features and the vocoder's differ in {', '.join(faults)}. Train a "
                "vocoder on the model's features, or the model on the vocoder's."
            )
        wanted, given = target.band_centres(), source.band_centres()
        weights = np.stack([np.interp(wanted, given, band) for band in np.eye(source.bins)], 1)
        self.weights = torch.from_numpy(weights * source.nepers / target.nepers)
        self.least = math.log(target.floor) / target.nepers

    def __call__(self, features: Tensor) -> Tensor:
        return (self.weights.to(features) @ features).clamp(min=self.least)
