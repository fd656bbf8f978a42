"""The training step of CycleGAN-VC2 and MaskCycleGAN-VC."""

from typing import Any
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.losses import least_squares_discriminator
from pl_gans.media.speech import Analysis, build_front_end
from pl_gans.models.cyclegan_vc.networks import Discriminator, Generator, frame_masks
from pl_gans.models.shared.cycles import minimize_cycles
from pl_gans.models.shared.family import Card
from pl_gans.models.shared.speech import Item, SpeechModule, Standardizer, Vocoder
from pl_gans.transforms import pad_to_multiple

ADAM: dict[str, Any] = {
    "betas": (0.5, 0.999),
    "schedule": {"kind": "linear", "start": 200_000, "end": 400_000},
}


class CycleGANVCModule(SpeechModule):
    """MaskCycleGAN-VC (Kaneko et al., arXiv 2102.12841), or CycleGAN-VC2 (arXiv 1904.04631).

    It converts between two speakers, from recordings that need not say the same. The networks are
    built once the features are known: from the DataModule or from saved weights. Departures from
    the papers: SiLU stands for the gates of the discriminators and the upsampling, and results come
    from an average of the generators' weights, which `average_decay=0` turns off.

    Args:
        width: The base channel count of all networks.
        blocks: Residual blocks.
        masking: Hide a run of frames that the cycle must restore. `False` is CycleGAN-VC2.
        masked_frames: The longest such run.
        cycle_weight: The weight of each cycle's mean absolute error.
        identity_weight: That of each identity term, as a share of `cycle_weight`.
        identity_steps: After this many steps, the identity passes are no longer run.
        average_decay: The decay of the averaged generators, once warmed up.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, betas (0.5, 0.999), falling to 0 from step
            200,000 to 400,000), by optimizer: "generator" at 2e-4 and "discriminator" at 1e-4.

    Attributes:
        speakers: The names of the two, which are the domains "a" and "b".
    """

    family = "cyclegan-vc"
    structure = ("width", "blocks", "masking")
    batch_keys = ("a", "b")

    def __init__(
        self,
        width: int = 128,
        blocks: int = 6,
        masking: bool = True,
        masked_frames: int = 24,
        cycle_weight: float = 10.0,
        identity_weight: float = 0.5,
        identity_steps: int = 10_000,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_at_least(1, width=width, blocks=blocks)
        require_at_least(0, cycle_weight=cycle_weight, identity_weight=identity_weight)
        require_at_least(0, masked_frames=masked_frames, identity_steps=identity_steps)
        self.width, self.blocks, self.average_decay = width, blocks, average_decay
        self.masking, self.masked_frames = masking, masked_frames
        self.cycle_weight, self.identity_weight = cycle_weight, identity_weight
        self.identity_steps = identity_steps

    def wanted_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        speakers = list(facts["speakers"])
        bins = facts["front_end"]["bins"]
        frames = facts["frames"]
        if len(speakers) != 2:
            raise InputError(
                f"CycleGAN-VC converts between two speakers. Choose them with `speakers`, from: "
                f"{', '.join(speakers)}."
            )
        for held in facts["held_out"]:
            if set(held) != set(speakers):
                raise InputError(
                    f"The held-out folders must have {' and '.join(speakers)}, not "
                    f"{', '.join(held)}. Naming the two as `speakers` leaves out any others."
                )
        if bins % 4 or frames % 4 or frames < 16:
            raise InputError(
                f"CycleGAN-VC needs bins and frames in multiples of 4, and at least 16 frames; the "
                f"data has {bins} and {frames}."
            )
        self.validation_metric = "val/mcd" if facts["parallel"] else "val/msd", "min"
        statistics = list(facts["speakers"].values())
        return {"front_end": facts["front_end"], "speakers": speakers, "statistics": statistics}

    def build_networks(
        self, front_end: dict[str, Any], speakers: list[str], statistics: list[dict[str, Any]]
    ) -> None:
        self.front_end = build_front_end(**front_end)
        self.speakers = speakers
        self.standardizers: Any = nn.ModuleDict(dict(zip("ab", map(Standardizer, statistics))))
        shape = self.front_end.bins, self.width, self.blocks, self.masking
        self.generator = nn.ModuleDict({domain: Generator(*shape) for domain in "ab"})
        self.discriminator = nn.ModuleDict(
            {name: Discriminator(self.width) for name in ("a", "b", "cycled_a", "cycled_b")}
        )
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        self.add_optimizer("generator", self.generator, lr=2e-4, **ADAM)
        self.add_optimizer("discriminator", self.discriminator, lr=1e-4, **ADAM)

    def train_batch(self, batch: Batch) -> None:
        reals = {key: self.standardizers[key](batch[key]) for key in "ab"}
        masks = {key: frame_masks(reals[key], self.masked_frames) for key in "ab" if self.masking}
        identity = self.identity_weight * (self.global_step < self.identity_steps)
        weights = self.cycle_weight, identity * self.cycle_weight
        with self.updating("generator") as minimize:
            fakes = minimize_cycles(
                minimize, self.generator, self.discriminator, reals, *weights, masks
            )
        with self.updating("discriminator") as minimize:
            for name, judge in self.discriminator.items():
                # Instance norm keeps samples apart, so one pass can judge both kinds.
                logits = judge(torch.cat([reals[name[-1]], fakes[name]])).chunk(2)
                term = "second_adversarial" if name.startswith("cycled") else "adversarial"
                minimize(**{term: least_squares_discriminator(*logits) / 4})

    def forward(self, features: Tensor, to: str | None = None) -> Tensor:
        """N x bins x T features of the other speaker, of any length, in the voice of `to`."""
        source, target = tuple(self._direction(to))
        standard = pad_to_multiple(self.standardizers[source](features), 4, 8)
        converted = self.averaged_generator.get_submodule(target)(standard)
        return self.standardizers[target].restore(converted[:, :, : features.shape[2]])

    def _direction(self, to: str | None) -> str:
        """The two domains, from source to target."""
        names = [normalize("NFC", name) for name in self.learned()["speakers"]]
        require_choice("to", to := names[1] if to is None else normalize("NFC", str(to)), names)
        return "ba" if to == names[0] else "ab"

    def convert(
        self,
        waveform: Any,
        sample_rate: int | None = None,
        to: str | None = None,
        vocoder: Vocoder | None = None,
    ) -> Tensor:
        """A float32 mono waveform on the CPU, of the input's length and sample rate.

        Args:
            waveform: Floats in [-1, 1] as an array or tensor, with any channels; or a file.
            sample_rate: In Hz. A file has its own.
            to: The speaker to be heard; by default the second. The input is the other one's.
            vocoder: From mel features to a waveform, in place of Griffin-Lim.
        """
        pitches = [self.standardizers[domain].pitch for domain in self._direction(to)]
        (mean, deviation), (new_mean, new_deviation) = pitches

        def change(analysis: Analysis) -> Analysis:
            features = self(self.tensor(analysis.features)[None], to)[0].cpu().numpy()
            if (pitch := analysis.pitch) is not None:
                scores = (np.log(np.where(pitch > 0, pitch, np.exp(mean))) - mean) / deviation
                pitch = np.exp(scores * new_deviation + new_mean) * (pitch > 0)
            return Analysis(features, pitch, analysis.aperiodicity)

        return self.convert_pieces(waveform, sample_rate, change, vocoder)

    def convert_item(self, item: Item) -> Tensor:
        return self(self.tensor(item["features"])[None], item["target"])[0]

    def conversion_options(self, item: Item) -> dict[str, Any]:
        return {"to": item["target"]}

    def card(self) -> Card:
        return Card(
            "audio-to-audio",
            "It converts speech between the two speakers in `model.speakers`.",
            'converted = model.convert("speech.wav")',
        )
