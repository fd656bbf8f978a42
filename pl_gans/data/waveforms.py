"""The DataModule for vocoders."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.data.base import BaseDataModule
from pl_gans.data.loader import Position
from pl_gans.data.splits import splits_of_paths
from pl_gans.data.voices import MOST_SCORED_ITEMS, Spans, hold_out_spans
from pl_gans.errors import InputError, require_at_least, require_share, require_size
from pl_gans.media.audio import AUDIO_SUFFIXES, READABLE_AUDIO, audio_library
from pl_gans.media.recordings import Waveforms
from pl_gans.media.scanning import describe_contents, find_files
from pl_gans.randomness import stream

PEAK, MOST_SCORED_SECONDS = 0.95, 20


class Segments:
    """Some recordings: random stretches of `length` samples to train on, or each from its start."""

    def __init__(self, store: Waveforms, spans: Spans, length: int) -> None:
        self.store, self.names, self.length = store, list(spans), length
        self._spans = list(spans.values())
        self._ends = np.cumsum([span.stop - span.start for span in self._spans])

    def __len__(self) -> int:
        return len(self.names)

    @property
    def seconds(self) -> float:
        return self._ends[-1] / self.store.sample_rate

    def _samples(self, span: slice, skipped: int, most: int) -> Tensor:
        samples = self.store.frames[span][skipped : skipped + most]
        return torch.from_numpy(samples * np.float32(PEAK / Waveforms.FULL_SCALE))

    def draw(self, position: Position) -> Batch:
        """Recordings are chosen by their lengths. Silence fills up after a short one."""
        random, batch = position.random(), torch.zeros(position.batch_size, self.length)
        for row in batch:
            span = self._spans[
                np.searchsorted(self._ends, random.integers(self._ends[-1]), "right")
            ]
            skipped = int(random.integers(max(0, span.stop - span.start - self.length) + 1))
            samples = self._samples(span, skipped, self.length)
            row[: len(samples)] = samples
        return {"waveform": batch}

    def gather(self, indices: np.ndarray) -> Batch:
        most = MOST_SCORED_SECONDS * self.store.sample_rate
        return {"waveform": [self._samples(self._spans[index], 0, most) for index in indices]}


@dataclass(eq=False)
class WaveformDataModule(BaseDataModule):
    """Segments of the recordings anywhere below `root`. Folders such as `val/` are splits.

    A training batch has "waveform", of N x `segment_length` floats. In a held-out batch that is a
    list of recordings, of up to 20 seconds each. Every file is scaled to a peak of 0.95.
    `BaseDataModule` describes the other options.

    Args:
        segment_length: The samples in a training segment.
        sample_rate: Recordings are resampled to this, in Hz.
        gain_range: Each training segment is turned down by up to this many dB, at random, so that
            the model also learns quiet recordings.
        trim: Cut the ends of each recording that are this many dB below its loudest part.
        held_out: Where there is no val folder, the share of the recordings set aside, up to 200.
    """

    batch_size: int = 16
    segment_length: int = 8192
    _: KW_ONLY
    sample_rate: int = 22_050
    gain_range: float = 20.0
    trim: float | None = None
    held_out: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        audio_library("librosa")
        require_size(sample_rate=self.sample_rate)
        require_at_least(4000, sample_rate=self.sample_rate)
        require_at_least(0, gain_range=self.gain_range)
        require_at_least(1, trim=self.trim)
        require_share(held_out=self.held_out)
        longest = MOST_SCORED_SECONDS * self.sample_rate
        if not (isinstance(self.segment_length, int) and 1 <= self.segment_length <= longest):
            raise InputError(
                f"segment_length must be a whole number of samples from 1 to {longest:,}, not "
                f"{self.segment_length!r}."
            )

    def read(self) -> dict[str, Any]:
        if not (names := find_files(self.folder, AUDIO_SUFFIXES)):
            raise InputError(
                f"There are no recordings in {self.folder} or its subfolders. Looked for "
                f"{' '.join(READABLE_AUDIO)}. {describe_contents(self.folder)}"
            )
        splits = dict.fromkeys(names, "train") | splits_of_paths(names)
        if "train" not in splits.values():
            raise InputError(f"{self.folder} has only held-out folders, and nothing to train on.")
        store = Waveforms(
            self.folder, names, self.sample_rate, self.trim, self.cache_dir, self.shows_progress
        )
        self.note_opened(self.folder, store.spans, store.broken)
        self._entries.append(store.entry)
        found: dict[str, Spans] = {split: {} for split in splits.values()}
        for name, span in store.spans.items():
            found[splits[name]][name] = span
        self.check_files(enough=all(found.values()))

        if "val" not in found:
            share = min(self.held_out, MOST_SCORED_ITEMS / len(found["train"]))
            found["train"], found["val"] = hold_out_spans(found["train"], share)
        self._holds_out = found["val"] != found["train"]
        self._facts = {"sample_rate": self.sample_rate, "segment_length": self.segment_length}
        parts = {
            split: Segments(store, spans if split == "train" else _some(spans), self.segment_length)
            for split, spans in found.items()
        }
        return {"test": parts["val"]} | parts

    def holds_out(self, split: str) -> bool:
        return self.splits[split] is not self.splits["val"] or self._holds_out

    @property
    def _training(self) -> Any:
        return self.splits["train"]

    def remarks(self) -> list[str]:
        return [
            f"Training speech: {self._training.seconds / 60:,.1f} min at {self.sample_rate:,} Hz."
        ]

    def augment(self, batch: Batch) -> Batch:
        waveforms = batch["waveform"]
        return {
            "waveform": waveforms
            * 10 ** (torch.rand_like(waveforms[:, :1]) * -self.gain_range / 20)
        }

    def training_names(self) -> list[str]:
        return self._training.names

    def settings(self) -> dict[str, Any]:
        names = "sample_rate", "segment_length", "gain_range", "trim"
        return {name: getattr(self, name) for name in names}


def _some(spans: Spans) -> Spans:
    """As many as are scored, in a fixed random order: the first by name may share one speaker."""
    names = list(spans)
    order = stream(0, "recordings").permutation(len(names))[:MOST_SCORED_ITEMS]
    return {names[index]: spans[names[index]] for index in order}
