"""Recordings, their features and the scores of speech."""

import gc
import math
import os
import sys
from pathlib import Path

import librosa
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import pl_gans
from pl_gans.data import read_audio
from pl_gans.data.loader import Position
from pl_gans.errors import InputError
from pl_gans.media import audio, recordings
from pl_gans.media.audio import split_at_pauses
from pl_gans.media.speech import build_front_end
from pl_gans.metrics import mel_cepstral_distortion, modulation_spectra_distance, waveform_cepstra
from tests.drawn import record, say
from tests.families import FAMILIES
from tests.support import assert_identical, finish, start


def speech(root, **options):
    small = {"frames": 16, "sample_rate": 8000, "bins": 16, "held_out": 0}
    return pl_gans.SpeechDataModule(root, **small | options)


@pytest.mark.parametrize(
    "name, rate, channels, subtype",
    [
        ("a.WAV", 44_100, 2, "PCM_24"),
        ("deep/er/a.wav", 8000, 1, "FLOAT"),
        ("a.wav", 48_000, 6, "PCM_32"),
        ("a.wav", 16_000, 1, "PCM_U8"),
        ("a.flac", 22_050, 2, "PCM_16"),
        ("a.ogg", 44_100, 1, "VORBIS"),
        ("a b.Mp3", 44_100, 2, "MPEG_LAYER_III"),
    ],
)
def test_every_format_gives_the_same_features(name, rate, channels, subtype):
    waveform = say(0, 220, 1.0)
    record(Path("set/plain/a.wav"), waveform)
    saved = librosa.resample(waveform, orig_sr=8000, target_sr=rate)
    record(Path("set/saved", name), np.tile(saved[:, None], channels), rate, subtype=subtype)
    Path("set/saved/._a.wav").write_text("litter")
    plain, saved = (part["mean"] for part in speech("set").facts["speakers"].values())
    assert saved == pytest.approx(plain, abs=0.05)


def test_broken_silent_and_overlong_files_are_all_named(monkeypatch):
    monkeypatch.setattr(audio, "LONGEST_SECONDS", 2)
    record(Path("set/a/good.wav"), say(0, 220, 1.0))
    record(Path("set/a/long.wav"), say(0, 220, 1.0, 3))
    record(Path("set/a/quiet.wav"), np.full(800, 0.01))
    record(Path("set/a/void.wav"), np.zeros(0))
    for name in ("cut.wav", "memo.m4a"):
        Path("set/a", name).write_bytes(b"RIFF")
    names = "cut.wav: not a.*long.wav: it is longer.*memo.m4a.*quiet.wav: it is silent.*void.wav"
    with pytest.raises(InputError, match=f"(?s)5 of the 6 files.*{names}"):
        speech("set").setup()
    with pytest.warns(UserWarning, match="Skipped 5 broken of 6"):
        assert speech("set", skip_broken=True).training_names() == ["a/good.wav"]


def test_features_are_computed_once_and_again_after_a_change(monkeypatch):
    record(Path("set/a/0.wav"), say(0, 220, 1.0))
    first = speech("set").facts
    with monkeypatch.context() as patch:
        patch.setattr(recordings, "read_audio", pytest.fail)
        assert speech("set").facts == first
    record(Path("set/a/0.wav"), say(0, 110, 0.3))
    assert speech("set").facts != first and len(list(Path("cache").rglob("*.plcache"))) == 1


def test_statistics_are_the_training_splits_and_both_speakers_hold_out_the_same(photos):
    data = FAMILIES["cyclegan-vc2"].data(photos, parallel=True)
    names = [name.split("/") for name in data.training_names()]
    assert len(names) == 12 and len({name for _, name in names}) == 6 and data.facts["parallel"]
    paths = [data.folder / "high" / name for speaker, name in names if speaker == "high"]
    parts = [data.front_end.analyse(audio.resample(*read_audio(path), 16_000)) for path in paths]
    frames, found = np.hstack([part.features for part in parts]), data.facts["speakers"]["high"]
    assert found["mean"] == pytest.approx(frames.mean(1), abs=1e-4)
    assert found["deviation"] == pytest.approx(frames.std(1), abs=1e-4)
    assert math.exp(found["pitch"][0]) == pytest.approx(220, rel=0.05)


