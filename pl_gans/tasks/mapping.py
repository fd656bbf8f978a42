"""Takes images of any size and depth through a network from images to images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.errors import require_at_least
from pl_gans.files import PathLike
from pl_gans.layers import with_fixed_statistics
from pl_gans.media.bands import suffix_for, write_bands
from pl_gans.media.reading import Half, read_image, read_values
from pl_gans.media.writing import write_image
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Graph
from pl_gans.tasks.images import ImageSource, as_paths, checked_images, images_at_once
from pl_gans.transforms import pad_to_multiple, resize, spread_crops, tiled, to_float, to_uint8

Results = Tensor | list[Tensor]
# Mirroring the border needs a few pixels, even after the generators' two halvings.
LEAST_SIDE = 16
# An input is far larger than those in training from this ratio of their sides on.
FAR_LARGER = 1.5


@dataclass(frozen=True)
class Tiling:
    """What a network needs of its inputs' sizes.

    Args:
        multiple: It takes sides that are multiples of this.
        margin: How many pixels around a tile it is shown as well: a multiple of `multiple`.
        scale: How many times larger its output is.
    """

    multiple: int = 1
    margin: int = 32
    scale: int = 1

    @classmethod
    def for_size(cls, size: tuple[int, int], scale: int = 1) -> Tiling:
        """For a network of which it is known only that it takes this size."""
        multiple = min(256, *(side & -side for side in size))
        return cls(multiple, max(64, multiple), scale)

    def run(
        self,
        network: nn.Module,
        images: Tensor,
        tile: int,
        *conditions: Tensor,
        progress: bool = False,
    ) -> Tensor:
        """`network(images, *conditions)` on the CPU, in the images' type. Large ones are tiled."""
        require_at_least(LEAST_SIDE, tile=tile)
        (height, width), weight = images.shape[2:], next(network.parameters())
        padded = pad_to_multiple(images, self.multiple, LEAST_SIDE if self.multiple > 1 else 1)

        def floats(part: Tensor) -> Tensor:
            part = to_float(part.to(weight.device)).to(weight.dtype)
            return part.contiguous(memory_format=torch.channels_last)

        def apply(view: nn.Module, part: Tensor, *given: Tensor) -> Tensor:
            result = view(floats(part), *given)
            return (
                result.to(images.dtype) if images.is_floating_point() else to_uint8(result)
            ).cpu()

        def in_tiles(image: Tensor, *given: Tensor) -> Tensor:
            crops = floats(
                spread_crops(image, self._rounded(max(tile * 3 // 8, 2 * self.multiple)))
            )
            view = with_fixed_statistics(
                network, crops, *(part.expand(len(crops), -1) for part in given)
            )
            return tiled(
                lambda window: apply(view, window, *given),
                image,
                self._rounded(tile),
                self.margin,
                self.scale,
                progress,
            )

        if height * width <= 2 * tile**2:
            result = apply(network, padded, *conditions)
        else:
            result = torch.cat(
                list(map(in_tiles, *(part.split(1) for part in (padded, *conditions))))
            )
        return result[:, :, : height * self.scale, : width * self.scale]

    def _rounded(self, side: int) -> int:
        return -(-side // self.multiple) * self.multiple

    def graph(
        self, name: str, network: nn.Module, channels: int, note: str = "", **conditions: Tensor
    ) -> Graph:
        sides = [max(LEAST_SIDE, self.multiple) * count for count in (2, 3)]
        generator = torch.Generator().manual_seed(0)
        inputs = torch.rand(3, channels, *sides, generator=generator) * 2 - 1
        steps = f", with sides that are multiples of {self.multiple}" if self.multiple > 1 else ""
        note = f"`inputs` (N x {channels} x H x W in [-1, 1]{steps}){note}"
        return Graph(name, network, {"inputs": inputs, **conditions}, note, self.multiple)


@dataclass(frozen=True)
class Side:
    """The inputs or the results of a mapping, as the training data had them.

    Args:
        channels: How many.
        labels: The values stand for classes, and must never be blended.
        form: How the files held their bands, where they were no ordinary 8-bit pictures.
        value_range: The values in such files that stand for -1 and 1.
    """

    channels: int
    labels: bool = False
    form: dict[str, Any] | None = None
    value_range: tuple[float, float] | None = None

    @classmethod
    def of(cls, data: Mapping[str, Any], key: str, channels: int) -> Side:
        """From the settings of a model's data, for the images under this key."""
        form = (data.get("forms") or {}).get(key)
        if not form and channels not in (1, 3, 4):
            form = {"suffix": ".tif", "dtype": "float32", "first": False}
        return cls(channels, data.get("label_map") == key, form, form and form.get("value_range"))

    def resize(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        return resize(images, size, "nearest" if self.labels else "bicubic")

    def read(
        self, path: PathLike, size: tuple[int, int] | None = None, half: Half | None = None
    ) -> Tensor:
        """C x H x W: floats for a side that has a `form`, and otherwise uint8."""
        options: dict[str, Any] = {"half": half, "nearest": self.labels}
        if self.form:
            return read_values(
                path, self.channels, size, "stretch", value_range=self.value_range, **options
            )
        return read_image(path, self.channels, size, "stretch", **options)

    def write(self, image: Tensor, path: Path) -> None:
        if self.form:
            write_bands(to_float(image), path, self.form, self.value_range)
        else:
            write_image(to_uint8(image), path)


def each_batch(
    source: ImageSource,
    side: Side,
    device: torch.device,
    convert: Callable[[Tensor, slice], Tensor],
    scale: int = 1,
) -> Results:
    """Join `convert(images, their places)` over all of `source`, a few images at a time.

    One C x H x W image gives one. A list of images or files gives a batch, or a list where their
    sizes differ.
    """
    if not isinstance(source, Tensor):
        images = (
            item if isinstance(item, Tensor) else side.read(item) for item in as_paths(source)
        )
        results = [
            convert(checked_images(image[None], side.channels, True), slice(index, index + 1))[0]
            for index, image in enumerate(images)
        ]
        return torch.stack(results) if len({item.shape for item in results}) == 1 else results
    batch = checked_images(source[None] if source.ndim == 3 else source, side.channels, True)
    size = images_at_once(device, batch[0, 0].numel() * scale**2)
    places = [slice(start, start + size) for start in range(0, len(batch), size)]
    result = torch.cat([convert(batch[place], place) for place in places])
    return result[0] if source.ndim == 3 else result


def at_trained_scale(
    convert: Callable[[Tensor], Tensor],
    images: Tensor,
    size: tuple[int, int] | None,
    sides: tuple[Side, Side],
    keeps_detail: bool,
    limit: float = FAR_LARGER,
) -> Tensor:
    """`convert(images)`, with images over `limit` times the trained `size` shrunk to it and back.

    With `keeps_detail`, only the change is enlarged, and it is added to the images.
    """
    height, width = images.shape[2:]
    excess = min(height / size[0], width / size[1]) if size else 1
    if excess <= limit:
        return convert(images)
    small = sides[0].resize(images, (round(height / excess), round(width / excess))).cpu()
    if not keeps_detail:
        return sides[1].resize(convert(small), (height, width))
    result = resize(convert(small).float() - small, (height, width), "bicubic").add_(images.cpu())
    return (
        result.clamp_(-1, 1).to(images.dtype)
        if images.is_floating_point()
        else result.round_().clamp_(0, 255).byte()
    )


def translate_files(
    translate: Callable[[Tensor], Any],
    sides: tuple[Side, Side],
    source: Path,
    out: Path,
    overwrite: bool,
    half: Half | None,
    size: tuple[int, int] | None,
) -> None:
    """The body of a translator's `generate`. Results take the form of the training targets."""
    first, second = sides

    def convert(file: Path, path: Path) -> None:
        image = first.read(file, size, half)
        second.write(translate(to_float(image) if second.form else image), path)

    suffix = suffix_for(second.form, second.channels) if second.form else ".png"
    outputs.convert_files(
        source,
        out,
        overwrite,
        convert,
        suffix,
        lambda root: outputs.picture_names(root, bool(first.form)),
    )
