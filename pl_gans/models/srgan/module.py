"""SRGAN's training step."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.errors import require_at_least, require_choice
from pl_gans.losses import AdversarialLoss, VGGFeatures, adversarial_loss
from pl_gans.models.shared.upscaling import UpscalingModule, shuffle_factors
from pl_gans.models.srgan.networks import Discriminator, Generator
from pl_gans.transforms import ImageSize, as_size, standardize, to_rgb

# What each option that is left at `None` means.
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {
        "blocks": 16,
        "pretraining_steps": 1_000_000,
        "pixel_weight": 0.0,
        "variation_weight": 0.0,
        "backbone": "vgg19",
        "normalize_features": True,
    },
    "compact": {
        "blocks": 5,
        "pretraining_steps": 0,
        "pixel_weight": 1.0,
        "variation_weight": 2e-8,
        "backbone": "vgg16",
        "normalize_features": False,
    },
}
# The compact recipe's game is linear in the probabilities; it is not cross-entropy.
LINEAR_LOSS = AdversarialLoss(
    lambda real, fake: 1 - real.float().sigmoid().mean() + fake.float().sigmoid().mean(),
    lambda fake: 1 - fake.float().sigmoid().mean(),
)


class SRGANModule(UpscalingModule):
    """SRGAN (Ledig et al., CVPR 2017), in the paper's recipe or the widely used compact one.

    Where two defaults are given, they are those of the two recipes, in that order. Departure from
    the paper: x3 is one pixel shuffle by 3.

    Args:
        image_size: The side, or (height, width), of the large training crops; at least 32.
        channels: 1 or 3.
        scale: 2, 3, 4 or 8.
        width: The base channel count of both networks.
        recipe: "compact" also has a tanh output, a pooling discriminator, an adversarial loss that
            is linear in its sigmoid, and takes its losses on [0, 1] and after VGG's last pooling.
        blocks: Residual blocks: 16 or 5.
        bicubic_skip: Add the bicubic enlargement to the output. Neither recipe does, but short runs
            get much further with it.
        pretraining_steps: Steps on the pixel loss alone, before the rest begins: 1,000,000 or 0.
        pixel_weight: The weight of the pixels' mean squared error after those: 0 or 1.
        feature_weight: That of the VGG features' mean squared error. At 0, no VGG is loaded for it.
        adversarial_weight: That of the generator's adversarial term.
        variation_weight: That of total variation: 0 or 2e-8.
        backbone: The VGG, which is downloaded: "vgg19" or "vgg16".
        backbone_weights: A safetensors file to use in place of that download.
        normalize_features: Give the VGG standardised images, and not [0, 1]: yes or no.
        lpips: Log `val/lpips`, which then picks the best checkpoint in place of `val/psnr`. It
            downloads VGG16.
        lpips_weights: A safetensors file of VGG16 to use in place of that download.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe, by optimizer: "generator" and "discriminator". It is
            Adam at 1e-4, and 1e-5 from 100,000 steps after pretraining; or Adam at 1e-3.
    """

    family = "srgan"
    structure = ("image_size", "channels", "scale", "width", "recipe", "blocks", "bicubic_skip")

    def __init__(
        self,
        image_size: ImageSize = 96,
        channels: int = 3,
        scale: int = 4,
        width: int = 64,
        recipe: Literal["paper", "compact"] = "paper",
        blocks: int | None = None,
        bicubic_skip: bool = False,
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
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_choice("recipe", recipe, RECIPES)
        chosen = self.hparams
        chosen.update({key: value for key, value in RECIPES[recipe].items() if chosen[key] is None})
        # Its VGG halves five times, and crops are cut to a multiple of the scale.
        require_at_least(
            33 if recipe == "compact" and scale == 3 else 32, image_size=min(as_size(image_size))
        )
        self.configure(
            image_size, channels, scale, chosen["pretraining_steps"], lpips, lpips_weights
        )
        require_choice("backbone", chosen["backbone"], ("vgg19", "vgg16"))
        require_at_least(1, width=width, blocks=blocks)
        require_at_least(0, **{key: chosen[key] for key in chosen if key.endswith("_weight")})
        self.compact = recipe == "compact"
        self.pixel_weight = chosen["pixel_weight"]
        self.variation_weight = chosen["variation_weight"]
        self.feature_weight, self.adversarial_weight = feature_weight, adversarial_weight
        self.backbone, self.backbone_weights = chosen["backbone"], backbone_weights
        self.normalize_features = chosen["normalize_features"]
        self.validation_metric = ("val/lpips", "min") if lpips else ("val/psnr", "max")

        size, factors = self.image_shapes["high"][1:], shuffle_factors(scale)
        with self.initializing():
            generator = Generator(
                channels, width, chosen["blocks"], factors, self.compact, bicubic_skip
            )
            self.generator, self.margin = generator, generator.reach
            self.discriminator = Discriminator(channels, width, None if self.compact else size)
        schedule = {"kind": "steps", "milestones": [self.pretraining_steps + 100_000]}
        adam = {"lr": 1e-3} if self.compact else {"lr": 1e-4, "schedule": schedule}
        self.add_optimizer("discriminator", self.discriminator, **adam)
        self.add_optimizer("generator", self.generator, **adam)

    def train_batch(self, batch: Batch) -> None:
        real, fake = batch["high"], self.generator(batch["low"])
        # Squared differences on [0, 1] are a quarter of those on [-1, 1].
        unit = 0.25 if self.compact else 1
        if self.global_step < self.pretraining_steps:
            with self.updating("generator") as minimize:
                minimize(pixel=unit * F.mse_loss(fake, real))
            return

        loss = LINEAR_LOSS if self.compact else adversarial_loss("non-saturating")
        with self.updating("discriminator") as minimize:
            logits = self.discriminator(real), self.discriminator(fake.detach())
            minimize(adversarial=loss.discriminator(*logits))
        with self.updating("generator") as minimize:
            terms = {
                "adversarial": self.adversarial_weight * loss.generator(self.discriminator(fake))
            }
            if self.pixel_weight:
                terms["pixel"] = self.pixel_weight * unit * F.mse_loss(fake, real)
            if self.feature_weight:
                error = F.mse_loss(self._features(fake), self._features(real))
                terms["feature"] = self.feature_weight * error
            if self.variation_weight:
                variation = fake.diff(dim=2).square().mean() + fake.diff(dim=3).square().mean()
                terms["variation"] = self.variation_weight * unit * 2 * variation
            minimize(**terms)

    def _features(self, images: Tensor) -> Tensor:
        images = to_rgb(images)
        images = standardize(images) if self.normalize_features else (images + 1) / 2
        maps = self.pretrained["vgg"](images)
        return F.max_pool2d(maps, 2) if self.compact else maps

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.feature_weight:
            self.pretrained["vgg"] = VGGFeatures(self.backbone, self.backbone_weights)

    def inference_networks(self) -> list[str]:
        return ["generator"]
