"""Images from latent vectors, and optionally of a chosen class: samples, walks and projections."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pl_gans.errors import InputError, require_at_least
from pl_gans.files import PathLike, replacing
from pl_gans.layers import folded
from pl_gans.media.writing import check_animation, write_animation, write_image
from pl_gans.metrics import ByClass, Comparison, Images, samples_of
from pl_gans.randomness import draw_seed, stream
from pl_gans.tasks import outputs
from pl_gans.tasks.base import Batch, Card, Examples, Graph, Inputs
from pl_gans.tasks.classes import Label, in_proportion
from pl_gans.tasks.drawing import Drawing
from pl_gans.tasks.images import ImageSource, as_images
from pl_gans.tasks.latents import Projection, fit_inputs, linear_walk, read_latents, slerp_walk
from pl_gans.transforms import resize, to_float

CALIBRATION_BATCHES, CALIBRATION_BATCH_SIZE = 16, 8
MOST_ROWS_PREVIEWED, SHORTEST_ROW = 32, 4
PROJECTED_AT_ONCE = 8


class Sampler(Drawing):
    """Draws images with a generator in eval mode. Results are on the CPU.

    Args:
        generator: From N x `latent_size` standard normal latents to N x C x H x W in [-1, 1].
            Usually it is the EMA copy.
        latent_size: The length of a latent vector.
        image_shape: (C, H, W).
        as_maps: Give the generator its latents as N x `latent_size` x 1 x 1.
        classes: With these, the generator's second argument is N x classes one-hot labels.
    """

    methods: ClassVar[tuple[str, ...]] = (
        "sample",
        "sample_batches",
        "latents",
        "interpolate",
        "project",
    )
    real_key = "image"

    def interpolate(
        self,
        keyframes: int | Tensor = 4,
        steps: int = 24,
        seed: int | None = None,
        truncation: float = 1.0,
        path: PathLike | None = None,
        frames_per_second: float = 25,
        label: Label | None = None,
    ) -> Tensor:
        """A closed slerp through latent space: uint8, (keyframes x `steps`) x C x H x W.

        Args:
            keyframes: The latents to visit, or how many to draw with `seed`.
            steps: Frames from each keyframe to the next.
            seed: Fixes drawn keyframes. The noise is constant, so that frames do not flicker.
            truncation: Below 1, images are more typical and less varied.
            path: A .gif or .webp file to write the frames to.
            frames_per_second: That file's speed.
            label: For a conditional model: a class to stay in, or a list of classes that the
                keyframes take in turn. `None` takes all the classes in turn.
        """
        if path is not None:
            check_animation(path, frames_per_second)
        count = keyframes if isinstance(keyframes, int) else len(keyframes)
        require_at_least(1, steps=steps)
        require_at_least(2, keyframes=count)
        self._check_held(count * steps)
        if (rows := self._rows(label)) is not None:
            if label is not None and len(rows) > count:
                raise InputError(f"There are {len(rows)} labels for only {count} keyframes.")
            rows = linear_walk(rows[torch.arange(count) % len(rows)], steps)
        if isinstance(keyframes, int):
            keyframes = self.latents(keyframes, draw_seed(62) if seed is None else seed)
        walk = self._walk(self._checked(keyframes), steps)
        frames = self.sample(latents=walk, truncation=truncation, label=rows)
        if path is not None:
            write_animation(frames, path, frames_per_second)
        return frames

    def _walk(self, keyframes: Tensor, steps: int) -> Tensor:
        return slerp_walk(keyframes, steps)

    def project(
        self, images: ImageSource, steps: int = 300, seed: int = 0, label: Label | None = None
    ) -> Projection:
        """GAN inversion: the latents and noise whose samples come closest to `images`.

        Args:
            images: uint8 N x C x H x W, or one or more files; resized to the model's size.
            steps: Iterations of gradient descent on the pixel error.
            seed: Fixes the candidates that the search starts from.
            label: For a conditional model: the images' class, or a list with each one's.
        """
        candidates, noise = self.latents(64, seed), self._constant_noise()
        search = partial(fit_inputs, candidates=candidates, noise=noise, steps=steps)
        return self._project(images, steps, label, search)

    def _project(
        self,
        images: ImageSource,
        steps: int,
        label: Label | None,
        search: Callable[..., tuple[Tensor, Tensor]],
    ) -> Projection:
        """`search(network, float targets, labels)` gives the latents and noise of a few images."""
        require_at_least(0, steps=steps)
        if self.classes and label is None:
            raise InputError("To project, a conditional model needs the images' class as `label`.")
        targets = resize(as_images(images, self.image_shape), self.image_shape[1:], "bicubic")
        rows, parts = self._rows(label, len(targets)), []
        with torch.inference_mode(False), self._network() as network:
            for places in torch.arange(len(targets)).split(PROJECTED_AT_ONCE):
                part = to_float(targets[places]).to(self.reference)
                parts.append(search(network, part, self._labels(rows, places.tolist())))
        latents, noise = map(torch.cat, zip(*parts))
        return Projection(self.sample(latents=latents, noise=noise, label=label), latents, noise)

    def preview(self, examples: Examples, count: int, seed: int) -> Tensor:
        if not self.classes:
            return self.sample(count, seed)
        shown = min(MOST_ROWS_PREVIEWED, len(self.classes.names))
        each = max(SHORTEST_ROW, -(-count // shown))
        return torch.stack([self.sample(each, seed, label=number) for number in range(shown)])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        real, uncropped = examples.training("image"), examples.uncropped("image")
        if not (classes := self.classes):
            return {"": Comparison(real, samples_of(self, count, seed), {}, uncropped)}
        numbers = examples.training("label").mapped(lambda rows: classes.of_batch(rows).argmax(1))
        fake, by_class = self.samples_by_class(numbers.whole(), count, seed)
        return {"": Comparison(real, fake, {}, uncropped, by_class)}

    def samples_by_class(self, real: Tensor, count: int, seed: int) -> tuple[Images, ByClass]:
        """`count` samples whose classes are as frequent as among the class numbers `real`."""
        assert self.classes
        drawn = in_proportion(real.bincount(), count)

        def read(indices: np.ndarray) -> Tensor:
            options = {"start": int(indices[0]), "label": drawn[indices]}
            return torch.cat(list(self.sample_batches(len(indices), seed, **options)))  # type: ignore[arg-type]

        numbers = Images(len(real), lambda indices: real[indices])
        return Images(count, read), ByClass(self.classes.names, numbers, drawn)

    def predict(self, batch: Batch, seed: int) -> Tensor:
        """uint8 images for a batch of latents, or else as many new samples; of its labels."""
        inputs, label = next(iter(batch.values())), batch.get("label") if self.classes else None
        if inputs.ndim == 2 and inputs is not label:
            return self.sample(latents=inputs, label=label)
        return self.sample(len(inputs), seed, label=label)

    def calibration_batches(self) -> Iterable[Tensor | Inputs]:
        count = CALIBRATION_BATCHES * CALIBRATION_BATCH_SIZE
        latents = self.shaped(self.latents(count, seed=-1).to(self.reference))
        if not self.classes:
            return latents.split(CALIBRATION_BATCH_SIZE)
        labels = self.classes.as_in_training(count)[stream(0, "calibration").permutation(count)]
        parts = (part.split(CALIBRATION_BATCH_SIZE) for part in (latents, labels.to(latents)))
        return list(map(Inputs, zip(*parts)))

    def card(self) -> Card:
        channels, height, width = self.image_shape
        summary, label = f"It draws {height} x {width} images with {channels} channel(s)", ""
        if self.classes:
            summary += f", of the {len(self.classes.names)} classes in `model.labels`"
            label = ", label=model.labels[0]"
        shape = f"16 x {channels} x {height} x {width}"
        return Card(
            "unconditional-image-generation",  # The hub has no tag for drawing by class.
            f"{summary}.",
            f"images = model.sample(16, seed=0{label})  # uint8, {shape}",
        )

    def graphs(self) -> list[Graph]:
        note = f"`latents` (N x {self.latent_size}, standard normal)"
        inputs = {"latents": self.latents(3)}
        if self.classes:
            note += f" and `labels` (N x {len(self.classes.names)}, one-hot)"
            inputs["labels"] = self.classes.rows([0, 1, 0])
        with self._network() as network:
            return [Graph("model", folded(network), inputs, note)]

    def generate_files(
        self,
        out: Path = outputs.SAMPLES,
        count: int | None = None,
        seed: int | None = None,
        truncation: float = 1.0,
        latents: Path | None = None,
        overwrite: bool = False,
        label: str | None = None,
    ) -> None:
        """Write samples as PNG files.

        Args:
            count: How many, or how many of each class; 16 by default.
            latents: A .npy file of N x latent size, or the .npz file that `project` wrote.
            label: The one class to draw. Without it, a conditional model writes a folder a class.
        """
        require_at_least(1, count=count)
        given = (
            {key: rows[:count] for key, rows in read_latents(latents).items()} if latents else {}
        )
        count = len(given["latents"]) if given else count or 16
        seed = seed if given else outputs.choose_seed(seed)
        stem, folders = latents.stem if latents else f"seed{seed}", {out: label}
        if self.classes and label is None:
            folders = dict(zip(map(out.joinpath, self.classes.folders()), self.classes.names))
        for folder in folders:
            outputs.refuse_numbered(count, folder, stem, overwrite)
        for folder, name in folders.items():
            batches = self.sample_batches(
                count, seed, truncation, given.get("latents"), given.get("noise"), label=name
            )
            outputs.write_numbered(batches, count, folder, stem, overwrite, seed)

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
        label: list[str] | None = None,
    ) -> None:
        """Write a walk through latent space.

        Args:
            out: A .gif or .webp file.
            keyframes: How many latents to visit.
            latents: A .npy file of latents to visit instead.
            steps: Frames from each keyframe to the next.
            fps: Frames a second.
            label: The classes that the keyframes take in turn; by default all of them.
        """
        outputs.refuse_existing([out], overwrite)
        seed, stops = (
            outputs.choose_seed(seed),
            read_latents(latents)["latents"] if latents else keyframes,
        )
        frames = self.interpolate(stops, steps, seed, truncation, out, fps, label)
        print(f"Wrote {len(frames)} frames to {out}" + ("." if latents else f", with seed {seed}."))

    def project_files(
        self,
        input: Path,
        out: Path = Path("projected"),
        steps: int = 300,
        seed: int = 0,
        overwrite: bool = False,
        label: str | None = None,
    ) -> None:
        """Find the latents of images.

        Args:
            steps: Iterations of the search.
            seed: Fixes where the search starts.
            label: The images' class, which a conditional model needs.
        """
        project = partial(self.project, steps=steps, seed=seed, label=label)
        write_projections(project, input, out, overwrite)


def write_projections(
    project: Callable[[list[Path]], Projection], source: Path, out: Path, overwrite: bool
) -> None:
    """Project a file or a folder's files, and write latents.npz and the images that it draws."""
    files = outputs.picture_files(source)
    paths = [out / f"{index:05d}-{file.stem[:60]}.png" for index, file in enumerate(files)]
    outputs.refuse_existing([out / "latents.npz", *paths], overwrite)
    result = project(files)
    with replacing(out / "latents.npz") as file:
        np.savez(file, latents=result.latents.numpy(), noise=result.noise.numpy())
    for image, path in zip(result.images, paths):
        write_image(image, path)
    print(f"Wrote latents.npz and {len(paths)} images to {out}.")
