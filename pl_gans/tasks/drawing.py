"""Repeatable images from latent vectors, in bounded memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError, require_at_least
from pl_gans.layers import draw_noise, fixed_noise, folded
from pl_gans.randomness import draw_seed, stream
from pl_gans.tasks.base import Task
from pl_gans.tasks.classes import Classes, Label
from pl_gans.tasks.images import Shape, images_at_once
from pl_gans.transforms import to_uint8

# `sample` and `interpolate` hold all their images in memory.
MOST_BYTES_HELD = 16 << 30


class _TakingVectors(nn.Sequential):
    """Around a generator that wants its latents as 1 x 1 maps."""

    def forward(self, latents: Tensor, *labels: Tensor) -> Tensor:
        return self[0](latents[:, :, None, None], *labels)


class Drawing(Task):
    """The part of `Sampler` that runs the generator. Its arguments are described there."""

    def __init__(
        self,
        generator: nn.Module,
        latent_size: int,
        image_shape: Shape,
        as_maps: bool = False,
        classes: Classes | None = None,
    ) -> None:
        super().__init__(generator)
        self.generator, self.latent_size, self.as_maps = generator, latent_size, as_maps
        self.image_shape = self.image_shapes["image"] = image_shape
        self.classes, self.grid_columns = classes, 1 if classes else None

    def shaped(self, latents: Tensor) -> Tensor:
        """N x `latent_size` latents as the generator takes them."""
        return latents[:, :, None, None] if self.as_maps else latents

    def random_latents(self, count: int) -> Tensor:
        """For a training step: the generator's input, from torch's global generator."""
        reference = self.reference
        return self.shaped(
            torch.randn(count, self.latent_size, device=reference.device).to(reference)
        )

    def latents(self, count: int, seed: int = 0, start: int = 0) -> Tensor:
        """The latents of `sample(count, seed=seed)`: `count` x `latent_size`."""
        rows = np.empty((count, self.latent_size), np.float32)
        for index, row in enumerate(rows, start):
            stream(seed, "latent", index).standard_normal(dtype=np.float32, out=row)
        return torch.from_numpy(rows)

    def __call__(self, latents: Tensor, label: Label | None = None) -> Tensor:
        """N x `latent_size` to floats near [-1, 1], differentiably and with constant noise."""
        labels = self._labels(self._rows(label, len(latents)), range(len(latents)))
        with self._network() as network:
            return network(latents, *labels)

    def sample(
        self,
        count: int | None = None,
        seed: int | None = None,
        truncation: float = 1.0,
        latents: Tensor | None = None,
        noise: Tensor | None = None,
        label: Label | None = None,
    ) -> Tensor:
        """uint8 images, N x C x H x W. Image i depends only on (`seed`, i) and its class.

        Args:
            count: How many; 1 by default. Leave it out with `latents`.
            seed: Fixes latents and noise. `None` draws a seed, except that `latents` then get the
                constant noise of `forward`.
            truncation: A factor on the latents, or in StyleGAN2 on the styles' distance from their
                mean. Below 1, images are more typical and less varied.
            latents: Your own, N x `latent_size`.
            noise: The noise that `project` found for those latents.
            label: For a conditional model: a class's name or number, a list with one for each
                image, or N x classes float weights. `None` takes the classes in turn.
        """
        if latents is None:
            count = 1 if count is None else count
        elif count not in (None, len(latents)):
            raise InputError(f"count={count} disagrees with the {len(latents)} latents given.")
        else:
            count = len(latents)
        self._check_held(count)
        images, done = torch.empty(count, *self.image_shape, dtype=torch.uint8), 0
        for batch in self.sample_batches(count, seed, truncation, latents, noise, label=label):
            images[done : done + len(batch)] = batch
            done += len(batch)
        return images

    def sample_batches(
        self,
        count: int,
        seed: int | None = None,
        truncation: float = 1.0,
        latents: Tensor | None = None,
        noise: Tensor | None = None,
        start: int = 0,
        label: Label | None = None,
    ) -> Iterator[Tensor]:
        """Images `start` to `start + count` of `sample`, a few at a time, in bounded memory."""
        require_at_least(0, count=count, truncation=truncation, start=start)
        if latents is not None:
            latents = self._checked(latents)
        elif seed is None:
            seed = draw_seed(62)
        if noise is not None and noise.shape != (count, self._constant_noise().shape[1]):
            raise InputError(f"Noise of shape {tuple(noise.shape)} was not made for these latents.")
        rows, first_labelled = self._rows(label, count), 0 if label is None else start
        network = self._folded()
        for block in self._blocks(start, start + count):
            first, low, high = block.start, max(block.start, start), min(block.stop, start + count)
            if latents is None:
                inputs = self.latents(len(block), seed or 0, first)
            else:
                inputs = latents.new_zeros(len(block), *latents.shape[1:])
            if seed is None:
                planes = self._constant_noise().repeat(len(block), 1)
            else:
                planes = self._noise(seed, block)
            for drawn, given in ((inputs, latents), (planes, noise)):
                if given is not None:
                    drawn[low - first : high - first] = given[low - start : high - start]
            labels = self._labels(rows, [place - first_labelled for place in block])
            with self.inferring(), fixed_noise(network, planes):
                images = self._draw(network, inputs.to(self.reference), labels, truncation)
            yield to_uint8(images[low - first : high - first]).cpu()

    def _draw(
        self, network: nn.Module, latents: Tensor, labels: list[Tensor], truncation: float
    ) -> Tensor:
        return network(latents * truncation, *labels)

    def _blocks(self, start: int, stop: int) -> Iterator[range]:
        """The batches of 1, 1, 2, 4 and so on, up to a full size, that hold these images.

        Kernels round differently for other batch sizes and places. Always running image i in the
        same place of the same batch keeps it the same to the last bit.
        """
        device, (_, height, width) = self.reference.device, self.image_shape
        most = min(8 if device.type == "cpu" else 64, images_at_once(device, height * width))
        while start < stop:
            size = 1 << max(1, min(most, start)).bit_length() - 1
            start += size - start % size
            yield range(start - size, start)

    def _folded(self) -> nn.Module:
        """Made anew for each use, since nothing tells when a weight has been edited."""
        self._refresh()
        # Tensors made in inference mode could never take part in autograd.
        with torch.inference_mode(False):
            network = folded(self.generator)
        return _TakingVectors(network) if self.as_maps else network

    @contextmanager
    def _network(self) -> Iterator[nn.Module]:
        network = self._folded()
        with fixed_noise(network, self._constant_noise()):
            yield network

    def _rows(self, label: Label | None, count: int | None = None) -> Tensor | None:
        """The class weights that were asked for; with `count`, for that many images."""
        if not self.classes:
            if label is not None:
                raise InputError("This model has no classes. Train one with conditional=True.")
            return None
        if label is None or count is None:
            return self.classes.rows(label)
        return self.classes.rows_for(label, count)

    def _labels(self, rows: Tensor | None, places: Iterable[int]) -> list[Tensor]:
        """The generator's arguments after the latents: these of the repeating `rows`, or none."""
        if rows is None:
            return []
        return [rows[[place % len(rows) for place in places]].to(self.reference)]

    def _noise(self, seed: int, places: Iterable[int]) -> Tensor:
        return draw_noise(self.generator, [stream(seed, "noise", place) for place in places])

    def _constant_noise(self) -> Tensor:
        return self._noise(0, [0])

    def _latent_shapes(self) -> list[tuple[int, ...]]:
        return [(self.latent_size,)]

    def _checked(self, latents: Tensor) -> Tensor:
        latents = torch.as_tensor(latents).detach().float().cpu()
        if latents.shape[1:] not in (shapes := self._latent_shapes()):
            names = " or ".join(" x ".join(map(str, ("N", *shape))) for shape in shapes)
            raise InputError(f"Latents must have shape {names}, not {tuple(latents.shape)}.")
        if not latents.isfinite().all():
            raise InputError("Latents must be finite.")
        return latents

    def _check_held(self, count: int) -> None:
        require_at_least(0, count=count)
        if count * int(np.prod(self.image_shape)) > MOST_BYTES_HELD:
            raise InputError(
                f"{count:,} images would take over {MOST_BYTES_HELD >> 30} GiB at once. "
                "`sample_batches` and `pl-gans generate` give any number, a few at a time."
            )
