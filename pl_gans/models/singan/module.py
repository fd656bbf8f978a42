"""SinGAN's training step."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.errors import InputError, require_at_least
from pl_gans.layers import eval_view
from pl_gans.losses import gradient_penalty, wasserstein_discriminator, wasserstein_generator
from pl_gans.metrics import SIFID, pixel_diversity
from pl_gans.models.singan.drawing import SinGANDrawing
from pl_gans.models.singan.networks import Generator, level_sizes, patch_networks, rescale
from pl_gans.transforms import to_float, to_uint8

NOISE_PER_ERROR = 0.1
SCORED_SAMPLES = 16


class SinGANModule(SinGANDrawing):
    """SinGAN (Rott Shaham et al., ICCV 2019): variations of one image, learned coarse to fine.

    One fit trains all levels and then ends. The networks are built once the image is known: from
    the DataModule or from saved weights. Departures from the authors' code: the reconstruction's
    noise is drawn once, each generator update draws its fake anew, and levels pass on floats.

    Args:
        width: The channels of the first four levels. They double after every four, twice at most.
        min_size: The shorter side of the coarsest level.
        ratio: About how much smaller each level is than the next.
        steps_per_level: Iterations of each level.
        critic_steps: The discriminator's updates in an iteration. Their losses are logged as a sum.
        generator_steps: The generator's.
        reconstruction_weight: The weight of the reconstruction's mean squared error.
        penalty_weight: That of the gradient penalty, which is taken per pixel.
        sifid: Log `val/sifid` beside `val/diversity`, and pick the best checkpoint by it. It
            downloads Inception v3.
        sifid_weights: A safetensors file to use in place of that download.
        compiled: Compile each level as it begins: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1.
        seed: Fixes the weights and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 5e-4, betas (0.5, 0.999), and a tenth of the
            rate for each level's last fifth), by optimizer: "generator" and "discriminator".
            `{"clip_tensor_norm": 10}` clips each gradient tensor.
    """

    family = "singan"
    structure = ("width", "min_size", "ratio")
    ends_by_itself = True

    def __init__(
        self,
        width: int = 32,
        min_size: int = 25,
        ratio: float = 0.75,
        steps_per_level: int = 2000,
        critic_steps: int = 3,
        generator_steps: int = 3,
        reconstruction_weight: float = 10.0,
        penalty_weight: float = 0.1,
        sifid: bool = False,
        sifid_weights: str | None = None,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_at_least(12, min_size=min_size)
        require_at_least(1, width=width, steps_per_level=steps_per_level)
        require_at_least(1, critic_steps=critic_steps, generator_steps=generator_steps)
        require_at_least(
            0, reconstruction_weight=reconstruction_weight, penalty_weight=penalty_weight
        )
        if not 0 < ratio < 1:
            raise InputError(f"ratio must be between 0 and 1, not {ratio}.")
        if micro_batches > 1:
            raise InputError("micro_batches does not apply to SinGAN, whose batch is one image.")
        self.width, self.min_size, self.ratio = width, min_size, ratio
        self.steps_per_level = steps_per_level
        self.critic_steps, self.generator_steps = critic_steps, generator_steps
        self.reconstruction_weight, self.penalty_weight = reconstruction_weight, penalty_weight
        self.sifid, self.sifid_weights = sifid or bool(sifid_weights), sifid_weights
        self.validation_metric = ("val/sifid", "min") if self.sifid else None
        self.image_shapes = {}
        self._level: int | None = None

    def build_networks(self, shape: list[int], original_size: list[int]) -> None:
        channels, height, width = shape
        original = original_size[0], original_size[1]
        sizes = level_sizes((height, width), original, self.min_size, self.ratio)
        self.image_shapes, self.input_channels = {"image": (channels, height, width)}, channels
        self.generator = Generator(channels, sizes, self.width)
        self.discriminator = patch_networks(channels, 1, self.width, len(sizes))
        period = self.steps_per_level
        schedule = {"kind": "steps", "milestones": [-(-period * 4 // 5)], "period": period}
        # Adam starts anew for each level, since a weight gets its state with its first gradient.
        for name, levels in (
            ("discriminator", self.discriminator),
            ("generator", self.generator.levels),
        ):
            self.add_optimizer(name, levels, lr=5e-4, betas=(0.5, 0.999), schedule=schedule)

    def train_batch(self, batch: Batch) -> None:
        level, generator = self.global_step // self.steps_per_level, self.generator
        if level != self._level:
            self._enter(level, batch["image"])
        critic, real, noise = self.discriminator[level], self._real, generator.draw_noise(level)

        for _ in range(self.critic_steps):
            base = self._base(level, [generator.draw_noise(below) for below in range(level)])
            with self.updating("discriminator") as minimize:
                fake = generator.refine(level, base, noise)
                minimize(
                    adversarial=wasserstein_discriminator(critic(real), critic(fake)),
                    penalty=self.penalty_weight
                    * gradient_penalty(critic, real, fake, per_pixel=True),
                )
        for _ in range(self.generator_steps):
            with self.updating("generator") as minimize:
                fake = generator.refine(level, base, noise)
                rebuilt = generator.refine(level, self._anchor_base, generator.fixed_noise(level))
                minimize(
                    adversarial=wasserstein_generator(critic(fake)),
                    reconstruction=self.reconstruction_weight * F.mse_loss(rebuilt, real),
                )

    @torch.no_grad()
    def _base(self, level: int, noises: list[Tensor]) -> Tensor:
        """What the finished levels draw, in eval mode and enlarged to `level`."""
        return rescale(self._finished(self.generator.blank(), noises), self.generator.sizes[level])

    @torch.no_grad()
    def _enter(self, level: int, image: Tensor) -> None:
        """Derive what a level keeps constant, at its first step or after a resume."""
        generator, fresh = self.generator, self.global_step % self.steps_per_level == 0
        for networks in (generator.levels, self.discriminator):
            networks.requires_grad_(False)
            networks[level].requires_grad_(True)
            if fresh and level and networks[level].width == networks[level - 1].width:
                networks[level].load_state_dict(networks[level - 1].state_dict())
        if fresh and self.trainer.world_size > 1:
            # From now on the last level's statistics are read, so all ranks need the same ones.
            for buffer in generator.buffers():
                torch.distributed.broadcast(buffer, 0)
        if self.is_compiled and level:
            torch.compiler.reset()  # The finished levels' code would use up the limit on shapes.
        self._level = level
        # Not as an attribute of its own, which would put its weights in checkpoints again.
        self._finished = partial(eval_view(generator))
        self._real = rescale(image, generator.sizes[level])
        self._anchor_base = self._base(level, list(map(generator.fixed_noise, range(level))))
        if fresh:
            generator.image.copy_(image)
            generator.begun.fill_(level + 1)
            if level:
                error = F.mse_loss(self._anchor_base, self._real).sqrt()
                generator.amplitudes[level] = NOISE_PER_ERROR * error

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.sifid and stage != "predict" and not self.pretrained:
            self.pretrained["sifid"] = SIFID(self.sifid_weights)
        if stage == "fit":
            self._level, loop = None, self.trainer.fit_loop.epoch_loop
            total = len(self.generator.sizes) * self.steps_per_level
            loop.max_steps = total if loop.max_steps == -1 else min(total, loop.max_steps)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        saved = checkpoint["hyper_parameters"]["steps_per_level"]
        if self._trainer and self.trainer.state.fn == "fit" and saved != self.steps_per_level:
            raise InputError(
                f"steps_per_level={saved} cannot change when resuming: it sets the level."
            )

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """A copy of the image would have a SIFID of 0, so diversity is logged beside it."""
        image, samples = to_uint8(batch["image"]).cpu(), self.sample(SCORED_SAMPLES, seed=0)
        rebuilt = self.sample(1, 0, level=len(self.generator.sizes))
        scores = {
            "diversity": pixel_diversity(image, samples),
            "reconstruction_rmse": F.mse_loss(to_float(rebuilt), to_float(image)).sqrt(),
        }
        if self.sifid:
            scores["sifid"] = torch.tensor(self.pretrained["sifid"](image, samples))
        # Under other names until the last level, so that an unfinished pyramid is never the best.
        stage = "coarse/" * (int(self.generator.begun) < len(self.generator.sizes))
        self.log_scores({stage + name: value.to(self.device) for name, value in scores.items()}, 1)

    test_step = validation_step

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self.sample(1, seed=batch_idx * self.trainer.world_size + self.global_rank)
