"""FastGAN's training step."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.options import Fixed, FixedInRun
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.layers import TimmBackbone, batch_norm, sample_norm
from pl_gans.losses import LPIPS
from pl_gans.models.fastgan import networks, projected
from pl_gans.models.fastgan.games import DecoderGame, HingeGame
from pl_gans.models.shared.conditioning import EmbeddingGenerator
from pl_gans.models.shared.sampling import FrozenStages, LazyPenalty, SamplerModule
from pl_gans.tasks import Sampler
from pl_gans.transforms import AdaptiveAugment, DiffAugment, ImageSize, limited_size


class FastGANModule(SamplerModule):
    """FastGAN (Liu et al., ICLR 2021): images from as few as a hundred examples.

    Departures from the paper: the decoders' loss is mean squared error by default, which needs no
    download; the average has a warm-up; and samples come from eval mode, with batch statistics
    estimated for the averaged weights.

    Args:
        image_size: The side, or (height, width). The shorter side is a power of two from 32 to
            1024, and the longer one a multiple of a quarter of it.
        channels: The images' channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        width: The base channel count of both networks.
        latent_size: The length of a latent vector.
        output_tanh: Bound the generator's output. `None` does so only at 1024 px, as published.
        reconstruction: The decoders' loss. "lpips" is the paper's, and downloads VGG16.
        lpips_weights: A local safetensors file of VGG16 for LPIPS, in place of the download.
        augment: DiffAugment operations ("color", "translation", "cutout"), or "ada" for adaptive
            discriminator augmentation.
        critic_steps: The generator is updated in one of this many steps.
        penalty: A gradient penalty. With one, the discriminator normalises per sample, because
            batch norm would couple the penalty's samples.
        penalty_weight: The weight of the gradient penalty.
        penalty_every: Apply the penalty in one of this many steps, with that many times the weight.
        average_decay: The decay of the exponential moving average (EMA) of the generator.
        freeze_discriminator: FreezeD, for fine-tuning a checkpoint: how many of the
            discriminator's first stages stay as they are.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999)), by optimizer:
            "generator" and "discriminator". With a `backbone`, the betas are (0, 0.99).
        backbone: A timm model, which is downloaded and frozen. With one, the discriminator is the
            projected one (Sauer et al., NeurIPS 2021), which judges that model's features.
        backbone_weights: A local file of the backbone's weights, in place of the download.
        backbone_size: The shorter side at which the backbone sees images. `None` enlarges them by
            half, but not beyond 224; the paper enlarges all smaller ones to 224.
        generator: Your own generator, from N x `latent_size` or N x `latent_size` x 1 x 1 to
            images in [-1, 1].
        discriminator: Your own discriminator, from images to logits of any shape. It trains on a
            plain hinge loss, with no decoders.
        conditional: Learn the classes of a `LabelledImageDataModule`, and draw them on request.
            Your own networks then take N x classes one-hot labels as their second argument.
        head_width: With a `backbone`: the channels of heads that each learn a projection of one of
            its maps. `None` is the paper's discriminator, behind a frozen random projection.
        patch_weight: With a `backbone`: the weight of the Chamfer distance between the generated
            and the real images' local features, which guides the generator from the first step.
    """

    family = "fastgan"

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 256,
        channels: Fixed[int] = 3,
        width: Fixed[int] = 64,
        latent_size: Fixed[int] = 256,
        output_tanh: Fixed[bool | None] = None,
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
        backbone: FixedInRun[str | None] = None,
        backbone_weights: str | None = None,
        backbone_size: FixedInRun[int | None] = None,
        generator: nn.Module | None = None,
        discriminator: nn.Module | None = None,
        conditional: Fixed[bool] = False,
        head_width: FixedInRun[int | None] = None,
        patch_weight: float = 0.0,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        size = limited_size(image_size)
        if generator is None or not (discriminator or backbone):
            networks.check_size(size)
        require_choice("channels", channels, (1, 3, 4))
        require_choice("reconstruction", reconstruction, ("mse", "lpips"))
        require_size(width=width, latent_size=latent_size, side=backbone_size)
        require_size(head_width=head_width)
        require_at_least(0, patch_weight=patch_weight)
        require_at_least(1, critic_steps=critic_steps)
        require_at_least(32, backbone_size=backbone_size)
        if backbone and (penalty or discriminator):
            raise InputError("penalty and discriminator do not apply with a backbone.")
        if (backbone or discriminator) and (freeze_discriminator or reconstruction != "mse"):
            raise InputError(
                "freeze_discriminator and reconstruction do not apply with a backbone, or with "
                "your own discriminator."
            )
        if not backbone and (backbone_weights or backbone_size or head_width or patch_weight):
            raise InputError(
                "backbone_weights, backbone_size, head_width and patch_weight need the name of a "
                "`backbone`. To train without one, use the preset fastgan."
            )
        self.width, self.critic_steps, self.average_decay = width, critic_steps, average_decay
        self.output_tanh = min(size) == 1024 if output_tanh is None else output_tanh
        self.reconstruction, self.freeze_discriminator = reconstruction, freeze_discriminator
        self.backbone, self.backbone_weights = backbone, backbone_weights
        self.backbone_size, self.head_width = backbone_size, head_width
        self.patch_weight = patch_weight
        self.penalty = LazyPenalty(penalty, penalty_weight, penalty_every)
        self.augment = AdaptiveAugment() if augment == "ada" else DiffAugment(augment or ())
        if reconstruction == "lpips":
            self.add_pretrained("lpips", partial(LPIPS, lpips_weights))
        self.declare((channels, *size), latent_size, conditional, generator, discriminator)

    def build(
        self, classes: int, generator: nn.Module | None, discriminator: nn.Module | None
    ) -> None:
        as_maps = self.check_own_networks(classes, penalized=bool(self.penalty.penalty))
        decoding = not self.backbone and discriminator is None
        self.generator = generator or self._built_in_generator(classes, with_small=decoding)
        self.game: DecoderGame | HingeGame
        self.discriminator: Any
        if self.backbone:
            self._build_projected(self.backbone, classes)
        elif decoding:
            self._build_decoding(classes)
        else:
            self.discriminator, self.game = discriminator, HingeGame(self, None)
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        betas = (0, 0.99) if self.backbone else (0.5, 0.999)
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=betas)
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=betas)
        self.task = Sampler(
            self.averaged_generator, self.latent_size, self.image_shape, as_maps, self.classes
        )

    def _built_in_generator(self, classes: int, with_small: bool) -> nn.Module:
        channels, size = self.image_shape[0], self.image_shape[1:]
        network = networks.Generator(size, channels, self.width, self.latent_size, self.output_tanh)
        network.small_head.requires_grad_(with_small)
        return EmbeddingGenerator(network, classes, self.latent_size) if classes else network

    def _build_decoding(self, classes: int) -> None:
        channels, size = self.image_shape[0], self.image_shape[1:]
        norm = sample_norm if self.penalty.penalty else batch_norm
        self.discriminator = networks.Discriminator(size, channels, self.width, norm, classes)
        self.game = DecoderGame(self, size, lpips=self.reconstruction == "lpips")
        stages = [self.discriminator.stem, *self.discriminator.stack.blocks]
        self.frozen_stages = FrozenStages(self.discriminator, stages, self.freeze_discriminator)

    def _build_projected(self, name: str, classes: int) -> None:
        size = projected.backbone_input(self.image_shape[1:], self.backbone_size)
        stages = projected.choose_stages(name, size)
        shapes = list(stages.values())
        if self.head_width:
            self.projection: nn.Module = nn.Identity()
            heads = [projected.projecting_head(shape, self.head_width) for shape in shapes]
        else:
            self.projection = mixing = projected.Projection(shapes, self.width)
            heads = [projected.widening_head(shape, self.width) for shape in mixing.shapes]
        self.discriminator = projected.Discriminator(heads, classes)
        self.game = HingeGame(self, self.projection)
        build = partial(TimmBackbone, name, size, list(stages), self.backbone_weights)
        self.add_pretrained("backbone", build, scores=True)

    def train_batch(self, batch: Batch) -> None:
        real = self.augment(batch["image"])
        real_logits = self.game.play(batch, real, generator_turn=self.every(self.critic_steps))
        self.steer_augmentation(real_logits)

    def score(self, images: Tensor, *labels: Tensor) -> Tensor:
        return self.game.score(images, *labels)
