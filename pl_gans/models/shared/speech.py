"""The base of families that turn one voice into another."""

import os
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError, require_at_least
from pl_gans.media.audio import as_waveform, is_silent, read_audio, resample, split_at_pauses
from pl_gans.media.speech import Analysis, FrontEnd
from pl_gans.metrics import mel_cepstral_distortion, modulation_spectra_distance
from pl_gans.models.shared.family import FamilyModule
from pl_gans.ranks import from_all_ranks
from pl_gans.transforms import resize

# From bins x T features, as `SpeechDataModule` makes them, to a waveform at the features' rate.
Vocoder = Callable[[Tensor], Any]
# One of the "conversions" in a held-out batch of `SpeechDataModule`.
Item = dict[str, Any]
PREVIEW_SIZE, PREVIEW_SECONDS, PREVIEWED_SOUNDS = (96, 192), 10, 2
_FADE_SECONDS = 0.005


class Standardizer(nn.Module):
    """Brings each bin of N x bins x T features to a mean of 0 and a deviation of 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, statistics: dict[str, list[float]]) -> None:
        super().__init__()
        self.pitch = statistics["pitch"]
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(statistics[name])[:, None], persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation

    def restore(self, standard: Tensor) -> Tensor:
        return standard * self.deviation + self.mean


class SpeechModule(FamilyModule):
    """Takes recordings through features and back, scores held-out ones and previews them."""

    input_method = "convert"
    front_end: FrontEnd

    def wanted_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `build_networks`, from the DataModule's facts, which it may refuse."""
        raise NotImplementedError

    def convert_item(self, item: Item) -> Tensor:
        """The bins x T features of a held-out utterance in its target's voice."""
        raise NotImplementedError

    def conversion_options(self, item: Item) -> dict[str, Any]:
        """What `convert` needs to do the same."""
        raise NotImplementedError

    def own_scores(self, item: Item, converted: Tensor) -> dict[str, float]:
        return {}

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        """A loaded model keeps its statistics, since its weights were trained with them."""
        if facts is not None and "front_end" not in facts:
            raise InputError(f"{type(self).__name__} needs a SpeechDataModule.")
        wanted = self.wanted_facts(facts) if facts else self.learned()
        self.learn(**wanted | ({"statistics": self.facts["statistics"]} if self.facts else {}))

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
        return torch.as_tensor(values).to(self.device, self.dtype)

    def on_validation_epoch_start(self) -> None:
        self._scores: list[dict[str, float]] = []

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Logs `msd`, and `mcd` for parallel sentences, each beside the unconverted source's."""
        for item, converted in zip(batch["conversions"], self.predict_step(batch, batch_idx)):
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
            self._scores.append(scores)

    def on_validation_epoch_end(self) -> None:
        # Gathered, since ranks may have seen different kinds of score.
        columns = defaultdict(list)
        for scores in chain.from_iterable(from_all_ranks(self._scores)):
            for name, value in scores.items():
                columns[name].append(value)
        self.log_scores({name: self.tensor(values) for name, values in columns.items()}, 1)

    on_test_epoch_start = on_validation_epoch_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch: Any, batch_idx: int) -> list[Tensor]:
        """The converted bins x T features of each held-out utterance."""
        with self.inferring():
            return [self.convert_item(item).cpu() for item in batch["conversions"]]

    def _previewed(self, count: int) -> dict[str, list[Item]]:
        held = self.trainer.datamodule.splits["val"]
        return held.gather(np.arange(min(count, len(held))))

    def preview(self, count: int, seed: int) -> Tensor:
        """Held-out features, stretched to one size: the source, the result and the target."""
        batch, rows = self._previewed(count), []
        for item, converted in zip(batch["conversions"], self.predict_step(batch, 0)):
            target = item["reference"] if item["truth"] is None else item["truth"]
            parts = [part.float() for part in (item["features"], converted, target)]
            # WORLD's first coefficient, the loudness, would leave no contrast for the others.
            parts = [part[int(self.front_end.kind == "world") :].flip(0) for part in parts]
            images = torch.cat([resize(part[None, None], PREVIEW_SIZE) for part in parts])
            low, high = images[::2].aminmax()
            rows.append(((images - low) / (high - low + 1e-6) * 255).clamp(0, 255).byte())
        return torch.stack(rows)

    def preview_sounds(self) -> dict[str, tuple[np.ndarray, int]]:
        """For `SampleGrid`: waveforms and their rates, of the first previews before and after."""
        sounds: dict[str, tuple[np.ndarray, int]] = {}
        for index, item in enumerate(self._previewed(PREVIEWED_SOUNDS)["conversions"]):
            waveform, rate = read_audio(item["file"])
            source = waveform[: PREVIEW_SECONDS * rate]
            converted = self.convert(source, rate, **self.conversion_options(item))  # type: ignore[operator]
            sounds |= {
                f"{index}-source": (source, rate),
                f"{index}-converted": (converted.numpy(), rate),
            }
        return sounds
