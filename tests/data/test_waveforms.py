"""The DataModule for vocoders."""

from pathlib import Path

import numpy as np
import pytest
import torch

from pl_gans import WaveformDataModule
from pl_gans.data.loader import Position
from pl_gans.errors import InputError
from tests.drawn import record, say


def waveforms(root="set", **options):
    return WaveformDataModule(root, **{"segment_length": 100, "sample_rate": 8000} | options)


def drawn(data, count):
    return data.splits["train"].draw(Position(count, 0, 0, 0, 1))["waveform"]


def test_segments_are_runs_of_one_file_chosen_by_length_and_short_ones_end_in_silence():
    record(Path("set/rising.wav"), np.linspace(0, 0.002, 450), subtype="FLOAT")
    record(Path("set/any/depth/short.flac"), np.linspace(-0.5, -0.1, 50))
    segments = drawn(waveforms(held_out=0), 2000)
    short, long = segments[segments[:, 0] < 0], segments[segments[:, 0] >= 0]
    assert len(short) == pytest.approx(200, abs=50)
    expected = torch.cat([torch.linspace(-0.95, -0.19, 50), torch.zeros(50)])
    torch.testing.assert_close(short, expected.expand_as(short), atol=1e-4, rtol=0)
    # The quiet file keeps its 450 levels, and both of its ends are reached.
    assert (long.diff() - 0.95 / 449).abs().max() < 5e-5
    assert (long.min(), long.max()) == pytest.approx((0, 0.95))


def test_gains_are_even_in_decibels():
    gains = waveforms(gain_range=30).augment({"waveform": torch.ones(4000, 2)})["waveform"]
    assert torch.equal(gains[:, 0], gains[:, 1])
    quantiles = (20 * gains.log10()).quantile(torch.tensor([0, 0.25, 0.5, 1]))
    assert quantiles.tolist() == pytest.approx([-30, -22.5, -15, 0], abs=1)


def test_held_out_recordings_are_whole_resampled_and_apart_from_training():
    for index in range(10):
        record(Path(f"set/{index}.wav"), say(index, 110, 1, (index + 1) / 8, 16_000), 16_000)
    data = waveforms(held_out=0.3)
    held = {f"{len(part) // 1000 - 1}.wav" for part in data.first_batch("val", 9)["waveform"]}
    assert len(held) == 3 and data.holds_out("val")
    assert sorted([*held, *data.training_names()]) == [f"{index}.wav" for index in range(10)]
    assert not waveforms(held_out=0).holds_out("val")


def test_a_single_recording_holds_out_its_end():
    record(Path("set/all.wav"), np.linspace(0, 0.95, 1000))
    data = waveforms()
    (held,) = data.first_batch("val", 9)["waveform"]
    assert len(held) == 100 and drawn(data, 500).max() < held.min()


def test_split_folders_count_at_any_depth_and_test_never_validates():
    for name, seconds in {"train/a/0": 0.1, "train/b/1": 0.1, "test/c/2": 0.5}.items():
        record(Path(f"set/corpus/{name}.wav"), say(0, 110, 1, seconds))
    data = waveforms()
    lengths = [list(map(len, data.first_batch(name, 9)["waveform"])) for name in ("val", "test")]
    assert lengths == [[800], [4000]] and len(data.training_names()) == 1


def test_unusable_folders_and_files_are_named():
    Path("set/test").mkdir(parents=True)
    with pytest.raises(InputError, match="no recordings in set"):
        waveforms().setup()
    record(Path("set/test/a.wav"), say(0, 110, 1))
    with pytest.raises(InputError, match="nothing to train on"):
        waveforms().setup()
    record(Path("set/train/a.wav"), say(0, 110, 1))
    Path("set/train/cut.wav").write_bytes(b"RIFF")
    with pytest.raises(InputError, match=r"cut\.wav: not a readable"):
        waveforms().setup()
    with pytest.warns(UserWarning, match="Skipped 1 broken of 3"):
        assert waveforms(skip_broken=True).training_names() == ["train/a.wav"]
