"""DAMSM's training step."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.models.attngan.base import OWN, CaptionModule
from pl_gans.models.attngan.matcher import Matcher
from pl_gans.models.attngan.matching import INCEPTION, matching_losses
from pl_gans.transforms import ImageSize, as_size, limited_size

ADAM: dict[str, Any] = {
    "lr": 2e-3,
    "betas": (0.5, 0.999),
    "schedule": {
        "kind": "exponential",
        "unit": "epoch",
        "factor": 0.98,
        "final": 0.1,
        "length": 200,
    },
}
ENCODER_OPTIONS = ("width", "text_encoder", "max_words", "backbone", "backbone_size", "image_size")


class DAMSMModule(CaptionModule):
    """DAMSM (Xu et al., CVPR 2018): text and image encoders that agree, for `AttnGANModule`.

    The networks are built once the vocabulary is known: from the DataModule or from saved weights.
    Departures from the paper: words in any script are kept, identical captions are no negatives,
    and the vocabulary comes from the training split alone.

    Args:
        image_size: The side, or (height, width), of its images; at least 32.
        channels: The images' channels: 1 (grey), 3 (RGB) or 4 (RGBA).
        width: The length of word and sentence vectors; even.
        text_encoder: AttnGAN's "lstm", or the multi-scale variant's "gru".
        max_words: A longer caption keeps a random subset in training, otherwise its first words.
        backbone: The name of a convolutional timm model, which is downloaded and frozen; "small",
            which is trained along; or your own frozen module, from RGB in [-1, 1] to a finer and
            a coarser map.
        backbone_weights: A local file of the backbone's weights, in place of the download.
        backbone_size: The side at which a timm model sees images; by default its own.
        compiled: Compile the image encoder: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1, since the negatives span the batch.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-3 times 0.98 in each 200th of the run, down
            to a tenth, betas (0.5, 0.999)), by optimizer: "text", which is clipped to 0.25, and
            "image".
    """

    family = "damsm"
    match = delegated(Matcher.match)

    def __init__(
        self,
        image_size: Exported[ImageSize] = 256,
        channels: Exported[int] = 3,
        width: Fixed[int] = 256,
        text_encoder: Fixed[Literal["lstm", "gru"]] = "lstm",
        max_words: Fixed[int] = 18,
        backbone: Fixed[str | nn.Module] = INCEPTION,
        backbone_weights: str | None = None,
        backbone_size: Fixed[int | None] = None,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        if isinstance(backbone, nn.Module):
            self.pretrained["backbone"], backbone = backbone, OWN
        self.save_hyperparameters()
        require_choice("channels", channels, (1, 3, 4))
        require_choice("text_encoder", text_encoder, ("lstm", "gru"))
        require_size(width=width, max_words=max_words, side=backbone_size)
        require_at_least(32, image_size=min(limited_size(image_size)), backbone_size=backbone_size)
        if width < 2 or width % 2:
            raise InputError(f"width must be even and at least 2, not {width}.")
        if micro_batches > 1:
            raise InputError("micro_batches does not apply to DAMSM: its negatives span the batch.")
        self.image_shapes = {"image": (channels, *as_size(image_size))}
        self.backbone_weights = backbone_weights
        self.name_backbone(backbone, backbone_size)
        self.validation_metric = "val/r_precision", "max"

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        """A loaded model keeps its vocabulary, and passes over words that are new to it."""
        if self.facts is None:
            self.learn_vocabulary((facts or self.learned())["vocabulary"])

    def learn_vocabulary(self, words: Sequence[str]) -> None:
        """Build the networks for these words. A fit with your own DataLoader needs this call."""
        channels = None
        if backbone := self.frozen_backbone():
            self.place_pretrained()
            blank = torch.zeros(1, 3, *self.image_shapes["image"][1:], device=self.device)
            channels = [part.shape[1] for part in backbone(blank.to(self.dtype))]
        options = {key: self.hparams[key] for key in ENCODER_OPTIONS}
        self.learn(vocabulary=list(words), channels=channels, encoders=options)

    def build_networks(self, *arguments: Any, **facts: Any) -> None:
        super().build_networks(*arguments, **facts)
        self.add_optimizer("text", self.text_encoder, clip_norm=0.25, **ADAM)
        self.add_optimizer("image", self.image_encoder, **ADAM)
        encoders, shape = (self.text_encoder, self.image_encoder), self.image_shapes["image"]
        self.task = Matcher(self.vocabulary, *encoders, self.encode_images, shape)

    def train_batch(self, batch: Batch) -> None:
        with self.updating("text", "image") as minimize:
            text = self.text_encoder(batch["tokens"])
            regions, summary = self.encode_images(batch["image"])
            minimize(
                **matching_losses(regions, summary, text, batch["alike"]),
                **self.extra_losses("text", batch, {"image": summary, "text": text.sentence}),
            )

    def forward(self, images: Tensor, captions: Sequence[str]) -> Tensor:
        """The cosine of each float image with each caption, differentiably and in eval mode."""
        return self.task(images, captions)
