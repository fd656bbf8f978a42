"""AttnGAN's training step."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.examples import Examples
from pl_gans.core.saved import read_model
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.models.attngan import multiscale, networks
from pl_gans.models.attngan.damsm import DAMSMModule
from pl_gans.models.attngan.drawing import AttnGANDrawing
from pl_gans.models.attngan.matching import matching_losses
from pl_gans.randomness import stream
from pl_gans.transforms import ImageSize, as_size, pyramid

CALIBRATION_CAPTIONS, CALIBRATION_BATCH_SIZE = 128, 16


class AttnGANModule(AttnGANDrawing):
    """AttnGAN (Xu et al., CVPR 2018): images from captions, with attention to single words.

    Where two defaults are given, they are those of the two variants. Departures from the paper:
    alike captions are never used as mismatches, and the average's batch statistics are estimated
    for its own weights, from training captions that checkpoints keep.

    Args:
        encoders: A trained `DAMSMModule`, or its checkpoint, run or export. Only the first start
            reads it; checkpoints hold the encoders too.
        image_size: The side: 32, 64, 128 or 256.
        channels: 1, 3 or 4.
        variant: "attngan" draws three sizes for three discriminators; "multiscale" draws all sizes
            from 4 px up for one.
        width: The generator's base channel count: 32 or 64. The three discriminators have twice it.
        blocks: The residual blocks in each word stage of "attngan".
        matching_weight: The weight of DAMSM's loss: 5 or 2.
        noise_deviation: That of the generator's noise.
        backbone: Your own backbone again, if the encoders were trained on one.
        backbone_weights: A local file in place of the download of their timm backbone.
        average_decay: The decay of the averaged generator, once warmed up.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1, since the matching loss's negatives span the batch.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999) or (0, 0.999)), by
            optimizer: "generator" and "discriminator".
    """

    family = "attngan"
    structure = ("image_size", "channels", "variant", "width", "blocks")
    habits = ("noise_deviation",)
    calibration_tokens: Tensor

    def __init__(
        self,
        encoders: str | Path | DAMSMModule | None = None,
        image_size: ImageSize = 256,
        channels: int = 3,
        variant: Literal["attngan", "multiscale"] = "attngan",
        width: int | None = None,
        blocks: int = 2,
        matching_weight: float | None = None,
        noise_deviation: float = 1.0,
        backbone: nn.Module | None = None,
        backbone_weights: str | None = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(
            ignore=["backbone", *["encoders"] * isinstance(encoders, nn.Module)]
        )
        require_choice(
            "image_size", as_size(image_size), [(side, side) for side in (32, 64, 128, 256)]
        )
        require_choice("channels", channels, (1, 3, 4))
        require_choice("variant", variant, ("attngan", "multiscale"))
        require_at_least(1, width=width, blocks=blocks)
        require_at_least(0, matching_weight=matching_weight, noise_deviation=noise_deviation)
        if micro_batches > 1:
            raise InputError(
                "micro_batches does not apply to AttnGAN: its negatives span the batch."
            )
        self.multiscale = variant == "multiscale"
        self.width = self.hparams["width"] = width or (64 if self.multiscale else 32)
        usual_weight = 2 if self.multiscale else 5
        self.matching_weight = usual_weight if matching_weight is None else matching_weight
        self.image_shapes = {"image": (channels, *as_size(image_size))}
        self.blocks = blocks
        self.noise_deviation = noise_deviation
        self.average_decay = average_decay
        self.backbone_weights = backbone_weights
        self.validation_metric = "val/r_precision", "max"
        self._source = None if isinstance(encoders, DAMSMModule) else encoders
        self._has_encoders = self._completing = False
        if backbone:
            self.pretrained["backbone"] = backbone
        if isinstance(encoders, DAMSMModule):
            self.pretrained = dict(encoders.pretrained) | self.pretrained
            self._take_encoders(encoders.family, encoders.inference_state())

    def build_networks(self, *arguments: Any, **facts: Any) -> None:
        super().build_networks(*arguments, **facts)
        self.text_encoder.requires_grad_(False)
        self.image_encoder.requires_grad_(False)
        self.image_encoder.register_load_state_dict_post_hook(self._note_encoders)
        (channels, side, _), text_width = self.image_shapes["image"], facts["encoders"]["width"]
        if self.multiscale:
            self.generator = multiscale.Generator(side, channels, self.width, text_width)
            judges = [multiscale.discriminator(side, channels, self.width, text_width)]
        else:
            self.generator = networks.Generator(side, channels, self.width, text_width, self.blocks)
            judges = [
                networks.discriminator(size, channels, 2 * self.width, text_width)
                for size in self.generator.sides
            ]
        self.discriminator = nn.ModuleList(judges)
        self.averaged_generator = self.add_average(self.generator, self.average_decay)
        tokens = self.vocabulary.encode([""] * CALIBRATION_CAPTIONS)
        self.register_buffer("calibration_tokens", tokens)
        betas = 0.0 if self.multiscale else 0.5, 0.999
        self.add_optimizer("discriminator", self.discriminator, lr=2e-4, betas=betas)
        self.add_optimizer("generator", self.generator, lr=2e-4, betas=betas)

    def train_batch(self, batch: Batch) -> None:
        prompt = self.prompt(batch["tokens"])
        drawing, sentence = self.generator(prompt), prompt.text.sentence
        reals = self._per_judge(pyramid(batch["image"], self.generator.sides[0]))
        fakes = self._per_judge(drawing.images)
        count = len(sentence)
        others = torch.arange(count, device=self.device)
        others = others.roll(count // 2) if self.multiscale else others[1:]
        mismatched, wrong = sentence[others], ~batch["alike"][:, others].diagonal()

        with self.updating("discriminator") as minimize:
            for judge, real, fake in zip(self.discriminator, reals, fakes):
                real_alone, real_fit, real_misfit = judge(real, [sentence, mismatched])
                fake = [image.detach() for image in fake]
                if self.multiscale:
                    fake_alone, fake_fit, fake_misfit = judge(fake, [sentence, mismatched])
                    misses = (
                        _as_fake(real_misfit, wrong) + _as_fake(fake_fit) + _as_fake(fake_misfit)
                    )
                    loss = (
                        _as_fake(-real_alone)
                        + _as_fake(fake_alone)
                        + _as_fake(-real_fit)
                        + misses / 3
                    )
                else:
                    fake_alone, fake_fit = judge(fake, [sentence])
                    misses = (
                        _as_fake(fake_alone) + _as_fake(fake_fit) + _as_fake(real_misfit, wrong)
                    )
                    loss = (_as_fake(-real_alone) + _as_fake(-real_fit)) / 2 + misses / 3
                minimize(adversarial=loss)

        with self.updating("generator") as minimize:
            verdicts = (judge(fake, [sentence]) for judge, fake in zip(self.discriminator, fakes))
            fooling = torch.stack([_as_fake(-logits) for pair in verdicts for logits in pair]).sum()
            terms = {"adversarial": fooling, **drawing.terms}
            if self.matching_weight:
                encoded = self.encode_images(drawing.images[-1])
                words, whole = matching_losses(*encoded, prompt.text, batch["alike"]).values()
                terms["matching"] = self.matching_weight * (words + whole)
            minimize(**terms)

    def _per_judge(self, images: list[Tensor]) -> list[list[Tensor]]:
        return [images] if self.multiscale else [[image] for image in images]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.facts:
            self.text_encoder.eval()
            self.image_encoder.eval()
        return self

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        """The vocabulary is the encoders', not the data's. `to` reads them, if that is needed."""
        self._completing = self.trainer.state.fn != "predict"

    def to(self, *arguments: Any, **options: Any) -> Self:
        """Also completes `setup`: Lightning calls nothing else between a resume's load and DDP."""
        if self._completing:
            self._completing = False
            if not self._has_encoders:
                if not self._source:
                    raise InputError(
                        "AttnGAN needs trained encoders. Train the damsm preset first, and give "
                        "its checkpoint as `encoders`."
                    )
                saved = read_model(self._source)
                self._take_encoders(saved.family, saved.state)
            options_of = self.learned()["encoders"]
            self.load_backbone(options_of["backbone"], options_of["backbone_size"])
        return super().to(*arguments, **options)

    def _take_encoders(self, family: str, state: dict[str, Tensor]) -> None:
        if family not in ("damsm", self.family) or "image_encoder.summary.bias" not in state:
            raise InputError(f"`encoders` must be a trained damsm model, not this {family}.")
        self.load_parts(state, ["text_encoder", "image_encoder"])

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

    def calibration_batches(self) -> Iterator[networks.Prompt]:
        return map(self.prompt, self.calibration_tokens.cpu().split(CALIBRATION_BATCH_SIZE))


def _as_fake(logits: Tensor, counted: Tensor | None = None) -> Tensor:
    """Binary cross-entropy against 0, over the `counted` logits. Negate them for that against 1."""
    losses = F.softplus(logits.to(torch.promote_types(logits.dtype, torch.float32)))
    return (
        losses.mean() if counted is None else (losses * counted).sum() / counted.sum().clamp(min=1)
    )
