"""The log-mel front end, and the bridge between two kinds of features."""

import math

import librosa
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pl_gans.errors import InputError
from pl_gans.media.mel import LogMel, MelBridge, MelSettings, mirrored
from pl_gans.media.speech import build_front_end
from tests.drawn import say

AUTHORS = MelSettings(fmax=8000, epsilon=1e-9, logarithm="ln")


@given(st.integers(1, 9), st.integers(0, 30), st.integers(0, 30))
def test_mirroring_is_numpys_at_any_length(length, before, after):
    values = torch.arange(length)
    expected = np.pad(values.numpy(), (before, after), "reflect")
    assert mirrored(values[None], before, after)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("length", [1024, 3000])
def test_centred_features_are_librosas(length):
    waveform = say(0, 220, 1.0, 1, 16_000)[:length]
    bands = librosa.feature.melspectrogram(
        y=waveform, sr=16_000, n_fft=1024, hop_length=256, win_length=800, pad_mode="reflect",
        power=1, n_mels=80, fmin=80, fmax=7600,
    )  # fmt: skip
    settings = MelSettings(16_000, window_length=800, center=True, fmin=80, fmax=7600)
    features = LogMel(settings)(torch.from_numpy(waveform)[None])[0]
    torch.testing.assert_close(features, torch.from_numpy(np.log10(bands)), atol=1e-3, rtol=0)


def test_fine_features_are_those_of_the_emphasised_waveform():
    waveform = say(0, 220, 1.0, 0.25, 24_000)
    emphasised = np.append(waveform[0], waveform[1:] - 0.97 * waveform[:-1])
    bands = librosa.feature.melspectrogram(
        y=np.pad(emphasised, 874, "reflect"), sr=24_000, n_fft=2048, hop_length=300,
        win_length=1200, center=False, power=1, n_mels=512,
    )  # fmt: skip
    features = build_front_end("fine-mel", None, None).analyse(waveform).features
    assert features == pytest.approx(np.log10(bands.clip(1e-4, 10)), abs=1e-3)


def test_gradients_are_right_and_finite_in_silence_and_autocast_changes_nothing():
    log_mel = LogMel(MelSettings(8000, 4, 32, 8, 32))
    waveforms, silence = torch.randn(2, 45), torch.zeros(1, 45, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        cast = log_mel(waveforms)
    assert torch.equal(cast, log_mel(waveforms))
    assert torch.autograd.grad(log_mel(silence).sum(), silence)[0].isfinite().all()
    assert torch.autograd.gradcheck(log_mel.double(), waveforms.double().requires_grad_())


def test_the_bridge_keeps_a_spectrum_that_is_linear_in_hertz():
    given, wanted = (librosa.mel_frequencies(82, fmax=top)[1:-1, None] for top in (11_025, 8000))
    bridged = MelBridge(MelSettings(), AUTHORS)(torch.from_numpy(-given / 4000))
    # The lowest band lies below all that are given, and takes the nearest.
    expected = -wanted.clip(given[0]) / 4000 * math.log(10)
    torch.testing.assert_close(bridged, torch.from_numpy(expected))


def test_bridged_features_are_near_the_vocoders_own_and_equal_ones_pass():
    noise = torch.from_numpy(librosa.effects.deemphasis(0.01 * torch.randn(1, 8192).numpy()))
    ours, theirs = (LogMel(settings)(noise)[0] for settings in (MelSettings(), AUTHORS))
    assert (MelBridge(MelSettings(), AUTHORS)(ours) - theirs).abs().mean() < 0.15
    assert (ours * math.log(10) - theirs).abs().mean() > 0.25
    torch.testing.assert_close(MelBridge(AUTHORS, AUTHORS)(theirs), theirs)


@pytest.mark.parametrize(
    "name, value",
    {
        "sample_rate": 24_000,
        "hop_length": 300,
        "window_length": 800,
        "n_fft": 2048,
        "bins": 100,
        "center": True,
        "emphasis": 0.97,
    }.items(),
)
def test_what_cannot_be_bridged_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=rf"differ in {name} \(model: {value}, vocoder: "):
        MelBridge(MelSettings(**{name: value}), AUTHORS)


def test_bands_that_the_model_lacks_are_not_made_up():
    with pytest.raises(InputError, match="model: 0 to 8000 Hz, vocoder: 0 to 11025 Hz"):
        MelBridge(AUTHORS, MelSettings())
