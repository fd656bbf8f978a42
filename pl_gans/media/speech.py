"""Speech as frames of features, and back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch

from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.media.audio import audio_library
from pl_gans.media.mel import LogMel, MelSettings

FeatureKind = Literal["mel", "fine-mel", "world"]
# The usual sample rate and number of bins.
_USUAL = {"mel": (22_050, 80), "fine-mel": (24_000, 512), "world": (16_000, 36)}
_FINE = {"emphasis": 0.97, "floor": 1e-4, "ceiling": 10.0}
_GRIFFIN_LIM_ITERATIONS, _CEPSTRAL_ORDER = 64, 24
# No recording's log10 mel features reach this; an untrained network's could overflow.
LOUDEST = 2


class Analysis(NamedTuple):
    """bins x T `features`. WORLD adds T values of `pitch` in Hz, which is 0 where unvoiced."""

    features: np.ndarray
    pitch: np.ndarray | None = None
    aperiodicity: np.ndarray | None = None


@dataclass(frozen=True)
class FrontEnd:
    """Analysis and synthesis of waveforms at `sample_rate`."""

    kind: FeatureKind
    sample_rate: int
    bins: int

    def analyse(self, waveform: np.ndarray, for_synthesis: bool = False) -> Analysis:
        raise NotImplementedError

    def synthesise(self, analysis: Analysis) -> np.ndarray:
        """A waveform that is within a frame of the analysed one's length."""
        raise NotImplementedError

    def cepstra(self, features: np.ndarray) -> np.ndarray:
        """The mel-cepstral coefficients of bins x T features, without the 0th, as order x T."""
        raise NotImplementedError


class Mel(FrontEnd):
    """log10 of Slaney mel magnitudes.

    At 22,050 Hz, "mel" is MelGAN's input: a hop of 256 and a window of 1,024. "fine-mel" is
    AdaIN-VC's: pre-emphasis, a hop of 12.5 ms, a window of 50 ms and a range of 100 dB.
    """

    @cached_property
    def settings(self) -> MelSettings:
        if self.kind == "mel":
            hop = 2 ** round(math.log2(self.sample_rate * 256 / 22_050))
        else:
            hop = self.sample_rate // 80
        size = 2 ** math.ceil(math.log2(4 * hop))
        plain = MelSettings(self.sample_rate, self.bins, size, hop, 4 * hop)
        return plain if self.kind == "mel" else plain.changed(_FINE)

    @cached_property
    def _log_mel(self) -> LogMel:
        # In float32, rounding would show in the bands above a recording's bandwidth.
        return LogMel(self.settings).double()

    @cached_property
    def _inverse_filters(self) -> np.ndarray:
        # Fine banks are rank-deficient, and a true inverse would amplify their noise.
        return np.linalg.pinv(self.settings.filters(), 0.02)

    def analyse(self, waveform: np.ndarray, for_synthesis: bool = False) -> Analysis:
        return Analysis(self._log_mel(torch.tensor(waveform)[None])[0].float().numpy())

    def synthesise(self, analysis: Analysis) -> np.ndarray:
        librosa, settings = audio_library("librosa"), self.settings
        magnitudes = (self._inverse_filters @ 10 ** analysis.features.clip(max=LOUDEST)).clip(0)
        waveform = librosa.griffinlim(
            magnitudes,
            n_iter=_GRIFFIN_LIM_ITERATIONS,
            n_fft=settings.n_fft,
            hop_length=settings.hop_length,
            win_length=settings.window_length,
            center=False,
            rng=np.random.RandomState(0),
        )
        waveform = waveform[settings.padding :][: magnitudes.shape[1] * settings.hop_length]
        if settings.emphasis:
            return librosa.effects.deemphasis(waveform, coef=settings.emphasis, zi=0)
        return waveform

    def cepstra(self, features: np.ndarray) -> np.ndarray:
        orders = np.arange(1, min(_CEPSTRAL_ORDER + 1, self.bins))
        basis = np.cos(np.pi * orders[:, None] * (np.arange(self.bins) + 0.5) / self.bins)
        return 2 * math.log(10) / self.bins * basis @ features


class World(FrontEnd):
    """WORLD's coded spectral envelope every 5 ms, with Harvest's pitch."""

    def analyse(self, waveform: np.ndarray, for_synthesis: bool = False) -> Analysis:
        world, rate, samples = audio_library("pyworld"), self.sample_rate, waveform.astype(float)
        pitch, times = world.harvest(samples, rate)
        envelope = world.cheaptrick(samples, pitch, times, rate)
        features = world.code_spectral_envelope(envelope, rate, self.bins).T.astype(np.float32)
        aperiodicity = world.d4c(samples, pitch, times, rate) if for_synthesis else None
        return Analysis(features, pitch, aperiodicity)

    def synthesise(self, analysis: Analysis) -> np.ndarray:
        world, rate = audio_library("pyworld"), self.sample_rate
        coded = np.ascontiguousarray(analysis.features.T, float)
        envelope = world.decode_spectral_envelope(coded, rate, world.get_cheaptrick_fft_size(rate))
        envelope = envelope.clip(
            1e-30, 10 ** (2 * LOUDEST + 2)
        )  # As `LOUDEST` does for mel features.
        samples = world.synthesize(analysis.pitch, envelope, analysis.aperiodicity, rate)
        return samples.astype(np.float32)

    def cepstra(self, features: np.ndarray) -> np.ndarray:
        return features[1:]


def build_front_end(kind: FeatureKind, sample_rate: int | None, bins: int | None) -> FrontEnd:
    """`None` takes the usual value for this kind."""
    require_choice("features", kind, _USUAL)
    # WORLD's test for voicing reads the spectrum up to 7.9 kHz.
    require_at_least(16_000 if kind == "world" else 4000, sample_rate=sample_rate)
    require_at_least(8, bins=bins)
    usual_rate, usual_bins = _USUAL[kind]
    if kind == "world":
        return World(kind, sample_rate or usual_rate, bins or usual_bins)
    most = Mel(kind, sample_rate or usual_rate, usual_bins).settings.n_fft // 4
    if bins and bins > most:
        raise InputError(f"At this sample rate, {kind} features have at most {most} bins.")
    return Mel(kind, sample_rate or usual_rate, bins or min(usual_bins, most))
