"""Speakers' utterances as training windows, held-out conversions and statistics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.data.loader import Position
from pl_gans.data.names import stem_key
from pl_gans.data.tables import Table
from pl_gans.media.audio import Clip
from pl_gans.media.recordings import Recordings
from pl_gans.randomness import stream

# The rows of a store that each recording has.
Spans = dict[str, slice]
# Time warping compares all pairs of frames. More items than this would only slow validation.
MOST_SCORED_FRAMES, MOST_SCORED_ITEMS = 4096, 200
_BLOCK_FRAMES = 1 << 14


def _utterance(name: str) -> str:
    """The same for the recordings that several microphones made of it, as in VCTK's _mic2."""
    return re.sub(r"(?i)(^|[/_.-])(mic|ch|channel)[_-]?\d{1,2}(?=$|/)", "", stem_key(name)).lstrip(
        "/"
    )


def hold_out_spans(spans: Spans, share: float) -> tuple[Spans, Spans]:
    """The rest and about `share` of the recordings; both are the whole where none can be spared.

    They are chosen by name, so that speakers hold out the same sentences. A single one gives its
    end.
    """
    utterances = sorted(set(map(_utterance, spans)))
    cuts = {name: span.stop - int(share * (span.stop - span.start)) for name, span in spans.items()}
    if len(utterances) == 1 and all(cuts[name] < span.stop for name, span in spans.items()):
        return (
            {name: slice(span.start, cuts[name]) for name, span in spans.items()},
            {name: slice(cuts[name], span.stop) for name, span in spans.items()},
        )
    kept, held = (
        {name: span for name, span in spans.items() if _utterance(name) in chosen}
        for chosen in (set(part.names) for part in Table(utterances, {}).hold_out(share, 2, 1))
    )
    return kept, held


@dataclass
class Voice:
    """Some recordings of one speaker, joined end to end so that short ones train too."""

    speaker: str
    folder: Path
    recordings: Recordings
    spans: Spans

    def __post_init__(self) -> None:
        self.names, spans = list(self.spans), self.spans.values()
        self._stops = np.array([span.stop for span in spans], int)
        self._ends = np.cumsum([span.stop - span.start for span in spans])
        self.length = int(self._ends[-1])

    def frames(self, places: np.ndarray) -> np.ndarray:
        """By place in the joined recordings, which start again at their end."""
        places = places % self.length
        which = np.searchsorted(self._ends, places, "right")
        return self.recordings.frames[places + (self._stops - self._ends)[which]]

    def utterance(self, name: str) -> Tensor:
        """bins x T."""
        frames = self.recordings.frames[self.spans[name]]
        return torch.tensor(frames[:MOST_SCORED_FRAMES, :-1].T)

    def path(self, name: str) -> Path:
        return self.folder / name

    def clip(self, name: str) -> Clip:
        """The sound of `utterance`."""
        path, span, store = self.path(name), self.spans[name], self.recordings
        whole = store.spans[path.relative_to(store.root).as_posix()]
        start, stop = (
            (row - whole.start) / (whole.stop - whole.start)
            for row in (span.start, min(span.stop, span.start + MOST_SCORED_FRAMES))
        )
        return Clip(path, store.trim, start, stop)

    def hold_out(self, share: float) -> tuple[Voice, Voice]:
        kept, held = hold_out_spans(self.spans, share)
        return replace(self, spans=kept), replace(self, spans=held)

    def sums(self) -> np.ndarray:
        """3 x (bins + 1): the count, sum and sum of squares of each bin, and of voiced ln F0."""
        sums = np.zeros((3, self.recordings.front_end.bins + 1))
        for start in range(0, self.length, _BLOCK_FRAMES):
            frames = self.frames(np.arange(start, min(self.length, start + _BLOCK_FRAMES)))
            values, counted = frames.astype(float), np.ones(frames.shape)
            counted[:, -1] = voiced = frames[:, -1] > 0
            values[:, -1] = np.log(np.where(voiced, frames[:, -1], 1))
            sums += [part.sum(0) for part in (counted, values, values**2)]
        return sums


def statistics(sums: np.ndarray) -> dict[str, list[float]]:
    """The "mean" and "deviation" of each bin, and both for ln F0 as "pitch"."""
    mean, square = sums[1:] / sums[0].clip(1)
    # A bin above the recordings' bandwidth is constant, and rounding must not blow it up.
    deviation = np.sqrt((square - mean**2).clip(1e-4))
    return {
        "mean": mean[:-1].tolist(),
        "deviation": deviation[:-1].tolist(),
        "pitch": [mean[-1], deviation[-1]],
    }


class Windows:
    """Training batches of N x bins x `frames`: "speech" of anyone, and "a" and "b" of a pair."""

    def __init__(self, voices: Sequence[Voice], frames: int) -> None:
        self.voices, self.frames = voices, frames
        self._owners = np.repeat(np.arange(len(voices)), [len(voice.names) for voice in voices])

    def __len__(self) -> int:
        return len(self._owners)

    def draw(self, position: Position) -> Batch:
        random = position.random()

        def window(voice: Voice) -> Tensor:
            places = random.integers(voice.length) + np.arange(self.frames)
            return torch.from_numpy(voice.frames(places)[:, :-1]).T

        sources = {"speech": [self.voices[i] for i in self._owners[position.indices(len(self))]]}
        if len(self.voices) == 2:
            sources |= {key: [voice] * position.batch_size for key, voice in zip("ab", self.voices)}
        return {key: torch.stack(list(map(window, voices))) for key, voices in sources.items()}


class Conversions:
    """Held-out utterances, each with another speaker to be converted to.

    A batch has "conversions": for each item, the "source" and "target" speakers, the "features"
    and "file" of the utterance, and the same of a "reference" by the target. "truth" is the
    target's recording of the same name, or `None`. "seen" says if training heard the source.
    "clips" has the sounds of the "source", the "reference" and any "truth", still to be read.
    """

    def __init__(self, voices: Sequence[Voice], seen: set[str], parallel: bool) -> None:
        self.seen, self.items, random = seen, [], stream(0, "conversions")
        for index, source in enumerate(voices):
            target = voices[(index + 1) % len(voices)]
            twins = {stem_key(name): name for name in target.names if parallel and voices[1:]}
            for name in source.names:
                truth = twins.get(stem_key(name))
                others = [other for other in target.names if other != truth] or target.names
                self.items.append(
                    (source, name, target, others[random.integers(len(others))], truth)
                )
        self.items = [
            self.items[i] for i in random.permutation(len(self.items))[:MOST_SCORED_ITEMS]
        ]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def parallel(self) -> bool:
        return any(truth for *_, truth in self.items)

    def gather(self, indices: np.ndarray) -> Batch:
        return {"conversions": [self._item(*self.items[index]) for index in indices]}

    def _item(
        self, source: Voice, name: str, target: Voice, reference: str, truth: str | None
    ) -> dict[str, Any]:
        return {
            "source": source.speaker,
            "target": target.speaker,
            "seen": source.speaker in self.seen,
            "features": source.utterance(name),
            "file": source.path(name),
            "reference": target.utterance(reference),
            "reference_file": target.path(reference),
            "truth": target.utterance(truth) if truth else None,
            "clips": {"source": source.clip(name), "reference": target.clip(reference)}
            | ({"truth": target.clip(truth)} if truth else {}),
        }
