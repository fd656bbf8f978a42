"""The training step of CycleGAN-VC2 and MaskCycleGAN-VC."""

from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed
from pl_gans.errors import InputError, require_at_least, require_size
from pl_gans.losses import least_squares_discriminator
from pl_gans.media.speech import build_front_end
from pl_gans.models.cyclegan_vc.networks import Discriminator, Generator, frame_masks
from pl_gans.models.cyclegan_vc.task import TwoVoiceConverter
from pl_gans.models.shared.cycles import minimize_cycles
from pl_gans.models.shared.speech import Standardizer, learn_speech, score_speech

PAPER_IDENTITY_STEPS, PAPER_LENGTH = 10_000, 400_000
ADAM: dict[str, Any] = {
    "betas": (0.5, 0.999),
    "schedule": {
        "kind": "linear",
        "start": PAPER_LENGTH // 2,
        "end": PAPER_LENGTH,
        "length": PAPER_LENGTH,
    },
}


class CycleGANVCModule(GANModule):
    """MaskCycleGAN-VC (Kaneko et al., arXiv 2102.12841), or CycleGAN-VC2 (arXiv 1904.04631).

    It converts between two speakers, from recordings that need not say the same. The networks are
    built once the features are known: from the DataModule or from saved weights. Departures from
    the papers: SiLU stands for the gates of the discriminators and the upsampling, and results come
    from an average of the generators' weights, which `average_decay=0` turns off.

    Args:
        width: The base channel count of all networks.
        blocks: The generators' residual blocks.
        masking: Hide a run of frames that the cycle must restore. `False` is CycleGAN-VC2.
        masked_frames: The longest run of frames that masking hides.
        cycle_weight: The weight of each cycle's mean absolute error.
        identity_weight: The weight of each identity term, as a share of `cycle_weight`.
        identity_steps: After this many steps, the identity passes are no longer run. `None` is a
            fortieth of the run.
        average_decay: The decay of the exponential moving average (EMA) of the generators.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, betas (0.5, 0.999), falling to 0 over the run's
            second half), by optimizer: "generator" at 2e-4 and "discriminator" at 1e-4.

    Attributes:
        speakers: The names of the two, which are the domains "a" and "b".
    """

    family = "cyclegan-vc"
    batch_keys = ("a", "b")
    convert = delegated(TwoVoiceConverter.convert)
    use_vocoder = delegated(TwoVoiceConverter.use_vocoder)

    def __init__(
        self,
        width: Fixed[int] = 128,
        blocks: Fixed[int] = 6,
        masking: Fixed[bool] = True,
        masked_frames: int = 24,
        cycle_weight: float = 10.0,
        identity_weight: float = 0.5,
        identity_steps: int | None = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_size(width=width, blocks=blocks)
        require_at_least(0, cycle_weight=cycle_weight, identity_weight=identity_weight)
        require_at_least(0, masked_frames=masked_frames, identity_steps=identity_steps)
        self.width, self.blocks, self.average_decay = width, blocks, average_decay
        self.masking, self.masked_frames = masking, masked_frames
        self.cycle_weight, self.identity_weight = cycle_weight, identity_weight
        self.identity_steps = identity_steps

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        learn_speech(self, facts, self._wanted_facts)

    def _wanted_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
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
        self.task = TwoVoiceConverter(
            self.averaged_generator, self.front_end, self.standardizers, speakers
        )

    def train_batch(self, batch: Batch) -> None:
        reals = {key: self.standardizers[key](batch[key]) for key in "ab"}
        masks = {key: frame_masks(reals[key], self.masked_frames) for key in "ab" if self.masking}
        share = self.share_of_run(PAPER_IDENTITY_STEPS, PAPER_LENGTH)
        early = self.global_step < (share if self.identity_steps is None else self.identity_steps)
        weights = self.cycle_weight, self.identity_weight * self.cycle_weight if early else 0
        with self.updating("generator") as minimize:
            fakes = minimize_cycles(minimize, self, reals, *weights, masks)
        with self.updating("discriminator") as minimize:
            for name, discriminator in self.discriminator.items():
                outputs = {"real": reals[name[-1]], "fake": fakes[name]}
                # Instance norm keeps samples apart, so one pass can judge both kinds.
                logits = discriminator(torch.cat(list(outputs.values()))).chunk(2)
                term = "second_adversarial" if name.startswith("cycled") else "adversarial"
                extra = self.extra_losses("discriminator", reals, outputs)
                minimize(**{term: least_squares_discriminator(*logits) / 4}, **extra)
                self.track_logits(*logits)

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        return score_speech(self, batch)

    def forward(self, features: Tensor, to: str | None = None) -> Tensor:
        """N x bins x T features of the other speaker, of any length, in the voice of `to`."""
        return self.task(features, to)
