"""Parts of the families that turn a latent vector into an image."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from pl_gans.core import weights
from pl_gans.core.batches import Batch
from pl_gans.core.module import GANModule, delegated
from pl_gans.errors import InputError, require_at_least
from pl_gans.losses import named_penalty
from pl_gans.models.shared import own_networks as own
from pl_gans.tasks import Classes, Sampler
from pl_gans.tasks.classes import Label
from pl_gans.tasks.images import Shape
from pl_gans.transforms import AdaptiveAugment, to_float

Score = Callable[..., Tensor]
# The labels of one batch in this many are counted.
COUNTING_STEPS = 16


class LazyPenalty:
    """A gradient penalty in one of `every` steps, with the weight of all the steps that it serves.

    This is lazy regularisation (Karras et al., arXiv 1912.04958). Without a `name` there is none.
    """

    def __init__(self, name: str | None, weight: float, every: int) -> None:
        require_at_least(1, penalty_every=every)
        require_at_least(0, penalty_weight=weight)
        self.penalty = named_penalty(name) if name else None
        self.weight, self.every = weight, every

    def __call__(
        self, step: int, score: Score, real: Tensor, fake: Tensor, *labels: Tensor
    ) -> dict[str, Tensor]:
        """The term for `minimize`, if it is due. `score` takes images and then the `labels`."""
        if not self.penalty or (step + 1) % self.every:
            return {}
        value = self.penalty(lambda images: score(images, *labels), real, fake)
        return {"penalty": self.weight * self.every * value}


class FrozenStages:
    """FreezeD (Mo et al., arXiv 2002.10964): the first `count` of a discriminator's `stages`."""

    def __init__(self, discriminator: nn.Module, stages: Sequence[nn.Module], count: int) -> None:
        if not 0 <= count <= len(stages):
            raise InputError(f"freeze_discriminator must be from 0 to {len(stages)} at this size.")
        for stage in stages[:count]:
            stage.requires_grad_(False)
        self.untrained = count > 0
        discriminator.register_load_state_dict_post_hook(self._note_trained)

    def _note_trained(self, *_: Any) -> None:
        self.untrained = False

    def check(self) -> None:
        """Refuse to go on unless the discriminator has been given saved weights."""
        if self.untrained:
            raise InputError(
                "freeze_discriminator would freeze random weights: this discriminator was never "
                "trained, and an export holds none. Fine-tune from a checkpoint, or leave it at 0."
            )


