"""The base of super-resolution families."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor, nn

from pl_gans.core.batches import as_batch
from pl_gans.core.examples import Examples
from pl_gans.core.reporting import planned_length
from pl_gans.errors import require_at_least, require_choice
from pl_gans.layers import eval_view
from pl_gans.losses import LPIPS
from pl_gans.metrics import luma_psnr, luma_ssim
from pl_gans.models.shared.family import Card, Graph
from pl_gans.models.shared.image_to_image import ImageToImageModule, Results, side_by_side
from pl_gans.models.shared.images import ImageSource
from pl_gans.transforms import ImageSize, as_size, center_crop, pad_to_multiple, resize, to_uint8

# The side of a tile's result, which is what memory depends on.
OUTPUT_TILE = 768


def shuffle_factors(scale: int) -> list[int]:
    """The pixel shuffles that enlarge by `scale`."""
    return [3] if scale == 3 else [2] * (scale.bit_length() - 1)


class UpscalingModule(ImageToImageModule):
    """Tiled enlargement, previews, and the papers' scores. A subclass calls `configure`."""

    input_method = "upscale"
    batch_keys = ("low", "high")
    multiple = 1
    generator: nn.Module

    def configure(
        self,
        image_size: ImageSize,
        channels: int,
        scale: int,
        pretraining_steps: int,
        lpips: bool,
        lpips_weights: str | None,
    ) -> None:
        require_choice("scale", scale, (2, 3, 4, 8))
        require_choice("channels", channels, (1, 3))
        require_at_least(32, image_size=min(as_size(image_size)))
        require_at_least(0, pretraining_steps=pretraining_steps)
        height, width = (side // scale for side in as_size(image_size))
        self.image_shapes = {
            "low": (channels, height, width),
            "high": (channels, height * scale, width * scale),
        }
        self.input_channels, self.scale = channels, scale
        self.pretraining_steps = pretraining_steps
        self.lpips, self.lpips_weights = lpips, lpips_weights

    def scored_networks(self) -> Mapping[str, nn.Module]:
        """What validation scores, by the prefix of the scores' names. The first is the default."""
        return {"": eval_view(self.generator)}

    def _default_network(self) -> nn.Module:
        return next(iter(self.scored_networks().values()))

    def forward(self, images: Tensor) -> Tensor:
        """Floats in [-1, 1], enlarged differentiably in eval mode, and not clamped."""
        return self._default_network()(images)

    def upscale(
        self, images: ImageSource, tile: int | None = None, ensemble: bool = False
    ) -> Results:
        """uint8 results on the CPU, `scale` times as high and as wide.

        Args:
            images: uint8 N x C x H x W, or one or more files.
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares, with
                the same result. By default it is 768 / `scale`.
            ensemble: Average over the eight mirrored and transposed forms, at eight times the cost.
        """
        return self.enlarge(self._default_network(), images, tile, ensemble)

    def enlarge(
        self,
        network: nn.Module,
        images: ImageSource,
        tile: int | None = None,
        ensemble: bool = False,
    ) -> Results:
        side = OUTPUT_TILE // self.scale if tile is None else tile
        network = _Ensemble(network) if ensemble else network
        return self.each_batch(images, lambda batch, _: self.run(network, batch, side))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.lpips and stage != "predict" and "lpips" not in self.pretrained:
            self.pretrained["lpips"] = LPIPS(self.lpips_weights)

    def on_train_start(self) -> None:
        super().on_train_start()
        if 0 < (steps := planned_length(self.trainer)["step"]) <= self.pretraining_steps:
            rank_zero_warn(
                f"This run ends at step {steps}, within the first stage, which has only a pixel "
                f"loss. To reach the second, lower pretraining_steps={self.pretraining_steps}."
            )

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Logs each image's scores on luma, without a border of `scale`, beside bicubic's."""
        low, high = (to_uint8(as_batch(batch, self.batch_keys)[key]) for key in self.batch_keys)
        outputs = {"bicubic_": resize(low, (high.shape[2], high.shape[3]), "bicubic")}
        for prefix, network in self.scored_networks().items():
            outputs[prefix] = torch.as_tensor(self.enlarge(network, low), device=self.device)
        scores = {}
        for prefix, output in outputs.items():
            scores[f"{prefix}psnr"] = luma_psnr(output, high, self.scale)
            scores[f"{prefix}ssim"] = luma_ssim(output, high, self.scale)
            if self.lpips:
                scores[f"{prefix}lpips"] = self.pretrained["lpips"].measure(output, high)
        self.log_scores(scores, len(high))

    def preview(self, count: int, seed: int) -> Tensor:
        """The centres of photos: enlarged bicubically, by the model, and as they are."""
        photos = Examples(self.trainer).held_out_first("high").first(count)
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

    def graphs(self) -> Iterator[Graph]:
        yield self.graph("model", self._default_network())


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
