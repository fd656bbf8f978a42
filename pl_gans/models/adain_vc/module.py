"""AdaIN-VC's training step."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.errors import InputError, require_at_least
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
from pl_gans.media.speech import Analysis, build_front_end
from pl_gans.models.adain_vc import networks
from pl_gans.models.adain_vc.networks import FRAME_MULTIPLE, LEAST_FRAMES
from pl_gans.models.shared.family import Card
from pl_gans.models.shared.speech import Item, SpeechModule, Standardizer, Vocoder
from pl_gans.transforms import pad_to_multiple

# A file, a folder of files, or a waveform and its sample rate.
Reference = PathLike | tuple[Any, int]


class AdaINVCModule(SpeechModule):
    """AdaIN-VC (Chou et al., Interspeech 2019): speech in any voice, from a recording of it.

    It is a variational autoencoder, with no discriminator and no speaker labels. The networks are
    built once the features are known: from the DataModule or from saved weights. As in its authors'
    later recipe, and unlike the paper, there is no dropout, the posterior's variance is learned,
    and the KL weight rises to its full value.

    Args:
        width: The channel count of all networks, of the code and of the speaker embedding.
        reconstruction_weight: The weight of the mean absolute error.
        kl_weight: That of the mean KL divergence.
        kl_steps: The steps over which it rises from 0.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe of the one optimizer, "generator": Adam with AMSGrad,
            lr 5e-4, weight decay 1e-4 and a norm clipped to 5.
    """

    family = "adain-vc"
    structure = ("width",)
    batch_keys = ("speech",)

    def __init__(
        self,
        width: int = 128,
        reconstruction_weight: float = 10.0,
        kl_weight: float = 1.0,
        kl_steps: int = 20_000,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_at_least(1, width=width, kl_steps=kl_steps)
        require_at_least(0, reconstruction_weight=reconstruction_weight, kl_weight=kl_weight)
        self.width, self.reconstruction_weight = width, reconstruction_weight
        self.kl_weight, self.kl_steps = kl_weight, kl_steps
        self.validation_metric = "val/l1", "min"

    def wanted_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        if facts["front_end"]["kind"] == "world":
            raise InputError("AdaIN-VC does not convert pitch, so it needs mel features.")
        if facts["frames"] % FRAME_MULTIPLE or facts["frames"] < LEAST_FRAMES:
            raise InputError(
                f"AdaIN-VC needs frames in multiples of 8 from 24, not {facts['frames']}."
            )
        statistics = facts["everyone"] | {"trim": facts["trim"]}
        return {"front_end": facts["front_end"], "statistics": statistics}

    def build_networks(self, front_end: dict[str, Any], statistics: dict[str, Any]) -> None:
        self.front_end = build_front_end(**front_end)
        self.standardizer, shape = Standardizer(statistics), (self.front_end.bins, self.width)
        self.generator = nn.ModuleDict(
            {
                "speaker": networks.SpeakerEncoder(*shape),
                "content": networks.ContentEncoder(*shape),
                "decoder": networks.Decoder(*shape),
            }
        )
        self.add_optimizer(
            "generator", self.generator, lr=5e-4, amsgrad=True, weight_decay=1e-4, clip_norm=5
        )

    def train_batch(self, batch: Batch) -> None:
        real = self.standardizer(batch["speech"])
        ramp = min(1, (self.global_step + 1) / self.kl_steps)
        with self.updating("generator") as minimize:
            mean, log_variance = self.generator["content"](real)
            code = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            rebuilt = self.generator["decoder"](code, self.generator["speaker"](real))
            minimize(
                reconstruction=self.reconstruction_weight * F.l1_loss(rebuilt, real),
                kl=ramp * self.kl_weight * kl_divergence(mean, log_variance),
            )

    def _encode(self, part: str, features: Tensor) -> Any:
        standard = pad_to_multiple(self.standardizer(features), FRAME_MULTIPLE, LEAST_FRAMES)
        # `forward` passes by compilation, which each new length would repeat.
        return self.generator[part].forward(standard)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """N x bins x T features, of any length, in the voices of N x `width` embeddings."""
        rebuilt = self.generator["decoder"].forward(self._encode("content", features)[0], embedding)
        return self.standardizer.restore(rebuilt[:, :, : features.shape[2]])

    def embed(self, references: Reference | Sequence[Reference]) -> Tensor:
        """The mean speaker embedding of files, folders or (waveform, sample rate) pairs."""
        self.learned()
        embeddings = []
        for name, waveform, rate in _recordings(references):
            # As in training, since the mean over time would count silence as voice.
            speech = trimmed(waveform, self.learned()["statistics"]["trim"])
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
        vocoder: Vocoder | None = None,
    ) -> Tensor:
        """A float32 mono waveform on the CPU, of the input's length and sample rate.

        Args:
            waveform: Floats in [-1, 1] as an array or tensor, with any channels; or a file.
            sample_rate: In Hz. A file has its own.
            references: Recordings of the voice to be heard, as for `embed`, or its result.
            vocoder: From mel features to a waveform, in place of Griffin-Lim.
        """
        embedded = isinstance(references, Tensor) and references.shape == (self.width,)
        embedding = self.tensor(references if embedded else self.embed(references))[None]  # type: ignore[arg-type]

        def change(analysis: Analysis) -> Analysis:
            return Analysis(self(self.tensor(analysis.features)[None], embedding)[0].cpu().numpy())

        return self.convert_pieces(waveform, sample_rate, change, vocoder)

    def convert_item(self, item: Item) -> Tensor:
        embedding = self._encode("speaker", self.tensor(item["reference"])[None])
        return self(self.tensor(item["features"])[None], embedding)[0]

    def conversion_options(self, item: Item) -> dict[str, Any]:
        return {"references": item["reference_file"]}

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

    def inference_networks(self) -> list[str]:
        return ["generator"]

    def card(self) -> Card:
        return Card(
            "audio-to-audio",
            "It says a recording's words in the voice of another recording.",
            'converted = model.convert("speech.wav", references="voice.wav")',
        )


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
