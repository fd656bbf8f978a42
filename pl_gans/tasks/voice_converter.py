"""Speech in another voice."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError, require_at_least
from pl_gans.media.audio import (
    AUDIO_SUFFIXES,
    as_waveform,
    is_silent,
    read_audio,
    resample,
    split_at_pauses,
    write_audio,
)
from pl_gans.media.scanning import find_files
from pl_gans.media.speech import Analysis, FrontEnd
from pl_gans.metrics import mel_cepstral_distortion, modulation_spectra_distance
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Examples, Sound, Task
from pl_gans.transforms import resize

# From bins x T features, as `SpeechDataModule` makes them, to a waveform at the features' rate.
Vocoder = Callable[[Tensor], Any]
# One of the "conversions" in a held-out batch of `SpeechDataModule`.
Item = dict[str, Any]
PREVIEW_SIZE, PREVIEW_SECONDS, PREVIEWED_SOUNDS = (96, 192), 10, 2
_FADE_SECONDS = 0.005


class VoiceConverter(Task):
    """Takes recordings through features and back, and scores and previews held-out ones.

    A family's converter adds `convert`, and says how a held-out item is converted.

    Args:
        generator: The networks that convert.
        front_end: The features that they were trained on.
    """

    unit = "crops"

    def __init__(self, generator: nn.Module, front_end: FrontEnd) -> None:
        super().__init__(generator)
        self.front_end = front_end

    def convert_item(self, item: Item) -> Tensor:
        """The bins x T features of a held-out utterance in its target's voice."""
        raise NotImplementedError

    def convert_like(self, item: Item, waveform: np.ndarray, rate: int) -> Tensor:
        """`convert`, to the same target as a held-out utterance."""
        raise NotImplementedError

    def own_scores(self, item: Item, converted: Tensor) -> dict[str, float]:
        return {}

    def convert_pieces(
        self,
        waveform: Any,
        sample_rate: int | None,
        change: Callable[[Analysis], Analysis],
        vocoder: Vocoder | None,
    ) -> Tensor:
        """Apply `change` to the analysis of each piece between pauses, and join the sounds."""
        if isinstance(waveform, str | os.PathLike):
            waveform, sample_rate = read_audio(waveform)
        if sample_rate is None:
            raise InputError("A waveform needs its sample_rate.")
        require_at_least(1000, sample_rate=sample_rate)
        waveform, rate = as_waveform(waveform), self.front_end.sample_rate
        if vocoder and self.front_end.kind == "world":
            raise InputError("A vocoder takes mel features, and this model has WORLD's.")
        result = np.zeros_like(waveform)
        for piece in split_at_pauses(waveform, sample_rate):
            # The networks' norms would blow silence up to the loudness of speech.
            if is_silent(waveform[piece]):
                continue
            source = self.front_end.analyse(resample(waveform[piece], sample_rate, rate), True)
            with self.inferring():
                analysis = change(source)
                sound = (
                    as_waveform(torch.as_tensor(vocoder(self.tensor(analysis.features))).flatten())
                    if vocoder
                    else self.front_end.synthesise(analysis)
                )
            sound = resample(sound, rate, sample_rate)[: len(result[piece])]
            ramp = np.arange(1, len(sound) + 1, dtype=np.float32) / (_FADE_SECONDS * sample_rate)
            result[piece][: len(sound)] = sound * np.minimum(ramp, ramp[::-1]).clip(max=1)
        result /= max(1, result.max(), -result.min())
        return torch.from_numpy(result)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values).to(self.reference)

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """`msd`, and `mcd` for parallel sentences, each beside the unconverted source's."""
        columns = defaultdict(list)
        for item, converted in zip(batch["conversions"], self.predict(batch, 0)):
            parallel = item["truth"] is not None
            ours, source, theirs = (
                self.front_end.cepstra(features.cpu().numpy())
                for features in (
                    converted,
                    item["features"],
                    item["truth" if parallel else "reference"],
                )
            )
            with self.inferring():
                scores = self.own_scores(item, converted)
            for suffix, cepstra in (("", ours), ("_unconverted", source)):
                scores[f"msd{suffix}"] = modulation_spectra_distance(cepstra, theirs)
                if parallel:
                    scores[f"mcd{suffix}"] = mel_cepstral_distortion(cepstra, theirs)
            for name, value in scores.items():
                columns[name].append(value)
        return {name: torch.tensor(values) for name, values in columns.items()}

    def predict(self, batch: Batch, seed: int) -> list[Tensor]:
        """The converted bins x T features of each held-out utterance."""
        with self.inferring():
            return [self.convert_item(item).cpu() for item in batch["conversions"]]

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """Held-out features, stretched to one size: the source, the result and the target."""
        batch, rows = examples.first_batch(count), []
        for item, converted in zip(batch["conversions"], self.predict(batch, 0)):
            target = item["reference"] if item["truth"] is None else item["truth"]
            parts = [part.float() for part in (item["features"], converted, target)]
            # WORLD's first coefficient, the loudness, would leave no contrast for the others.
            parts = [part[int(self.front_end.kind == "world") :].flip(0) for part in parts]
            images = torch.cat([resize(part[None, None], PREVIEW_SIZE) for part in parts])
            low, high = images[::2].aminmax()
            rows.append(((images - low) / (high - low + 1e-6) * 255).clamp(0, 255).byte())
        return torch.stack(rows)

    def preview_sounds(self, examples: Examples) -> dict[str, Sound]:
        """For `SampleGrid`: waveforms and their rates, of the first previews before and after."""
        sounds: dict[str, Sound] = {}
        for index, item in enumerate(examples.first_batch(PREVIEWED_SOUNDS)["conversions"]):
            waveform, rate = read_audio(item["file"])
            source = waveform[: PREVIEW_SECONDS * rate]
            converted = self.convert_like(item, source, rate)
            sounds |= {
                f"{index}-source": (source, rate),
                f"{index}-converted": (converted.numpy(), rate),
            }
        return sounds


def convert_recordings(
    convert: Callable[[np.ndarray, int], Tensor], source: Path, out: Path, overwrite: bool
) -> None:
    """The body of a `generate` from recordings to WAV files."""

    def find(folder: Path) -> list[str]:
        if not (names := find_files(folder, AUDIO_SUFFIXES)):
            raise InputError(f"There are no recordings in {folder} or its subfolders.")
        return names

    def process(file: Path, path: Path) -> None:
        waveform, rate = read_audio(file)
        write_audio(convert(waveform, rate).numpy(), rate, path)

    outputs.convert_files(source, out, overwrite, process, ".wav", find)
