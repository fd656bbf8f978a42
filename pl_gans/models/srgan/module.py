"""SRGAN's training step."""

from functools import partial
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.losses import LPIPS, VGGFeatures
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.sizes import shuffle_factors, upscaling_shapes
from pl_gans.models.srgan.networks import Discriminator, Generator
from pl_gans.models.srgan.recipes import PAPER_LENGTH, PAPER_PRETRAINING, RECIPES
from pl_gans.tasks import Upscaler
from pl_gans.tasks.mapping import Tiling
from pl_gans.transforms import ImageSize, standardize, to_rgb


class SRGANModule(GANModule):
    """SRGAN (Ledig et al., CVPR 2017), in the paper's recipe or the widely used compact one.

    Where two defaults are given, they are those of the two recipes, in that order. Departure from
    the paper: x3 is one pixel shuffle by 3.

    Args:
        image_size: The side, or (height, width), of the large training crops; at least 32.
        channels: The images' channels: 1 (grey) or 3 (RGB).
        scale: How many times it enlarges: 2, 3, 4 or 8.
        width: The base channel count of both networks.
        recipe: "compact" also has a tanh output, a pooling discriminator, an adversarial loss that
            is linear in its sigmoid, and takes its losses on [0, 1] and after VGG's last pooling.
        blocks: The generator's residual blocks: 16 or 5.
        bicubic_skip: Add the bicubic enlargement to the output. Neither recipe does, but short runs
            get much further with it.
        pretraining_steps: Steps on the pixel loss alone, before the GAN begins: five sixths of the
            run, as in the paper, or 0.
        pixel_weight: The weight of the pixels' mean squared error after pretraining: 0 or 1.
        feature_weight: The weight of the VGG features' mean squared error. At 0, none is loaded.
        adversarial_weight: The weight of the generator's adversarial term.
        variation_weight: The weight of total variation: 0 or 2e-8.
        backbone: The VGG, which is downloaded: "vgg19" or "vgg16".
        backbone_weights: A local file of the backbone's weights, in place of the download.
        normalize_features: Give the VGG standardised images, and not [0, 1]: yes or no.
        lpips: Log `val/lpips`, which then picks the best checkpoint in place of `val/psnr`. It
            downloads VGG16.
        lpips_weights: A local safetensors file of VGG16 for LPIPS, in place of the download.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe, by optimizer: "generator" and "discriminator". It is
            Adam at 1e-4, and 1e-5 for the run's last twelfth (or from 100,000 steps after given
            `pretraining_steps`); or Adam at 1e-3.
        generator: Your own generator, from small images to large ones, both in [-1, 1].
        discriminator: Your own discriminator, from large images to logits of any shape.
    """

    family = "srgan"
    batch_keys = ("low", "high")
    upscale = delegated(Upscaler.upscale)

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 96,
        channels: Fixed[int] = 3,
        scale: Fixed[int] = 4,
        width: Fixed[int] = 64,
        recipe: Fixed[Literal["paper", "compact"]] = "paper",
        blocks: Fixed[int | None] = None,
        bicubic_skip: Fixed[bool] = False,
        pretraining_steps: int | None = None,
        pixel_weight: float | None = None,
        feature_weight: float = 0.006,
        adversarial_weight: float = 0.001,
        variation_weight: float | None = None,
        backbone: Literal["vgg19", "vgg16"] | None = None,
        backbone_weights: str | None = None,
        normalize_features: bool | None = None,
        lpips: bool = True,
        lpips_weights: str | None = None,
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
        require_choice("recipe", recipe, RECIPES)
        self.recipe, chosen = RECIPES[recipe], self.hparams
        chosen.update(
            {key: value for key, value in self.recipe.defaults.items() if chosen[key] is None}
        )
        low, high = upscaling_shapes(image_size, channels, scale)
        if min(high[1:]) < 16 * self.recipe.feature_pooling:  # The VGG halves four times.
            raise InputError(f"image_size must be a number of at least 33 here, not {image_size}.")
        require_choice("backbone", chosen["backbone"], ("vgg19", "vgg16"))
        require_size(width=width, blocks=blocks)
        require_at_least(
            0, **{key: chosen[key] for key in chosen if key.endswith(("_weight", "_steps"))}
        )
        self.pretraining_steps, self.scale = chosen["pretraining_steps"], scale
        self.pixel_weight, self.feature_weight = chosen["pixel_weight"], feature_weight
        self.variation_weight = chosen["variation_weight"]
        self.adversarial_weight = adversarial_weight
        self.normalize_features = chosen["normalize_features"]
        self.validation_metric = ("val/lpips", "min") if lpips else ("val/psnr", "max")
        if lpips:
            self.add_pretrained("lpips", partial(LPIPS, lpips_weights), scores=True)
        if feature_weight:
            self.add_pretrained("vgg", partial(VGGFeatures, chosen["backbone"], backbone_weights))

        tiling, head_size = None, high[1:] if self.recipe.dense_head else None
        if discriminator is not None:
            own.check_discriminator(discriminator, [high])
        with self.initializing():
            if generator is None:
                layout = channels, width, chosen["blocks"], shuffle_factors(scale)
                generator = built = Generator(*layout, self.recipe.tanh, bicubic_skip)
                tiling = Tiling(1, built.reach, scale)
            else:
                own.check_generator(generator, [low], high)
            self.generator = generator
            self.discriminator = discriminator or Discriminator(channels, width, head_size)
        adam = self.recipe.adam(self.pretraining_steps)
        self.add_optimizer("discriminator", self.discriminator, **adam)
        self.add_optimizer("generator", self.generator, **adam)
        self.task = Upscaler(self.generator, low, scale, tiling)

    def stages(self) -> dict[str, int]:
        share = self.share_of_run(PAPER_PRETRAINING, PAPER_LENGTH)
        return {"the GAN": share if self.pretraining_steps is None else self.pretraining_steps}

    def train_batch(self, batch: Batch) -> None:
        real, fake = batch["high"], self.generator(batch["low"])
        loss, scale, outputs = (
            self.recipe.loss,
            self.recipe.error_scale,
            {"real": real, "fake": fake},
        )
        if self.global_step < self.stages()["the GAN"]:
            with self.updating("generator") as minimize:
                extra = self.extra_losses("generator", batch, outputs)
                minimize(pixel=scale * F.mse_loss(fake, real), **extra)
            return

        with self.updating("discriminator") as minimize:
            logits = self.discriminator(real), self.discriminator(fake.detach())
            extra = self.extra_losses("discriminator", batch, outputs | {"fake": fake.detach()})
            minimize(adversarial=loss.discriminator(*logits), **extra)
        self.track_logits(*logits)
        with self.updating("generator") as minimize:
            fooling = loss.generator(self.discriminator(fake))
            terms = {"adversarial": self.adversarial_weight * fooling}
            if self.pixel_weight:
                terms["pixel"] = self.pixel_weight * scale * F.mse_loss(fake, real)
            if self.feature_weight:
                error = F.mse_loss(self._features(fake), self._features(real))
                terms["feature"] = self.feature_weight * error
            if self.variation_weight:
                variation = fake.diff(dim=2).square().mean() + fake.diff(dim=3).square().mean()
                terms["variation"] = self.variation_weight * scale * 2 * variation
            minimize(**terms, **self.extra_losses("generator", batch, outputs))

    def _features(self, images: Tensor) -> Tensor:
        images = to_rgb(images)
        images = standardize(images) if self.normalize_features else (images + 1) / 2
        maps, side = self.pretrained["vgg"](images), self.recipe.feature_pooling
        return F.max_pool2d(maps, side) if side > 1 else maps

    def forward(self, images: Tensor) -> Tensor:
        """Floats in [-1, 1], enlarged differentiably in eval mode, and not clamped."""
        return self.task.network()(images)
