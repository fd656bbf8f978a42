"""Speech in the voice of any recording."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.files import PathLike
from pl_gans.losses import kl_divergence
from pl_gans.media.audio import (
    AUDIO_SUFFIXES,
    as_waveform,
    is_silent,
    read_audio,
    resample,
    split_at_pauses,
    trimmed,
)
from pl_gans.media.scanning import find_files
from pl_gans.media.speech import Analysis, FrontEnd
from pl_gans.models.adain_vc.networks import FRAME_MULTIPLE, LEAST_FRAMES
from pl_gans.models.shared.speech import Standardizer
from pl_gans.tasks import Card, VoiceConverter
from pl_gans.tasks.base import Model
from pl_gans.tasks.outputs import SAMPLES
from pl_gans.tasks.sounds import convert_recordings
from pl_gans.tasks.voice_converter import AnyVocoder, Item
from pl_gans.transforms import pad_to_multiple

# A file, a folder of files, or a waveform and its sample rate.
Reference = PathLike | tuple[Any, int]


class AnyVoiceConverter(VoiceConverter):
    """Converts with a "speaker" encoder, a "content" encoder and a "decoder" of this `width`.

    References are trimmed as the training data was, at `trim` decibels below their peak.
    """

    methods = ("convert", "embed", "use_vocoder")

    def __init__(
        self,
        generator: nn.ModuleDict,
        front_end: FrontEnd,
        standardizer: Standardizer,
        width: int,
        trim: float | None,
    ) -> None:
        super().__init__(generator, front_end)
        self.generator, self.standardizer, self.width, self.trim = (
            generator,
            standardizer,
            width,
            trim,
        )

    def _encode(self, part: str, features: Tensor) -> Any:
        standard = pad_to_multiple(self.standardizer(features), FRAME_MULTIPLE, LEAST_FRAMES)
        # `forward` passes by compilation, which each new length would repeat.
        return self.generator[part].forward(standard)

    def __call__(self, features: Tensor, embedding: Tensor) -> Tensor:
        """N x bins x T features, of any length, in the voices of N x `width` embeddings."""
        rebuilt = self.generator["decoder"].forward(self._encode("content", features)[0], embedding)
        return self.standardizer.restore(rebuilt[:, :, : features.shape[2]])

    def embed(self, references: Reference | Sequence[Reference]) -> Tensor:
        """The mean speaker embedding of files, folders or (waveform, sample rate) pairs."""
        embeddings = []
        for name, waveform, rate in _recordings(references):
            # As in training, since the mean over time would count silence as voice.
            speech = trimmed(waveform, self.trim)
            pieces = [speech[piece] for piece in split_at_pauses(speech, rate)]
            if all(map(is_silent, pieces)):
                raise InputError(f"The reference {name} is silent.")
            for piece in (piece for piece in pieces if not is_silent(piece)):
                analysis = self.front_end.analyse(resample(piece, rate, self.front_end.sample_rate))
                with self.inferring():
                    embeddings += self._encode("speaker", self.tensor(analysis.features)[None])
        if not embeddings:
            raise InputError(
                "Give at least one recording of the voice to be heard, as `references`."
            )
        return torch.stack(embeddings).mean(0)

    def convert(
        self,
        waveform: Any,
        sample_rate: int | None = None,
        references: Reference | Sequence[Reference] | Tensor = (),
        vocoder: AnyVocoder | None = None,
    ) -> Tensor:
        """A float32 mono waveform on the CPU, of the input's length and sample rate.

        Args:
            waveform: Floats in [-1, 1] as an array or tensor, with any channels; or a file.
            sample_rate: In Hz. A file has its own.
            references: Recordings of the voice to be heard, as for `embed`, or its result.
            vocoder: In place of Griffin-Lim: a trained vocoder, such as a `HiFiGANModule`, or any
                function from this model's bins x T features to a waveform at its rate.
        """
        embedded = isinstance(references, Tensor) and references.shape == (self.width,)
        embedding = self.tensor(references if embedded else self.embed(references))[None]  # type: ignore[arg-type]

        def change(analysis: Analysis) -> Analysis:
            return Analysis(self(self.tensor(analysis.features)[None], embedding)[0].cpu().numpy())

        return self.convert_pieces(waveform, sample_rate, change, vocoder)

    def convert_item(self, item: Item) -> Tensor:
        embedding = self._encode("speaker", self.tensor(item["reference"])[None])
        return self(self.tensor(item["features"])[None], embedding)[0]

    def convert_like(self, item: Item, waveform: np.ndarray, rate: int) -> Tensor:
        return self.convert(waveform, rate, item["clips"]["reference"].read())

    def own_scores(self, item: Item, converted: Tensor) -> dict[str, float]:
        """The two loss terms unweighted, and the embedding's cosine with the reference's."""
        real, *others = (
            self.tensor(part)[None] for part in (item["features"], converted, item["reference"])
        )
        source, result, target = (self._encode("speaker", part) for part in (real, *others))
        error = F.l1_loss(self.standardizer(self(real, source)), self.standardizer(real))
        terms = {"l1": error, "kl": kl_divergence(*self._encode("content", real))}
        kind = "seen_speaker" if item["seen"] else "unseen_speaker"
        scores = terms | {f"{kind}/{name}": value for name, value in terms.items()}
        scores["similarity"] = F.cosine_similarity(result, target)
        scores["similarity_unconverted"] = F.cosine_similarity(source, target)
        return {name: value.item() for name, value in scores.items()}

    def card(self) -> Card:
        return Card(
            "audio-to-audio",
            "It says a recording's words in the voice of another recording.",
            'converted = model.convert("speech.wav", references="voice.wav")',
        )

    def generate_files(
        self,
        input: Path,
        references: list[Path],
        out: Path = SAMPLES,
        overwrite: bool = False,
        vocoder: Model | None = None,
    ) -> None:
        """Convert recordings to WAV files.

        Args:
            references: Recordings of the voice to be heard, or folders of them.
        """
        self.synthesis(vocoder)
        convert = partial(self.convert, references=self.embed(references), vocoder=vocoder)
        convert_recordings(convert, input, out, overwrite)


def _recordings(references: Any) -> Iterator[tuple[str, np.ndarray, int]]:
    if isinstance(references, str | os.PathLike):
        path = Path(references).expanduser()
        files = (
            [path / name for name in find_files(path, AUDIO_SUFFIXES)] if path.is_dir() else [path]
        )
        yield from ((str(file), *read_audio(file)) for file in files)
    elif not isinstance(references, Sequence):
        raise InputError("A reference is a file, a folder, or a pair of waveform and sample rate.")
    elif len(references) == 2 and isinstance(references[1], int):
        yield "waveform", as_waveform(references[0]), references[1]
    else:
        for reference in references:
            yield from _recordings(reference)
