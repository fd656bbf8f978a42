"""Images from captions."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import require_at_least
from pl_gans.layers import folded
from pl_gans.metrics import Comparison, Images
from pl_gans.randomness import draw_seed, stream
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Task, input_counts, unseen_inputs
from pl_gans.tasks.images import Shape, side_by_side
from pl_gans.tasks.vocabulary import Vocabulary
from pl_gans.transforms import to_uint8


class Text(NamedTuple):
    """N x T x E `words`, N x E `sentence`, and an N x T `mask` that is true at real words."""

    words: Tensor
    sentence: Tensor
    mask: Tensor


@dataclass
class Prompt:
    """Encoded captions, and a row of standard normal noise for each."""

    text: Text
    noise: Tensor


@dataclass
class Drawing:
    """Images in [-1, 1], the N x T x H x W attention of each word stage, and any extra losses."""

    images: list[Tensor] = field(default_factory=list)
    attention: list[Tensor] = field(default_factory=list)
    terms: dict[str, Tensor] = field(default_factory=dict)


class Attended(NamedTuple):
    """uint8 `images`; each one's known `words`; and for each, words x H/2 x W/2 `maps`.

    A pixel's weights in the last stage add up to 1 over the words.
    """

    images: Tensor
    words: list[list[str]]
    maps: list[Tensor]


class TextToImage(Task):
    """Draws from captions, with networks in eval mode. Results are on the CPU.

    Args:
        vocabulary: The words that the encoder knows.
        text_encoder: From their numbers to a `Text`.
        generator: From a `Prompt`, with noise of its `noise_size`, to a `Drawing`.
        shape: (C, H, W) of the largest image.
        noise_deviation: The standard deviation of the noise.
    """

    methods = ("draw",)
    real_key = "image"

    def __init__(
        self,
        vocabulary: Vocabulary,
        text_encoder: nn.Module,
        generator: Any,
        shape: Shape,
        noise_deviation: float = 1,
    ) -> None:
        super().__init__(text_encoder, generator)
        self.vocabulary, self.text_encoder, self.generator = vocabulary, text_encoder, generator
        self.image_shapes, self.noise_deviation = {"image": shape}, noise_deviation

    def prompt(self, tokens: Tensor, noise: Tensor | None = None) -> Prompt:
        """Without `noise`, torch's global generator draws it."""
        if noise is None:
            noise = torch.randn(
                len(tokens), self.generator.noise_size, device=self.reference.device
            )
        return Prompt(self.text_encoder(tokens), self.noise_deviation * noise.to(self.reference))

    def draw(
        self, captions: str | Sequence[str], seed: int | None = None, attention: bool = False
    ) -> Tensor | Attended:
        """A uint8 image for each caption: N x C x H x W. Unknown words are ignored, with a warning.

        An image depends only on `seed`, its caption, and how often that caption came before.

        Args:
            captions: One or more.
            seed: Fixes the noise. `None` draws a seed.
            attention: Also return where each word was read.
        """
        captions = self.vocabulary.checked(captions)
        images: list[Tensor] = []
        maps: list[Tensor] = []
        for drawing in self._drawings(captions, draw_seed() if seed is None else seed):
            images.append(to_uint8(drawing.images[-1]).cpu())
            maps += drawing.attention[-1].cpu() if attention and drawing.attention else []
        if not attention:
            return torch.cat(images)
        words = [self.vocabulary.known(text)[: self.vocabulary.max_words] for text in captions]
        return Attended(
            torch.cat(images), words, [part[: len(row)] for part, row in zip(maps, words)]
        )

    def _drawings(
        self, captions: Iterable[str], seed: int, places: Sequence[int] = ()
    ) -> Iterator[Drawing]:
        """`places` take over from the count of repeats, for a set that is drawn in parts."""
        self._refresh()
        network, seen, numbered = folded(self.generator), Counter[int](), enumerate(captions)
        # On a CPU, one at a time costs little and leaves no rounding to the batch.
        while part := dict(islice(numbered, 1 if self.reference.device.type == "cpu" else 32)):
            tokens = self.vocabulary.encode(list(part.values()))
            noise = np.empty((len(part), self.generator.noise_size), np.float32)
            for index, numbers, row in zip(part, tokens.numpy(), noise):
                seen[key := zlib.crc32(numbers.astype("<i8").tobytes())] += 1
                place = int(places[index]) if len(places) else seen[key]
                stream(seed, "caption", key, place).standard_normal(dtype=np.float32, out=row)
            with self.inferring():
                drawing = network(self.prompt(tokens, torch.from_numpy(noise)))
            yield drawing

    def images(self, captions: Sequence[str], seed: int, places: Sequence[int] = ()) -> Tensor:
        """`draw`, for captions of the data, which need no checks."""
        drawings = self._drawings(captions, seed, places)
        return torch.cat([to_uint8(part.images[-1]).cpu() for part in drawings])

    def predict(self, batch: Batch, seed: int) -> Tensor:
        """A uint8 image for each of the batch's captions."""
        return self.images(batch["caption"], seed)

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """Real images, each beside one drawn from its caption."""
        real, captions = (
            examples.held_out_first(key).first(count).whole() for key in ("image", "caption")
        )
        return side_by_side([real, self.images(captions, seed)])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        captions, held = unseen_inputs(examples, "caption", count)

        def read(indices: Any) -> Tensor:
            texts = [captions.read(np.array([index % captions.length]))[0] for index in indices]
            return self.images(texts, seed, indices)  # type: ignore[arg-type]

        notes = input_counts(held, captions.length)
        return {
            "": Comparison(
                examples.training("image"), Images(count, read), notes, examples.uncropped("image")
            )
        }

    def card(self) -> Card:
        return Card(
            "text-to-image",
            f"It draws {self.image_shapes['image'][1]} px images from captions, and holds the "
            "words of its training set.",
            'images = model.draw(["a caption"], seed=0)  # uint8, 1 x C x H x W',
        )

    def generate_files(
        self,
        text: list[str],
        out: Path = outputs.SAMPLES,
        count: int = 1,
        seed: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Draw captions as PNG files.

        Args:
            text: One or more captions.
            count: How many images of each.
        """
        require_at_least(1, count=count)
        seed = outputs.choose_seed(seed)
        captions = (caption for caption in self.vocabulary.checked(text) for _ in range(count))
        images = (
            image
            for part in self._drawings(captions, seed)
            for image in to_uint8(part.images[-1]).cpu()
        )
        outputs.write_captioned(images, text, count, out, f"seed{seed}-", overwrite)
