"""What DAMSM and AttnGAN share: the two encoders, batches of captions, and R-precision."""

from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from pl_gans.core.batches import Batch, as_batch, batch_length
from pl_gans.errors import InputError
from pl_gans.layers import TimmBackbone, eval_view
from pl_gans.models.attngan.matching import (
    SMALL,
    ImageEncoder,
    alike_pairs,
    r_precision,
)
from pl_gans.models.attngan.text import Text, TextEncoder, Vocabulary
from pl_gans.models.shared.images import ImageModule
from pl_gans.randomness import stream
from pl_gans.ranks import from_all_ranks
from pl_gans.transforms import as_size, resize

OWN = "own"


class CaptionModule(ImageModule):
    """Its `facts` hold all that builds the encoders, so that they can pass between the two."""

    batch_keys = ("image", "caption", "group")
    backbone_weights: str | None

    def build_networks(
        self, vocabulary: list[str], channels: list[int] | None, encoders: dict[str, Any]
    ) -> None:
        self.vocabulary = Vocabulary(vocabulary, encoders["max_words"])
        self.text_encoder = TextEncoder(
            len(self.vocabulary), encoders["width"], encoders["text_encoder"]
        )
        self.image_encoder = ImageEncoder(channels, encoders["width"])
        self._scored: list[tuple[Tensor, ...]] = []

    def load_backbone(self, name: str, size: int | None) -> None:
        """Put the frozen backbone into `pretrained`, unless it is there or there is none."""
        if name == OWN and not self.pretrained:
            raise InputError("These encoders were trained on your own module. Pass it as backbone.")
        if name != SMALL and not self.pretrained:
            self.pretrained["backbone"] = TimmBackbone(name, size, (-2, -1), self.backbone_weights)
        self.place_pretrained()

    def encode_images(
        self, images: Tensor, encoder: nn.Module | None = None
    ) -> tuple[Tensor, Tensor]:
        backbone = self.pretrained.get("backbone")
        # AttnGAN may draw at another size than the encoders learned. A timm backbone has its own.
        if not isinstance(backbone, TimmBackbone):
            images = resize(images, as_size(self.learned()["encoders"]["image_size"]))
        return (encoder or self.image_encoder)(images, backbone)

    def on_train_start(self) -> None:
        super().on_train_start()
        words = getattr(self.trainer.datamodule, "facts", {}).get("vocabulary", [])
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
        alike = alike_pairs(tokens, groups).to(self.device, non_blocking=True)
        return super().prepare_batch(batch) | {"tokens": tokens, "groups": groups, "alike": alike}

    def scored_images(self, batch: Batch) -> Tensor:
        """The float images whose fit with the batch's captions validation measures."""
        raise NotImplementedError

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        grouped = "group" in (batch := as_batch(batch, self.batch_keys))
        batch = self.prepare_batch(batch)
        with self.inferring():
            text: Text = self.text_encoder(batch["tokens"])
            _, summary = self.encode_images(
                self.scored_images(batch), eval_view(self.image_encoder)
            )
        # Without groups, each image is its own.
        offset = 0 if grouped else (batch_idx * self.trainer.world_size + self.global_rank) << 20
        self._scored.append(
            (summary.cpu(), text.sentence.cpu(), batch["tokens"], batch["groups"] + offset)
        )

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        shares, self._scored = from_all_ranks(self._scored), []
        columns = zip(*(part for share in shares for part in share))
        scores = torch.tensor(r_precision(*map(torch.cat, columns)), device=self.device)
        self.log_scores(dict(zip(("r_precision", "r_precision_by_chance"), scores)), 1)

    on_test_epoch_end = on_validation_epoch_end
