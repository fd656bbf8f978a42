"""HiFi-GAN's training step."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed, FixedInRun
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.losses import least_squares_discriminator, least_squares_generator
from pl_gans.media.mel import LogMel
from pl_gans.models.hifigan.architecture import VERSIONS, mel_settings
from pl_gans.models.hifigan.networks import Discriminators, Generator
from pl_gans.models.hifigan.released import copy_discriminators
from pl_gans.tasks import Vocoder

# The authors multiply the rate by 0.999 after each epoch of LJ Speech, which has about 810 steps.
ADAMW: dict[str, Any] = {
    "optimizer": "AdamW",
    "lr": 2e-4,
    "betas": (0.8, 0.99),
    "weight_decay": 0.01,
    "schedule": {"kind": "exponential", "factor": 0.999 ** (1 / 810), "length": 2_500_000},
}
# Whatever the generator's input is, the mel loss is in natural logarithms over the full band.
FULL_BAND = {
    "fmin": 0.0, "fmax": None, "emphasis": 0.0, "epsilon": 1e-9, "floor": 1e-5, "ceiling": None,
    "logarithm": "ln",
}  # fmt: skip


class HiFiGANModule(GANModule):
    """HiFi-GAN (Kong et al., NeurIPS 2020, arXiv 2010.05646): speech from log-mel features.

    A batch has "waveform", of N x samples in [-1, 1]. To fine-tune on another model's output, it
    may also have the "features" to start from, of N x bins x T with a frame for each hop.

    Args:
        version: The generator: "v1" has 13.9 million parameters, "v2" 0.9 and "v3" 1.5.
        width: The generator's first channel count. `None` is the version's: 512, 128 or 256.
        sample_rate: That of the waveforms, in Hz.
        features: The generator's input: the authors' "hifigan", the voice converters' "mel" or
            "fine-mel", or changes to the authors' `MelSettings`, as in `{"fmax": 7600}`.
        layers: Changes to the version's `Architecture`, as in `{"rates": [5, 5, 4, 3]}`. The
            product of the rates must be the features' hop.
        discriminator_width: The first channel count of each period discriminator. All layers of
            all eight discriminators scale with it.
        discriminator_weights: One of the authors' `do_<step>` files, which new discriminators
            start from. Those of a checkpoint are kept.
        mel_weight: The weight of the mean absolute error of log-mel spectrograms.
        feature_weight: The weight of feature matching, which is summed over the 54 maps.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (AdamW, lr 2e-4, betas (0.8, 0.99), falling
            exponentially to 4.6% over the run), by optimizer: "generator" and "discriminator".
    """

    family = "hifigan"
    batch_keys = ("waveform", "features")
    analyse = delegated(Vocoder.analyse)
    resynthesise = delegated(Vocoder.resynthesise)
    vocode = delegated(Vocoder.vocode)

    def __init__(
        self,
        version: Fixed[Literal["v1", "v2", "v3"]] = "v2",
        width: Fixed[int | None] = None,
        sample_rate: Fixed[int] = 22_050,
        features: Fixed[str | dict[str, Any]] = "hifigan",
        layers: Fixed[dict[str, Any] | None] = None,
        discriminator_width: FixedInRun[int] = 32,
        discriminator_weights: str | None = None,
        mel_weight: float = 45.0,
        feature_weight: float = 2.0,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_choice("version", version, VERSIONS)
        require_size(width=width, discriminator_width=discriminator_width)
        require_at_least(0, mel_weight=mel_weight, feature_weight=feature_weight)
        shape = VERSIONS[version].changed((layers or {}) | ({"width": width} if width else {}))
        settings = mel_settings(features, sample_rate)
        if shape.hop_length != settings.hop_length:
            raise InputError(
                f"The generator's rates, {list(shape.rates)}, make {shape.hop_length} samples of "
                f"each frame, but the features' hop_length is {settings.hop_length}. Give rates of "
                "that product, as in layers={'rates': [5, 5, 4, 3]} for 300."
            )
        self.sample_rate, self.discriminator_weights = sample_rate, discriminator_weights
        self.mel_weight, self.feature_weight = mel_weight, feature_weight
        self.log_mel, self.loss_mel = LogMel(settings), LogMel(settings.changed(FULL_BAND))
        with self.initializing():
            self.generator = Generator(settings.bins, shape)
            self.discriminator = Discriminators(discriminator_width)
        self._has_new_discriminator = True
        self.register_load_state_dict_post_hook(_keep_discriminator)
        self.add_optimizer("discriminator", self.discriminator, **ADAMW)
        self.add_optimizer("generator", self.generator, **ADAMW)
        self.task = Vocoder(self.generator, self.log_mel, self.loss_mel, shape.reach)
        self.validation_metric = "val/mel_error", "min"

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        if facts is not None and "sample_rate" not in facts:
            raise InputError(f"{type(self).__name__} needs a WaveformDataModule.")
        if facts and facts["sample_rate"] != self.sample_rate:
            raise InputError(
                f"The model's sample_rate is {self.sample_rate}, but the data's is "
                f"{facts['sample_rate']}. Give both the same."
            )

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.discriminator_weights and self._has_new_discriminator:
            copy_discriminators(self.discriminator, self.discriminator_weights)
        self._has_new_discriminator = False

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        real, settings = batch.get("waveform"), self.log_mel.settings
        if real is None or real.ndim != 2 or not real.is_floating_point() or real.abs().max() > 1.5:
            raise InputError('A batch needs "waveform", of N x samples: floats in [-1, 1].')
        expected = len(real), settings.bins, -(-real.shape[1] // settings.hop_length)
        if "features" in batch and batch["features"].shape != expected:
            raise InputError(
                f'For waveforms of {tuple(real.shape)}, "features" must be {expected}, not '
                f"{tuple(batch['features'].shape)}."
            )

    def train_batch(self, batch: Batch) -> None:
        real = batch["waveform"]
        features = batch["features"] if "features" in batch else self.log_mel(real)
        fake = self.generator(features)[:, : real.shape[1]]

        with self.updating("discriminator") as minimize:
            outputs = {"real": real, "fake": fake.detach()}
            # Nothing in the discriminators couples samples, so one pass can judge both kinds.
            judged = self.discriminator(torch.cat(list(outputs.values())))
            logits = [maps[-1].flatten(1) for maps in judged]
            minimize(
                adversarial=_total(least_squares_discriminator(*part.chunk(2)) for part in logits),
                **self.extra_losses("discriminator", batch, outputs),
            )
            self.track_logits(*torch.cat(logits, 1).chunk(2))

        with self.updating("generator") as minimize:
            real_maps, fake_maps = self.discriminator(real), self.discriminator(fake)
            distances = map(F.l1_loss, chain(*fake_maps), chain(*real_maps))
            minimize(
                adversarial=_total(least_squares_generator(maps[-1]) for maps in fake_maps),
                feature=self.feature_weight * _total(distances),
                mel=self.mel_weight * F.l1_loss(self.loss_mel(fake), self.loss_mel(real)),
                **self.extra_losses("generator", batch, {"real": real, "fake": fake}),
            )

    def forward(self, features: Tensor) -> Tensor:
        """From N x bins x T features to N x (T x hop) samples, with gradients."""
        return self.generator(features)


def _total(terms: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(terms)).sum()


def _keep_discriminator(module: Any, _: Any) -> None:
    module._has_new_discriminator = False
