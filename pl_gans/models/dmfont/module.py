"""DM-Font's training step."""

from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.layers import eval_view
from pl_gans.losses import hinge_discriminator, wasserstein_generator
from pl_gans.media.scripts import load_script
from pl_gans.models.dmfont import networks
from pl_gans.models.dmfont.pen import MemoryPen, decode
from pl_gans.models.shared import own_networks as own
from pl_gans.tasks import GlyphWriter
from pl_gans.transforms import ImageSize, as_size


class DMFontModule(GANModule):
    """DM-Font (Cha et al., ECCV 2020): every glyph of a font from a few that show its components.

    The networks are built once the script, fonts and characters are known: from the DataModule or
    from saved weights. Departures from the paper: every episode has the same number of targets,
    and the average takes its batch statistics from the live generator.

    Args:
        image_size: The side of a glyph: 32, 64, 128 or 256.
        width: The base channel count of all networks.
        adversarial_weight: The weight of the generator's adversarial term.
        feature_weight: The weight of feature matching, on the discriminator's maps.
        pixel_weight: The weight of the mean absolute error.
        classification_weight: The weight of naming the references' components.
        generated_classification_weight: The weight of naming the components of generated glyphs.
        second_pass: The encoder that reads generated glyphs: "live", frozen, or "averaged".
        average_decay: The decay of the exponential moving average (EMA) of the generator.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, betas (0, 0.9)), by optimizer: "generator" and
            "classifier" at 2e-4, and "discriminator" at 8e-4.
        discriminator: Your own discriminator, from glyphs in [-1, 1] to logits of any shape. It is
            given no labels, and there is then no feature matching.
    """

    family = "dmfont"
    write = delegated(GlyphWriter.write)

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 128,
        width: Fixed[int] = 32,
        adversarial_weight: float = 1.0,
        feature_weight: float = 1.0,
        pixel_weight: float = 0.1,
        classification_weight: float = 0.1,
        generated_classification_weight: float = 0.1,
        second_pass: Literal["live", "averaged"] = "live",
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        discriminator: nn.Module | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["discriminator"])
        self.own_networks = own.names_given(discriminator=discriminator)
        require_choice(
            "image_size", as_size(image_size), [(side, side) for side in (32, 64, 128, 256)]
        )
        require_choice("second_pass", second_pass, ("live", "averaged"))
        require_size(width=width)
        self.weights = {
            "adversarial": adversarial_weight,
            "feature": feature_weight,
            "pixel": pixel_weight,
            "classification": classification_weight,
            "generated_classification": generated_classification_weight,
        }
        require_at_least(0, **{f"{name}_weight": value for name, value in self.weights.items()})
        self.side, self.width = as_size(image_size)[0], width
        self.second_pass, self.average_decay = second_pass, average_decay
        self.image_shapes = dict.fromkeys(("references", "targets"), (1, self.side, self.side))
        if discriminator is not None:
            own.check_discriminator(discriminator, [self.image_shapes["targets"]])
        self._own = (discriminator,)
        self.validation_metric = "val/ssim", "max"

    def build_networks(self, script: Any, fonts: list[str], characters: list[str]) -> None:
        if isinstance(script, str):  # A saved model's word is never taken as a path.
            require_choice("script", script, ("korean", "thai"))
        self.script = load_script(script)
        shape = (self.side, self.width)
        slots = self.script.slots
        components = len(self.script.components)
        self.generator = nn.ModuleDict(
            {
                "encoder": networks.Encoder(*shape, slots),
                "memory": networks.PersistentMemory(*shape, components),
                "decoder": networks.Decoder(*shape, slots),
            }
        )
        self.discriminator = self._own[0] or networks.Discriminator(
            self.width, len(fonts), len(characters)
        )
        self.classifier = networks.Classifier(self.width, components)
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        self.add_optimizer("discriminator", self.discriminator, lr=8e-4, betas=(0, 0.9))
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=(0, 0.9))
        self.add_optimizer("classifier", self.classifier, lr=2e-4, betas=(0, 0.9))
        pen = MemoryPen(self.averaged_generator, self.script)
        self.task = GlyphWriter(self.averaged_generator, pen, self.script, self.side)

    def inference_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        """Only the discriminator needs to know the training fonts and characters."""
        return facts | {"fonts": [""], "characters": [""]}

    def train_batch(self, batch: Batch) -> None:
        real, addresses = batch["targets"].flatten(0, 1), batch["target_components"].flatten(0, 1)
        labels = (
            batch["font"][:, None].expand_as(batch["characters"]).flatten(),
            batch["characters"].flatten(),
        )
        written = self.generator["encoder"](batch["references"].flatten(0, 1))
        recalled = networks.recall(
            written, batch["reference_components"], batch["target_components"]
        )
        fake = decode(self.generator, recalled, addresses).to(real.dtype)

        with self.updating("discriminator") as minimize:
            real_logits, real_maps = self._discriminate(real, labels)
            fake_logits, _ = self._discriminate(fake.detach(), labels)
            # Twice the mean, for the sum over the two logits.
            minimize(
                adversarial=2 * hinge_discriminator(real_logits, fake_logits),
                **self.extra_losses("discriminator", batch, {"real": real, "fake": fake.detach()}),
            )
        self.track_logits(real_logits, fake_logits)

        with self.updating("generator", "classifier") as minimize:
            if self.weights["generated_classification"]:
                # Neither reader may learn from this term, or the two could agree on a cheat.
                with self.frozen(self.generator["encoder"], self.classifier):
                    term = self._classification(self._second_encoder(fake).main, addresses)
                # The memory's forward pass also serves the other terms, so it is held only now.
                with self.frozen(self.generator["memory"]):
                    minimize(True, **self._weighted(generated_classification=term))
            fake_logits, fake_maps = self._discriminate(fake, labels)
            gaps = [
                F.l1_loss(ours, theirs.detach()).float()
                for ours, theirs in zip(fake_maps, real_maps)
            ]
            terms = self._weighted(
                adversarial=2 * wasserstein_generator(fake_logits),
                **{"feature": torch.stack(gaps).mean()} if gaps else {},
                pixel=F.l1_loss(fake, real),
                classification=self._classification(written.main, batch["reference_components"]),
            )
            minimize(**terms, **self.extra_losses("generator", batch, {"real": real, "fake": fake}))

    def _discriminate(
        self, glyphs: Tensor, labels: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Logits, and the maps for feature matching."""
        if self.own_networks:
            return self.discriminator(glyphs), []
        return self.discriminator(glyphs, *labels)

    def forward(
        self, references: Tensor, reference_components: Tensor, target_components: Tensor
    ) -> Tensor:
        """A batch's targets as floats, differentiably: (episodes x targets) x 1 x H x W."""
        self.refresh_averages()
        return self.task.pen(references, reference_components, target_components)

    def _weighted(self, **terms: Tensor) -> dict[str, Tensor]:
        return {name: self.weights[name] * term for name, term in terms.items()}

    def _classification(self, main: Tensor, addresses: Tensor) -> Tensor:
        return F.cross_entropy(self.classifier(main).float(), addresses.flatten())

    def on_train_start(self) -> None:
        super().on_train_start()
        source = self.generator if self.second_pass == "live" else self.averaged_generator
        # Not as an attribute of its own, which would put its weights in checkpoints again.
        self._second_encoder = partial(eval_view(source.get_submodule("encoder")))

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        episodes, targets = batch["characters"].shape
        if episodes // self.micro_batches * targets < 2:
            raise InputError(
                "DM-Font's batch norm needs at least 2 targets in a batch or micro-batch."
            )
