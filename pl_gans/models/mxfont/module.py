"""MX-Font's training step."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.options import Fixed
from pl_gans.errors import InputError, require_size
from pl_gans.media.font_sets import DrawBatch, FontSet
from pl_gans.media.scripts import saved_script
from pl_gans.models.mxfont import networks
from pl_gans.models.mxfont.episodes import Sampler
from pl_gans.models.mxfont.losses import Matching, hsic
from pl_gans.models.mxfont.pen import ExpertPen
from pl_gans.models.shared.font_gan import FontGAN
from pl_gans.models.shared.glyph_networks import Classifier, Discriminator, Features
from pl_gans.tasks import GlyphWriter
from pl_gans.transforms import ImageSize

FEWEST_FOR_HSIC = 4


class MXFontModule(FontGAN):
    """MX-Font (Park et al., ICCV 2021): any character of a font, from about four of its glyphs.

    Only training needs the script's components, so it draws whatever the source font has. The
    networks are built once the script, fonts and characters are known: from the DataModule or from
    saved weights. Departure from the paper: the classifier's two adversarial terms are left out,
    since they have no gradient in the authors' code.

    Args:
        image_size: The side of a glyph: 32, 64, 128 or 256.
        width: The base channel count of all networks.
        experts: The number of local experts.
        max_components: The most components of a glyph that are matched to the experts in a step.
        references: The number of style glyphs, and that of content glyphs, in an episode.
        adversarial_weight: The weight of the generator's adversarial term.
        feature_weight: The weight of feature matching, on the discriminator's maps.
        pixel_weight: The weight of the mean absolute error.
        font_weight: The weight of naming the font from each expert's style.
        component_weight: The weight of naming the matched component from each expert's content.
        generated_font_weight: The weight of naming the font of generated glyphs.
        generated_component_weight: The weight of naming the components of generated glyphs.
        experts_weight: The weight of the dependence (HSIC) between the experts.
        halves_weight: The weight of the dependence (HSIC) between style and content.
        average_decay: The decay of the exponential moving average (EMA) of the generator.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, betas (0, 0.9)), by optimizer: "generator" and
            "classifier" at 2e-4, and "discriminator" at 1e-3.
        discriminator: Your own discriminator, from glyphs in [-1, 1] to logits of any shape. It is
            given no labels, and there is then no feature matching.
    """

    family = "mxfont"
    usual_script, validation_references, covers_target = "chinese", 4, False

    def __init__(
        self,
        image_size: Fixed[ImageSize] = 128,
        width: Fixed[int] = 32,
        experts: Fixed[int] = 6,
        max_components: int = 6,
        references: int = 3,
        adversarial_weight: float = 1.0,
        feature_weight: float = 1.0,
        pixel_weight: float = 0.1,
        font_weight: float = 1.0,
        component_weight: float = 1.0,
        generated_font_weight: float = 1.0,
        generated_component_weight: float = 1.0,
        experts_weight: float = 1.0,
        halves_weight: float = 1.0,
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
        require_size(experts=experts, max_components=max_components, references=references)
        self.experts, self.max_components, self.references = experts, max_components, references
        self.matching = Matching(experts, max_components)
        self.image_shapes["sources"] = self.image_shapes["targets"]

    def build_networks(self, script: Any, fonts: list[str], characters: list[str]) -> None:
        self.script = saved_script(script)
        self.classes = [len(fonts), len(self.script.components)]
        self.generator = networks.generator(self.width, self.experts)
        self.discriminator = self._own[0] or Discriminator(self.width, len(fonts), len(characters))
        self.classifier = Classifier(self.width, sum(self.classes))
        self.add_optimizers(discriminator_rate=1e-3)
        pen = ExpertPen(self.averaged_generator, self.script)
        self.task = GlyphWriter(self.averaged_generator, pen, self.script, self.side)

    def episode_sampler(self, fonts: FontSet, targets: int | None) -> DrawBatch:
        if targets not in (None, 1):
            raise InputError(f"An episode of MX-Font has one target, not {targets}.")
        return Sampler(fonts, self.references, self.max_components)

    def train_batch(self, batch: Batch) -> None:
        encoder, split, decoder = self.generator.values()
        real, fonts, parts = batch["targets"][:, 0], batch["glyph_fonts"], batch["glyph_components"]
        shown = torch.cat([batch["references"], batch["sources"]], 1)
        features = encoder(shown.flatten(0, 1))
        # Experts x episodes x (references, sources) x glyphs x H x W x C.
        grouped = [maps.unflatten(1, (len(real), 2, -1)) for maps in features]
        styled, shaped = map(Features._make, zip(*(maps.mean(3).unbind(2) for maps in grouped)))
        fake = decoder(*split(styled, shaped)).to(real.dtype)

        real_maps = self.update_discriminator(batch, real, fake)

        with self.updating("generator", "classifier") as minimize:
            halves = split.main_halves(features.main)
            terms = self._classification(halves, fonts[:, :-1], parts[:, :-1])
            if self.weights["generated_font"] or self.weights["generated_component"]:
                # No reader may learn from these, or it and the decoder could agree on a cheat.
                with self.frozen(self.classifier):
                    main = self._second_encoder(fake).main
                    halves = self.averaged_generator["split"].main_halves(main)
                    generated = self._classification(halves, fonts[:, -1:], parts[:, -1:])
                terms |= {f"generated_{name}": term for name, term in generated.items()}
            terms |= self._dependence(Features(*(maps.mean((4, 5)) for maps in grouped)))
            minimize(**self.drawing_losses(batch, real, fake, real_maps), **self.weighted(**terms))

    def _classification(self, halves: Tensor, fonts: Tensor, parts: Tensor) -> dict[str, Tensor]:
        """The font from every expert's style, and the matched components from their contents."""
        of_fonts, of_components = self.classifier(halves).split(self.classes, 3)
        labels = fonts.flatten().repeat(self.experts)
        return {
            "font": F.cross_entropy(of_fonts[0].flatten(0, 1), labels),
            "component": self.matching.loss(of_components[1], parts.flatten(0, 1)),
        }

    def _dependence(self, means: Features) -> dict[str, Tensor]:
        """From spatial means of experts x episodes x (references, sources) x glyphs x C."""
        vectors = means.main.flatten(1, 3)
        between_halves = [
            hsic(*(half.transpose(1, 2).flatten(2, 3) for half in level)).sum()
            for level in zip(*self.generator["split"](means, means))
        ]
        return {
            "experts": hsic(vectors[:, None], vectors).triu(1).sum(),
            "halves": between_halves[0] + between_halves[1],
        }

    def on_train_start(self) -> None:
        super().on_train_start()
        self._second_encoder = self.second_reader("encoder", averaged=True)

    def check_first_batch(self, batch: Batch) -> None:
        self.require_keys(batch, ["glyph_components"])
        super().check_first_batch(batch)
        if len(batch["targets"]) // self.micro_batches * self.references < FEWEST_FOR_HSIC:
            raise InputError(
                f"HSIC needs at least {FEWEST_FOR_HSIC} references in a batch or micro-batch. "
                "Raise batch_size or references."
            )
