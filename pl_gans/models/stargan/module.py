"""StarGAN's training step."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch, batch_length
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.losses import gradient_penalty, wasserstein_discriminator, wasserstein_generator
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.sizes import halvings, size_in_steps
from pl_gans.models.stargan.networks import Discriminator, Generator
from pl_gans.tasks import LabelTranslator
from pl_gans.tasks.labels import Labels
from pl_gans.tasks.mapping import Tiling
from pl_gans.transforms import ImageSize

ADAM: dict[str, Any] = {
    "lr": 1e-4,
    "betas": (0.5, 0.999),
    "schedule": {"kind": "linear", "start": 100_000, "end": 200_000, "length": 200_000},
}


class StarGANModule(GANModule):
    """StarGAN (Choi et al., CVPR 2018): one generator for many classes or attributes.

    The networks are built once the labels are known: from the DataModule or from saved weights.
    With your own DataLoader, call `learn(labels=[...], kind="classes")` or `kind="attributes"`.

    Departures from the paper: the rate falls at every step, not every thousandth; it trains on one
    data set; and results come from an average of the generator's weights, which `average_decay=0`
    turns off.

    Args:
        image_size: The side, or (height, width), in training: multiples of 4, from 16.
        channels: The images' channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        width: The base channel count of both networks.
        blocks: The generator's residual blocks.
        critic_steps: The generator is updated in one of this many steps.
        classification_weight: The weight of the labels' cross-entropy, for both networks.
        cycle_weight: The weight of the mean absolute error after translating back.
        penalty_weight: The weight of the WGAN-GP penalty.
        exclusive_groups: Attributes of which setting one clears the others. `None` is CelebA's
            hair colours.
        average_decay: The decay of the exponential moving average (EMA) of the generator.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 1e-4, betas (0.5, 0.999), falling to 0 over
            the run's second half), by optimizer: "generator" and "discriminator".
        generator: Your own generator, called with images in [-1, 1] and N x labels targets.
        discriminator: Your own discriminator, from images to a pair: critic scores of any shape,
            and N x labels logits.
    """

    family = "stargan"
    batch_keys = ("image", "label")
    translate = delegated(LabelTranslator.translate)

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 128,
        channels: Fixed[int] = 3,
        width: Fixed[int] = 64,
        blocks: Fixed[int] = 6,
        critic_steps: int = 5,
        classification_weight: float = 1.0,
        cycle_weight: float = 10.0,
        penalty_weight: float = 10.0,
        exclusive_groups: Exported[list[list[str]] | None] = None,
        average_decay: float = 0.999,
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
        self.size = size_in_steps(image_size, 4, 16, "StarGAN")
        require_choice("channels", channels, (1, 3, 4))
        require_size(width=width, blocks=blocks)
        require_at_least(1, critic_steps=critic_steps)
        require_at_least(0, classification_weight=classification_weight, cycle_weight=cycle_weight)
        require_at_least(0, penalty_weight=penalty_weight)
        self.image_shapes = {"image": (channels, *self.size)}
        self._own = generator, discriminator
        self.width, self.blocks, self.critic_steps = width, blocks, critic_steps
        self.classification_weight, self.cycle_weight = classification_weight, cycle_weight
        self.penalty_weight, self.exclusive_groups = penalty_weight, exclusive_groups
        self.average_decay = average_decay

    def build_networks(self, labels: list[str], kind: str) -> None:
        require_choice("kind", kind, ("classes", "attributes"))
        self._labels = Labels(labels, kind == "classes", self.exclusive_groups)
        (generator, discriminator), image = self._own, self.image_shapes["image"]
        if generator is not None:
            own.check_generator(generator, [image, (len(labels),)], image)
        if discriminator is not None:
            _check_discriminator(discriminator, image, len(labels))
        sizes, depth = (image[0], len(labels), self.width), min(6, halvings(self.size))
        self.generator = generator or Generator(*sizes, self.blocks)
        self.discriminator = discriminator or Discriminator(self.size, *sizes, depth)
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        self.add_optimizer("discriminator", self.discriminator, **ADAM)
        self.add_optimizer("generator", self.generator, **ADAM)
        tiling = None if generator else Tiling(4, 8 * self.blocks + 16)
        networks = self.averaged_generator, self.discriminator
        self.task = LabelTranslator(*networks, self._labels, image, tiling)

    def train_batch(self, batch: Batch) -> None:
        real, label = batch["image"], batch["label"]
        target = label[torch.randperm(len(label), device=self.device)]
        generator_turn = self.every(self.critic_steps)
        with torch.set_grad_enabled(generator_turn):
            fake = self.generator(real, target).to(real.dtype)

        with self.updating("discriminator") as minimize:
            real_scores, logits = self.discriminator(real)
            fake_scores, _ = self.discriminator(fake.detach())
            penalty = gradient_penalty(lambda blend: self.discriminator(blend)[0], real, fake)
            minimize(
                adversarial=wasserstein_discriminator(real_scores, fake_scores),
                classification=self.classification_weight * self._labels.loss(logits, label),
                penalty=self.penalty_weight * penalty,
                **self.extra_losses("discriminator", batch, {"real": real, "fake": fake.detach()}),
            )
        self.track_logits(real_scores, fake_scores)
        if generator_turn:
            with self.updating("generator") as minimize:
                fake_scores, logits = self.discriminator(fake)
                minimize(
                    adversarial=wasserstein_generator(fake_scores),
                    classification=self.classification_weight * self._labels.loss(logits, target),
                    cycle=self.cycle_weight * F.l1_loss(self.generator(fake, label), real),
                    **self.extra_losses(
                        "generator", batch, {"real": real, "fake": fake, "label": target}
                    ),
                )

    @property
    def labels(self) -> list[str]:
        """The names of the classes or attributes, in the order of a label vector."""
        return self.learned()["labels"]

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """Floats in [-1, 1] whose sides are multiples of 4, translated to N x labels targets."""
        self.refresh_averages()
        return self.averaged_generator(images, labels)

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        if batch_length(batch) < 2 * self.micro_batches:
            raise InputError(
                "StarGAN takes its target labels from the batch, so each batch or micro-batch "
                "needs at least 2 images."
            )

    def prepare_batch(self, batch: Batch) -> Batch:
        label = self._labels.rows(batch.get("label")).to(self.dtype)
        return super().prepare_batch(batch | {"label": label})


def _check_discriminator(network: nn.Module, image: tuple[int, int, int], labels: int) -> None:
    result = own.trial("discriminator", network, [image])
    if not (
        isinstance(result, tuple | list) and len(result) == 2 and result[1].shape == (2, labels)
    ):
        raise InputError(
            f"StarGAN's discriminator must return a pair: critic scores, and N x {labels} logits "
            "of the labels."
        )
    own.check_layers(network, penalized=True)
