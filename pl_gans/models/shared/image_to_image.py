"""The base of families that turn an image of any size into another."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.core.batches import as_batch
from pl_gans.errors import InputError, require_at_least
from pl_gans.layers import with_fixed_statistics
from pl_gans.media.reading import read_image
from pl_gans.models.shared.family import Graph
from pl_gans.models.shared.images import ImageModule, ImageSource, as_paths, checked_images
from pl_gans.transforms import pad_to_multiple, spread_crops, tiled, to_float, to_rgb, to_uint8

Results = Tensor | list[Tensor]
# Mirroring the border needs a few pixels, even after the generators' two halvings.
LEAST_SIDE = 16


class ImageToImageModule(ImageModule):
    """Reads files, forms batches, pads, and tiles. A subclass sets these attributes.

    Attributes:
        input_channels: Those of the generator's input.
        multiple: The generator takes sides that are multiples of this.
        margin: How many pixels around a tile it is shown as well: a multiple of `multiple`.
        scale: How many times larger its output is.
    """

    input_method = "translate"
    input_channels: int
    multiple: int
    margin: int
    scale = 1

    def each_batch(
        self, source: ImageSource, convert: Callable[[Tensor, slice], Tensor]
    ) -> Results:
        """Join `convert(images, their places)` over all of `source`, a few images at a time.

        One C x H x W image gives one. A list of images or files gives a batch, or a list where
        their sizes differ.
        """
        if not isinstance(source, Tensor):
            results = [
                convert(self._one(item), slice(index, index + 1))[0]
                for index, item in enumerate(as_paths(source))
            ]
            return torch.stack(results) if len({item.shape for item in results}) == 1 else results
        images = checked_images(source[None] if source.ndim == 3 else source, self.input_channels)
        size = self.images_at_once(images[0, 0].numel() * self.scale**2)
        places = [slice(start, start + size) for start in range(0, len(images), size)]
        result = torch.cat([convert(images[place], place) for place in places])
        return result[0] if source.ndim == 3 else result

    def _one(self, item: Any) -> Tensor:
        image = item if isinstance(item, Tensor) else read_image(item, self.input_channels)
        return checked_images(image[None], self.input_channels)

    def run(self, network: nn.Module, images: Tensor, tile: int, *conditions: Tensor) -> Tensor:
        """uint8 results of `network(images, *conditions)` on the CPU; large ones in tiles."""
        require_at_least(LEAST_SIDE, tile=tile)
        height, width = images.shape[2:]
        images = pad_to_multiple(images, self.multiple, LEAST_SIDE if self.multiple > 1 else 1)
        with self.inferring():
            if height * width <= 2 * tile**2:
                result = to_uint8(network(self._floats(images), *conditions)).cpu()
            else:
                parts = zip(*(part.split(1) for part in (images, *conditions)))
                result = torch.cat([self._in_tiles(network, tile, *part) for part in parts])
        return result[:, :, : height * self.scale, : width * self.scale]

    def _in_tiles(
        self, network: nn.Module, tile: int, image: Tensor, *conditions: Tensor
    ) -> Tensor:
        def rounded(side: int) -> int:
            return -(-side // self.multiple) * self.multiple

        crops = self._floats(spread_crops(image, rounded(max(tile * 3 // 8, 2 * self.multiple))))
        repeated = [part.expand(len(crops), -1) for part in conditions]
        local = with_fixed_statistics(network, crops, *repeated)

        def convert(window: Tensor) -> Tensor:
            return to_uint8(local(self._floats(window), *conditions)).cpu()

        return tiled(convert, image, rounded(tile), self.margin, self.scale)

    def _floats(self, images: Tensor) -> Tensor:
        images = to_float(images.to(self.device)).to(self.dtype)
        return images.contiguous(memory_format=torch.channels_last)

    def graph(self, name: str, network: nn.Module, note: str = "", **conditions: Tensor) -> Graph:
        sides = [max(LEAST_SIDE, self.multiple) * count for count in (2, 3)]
        generator = torch.Generator().manual_seed(0)
        inputs = torch.rand(3, self.input_channels, *sides, generator=generator) * 2 - 1
        steps = f", with sides that are multiples of {self.multiple}" * (self.multiple > 1)
        note = f"`inputs` (N x {self.input_channels} x H x W in [-1, 1]{steps}){note}"
        return Graph(name, network, {"inputs": inputs, **conditions}, note, self.multiple)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int) -> Results:
        """uint8 results for the batch's first key, with the default options."""
        images = as_batch(batch, self.batch_keys).get(self.batch_keys[0])
        if images is None:
            raise InputError(f"A batch needs the key {self.batch_keys[0]!r}.")
        return getattr(self, str(self.input_method))(to_uint8(images))


def side_by_side(batches: Sequence[Any]) -> Tensor:
    """K uint8 batches of one size, with any channels, as N x K x 3 x H x W for `SampleGrid`."""
    count = min(map(len, batches))
    return torch.stack([to_uint8(to_rgb(to_float(batch[:count]))) for batch in batches], 1)
