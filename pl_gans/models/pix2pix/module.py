"""pix2pix's training step."""

from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.errors import require_at_least, require_choice, require_size
from pl_gans.layers import InstanceNorm, Norm, PatchDiscriminator, batch_norm
from pl_gans.losses import LPIPS, non_saturating_discriminator, non_saturating_generator
from pl_gans.models.pix2pix.networks import UNet
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.recipes import TRANSLATION_ADAM
from pl_gans.models.shared.resnet import ResNetGenerator
from pl_gans.models.shared.sizes import halvings, size_in_steps
from pl_gans.tasks import Translator
from pl_gans.tasks.mapping import Tiling
from pl_gans.tasks.translator import Mode
from pl_gans.transforms import ImageSize

# Each norm's layer, and whether the convolutions before it have biases.
NORMS: dict[str, tuple[Norm, bool]] = {
    "batch": (batch_norm, False),
    "instance": (InstanceNorm, True),
    "none": (nn.Identity, False),
}


class Pix2PixModule(GANModule):
    """pix2pix (Isola et al., CVPR 2017): translation learned from aligned pairs.

    Departures from the paper: dropout is on the levels where the authors' code has it, and results
    come from an average of the generator's weights, which `average_decay=0` turns off.

    Args:
        image_size: The side, or (height, width), in training: multiples of 32.
        channels: The number of channels in a target.
        input_channels: The number of channels in an input.
        width: The base channel count of both networks.
        levels: How often the U-Net halves. `None` is as often as `image_size` allows, up to 8.
        norm: The normalisation layer of both the U-Net and the PatchGAN.
        bias: Whether the generator's inner layers have biases. `None` is only with instance norm.
        l1_weight: The weight of the mean absolute error, beside 1 for the adversarial term.
        mode: The default of `translate`, and what validation and ONNX use. "paper" keeps dropout on
            and normalises each image by its own statistics; "eval" is plain eval mode.
        lpips: Also log `val/lpips`, which then picks the best checkpoint in place of `val/l1`. It
            downloads VGG16.
        lpips_weights: A local safetensors file of VGG16 for LPIPS, in place of the download.
        average_decay: The decay of the exponential moving average (EMA) of the generator.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999), falling over the
            run's second half), by optimizer: "generator" and "discriminator".
        generator: Your own generator, from inputs to targets of the same size, both in [-1, 1].
        discriminator: Your own discriminator, to logits of any shape. It gets one tensor: the
            input's channels followed by the target's.
        blocks: Use a ResNet generator with this many residual blocks, in place of the U-Net.
        dropout: Whether the generator has dropout layers.
    """

    family = "pix2pix"
    batch_keys = ("input", "target")
    translate = delegated(Translator.translate)

    def __init__(
        self,
        image_size: Exported[ImageSize] = 256,
        channels: Fixed[int] = 3,
        input_channels: Fixed[int] = 3,
        width: Fixed[int] = 64,
        levels: Fixed[int | None] = None,
        norm: Fixed[Literal["batch", "instance", "none"]] = "batch",
        bias: Fixed[bool | None] = None,
        l1_weight: float = 100.0,
        mode: Exported[Mode] = "paper",
        lpips: bool = False,
        lpips_weights: str | None = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        generator: nn.Module | None = None,
        discriminator: nn.Module | None = None,
        blocks: Fixed[int | None] = None,
        dropout: Fixed[bool] = True,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        self.own_networks = own.names_given(generator=generator, discriminator=discriminator)
        require_at_least(2, levels=levels)
        require_size(
            width=width,
            levels=levels,
            blocks=blocks,
            channels=channels,
            input_channels=input_channels,
        )
        require_at_least(0, l1_weight=l1_weight)
        require_choice("norm", norm, NORMS)
        require_choice("mode", mode, ("paper", "eval"))
        step = 2 ** (levels or 5) if generator is None else 1
        least = max(32 if generator is None else 24 if discriminator is None else 1, step)
        size = size_in_steps(image_size, step, least, "pix2pix")
        source, target = (input_channels, *size), (channels, *size)
        self.l1_weight, lpips = l1_weight, lpips or bool(lpips_weights)
        self.validation_metric = "val/lpips" if lpips else "val/l1", "min"
        if lpips:
            self.add_pretrained("lpips", partial(LPIPS, lpips_weights), scores=True)

        (layer, biased), tiling, joined = NORMS[norm], None, input_channels + channels
        if discriminator is not None:
            own.check_discriminator(discriminator, [(joined, *size)])
        with self.initializing():
            style = layer, biased if bias is None else bias, dropout
            if generator is not None:
                own.check_generator(generator, [source], target)
            elif blocks:
                generator = resnet = ResNetGenerator(
                    input_channels, channels, width, blocks, *style
                )
                tiling = Tiling(4, resnet.reach)
            else:
                self.hparams["levels"] = levels = levels or min(8, halvings(size))
                generator = UNet(input_channels, channels, width, levels, *style)
                tiling = Tiling(2**levels, 2**levels)
            self.generator: Any = generator
            self.discriminator = discriminator or PatchDiscriminator(joined, width, layer, biased)
        self.averaged_generator = self.add_average(self.generator, average_decay)
        self.add_optimizer("discriminator", self.discriminator, **TRANSLATION_ADAM)
        self.add_optimizer("generator", self.generator, **TRANSLATION_ADAM)
        self.task = Translator(self.averaged_generator, source, target, mode, tiling)

    def train_batch(self, batch: Batch) -> None:
        source, target = batch["input"], batch["target"]
        fake = self.generator(source).to(target.dtype)
        fake_pair = torch.cat([source, fake], 1)
        with self.updating("discriminator") as minimize:
            fake_logits = self.discriminator(fake_pair.detach())
            real_logits = self.discriminator(torch.cat([source, target], 1))
            minimize(
                adversarial=non_saturating_discriminator(real_logits, fake_logits) / 2,
                **self.extra_losses(
                    "discriminator", batch, {"real": target, "fake": fake.detach()}
                ),
            )
        self.track_logits(real_logits, fake_logits)
        with self.updating("generator") as minimize:
            minimize(
                adversarial=non_saturating_generator(self.discriminator(fake_pair)),
                l1=self.l1_weight * F.l1_loss(fake, target),
                **self.extra_losses("generator", batch, {"real": target, "fake": fake}),
            )

    def forward(self, images: Tensor) -> Tensor:
        """Floats in [-1, 1] whose sides are multiples of 2^`levels`, translated with seed 0."""
        return self.task.network()(images)
