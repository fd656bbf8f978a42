"""The training step of contrastive self-distillation."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch, batch_length
from pl_gans.core.compiling import Compiled
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.layers import eval_view
from pl_gans.losses import VGGFeatures
from pl_gans.models.csd.networks import SlimmableEDSR, contrastive_loss
from pl_gans.models.shared.image_to_image import Results
from pl_gans.models.shared.images import ImageSource
from pl_gans.models.shared.upscaling import UpscalingModule, shuffle_factors
from pl_gans.transforms import ImageSize, resize, to_rgb


class CSDModule(UpscalingModule):
    """CSD (Wang et al., IJCAI 2021): a teacher, and a student made of its leading channels.

    There is no discriminator. `upscale` and exports use the student. Departure from the paper: by
    default both train together from the start, where the paper begins with a trained teacher, as
    `pretraining_steps` does.

    Args:
        image_size: The side, or (height, width), of the large training crops; at least 32.
        channels: 1 or 3.
        scale: 2, 3, 4 or 8.
        width: The teacher's channels.
        blocks: Residual blocks.
        student_share: The student's share of the channels. At 1 this is a plain EDSR.
        pretraining_steps: First steps in which only the teacher trains.
        teacher_weight: The weight of the teacher's mean absolute error, on [0, 255].
        teacher_steps: The step from which that weight is 0; `None` is never.
        contrastive_weight: That of the contrastive term. At 0, no VGG is loaded for it.
        negatives: How many of the batch's bicubic enlargements the student is pushed away from.
        backbone: The VGG, which is downloaded: "vgg19" or "vgg16".
        backbone_weights: A safetensors file to use in place of that download.
        lpips: Also log LPIPS in validation. It downloads VGG16.
        lpips_weights: A safetensors file of VGG16 to use in place of that download.
        compiled: Compile the network: `True`, or "auto" in a long run on a CPU.
        micro_batches: Must be 1 with the contrastive term, whose negatives span the batch.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe of "generator" (Adam, lr 1e-4, and a tenth of that from
            200,000 steps after pretraining).
    """

    family = "csd"
    structure = ("channels", "scale", "width", "blocks")
    habits = ("image_size", "student_share")

    def __init__(
        self,
        image_size: ImageSize = 192,
        channels: int = 3,
        scale: int = 4,
        width: int = 256,
        blocks: int = 32,
        student_share: float = 0.25,
        pretraining_steps: int = 0,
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
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        self.configure(image_size, channels, scale, pretraining_steps, lpips, lpips_weights)
        require_choice("backbone", backbone, ("vgg19", "vgg16"))
        require_at_least(1, width=width, blocks=blocks, negatives=negatives)
        require_at_least(0, teacher_weight=teacher_weight, teacher_steps=teacher_steps)
        require_at_least(0, contrastive_weight=contrastive_weight)
        self.student_width = int(width * student_share)
        if not 1 <= self.student_width <= width:
            raise InputError(f"student_share must leave from 1 to {width} channels.")
        self.distills = self.student_width < width
        self.teacher_weight, self.teacher_steps = teacher_weight, teacher_steps
        self.contrastive_weight, self.negatives = contrastive_weight * self.distills, negatives
        if self.contrastive_weight and micro_batches > 1:
            raise InputError("micro_batches does not apply to CSD: its negatives span the batch.")
        self.backbone, self.backbone_weights = backbone, backbone_weights
        self.validation_metric = "val/student_psnr", "max"

        with self.initializing():
            generator = SlimmableEDSR(channels, width, blocks, shuffle_factors(scale))
        self.generator, self.margin = generator, generator.reach
        schedule = {"kind": "steps", "milestones": [pretraining_steps + 200_000]}
        self.add_optimizer("generator", self.generator, lr=1e-4, schedule=schedule)

    def train_batch(self, batch: Batch) -> None:
        low, high, step = batch["low"], batch["high"], self.global_step
        with self.updating("generator") as minimize:
            if step < self.pretraining_steps or not self.distills:
                minimize(teacher=127.5 * F.l1_loss(self.generator(low), high))
                return
            teaching = self.teacher_steps is None or step < self.teacher_steps
            with torch.set_grad_enabled(teaching):
                teacher = self.generator(low)
            if teaching:
                minimize(teacher=self.teacher_weight * 127.5 * F.l1_loss(teacher, high))
            student = self.generator(low, self.student_width)
            terms = {"student": 127.5 * F.l1_loss(student, high)}
            if self.contrastive_weight:
                chosen = torch.randperm(len(low), device=self.device)[: self.negatives]
                negatives = resize(low[chosen], (high.shape[2], high.shape[3]), "bicubic")
                maps = map(self._features, (student, teacher.detach(), negatives))
                terms["contrastive"] = self.contrastive_weight * contrastive_loss(*maps)
            minimize(**terms)

    def _features(self, images: Tensor) -> list[Tensor]:
        # The published weights of the terms go with a VGG that is fed [0, 255].
        return self.pretrained["vgg"].stages((to_rgb(images) + 1) * 127.5)

    def check_first_batch(self, batch: Batch) -> None:
        super().check_first_batch(batch)
        if self.contrastive_weight and self.negatives > batch_length(batch):
            raise InputError(
                f"negatives={self.negatives} exceeds the batch size, {batch_length(batch)}."
            )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.contrastive_weight:
            self.pretrained["vgg"] = VGGFeatures(self.backbone, self.backbone_weights)

    def scored_networks(self) -> Mapping[str, nn.Module]:
        student: Any = eval_view(self.generator)
        student.width = self.student_width
        return {"student_": student, "teacher_": eval_view(self.generator)}

    def upscale(
        self,
        images: ImageSource,
        tile: int | None = None,
        ensemble: bool = False,
        teacher: bool = False,
    ) -> Results:
        """As `UpscalingModule.upscale`, by the student or, if asked, by the `teacher`."""
        if teacher and not self.distills:
            raise InputError("This model has one width only, as an exported student does.")
        network = self.scored_networks()["teacher_" if teacher else "student_"]
        return self.enlarge(network, images, tile, ensemble)

    def for_export(self) -> "CSDModule":
        """The student alone, as a plain EDSR of its width."""
        narrow: dict[str, Any] = {"width": self.student_width, "student_share": 1.0}
        student = CSDModule(**self.options() | narrow)
        for part, whole in zip(student.parameters(), self.parameters(), strict=True):
            part.data.copy_(whole.data[tuple(map(slice, part.shape))])
        return student.eval()

    def inference_networks(self) -> list[str]:
        return ["generator"]