class SamplerModule(GANModule):
    """What the families of a `Sampler` share: its methods, classes, ADA's control and FreezeD.

    A family's constructor ends with `declare`, and it defines `build`, `train_batch` and `score`.

    Attributes:
        classes: Those of a conditional model, once they are known.
    """

    sample = delegated(Sampler.sample)
    sample_batches = delegated(Sampler.sample_batches)
    latents = delegated(Sampler.latents)
    interpolate = delegated(Sampler.interpolate)
    project = delegated(Sampler.project)

    def declare(
        self,
        image_shape: Shape,
        latent_size: int,
        conditional: bool,
        generator: nn.Module | None,
        discriminator: nn.Module | None,
    ) -> None:
        """Build the networks: now, or for a conditional model when its classes are learned."""
        self.image_shape, self.latent_size, self.conditional = image_shape, latent_size, conditional
        self.image_shapes, self._own = {"image": image_shape}, (generator, discriminator)
        self.own_networks = own.names_given(generator=generator, discriminator=discriminator)
        self.classes: Classes | None = None
        self.frozen_stages: FrozenStages | None = None
        self._resumed_state: dict[str, Tensor] = {}
        if conditional:
            self.batch_keys = ("image", "label")  # type: ignore[misc]
        else:
            with self.initializing():
                self.build(0, *self._own)

    def build(
        self, classes: int, generator: nn.Module | None, discriminator: nn.Module | None
    ) -> None:
        """Make those networks that the user has not given, and declare optimizers and the task.

        `classes` is 0 for an unconditional model.
        """
        raise NotImplementedError

    def check_own_networks(self, classes: int, penalized: bool) -> bool:
        """Try the user's networks. True if the generator wants its latents as 1 x 1 maps."""
        (generator, discriminator), shape = self._own, self.image_shape
        labels = [(classes,)] if classes else []
        maps = generator is not None and own.takes_maps(generator, self.latent_size, shape, *labels)
        if discriminator is not None:
            own.check_discriminator(discriminator, [shape, *labels], penalized)
        return maps

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        if not self.conditional:
            return
        if not (facts or self.facts):
            raise InputError(
                "conditional=True needs the names of the classes. Fit with a "
                "LabelledImageDataModule, or first call learn(labels=[...], kind='classes')."
            )
        super().learn_from(facts)

    def build_networks(self, labels: list[str], kind: str) -> None:
        if not self.conditional:
            raise InputError("Only a model with conditional=True has classes.")
        if kind != "classes":
            raise InputError(
                f"conditional=True needs one class for each image, not {kind}. Put the images "
                "into a folder for each class."
            )
        self.classes = Classes(labels)
        self.build(len(labels), *self._own)

    @property
    def labels(self) -> list[str]:
        """The names of a conditional model's classes, in the order of their numbers."""
        if not self.conditional:
            raise AttributeError("Only a conditional model has labels.")
        return self.learned()["labels"]

    def labels_of(self, batch: Batch) -> list[Tensor]:
        """What both networks take after their first argument: the batch's labels, or nothing.

        Fakes get the labels of the real batch, and so the same frequencies.
        """
        return [batch["label"]] if self.classes else []

    def prepare_batch(self, batch: Batch) -> Batch:
        # Only now, since DDP begins by overwriting each rank's buffers with the first rank's.
        while self._resumed_state:
            key, saved = self._resumed_state.popitem()
            self.rank_state()[key].copy_(saved)
        batch = super().prepare_batch(batch)
        if self.classes:
            batch["label"] = self.classes.of_batch(batch.get("label")).to(self.dtype)
            if self.every(COUNTING_STEPS):
                self.classes.observe(batch["label"])
        return batch

    def _adaptive(self) -> AdaptiveAugment | None:
        augment = self._modules.get("augment")
        return augment if isinstance(augment, AdaptiveAugment) else None

    def steer_augmentation(self, real_logits: Tensor) -> None:
        """Show ADA, if that is the module's `augment`, the logits of a batch of real images."""
        if adaptive := self._adaptive():
            sign = real_logits.detach().float().nan_to_num().sign().mean()
            adaptive.observe(sign, len(real_logits))

    def finish_step(self) -> None:
        if adaptive := self._adaptive():
            if self.every(adaptive.INTERVAL):
                adaptive.adapt()
            self.track("augment/strength", adaptive.strength.clone())

    def rank_state(self) -> dict[str, Tensor]:
        return {"tally": adaptive.tally} if (adaptive := self._adaptive()) else {}

    def load_rank_state(self, state: dict[str, Tensor]) -> None:
        self._resumed_state = {key: state[key] for key in self.rank_state() if key in state}

    def score(self, images: Tensor, *labels: Tensor) -> Tensor:
        """The discriminator's mean logit for each float image: N values.

        A conditional model also takes N x classes labels.
        """
        raise NotImplementedError

    def forward(self, latents: Tensor, label: Label | None = None) -> Tensor:
        """N x `latent_size` to floats near [-1, 1], differentiably and with constant noise."""
        if self.conditional:
            self.learned()
        return self.task(latents, label)

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        """Mean logits. Held-out images that score like fakes are the sign of overfitting."""
        if self.from_export and "discriminator" not in self.inference_networks():
            return {}
        real = to_float(batch["image"]).to(self.task.reference)
        labels = [self.classes.of_batch(batch.get("label")).to(real)] if self.classes else []
        fake = self.task(self.task.random_latents(len(real)).flatten(1), *labels)
        return {"real_score": self.score(real, *labels), "fake_score": self.score(fake, *labels)}

    def load_networks(self, state: weights.State, exported: bool) -> None:
        if self.conditional and self.facts is None and weights.FACTS not in state:
            raise InputError("These weights were trained without classes, so conditional is False.")
        super().load_networks(state, exported)
        if self.frozen_stages:
            self.frozen_stages.check()

    def on_fit_start(self) -> None:
        if self.frozen_stages:
            self.frozen_stages.check()
        super().on_fit_start()
