"""Sampling with styles: truncation in w, walks in w, and projection into W and W+."""

from functools import partial
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.losses import LPIPS
from pl_gans.models.stylegan2.networks import Generator
from pl_gans.models.stylegan2.projection import fit_styles
from pl_gans.tasks import Sampler
from pl_gans.tasks.classes import Label
from pl_gans.tasks.images import ImageSource
from pl_gans.tasks.latents import Projection, linear_walk, pixel_error
from pl_gans.tasks.sampler import write_projections

Space = Literal["w", "w+"]
Distance = Literal["lpips", "pixel"]

# The latents behind the mean styles: in all, and at least for each class.
LATENTS_FOR_MEANS, FEWEST_FOR_A_MEAN = 4096, 128
LPIPS_SIDE, LEAST_LPIPS_SIDE = 256, 16


class StyleSampler(Sampler):
    """A `Sampler` that also takes styles, N x slots x `latent_size`, wherever it takes latents."""

    methods = (*Sampler.methods, "styles")
    generator: Generator

    def styles(
        self,
        latents: Tensor,
        label: Label | None = None,
        truncation: float = 1.0,
        truncated_slots: int | None = None,
    ) -> Tensor:
        """The styles w of N x `latent_size` latents: N x slots x `latent_size`, coarsest first.

        Edit or mix them, and pass them to `sample` or `interpolate` in place of latents.

        Args:
            latents: Such as those from `latents`.
            label: For a conditional model, as in `sample`.
            truncation: A factor on the styles' distance from their mean.
            truncated_slots: How many of the first slots that applies to; by default all.
        """
        require_at_least(0, truncation=truncation, truncated_slots=truncated_slots)
        latents = self._checked(latents).to(self.reference)
        labels = self._labels(self._rows(label, len(latents)), range(len(latents)))
        with self.inferring():
            rows = labels[0] if labels else None
            styles = latents if latents.ndim == 3 else self.generator.styles(latents, rows)
            styles, mean = styles.clone(), self.generator.mean_style(*labels)
            styles[:, :truncated_slots] = mean.lerp(styles[:, :truncated_slots], truncation)
        return styles.cpu()

    @torch.no_grad()
    def estimate_mean_styles(self) -> None:
        """Set the generator's `mean_styles` to those of its present weights."""
        means = self.generator.mean_styles
        count = max(FEWEST_FOR_A_MEAN, LATENTS_FOR_MEANS // len(means))
        latents, rows = self.latents(count, seed=-1).to(means), self._rows(None)
        for number, mean in enumerate(means):
            mean.copy_(
                self.generator.mapping(latents, *self._labels(rows, [number] * count)).mean(0)
            )

    def project(
        self,
        images: ImageSource,
        steps: int = 1000,
        seed: int = 0,
        label: Label | None = None,
        space: Space = "w",
        distance: Distance = "lpips",
        lpips_weights: str | None = None,
    ) -> Projection:
        """GAN inversion: the styles, as `latents`, and the noise that come closest to `images`.

        Args:
            images: uint8 N x C x H x W, or one or more files; resized to the model's size.
            steps: Iterations of gradient descent.
            seed: Fixes the search's random draws.
            label: For a conditional model: the images' class, or a list with each one's.
            space: "w" finds one style for all slots. "w+" finds one for each, which fits more
                closely and edits worse.
            distance: "lpips" is the paper's, and downloads VGG16. "pixel" is the squared error.
            lpips_weights: A local safetensors file of VGG16, in place of the download.
        """
        require_choice("space", space, ("w", "w+"))
        require_choice("distance", distance, ("lpips", "pixel"))
        if distance == "lpips" and self.image_shape[1] < LEAST_LPIPS_SIDE:
            raise InputError(f"LPIPS needs {LEAST_LPIPS_SIDE} px or more. Use distance='pixel'.")
        perceptual = _Perceptual(lpips_weights) if distance == "lpips" else None
        search = partial(
            fit_styles,
            distance=perceptual or pixel_error,
            steps=steps,
            seed=seed,
            extended=space == "w+",
        )
        return self._project(images, steps, label, search)

    def project_files(
        self,
        input: Path,
        out: Path = Path("projected"),
        steps: int = 1000,
        seed: int = 0,
        overwrite: bool = False,
        label: str | None = None,
        space: Space = "w",
        distance: Distance = "lpips",
        lpips_weights: str | None = None,
    ) -> None:
        """Find the styles of images.

        Args:
            steps: Iterations of the search.
            seed: Fixes the search's random draws.
            label: The images' class, which a conditional model needs.
            space: One style for all layers, or with w+ one for each, which fits more closely.
            distance: What to minimise. LPIPS downloads VGG16.
            lpips_weights: A local safetensors file of VGG16, in place of the download.
        """

        def project(files: list[Path]) -> Projection:
            return self.project(files, steps, seed, label, space, distance, lpips_weights)

        write_projections(project, input, out, overwrite)

    def _draw(
        self, network: nn.Module, latents: Tensor, labels: list[Tensor], truncation: float
    ) -> Tensor:
        return network(latents, *labels, truncation=truncation)

    def _walk(self, keyframes: Tensor, steps: int) -> Tensor:
        return (linear_walk if keyframes.ndim == 3 else super()._walk)(keyframes, steps)

    def _constant_noise(self) -> Tensor:
        return self.generator.constant_noise.float().cpu()

    def _latent_shapes(self) -> list[tuple[int, ...]]:
        return [(self.latent_size,), (self.generator.synthesis.slots, self.latent_size)]


class _Perceptual:
    """LPIPS at up to 256 px. It loads on first use, so that bad input is refused before that."""

    def __init__(self, weights: str | None) -> None:
        self.weights = weights
        self.network: LPIPS | None = None

    def __call__(self, images: Tensor, targets: Tensor) -> Tensor:
        if self.network is None:
            with torch.random.fork_rng([]):
                self.network = LPIPS(self.weights).to(targets)
        if (factor := images.shape[2] // LPIPS_SIDE) > 1:
            # Contiguous, since MPS gets the gradient of channels-last pooling wrong.
            images, targets = (
                F.avg_pool2d(part.contiguous(), factor) for part in (images, targets)
            )
        return self.network(images, targets)
