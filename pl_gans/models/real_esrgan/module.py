"""Real-ESRGAN's two stages of training."""

from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.losses import LPIPS, VGGFeatures, non_saturating_generator
from pl_gans.models.real_esrgan.networks import CompactGenerator, RRDBGenerator, UNetDiscriminator
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.sizes import shuffle_factors, upscaling_shapes
from pl_gans.tasks import Upscaler
from pl_gans.tasks.mapping import Tiling
from pl_gans.transforms import ImageSize, standardize, to_float, to_rgb

PAPER_PRETRAINING, PAPER_LENGTH = 1_000_000, 1_400_000
SCALES = (1, 2, 3, 4, 8)
# The weights of the VGG's five stages in the perceptual loss.
STAGE_WEIGHTS = (0.1, 0.1, 1.0, 1.0, 1.0)
# An RRDBNet reaches hundreds of pixels, too far for exact tiles. Little comes from beyond this.
RRDB_MARGIN = 32
# The compact generator has no wide map at the output's size, so its tiles can be large.
COMPACT_TILE = 512


class RealESRGANModule(GANModule):
    """Real-ESRGAN (Wang et al., ICCV Workshops 2021): upscaling that also repairs real photos.

    `SuperResolutionDataModule` gives it the second-order degradation unless told otherwise. One fit
    runs both stages, so the second goes on with the first one's live weights and Adam moments.

    Args:
        image_size: The side, or (height, width), of the large training crops; at least 32.
        channels: The images' channels: 1 (grey) or 3 (RGB).
        scale: How many times it enlarges: 1, 2, 3, 4 or 8.
        width: The generator's channel count.
        architecture: The generator: the authors' "compact" one, or the paper's "rrdb", which has 14
            times the parameters.
        blocks: The compact generator's inner convolutions (32), or the number of RRDBs (23).
        growth: The channels that each layer of an RRDB's dense blocks adds.
        unshuffle: The "rrdb" generator first folds squares of this side into channels: 1, 2 or 4.
            By default it is 2 at `scale` 2, 4 at `scale` 1, and otherwise 1.
        discriminator_width: The U-Net discriminator's base channel count; by default `width`.
        pretraining_steps: Steps on the pixel loss alone, before the GAN begins. By default they
            are five sevenths of the run, as in the paper. An imported model has 0.
        pixel_weight: The weight of the pixels' mean absolute error on [0, 1], after pretraining.
        feature_weight: The weight of the VGG features' mean absolute error. At 0, none is loaded.
        adversarial_weight: The weight of the generator's adversarial term.
        average_decay: The decay of the generator's EMA, which `upscale` and exports use.
        backbone: The VGG, which is downloaded: "vgg19" or "vgg16".
        backbone_weights: A local file of the backbone's weights, in place of the download.
        lpips: Log `val/lpips`, which then picks the best checkpoint in place of `val/psnr`. It
            downloads VGG16.
        lpips_weights: A local safetensors file of VGG16 for LPIPS, in place of the download.
        export_discriminator: Exports also hold the discriminator, for fine-tuning to go on with.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe, by optimizer: "generator" and "discriminator". It is
            Adam with betas (0.9, 0.99), at 2e-4 in pretraining and 1e-4 after it.
        generator: Your own generator, from small images to large ones, both in [-1, 1].
        discriminator: Your own discriminator, from large images to logits of any shape.
    """

    family = "real-esrgan"
    batch_keys = ("low", "high")
    upscale = delegated(Upscaler.upscale)

    def __init__(
        self,
        image_size: Exported[ImageSize] = 256,
        channels: Fixed[int] = 3,
        scale: Fixed[int] = 4,
        width: Fixed[int] = 64,
        architecture: Fixed[Literal["compact", "rrdb"]] = "compact",
        blocks: Fixed[int | None] = None,
        growth: Fixed[int] = 32,
        unshuffle: Fixed[int | None] = None,
        discriminator_width: Exported[int | None] = None,
        pretraining_steps: Exported[int | None] = None,
        pixel_weight: float = 1.0,
        feature_weight: float = 1.0,
        adversarial_weight: float = 0.1,
        average_decay: float = 0.999,
        backbone: Literal["vgg19", "vgg16"] = "vgg19",
        backbone_weights: str | None = None,
        lpips: bool = True,
        lpips_weights: str | None = None,
        export_discriminator: Exported[bool] = False,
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
        low, high = upscaling_shapes(image_size, channels, scale, SCALES)
        require_choice("architecture", architecture, ("compact", "rrdb"))
        allowed = (None, 1, 2, 4) if architecture == "rrdb" and scale != 3 else (None, 1)
        require_choice(f"With {architecture!r} at scale {scale}, unshuffle", unshuffle, allowed)
        require_choice("backbone", backbone, ("vgg19", "vgg16"))
        require_size(width=width, blocks=blocks)
        require_size(growth_width=growth, discriminator_width=discriminator_width)
        require_at_least(0, pretraining_steps=pretraining_steps, pixel_weight=pixel_weight)
        require_at_least(0, feature_weight=feature_weight, adversarial_weight=adversarial_weight)
        self.scale, self.pretraining_steps = scale, pretraining_steps
        self.pixel_weight, self.feature_weight = pixel_weight, feature_weight
        self.adversarial_weight = adversarial_weight
        self.export_discriminator = export_discriminator
        self.validation_metric = ("val/lpips", "min") if lpips else ("val/psnr", "max")
        if lpips:
            self.add_pretrained("lpips", partial(LPIPS, lpips_weights), scores=True)
        if feature_weight:
            self.add_pretrained("vgg", partial(VGGFeatures, backbone, backbone_weights))

        tiling, tile = None, None
        if discriminator is not None:
            own.check_discriminator(discriminator, [high])
        with self.initializing():
            if generator is not None:
                own.check_generator(generator, [low], high)
            elif architecture == "compact":
                generator = built = CompactGenerator(channels, width, blocks or 32, scale)
                tiling, tile = Tiling(1, built.reach, scale), COMPACT_TILE
            else:
                fold = unshuffle or {1: 4, 2: 2}.get(scale, 1)
                if low[1] % fold or low[2] % fold:
                    raise InputError(f"image_size must be a multiple of {fold * scale} here.")
                factors = shuffle_factors(scale * fold)
                generator = RRDBGenerator(channels, width, blocks or 23, growth, fold, factors)
                tiling = Tiling(fold, RRDB_MARGIN * fold, scale)
            self.generator = generator
            self.discriminator = discriminator or UNetDiscriminator(
                channels, discriminator_width or width
            )
        self.averaged_generator = self.add_average(self.generator, average_decay)
        self.add_optimizer("generator", self.generator, **_adam(pretraining_steps))
        self.add_optimizer("discriminator", self.discriminator, **_adam(0))
        self.task = Upscaler(self.averaged_generator, low, scale, tiling, tile, "second-order")

    def stages(self) -> dict[str, int]:
        share = self.share_of_run(PAPER_PRETRAINING, PAPER_LENGTH)
        return {"the GAN": share if self.pretraining_steps is None else self.pretraining_steps}

    def train_batch(self, batch: Batch) -> None:
        target: Tensor = batch["high"]
        fake = self.generator(batch["low"])
        pixel = F.l1_loss(fake, target) / 2  # The published weights are for images in [0, 1].
        with self.updating("generator") as minimize:
            extra = self.extra_losses("generator", batch, {"real": target, "fake": fake})
            if self.global_step < self.stages()["the GAN"]:
                minimize(pixel=pixel, **extra)
                return
            terms = {"pixel": self.pixel_weight * pixel}
            if self.feature_weight:
                terms["feature"] = self.feature_weight * self._feature_error(fake, target)
            fooling = non_saturating_generator(self.discriminator(fake))
            minimize(**terms, adversarial=self.adversarial_weight * fooling, **extra)

        # The generator aims at the sharpened photo, but is judged against the real one.
        real, fake = to_float(batch.get("unsharpened", target)).to(target.dtype), fake.detach()
        with self.updating("discriminator") as minimize:
            # A backward pass for each, so that one of the U-Net's large graphs is held at a time.
            real_logits = self.discriminator(real)
            minimize(real=F.softplus(-real_logits.float()).mean())
            fake_logits = self.discriminator(fake)
            extra = self.extra_losses("discriminator", batch, {"real": real, "fake": fake})
            minimize(fake=F.softplus(fake_logits.float()).mean(), **extra)
        self.track_logits(real_logits, fake_logits)

    def _feature_error(self, fake: Tensor, target: Tensor) -> Tensor:
        vgg = self.pretrained["vgg"]
        maps = (vgg.stage_ends(standardize(to_rgb(images))) for images in (fake, target))
        errors = [weight * F.l1_loss(*pair) for weight, *pair in zip(STAGE_WEIGHTS, *maps)]
        return torch.stack(errors).sum()

    def forward(self, images: Tensor) -> Tensor:
        """Floats in [-1, 1], enlarged differentiably by the EMA generator, and not clamped."""
        return self.task.network()(images)

    def inference_networks(self) -> list[str]:
        extras = ["discriminator"] if self.export_discriminator else []
        return [*super().inference_networks(), *extras]


def _adam(pretraining_steps: int | None) -> dict[str, Any]:
    if pretraining_steps == 0:
        return {"lr": 1e-4, "betas": (0.9, 0.99)}
    halving = {
        "kind": "steps",
        "milestones": [pretraining_steps or PAPER_PRETRAINING],
        "factor": 0.5,
        "length": None if pretraining_steps else PAPER_LENGTH,
    }
    return {"lr": 2e-4, "betas": (0.9, 0.99), "schedule": halving}
