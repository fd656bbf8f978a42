"""Speech of one of two speakers in the voice of the other."""

from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from torch import Tensor

from pl_gans.errors import require_choice
from pl_gans.media.speech import Analysis, FrontEnd
from pl_gans.tasks import Card, VoiceConverter
from pl_gans.tasks.base import Model
from pl_gans.tasks.outputs import SAMPLES
from pl_gans.tasks.sounds import convert_recordings
from pl_gans.tasks.voice_converter import AnyVocoder, Item
from pl_gans.transforms import pad_to_multiple


class TwoVoiceConverter(VoiceConverter):
    """`generator` and `standardizers` go by domain: "a" and "b" are the two `speakers`."""

    methods = ("convert", "use_vocoder")

    def __init__(
        self, generator: Any, front_end: FrontEnd, standardizers: Any, speakers: list[str]
    ) -> None:
        super().__init__(generator, front_end)
        self.generator, self.standardizers, self.speakers = generator, standardizers, speakers

    def __call__(self, features: Tensor, to: str | None = None) -> Tensor:
        """N x bins x T features of the other speaker, of any length, in the voice of `to`."""
        source, target = tuple(self._direction(to))
        standard = pad_to_multiple(self.standardizers[source](features), 4, 8)
        converted = self.generator[target](standard)
        return self.standardizers[target].restore(converted[:, :, : features.shape[2]])

    def _direction(self, to: str | None) -> str:
        """The two domains, from source to target."""
        names = [normalize("NFC", name) for name in self.speakers]
        require_choice("to", to := names[1] if to is None else normalize("NFC", str(to)), names)
        return "ba" if to == names[0] else "ab"

    def convert(
        self,
        waveform: Any,
        sample_rate: int | None = None,
        to: str | None = None,
        vocoder: AnyVocoder | None = None,
    ) -> Tensor:
        """A float32 mono waveform on the CPU, of the input's length and sample rate.

        Args:
            waveform: Floats in [-1, 1] as an array or tensor, with any channels; or a file.
            sample_rate: In Hz. A file has its own.
            to: The speaker to be heard; by default the second. The input is the other one's.
            vocoder: In place of Griffin-Lim: a trained vocoder, such as a `HiFiGANModule`, or any
                function from this model's bins x T features to a waveform at its rate.
        """
        pitches = [self.standardizers[domain].pitch for domain in self._direction(to)]
        (mean, deviation), (new_mean, new_deviation) = pitches

        def change(analysis: Analysis) -> Analysis:
            features = self(self.tensor(analysis.features)[None], to)[0].cpu().numpy()
            if (pitch := analysis.pitch) is not None:
                scores = (np.log(np.where(pitch > 0, pitch, np.exp(mean))) - mean) / deviation
                pitch = np.where(pitch > 0, np.exp(scores * new_deviation + new_mean), 0)
            return Analysis(features, pitch, analysis.aperiodicity)

        return self.convert_pieces(waveform, sample_rate, change, vocoder)

    def convert_item(self, item: Item) -> Tensor:
        return self(self.tensor(item["features"])[None], item["target"])[0]

    def convert_like(self, item: Item, waveform: np.ndarray, rate: int) -> Tensor:
        return self.convert(waveform, rate, item["target"])

    def card(self) -> Card:
        return Card(
            "audio-to-audio",
            "It converts speech between the two speakers in `model.speakers`.",
            'converted = model.convert("speech.wav")',
        )

    def generate_files(
        self,
        input: Path,
        out: Path = SAMPLES,
        to: str | None = None,
        overwrite: bool = False,
        vocoder: Model | None = None,
    ) -> None:
        """Convert recordings to WAV files.

        Args:
            to: The speaker to be heard; by default the second.
        """
        self._direction(to)
        self.synthesis(vocoder)
        convert_recordings(partial(self.convert, to=to, vocoder=vocoder), input, out, overwrite)
