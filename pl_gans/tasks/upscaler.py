"""Super-resolution of images of any size."""

import hashlib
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
from pl_gans.randomness import seeded
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Graph, Task
from pl_gans.tasks.images import ImageSource, Shape, as_paths, side_by_side
from pl_gans.tasks.mapping import Results, Side, Tiling, each_batch
from pl_gans.transforms import (
    SecondOrderDegradation,
    center_crop,
    pad_to_multiple,
    resize,
    to_uint8,
)
from pl_gans.transforms.degradation import Degradation

# The side of a tile's result, which is what memory depends on.
OUTPUT_TILE = 768
# Validation on random crops never meets a batch again.
MOST_REMEMBERED = 10_000
Format = Literal["png", "jpeg", "jpg", "webp"]


class Upscaler(Task):
    """Enlarges images with a generator that was trained on "low" and "high" crops.

    Args:
        generator: From N x C x H x W to N x C x (H x `scale`) x (W x `scale`), both in [-1, 1].
        low_shape: (C, H, W) of its inputs in training.
        scale: How many times it enlarges.
        tiling: The sizes that the generator takes; by default multiples of the training size's.
        tile: The usual side of a tile of the input; by default 768 / `scale`.
        degradation: How `SuperResolutionDataModule` makes the "low" crops, unless it is told.
    """

    methods = ("upscale",)

    def __init__(
        self,
        generator: nn.Module,
        low_shape: Shape,
        scale: int,
        tiling: Tiling | None = None,
        tile: int | None = None,
        degradation: Degradation = "bicubic",
    ) -> None:
        super().__init__(generator)
        channels, height, width = low_shape
        self.generator, self.channels, self.scale = generator, channels, scale
        self.image_shapes = {"low": low_shape, "high": (channels, height * scale, width * scale)}
        self.tiling = tiling or Tiling.for_size((height, width), scale)
        self.tile, self.degradation = tile or OUTPUT_TILE // scale, degradation
        self._bicubic_scores: dict[tuple[bytes, bool], dict[str, list[float]]] = {}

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
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares, so
                that memory stays bounded. The default suits the generator.
            ensemble: Average over the eight mirrored and transposed forms, at eight times the cost.
        """
        return self.enlarge(self.network(), images, tile, ensemble)

    def enlarge(
        self,
        network: nn.Module,
        images: ImageSource,
        tile: int | None = None,
        ensemble: bool = False,
        progress: bool = False,
    ) -> Results:
        side = self.tile if tile is None else tile
        network = _Ensemble(network) if ensemble else network
        if not isinstance(images, Tensor):
            read = (
                item if isinstance(item, Tensor) else self._read(item) for item in as_paths(images)
            )
            results = [torch.as_tensor(self.enlarge(network, image, tile)) for image in read]
            return torch.stack(results) if len({item.shape for item in results}) == 1 else results

        def convert(batch: Tensor, _: slice) -> Tensor:
            colors = self.tiling.run(network, batch[:, : self.channels], side, progress=progress)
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
        lpips = pretrained.get("lpips")
        scores = self._baseline(low, high, lpips)
        for prefix, network in self.scored_networks().items():
            result = torch.as_tensor(self.enlarge(network, low)).to(high.device)
            scores |= self._compare(prefix, result, high, lpips)
        return scores

    def _compare(self, prefix: str, result: Tensor, high: Tensor, lpips: Any) -> dict[str, Tensor]:
        scores = {
            f"{prefix}psnr": luma_psnr(result, high, self.scale),
            f"{prefix}ssim": luma_ssim(result, high, self.scale),
        }
        return scores | ({f"{prefix}lpips": lpips.measure(result, high)} if lpips else {})

    def _baseline(self, low: Tensor, high: Tensor, lpips: Any) -> dict[str, Tensor]:
        """Bicubic's scores, remembered by the pixels, since a loader may change its order."""
        pixels = hashlib.sha256(repr((low.shape, high.shape)).encode())
        for images in (low, high):
            pixels.update(images.permute(0, 2, 3, 1).contiguous().cpu().numpy().data)
        key = pixels.digest(), lpips is not None
        if not (scores := self._bicubic_scores.get(key)):
            bicubic = resize(low, (high.shape[2], high.shape[3]), "bicubic")
            compared = self._compare("bicubic_", bicubic, high, lpips)
            scores = {name: values.tolist() for name, values in compared.items()}
            if len(self._bicubic_scores) < MOST_REMEMBERED:
                self._bicubic_scores[key] = scores
        return {name: torch.tensor(values) for name, values in scores.items()}

    def predict(self, batch: Batch, seed: int) -> Results:
        return self.upscale(to_uint8(batch["low"]))

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """Photos' centres, degraded as in training: bicubic's result, the model's, the original."""
        photos = examples.held_out_first("high").first(count)
        size, small = (self.image_shapes[key][1:] for key in ("high", "low"))
        rows = (photos.read(np.array([index])) for index in range(photos.length))
        high = torch.cat([center_crop(pad_to_multiple(row, 1, max(size)), size) for row in rows])
        if self.data.get("degradation", self.degradation) == "second-order":
            with seeded(seed, "preview"):  # One at a time, since a batch shares its kind of damage.
                low = torch.cat(list(map(SecondOrderDegradation(self.scale), high.split(1))))
        else:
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
            result = self.enlarge(network, image, tile, ensemble, progress=True)
            write_image(torch.as_tensor(result), path, profile)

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
