"""The base of families that turn a latent vector into an image."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.core.batches import as_batch
from pl_gans.core.examples import Examples
from pl_gans.core.step import Minimize
from pl_gans.errors import InputError, require_at_least
from pl_gans.files import PathLike
from pl_gans.layers import draw_noise, fixed_noise
from pl_gans.losses import named_penalty
from pl_gans.media.reading import read_image
from pl_gans.media.writing import check_animation, write_animation
from pl_gans.metrics import Comparison, samples_of
from pl_gans.models.shared.family import Card, Graph
from pl_gans.models.shared.images import (
    ImageModule,
    ImageSource,
    Shape,
    as_paths,
    checked_images,
)
from pl_gans.models.shared.latents import Projection, fit_inputs, spherical_walk
from pl_gans.randomness import draw_seed, seeded, stream
from pl_gans.transforms import resize, to_float, to_uint8

CALIBRATION_BATCHES, CALIBRATION_BATCH_SIZE = 16, 8


class UnconditionalModule(ImageModule):
    """Sampling, latent walks and projection, all with the averaged generator in eval mode.

    A subclass sets the attributes below and defines `score`. Results are on the CPU.
    """

    latent_size: int
    image_shape: tuple[int, int, int]
    generator: nn.Module
    averaged_generator: nn.Module

    def score(self, images: Tensor) -> Tensor:
        """The discriminator's mean logit for each float image: N values."""
        raise NotImplementedError

    def set_penalty(self, name: str | None, weight: float, every: int) -> None:
        """Choose the gradient penalty, if any, that `penalize` applies."""
        require_at_least(1, penalty_every=every)
        require_at_least(0, penalty_weight=weight)
        self.penalty = named_penalty(name) if name else None
        self.penalty_weight, self.penalty_every = weight, every

    def penalize(self, minimize: Minimize, real: Tensor, fake: Tensor) -> None:
        """Minimise the penalty if it is due, with the weight of all the steps that it serves."""
        if self.penalty and self.every(self.penalty_every):
            weight = self.penalty_weight * self.penalty_every
            minimize(penalty=weight * self.penalty(self.score, real, fake))

    def sample_latents(self, count: int) -> Tensor:
        """`count` x `latent_size` draws from N(0, 1), by torch's global generator."""
        return torch.randn(count, self.latent_size, device=self.device)

    def latents(self, count: int, seed: int = 0, start: int = 0) -> Tensor:
        """The latents of `sample(count, seed=seed)`: `count` x `latent_size`."""
        rows = np.empty((count, self.latent_size), np.float32)
        for index, row in enumerate(rows, start):
            stream(seed, "latent", index).standard_normal(dtype=np.float32, out=row)
        return torch.from_numpy(rows)

    def forward(self, latents: Tensor) -> Tensor:
        """N x `latent_size` to floats near [-1, 1], differentiably and with constant noise."""
        with self.inference_network() as network:
            return network(latents)

    @contextmanager
    def inference_network(self) -> Iterator[nn.Module]:
        """The averaged generator with its norms folded away and its noise held constant."""
        self.refresh_averages()
        network = self._averages[0].folded()
        with fixed_noise(network, self._noise(0, [0])):
            yield network

    def sample(
        self,
        count: int | None = None,
        seed: int | None = None,
        truncation: float = 1.0,
        latents: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        """uint8 images, N x C x H x W. Image i depends only on (`seed`, i).

        Args:
            count: How many; 1 by default. Leave it out with `latents`.
            seed: Fixes latents and noise. `None` draws a seed, except that `latents` then get the
                constant noise of `forward`.
            truncation: A factor on the latents. Below 1, images are more typical and less varied.
            latents: Your own, N x `latent_size`.
            noise: The noise that `project` found for those latents.
        """
        if latents is None:
            count = 1 if count is None else count
        elif count not in (None, len(latents)):
            raise InputError(f"count={count} disagrees with the {len(latents)} latents given.")
        else:
            count = len(latents)
        require_at_least(0, count=count)
        images, done = torch.empty(count, *self.image_shape, dtype=torch.uint8), 0
        for batch in self.sample_batches(count, seed, truncation, latents, noise):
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
    ) -> Iterator[Tensor]:
        """Images `start` to `start + count` of `sample`, a few at a time, in bounded memory."""
        require_at_least(0, count=count, truncation=truncation, start=start)
        if latents is not None:
            latents = self._checked(latents)
        elif seed is None:
            seed = draw_seed(62)
        if noise is not None and noise.shape != (count, self._noise(0, [0]).shape[1]):
            raise InputError(f"Noise of shape {tuple(noise.shape)} was not made for these latents.")
        self.refresh_averages()
        network, size = self._averages[0].folded(), self._sampling_batch_size()
        # Kernels round differently for other batch sizes and places. Always running image i in
        # the same place of a batch of the same size keeps it the same to the last bit.
        for first in range(start - start % size, start + count, size):
            low, high = max(first, start), min(first + size, start + count)
            inputs = self.latents(size, seed or 0, first)
            planes = self._noise(
                seed or 0, [0] * size if seed is None else range(first, first + size)
            )
            for drawn, given in ((inputs, latents), (planes, noise)):
                if given is not None:
                    drawn[low - first : high - first] = given[low - start : high - start]
            with self.inferring(), fixed_noise(network, planes):
                images = network((inputs * truncation).to(self._reference))
            yield to_uint8(images[low - first : high - first]).cpu()

    def interpolate(
        self,
        keyframes: int | Tensor = 4,
        steps: int = 24,
        seed: int | None = None,
        truncation: float = 1.0,
        path: PathLike | None = None,
        frames_per_second: float = 25,
    ) -> Tensor:
        """A closed walk through latent space: uint8, (keyframes x `steps`) x C x H x W.

        Args:
            keyframes: The latents to visit, or how many to draw with `seed`.
            steps: Frames from each keyframe to the next.
            seed: Fixes drawn keyframes. The noise is constant, so that frames do not flicker.
            truncation: As in `sample`.
            path: A .gif or .webp file to write the frames to.
            frames_per_second: That file's speed.
        """
        if path is not None:
            check_animation(path, frames_per_second)
        require_at_least(1, steps=steps)
        require_at_least(2, keyframes=keyframes if isinstance(keyframes, int) else len(keyframes))
        if isinstance(keyframes, int):
            keyframes = self.latents(keyframes, draw_seed(62) if seed is None else seed)
        walk = spherical_walk(self._checked(keyframes), steps)
        frames = self.sample(latents=walk, truncation=truncation)
        if path is not None:
            write_animation(frames, path, frames_per_second)
        return frames

    def project(self, images: ImageSource, steps: int = 300, seed: int = 0) -> Projection:
        """The latents and noise whose samples come closest to `images`, and those samples.

        Args:
            images: uint8 N x C x H x W, or one or more files; resized to the model's size.
            steps: Iterations of gradient descent on the pixel error.
            seed: Fixes the candidates that the search starts from.
        """
        require_at_least(0, steps=steps)
        channels, height, width = self.image_shape
        if not isinstance(images, Tensor):
            paths = as_paths(images)
            images = torch.stack([read_image(path, channels, (height, width)) for path in paths])
        checked_images(images, channels)
        with torch.inference_mode(False), self.inference_network() as network:
            start = self.latents(64, seed).to(self.device), self._noise(0, [0])
            parts = [
                fit_inputs(network, to_float(part.to(self.device)), *start, steps)
                for part in resize(images, (height, width), "bicubic").split(8)
            ]
        latents, noise = map(torch.cat, zip(*parts))
        return Projection(self.sample(latents=latents, noise=noise), latents, noise)

    def preview(self, count: int, seed: int) -> Tensor:
        return self.sample(count, seed)

    def calibration_batches(self) -> Iterable[Tensor]:
        latents = self.latents(CALIBRATION_BATCHES * CALIBRATION_BATCH_SIZE, seed=-1)
        return latents.to(self._reference).split(CALIBRATION_BATCH_SIZE)

    @property
    def image_shapes(self) -> dict[str, Shape]:  # type: ignore[override]
        return {"image": self.image_shape}

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        return {"": Comparison(examples.training("image"), samples_of(self, count, seed))}

    def card(self) -> Card:
        channels, height, width = self.image_shape
        return Card(
            "unconditional-image-generation",
            f"It draws {height} x {width} images with {channels} channel(s).",
            f"images = model.sample(16, seed=0)  # uint8, 16 x {channels} x {height} x {width}",
        )

    def graphs(self) -> Iterator[Graph]:
        note = f"`latents` (N x {self.latent_size}, standard normal)"
        with self.inference_network() as network:
            yield Graph("model", network, {"latents": self.latents(3)}, note)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Logs the mean logits. Held-out images scoring like fakes is the sign of overfitting."""
        real = self.prepare_batch(as_batch(batch))["image"]
        with seeded(self.seed, "validation", batch_idx, self.global_rank, device=self.device):
            fake = self(self.sample_latents(len(real)))
        self.log_scores({"real_score": self.score(real), "fake_score": self.score(fake)}, len(real))

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        """uint8 images for a batch of latents; for any other batch, as many new samples."""
        inputs = next(iter(as_batch(batch).values()))
        if inputs.ndim == 2:
            return self.sample(latents=inputs)
        seed = stream(self.seed, "predict", batch_idx, self.global_rank).integers(2**62)
        return self.sample(len(inputs), int(seed))

    @property
    def _reference(self) -> Tensor:
        """A tensor of the networks' device and type."""
        return next(self.averaged_generator.parameters())

    def _noise(self, seed: int, places: Iterable[int]) -> Tensor:
        return draw_noise(self.averaged_generator, [stream(seed, "noise", i) for i in places])

    def _checked(self, latents: Tensor) -> Tensor:
        latents = torch.as_tensor(latents).detach().float().cpu()
        if latents.ndim != 2 or latents.shape[1] != self.latent_size:
            raise InputError(
                f"Latents must have shape N x {self.latent_size}, not {tuple(latents.shape)}."
            )
        if not latents.isfinite().all():
            raise InputError("Latents must be finite.")
        return latents

    def _sampling_batch_size(self) -> int:
        most = 8 if self.device.type == "cpu" else 64
        return min(most, self.images_at_once(self.image_shape[1] * self.image_shape[2]))
