"""AdaIN-VC's training step."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed
from pl_gans.errors import InputError, require_at_least, require_size
from pl_gans.losses import kl_divergence
from pl_gans.media.speech import build_front_end
from pl_gans.models.adain_vc import networks
from pl_gans.models.adain_vc.networks import FRAME_MULTIPLE, LEAST_FRAMES
from pl_gans.models.adain_vc.task import AnyVoiceConverter
from pl_gans.models.shared.speech import Standardizer, learn_speech, score_speech

PAPER_KL_STEPS, PAPER_LENGTH = 20_000, 200_000


class AdaINVCModule(GANModule):
    """AdaIN-VC (Chou et al., Interspeech 2019): speech in any voice, from a recording of it.

    It is a variational autoencoder, with no discriminator and no speaker labels. The networks are
    built once the features are known: from the DataModule or from saved weights. As in its authors'
    later recipe, and unlike the paper, there is no dropout, the posterior's variance is learned,
    and the KL weight rises to its full value.

    Args:
        width: The channel count of all networks, of the code and of the speaker embedding.
        reconstruction_weight: The weight of the mean absolute error.
        kl_weight: The weight of the mean KL divergence.
        kl_steps: The steps over which the KL weight rises from 0. `None` is a tenth of the run.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe of the one optimizer, "generator": Adam with AMSGrad,
            lr 5e-4, weight decay 1e-4 and a norm clipped to 5.
    """

    family = "adain-vc"
    batch_keys = ("speech",)
    convert = delegated(AnyVoiceConverter.convert)
    embed = delegated(AnyVoiceConverter.embed)
    use_vocoder = delegated(AnyVoiceConverter.use_vocoder)

    def __init__(
        self,
        width: Fixed[int] = 128,
        reconstruction_weight: float = 10.0,
        kl_weight: float = 1.0,
        kl_steps: int | None = None,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_size(width=width)
        require_at_least(1, kl_steps=kl_steps)
        require_at_least(0, reconstruction_weight=reconstruction_weight, kl_weight=kl_weight)
        self.width, self.reconstruction_weight = width, reconstruction_weight
        self.kl_weight, self.kl_steps = kl_weight, kl_steps
        self.validation_metric = "val/l1", "min"

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        learn_speech(self, facts, self._wanted_facts)

    def _wanted_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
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
        parts = self.generator, self.front_end, self.standardizer
        self.task = AnyVoiceConverter(*parts, self.width, statistics["trim"])

    def train_batch(self, batch: Batch) -> None:
        real = self.standardizer(batch["speech"])
        steps = self.kl_steps or max(1, self.share_of_run(PAPER_KL_STEPS, PAPER_LENGTH))
        ramp = min(1, (self.global_step + 1) / steps)
        with self.updating("generator") as minimize:
            mean, log_variance = self.generator["content"](real)
            code = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            rebuilt = self.generator["decoder"](code, self.generator["speaker"](real))
            minimize(
                reconstruction=self.reconstruction_weight * F.l1_loss(rebuilt, real),
                kl=ramp * self.kl_weight * kl_divergence(mean, log_variance),
                **self.extra_losses("generator", batch, {"real": real, "fake": rebuilt}),
            )

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        return score_speech(self, batch)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """N x bins x T features, of any length, in the voices of N x `width` embeddings."""
        return self.task(features, embedding)
