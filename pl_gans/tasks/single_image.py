"""Variations and edits of the one image that a pyramid of generators has learned."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.files import PathLike
from pl_gans.layers import eval_view
from pl_gans.media.reading import Half, read_image
from pl_gans.media.writing import write_image
from pl_gans.metrics import pixel_diversity
from pl_gans.randomness import draw_seed, stream
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Task
from pl_gans.tasks.images import ImageSource, as_images
from pl_gans.transforms import ImageSize, limited_size, resize, to_float, to_uint8

Size = tuple[int, int]
MASK_BLUR = 5.0
SCORED_SAMPLES = 16


def rescale(images: Tensor, size: Size) -> Tensor:
    """By the cubic filter with a = -0.5, and back into [-1, 1]."""
    return resize(images, size, "bicubic").clamp(-1, 1)


class SingleImageSampler(Task):
    """Results are uint8 on the CPU. Until training ends, they use the levels begun so far.

    Args:
        generator: SinGAN's pyramid.
    """

    methods = ("sample", "sample_batches", "harmonize", "edit")

    def __init__(self, generator: Any) -> None:
        super().__init__(generator)
        self.generator = generator
        self.image_shapes = {"image": (generator.channels, *generator.sizes[-1])}

    def __call__(self, noises: Sequence[Tensor]) -> Tensor:
        """A float image from each level's noise, differentiably and in eval mode."""
        return eval_view(self.generator)(self.generator.blank(), noises)

    def sample(
        self, count: int = 1, seed: int | None = None, size: ImageSize | None = None, level: int = 0
    ) -> Tensor:
        """N x C x H x W. Image i depends only on (`seed`, i).

        Args:
            count: How many.
            seed: Fixes the noise. `None` draws a seed.
            size: The side, or (height, width); by default the training image's.
            level: The first level with fresh noise. Higher ones keep more of the layout, and
                `len(generator.levels)` gives the reconstruction. It needs the default size.
        """
        require_at_least(1, count=count)
        return torch.cat(list(self.sample_batches(count, seed, size, level)))

    def sample_batches(
        self, count: int, seed: int | None = None, size: ImageSize | None = None, level: int = 0
    ) -> Iterator[Tensor]:
        """The images of `sample`, one at a time."""
        generator, full = self.generator, self.generator.sizes[-1]
        require_choice("level", level, range(len(generator.sizes) + 1))
        height, width = limited_size(size or full)
        if level and (height, width) != full:
            raise InputError("Another size needs level=0: the fixed noise has the training size.")
        sizes = [
            (-(-rows * height // full[0]), -(-columns * width // full[1]))
            for rows, columns in generator.sizes[: int(generator.begun)]
        ]
        seed = draw_seed(62) if seed is None else seed
        for index in range(count):
            noises = self._noises(stream(seed, "noise", index), sizes)
            noises[:level] = map(generator.fixed_noise, range(min(level, len(sizes))))
            with self.inferring():
                image = rescale(self(noises), (height, width))
            yield to_uint8(image).cpu()

    def harmonize(
        self,
        images: ImageSource,
        mask: Tensor | PathLike | None = None,
        level: int | None = None,
        radius: int = 7,
        seed: int = 0,
    ) -> Tensor:
        """Repaint images in the training image's texture. The results have that image's size.

        Args:
            images: uint8 N x C x H x W, or files: the training image with something pasted in, or
                a rough painting.
            mask: H x W values or a file, bright where the change is. Away from it, the result is
                the training image.
            level: Where the images enter the pyramid, from 1. Lower levels change more. By default
                it is the third finest.
            radius: The pixels by which the mask grows before it is blurred.
            seed: Fixes the noise.
        """
        generator, begun = self.generator, int(self.generator.begun)
        level = max(1, begun - 3) if level is None else level
        require_choice("level", level, range(1, max(2, begun)))
        sizes = generator.sizes
        pasted = to_float(as_images(images, self.image_shapes["image"], "stretch")).to(
            generator.image
        )
        noises = self._noises(stream(seed, "harmonize"), sizes[:begun])[level:]
        with self.inferring():
            result = eval_view(generator)(rescale(pasted, sizes[level - 1]), noises, level)
            result = rescale(result, sizes[-1])
            if mask is not None:
                result = generator.image.lerp(result, self._soft_mask(mask, radius))
        return to_uint8(result).cpu()

    def edit(
        self,
        images: ImageSource,
        mask: Tensor | PathLike | None = None,
        level: int = 2,
        seed: int = 0,
    ) -> Tensor:
        """`harmonize` for parts that were copied or moved: a coarse level and a wide mask."""
        return self.harmonize(images, mask, level, radius=20, seed=seed)

    def _noises(self, random: np.random.Generator, sizes: Sequence[Size]) -> list[Tensor]:
        shapes = (self.generator.noise_shape(*pair) for pair in enumerate(sizes))
        return [
            torch.from_numpy(random.standard_normal(shape, np.float32)).to(self.generator.image)
            for shape in shapes
        ]

    def _soft_mask(self, mask: Tensor | PathLike, radius: int) -> Tensor:
        from kornia.filters import gaussian_blur2d

        require_size(radius=radius or None)
        if not isinstance(mask, Tensor):
            mask = read_image(mask, 1, background=(0, 0, 0))
        if mask.ndim < 2 or not mask.any():
            raise InputError("The mask must be an H x W image that is bright somewhere.")
        plane = mask.reshape(1, -1, *mask.shape[-2:]).to(self.generator.image).amax(1, True)
        inside = resize((plane > plane.max() / 2).to(plane), self.generator.sizes[-1]) > 0
        offsets = torch.arange(-radius, radius + 1, device=plane.device).square()
        disk = (offsets[:, None] + offsets <= radius**2).to(plane)
        grown = F.conv2d(inside.to(plane), disk[None, None], padding=radius) > 0.5
        window = 8 * int(MASK_BLUR) + 1
        soft = gaussian_blur2d(grown.to(plane), window, (MASK_BLUR,) * 2, border_type="replicate")
        return soft / soft.max()

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        """The training image, and then samples."""
        image = to_uint8(self.generator.image).cpu()
        return torch.cat([image, self.sample(max(1, count - 1), seed)])

    def scores(self, batch: Batch, pretrained: Mapping[str, Any]) -> dict[str, Tensor]:
        """A copy of the image would have a SIFID of 0, so diversity is logged beside it."""
        image, samples = to_uint8(batch["image"]).cpu(), self.sample(SCORED_SAMPLES, seed=0)
        rebuilt = self.sample(1, 0, level=len(self.generator.sizes))
        scores = {
            "diversity": pixel_diversity(image, samples),
            "reconstruction_rmse": F.mse_loss(to_float(rebuilt), to_float(image)).sqrt(),
        }
        if "sifid" in pretrained:
            scores["sifid"] = torch.tensor(pretrained["sifid"](image, samples))
        # Under other names until the last level, so that an unfinished pyramid is never the best.
        stage = "coarse/" if int(self.generator.begun) < len(self.generator.sizes) else ""
        return {stage + name: value for name, value in scores.items()}

    def predict(self, batch: Batch, seed: int) -> Tensor:
        return self.sample(1, seed)

    def card(self) -> Card:
        return Card(
            "unconditional-image-generation",
            "It draws variations of one {} x {} image, which it holds in full.".format(
                *self.generator.sizes[-1]
            ),
            "images = model.sample(16, seed=0, size=(200, 400))  # uint8",
        )

    def generate_files(
        self,
        out: Path = outputs.SAMPLES,
        count: int | None = None,
        seed: int | None = None,
        size: tuple[int, int] | None = None,
        level: int | None = None,
        input: Path | None = None,
        mask: Path | None = None,
        radius: int = 7,
        half: Half | None = None,
        image_size: tuple[int, int] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write samples or, with an input, repaint it in the training image's texture.

        Args:
            count: How many samples; 16 by default.
            size: That of the samples, such as 200x400.
            level: Where the noise, or the input, enters the pyramid.
            mask: An image that is bright where the input was changed.
            radius: The pixels by which the mask grows: 7 to harmonise, 20 to edit.
        """

        def convert(file: Path, path: Path) -> None:
            image = read_image(file, self.generator.channels, image_size, "stretch", half=half)
            write_image(self.harmonize(image[None], mask, level, radius, seed or 0)[0], path)

        for name, value in ({"count": count, "size": size} if input else {"mask": mask}).items():
            if value is not None:
                raise InputError(
                    f"--{name} does not apply {'with' if input else 'without'} --input."
                )
        if input:
            outputs.convert_files(input, out, overwrite, convert)
            return
        require_at_least(1, count=count)
        count, seed = count or 16, outputs.choose_seed(seed)
        batches = self.sample_batches(count, seed, size, level or 0)
        outputs.write_numbered(batches, count, out, f"seed{seed}", overwrite, seed)
