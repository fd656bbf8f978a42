"""The DataModule for voice conversion."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pl_gans.core.batches import Batch
from pl_gans.data.base import BaseDataModule
from pl_gans.data.names import name_key
from pl_gans.data.readers.speakers import speaker_folders, speakers_in
from pl_gans.data.tables import Table
from pl_gans.data.voices import Conversions, Voice, Windows, statistics
from pl_gans.errors import InputError, require_at_least, require_choice, require_share, require_size
from pl_gans.media.audio import AUDIO_SUFFIXES, READABLE_AUDIO, audio_library
from pl_gans.media.recordings import Recordings
from pl_gans.media.scanning import describe_contents, find_files, subfolders
from pl_gans.media.speech import FeatureKind, build_front_end
from pl_gans.messages import listed

FEWEST_SPEAKERS_TO_SPLIT = 10


@dataclass(eq=False)
class SpeechDataModule(BaseDataModule):
    """Crops of features from `<root>/<speaker>/`, or from `<root>/{train,val,test}/<speaker>/`.

    A training batch has "speech" of any speaker and, with exactly two, "a" of the first and "b" of
    the second. Each is N x bins x `frames`, not normalised. `facts` has the "front_end" and the
    training split's statistics. `BaseDataModule` describes the other options.

    Args:
        frames: The length of a crop. A speaker's recordings are joined, so any length trains.
        speakers: The folders to use, in order; by default all, sorted.
        features: "mel", AdaIN-VC's "fine-mel", or "world".
        sample_rate: Recordings are resampled to this: by default 22,050, 24,000 or 16,000 Hz.
        bins: Per frame: by default 80, 512 or 36, or as many as a lower sample rate allows.
        trim: Cut the ends of each recording that are this many dB below its loudest part.
        parallel: Whether files of the same name say the same words, so validation can align them.
        held_out: Where there is no val folder, the share of each speaker's recordings set
            aside; and from ten speakers up, also that of the speakers.
    """

    batch_size: int = 1
    frames: int = 64
    _: KW_ONLY
    speakers: Sequence[str | int] | None = None
    features: FeatureKind = "mel"
    sample_rate: int | None = None
    bins: int | None = None
    trim: float | None = None
    parallel: bool = False
    held_out: float = 0.1

    layouts = ("speakers",)

    def __post_init__(self) -> None:
        super().__post_init__()
        audio_library("librosa")
        if self.features == "world":
            audio_library("pyworld")
        require_size(frames=self.frames)
        require_at_least(1, trim=self.trim)
        require_share(held_out=self.held_out)
        self.front_end = build_front_end(self.features, self.sample_rate, self.bins)

    def read(self) -> dict[str, Any]:
        folders = speaker_folders(self.folder, list(map(str, self.speakers or ())))
        chosen = self._chosen(folders["train"])
        found = self._voices(folders, chosen)
        self.check_files(enough=len(found["train"]) == len(chosen) and all(found.values()))
        if empty := [str(folders[split]) for split, voices in found.items() if not voices]:
            raise InputError(f"{empty[0]} has no recordings of {', '.join(chosen)}.")

        train, held = found["train"], found.get("val")
        if held is None:
            rest, _ = Table(chosen, {}).hold_out(self.held_out, FEWEST_SPEAKERS_TO_SPLIT, 1)
            strangers = [voice for voice in train if voice.speaker not in rest.names]
            halves = [item.hold_out(self.held_out) for item in train if item.speaker in rest.names]
            train, held = [kept for kept, _ in halves], [part for _, part in halves] + strangers
        sums = {voice.speaker: voice.sums() for voice in train}
        val = Conversions(held, set(sums), self.parallel)
        test = Conversions(found["test"], set(sums), self.parallel) if "test" in found else val
        self._counts = {
            split: sum(len(voice.names) for voice in voices)
            for split, voices in (found | {"train": train, "val": held}).items()
        }
        self._holds_out = "val" in found or bool(self.held_out)
        self._facts = {
            "front_end": asdict(self.front_end),
            "speakers": {speaker: statistics(part) for speaker, part in sums.items()},
            "everyone": statistics(np.sum(list(sums.values()), 0)),
            "frames": self.frames,
            "trim": self.trim and float(self.trim),
            "parallel": val.parallel,
            "held_out": [
                [voice.speaker for voice in part] for part in (held, found.get("test", held))
            ],
        }
        # Twice a crop, which is cut from it on the device.
        return {"train": Windows(train, 2 * self.frames), "val": val, "test": test}

    def holds_out(self, split: str) -> bool:
        return self.splits[split] is not self.splits["val"] or self._holds_out

    def count(self, split: str) -> str:
        return f"{self._counts[split]:,}"

    def remarks(self) -> list[str]:
        return [f"Speakers: {listed(list(self.facts['speakers']))}."]

    def _chosen(self, folder: Path) -> list[str]:
        present = speakers_in(folder)
        if not present:
            raise InputError(
                f"{folder} has no speakers. Give each a folder of recordings: "
                f"{' '.join(READABLE_AUDIO)}. {describe_contents(folder)}"
            )
        spelled = {name_key(name): name for name in present}
        chosen = [spelled.get(name_key(str(name)), str(name)) for name in self.speakers or present]
        if isinstance(self.speakers, str) or len(set(chosen)) < len(chosen):
            raise InputError(f"speakers must list different folders, not {self.speakers!r}.")
        for name in chosen:
            require_choice("Each of speakers (in quotes, if it looks like a number)", name, present)
        return chosen

    def _voices(self, folders: dict[str, Path], chosen: list[str]) -> dict[str, list[Voice]]:
        files = {
            (split, speaker): [
                (folder / speaker / name).relative_to(self.folder).as_posix()
                for name in find_files(folder / speaker, AUDIO_SUFFIXES)
            ]
            for split, folder in folders.items()
            # A held-out folder may have speakers of its own, unless the user has named them.
            for speaker in (chosen if self.speakers or split == "train" else subfolders(folder))
            if (folder / speaker).is_dir()
        }
        names = [name for group in files.values() for name in group]
        recordings = Recordings(
            self.folder, names, self.front_end, self.trim, self.cache_dir, self.shows_progress
        )
        self.note_opened(self.folder, recordings.spans, recordings.broken)
        self._entries.append(recordings.entry)
        voices: dict[str, list[Voice]] = {split: [] for split in folders}
        for (split, speaker), group in files.items():
            folder = folders[split] / speaker
            spans = {
                (self.folder / name).relative_to(folder).as_posix(): recordings.spans[name]
                for name in group
                if name in recordings.spans
            }
            if spans:
                voices[split].append(Voice(speaker, folder, recordings, spans))
        return voices

    def augment(self, batch: Batch) -> Batch:
        def crop(windows: torch.Tensor) -> torch.Tensor:
            starts = torch.randint(self.frames + 1, (len(windows), 1, 1), device=windows.device)
            places = starts + torch.arange(self.frames, device=windows.device)
            return windows.take_along_dim(places, 2)

        return {key: crop(windows) for key, windows in batch.items()}

    def training_names(self) -> list[str]:
        voices = self.splits["train"].voices  # type: ignore[attr-defined]
        return [f"{voice.speaker}/{name}" for voice in voices for name in voice.names]

    def settings(self) -> dict[str, Any]:
        return {
            "frames": self.frames,
            "trim": self.trim,
            "features": self.features,
            "sample_rate": self.front_end.sample_rate,
            "bins": self.front_end.bins,
        }
