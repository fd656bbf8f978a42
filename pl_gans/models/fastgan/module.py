"""FastGAN's training step."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.layers import TimmBackbone, batch_norm, sample_norm
from pl_gans.losses import LPIPS, hinge, hinge_discriminator, wasserstein_generator
from pl_gans.models.fastgan import networks, projected
from pl_gans.models.shared.unconditional import UnconditionalModule
from pl_gans.transforms import AdaptiveAugment, DiffAugment, ImageSize, as_size

MARGIN_JITTER = 0.2


class FastGANModule(UnconditionalModule):
    """FastGAN (Liu et al., ICLR 2021): images from as few as a hundred examples.

    Departures from the paper: the decoders' loss is mean squared error by default, which needs no
    download; the average has a warm-up; and samples come from eval mode, with batch statistics
    estimated for the averaged weights.

    Args:
        image_size: The side, or (height, width). The shorter side is a power of two from 32 to
            1024, and the longer one a multiple of a quarter of it.
        channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        width: The base channel count of both networks.
        latent_size: The length of a latent vector.
        output_tanh: Bound the generator's output. `None` does so only at 1024 px, as published.
        reconstruction: The decoders' loss. "lpips" is the paper's, and downloads VGG16.
        lpips_weights: A safetensors file of VGG16 to use in place of that download.
        augment: DiffAugment operations ("color", "translation", "cutout"), or "ada" for adaptive
            discriminator augmentation.
        critic_steps: The generator is updated in one of this many steps.
        penalty: A gradient penalty. With one, the discriminator normalises per sample, because
            batch norm would couple the penalty's samples.
        penalty_weight: Its weight.
        penalty_every: Apply it in one of this many steps, with that many times the weight.
        average_decay: The decay of the averaged generator, once warmed up.
        freeze_discriminator: For fine-tuning, how many of the discriminator's first stages stay
            as they are.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999)), by optimizer:
            "generator" and "discriminator". With a `backbone`, the betas are (0, 0.99).
        backbone: A timm model, which is downloaded and frozen. With one, the discriminator is the
            projected one (Sauer et al., NeurIPS 2021), which judges that model's features.
        backbone_weights: A local file in place of that download.
        backbone_size: The shorter side at which it sees images. `None` enlarges them by half, but
            not beyond 224; the paper enlarges all smaller ones to 224.
    """

    family = "fastgan"
    structure = ("image_size", "channels", "width", "latent_size", "output_tanh")
    switches = ("augment", "penalty", "backbone", "backbone_size")
    variants = ("backbone",)

    def __init__(
        self,
        image_size: ImageSize = 256,
        channels: int = 3,
        width: int = 64,
        latent_size: int = 256,
        output_tanh: bool | None = None,
        reconstruction: Literal["mse", "lpips"] = "mse",
        lpips_weights: str | None = None,
        augment: Literal["ada"] | Sequence[str] = ("color", "translation"),
        critic_steps: int = 1,
        penalty: Literal["wgan-gp", "r1", "r2", "r1+r2"] | None = None,
        penalty_weight: float = 10.0,
        penalty_every: int = 1,
        average_decay: float = 0.999,
        freeze_discriminator: int = 0,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        backbone: str | None = None,
        backbone_weights: str | None = None,
        backbone_size: int | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        size = as_size(image_size)
        networks.check_size(size)
        require_choice("channels", channels, (1, 3, 4))
        require_choice("reconstruction", reconstruction, ("mse", "lpips"))
        require_at_least(1, width=width, latent_size=latent_size)
        require_at_least(1, critic_steps=critic_steps)
        self.image_shape, self.latent_size = (channels, *size), latent_size
        self.small_size = networks.size_at(size, networks.small_side(size))
        self.reconstruction, self.lpips_weights = reconstruction, lpips_weights
        self.critic_steps = critic_steps
        self.set_penalty(penalty, penalty_weight, penalty_every)
        self.augment = AdaptiveAugment() if augment == "ada" else DiffAugment(augment or ())

        self.backbone, self.backbone_weights = backbone, backbone_weights
        require_at_least(32, backbone_size=backbone_size)
        if backbone and (penalty or freeze_discriminator or reconstruction != "mse"):
            raise InputError(
                "penalty, freeze_discriminator and reconstruction do not apply with a backbone."
            )
        if not backbone and (backbone_weights or backbone_size):
            raise InputError("backbone_weights and backbone_size need the name of a `backbone`.")

        tanh = min(size) == 1024 if output_tanh is None else output_tanh
        self.discriminator: Any
        with self.initializing():
            self.generator = networks.Generator(size, channels, width, latent_size, tanh)
            if backbone:
                self.backbone_input = projected.backbone_input(size, backbone_size)
                self.stages = projected.choose_stages(backbone, self.backbone_input)
                self.projection = projected.Projection(list(self.stages.values()), width)
                self.discriminator = projected.Discriminator(self.projection.shapes, width)
                self.generator.small_head.requires_grad_(False)
            else:
                norm = sample_norm if penalty else batch_norm
                self.discriminator = networks.Discriminator(size, channels, width, norm)
                self._freeze_stages(freeze_discriminator)
        self.averaged_generator = self.add_average(self.generator, average_decay)
        betas = (0, 0.99) if backbone else (0.5, 0.999)
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=betas)
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=betas)

    def train_batch(self, batch: Batch) -> None:
        real = self.augment(batch["image"])
        play = self._play_projected if self.backbone else self._play_with_decoders
        real_logits = play(real, generator_turn=self.every(self.critic_steps))
        if isinstance(self.augment, AdaptiveAugment):
            sign = real_logits.detach().float().nan_to_num().sign().mean()
            images = len(real) * self.trainer.world_size
            self.augment.observe(self.trainer.strategy.reduce(sign), images)

    def _play_with_decoders(self, real: Tensor, generator_turn: bool) -> Tensor:
        real_small = self._shrink(real)
        with self.updating("discriminator") as minimize:
            part = torch.randint(2, (2,), device=self.device)
            real_logits, decoded = self.discriminator(real, real_small, part)
            targets = real_small, real_small, self._shrink(networks.quadrant(real, part))
            minimize(
                adversarial=hinge(real_logits, MARGIN_JITTER),
                reconstruction=self._reconstruction_loss(decoded, targets),
            )
            # Only now, so that the generator's graph and the decoders' never share the memory.
            with self.thawed("generator"), torch.set_grad_enabled(generator_turn):
                outputs = self.generator(self.sample_latents(len(real)), with_small=True)
                fake, fake_small = (self.augment(output.to(real.dtype)) for output in outputs)
            fake_logits, _ = self.discriminator(fake.detach(), fake_small.detach())
            minimize(adversarial=hinge(-fake_logits, MARGIN_JITTER))
            self.penalize(minimize, real, fake)
        if generator_turn:
            with self.updating("generator") as minimize:
                minimize(adversarial=wasserstein_generator(self.discriminator(fake, fake_small)[0]))
        return real_logits

    def _play_projected(self, real: Tensor, generator_turn: bool) -> Tensor:
        with torch.set_grad_enabled(generator_turn):
            fake = self.generator(self.sample_latents(len(real))).to(real.dtype)
            # These maps do not depend on the discriminator, so they serve both updates.
            fake_maps = self._projected(self.augment(fake))
        with self.updating("discriminator") as minimize:
            real_logits = self.discriminator(self._projected(real))
            fake_logits = self.discriminator([part.detach() for part in fake_maps])
            minimize(adversarial=hinge_discriminator(real_logits, fake_logits))
        if generator_turn:
            with self.updating("generator") as minimize:
                minimize(adversarial=wasserstein_generator(self.discriminator(fake_maps)))
        return real_logits

    def finish_step(self) -> None:
        if isinstance(self.augment, AdaptiveAugment):
            if self.every(self.augment.INTERVAL):
                self.augment.adapt()
            self.track("augment/strength", self.augment.strength.clone())

    def score(self, images: Tensor) -> Tensor:
        if self.backbone:
            self._load_backbone()
            return self.discriminator(self._projected(images)).mean(1)
        return self.discriminator(images, self._shrink(images))[0].mean(1)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.reconstruction == "lpips":
            self.pretrained["lpips"] = LPIPS(self.lpips_weights)
        if self.backbone and stage != "predict":
            self._load_backbone()

    def _load_backbone(self) -> None:
        if self.backbone and not self.pretrained:
            self.pretrained["backbone"] = TimmBackbone(
                self.backbone, self.backbone_input, list(self.stages), self.backbone_weights
            )
        self.place_pretrained()

    def _projected(self, images: Tensor) -> list[Tensor]:
        return self.projection(self.pretrained["backbone"](images))

    def _shrink(self, images: Tensor) -> Tensor:
        return F.interpolate(images, self.small_size)

    def _reconstruction_loss(self, decoded: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        if self.reconstruction == "mse":
            return torch.stack(list(map(F.mse_loss, decoded, targets))).sum()
        # The paper sums LPIPS over the batch, however that is split into micro-batches.
        distances = self.pretrained["lpips"](torch.cat(list(decoded)), torch.cat(list(targets)))
        return distances.float().mean() * len(targets) * self.batch_size

    def _freeze_stages(self, count: int) -> None:
        stages = [self.discriminator.stem, *self.discriminator.stack.blocks]
        if not 0 <= count <= len(stages):
            raise InputError(f"freeze_discriminator must be from 0 to {len(stages)} at this size.")
        for stage in stages[:count]:
            stage.requires_grad_(False)
