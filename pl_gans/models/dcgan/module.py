"""The training step of DCGAN, WGAN-GP and any other pair of plain networks."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.layers import batch_norm, eval_view, sample_norm
from pl_gans.losses import adversarial_loss
from pl_gans.models.dcgan.networks import Discriminator, Generator, stage_count
from pl_gans.models.shared.images import size_in_steps
from pl_gans.models.shared.unconditional import UnconditionalModule
from pl_gans.transforms import ImageSize, as_size

Loss = Literal["non-saturating", "hinge", "least-squares", "wasserstein", "relativistic"]


class DCGANModule(UnconditionalModule):
    """DCGAN (Radford et al., 2016); with other options WGAN-GP, or your own networks.

    Departure from the papers: samples come from an average of the generator's weights, which
    `average_decay=0` turns off, with batch statistics estimated for those weights.

    Args:
        image_size: The side, or (height, width). The built-in networks double a first map whose
            shorter side is 4 to 7, so 28, 32, 48 and 64 all work.
        channels: 1, 3 or 4.
        width: The base channel count of the built-in networks.
        latent_size: The length of a latent vector.
        generator: Your own, from N x `latent_size` or N x `latent_size` x 1 x 1 to images in
            [-1, 1].
        discriminator: Your own, from images to logits of any shape, with no sigmoid.
        loss: The adversarial loss.
        critic_steps: The generator is updated in one of this many steps. Above 1, it draws new
            latents for that.
        penalty: A gradient penalty. With one, the built-in discriminator normalises per sample.
        penalty_weight: Its weight; for R1 and R2 that is the papers' gamma / 2.
        penalty_every: Apply it in one of this many steps, with that many times the weight.
        average_decay: The decay of the averaged generator, once warmed up.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999)), by optimizer:
            "generator" and "discriminator".
    """

    family = "dcgan"
    structure = ("image_size", "channels", "width", "latent_size")
    switches = ("penalty",)

    def __init__(
        self,
        image_size: ImageSize = 64,
        channels: int = 3,
        width: int = 64,
        latent_size: int = 100,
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
        size = as_size(image_size)
        if generator is None or discriminator is None:
            size_in_steps(size, 2 ** stage_count(size), 8, "DCGAN")
        require_choice("channels", channels, (1, 3, 4))
        require_at_least(1, width=width, latent_size=latent_size, critic_steps=critic_steps)
        self.image_shape, self.latent_size = (channels, *size), latent_size
        self.loss, self.critic_steps = adversarial_loss(loss), critic_steps
        self.set_penalty(penalty, penalty_weight, penalty_every)

        with self.initializing():
            self.generator = generator or Generator(size, channels, width, latent_size)
            norm = sample_norm if penalty else batch_norm
            self.discriminator = discriminator or Discriminator(size, channels, width, norm)
            if generator or discriminator:
                self._adopt_own_networks()
        self.averaged_generator = self.add_average(self.generator, average_decay)
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=(0.5, 0.999))
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=(0.5, 0.999))

    def train_batch(self, batch: Batch) -> None:
        real, shared = batch["image"], self.critic_steps == 1
        with torch.set_grad_enabled(shared):
            fake = self.generator(self.sample_latents(len(real)))
        with self.updating("discriminator") as minimize:
            logits = self.discriminator(real), self.discriminator(fake.detach())
            minimize(adversarial=self.loss.discriminator(*logits))
            self.penalize(minimize, real, fake)
        # Under the Wasserstein loss, this is the estimate of the distance.
        self.track("score_gap", logits[0].float().mean() - logits[1].float().mean())

        if self.every(self.critic_steps):
            with self.updating("generator") as minimize:
                fake = fake if shared else self.generator(self.sample_latents(len(real)))
                real_logits = self.discriminator(real) if self.loss.paired else None
                minimize(adversarial=self.loss.generator(self.discriminator(fake), real_logits))

    def score(self, images: Tensor) -> Tensor:
        return self.discriminator(images).reshape(len(images), -1).mean(1)

    def check_fits(
        self, family: str, options: dict[str, Any], state: dict[str, Tensor] | None = None
    ) -> None:
        super().check_fits(family, options, state)
        ours = dict(self.named_parameters())
        saved = {key.split(".")[0] for key in state or ()}
        if state and any(key not in state for key in ours if key.split(".")[0] in saved):
            raise InputError(
                "These weights belong to other networks. A file never names code to run, so pass "
                "your own again: pl_gans.load(path, generator=..., discriminator=...)."
            )

    @torch.no_grad()
    def _adopt_own_networks(self) -> None:
        layers = list(self.discriminator.modules())
        if isinstance(layers[-1], nn.Sigmoid):
            raise InputError("The discriminator must return logits. Remove its final Sigmoid.")
        if self.penalty and any(
            isinstance(item, nn.modules.batchnorm._BatchNorm) for item in layers
        ):
            raise InputError(
                "A gradient penalty needs a discriminator without batch norm, which couples the "
                "samples. Use GroupNorm or no norm."
            )
        latents = next(self.generator.parameters()).new_zeros(2, self.latent_size)
        try:
            eval_view(self.generator)(latents)
        except RuntimeError:
            self.generator.register_forward_pre_hook(_as_map)
        try:
            images = eval_view(self.generator)(latents)
            if images.shape[1:] == self.image_shape:
                eval_view(self.discriminator)(images)
                return
            problem = f"the generator draws {tuple(images.shape[1:])}"
        except RuntimeError as error:
            problem = str(error)
        raise InputError(
            f"The networks do not fit latent_size={self.latent_size} and images of shape "
            f"{self.image_shape}, from `channels` and `image_size`: {problem}"
        )


def _as_map(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor]:
    return (inputs[0].flatten(1)[:, :, None, None],)
