"""StyleGAN2's training step."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.core.weights import State
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.losses import non_saturating_discriminator, non_saturating_generator, r1_penalty
from pl_gans.models.shared.sampling import FrozenStages, SamplerModule
from pl_gans.models.stylegan2.networks import SIDES, Discriminator, Generator, widths_up_to
from pl_gans.models.stylegan2.path_length import PathLength
from pl_gans.models.stylegan2.task import StyleSampler
from pl_gans.tasks import Sampler
from pl_gans.transforms import AdaptiveAugment, DiffAugment, ImageSize, limited_size

HORIZON, FINE_TUNING_HORIZON = 500_000, 100_000


class StyleGAN2Module(SamplerModule):
    """StyleGAN2 (Karras et al., CVPR 2020) with ADA (NeurIPS 2020), in plain PyTorch.

    The defaults are ADA's "auto" configuration. Departures from the papers: one batch of fakes
    serves both updates; the lazy penalties join their network's update, and take no steps of
    their own; and the mean style is estimated from the averaged weights, for each class.

    Args:
        image_size: The side of the square images: a power of two from 8 to 2048.
        channels: The images' channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        width: The channel count of a 256 px map, which doubles with each halving. `None` is 64,
            or 128 for images of 512 px and more.
        max_width: The most channels that any map has.
        latent_size: The length of a latent vector z, and of a style w.
        mapping_layers: The depth of the mapping network. The first paper has 8.
        conditional: Learn the classes of a `LabelledImageDataModule`, and draw them on request.
            Your own networks then take N x classes one-hot labels as their second argument.
        clamp: A limit on the convolutions' results. Set it to 256 to train in float16.
        augment: "ada" for adaptive discriminator augmentation, a list of DiffAugment operations
            ("color", "translation", "cutout"), or an empty list for none.
        augment_target: The mean sign of the real logits that ADA steers towards.
        augment_horizon: How many images ADA needs to go from no augmentation to full strength.
            `None` is 500,000, or 100,000 in a run that starts from saved weights.
        r1_gamma: The R1 penalty's gamma. `None` is 0.0002 x side^2 / the batch size of all devices.
        r1_every: Apply R1 in one of this many steps, with that many times the weight.
        path_length_weight: The weight of the path length penalty.
        path_length_every: Apply it in one of this many steps, with that many times the weight.
        mixing: The share of batches with style mixing.
        group_size: The most images in a group of the minibatch standard deviation.
        discriminator_skips: Give the discriminator's blocks their residual connections.
        freeze_discriminator: FreezeD, for fine-tuning: how many of the discriminator's first
            blocks stay as they are, together with its input layer.
        export_discriminator: Put the discriminator into exports too, so that fine-tuning an
            export starts from both networks.
        average_decay: The decay of the exponential moving average (EMA) of the generator. The
            default is a half-life of about 312 steps.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, betas (0, 0.99), lr 0.0025, or 0.002 from
            1024 px), by optimizer: "generator" and "discriminator".
        generator: Your own generator, from N x `latent_size` or N x `latent_size` x 1 x 1 to
            images in [-1, 1]. It has no styles, so it trains without mixing and path length.
        discriminator: Your own discriminator, from images to logits of any shape.
    """

    family = "stylegan2"
    project = delegated(StyleSampler.project)

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 256,
        channels: Fixed[int] = 3,
        width: Fixed[int | None] = None,
        max_width: Fixed[int] = 512,
        latent_size: Fixed[int] = 512,
        mapping_layers: Fixed[int] = 2,
        conditional: Fixed[bool] = False,
        clamp: Exported[float | None] = None,
        augment: Literal["ada"] | Sequence[str] = "ada",
        augment_target: float = 0.6,
        augment_horizon: int | None = None,
        r1_gamma: float | None = None,
        r1_every: int = 16,
        path_length_weight: float = 2.0,
        path_length_every: int = 4,
        mixing: float = 0.9,
        group_size: Exported[int] = 4,
        discriminator_skips: Exported[bool] = True,
        freeze_discriminator: int = 0,
        export_discriminator: Exported[bool] = False,
        average_decay: float = 0.9978,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        generator: nn.Module | None = None,
        discriminator: nn.Module | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        size = limited_size(image_size)
        if (generator is None or discriminator is None) and size not in zip(SIDES, SIDES):
            raise InputError(
                f"StyleGAN2 cannot draw {size[0]}x{size[1]} images. They must be square, with a "
                f"side of {', '.join(map(str, SIDES))}."
            )
        require_choice("channels", channels, (1, 3, 4))
        require_size(width=width, max_width=max_width, latent_size=latent_size)
        require_choice("mapping_layers", mapping_layers, range(1, 17))
        require_at_least(0, r1_gamma=r1_gamma, path_length_weight=path_length_weight)
        require_at_least(1, r1_every=r1_every, path_length_every=path_length_every)
        require_at_least(1, clamp=clamp, group_size=group_size, augment_horizon=augment_horizon)
        for name, share in {"mixing": mixing, "augment_target": augment_target}.items():
            if not 0 <= share <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {share!r}.")
        if discriminator is not None and freeze_discriminator:
            raise InputError("freeze_discriminator does not apply to your own discriminator.")
        self.widths = widths_up_to(size[0], width or (64 if size[0] < 512 else 128), max_width)
        self.mapping_layers, self.clamp, self.group_size = mapping_layers, clamp, group_size
        self.r1_gamma, self.r1_every, self.mixing = r1_gamma, r1_every, mixing
        self.path_length_weight, self.path_length_every = path_length_weight, path_length_every
        self.discriminator_skips, self.average_decay = discriminator_skips, average_decay
        self.freeze_discriminator = freeze_discriminator
        self.export_discriminator, self.augment_horizon = export_discriminator, augment_horizon
        self.augment = (
            AdaptiveAugment(augment_target, augment_horizon or HORIZON)
            if augment == "ada"
            else DiffAugment(augment or ())
        )
        self.path_length = PathLength()
        self.declare((channels, *size), latent_size, conditional, generator, discriminator)

    def build(
        self, classes: int, generator: nn.Module | None, discriminator: nn.Module | None
    ) -> None:
        channels, side, _ = self.image_shape
        as_maps = self.check_own_networks(classes, penalized=self.r1_gamma != 0)
        self.generator = generator or Generator(
            self.widths, channels, self.latent_size, self.mapping_layers, classes, self.clamp
        )
        if discriminator is None:
            discriminator = Discriminator(
                self.widths,
                channels,
                classes,
                self.clamp,
                self.group_size,
                self.discriminator_skips,
            )
            first, *later = discriminator.blocks
            stages = [nn.ModuleList([discriminator.from_image, first]), *later]
            self.frozen_stages = FrozenStages(discriminator, stages, self.freeze_discriminator)
        self.discriminator = discriminator
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        adam = {"lr": 0.0025 if side < 1024 else 0.002, "betas": (0, 0.99)}
        self.add_optimizer("discriminator", self.discriminator, **adam)
        self.add_optimizer("generator", self.generator, **adam)
        self.task = (StyleSampler if isinstance(self.generator, Generator) else Sampler)(
            self.averaged_generator, self.latent_size, self.image_shape, as_maps, self.classes
        )

    def train_batch(self, batch: Batch) -> None:
        real, labels = batch["image"], self.labels_of(batch)
        mixing = {"mixing": self.mixing} if isinstance(self.generator, Generator) else {}
        drawn = self.generator(self.task.random_latents(len(real)), *labels, **mixing)
        fake = self.augment(drawn)

        with self.updating("discriminator") as minimize:
            # Two passes, so that no group of the minibatch standard deviation holds both kinds.
            real_logits = self.discriminator(self.augment(real), *labels)
            fake_logits = self.discriminator(fake.detach(), *labels)
            minimize(
                adversarial=non_saturating_discriminator(real_logits, fake_logits),
                **self.extra_losses("discriminator", batch, {"real": real, "fake": drawn.detach()}),
            )
            minimize(**self._r1(real, labels))
        self.track_logits(real_logits, fake_logits)
        self.steer_augmentation(real_logits)

        with self.updating("generator") as minimize:
            minimize(
                adversarial=non_saturating_generator(self.discriminator(fake, *labels)),
                **self.extra_losses("generator", batch, {"real": real, "fake": drawn}),
            )
            minimize(**self._path_length(len(real), labels))

    def _r1(self, real: Tensor, labels: list[Tensor]) -> dict[str, Tensor]:
        """The term, if it is due. The gradient is taken at the images before augmentation."""
        gamma = self.r1_gamma
        if gamma is None:
            gamma = 0.0002 * real.shape[2:].numel() / (self.batch_size * self.trainer.world_size)
        if not (gamma and self.every(self.r1_every)):
            return {}
        penalty = r1_penalty(lambda images: self.score(self.augment(images), *labels), real)
        return {"r1": self.r1_every * gamma / 2 * penalty}

    def _path_length(self, count: int, labels: list[Tensor]) -> dict[str, Tensor]:
        """The term, if it is due, from half a batch of new latents."""
        due = self.path_length_weight and self.every(self.path_length_every)
        if not (due and isinstance(self.generator, Generator)):
            return {}
        latents = self.task.random_latents(half := max(1, count // 2))
        styles = self.generator.styles(latents, labels[0][:half] if labels else None, self.mixing)
        penalty = self.path_length(self.generator.synthesis, styles)
        return {"path_length": self.path_length_every * self.path_length_weight * penalty}

    def score(self, images: Tensor, *labels: Tensor) -> Tensor:
        return self.discriminator(images, *labels).reshape(len(images), -1).mean(1)

    def refresh_averages(self) -> None:
        stale = any(ema.stale for ema in self.optimizer_set.emas)
        super().refresh_averages()
        if stale and isinstance(self.task, StyleSampler):
            self.task.estimate_mean_styles()

    def inference_networks(self) -> list[str]:
        return super().inference_networks() + (
            ["discriminator"] if self.export_discriminator else []
        )

    def rank_state(self) -> dict[str, Tensor]:
        return super().rank_state() | {"path_length": self.path_length.mean}

    def _set_horizon(self, default: int) -> None:
        if isinstance(self.augment, AdaptiveAugment):
            self.augment.horizon = self.augment_horizon or default

    def load_networks(self, state: State, exported: bool) -> None:
        super().load_networks(state, exported)
        # A trained discriminator overfits a new, small set sooner than a new one would.
        self._set_horizon(FINE_TUNING_HORIZON)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if isinstance(self.augment, AdaptiveAugment):
            checkpoint["augment_horizon"] = self.augment.horizon

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._set_horizon(checkpoint.get("augment_horizon", HORIZON))
