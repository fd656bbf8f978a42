"""DM-Font's training step."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.options import Fixed
from pl_gans.errors import InputError, require_choice
from pl_gans.media.scripts import saved_script
from pl_gans.models.dmfont import networks
from pl_gans.models.dmfont.pen import MemoryPen, decode
from pl_gans.models.shared.font_gan import FontGAN
from pl_gans.models.shared.glyph_networks import Classifier, Discriminator
from pl_gans.tasks import GlyphWriter
from pl_gans.transforms import ImageSize


class DMFontModule(FontGAN):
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
        self.take_options(discriminator)
        require_choice("second_pass", second_pass, ("live", "averaged"))
        self.second_pass = second_pass

    def build_networks(self, script: Any, fonts: list[str], characters: list[str]) -> None:
        self.script = saved_script(script)
        shape, components = (self.side, self.width), len(self.script.components)
        if not (slots := self.script.slots):
            raise InputError("DM-Font needs a script whose characters have a component per slot.")
        self.generator = nn.ModuleDict(
            {
                "encoder": networks.Encoder(*shape, slots),
                "memory": networks.PersistentMemory(*shape, components),
                "decoder": networks.Decoder(*shape, slots),
            }
        )
        self.discriminator = self._own[0] or Discriminator(
            self.width, len(fonts), len(characters), networks.DISCRIMINATOR_WIDTHS
        )
        self.classifier = Classifier(self.width, components, first_dropout=0)
        self.add_optimizers(discriminator_rate=8e-4)
        pen = MemoryPen(self.averaged_generator, self.script)
        self.task = GlyphWriter(self.averaged_generator, pen, self.script, self.side)

    def train_batch(self, batch: Batch) -> None:
        real, addresses = batch["targets"].flatten(0, 1), batch["target_components"].flatten(0, 1)
        written = self.generator["encoder"](batch["references"].flatten(0, 1))
        recalled = networks.recall(
            written, batch["reference_components"], batch["target_components"]
        )
        fake = decode(self.generator, recalled, addresses).to(real.dtype)

        real_maps = self.update_discriminator(batch, real, fake)

        with self.updating("generator", "classifier") as minimize:
            if self.weights["generated_classification"]:
                # Neither reader may learn from this term, or the two could agree on a cheat.
                with self.frozen(self.generator["encoder"], self.classifier):
                    term = self._classification(self._second_encoder(fake).main, addresses)
                # The memory's forward pass also serves the other terms, so it is held only now.
                with self.frozen(self.generator["memory"]):
                    minimize(True, **self.weighted(generated_classification=term))
            terms = self.drawing_losses(batch, real, fake, real_maps)
            term = self._classification(written.main, batch["reference_components"])
            minimize(**terms, **self.weighted(classification=term))

    def forward(
        self, references: Tensor, reference_components: Tensor, target_components: Tensor
    ) -> Tensor:
        """A batch's targets as floats, differentiably: (episodes x targets) x 1 x H x W."""
        self.refresh_averages()
        return self.task.pen(references, reference_components, target_components)

    def _classification(self, main: Tensor, addresses: Tensor) -> Tensor:
        return F.cross_entropy(self.classifier(main).flatten(0, 1), addresses.flatten())

    def on_train_start(self) -> None:
        super().on_train_start()
        self._second_encoder = self.second_reader("encoder", self.second_pass == "averaged")

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        episodes, targets = batch["characters"].shape
        if episodes // self.micro_batches * targets < 2:
            raise InputError(
                "DM-Font's batch norm needs at least 2 targets in a batch or micro-batch."
            )
