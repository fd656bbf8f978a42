"""AttnGAN's training step."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from pl_gans.core import weights
from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.examples import Examples
from pl_gans.core.module import delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.models.attngan.base import CaptionModule
from pl_gans.models.attngan.damsm import DAMSMModule
from pl_gans.models.attngan.matching import matching_losses
from pl_gans.models.attngan.variants import VARIANTS, OwnDiscriminator, OwnGenerator, as_fake
from pl_gans.models.shared import own_networks as own
from pl_gans.randomness import stream
from pl_gans.runs.saved import read_model
from pl_gans.tasks import TextToImage
from pl_gans.tasks.text_to_image import Prompt
from pl_gans.transforms import ImageSize, as_size, pyramid, to_float

CALIBRATION_CAPTIONS, CALIBRATION_BATCH_SIZE = 128, 16


class AttnGANModule(CaptionModule):
    """AttnGAN (Xu et al., CVPR 2018): images from captions, with attention to single words.

    Where two defaults are given, they are those of the two variants. Departures from the paper:
    alike captions are never used as mismatches, and the average's batch statistics are estimated
    for its own weights, from training captions that checkpoints keep.

    Args:
        encoders: A trained `DAMSMModule`, or its checkpoint, run or export. Only the first start
            reads it; checkpoints hold the encoders too.
        image_size: The side: 32, 64, 128 or 256.
        channels: The images' channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        variant: "attngan" draws three sizes for three discriminators; "multiscale" draws all sizes
            from 4 px up for one.
        width: The generator's base channel count: 32 or 64. The three discriminators have twice it.
        blocks: The residual blocks in each word stage of "attngan".
        matching_weight: The weight of DAMSM's loss: 5 or 2.
        noise_deviation: The standard deviation of the generator's noise.
        backbone: Your own backbone again, if the encoders were trained on one.
        backbone_weights: A local file in place of the download of their timm backbone.
        average_decay: The decay of the exponential moving average (EMA) of the generator.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1, since the matching loss's negatives span the batch.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999) or (0, 0.999)), by
            optimizer: "generator" and "discriminator".
        generator: Your own generator, called with the encoders' sentence vectors and N x 100 noise.
            It returns images in [-1, 1].
        discriminator: Your own discriminator, called with images and sentence vectors. It returns
            logits of any shape.
    """

    family = "attngan"
    draw = delegated(TextToImage.draw)
    calibration_tokens: Tensor

    def __init__(
        self,
        encoders: str | Path | DAMSMModule | None = None,
        image_size: Fixed[ImageSize] = 256,
        channels: Fixed[int] = 3,
        variant: Fixed[Literal["attngan", "multiscale"]] = "attngan",
        width: Fixed[int | None] = None,
        blocks: Fixed[int] = 2,
        matching_weight: float | None = None,
        noise_deviation: Exported[float] = 1.0,
        backbone: nn.Module | None = None,
        backbone_weights: str | None = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        generator: nn.Module | None = None,
        discriminator: nn.Module | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        modules = ["backbone", "generator", "discriminator"]
        self.save_hyperparameters(
            ignore=[*modules, "encoders"] if isinstance(encoders, nn.Module) else modules
        )
        self.own_networks = own.names_given(generator=generator, discriminator=discriminator)
        require_choice(
            "image_size", as_size(image_size), [(side, side) for side in (32, 64, 128, 256)]
        )
        require_choice("channels", channels, (1, 3, 4))
        require_choice("variant", variant, VARIANTS)
        if variant == "multiscale" and self.own_networks:
            raise InputError("Your own networks train with variant='attngan', at one size.")
        require_size(width=width, blocks=blocks)
        require_at_least(0, matching_weight=matching_weight, noise_deviation=noise_deviation)
        if micro_batches > 1:
            raise InputError(
                "micro_batches does not apply to AttnGAN: its negatives span the batch."
            )
        self.variant, self._own = VARIANTS[variant], (generator, discriminator)
        self.width = self.hparams["width"] = width or self.variant.width
        self.matching_weight = (
            self.variant.matching_weight if matching_weight is None else matching_weight
        )
        self.image_shapes = {"image": (channels, *as_size(image_size))}
        self.blocks = blocks
        self.noise_deviation = noise_deviation
        self.average_decay = average_decay
        self.backbone_weights = backbone_weights
        self.validation_metric = "val/r_precision", "max"
        self._source = None if isinstance(encoders, DAMSMModule) else encoders
        self._has_encoders = False
        if backbone:
            self.pretrained["backbone"] = backbone
        if isinstance(encoders, DAMSMModule):
            self.pretrained = dict(encoders.pretrained) | self.pretrained
            self._take_encoders(encoders.family, encoders.state_dict())

    def build_networks(self, *arguments: Any, **facts: Any) -> None:
        super().build_networks(*arguments, **facts)
        self.text_encoder.requires_grad_(False)
        self.image_encoder.requires_grad_(False)
        self.image_encoder.register_load_state_dict_post_hook(self._note_encoders)
        image, text_width = self.image_shapes["image"], facts["encoders"]["width"]
        (channels, side, _), (generator, discriminator) = image, self._own
        self.generator: Any
        if generator is None:
            self.generator = self.variant.generator(
                side, channels, self.width, text_width, self.blocks
            )
        else:
            own.check_generator(generator, [(text_width,), (OwnGenerator.noise_size,)], image)
            self.generator = OwnGenerator(generator, side)
        if discriminator is None:
            discriminators = self.variant.discriminators(
                self.generator.sides, channels, self.width, text_width
            )
        else:
            own.check_discriminator(discriminator, [image, (text_width,)])
            discriminators = [OwnDiscriminator(discriminator)]
        self.discriminator = nn.ModuleList(discriminators)
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        tokens = self.vocabulary.encode([""] * CALIBRATION_CAPTIONS)
        self.register_buffer("calibration_tokens", tokens)
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=self.variant.betas)
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=self.variant.betas)
        networks = self.text_encoder, self.averaged_generator
        self.task = TextToImage(self.vocabulary, *networks, image, self.noise_deviation)

    def train_batch(self, batch: Batch) -> None:
        prompt, variant = self.task.prompt(batch["tokens"]), self.variant
        drawing, sentence = self.generator(prompt), prompt.text.sentence
        # A single discriminator of the user's judges the largest size.
        reals, fakes = (
            variant.per_discriminator(images)[-len(self.discriminator) :]
            for images in (pyramid(batch["image"], self.generator.sides[0]), drawing.images)
        )
        others = variant.mismatches(torch.arange(len(sentence), device=self.device))
        texts, wrong = [sentence, sentence[others]], ~batch["alike"][:, others].diagonal()
        fake_texts = texts if variant.judges_mismatched_fakes else texts[:1]
        outputs = {"real": batch["image"], "fake": drawing.images[-1]}

        with self.updating("discriminator") as minimize:
            detached = outputs | {"fake": outputs["fake"].detach()}
            for discriminator, real, fake in zip(self.discriminator, reals, fakes):
                real_logits = discriminator(real, texts)
                fake_logits = discriminator([image.detach() for image in fake], fake_texts)
                extra = (
                    self.extra_losses("discriminator", batch, detached) if fake is fakes[-1] else {}
                )
                minimize(adversarial=variant.loss(real_logits, fake_logits, wrong), **extra)
                self.track_logits(real_logits[0], fake_logits[0])

        with self.updating("generator") as minimize:
            verdicts = (
                network(fake, [sentence]) for network, fake in zip(self.discriminator, fakes)
            )
            fooling = torch.stack([as_fake(-logits) for pair in verdicts for logits in pair]).sum()
            terms = {"adversarial": fooling, **drawing.terms}
            if self.matching_weight:
                encoded = self.encode_images(drawing.images[-1])
                words, whole = matching_losses(*encoded, prompt.text, batch["alike"]).values()
                terms["matching"] = self.matching_weight * (words + whole)
            minimize(**terms, **self.extra_losses("generator", batch, outputs))

    def forward(self, tokens: Tensor, noise: Tensor) -> Tensor:
        """Float images from `vocabulary.encode(captions)` and noise, differentiably."""
        self.refresh_averages()
        return self.averaged_generator(self.task.prompt(tokens, noise)).images[-1]

    def scored_images(self, batch: Batch) -> Tensor:
        images = self.task.images(batch["caption"], seed=0)
        return to_float(images).to(self.device, self.dtype)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.facts:
            self.text_encoder.eval()
            self.image_encoder.eval()
        return self

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        """The vocabulary is the encoders', not the data's. A checkpoint brings its own encoders."""
        if (
            self._has_encoders
            or self.resuming
            or (self.facts and self.trainer.state.fn == "predict")
        ):
            return
        if not self._source:
            raise InputError(
                "AttnGAN needs trained encoders. Train the damsm preset first, and give its "
                "checkpoint as `encoders`."
            )
        saved = read_model(self._source)
        self._take_encoders(saved.family, saved.state)

    def _take_encoders(self, family: str, state: dict[str, Tensor]) -> None:
        if family not in ("damsm", self.family) or "image_encoder.summary.bias" not in state:
            raise InputError(f"`encoders` must be a trained damsm model, not this {family}.")
        weights.load_parts(self, state, ["text_encoder", "image_encoder"])

    def _note_encoders(self, *_: Any) -> None:
        self._has_encoders = True

    def on_train_start(self) -> None:
        super().on_train_start()
        if not self.global_step:
            captions = (
                Examples(self.trainer).training("caption").at_most(CALIBRATION_CAPTIONS).whole()
            )
            rows = stream(0, "calibration").permutation(CALIBRATION_CAPTIONS) % len(captions)
            self.calibration_tokens.copy_(self.vocabulary.encode(captions)[rows])

    def calibration_batches(self) -> Iterator[Prompt]:
        return map(self.task.prompt, self.calibration_tokens.cpu().split(CALIBRATION_BATCH_SIZE))
