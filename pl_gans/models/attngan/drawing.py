"""What a trained AttnGAN can do: the part of `AttnGANModule` that does not train."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.core.batches import Batch, as_batch
from pl_gans.core.examples import Examples
from pl_gans.metrics import Comparison, Images
from pl_gans.models.attngan.base import CaptionModule
from pl_gans.models.attngan.networks import Drawing, Prompt
from pl_gans.models.shared.family import Card
from pl_gans.models.shared.image_to_image import side_by_side
from pl_gans.randomness import draw_seed, stream
from pl_gans.transforms import to_float, to_uint8


class Attended(NamedTuple):
    """uint8 `images`; each one's known `words`; and for each, words x H/2 x W/2 `maps`.

    A pixel's weights in the last stage add up to 1 over the words.
    """

    images: Tensor
    words: list[list[str]]
    maps: list[Tensor]


class AttnGANDrawing(CaptionModule):
    """Results come from the averaged generator in eval mode, and are on the CPU."""

    text_method = "draw"
    generator: Any
    averaged_generator: nn.Module
    noise_deviation: float

    def forward(self, tokens: Tensor, noise: Tensor) -> Tensor:
        """Float images from `vocabulary.encode(captions)` and noise, differentiably."""
        self.refresh_averages()
        return self.averaged_generator(self.prompt(tokens, noise)).images[-1]

    def prompt(self, tokens: Tensor, noise: Tensor | None = None) -> Prompt:
        """Without `noise`, torch's global generator draws it."""
        if noise is None:
            noise = torch.randn(len(tokens), self.generator.noise_size, device=self.device)
        return Prompt(
            self.text_encoder(tokens), self.noise_deviation * noise.to(self.device, self.dtype)
        )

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
        self.learned()
        captions = self.vocabulary.checked(captions)
        images: list[Tensor] = []
        maps: list[Tensor] = []
        for drawing in self._drawings(captions, draw_seed() if seed is None else seed):
            images.append(to_uint8(drawing.images[-1]).cpu())
            maps += drawing.attention[-1].cpu() if attention else []
        if not attention:
            return torch.cat(images)
        words = [self.vocabulary.known(text)[: self.vocabulary.max_words] for text in captions]
        return Attended(
            torch.cat(images), words, [part[: len(row)] for part, row in zip(maps, words)]
        )

    def _drawings(
        self, captions: Sequence[str], seed: int, places: Sequence[int] = ()
    ) -> Iterator[Drawing]:
        """`places` take over from the count of repeats, for a set that is drawn in parts."""
        self.refresh_averages()
        network = self._averages[0].folded()
        tokens = self.vocabulary.encode(captions)
        seen = Counter[int]()
        noise = np.empty((len(tokens), self.generator.noise_size), np.float32)
        for index, row in enumerate(noise):
            key = zlib.crc32(tokens[index].numpy().astype("<i8").tobytes())
            seen[key] += 1
            place = places[index] if len(places) else seen[key]
            stream(seed, "caption", key, int(place)).standard_normal(dtype=np.float32, out=row)
        # On a CPU, one at a time costs little and leaves no rounding to the batch.
        size = 1 if self.device.type == "cpu" else 32
        for parts in zip(tokens.split(size), torch.from_numpy(noise).split(size)):
            with self.inferring():
                drawing = network(self.prompt(*parts))
            yield drawing

    def _images(self, captions: Sequence[str], seed: int, places: Sequence[int] = ()) -> Tensor:
        return torch.cat(
            [to_uint8(part.images[-1]).cpu() for part in self._drawings(captions, seed, places)]
        )

    def scored_images(self, batch: Batch) -> Tensor:
        return to_float(self._images(batch["caption"], 0)).to(self.device, self.dtype)

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """A uint8 image for each of the batch's captions."""
        captions = as_batch(batch, self.batch_keys)["caption"]
        return self._images(captions, batch_idx * self.trainer.world_size + self.global_rank)

    def preview(self, count: int, seed: int) -> Tensor:
        """Real images, each beside one drawn from its caption."""
        examples = Examples(self.trainer)
        real, captions = (
            examples.held_out_first(key).first(count).whole() for key in self.batch_keys[:2]
        )
        return side_by_side([real, self._images(captions, seed)])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        captions = examples.held_out_first("caption")

        def read(indices: Any) -> Tensor:
            texts = [captions.read(np.array([index % captions.length]))[0] for index in indices]
            return self._images(texts, seed, indices)  # type: ignore[arg-type]

        return {"": Comparison(examples.training("image"), Images(count, read))}

    def inference_networks(self) -> list[str]:
        return ["text_encoder", "averaged_generator"]

    def card(self) -> Card:
        return Card(
            "text-to-image",
            f"It draws {self.generator.sides[-1]} px images from captions, and holds the words of "
            "its training set.",
            'images = model.draw(["a caption"], seed=0)  # uint8, 1 x C x H x W',
        )
