"""DAMSM's training step."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch, as_batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.examples import Examples
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.layers import eval_view
from pl_gans.media.reading import read_image
from pl_gans.models.attngan.base import OWN, CaptionModule
from pl_gans.models.attngan.matching import INCEPTION, attend, cosines, matching_losses
from pl_gans.models.shared.family import Card
from pl_gans.models.shared.images import ImageSource, as_paths, checked_images
from pl_gans.transforms import ImageSize, as_size, resize, to_float, to_rgb, to_uint8

ADAM: dict[str, Any] = {
    "lr": 2e-3,
    "betas": (0.5, 0.999),
    "schedule": {"kind": "exponential", "unit": "epoch", "factor": 0.98, "final": 0.1},
}
PREVIEWED_WORDS = 5


class DAMSMModule(CaptionModule):
    """DAMSM (Xu et al., CVPR 2018): text and image encoders that agree, for `AttnGANModule`.

    The networks are built once the vocabulary is known: from the DataModule or from saved weights.
    Departures from the paper: words in any script are kept, identical captions are no negatives,
    and the vocabulary comes from the training split alone.

    Args:
        image_size: The side, or (height, width), of its images; at least 32.
        channels: 1, 3 or 4.
        width: The length of word and sentence vectors; even.
        text_encoder: AttnGAN's "lstm", or the multi-scale variant's "gru".
        max_words: A longer caption keeps a random subset in training, otherwise its first words.
        backbone: The name of a convolutional timm model, which is downloaded and frozen; "small",
            which is trained along; or your own frozen module, from RGB in [-1, 1] to a finer and
            a coarser map.
        backbone_weights: A local file in place of that download.
        backbone_size: The side at which a timm model sees images; by default its own.
        compiled: Compile the image encoder: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1, since the negatives span the batch.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-3 times 0.98 each epoch down to a tenth,
            betas (0.5, 0.999)), by optimizer: "text", which is clipped to 0.25, and "image".
    """

    family = "damsm"
    structure = ("width", "text_encoder", "max_words", "backbone", "backbone_size")
    habits = ("image_size", "channels")
    text_method = "match"

    def __init__(
        self,
        image_size: ImageSize = 256,
        channels: int = 3,
        width: int = 256,
        text_encoder: Literal["lstm", "gru"] = "lstm",
        max_words: int = 18,
        backbone: str | nn.Module = INCEPTION,
        backbone_weights: str | None = None,
        backbone_size: int | None = None,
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
        require_at_least(1, max_words=max_words)
        require_at_least(32, image_size=min(as_size(image_size)), backbone_size=backbone_size)
        if width < 2 or width % 2:
            raise InputError(f"width must be even and at least 2, not {width}.")
        if micro_batches > 1:
            raise InputError("micro_batches does not apply to DAMSM: its negatives span the batch.")
        self.image_shapes = {"image": (channels, *as_size(image_size))}
        self.backbone, self.backbone_size = backbone, backbone_size
        self.backbone_weights = backbone_weights
        self.validation_metric = "val/r_precision", "max"

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        """A loaded model keeps its vocabulary, and passes over words that are new to it."""
        self.load_backbone(self.backbone, self.backbone_size)
        if self.facts is None:
            self.learn_vocabulary((facts or self.learned())["vocabulary"])

    def learn_vocabulary(self, words: Sequence[str]) -> None:
        """Build the networks for these words. A fit with your own DataLoader needs this call."""
        self.load_backbone(self.backbone, self.backbone_size)
        channels = None
        if backbone := self.pretrained.get("backbone"):
            blank = torch.zeros(1, 3, *self.image_shapes["image"][1:], device=self.device)
            channels = [part.shape[1] for part in backbone(blank.to(self.dtype))]
        options = {key: self.hparams[key] for key in (*self.structure, "image_size")}
        self.learn(vocabulary=list(words), channels=channels, encoders=options)

    def build_networks(self, *arguments: Any, **facts: Any) -> None:
        super().build_networks(*arguments, **facts)
        self.add_optimizer("text", self.text_encoder, clip_norm=0.25, **ADAM)
        self.add_optimizer("image", self.image_encoder, **ADAM)

    def train_batch(self, batch: Batch) -> None:
        with self.updating("text", "image") as minimize:
            text = self.text_encoder(batch["tokens"])
            minimize(**matching_losses(*self.encode_images(batch["image"]), text, batch["alike"]))

    def forward(self, images: Tensor, captions: Sequence[str]) -> Tensor:
        """The cosine of each float image with each caption, differentiably and in eval mode."""
        _, summary = self.encode_images(images, eval_view(self.image_encoder))
        return cosines(
            summary, eval_view(self.text_encoder)(self.vocabulary.encode(captions)).sentence
        )

    def match(self, images: ImageSource, captions: str | Sequence[str]) -> Tensor:
        """How well each of N uint8 images or files fits each of M captions: N x M, in [-1, 1]."""
        self.learned()
        self.load_backbone(self.backbone, self.backbone_size)
        captions, (channels, height, width) = (
            self.vocabulary.checked(captions),
            self.image_shapes["image"],
        )
        if isinstance(images, Tensor):
            parts: Any = checked_images(images, channels).split(16)
        else:
            parts = (read_image(path, channels, (height, width))[None] for path in as_paths(images))
        with self.inferring():
            floats = (to_float(resize(part, (height, width), "bicubic")) for part in parts)
            return torch.cat(
                [self(part.to(self.device, self.dtype), captions).cpu() for part in floats]
            )

    def scored_images(self, batch: Batch) -> Tensor:
        return batch["image"]

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Each image's cosine with its own caption."""
        batch = self.prepare_batch(as_batch(batch, self.batch_keys))
        with self.inferring():
            return self(batch["image"], batch["caption"]).diagonal().cpu()

    def preview(self, count: int, seed: int) -> Tensor:
        """Each image, and then where each of its caption's first words looks."""
        examples = Examples(self.trainer)
        images, captions = (
            examples.held_out_first(key).first(count).whole() for key in self.batch_keys[:2]
        )
        images = to_rgb(to_float(images)).to(self.device, self.dtype)
        with self.inferring():
            regions, _ = self.encode_images(images, eval_view(self.image_encoder))
            text = eval_view(self.text_encoder)(self.vocabulary.encode(captions))
            maps = (
                attend(regions, text).diagonal().permute(2, 0, 1).unflatten(2, regions.shape[1:3])
            )
        maps = maps / maps.amax((2, 3), keepdim=True) * text.mask[:, :, None, None]
        light = resize(maps[:, :PREVIEWED_WORDS], (images.shape[2], images.shape[3]))
        lit = (images[:, None] + 1) * light[:, :, None] - 1
        return to_uint8(torch.cat([images[:, None], lit], 1)).cpu()

    def inference_networks(self) -> list[str]:
        return ["text_encoder", "image_encoder"]

    def card(self) -> Card:
        return Card(
            "zero-shot-image-classification",
            "It scores how well captions fit images, and can start an AttnGAN's training.",
            'scores = model.match("photo.jpg", ["a caption", "another"])  # 1 x 2 cosines',
        )
