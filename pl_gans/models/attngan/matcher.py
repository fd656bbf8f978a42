"""How well captions fit images."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.layers import eval_view
from pl_gans.media.reading import read_image
from pl_gans.models.attngan.matching import attend, cosines
from pl_gans.tasks import Card, Examples, Task
from pl_gans.tasks.images import ImageSource, Shape, as_paths, checked_images
from pl_gans.tasks.outputs import picture_files
from pl_gans.tasks.vocabulary import Vocabulary
from pl_gans.transforms import resize, to_float, to_rgb, to_uint8

PREVIEWED_WORDS = 5


class Matcher(Task):
    """Compares images of `shape` with captions. `encode(images, encoder)` adds any backbone."""

    methods = ("match",)

    def __init__(
        self,
        vocabulary: Vocabulary,
        text_encoder: nn.Module,
        image_encoder: nn.Module,
        encode: Callable[[Tensor, nn.Module], tuple[Tensor, Tensor]],
        shape: Shape,
    ) -> None:
        super().__init__(text_encoder, image_encoder)
        self.vocabulary, self.encode, self.shape = vocabulary, encode, shape

    def _encoded(self, images: Tensor, captions: Sequence[str]) -> tuple[Tensor, Tensor, Any]:
        text_encoder, image_encoder = map(eval_view, self.networks())
        return *self.encode(images, image_encoder), text_encoder(self.vocabulary.encode(captions))

    def __call__(self, images: Tensor, captions: Sequence[str]) -> Tensor:
        _, summary, text = self._encoded(images, captions)
        return cosines(summary, text.sentence)

    def match(self, images: ImageSource, captions: str | Sequence[str]) -> Tensor:
        """How well each of N uint8 images or files fits each of M captions: N x M, in [-1, 1]."""
        captions, channels, size = self.vocabulary.checked(captions), self.shape[0], self.shape[1:]
        if isinstance(images, Tensor):
            parts: Any = checked_images(images, channels).split(16)
        else:
            parts = (read_image(path, channels, size)[None] for path in as_paths(images))
        with self.inferring():
            floats = (to_float(resize(part, size, "bicubic")).to(self.reference) for part in parts)
            return torch.cat([self(part, captions).cpu() for part in floats])

    def predict(self, batch: dict[str, Any], seed: int) -> Tensor:
        """Each image's cosine with its own caption."""
        with self.inferring():
            return (
                self(to_float(batch["image"]).to(self.reference), batch["caption"]).diagonal().cpu()
            )

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """Each image, and then where each of its caption's first words looks."""
        images, captions = (
            examples.held_out_first(key).first(count).whole() for key in ("image", "caption")
        )
        images = to_rgb(to_float(images)).to(self.reference)
        with self.inferring():
            regions, _, text = self._encoded(images, captions)
            maps = (
                attend(regions, text).diagonal().permute(2, 0, 1).unflatten(2, regions.shape[1:3])
            )
        maps = maps / maps.amax((2, 3), keepdim=True) * text.mask[:, :, None, None]
        light = resize(maps[:, :PREVIEWED_WORDS], (images.shape[2], images.shape[3]))
        lit = (images[:, None] + 1) * light[:, :, None] - 1
        return to_uint8(torch.cat([images[:, None], lit], 1)).cpu()

    def card(self) -> Card:
        return Card(
            "zero-shot-image-classification",
            "It scores how well captions fit images, and can start an AttnGAN's training.",
            'scores = model.match("photo.jpg", ["a caption", "another"])  # 1 x 2 cosines',
        )

    def generate_files(self, text: list[str], input: Path) -> None:
        """Print each image's cosine with each caption, as JSON.

        Args:
            text: One or more captions.
        """
        rows = self.match(files := picture_files(input), text).tolist()
        print(
            json.dumps(
                {str(file): dict(zip(text, row)) for file, row in zip(files, rows)}, indent=2
            )
        )
