"""StarGAN's training step."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.batches import Batch, as_batch, batch_length
from pl_gans.core.compiling import Compiled
from pl_gans.core.examples import Examples
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.layers import eval_view
from pl_gans.losses import gradient_penalty, wasserstein_discriminator, wasserstein_generator
from pl_gans.metrics import Comparison
from pl_gans.models.shared.family import Card, Graph
from pl_gans.models.shared.image_to_image import ImageToImageModule, Results, side_by_side
from pl_gans.models.shared.images import ImageSource, as_paths, halvings, size_in_steps
from pl_gans.models.stargan.labels import Labels, Request
from pl_gans.models.stargan.networks import Discriminator, Generator
from pl_gans.transforms import ImageSize, resize, to_float, to_uint8

ADAM: dict[str, Any] = {
    "lr": 1e-4,
    "betas": (0.5, 0.999),
    "schedule": {"kind": "linear", "start": 100_000, "end": 200_000},
}
MOST_PREVIEWED = 10

LARGEST_EXCESS = 1.25


class StarGANModule(ImageToImageModule):
    """StarGAN (Choi et al., CVPR 2018): one generator for many classes or attributes.

    The networks are built once the labels are known: from the DataModule or from saved weights.
    With your own DataLoader, call `learn(labels=[...], kind="classes")` or `kind="attributes"`.

    Departures from the paper: the rate falls at every step, not every thousandth; it trains on one
    data set; and results come from an average of the generator's weights, which `average_decay=0`
    turns off.

    Args:
        image_size: The side, or (height, width), in training: multiples of 4, from 16.
        channels: 1, 3 or 4.
        width: The base channel count of both networks.
        blocks: The generator's residual blocks.
        critic_steps: The generator is updated in one of this many steps.
        classification_weight: The weight of the labels' cross-entropy, for both networks.
        cycle_weight: That of the mean absolute error after translating back.
        penalty_weight: That of the WGAN-GP penalty.
        exclusive_groups: Attributes of which setting one clears the others. `None` is CelebA's
            hair colours.
        average_decay: The decay of the averaged generator, once warmed up.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 1e-4, betas (0.5, 0.999), falling from step
            100,000 to 200,000), by optimizer: "generator" and "discriminator".
    """

    family = "stargan"
    structure = ("image_size", "channels", "width", "blocks")
    habits = ("exclusive_groups",)
    batch_keys = ("image", "label")
    multiple = 4

    def __init__(
        self,
        image_size: ImageSize = 128,
        channels: int = 3,
        width: int = 64,
        blocks: int = 6,
        critic_steps: int = 5,
        classification_weight: float = 1.0,
        cycle_weight: float = 10.0,
        penalty_weight: float = 10.0,
        exclusive_groups: list[list[str]] | None = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        self.size = size_in_steps(image_size, 4, 16, "StarGAN")
        require_choice("channels", channels, (1, 3, 4))
        require_at_least(1, width=width, blocks=blocks, critic_steps=critic_steps)
        require_at_least(0, classification_weight=classification_weight, cycle_weight=cycle_weight)
        require_at_least(0, penalty_weight=penalty_weight)
        self.image_shapes = {"image": (channels, *self.size)}
        self.input_channels, self.margin = channels, 8 * blocks + 16
        self.width, self.blocks, self.critic_steps = width, blocks, critic_steps
        self.classification_weight, self.cycle_weight = classification_weight, cycle_weight
        self.penalty_weight, self.exclusive_groups = penalty_weight, exclusive_groups
        self.average_decay = average_decay

    def build_networks(self, labels: list[str], kind: str) -> None:
        require_choice("kind", kind, ("classes", "attributes"))
        self._labels = Labels(labels, kind == "classes", self.exclusive_groups)
        shape = self.input_channels, len(labels), self.width
        self.generator = Generator(*shape, self.blocks)
        self.discriminator = Discriminator(self.size, *shape, min(6, halvings(self.size)))
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        self.add_optimizer("discriminator", self.discriminator, **ADAM)
        self.add_optimizer("generator", self.generator, **ADAM)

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
            )
        if generator_turn:
            with self.updating("generator") as minimize:
                fake_scores, logits = self.discriminator(fake)
                minimize(
                    adversarial=wasserstein_generator(fake_scores),
                    classification=self.classification_weight * self._labels.loss(logits, target),
                    cycle=self.cycle_weight * F.l1_loss(self.generator(fake, label), real),
                )

    @property
    def labels(self) -> list[str]:
        """The names of the classes or attributes, in the order of a label vector."""
        return self.learned()["labels"]

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """Floats in [-1, 1] whose sides are multiples of 4, translated to N x labels targets."""
        return self.averaged_generator(images, labels)

    def translate(self, images: ImageSource, to: Request, tile: int = 1024) -> Results:
        """uint8 results on the CPU, each of its input's size.

        The first instance norm removes the labels from all but the border, so they fade on larger
        images. Those are translated at the training size, and the change is enlarged and added.

        Args:
            images: uint8 N x C x H x W, or one or more files.
            to: A class, by name or index. Or attributes to change: "Young", ["Young", "Male=0"] or
                {"Male": False}; the others stay as the discriminator reads them in each image. Or
                a tensor with a value for every label, in one row or one per image.
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares.
        """
        self.learned()
        wanted = self._labels.vector(to).to(self.device, self.dtype)
        count = images.shape[:-3].numel() if isinstance(images, Tensor) else len(as_paths(images))
        if len(wanted) not in (1, count):
            raise InputError(f"There are {len(wanted)} rows of labels for {count} images.")

        def convert(batch: Tensor, place: slice) -> Tensor:
            target = wanted.expand(count, -1)[place]
            if target.isnan().any():
                target = torch.where(target.isnan(), self._read_attributes(batch), target)
            height, width = batch.shape[2:]
            excess = min(height / self.size[0], width / self.size[1])
            if excess <= LARGEST_EXCESS:
                return self.run(self.averaged_generator, batch, tile, target)
            small = resize(batch, (round(height / excess), round(width / excess)), "bicubic").cpu()
            change = self.run(self.averaged_generator, small, tile, target).float() - small
            enlarged = resize(change, (height, width), "bicubic").add_(batch.cpu())
            return enlarged.round_().clamp_(0, 255).byte()

        return self.each_batch(images, convert)

    def _read_attributes(self, images: Tensor) -> Tensor:
        small = to_float(resize(images, self.size, "bicubic")).to(self.device, self.dtype)
        with self.inferring():
            return (eval_view(self.discriminator)(small)[1] > 0).to(self.dtype)

    def inference_networks(self) -> list[str]:
        return ["averaged_generator", *["discriminator"] * (not self._labels.classes)]

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        if batch_length(batch) < 2 * self.micro_batches:
            raise InputError(
                "StarGAN takes its target labels from the batch, so each batch or micro-batch "
                "needs at least 2 images."
            )

    def prepare_batch(self, batch: Batch) -> Batch:
        label, count = batch.get("label"), len(self.labels)
        if label is not None and label.ndim == 1 and self._labels.classes:
            label = F.one_hot(label.long(), count)
        if label is None or label.shape[1:] != (count,):
            raise InputError(f"A batch needs a 'label' of N x {count} values, or N class indices.")
        return super().prepare_batch(batch | {"label": label.to(self.dtype)})

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Logs the cycle error. It says nothing of realism, so `FID` picks the best checkpoint."""
        batch = self.prepare_batch(as_batch(batch, self.batch_keys))
        real, label = batch["image"], batch["label"]
        with self.inferring():
            cycled = self(self(real, label.roll(1, 0)), label)
        self.log_scores({"cycle": F.l1_loss(cycled, real)}, len(real))

    def predict_step(self, batch: Any, batch_idx: int) -> Results:
        """uint8 translations of the batch's images to the batch's labels."""
        batch = self.prepare_batch(as_batch(batch, self.batch_keys))
        return self.translate(to_uint8(batch["image"]), batch["label"])

    def _targets(self, labels: Tensor, index: int) -> Tensor:
        """Known `labels` with label `index` set or, if it is an attribute that holds, cleared."""
        labels = self._rows(labels)
        setting = self._labels.vector(index)
        targets = torch.where(setting.isnan(), labels, setting)
        if not self._labels.classes:
            targets[:, index] = 1 - labels[:, index]
        return targets

    def _rows(self, labels: Tensor) -> Tensor:
        return (F.one_hot(labels.long(), len(self.labels)) if labels.ndim == 1 else labels).float()

    def preview(self, count: int, seed: int) -> Tensor:
        examples = Examples(self.trainer)
        images, labels = (
            examples.held_out_first(key).first(count).whole() for key in self.batch_keys
        )
        shown = range(min(MOST_PREVIEWED, len(self.labels)))
        results = [self.translate(images, self._targets(labels, index)) for index in shown]
        return side_by_side([images, *results])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        """For each label: the images that have it, and others translated to it."""
        real, sources = examples.training("image"), examples.held_out_first("image")
        real_labels = self._rows(examples.training("label").whole())
        labels = self._rows(examples.held_out_first("label").whole())

        def translated(index: int, rows: np.ndarray) -> Any:
            return self.translate(sources.read(rows), self._targets(labels[rows], index))

        comparisons = {}
        for index in range(len(self.labels)):
            having = np.flatnonzero(real_labels[:, index] > 0)
            lacking = np.flatnonzero(labels[:, index] == 0)[: max(2, count // len(self.labels))]
            if min(len(having), len(lacking)) >= 2:
                fake = sources._replace(read=partial(translated, index)).take(lacking)
                comparisons[f"to_{index}"] = Comparison(real.take(having), fake)
        if not comparisons:
            raise InputError("FID needs a label that two images have, and that two others lack.")
        return comparisons

    def card(self) -> Card:
        kind = "classes" if self._labels.classes else "attributes"
        return Card(
            "image-to-image",
            f"It changes images of any size among {len(self.labels)} {kind}, in `model.labels`.",
            'images = model.translate("input.png", to=model.labels[0])  # uint8',
        )

    def graphs(self) -> Iterator[Graph]:
        count = len(self.labels)
        note = f" and `labels` (N x {count}, each 0 or 1)"
        labels = F.one_hot(torch.arange(3) % count, count).float()
        yield self.graph("model", self.averaged_generator, note, labels=labels)