def test_whole_speakers_are_held_out_from_ten_up_or_by_a_folder():
    for speaker in range(10):
        record(Path(f"train/{speaker}/a.wav"), say(0, 100 + 10 * speaker, 1.0, 0.1))
    assert len(speech("train", held_out=0.1).facts["speakers"]) == 9
    record(Path("Test/stranger/a.wav"), say(0, 300, 1.0, 0.1))
    data = speech(".")
    (item,) = next(iter(data.test_dataloader()))["conversions"]
    assert len(data.facts["speakers"]) == 10 and not data.holds_out("val")
    assert (item["source"], item["seen"]) == ("stranger", False)


def held_out_files(data, split):
    items = data.first_batch(split, 100)["conversions"]
    return {item["file"].relative_to(data.folder).as_posix() for item in items}


def test_the_folders_of_vcc2018_are_splits_and_not_speakers():
    for speaker in ("VCC2SF1", "VCC2TM1"):
        for index in range(4):
            record(Path(f"set/vcc2018_training/{speaker}/1000{index}.wav"), say(index, 110, 1, 0.1))
        record(Path(f"set/vcc2018_evaluation/{speaker}/30001.wav"), say(9, 110, 1, 0.1))
    data = speech("set", held_out=0.25)
    assert list(data.facts["speakers"]) == ["VCC2SF1", "VCC2TM1"]
    assert held_out_files(data, "test") == {
        f"vcc2018_evaluation/{speaker}/30001.wav" for speaker in data.facts["speakers"]
    }
    validated = {name.removeprefix("vcc2018_training/") for name in held_out_files(data, "val")}
    assert len(validated) == 2 and len(validated | {*data.training_names()}) == 8


@pytest.mark.parametrize("pattern", ["p225_{:03d}_mic{}.flac", "ch{1}/{0}.wav"])
def test_two_microphones_of_one_utterance_stay_on_one_side(pattern):
    takes = [{f"p225/{pattern.format(index, mic)}" for mic in (1, 2)} for index in range(10)]
    for index, names in enumerate(takes):
        for name in names:
            record(Path("set", name), say(index, 110, 1, 0.1))
    data = speech("set", held_out=0.3, speakers=["p225"])
    trained, held = set(data.training_names()), held_out_files(data, "val")
    assert (len(trained), len(held)) == (14, 6)
    assert all(names <= trained or names <= held for names in takes)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="It counts the entries of /dev/fd.")
def test_open_files_do_not_grow_with_the_speakers():
    kept, opened = [], []
    for count in (1, 2, 40):  # The first also loads the libraries.
        for speaker in range(count):
            record(Path(f"{count}/{speaker}/a.wav"), say(0, 110, 1, 0.1))
        gc.collect()
        before = len(os.listdir("/dev/fd"))
        kept.append(data := speech(str(count)))
        assert len(data.facts["speakers"]) == count
        opened.append(len(os.listdir("/dev/fd")) - before)
    assert opened[2] <= opened[1] <= 2


@given(st.integers(0, 10**6), st.integers(1, 400))
def test_crops_are_runs_of_a_speakers_joined_recordings(photos, step, frames):
    data = speech(photos.with_name("voices"), frames=frames, speakers=["high", "deep"])
    batch = data.augment(data.splits["train"].draw(Position(2, 0, step, 0, 1)))
    for key, voice in zip("ab", data.splits["train"].voices):
        joined = torch.cat([voice.utterance(name) for name in voice.names], 1)
        for crop in batch[key]:
            (first,) = (joined == crop[:, :1]).all(0).nonzero()[0]
            assert_identical(crop, joined[:, (first + torch.arange(frames)) % joined.shape[1]])


def test_mel_features_are_melgans():
    waveform = say(0, 220, 1.0, 4096 / 22_050 + 1e-6, 22_050)
    padded = torch.nn.functional.pad(torch.from_numpy(waveform)[None], (384, 384), "reflect")[0]
    window = torch.hann_window(1024)
    spectrum = torch.stft(padded, 1024, 256, window=window, center=False, return_complex=True)
    expected = np.log10(
        librosa.filters.mel(sr=22_050, n_fft=1024, n_mels=80) @ spectrum.abs().numpy()
    )
    features = build_front_end("mel", None, None).analyse(waveform).features
    assert features.shape == (80, 16) and np.abs(features - expected.clip(-5)).max() < 1e-2


@pytest.mark.parametrize("kind", ["mel", "fine-mel", "world"])
def test_synthesis_gives_back_the_analysed_sound(kind):
    codec = build_front_end(kind, None, None)
    waveform = say(0, 220, 1.0, rate=codec.sample_rate)
    rebuilt = codec.synthesise(codec.analyse(waveform, True))
    assert 0 <= len(rebuilt) - len(waveform) <= 300
    spectra = (
        librosa.feature.melspectrogram(y=part[: len(waveform)], n_fft=512, n_mels=20) ** 0.5
        for part in (waveform, rebuilt)
    )
    original = next(spectra)
    assert np.linalg.norm(next(spectra) - original) < 0.3 * np.linalg.norm(original)


