"""The training step of DCGAN, WGAN-GP and any other pair of plain networks."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.options import Fixed
from pl_gans.errors import require_at_least, require_choice, require_size
from pl_gans.layers import batch_norm, sample_norm
from pl_gans.losses import adversarial_loss
from pl_gans.models.dcgan.networks import Discriminator, Generator, stage_count
from pl_gans.models.shared.conditioning import EmbeddingGenerator
from pl_gans.models.shared.sampling import LazyPenalty, SamplerModule
from pl_gans.models.shared.sizes import size_in_steps
from pl_gans.tasks import Sampler
from pl_gans.transforms import ImageSize, limited_size

Loss = Literal["non-saturating", "hinge", "least-squares", "wasserstein", "relativistic"]


class DCGANModule(SamplerModule):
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
        conditional: Learn the classes of a `LabelledImageDataModule`, and draw them on request.
            Your own networks then take N x classes one-hot labels as their second argument.
    """

    family = "dcgan"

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
        conditional: Fixed[bool] = False,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        size = limited_size(image_size)
        if generator is None or discriminator is None:
            size_in_steps(size, 2 ** stage_count(size), 8, "DCGAN")
        require_choice("channels", channels, (1, 3, 4))
        require_size(width=width, latent_size=latent_size)
        require_at_least(1, critic_steps=critic_steps)
        self.loss, self.critic_steps = adversarial_loss(loss), critic_steps
        self.width, self.average_decay = width, average_decay
        self.penalty = LazyPenalty(penalty, penalty_weight, penalty_every)
        self.declare((channels, *size), latent_size, conditional, generator, discriminator)

    def build(
        self, classes: int, generator: nn.Module | None, discriminator: nn.Module | None
    ) -> None:
        channels, size, latent_size = self.image_shape[0], self.image_shape[1:], self.latent_size
        as_maps = self.check_own_networks(classes, penalized := bool(self.penalty.penalty))
        if generator is None and classes:
            network = Generator(size, channels, self.width, latent_size)
            generator = EmbeddingGenerator(network, classes, latent_size)
        self.generator = generator or Generator(size, channels, self.width, latent_size)
        norm = sample_norm if penalized else batch_norm
        self.discriminator = discriminator or Discriminator(
            size, channels, self.width, norm, classes
        )
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=(0.5, 0.999))
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=(0.5, 0.999))
        self.task = Sampler(
            self.averaged_generator, latent_size, self.image_shape, as_maps, self.classes
        )

    def train_batch(self, batch: Batch) -> None:
        real, labels, shared = batch["image"], self.labels_of(batch), self.critic_steps == 1
        with torch.set_grad_enabled(shared):
            fake = self.generator(self.task.random_latents(len(real)), *labels)
        with self.updating("discriminator") as minimize:
            logits = self.discriminator(real, *labels), self.discriminator(fake.detach(), *labels)
            extra = self.extra_losses("discriminator", batch, {"real": real, "fake": fake.detach()})
            minimize(adversarial=self.loss.discriminator(*logits), **extra)
            minimize(**self.penalty(self.global_step, self.score, real, fake, *labels))
        self.track_logits(*logits)
        # Under the Wasserstein loss, this is the estimate of the distance.
        self.track("score_gap", (logits[0] - logits[1]).float().mean())

        if self.every(self.critic_steps):
            with self.updating("generator") as minimize:
                if not shared:
                    fake = self.generator(self.task.random_latents(len(real)), *labels)
                real_logits = self.discriminator(real, *labels) if self.loss.paired else None
                minimize(
                    adversarial=self.loss.generator(self.discriminator(fake, *labels), real_logits),
                    **self.extra_losses("generator", batch, {"real": real, "fake": fake}),
                )

    def score(self, images: Tensor, *labels: Tensor) -> Tensor:
        return self.discriminator(images, *labels).reshape(len(images), -1).mean(1)
