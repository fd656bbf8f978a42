"""SinGAN's training step."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed, FixedInRun
from pl_gans.errors import InputError, require_at_least, require_size
from pl_gans.layers import eval_view
from pl_gans.losses import gradient_penalty, wasserstein_discriminator, wasserstein_generator
from pl_gans.metrics import SIFID
from pl_gans.models.shared import own_networks as own
from pl_gans.models.singan.networks import Generator, level_sizes, patch_networks
from pl_gans.tasks import SingleImageSampler
from pl_gans.tasks.single_image import rescale
from pl_gans.transforms import limited_size

NOISE_PER_ERROR = 0.1


class SinGANModule(GANModule):
    """SinGAN (Rott Shaham et al., ICCV 2019): variations of one image, learned coarse to fine.

    One fit trains all levels and then ends. The networks are built once the image is known: from
    the DataModule or from saved weights. Departures from the authors' code: the reconstruction's
    noise is drawn once, where they redraw it in every iteration of the coarsest level; each
    generator update draws its fake anew; and levels pass on floats.

    Args:
        width: The channels of the first four levels. They double after every four, twice at most.
        min_size: The shorter side of the coarsest level.
        ratio: About how much smaller each level is than the next.
        steps_per_level: Iterations of each level.
        critic_steps: The discriminator's updates in an iteration. Their losses are logged as a sum.
        generator_steps: The generator's updates in an iteration.
        reconstruction_weight: The weight of the reconstruction's mean squared error.
        penalty_weight: The weight of the gradient penalty, which is taken per pixel.
        sifid: Log `val/sifid` beside `val/diversity`, and pick the best checkpoint by it. It
            downloads Inception v3.
        sifid_weights: A local safetensors file of Inception v3, in place of the download.
        compiled: Compile each level as it begins: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1.
        seed: Fixes the weights and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 5e-4, betas (0.5, 0.999), and a tenth of the
            rate for each level's last fifth), by optimizer: "generator" and "discriminator".
            `{"clip_tensor_norm": 10}` clips each gradient tensor.
        generator: Your own network for one level, which is copied for each: from a noisy image of
            any size to the detail to add, before a tanh.
        discriminator: Your own critic for one level, from an image of any size to scores.
    """

    family = "singan"
    sample = delegated(SingleImageSampler.sample)
    sample_batches = delegated(SingleImageSampler.sample_batches)
    harmonize = delegated(SingleImageSampler.harmonize)
    edit = delegated(SingleImageSampler.edit)

    def __init__(
        self,
        width: Fixed[int] = 32,
        min_size: Fixed[int] = 25,
        ratio: Fixed[float] = 0.75,
        steps_per_level: FixedInRun[int] = 2000,
        critic_steps: int = 3,
        generator_steps: int = 3,
        reconstruction_weight: float = 10.0,
        penalty_weight: float = 0.1,
        sifid: bool = False,
        sifid_weights: str | None = None,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        generator: nn.Module | None = None,
        discriminator: nn.Module | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        self.own_networks = own.names_given(generator=generator, discriminator=discriminator)
        require_at_least(12, min_size=min_size)
        require_size(width=width)
        require_at_least(1, steps_per_level=steps_per_level)
        require_at_least(1, critic_steps=critic_steps, generator_steps=generator_steps)
        require_at_least(
            0, reconstruction_weight=reconstruction_weight, penalty_weight=penalty_weight
        )
        if not 0 < ratio < 1:
            raise InputError(f"ratio must be between 0 and 1, not {ratio}.")
        if micro_batches > 1:
            raise InputError("micro_batches does not apply to SinGAN, whose batch is one image.")
        self.width, self.min_size, self.ratio = width, min_size, ratio
        self.steps_per_level = steps_per_level
        self.critic_steps, self.generator_steps = critic_steps, generator_steps
        self.reconstruction_weight, self.penalty_weight = reconstruction_weight, penalty_weight
        if sifid or sifid_weights:
            self.add_pretrained("sifid", partial(SIFID, sifid_weights), scores=True)
            self.validation_metric = "val/sifid", "min"
        self._own = generator, discriminator
        self._level: int | None = None

    def build_networks(self, shape: list[int], original_size: list[int]) -> None:
        require_size(channels=(channels := shape[0]))
        original = original_size[0], original_size[1]
        sizes = level_sizes(limited_size(shape[1:]), original, self.min_size, self.ratio)
        generator, discriminator = self._own
        for image in ((channels, *size) for size in sizes):
            if generator is not None:
                own.check_generator(generator, [image], image)
            if discriminator is not None:
                own.check_discriminator(discriminator, [image])
        self.generator = Generator(channels, sizes, self.width, generator)
        self.discriminator = patch_networks(channels, 1, self.width, len(sizes), discriminator)
        self.task = SingleImageSampler(self.generator)
        period = self.steps_per_level
        schedule = {"kind": "steps", "milestones": [-(-period * 4 // 5)], "period": period}
        # Adam starts anew for each level, since a weight gets its state with its first gradient.
        for name, levels in (
            ("discriminator", self.discriminator),
            ("generator", self.generator.levels),
        ):
            self.add_optimizer(name, levels, lr=5e-4, betas=(0.5, 0.999), schedule=schedule)

    def last_step(self) -> int:
        return len(self.generator.sizes) * self.steps_per_level

    def train_batch(self, batch: Batch) -> None:
        level, generator = self.global_step // self.steps_per_level, self.generator
        if level != self._level:
            self._enter(level, batch["image"])
        critic, real, noise = self.discriminator[level], self._real, generator.draw_noise(level)

        for _ in range(self.critic_steps):
            base = self._base(level, [generator.draw_noise(below) for below in range(level)])
            with self.updating("discriminator") as minimize:
                fake = generator.refine(level, base, noise)
                self.track_logits(*(scores := (critic(real), critic(fake))))
                minimize(
                    adversarial=wasserstein_discriminator(*scores),
                    penalty=self.penalty_weight
                    * gradient_penalty(critic, real, fake, per_pixel=True),
                    **self.extra_losses("discriminator", batch, {"real": real, "fake": fake}),
                )
        for _ in range(self.generator_steps):
            with self.updating("generator") as minimize:
                fake = generator.refine(level, base, noise)
                rebuilt = generator.refine(level, self._anchor_base, generator.fixed_noise(level))
                minimize(
                    adversarial=wasserstein_generator(critic(fake)),
                    reconstruction=self.reconstruction_weight * F.mse_loss(rebuilt, real),
                    **self.extra_losses("generator", batch, {"real": real, "fake": fake}),
                )

    @torch.no_grad()
    def _base(self, level: int, noises: list[Tensor]) -> Tensor:
        """What the finished levels draw, in eval mode and enlarged to `level`."""
        return rescale(self._finished(self.generator.blank(), noises), self.generator.sizes[level])

    @torch.no_grad()
    def _enter(self, level: int, image: Tensor) -> None:
        """Derive what a level keeps constant, at its first step or after a resume."""
        generator, fresh = self.generator, self.global_step % self.steps_per_level == 0
        for networks in (generator.levels, self.discriminator):
            networks.requires_grad_(False)
            networks[level].requires_grad_(True)
            if fresh and level and _shapes(networks[level]) == _shapes(networks[level - 1]):
                networks[level].load_state_dict(networks[level - 1].state_dict())
        if fresh and self.trainer.world_size > 1:
            # From now on the last level's statistics are read, so all ranks need the same ones.
            for buffer in generator.buffers():
                torch.distributed.broadcast(buffer, 0)
        self._level = level
        # Not as an attribute of its own, which would put its weights in checkpoints again.
        self._finished = partial(eval_view(generator))
        self._real = rescale(image, generator.sizes[level])
        self._anchor_base = self._base(level, list(map(generator.fixed_noise, range(level))))
        if fresh:
            generator.image.copy_(image)
            generator.begun.fill_(level + 1)
            if level:
                error = F.mse_loss(self._anchor_base, self._real).sqrt()
                generator.amplitudes[level] = NOISE_PER_ERROR * error

    def on_train_start(self) -> None:
        self._level = None
        super().on_train_start()

    def forward(self, noises: Sequence[Tensor]) -> Tensor:
        """A float image from each level's noise, differentiably and in eval mode."""
        return self.task(noises)


def _shapes(network: nn.Module) -> list[torch.Size]:
    return [part.shape for part in network.parameters()]
