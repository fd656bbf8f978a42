"""The training step of contrastive self-distillation."""

from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch, batch_length
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.losses import LPIPS, VGGFeatures
from pl_gans.models.csd.networks import SlimmableEDSR, contrastive_loss
from pl_gans.models.csd.task import SlimmableUpscaler
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.sizes import shuffle_factors, upscaling_shapes
from pl_gans.tasks.mapping import Tiling
from pl_gans.transforms import ImageSize, resize, to_rgb

# The teacher's training is EDSR's, and the distillation follows it.
PAPER_PRETRAINING, PAPER_FAST_STEPS, PAPER_LENGTH = 300_000, 200_000, 700_000


class CSDModule(GANModule):
    """CSD (Wang et al., IJCAI 2021): a teacher, and a student made of its leading channels.

    There is no discriminator. `upscale` and exports use the student. The paper begins with a
    trained teacher: fine-tune one, or train it first with `pretraining_steps`, as the preset does.

    Args:
        image_size: The side, or (height, width), of the large training crops; at least 32.
        channels: The images' channels: 1 (grey) or 3 (RGB).
        scale: How many times it enlarges: 2, 3, 4 or 8.
        width: The teacher's channels.
        blocks: The generator's residual blocks.
        student_share: The student's share of the channels. At 1 this is a plain EDSR.
        pretraining_steps: First steps in which only the teacher trains. `None` is three sevenths
            of the run.
        teacher_weight: The weight of the teacher's mean absolute error, on [0, 255].
        teacher_steps: The step from which `teacher_weight` is 0; `None` is never.
        contrastive_weight: The weight of the contrastive term. At 0, no VGG is loaded for it.
        negatives: How many of the batch's bicubic enlargements the student is pushed away from.
        backbone: The VGG, which is downloaded: "vgg19" or "vgg16".
        backbone_weights: A local file of the backbone's weights, in place of the download.
        lpips: Also log LPIPS in validation. It downloads VGG16.
        lpips_weights: A local safetensors file of VGG16 for LPIPS, in place of the download.
        compiled: Compile the network: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1 with the contrastive term, whose negatives span the batch.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe of "generator" (Adam, lr 1e-4, and a tenth of that from
            200,000 steps after pretraining, or for the run's last two sevenths).
        generator: Your own slimmable generator, called with small images in [-1, 1] and the number
            of channels to use: `width` for the teacher, and its share for the student.
    """

    family = "csd"
    batch_keys = ("low", "high")
    upscale = delegated(SlimmableUpscaler.upscale)

    def __init__(
        self,
        image_size: Exported[ImageSize] = 192,
        channels: Fixed[int] = 3,
        scale: Fixed[int] = 4,
        width: Fixed[int] = 256,
        blocks: Fixed[int] = 32,
        student_share: Exported[float] = 0.25,
        pretraining_steps: int | None = 0,
        teacher_weight: float = 1.0,
        teacher_steps: int | None = None,
        contrastive_weight: float = 200.0,
        negatives: int = 10,
        backbone: Literal["vgg19", "vgg16"] = "vgg19",
        backbone_weights: str | None = None,
        lpips: bool = True,
        lpips_weights: str | None = None,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        generator: nn.Module | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator"])
        self.own_networks = own.names_given(generator=generator)
        low, high = upscaling_shapes(image_size, channels, scale)
        require_choice("backbone", backbone, ("vgg19", "vgg16"))
        require_size(width=width, blocks=blocks)
        require_at_least(1, negatives=negatives)
        require_at_least(0, teacher_weight=teacher_weight, teacher_steps=teacher_steps)
        require_at_least(
            0, contrastive_weight=contrastive_weight, pretraining_steps=pretraining_steps
        )
        self.student_width = int(width * student_share)
        if not 1 <= self.student_width <= width:
            raise InputError(f"student_share must leave from 1 to {width} channels.")
        self.width, self.scale, self.distills = width, scale, self.student_width < width
        self.pretraining_steps = pretraining_steps
        self.teacher_weight, self.teacher_steps = teacher_weight, teacher_steps
        self.contrastive_weight, self.negatives = (
            contrastive_weight if self.distills else 0,
            negatives,
        )
        if self.contrastive_weight and micro_batches > 1:
            raise InputError("micro_batches does not apply to CSD: its negatives span the batch.")
        self.validation_metric = "val/student_psnr", "max"
        if lpips:
            self.add_pretrained("lpips", partial(LPIPS, lpips_weights), scores=True)
        if self.contrastive_weight:
            self.add_pretrained("vgg", partial(VGGFeatures, backbone, backbone_weights))

        tiling, widths = None, (self.student_width, width)
        if generator is None:
            with self.initializing():
                generator = built = SlimmableEDSR(channels, width, blocks, shuffle_factors(scale))
            tiling = Tiling(1, built.reach, scale)
        else:
            for count in widths:
                own.check_generator(generator, [low], high, count)
        self.generator = generator
        start, length = (
            (PAPER_PRETRAINING, PAPER_LENGTH)
            if pretraining_steps is None
            else (pretraining_steps, None)
        )
        schedule = {"kind": "steps", "milestones": [start + PAPER_FAST_STEPS], "length": length}
        self.add_optimizer("generator", self.generator, lr=1e-4, schedule=schedule)
        self.task = SlimmableUpscaler(self.generator, low, scale, tiling, widths)

    def stages(self) -> dict[str, int]:
        share = self.share_of_run(PAPER_PRETRAINING, PAPER_LENGTH)
        return {"the student": share if self.pretraining_steps is None else self.pretraining_steps}

    def train_batch(self, batch: Batch) -> None:
        low, high, step = batch["low"], batch["high"], self.global_step
        with self.updating("generator") as minimize:
            if step < self.stages()["the student"] or not self.distills:
                teacher = self.generator(low, self.width)
                extra = self.extra_losses("generator", batch, {"real": high, "fake": teacher})
                minimize(teacher=127.5 * F.l1_loss(teacher, high), **extra)
                return
            teaching = self.teacher_steps is None or step < self.teacher_steps
            with torch.set_grad_enabled(teaching):
                teacher = self.generator(low, self.width)
            if teaching:
                minimize(teacher=self.teacher_weight * 127.5 * F.l1_loss(teacher, high))
            student = self.generator(low, self.student_width)
            terms = {"student": 127.5 * F.l1_loss(student, high)}
            if self.contrastive_weight:
                chosen = torch.randperm(len(low), device=self.device)[: self.negatives]
                negatives = resize(low[chosen], (high.shape[2], high.shape[3]), "bicubic")
                maps = map(self._features, (student, teacher.detach(), negatives))
                terms["contrastive"] = self.contrastive_weight * contrastive_loss(*maps)
            minimize(
                **terms, **self.extra_losses("generator", batch, {"real": high, "fake": student})
            )

    def _features(self, images: Tensor) -> list[Tensor]:
        # The published weights of the terms go with a VGG that is fed [0, 255].
        return self.pretrained["vgg"].stages((to_rgb(images) + 1) * 127.5)

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        if self.contrastive_weight and self.negatives > batch_length(batch):
            raise InputError(
                f"negatives={self.negatives} exceeds the batch size, {batch_length(batch)}."
            )

    def forward(self, images: Tensor) -> Tensor:
        """Floats in [-1, 1], enlarged differentiably by the student, and not clamped."""
        return self.task.network()(images)

    def for_export(self) -> GANModule:
        """The student alone, as a plain EDSR of its width. Your own generator stays whole."""
        if self.own_networks:
            return self
        narrow: dict[str, Any] = {"width": self.student_width, "student_share": 1.0}
        student = type(self)(**self.options() | narrow)
        for part, whole in zip(student.parameters(), self.parameters(), strict=True):
            part.data.copy_(whole.data[tuple(map(slice, part.shape))])
        return student.eval()
