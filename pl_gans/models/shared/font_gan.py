"""What DM-Font, LF-Font and MX-Font share: their discriminator's game, and their options."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.module import GANModule, delegated
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.layers import eval_view
from pl_gans.losses import hinge_discriminator, wasserstein_generator
from pl_gans.models.shared import own_networks as own
from pl_gans.tasks import GlyphWriter
from pl_gans.transforms import as_size

ADAM_BETAS = (0, 0.9)


class FontGAN(GANModule):
    """A generator of glyphs, a discriminator and an auxiliary classifier, each with an optimizer.

    A subclass saves its options and calls `take_options`. Its `build_networks` makes the three
    networks and calls `add_optimizers`.

    Attributes:
        weights: That of each loss term, from the option `<term>_weight`.
    """

    generator: Any
    discriminator: Any
    classifier: nn.Module
    write = delegated(GlyphWriter.write)

    def take_options(self, discriminator: nn.Module | None) -> None:
        options, sides = self.hparams, (32, 64, 128, 256)
        require_choice("image_size", as_size(options["image_size"]), list(zip(sides, sides)))
        require_size(width=options["width"])
        weights = {key: value for key, value in options.items() if key.endswith("_weight")}
        require_at_least(0, **weights)
        self.weights = {key.removesuffix("_weight"): value for key, value in weights.items()}
        self.side, self.width = as_size(options["image_size"])[0], options["width"]
        self.image_shapes = dict.fromkeys(("references", "targets"), (1, self.side, self.side))
        self.own_networks = own.names_given(discriminator=discriminator)
        if discriminator is not None:
            own.check_discriminator(discriminator, [self.image_shapes["targets"]])
        # In a tuple, so that it becomes a submodule only once the other networks exist.
        self._own = (discriminator,)
        self.validation_metric = "val/ssim", "max"

    def add_optimizers(self, discriminator_rate: float) -> None:
        self.averaged_generator: Any = self.add_average(
            self.generator, self.hparams["average_decay"]
        )
        self.add_optimizer(
            "discriminator", self.discriminator, lr=discriminator_rate, betas=ADAM_BETAS
        )
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=ADAM_BETAS)
        self.add_optimizer("classifier", self.classifier, lr=2e-4, betas=ADAM_BETAS)

    def inference_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        """Only training needs to know its fonts and characters."""
        return facts | {"fonts": [""], "characters": [""]}

    def update_discriminator(self, batch: Batch, real: Tensor, fake: Tensor) -> list[Tensor]:
        """Returns the maps of the real glyphs, for feature matching."""
        with self.updating("discriminator") as minimize:
            real_logits, real_maps = self._discriminate(batch, real)
            fake_logits, _ = self._discriminate(batch, fake.detach())
            # Twice the mean, for the sum over the two logits.
            minimize(
                adversarial=2 * hinge_discriminator(real_logits, fake_logits),
                **self.extra_losses("discriminator", batch, {"real": real, "fake": fake.detach()}),
            )
        self.track_logits(real_logits, fake_logits)
        return [maps.detach() for maps in real_maps]

    def drawing_losses(
        self, batch: Batch, real: Tensor, fake: Tensor, real_maps: list[Tensor]
    ) -> dict[str, Tensor]:
        """The generator's weighted adversarial, feature and pixel terms, and any extra ones."""
        logits, maps = self._discriminate(batch, fake)
        gaps = [F.l1_loss(ours, theirs).float() for ours, theirs in zip(maps, real_maps)]
        terms = self.weighted(
            adversarial=2 * wasserstein_generator(logits),
            **{"feature": torch.stack(gaps).mean()} if gaps else {},
            pixel=F.l1_loss(fake, real),
        )
        return terms | self.extra_losses("generator", batch, {"real": real, "fake": fake})

    def weighted(self, **terms: Tensor) -> dict[str, Tensor]:
        return {name: self.weights[name] * term for name, term in terms.items()}

    def _discriminate(self, batch: Batch, glyphs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Logits, and the maps for feature matching."""
        if self.own_networks:
            return self.discriminator(glyphs), []
        characters = batch["characters"]
        fonts = batch["font"].view(len(characters), -1).expand_as(characters)
        return self.discriminator(glyphs, fonts.flatten(), characters.flatten())

    def second_reader(self, name: str, averaged: bool) -> Callable[..., Any]:
        """A part of the generator in eval mode, to read generated glyphs with."""
        live = self.generator[name]
        view = eval_view(self.averaged_generator.get_submodule(name) if averaged else live)
        # The average's own statistics change with each preview, which must not affect a run.
        for key, buffer in live.named_buffers():
            owner, _, attribute = key.rpartition(".")
            setattr(view.get_submodule(owner), attribute, buffer)
        # A plain attribute would put the view's weights in checkpoints again.
        return partial(view)

    def require_keys(self, batch: Batch, keys: Collection[str]) -> None:
        if missing := [key for key in keys if key not in batch]:
            raise InputError(
                f"The batch lacks {', '.join(missing)}. Pass the FontDataModule itself to the "
                "Trainer, and not its loader, so that it draws this model's episodes."
            )
