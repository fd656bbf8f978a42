"""The training step of DCGAN, WGAN-GP and any other pair of plain networks."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed
from pl_gans.errors import require_at_least, require_choice, require_size
from pl_gans.layers import batch_norm, sample_norm
from pl_gans.losses import adversarial_loss
from pl_gans.models.dcgan.networks import Discriminator, Generator, stage_count
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.sampling import LazyPenalty, mean_logits
from pl_gans.models.shared.sizes import size_in_steps
from pl_gans.tasks import Sampler
from pl_gans.transforms import ImageSize, limited_size

Loss = Literal["non-saturating", "hinge", "least-squares", "wasserstein", "relativistic"]


class DCGANModule(GANModule):
    """DCGAN (Radford et al., 2016); with other options WGAN-GP, or your own networks.

    Departure from the papers: samples come from an average of the generator's weights, which
    `average_decay=0` turns off, with batch statistics estimated for those weights.

    Args:
        image_size: The side, or (height, width). The built-in networks double a first map whose
            shorter side is 4 to 7, so 28, 32, 48 and 64 all work.
        channels: The images' channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        width: The base channel count of the built-in networks.
        latent_size: The length of a latent vector.
        generator: Your own generator, from N x `latent_size` or N x `latent_size` x 1 x 1 to
            images in [-1, 1].
        discriminator: Your own discriminator, from images to logits of any shape, with no sigmoid.
        loss: The adversarial loss. "least-squares" is LSGAN's.
        critic_steps: The generator is updated in one of this many steps. Above 1, it draws new
            latents for that.
        penalty: A gradient penalty. With one, the built-in discriminator normalises per sample.
        penalty_weight: The weight of the gradient penalty. For R1 and R2 it is gamma / 2.
        penalty_every: Apply the penalty in one of this many steps, with that many times the weight.
        average_decay: The decay of the exponential moving average (EMA) of the generator.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999)), by optimizer:
            "generator" and "discriminator".
    """

    family = "dcgan"
    sample = delegated(Sampler.sample)
    sample_batches = delegated(Sampler.sample_batches)
    latents = delegated(Sampler.latents)
    interpolate = delegated(Sampler.interpolate)
    project = delegated(Sampler.project)

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 64,
        channels: Fixed[int] = 3,
        width: Fixed[int] = 64,
        latent_size: Fixed[int] = 100,
        generator: nn.Module | None = None,
        discriminator: nn.Module | None = None,
        loss: Loss = "non-saturating",
        critic_steps: int = 1,
        penalty: Literal["wgan-gp", "r1", "r2", "r1+r2"] | None = None,
        penalty_weight: float = 10.0,
        penalty_every: int = 1,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        self.own_networks = own.names_given(generator=generator, discriminator=discriminator)
        size = limited_size(image_size)
        if generator is None or discriminator is None:
            size_in_steps(size, 2 ** stage_count(size), 8, "DCGAN")
        require_choice("channels", channels, (1, 3, 4))
        require_size(width=width, latent_size=latent_size)
        require_at_least(1, critic_steps=critic_steps)
        shape = self.image_shape = channels, *size
        self.loss, self.critic_steps = adversarial_loss(loss), critic_steps
        self.latent_size = latent_size
        self.penalty = LazyPenalty(penalty, penalty_weight, penalty_every)

        as_maps = generator is not None and own.takes_maps(generator, latent_size, shape)
        if discriminator is not None:
            own.check_discriminator(discriminator, [shape], penalized=bool(penalty))
        with self.initializing():
            self.generator = generator or Generator(size, channels, width, latent_size)
            norm = sample_norm if penalty else batch_norm
            self.discriminator = discriminator or Discriminator(size, channels, width, norm)
        self.averaged_generator = self.add_average(self.generator, average_decay)
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=(0.5, 0.999))
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=(0.5, 0.999))
        self.task = Sampler(self.averaged_generator, latent_size, shape, as_maps)

    def train_batch(self, batch: Batch) -> None:
        real, shared = batch["image"], self.critic_steps == 1
        with torch.set_grad_enabled(shared):
            fake = self.generator(self.task.random_latents(len(real)))
        with self.updating("discriminator") as minimize:
            logits = self.discriminator(real), self.discriminator(fake.detach())
            extra = self.extra_losses("discriminator", batch, {"real": real, "fake": fake.detach()})
            minimize(adversarial=self.loss.discriminator(*logits), **extra)
            minimize(**self.penalty(self.global_step, self.score, real, fake))
        self.track_logits(*logits)
        # Under the Wasserstein loss, this is the estimate of the distance.
        self.track("score_gap", (logits[0] - logits[1]).float().mean())

        if self.every(self.critic_steps):
            with self.updating("generator") as minimize:
                fake = fake if shared else self.generator(self.task.random_latents(len(real)))
                real_logits = self.discriminator(real) if self.loss.paired else None
                minimize(
                    adversarial=self.loss.generator(self.discriminator(fake), real_logits),
                    **self.extra_losses("generator", batch, {"real": real, "fake": fake}),
                )

    def score(self, images: Tensor) -> Tensor:
        """The discriminator's mean logit for each float image: N values."""
        return self.discriminator(images).reshape(len(images), -1).mean(1)

    def forward(self, latents: Tensor) -> Tensor:
        """N x `latent_size` to floats near [-1, 1], differentiably and with constant noise."""
        return self.task(latents)

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        return {} if self.from_export else mean_logits(self.task, self.score, batch["image"])
