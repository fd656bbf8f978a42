"""Images from latent vectors: samples, walks and projections."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pl_gans.errors import InputError, require_at_least
from pl_gans.files import PathLike, replacing
from pl_gans.layers import draw_noise, fixed_noise, folded
from pl_gans.media.writing import check_animation, write_animation, write_image
from pl_gans.metrics import Comparison, samples_of
from pl_gans.randomness import draw_seed, stream
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Graph, Task
from pl_gans.tasks.images import ImageSource, Shape, as_images, images_at_once
from pl_gans.tasks.latents import Projection, fit_inputs, read_latents, slerp_walk
from pl_gans.transforms import resize, to_float, to_uint8

CALIBRATION_BATCHES, CALIBRATION_BATCH_SIZE = 16, 8
# `sample` and `interpolate` hold all their images in memory.
MOST_BYTES_HELD = 16 << 30


class Sampler(Task):
    """Draws images with a generator in eval mode. Results are on the CPU.

    Args:
        generator: From N x `latent_size` standard normal latents to N x C x H x W in [-1, 1].
            Usually it is the EMA copy.
        latent_size: The length of a latent vector.
        image_shape: (C, H, W).
        as_maps: Give the generator its latents as N x `latent_size` x 1 x 1.
    """

    methods = ("sample", "sample_batches", "latents", "interpolate", "project")
    real_key = "image"

    def __init__(
        self, generator: nn.Module, latent_size: int, image_shape: Shape, as_maps: bool = False
    ) -> None:
        super().__init__(generator)
        self.generator, self.latent_size, self.as_maps = generator, latent_size, as_maps
        self.image_shape = self.image_shapes["image"] = image_shape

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

    def __call__(self, latents: Tensor) -> Tensor:
        """N x `latent_size` to floats near [-1, 1], differentiably and with constant noise."""
        with self._network() as network:
            return network(latents)

    def _folded(self) -> nn.Module:
        """Made anew for each use, since nothing tells when a weight has been edited."""
        self._refresh()
        # Tensors made in inference mode could never take part in autograd.
        with torch.inference_mode(False):
            network = folded(self.generator)
        return nn.Sequential(nn.Unflatten(1, (-1, 1, 1)), network) if self.as_maps else network

    @contextmanager
    def _network(self) -> Iterator[nn.Module]:
        network = self._folded()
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
        self._check_held(count)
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
        network = self._folded()
        for block in self._blocks(start, start + count):
            first, low, high = block.start, max(block.start, start), min(block.stop, start + count)
            inputs = self.latents(len(block), seed or 0, first)
            planes = self._noise(seed or 0, [0] * len(block) if seed is None else block)
            for drawn, given in ((inputs, latents), (planes, noise)):
                if given is not None:
                    drawn[low - first : high - first] = given[low - start : high - start]
            with self.inferring(), fixed_noise(network, planes):
                images = network((inputs * truncation).to(self.reference))
            yield to_uint8(images[low - first : high - first]).cpu()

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

    def interpolate(
        self,
        keyframes: int | Tensor = 4,
        steps: int = 24,
        seed: int | None = None,
        truncation: float = 1.0,
        path: PathLike | None = None,
        frames_per_second: float = 25,
    ) -> Tensor:
        """A closed slerp through latent space: uint8, (keyframes x `steps`) x C x H x W.

        Args:
            keyframes: The latents to visit, or how many to draw with `seed`.
            steps: Frames from each keyframe to the next.
            seed: Fixes drawn keyframes. The noise is constant, so that frames do not flicker.
            truncation: A factor on the latents. Below 1, images are more typical.
            path: A .gif or .webp file to write the frames to.
            frames_per_second: That file's speed.
        """
        if path is not None:
            check_animation(path, frames_per_second)
        count = keyframes if isinstance(keyframes, int) else len(keyframes)
        require_at_least(1, steps=steps)
        require_at_least(2, keyframes=count)
        self._check_held(count * steps)
        if isinstance(keyframes, int):
            keyframes = self.latents(keyframes, draw_seed(62) if seed is None else seed)
        walk = slerp_walk(self._checked(keyframes), steps)
        frames = self.sample(latents=walk, truncation=truncation)
        if path is not None:
            write_animation(frames, path, frames_per_second)
        return frames

    def project(self, images: ImageSource, steps: int = 300, seed: int = 0) -> Projection:
        """GAN inversion: the latents and noise whose samples come closest to `images`.

        Args:
            images: uint8 N x C x H x W, or one or more files; resized to the model's size.
            steps: Iterations of gradient descent on the pixel error.
            seed: Fixes the candidates that the search starts from.
        """
        require_at_least(0, steps=steps)
        targets = resize(as_images(images, self.image_shape), self.image_shape[1:], "bicubic")
        with torch.inference_mode(False), self._network() as network:
            start = self.latents(64, seed).to(self.reference), self._noise(0, [0])
            parts = [
                fit_inputs(network, to_float(part).to(self.reference), *start, steps)
                for part in targets.split(8)
            ]
        latents, noise = map(torch.cat, zip(*parts))
        return Projection(self.sample(latents=latents, noise=noise), latents, noise)

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        return self.sample(count, seed)

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        return {
            "": Comparison(
                examples.training("image"),
                samples_of(self, count, seed),
                {},
                examples.uncropped("image"),
            )
        }

    def predict(self, batch: Batch, seed: int) -> Tensor:
        """uint8 images for a batch of latents; for any other batch, as many new samples."""
        inputs = next(iter(batch.values()))
        return self.sample(latents=inputs) if inputs.ndim == 2 else self.sample(len(inputs), seed)

    def calibration_batches(self) -> Iterable[Tensor]:
        latents = self.latents(CALIBRATION_BATCHES * CALIBRATION_BATCH_SIZE, seed=-1)
        return self.shaped(latents.to(self.reference)).split(CALIBRATION_BATCH_SIZE)

    def card(self) -> Card:
        channels, height, width = self.image_shape
        return Card(
            "unconditional-image-generation",
            f"It draws {height} x {width} images with {channels} channel(s).",
            f"images = model.sample(16, seed=0)  # uint8, 16 x {channels} x {height} x {width}",
        )

    def graphs(self) -> list[Graph]:
        note = f"`latents` (N x {self.latent_size}, standard normal)"
        with self._network() as network:
            return [Graph("model", folded(network), {"latents": self.latents(3)}, note)]

    def generate_files(
        self,
        out: Path = outputs.SAMPLES,
        count: int | None = None,
        seed: int | None = None,
        truncation: float = 1.0,
        latents: Path | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write samples as PNG files.

        Args:
            count: How many; 16 by default.
            latents: A .npy file of N x latent size, or the .npz file that `project` wrote.
        """
        require_at_least(1, count=count)
        given = (
            {key: rows[:count] for key, rows in read_latents(latents).items()} if latents else {}
        )
        count = len(given["latents"]) if given else count or 16
        seed = seed if given else outputs.choose_seed(seed)
        batches = self.sample_batches(
            count, seed, truncation, given.get("latents"), given.get("noise")
        )
        outputs.write_numbered(
            batches, count, out, latents.stem if latents else f"seed{seed}", overwrite, seed
        )

    def interpolate_files(
        self,
        out: Path = Path("walk.gif"),
        keyframes: int = 4,
        latents: Path | None = None,
        steps: int = 24,
        fps: float = 25,
        seed: int | None = None,
        truncation: float = 1.0,
        overwrite: bool = False,
    ) -> None:
        """Write a walk through latent space.

        Args:
            out: A .gif or .webp file.
            keyframes: How many latents to visit.
            latents: A .npy file of latents to visit instead.
            steps: Frames from each keyframe to the next.
            fps: Frames a second.
        """
        outputs.refuse_existing([out], overwrite)
        seed, stops = (
            outputs.choose_seed(seed),
            read_latents(latents)["latents"] if latents else keyframes,
        )
        frames = self.interpolate(stops, steps, seed, truncation, out, fps)
        print(f"Wrote {len(frames)} frames to {out}" + ("." if latents else f", with seed {seed}."))

    def project_files(
        self,
        input: Path,
        out: Path = Path("projected"),
        steps: int = 300,
        seed: int = 0,
        overwrite: bool = False,
    ) -> None:
        """Find the latents of images.

        Args:
            steps: Iterations of the search.
            seed: Fixes where the search starts.
        """
        files = outputs.picture_files(input)
        paths = [out / f"{index:05d}-{file.stem[:60]}.png" for index, file in enumerate(files)]
        outputs.refuse_existing([out / "latents.npz", *paths], overwrite)
        result = self.project(files, steps, seed)
        with replacing(out / "latents.npz") as file:
            np.savez(file, latents=result.latents.numpy(), noise=result.noise.numpy())
        for image, path in zip(result.images, paths):
            write_image(image, path)
        print(f"Wrote latents.npz and {len(paths)} images to {out}.")

    def _noise(self, seed: int, places: Iterable[int]) -> Tensor:
        return draw_noise(self.generator, [stream(seed, "noise", place) for place in places])

    def _checked(self, latents: Tensor) -> Tensor:
        latents = torch.as_tensor(latents).detach().float().cpu()
        if latents.ndim != 2 or latents.shape[1] != self.latent_size:
            raise InputError(
                f"Latents must have shape N x {self.latent_size}, not {tuple(latents.shape)}."
            )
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
