"""Super-resolution of images of any size."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.files import PathLike
from pl_gans.layers import eval_view
from pl_gans.media.reading import Half, color_profile, has_transparency, read_image
from pl_gans.media.writing import write_image
from pl_gans.metrics import luma_psnr, luma_ssim
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Graph, Task
from pl_gans.tasks.images import ImageSource, Shape, as_paths, side_by_side
from pl_gans.tasks.mapping import Results, Side, Tiling, each_batch
from pl_gans.transforms import center_crop, pad_to_multiple, resize, to_uint8

# The side of a tile's result, which is what memory depends on.
OUTPUT_TILE = 768
Format = Literal["png", "jpeg", "jpg", "webp"]


class Upscaler(Task):
    """Enlarges images with a generator that was trained on "low" and "high" crops.

    Args:
        generator: From N x C x H x W to N x C x (H x `scale`) x (W x `scale`), both in [-1, 1].
        low_shape: (C, H, W) of its inputs in training.
        scale: How many times it enlarges.
        tiling: The sizes that the generator takes; by default multiples of the training size's.
    """

    methods = ("upscale",)

    def __init__(
        self, generator: nn.Module, low_shape: Shape, scale: int, tiling: Tiling | None = None
    ) -> None:
        super().__init__(generator)
        channels, height, width = low_shape
        self.generator, self.channels, self.scale = generator, channels, scale
        self.image_shapes = {"low": low_shape, "high": (channels, height * scale, width * scale)}
        self.tiling = tiling or Tiling.for_size((height, width), scale)

    def scored_networks(self) -> Mapping[str, nn.Module]:
        """What validation scores, by the prefix of the scores' names. The first is the default."""
        self._refresh()
        return {"": eval_view(self.generator)}

    def network(self) -> nn.Module:
        return next(iter(self.scored_networks().values()))

    def upscale(
        self, images: ImageSource, tile: int | None = None, ensemble: bool = False
    ) -> Results:
        """Results on the CPU, `scale` times as high and as wide. Transparency is kept.

        Args:
            images: N x C x H x W, as uint8 or as floats in [-1, 1]; or one or more files. For an
                RGB model, a fourth channel is alpha, and is enlarged bicubically.
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares, with
                the same result. By default it is 768 / `scale`.
            ensemble: Average over the eight mirrored and transposed forms, at eight times the cost.
        """
        return self.enlarge(self.network(), images, tile, ensemble)

    def enlarge(
        self,
        network: nn.Module,
        images: ImageSource,
        tile: int | None = None,
        ensemble: bool = False,
    ) -> Results:
        side = OUTPUT_TILE // self.scale if tile is None else tile
        network = _Ensemble(network) if ensemble else network
        if not isinstance(images, Tensor):
            read = (
                item if isinstance(item, Tensor) else self._read(item) for item in as_paths(images)
            )
            results = [torch.as_tensor(self.enlarge(network, image, tile)) for image in read]
            return torch.stack(results) if len({item.shape for item in results}) == 1 else results

        def convert(batch: Tensor, _: slice) -> Tensor:
            colors = self.tiling.run(network, batch[:, : self.channels], side)
            if batch.shape[1] == self.channels:
                return colors
            alpha = resize(batch[:, 3:].cpu(), (colors.shape[2], colors.shape[3]), "bicubic")
            return torch.cat([colors, alpha], 1)

        transparent = self.channels == 3 and images.shape[-3:-2] == (4,)
        with self.inferring():
            return each_batch(
                images,
                Side(4 if transparent else self.channels),
                self.reference.device,
                convert,
                self.scale,
            )

    def _read(self, path: PathLike, size: tuple[int, int] | None = None, **options: Any) -> Tensor:
        channels = 4 if self.channels == 3 and has_transparency(path) else self.channels
        return read_image(path, channels, size, "stretch", **options)

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """Each image's scores on luma, without a border of `scale`, beside bicubic's."""
        low, high = to_uint8(batch["low"]), to_uint8(batch["high"])
        results = {"bicubic_": resize(low, (high.shape[2], high.shape[3]), "bicubic")}
        for prefix, network in self.scored_networks().items():
            results[prefix] = torch.as_tensor(self.enlarge(network, low)).to(high.device)
        scores = {}
        for prefix, result in results.items():
            scores[f"{prefix}psnr"] = luma_psnr(result, high, self.scale)
            scores[f"{prefix}ssim"] = luma_ssim(result, high, self.scale)
            if "lpips" in pretrained:
                scores[f"{prefix}lpips"] = pretrained["lpips"].measure(result, high)
        return scores

    def predict(self, batch: Batch, seed: int) -> Results:
        return self.upscale(to_uint8(batch["low"]))

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """The centres of photos: enlarged bicubically, by the model, and as they are."""
        photos = examples.held_out_first("high").first(count)
        size, small = (self.image_shapes[key][1:] for key in ("high", "low"))
        rows = (photos.read(np.array([index])) for index in range(photos.length))
        high = torch.cat([center_crop(pad_to_multiple(row, 1, max(size)), size) for row in rows])
        low = resize(high, small, "bicubic")
        return side_by_side([resize(low, size, "bicubic"), self.upscale(low), high])

    def card(self) -> Card:
        return Card(
            "image-to-image",
            f"It enlarges images of any size {self.scale} times.",
            'images = model.upscale("input.png")  # uint8, 1 x C x H x W',
        )

    def graphs(self) -> list[Graph]:
        return [self.tiling.graph("model", self.network(), self.channels)]

    def generate_files(
        self,
        input: Path,
        out: Path = outputs.SAMPLES,
        format: Format = "png",
        ensemble: bool = False,
        half: Half | None = None,
        image_size: tuple[int, int] | None = None,
        tile: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Enlarge files. Each keeps its transparency and its colour profile.

        Args:
            format: That of the results. JPEG has no transparency.
            ensemble: Average over the eight mirrored and transposed forms.
        """
        self.enlarge_files(
            self.network(), input, out, format, ensemble, half, image_size, tile, overwrite
        )

    def enlarge_files(
        self,
        network: nn.Module,
        source: Path,
        out: Path,
        format: Format,
        ensemble: bool,
        half: Half | None,
        size: tuple[int, int] | None,
        tile: int | None,
        overwrite: bool,
    ) -> None:
        def convert(file: Path, path: Path) -> None:
            profile = color_profile(file) if self.channels == 3 else None
            image = self._read(file, size, half=half, to_srgb=not profile)
            write_image(
                torch.as_tensor(self.enlarge(network, image, tile, ensemble)), path, profile
            )

        outputs.convert_files(source, out, overwrite, convert, f".{format.replace('jpeg', 'jpg')}")


class _Ensemble(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        total = images.new_zeros(())
        for axes, transposed in product(((), (2,), (3,), (2, 3)), (False, True)):
            turned = images.flip(axes)
            output = self.network(turned.mT).mT if transposed else self.network(turned)
            total = total + output.flip(axes)
        return total / 8
