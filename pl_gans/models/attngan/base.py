"""What DAMSM and AttnGAN share: the two encoders, batches of captions, and R-precision."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from pl_gans.core.batches import Batch, batch_length
from pl_gans.core.module import GANModule
from pl_gans.core.protocols import HasFacts
from pl_gans.errors import InputError, require_size
from pl_gans.layers import TimmBackbone, eval_view
from pl_gans.models.attngan.matching import SMALL, ImageEncoder, alike_pairs, r_precision
from pl_gans.models.attngan.text import TextEncoder
from pl_gans.randomness import stream
from pl_gans.tasks.vocabulary import Vocabulary
from pl_gans.transforms import as_size, resize, upload

OWN = "own"


class CaptionModule(GANModule):
    """Its `facts` hold all that builds the encoders, so that they can pass between the two."""

    batch_keys = ("image", "caption", "group")
    backbone_weights: str | None

    def build_networks(
        self, vocabulary: list[str], channels: list[int] | None, encoders: dict[str, Any]
    ) -> None:
        require_size(width=encoders["width"], max_words=encoders["max_words"])
        self.vocabulary = Vocabulary(vocabulary, encoders["max_words"])
        self.text_encoder = TextEncoder(
            len(self.vocabulary), encoders["width"], encoders["text_encoder"]
        )
        self.image_encoder = ImageEncoder(channels, encoders["width"])
        self.name_backbone(encoders["backbone"], encoders["backbone_size"])

    def name_backbone(self, name: str, size: int | None) -> None:
        self.backbone_name = name
        if name != SMALL:
            build = partial(TimmBackbone, name, size, (-2, -1), self.backbone_weights)
            self.add_pretrained(
                "backbone", _missing_backbone if name == OWN else build, scores=True
            )

    def frozen_backbone(self) -> nn.Module | None:
        return None if self.backbone_name == SMALL else self.pretrained_network("backbone")

    def encode_images(
        self, images: Tensor, encoder: nn.Module | None = None
    ) -> tuple[Tensor, Tensor]:
        backbone = self.frozen_backbone()
        # AttnGAN may draw at another size than the encoders learned. A timm backbone has its own.
        if not isinstance(backbone, TimmBackbone):
            images = resize(images, as_size(self.learned()["encoders"]["image_size"]))
        return (encoder or self.image_encoder)(images, backbone)

    def on_train_start(self) -> None:
        super().on_train_start()
        data = self.trainer.datamodule
        words = data.facts.get("vocabulary", []) if isinstance(data, HasFacts) else []
        if lost := [word for word in words if word not in self.vocabulary.numbers]:
            problem = (
                f"The encoders do not know {len(lost)} of the captions' {len(words)} words, such "
                f"as {', '.join(lost[:5])}."
            )
            if 2 * len(lost) > len(words):
                raise InputError(f"{problem} Train new ones on these captions.")
            rank_zero_warn(f"{problem} Those are left out.")

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        if batch_length(batch) < 2:
            raise InputError(
                "Captions are matched within the batch, so it needs at least 2 images."
            )

    def prepare_batch(self, batch: Batch) -> Batch:
        if "caption" not in batch:
            raise InputError(f"A batch needs a 'caption' for each image, but has {sorted(batch)}.")
        training = self.trainer.training
        random = (
            stream(self.seed, "words", self.global_step, self.global_rank) if training else None
        )
        tokens = self.vocabulary.encode(batch["caption"], random)
        groups = batch["group"].cpu() if "group" in batch else torch.arange(len(tokens))
        alike = upload(alike_pairs(tokens, groups), self.device)
        return super().prepare_batch(batch) | {"tokens": tokens, "groups": groups, "alike": alike}

    def scored_images(self, batch: Batch) -> Tensor:
        """The float images whose fit with the batch's captions validation measures."""
        return batch["image"]

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        # Without groups, each image is its own.
        offset = (
            0 if "group" in batch else (index * self.trainer.world_size + self.global_rank) << 20
        )
        batch = self.prepare_batch(batch)
        with self.task.inferring():
            sentence = self.text_encoder(batch["tokens"]).sentence
            _, summary = self.encode_images(
                self.scored_images(batch), eval_view(self.image_encoder)
            )
        return {
            "summaries": summary,
            "sentences": sentence,
            "tokens": batch["tokens"],
            "groups": batch["groups"] + offset,
        }

    def summarize_scores(self, columns: dict[str, Tensor]) -> dict[str, Any]:
        return dict(zip(("r_precision", "r_precision_by_chance"), r_precision(**columns)))


def _missing_backbone() -> nn.Module:
    raise InputError("These encoders were trained on your own module. Pass it as backbone.")