@given(st.integers(1, 9000), st.integers(0, 99))
def test_pieces_cover_a_waveform_and_are_bounded(length, seed):
    pieces = split_at_pauses(np.random.default_rng(seed).normal(size=length), 1000, 2)
    assert [i for piece in pieces for i in range(length)[piece]] == list(range(length))
    assert all(min(length, 500) <= piece.stop - piece.start <= 2000 for piece in pieces)


def test_a_cut_falls_in_a_pause():
    waveform = np.random.default_rng(0).normal(size=2500)
    waveform[1290:1330] = 0
    assert 1290 < split_at_pauses(waveform, 1000, 2)[0].stop < 1330


def test_mcd_has_its_closed_forms_and_ignores_timing():
    cepstra, constant = np.random.default_rng(0).normal(size=(5, 30)), np.ones((5, 30))
    assert mel_cepstral_distortion(cepstra, cepstra.repeat(2, 1)) == 0
    offset = constant[:, :20] + np.array([0, -0.5, 0, 0, 0])[:, None]
    assert mel_cepstral_distortion(constant, offset) == pytest.approx(6.142 * 0.5, rel=1e-4)


def test_msd_has_its_closed_form_and_reads_every_frame():
    cepstra = np.random.default_rng(0).normal(size=(5, 192))
    assert modulation_spectra_distance(cepstra, cepstra) == 0
    assert modulation_spectra_distance(cepstra, 10 * cepstra) == pytest.approx(20)
    assert modulation_spectra_distance(cepstra, cepstra * np.repeat([1, 1, 10], 64)) > 5


def test_a_mel_cepstral_distance_is_the_spectras_gap_in_decibels():
    ripple = 0.1 * np.cos(np.pi * 3 * (np.arange(80) + 0.5) / 80)[:, None]
    pair = map(build_front_end("mel", None, None).cepstra, (0 * ripple, ripple + 1))
    assert mel_cepstral_distortion(*pair) == pytest.approx(20 * ripple.std())


def test_waveform_distances_ignore_level_rate_and_silent_ends_but_not_the_voice():
    sound, other = say(0, 110, 0.3, 2, 16_000), say(0, 220, 1.0, 2, 16_000)
    changed = audio.resample(np.pad(0.1 * sound, 8192), 16_000, 44_100)
    cepstra = waveform_cepstra(sound, 16_000)
    same, different = (
        mel_cepstral_distortion(cepstra, waveform_cepstra(*pair))
        for pair in ((changed, 44_100), (other, 16_000))
    )
    assert same < 0.15 * different


@pytest.mark.slow
def test_without_the_extra_images_work_and_speech_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "librosa", None)
    with pytest.raises(InputError, match=r"needs the \[audio\] extra"):
        speech(".")
    # Lightning's own imports take librosa where they see it installed.
    program = (
        "import sys, lightning\n"
        "sys.modules.update(librosa=None, soundfile=None, pyworld=None, fontTools=None)\n"
        "from pl_gans import *\n"
        "import pl_gans.callbacks, pl_gans.cli.task_commands"
    )
    finish(start("-c", program))


def test_only_world_features_need_pyworld_and_they_name_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyworld", None)
    record(Path("set/a/0.wav"), say(0, 220, 1.0))
    assert speech("set").training_names() == ["a/0.wav"]
    with pytest.raises(InputError, match=r"need the \[world\] extra.*pip install pyworld"):
        speech("set", features="world", sample_rate=16_000)


def test_a_long_mp3_is_read_as_one_piece():
    record(
        Path("long.mp3"),
        np.tile(say(0, 220, 1.0, 1, 44_100), 26),
        44_100,
        bitrate_mode="VARIABLE",
        compression_level=0.5,
    )
    assert np.array_equal(read_audio("long.mp3")[0], soundfile.read("long.mp3", dtype="float32")[0])


def test_the_end_of_a_single_recording_is_held_out():
    record(Path("set/Val/all.wav"), say(0, 220, 1.0, 1.6))
    data = speech("set", held_out=0.1, speakers=["Val"])
    (item,) = next(iter(data.val_dataloader()))["conversions"]
    assert (data.splits["train"].voices[0].length, item["features"].shape[1]) == (90, 10)
    assert np.array_equal(item["clips"]["source"].read()[0], read_audio(item["file"])[0][-1280:])
