"""Speech in another voice."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.media.audio import as_waveform
from pl_gans.media.speech import LOUDEST, Analysis, FrontEnd, Mel
from pl_gans.metrics import mel_cepstral_distortion, modulation_spectra_distance, waveform_cepstra
from pl_gans.tasks.base import Batch, Examples, Model, Sound, Task
from pl_gans.tasks.sounds import PREVIEW_SECONDS, PREVIEWED_SOUNDS, by_pieces, spectrogram_pictures
from pl_gans.tasks.vocoder import Vocoder

# A trained vocoder; or any function from bins x T features, as `SpeechDataModule` makes them, to a
# waveform at the features' rate.
AnyVocoder = Model | Vocoder | Callable[[Tensor], Any]
Synthesis = Callable[[Analysis], np.ndarray]
# One of the "conversions" in a held-out batch of `SpeechDataModule`.
Item = dict[str, Any]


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
        self.vocoder: AnyVocoder | None = None

    def convert_item(self, item: Item) -> Tensor:
        """The bins x T features of a held-out utterance in its target's voice."""
        raise NotImplementedError

    def convert_like(self, item: Item, waveform: np.ndarray, rate: int) -> Tensor:
        """`convert`, to the same target as a held-out utterance."""
        raise NotImplementedError

    def own_scores(self, item: Item, converted: Tensor) -> dict[str, float]:
        return {}

    def use_vocoder(self, vocoder: AnyVocoder | None) -> None:
        """Make this the vocoder of previews, of scores, and of conversions that name none.

        It is not saved with the model, and stays on its own device. `None` is Griffin-Lim again.
        """
        self.synthesis(vocoder)  # It refuses a mismatch.
        self.vocoder = vocoder

    def synthesis(self, vocoder: AnyVocoder | None) -> Synthesis:
        """The way from this model's features to sound. A vocoder that does not fit is refused."""
        if vocoder is None:
            return self.front_end.synthesise
        if not isinstance(self.front_end, Mel):
            raise InputError("A vocoder takes mel features, and this model has WORLD's.")
        if isinstance(vocoder, str | os.PathLike):
            raise InputError(f"Open the vocoder first, with pl_gans.load({os.fspath(vocoder)!r}).")
        task = getattr(vocoder, "task", vocoder)
        if isinstance(task, Vocoder):
            bridged = task.bridged(self.front_end.settings)
            return lambda analysis: bridged(analysis.features.clip(max=LOUDEST)).numpy()
        if isinstance(task, Task) or not callable(vocoder):
            kind = f"{vocoder.family} model" if hasattr(vocoder, "family") else "value"
            raise InputError(f"A vocoder makes sound from features, which this {kind} does not.")
        return lambda analysis: as_waveform(
            torch.as_tensor(vocoder(self.tensor(analysis.features))).flatten()
        )

    def convert_pieces(
        self,
        waveform: Any,
        sample_rate: int | None,
        change: Callable[[Analysis], Analysis],
        vocoder: AnyVocoder | None,
    ) -> Tensor:
        """Apply `change` to the analysis of each piece between pauses, and join the sounds."""
        synthesise = self.synthesis(self.vocoder if vocoder is None else vocoder)

        def convert(samples: np.ndarray) -> np.ndarray:
            with self.inferring():
                return synthesise(change(self.front_end.analyse(samples, True)))

        return by_pieces(convert, self.front_end.sample_rate, waveform, sample_rate)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values).to(self.reference)

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """`msd`, and `mcd` for parallel sentences, each beside the unconverted source's."""
        rows = []
        for item, converted in zip(batch["conversions"], self.predict(batch, 0)):
            parallel = item["truth"] is not None
            features = converted, item["features"], item["truth" if parallel else "reference"]
            ours, source, target = (self.front_end.cepstra(part.cpu().numpy()) for part in features)
            with self.inferring():
                rows.append(
                    self.own_scores(item, converted) | _distances(ours, source, target, parallel)
                )
        return _columns(rows)

    def waveform_scores(self, batch: Batch) -> dict[str, Tensor]:
        """The same distances under `waveform/`, from what is heard and not from the features."""
        rows = []
        for item in batch["conversions"]:
            clips = item["clips"]
            waveform, rate = clips["source"].read()
            ours = waveform_cepstra(self.convert_like(item, waveform, rate).numpy(), rate)
            target = waveform_cepstra(*clips.get("truth", clips["reference"]).read())
            rows.append(
                _distances(ours, waveform_cepstra(waveform, rate), target, "truth" in clips)
            )
        return {f"waveform/{name}": values for name, values in _columns(rows).items()}

    def predict(self, batch: Batch, seed: int) -> list[Tensor]:
        """The converted bins x T features of each held-out utterance."""
        with self.inferring():
            return [self.convert_item(item).cpu() for item in batch["conversions"]]

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """Held-out features, stretched to one size: the source, the result and the target."""
        batch, rows = examples.first_batch(count), []
        # WORLD's first coefficient, the loudness, would leave no contrast for the others.
        first = int(self.front_end.kind == "world")
        for item, converted in zip(batch["conversions"], self.predict(batch, 0)):
            target = item["reference"] if item["truth"] is None else item["truth"]
            parts = item["features"], converted, target
            rows.append(spectrogram_pictures([part[first:] for part in parts]))
        return torch.stack(rows)

    def preview_sounds(self, examples: Examples) -> dict[str, Sound]:
        """For `SampleGrid`: waveforms and their rates, of the first previews before and after."""
        sounds: dict[str, Sound] = {}
        for index, item in enumerate(examples.first_batch(PREVIEWED_SOUNDS)["conversions"]):
            waveform, rate = item["clips"]["source"].read()
            source = waveform[: PREVIEW_SECONDS * rate]
            converted = self.convert_like(item, source, rate)
            sounds |= {
                f"{index}-source": (source, rate),
                f"{index}-converted": (converted.numpy(), rate),
            }
        return sounds


def _distances(
    converted: np.ndarray, source: np.ndarray, target: np.ndarray, parallel: bool
) -> dict[str, float]:
    scores = {}
    for suffix, cepstra in (("", converted), ("_unconverted", source)):
        scores[f"msd{suffix}"] = modulation_spectra_distance(cepstra, target)
        if parallel:
            scores[f"mcd{suffix}"] = mel_cepstral_distortion(cepstra, target)
    return scores


def _columns(rows: Iterable[dict[str, float]]) -> dict[str, Tensor]:
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return {name: torch.tensor(values) for name, values in columns.items()}
