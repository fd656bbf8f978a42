"""LF-Font's training step."""

from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.options import Fixed
from pl_gans.errors import require_at_least, require_choice, require_size
from pl_gans.media.font_sets import DrawBatch, FontSet
from pl_gans.media.scripts import saved_script
from pl_gans.models.lffont import networks
from pl_gans.models.lffont.episodes import CLASSIFIED, REFERENCES, Sampler
from pl_gans.models.lffont.pen import FactorPen
from pl_gans.models.shared.font_gan import FontGAN
from pl_gans.models.shared.glyph_networks import Classifier, Discriminator
from pl_gans.tasks import GlyphWriter
from pl_gans.transforms import ImageSize

PAPER_PRETRAINING, PAPER_LENGTH = 800_000, 850_000
USUAL_TARGETS = 4
# The paper's batch has eight episodes in the first phase, and one larger one in the second.
EPISODES_FOR_ONE = 8


class LFFontModule(FontGAN):
    """LF-Font (Park et al., AAAI 2021): any character of a font, from about eight of its glyphs.

    One fit has both phases. The first composes glyphs from the components that references show.
    The second factorises those features into style and component, so that any references do. The
    networks are built once the script, fonts and characters are known: from the DataModule or
    from saved weights. Departures from the paper: episodes have fixed shapes and are drawn around
    their first target, and the factors start as the identity.

    Args:
        image_size: The side of a glyph: 32, 64, 128 or 256.
        width: The base channel count of all networks.
        factors: The rank of the factorisation. The paper takes 3 or 4 for under 150,000 glyphs.
        pretraining_steps: The length of the first phase; by default 16/17 of the run.
        pairs: The most pairs of a reference and a component in an episode of the first phase. The
            second phase has three times as many.
        adversarial_weight: The weight of the generator's adversarial term.
        feature_weight: The weight of feature matching, on the discriminator's maps.
        pixel_weight: The weight of the mean absolute error.
        classification_weight: The weight of naming the references' components.
        generated_classification_weight: The weight of naming the components of generated glyphs.
        consistency_weight: The weight of the factors' variance within a font or a component.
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

    family = "lffont"
    usual_script, validation_references, covers_target = "chinese", 8, True

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 128,
        width: Fixed[int] = 32,
        factors: Fixed[int] = 8,
        pretraining_steps: int | None = None,
        pairs: int = 12,
        adversarial_weight: float = 1.0,
        feature_weight: float = 1.0,
        pixel_weight: float = 0.1,
        classification_weight: float = 0.1,
        generated_classification_weight: float = 0.1,
        consistency_weight: float = 1.0,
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
        require_size(factors=factors, pairs=pairs)
        require_at_least(2, factors=factors)
        require_at_least(0, pretraining_steps=pretraining_steps)
        self.factors, self.pairs = factors, pairs
        self.pretraining_steps, self.second_pass = pretraining_steps, second_pass
        self.image_shapes["sources"] = self.image_shapes["targets"]

    def build_networks(self, script: Any, fonts: list[str], characters: list[str]) -> None:
        self.script = saved_script(script)
        components = len(self.script.components)
        self.generator = networks.generator(self.width, components, self.factors)
        self.discriminator = self._own[0] or Discriminator(self.width, len(fonts), len(characters))
        self.classifier = Classifier(self.width, components)
        self.add_optimizers(discriminator_rate=8e-4)
        pen = FactorPen(self.averaged_generator, self.script)
        self.task = GlyphWriter(self.averaged_generator, pen, self.script, self.side)

    def stages(self) -> dict[str, int]:
        share = self.share_of_run(PAPER_PRETRAINING, PAPER_LENGTH)
        start = share if self.pretraining_steps is None else self.pretraining_steps
        return {"the factorisation": start}

    def episode_sampler(self, fonts: FontSet, targets: int | None) -> DrawBatch:
        first = Sampler(fonts, targets or USUAL_TARGETS, self.pairs, second_phase=False)
        second = Sampler(fonts, REFERENCES**2, self.pairs, second_phase=True)

        def draw(random: np.random.Generator, batch_size: int, step: int) -> Batch:
            if step < self.stages()["the factorisation"]:
                return first(random, batch_size)
            return second(random, max(self.micro_batches, batch_size // EPISODES_FOR_ONE))

        return draw

    def train_batch(self, batch: Batch) -> None:
        encoder, factors, decoder = self.generator.values()
        references, real = batch["references"], batch["targets"].flatten(0, 1)
        components, second_phase = batch["pair_components"].flatten(), "font_shares" in batch
        factors.in_use.fill_(second_phase)

        starts = torch.arange(len(references), device=real.device)[:, None] * references.shape[1]
        rows = (starts + batch["pair_references"]).flatten()
        pairs = encoder(references.flatten(0, 1), rows, components)
        features = networks.averaged(pairs, batch["component_shares"])
        if second_phase:
            features = factors(networks.averaged(pairs, batch["font_shares"]), features)
        fake = decoder(features, batch["sources"].flatten(0, 1)).to(real.dtype)

        real_maps = self.update_discriminator(batch, real, fake)

        with self.updating("generator", "classifier") as minimize:
            main = factors.main(pairs.main, pairs.main) if second_phase else pairs.main
            errors = F.cross_entropy(self.classifier(main), components, reduction="none")
            shares = batch["pair_shares"].flatten() / len(references)
            terms = {"classification": (errors * shares).sum()}
            if self.weights["generated_classification"]:
                asked = batch["classified_components"].flatten()
                terms["generated_classification"] = self._read_back(fake, asked, second_phase)
            if second_phase:
                terms["consistency"] = factors.consistency(pairs, batch["pair_groups"])
            minimize(**self.drawing_losses(batch, real, fake, real_maps), **self.weighted(**terms))

    def _read_back(self, fake: Tensor, components: Tensor, second_phase: bool) -> Tensor:
        """No reader may learn from this term, or it and the decoder could agree on a cheat."""
        rows = torch.arange(len(components), device=fake.device) // CLASSIFIED
        with self.frozen(self.generator, self.classifier):
            main = self._second_encoder(fake, rows, components).main
            if second_phase:
                reader = (
                    self.averaged_generator if self.second_pass == "averaged" else self.generator
                )
                main = reader.get_submodule("factors.main")(main, main)
            return F.cross_entropy(self.classifier(main), components)

    def on_train_start(self) -> None:
        super().on_train_start()
        self._second_encoder = self.second_reader("encoder", self.second_pass == "averaged")

    def check_first_batch(self, batch: Batch) -> None:
        self.require_keys(batch, ["component_shares"])
        super().check_first_batch(batch)

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        """The first phase has other names, so that `best.ckpt` is one that takes any references."""
        scores = super().score_batch(batch, index)
        prefix = "phase_1/" if self.task.pen.needs_cover else ""
        return {prefix + name: values for name, values in scores.items()}
