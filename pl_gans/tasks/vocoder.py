"""Sound from log-mel features."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import eval_view
from pl_gans.media.audio import resample
from pl_gans.media.mel import LogMel, MelBridge, MelSettings
from pl_gans.tasks.base import Batch, Card, Examples, Graph, Sound, Task
from pl_gans.tasks.outputs import SAMPLES
from pl_gans.tasks.sounds import (
    PREVIEW_SECONDS,
    PREVIEWED_SOUNDS,
    as_sound,
    by_pieces,
    convert_recordings,
    spectrogram_pictures,
)

# The frames that go through the network at once, which bounds its memory.
PIECE_FRAMES = 512


class Vocoder(Task):
    """Makes waveforms from log-mel features: its own kind, or any that can be bridged to it.

    Args:
        generator: From N x bins x T features to N x (T x hop) samples in [-1, 1].
        log_mel: Makes the generator's input from waveforms.
        scored_mel: Makes the features whose mean absolute error scores a result.
        reach: How many frames to either side of its own a sample can depend on.
    """

    methods = ("analyse", "resynthesise", "vocode")
    unit = "segments"

    def __init__(
        self, generator: nn.Module, log_mel: LogMel, scored_mel: LogMel, reach: int
    ) -> None:
        super().__init__(generator)
        self.generator, self.reach = generator, reach
        self.log_mel, self.scored_mel, self.settings = log_mel, scored_mel, log_mel.settings

    def analyse(self, waveform: Any, sample_rate: int | None = None) -> Tensor:
        """The bins x T features that `vocode` takes, on the CPU.

        Args:
            waveform: Floats in [-1, 1] as an array or tensor, with any channels; or a file.
            sample_rate: In Hz. A file has its own.
        """
        samples = resample(*as_sound(waveform, sample_rate), self.settings.sample_rate)
        return self.log_mel(torch.tensor(samples).to(self.reference)[None])[0].cpu()

    def vocode(self, features: Tensor | np.ndarray) -> Tensor:
        """Float32 samples on the CPU, at the model's rate: a hop of them for each frame.

        Args:
            features: bins x T or N x bins x T, of any length, as `analyse` makes them.
        """
        features, hop = torch.as_tensor(features), self.settings.hop_length
        shaped = features.ndim in (2, 3) and features.shape[-2] == self.settings.bins
        if not (shaped and features.numel() and features.is_floating_point()):
            raise InputError(
                f"The features must be floats of {self.settings.bins} x T, with or without a batch "
                f"axis before them, not {features.dtype} {tuple(features.shape)}."
            )
        if not features.isfinite().all():
            raise InputError("The features have values that are not finite.")
        batch, pieces = features.reshape(-1, *features.shape[-2:]), []
        with self.inferring():
            for start in range(0, batch.shape[2], PIECE_FRAMES):
                first = max(0, start - self.reach)
                part = batch[:, :, first : start + PIECE_FRAMES + self.reach].to(self.reference)
                # `forward` passes by compilation, which each new length would repeat.
                sound = self.generator.forward(part)[:, (start - first) * hop :]
                pieces.append(sound[:, : PIECE_FRAMES * hop].float().cpu())
        return torch.cat(pieces, 1).view(*features.shape[:-2], -1)

    def bridged(self, source: MelSettings) -> Callable[[Tensor | np.ndarray], Tensor]:
        """`vocode` for features of another kind. Those that cannot be converted are refused."""
        bridge = MelBridge(source, self.settings)
        return lambda features: self.vocode(bridge(torch.as_tensor(features)))

    def resynthesise(self, waveform: Any, sample_rate: int | None = None) -> Tensor:
        """A recording as made again from its features: float32 mono, of its length and rate.

        Args:
            waveform: Floats in [-1, 1] as an array or tensor, with any channels; or a file.
            sample_rate: In Hz. A file has its own.
        """
        rate = self.settings.sample_rate
        return by_pieces(lambda part: self._rebuilt(part).numpy(), rate, waveform, sample_rate)

    def _rebuilt(self, samples: Tensor | np.ndarray) -> Tensor:
        features = self.log_mel(torch.as_tensor(samples).to(self.reference)[None])
        return self.vocode(features)[0, : len(samples)]

    def predict(self, batch: Batch, seed: int) -> list[Tensor]:
        """Each held-out recording, resynthesised at the model's rate."""
        return [self._rebuilt(recording) for recording in batch["waveform"]]

    def _spectrograms(self, batch: Batch) -> list[Tensor]:
        """2 x bins x T for each recording: its own features, and its resynthesis's."""
        return [
            self.scored_mel(torch.stack([real.to(self.reference), fake.to(self.reference)]))
            for real, fake in zip(batch["waveform"], self.predict(batch, 0))
        ]

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """`mel_error`: the mean absolute error of each whole recording's `scored_mel`."""
        errors = [(fake - real).abs().mean() for real, fake in self._spectrograms(batch)]
        return {"mel_error": torch.stack(errors)}

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """The spectrograms of held-out recordings, each beside its resynthesis's."""
        pairs = self._spectrograms(self._previewed(examples, count))
        return torch.stack([spectrogram_pictures(pair.cpu().unbind()) for pair in pairs])

    def preview_sounds(self, examples: Examples) -> dict[str, Sound]:
        batch, rate = self._previewed(examples, PREVIEWED_SOUNDS), self.settings.sample_rate
        return {
            f"{index}-{name}": (waveform.numpy(), rate)
            for index, pair in enumerate(zip(batch["waveform"], self.predict(batch, 0)))
            for name, waveform in zip(("source", "resynthesised"), pair)
        }

    def _previewed(self, examples: Examples, count: int) -> Batch:
        longest = PREVIEW_SECONDS * self.settings.sample_rate
        return {"waveform": [part[:longest] for part in examples.first_batch(count)["waveform"]]}

    def card(self) -> Card:
        return Card(
            "audio-to-audio",
            f"It makes speech at {self.settings.sample_rate:,} Hz from log-mel features.",
            'waveform = model.vocode(model.analyse("speech.wav"))',
        )

    def graphs(self) -> list[Graph]:
        settings, random = self.settings, torch.Generator().manual_seed(0)
        # From the floor to a magnitude of 1, which is loud speech.
        least = math.log(settings.floor) / settings.nepers
        features = least * torch.rand(3, settings.bins, 12, generator=random)
        note = f"`features` of N x {settings.bins} x T, made with `{settings}`,"
        network = eval_view(self.generator)
        return [Graph("model", network, {"features": features}, note, 1, "waveform")]

    def generate_files(self, input: Path, out: Path = SAMPLES, overwrite: bool = False) -> None:
        """Resynthesise recordings from their features, as WAV files."""
        convert_recordings(self.resynthesise, input, out, overwrite)
