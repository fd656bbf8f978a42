"""FastGAN's training step."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed, FixedInRun
from pl_gans.core.weights import State
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.layers import TimmBackbone, batch_norm, sample_norm
from pl_gans.losses import LPIPS
from pl_gans.models.fastgan import networks, projected
from pl_gans.models.fastgan.games import DecoderGame, HingeGame
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.sampling import LazyPenalty, mean_logits
from pl_gans.tasks import Sampler
from pl_gans.transforms import AdaptiveAugment, DiffAugment, ImageSize, limited_size


class FastGANModule(GANModule):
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
    """

    family = "fastgan"
    sample = delegated(Sampler.sample)
    sample_batches = delegated(Sampler.sample_batches)
    latents = delegated(Sampler.latents)
    interpolate = delegated(Sampler.interpolate)
    project = delegated(Sampler.project)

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
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        self.own_networks = own.names_given(generator=generator, discriminator=discriminator)
        size = limited_size(image_size)
        if generator is None or not (discriminator or backbone):
            networks.check_size(size)
        require_choice("channels", channels, (1, 3, 4))
        require_choice("reconstruction", reconstruction, ("mse", "lpips"))
        require_size(width=width, latent_size=latent_size, side=backbone_size)
        require_at_least(1, critic_steps=critic_steps)
        require_at_least(32, backbone_size=backbone_size)
        if backbone and (penalty or discriminator):
            raise InputError("penalty and discriminator do not apply with a backbone.")
        if (backbone or discriminator) and (freeze_discriminator or reconstruction != "mse"):
            raise InputError(
                "freeze_discriminator and reconstruction do not apply with a backbone, or with "
                "your own discriminator."
            )
        if not backbone and (backbone_weights or backbone_size):
            raise InputError("backbone_weights and backbone_size need the name of a `backbone`.")
        shape = self.image_shape = channels, *size
        self.latent_size, self.critic_steps = latent_size, critic_steps
        self.penalty = LazyPenalty(penalty, penalty_weight, penalty_every)
        self.augment = AdaptiveAugment() if augment == "ada" else DiffAugment(augment or ())
        self._frozen_untrained = False

        as_maps = generator is not None and own.takes_maps(generator, latent_size, shape)
        tanh = min(size) == 1024 if output_tanh is None else output_tanh
        self.game: DecoderGame | HingeGame
        self.discriminator: Any
        with self.initializing():
            self.generator = generator or networks.Generator(
                size, channels, width, latent_size, tanh
            )
            if backbone:
                self._build_projected(backbone, backbone_weights, backbone_size, width)
                self.game = HingeGame(self, self.projection)
            elif discriminator is not None:
                own.check_discriminator(discriminator, [shape], penalized=bool(penalty))
                self.discriminator, self.game = discriminator, HingeGame(self, None)
            else:
                norm = sample_norm if penalty else batch_norm
                self.discriminator = networks.Discriminator(size, channels, width, norm)
                self.game = DecoderGame(self, size, lpips=reconstruction == "lpips")
                self._freeze_stages(freeze_discriminator)
        if generator is None and isinstance(self.game, HingeGame):
            self.generator.get_submodule("small_head").requires_grad_(False)
        if reconstruction == "lpips":
            self.add_pretrained("lpips", partial(LPIPS, lpips_weights))
        self.averaged_generator = self.add_average(self.generator, average_decay)
        betas = (0, 0.99) if backbone else (0.5, 0.999)
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=betas)
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=betas)
        self.task = Sampler(self.averaged_generator, latent_size, shape, as_maps)

    def _build_projected(
        self, name: str, weights: str | None, side: int | None, width: int
    ) -> None:
        size = projected.backbone_input(self.image_shape[1:], side)
        stages = projected.choose_stages(name, size)
        self.projection = projected.Projection(list(stages.values()), width)
        self.discriminator = projected.Discriminator(self.projection.shapes, width)
        build = partial(TimmBackbone, name, size, list(stages), weights)
        self.add_pretrained("backbone", build, scores=True)

    def train_batch(self, batch: Batch) -> None:
        real = self.augment(batch["image"])
        real_logits = self.game.play(batch, real, generator_turn=self.every(self.critic_steps))
        if isinstance(self.augment, AdaptiveAugment):
            sign = real_logits.detach().float().nan_to_num().sign().mean()
            images = len(real) * self.trainer.world_size
            self.augment.observe(self.trainer.strategy.reduce(sign), images)

    def finish_step(self) -> None:
        if isinstance(self.augment, AdaptiveAugment):
            if self.every(self.augment.INTERVAL):
                self.augment.adapt()
            self.track("augment/strength", self.augment.strength.clone())

    def score(self, images: Tensor) -> Tensor:
        """The discriminator's mean logit for each float image: N values."""
        return self.game.score(images)

    def forward(self, latents: Tensor) -> Tensor:
        """N x `latent_size` to floats near [-1, 1], differentiably and with constant noise."""
        return self.task(latents)

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        return {} if self.from_export else mean_logits(self.task, self.score, batch["image"])

    def _freeze_stages(self, count: int) -> None:
        stages = [self.discriminator.stem, *self.discriminator.stack.blocks]
        if not 0 <= count <= len(stages):
            raise InputError(f"freeze_discriminator must be from 0 to {len(stages)} at this size.")
        for stage in stages[:count]:
            stage.requires_grad_(False)
        self._frozen_untrained = count > 0
        self.discriminator.register_load_state_dict_post_hook(self._note_trained)

    def _note_trained(self, *_: Any) -> None:
        self._frozen_untrained = False

    def _check_frozen_stages(self) -> None:
        if self._frozen_untrained:
            raise InputError(
                "freeze_discriminator would freeze random weights: this discriminator was never "
                "trained, and an export holds none. Fine-tune from a checkpoint, or leave it at 0."
            )

    def load_networks(self, state: State, exported: bool) -> None:
        super().load_networks(state, exported)
        self._check_frozen_stages()

    def on_fit_start(self) -> None:
        self._check_frozen_stages()
        super().on_fit_start()
