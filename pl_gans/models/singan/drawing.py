"""What a trained SinGAN can do: the part of `SinGANModule` that does not train."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.files import PathLike
from pl_gans.layers import eval_view
from pl_gans.media.reading import read_image
from pl_gans.models.shared.family import Card
from pl_gans.models.shared.images import ImageModule, ImageSource, as_paths, checked_images
from pl_gans.models.singan.networks import Generator, Size, rescale
from pl_gans.randomness import draw_seed, stream
from pl_gans.transforms import ImageSize, as_size, resize, to_float, to_uint8

MASK_BLUR = 5.0


class SinGANDrawing(ImageModule):
    """Results are uint8 on the CPU. Until training ends, they use the levels begun so far."""

    input_method = "harmonize"
    input_channels: int
    generator: Generator

    def forward(self, noises: Sequence[Tensor]) -> Tensor:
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
        self.learned()
        generator, full = self.generator, self.generator.sizes[-1]
        require_choice("level", level, range(len(generator.sizes) + 1))
        height, width = as_size(size or full)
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
        self.learned()
        generator, begun = self.generator, int(self.generator.begun)
        level = max(1, begun - 3) if level is None else level
        require_choice("level", level, range(1, max(2, begun)))
        sizes, channels = generator.sizes, generator.channels
        if not isinstance(images, Tensor):
            paths = as_paths(images)
            images = torch.stack(
                [read_image(path, channels, sizes[-1], "stretch") for path in paths]
            )
        pasted = to_float(checked_images(images, channels)).to(generator.image)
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

        require_at_least(0, radius=radius)
        if not isinstance(mask, Tensor):
            mask = read_image(mask, 1, background=(0, 0, 0))
        if mask.ndim < 2 or not mask.any():
            raise InputError("The mask must be an H x W image that is bright somewhere.")
        plane = mask.reshape(1, -1, *mask.shape[-2:]).to(self.generator.image).amax(1, True)
        inside = resize((plane > plane.max() / 2).to(plane), self.generator.sizes[-1]) > 0
        offsets = torch.arange(-radius, radius + 1, device=self.device).square()
        disk = (offsets[:, None] + offsets <= radius**2).to(plane)
        grown = F.conv2d(inside.to(plane), disk[None, None], padding=radius) > 0.5
        window = 8 * int(MASK_BLUR) + 1
        soft = gaussian_blur2d(grown.to(plane), window, (MASK_BLUR,) * 2, border_type="replicate")
        return soft / soft.max()

    def preview(self, count: int, seed: int) -> Tensor:
        """The training image, and then samples."""
        image = to_uint8(self.generator.image).cpu()
        return torch.cat([image, self.sample(max(1, count - 1), seed)])

    def inference_networks(self) -> list[str]:
        return ["generator"]

    def card(self) -> Card:
        return Card(
            "unconditional-image-generation",
            "It draws variations of one {} x {} image, which it holds in full.".format(
                *self.generator.sizes[-1]
            ),
            "images = model.sample(16, seed=0, size=(200, 400))  # uint8",
        )
