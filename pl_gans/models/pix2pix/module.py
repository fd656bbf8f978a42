"""pix2pix's training step."""

from collections.abc import Iterator
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch, as_batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.examples import Examples
from pl_gans.errors import require_at_least, require_choice
from pl_gans.layers import InstanceNorm, PatchDiscriminator, batch_norm
from pl_gans.losses import LPIPS, non_saturating_discriminator, non_saturating_generator
from pl_gans.metrics import Comparison, psnr, ssim
from pl_gans.models.pix2pix.networks import UNet, paper_procedure
from pl_gans.models.shared.family import Card, Graph
from pl_gans.models.shared.image_to_image import ImageToImageModule, Results, side_by_side
from pl_gans.models.shared.images import ImageSource, halvings, size_in_steps
from pl_gans.models.shared.recipes import TRANSLATION_ADAM
from pl_gans.transforms import ImageSize, to_float, to_uint8

Mode = Literal["paper", "eval"]


class Pix2PixModule(ImageToImageModule):
    """pix2pix (Isola et al., CVPR 2017): translation learned from aligned pairs.

    Departures from the paper: dropout is on the levels where the authors' code has it, and results
    come from an average of the generator's weights, which `average_decay=0` turns off.

    Args:
        image_size: The side, or (height, width), in training: multiples of 32.
        channels: The target's: 1, 3 or 4.
        input_channels: The input's.
        width: The base channel count of both networks.
        levels: How often the U-Net halves. `None` is as often as `image_size` allows, up to 8.
        norm: That of both networks.
        bias: Whether the generator's inner layers have biases. `None` is only with instance norm.
        l1_weight: The weight of the mean absolute error, beside 1 for the adversarial term.
        mode: The default of `translate`, and what validation and ONNX use. "paper" keeps dropout on
            and normalises each image by its own statistics; "eval" is plain eval mode.
        lpips: Also log `val/lpips`, which then picks the best checkpoint in place of `val/l1`. It
            downloads VGG16.
        lpips_weights: A safetensors file of VGG16 to use in place of that download.
        average_decay: The decay of the averaged generator, once warmed up.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999), falling from epoch
            100 to 200), by optimizer: "generator" and "discriminator".
    """

    family = "pix2pix"
    structure = ("channels", "input_channels", "width", "levels", "norm", "bias")
    habits = ("image_size", "mode")
    batch_keys = ("input", "target")

    def __init__(
        self,
        image_size: ImageSize = 256,
        channels: int = 3,
        input_channels: int = 3,
        width: int = 64,
        levels: int | None = None,
        norm: Literal["batch", "instance"] = "batch",
        bias: bool | None = None,
        l1_weight: float = 100.0,
        mode: Mode = "paper",
        lpips: bool = False,
        lpips_weights: str | None = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        require_at_least(2, levels=levels)
        require_at_least(1, width=width)
        require_at_least(0, l1_weight=l1_weight)
        require_choice("channels", channels, (1, 3, 4))
        require_choice("input_channels", input_channels, (1, 3, 4))
        require_choice("norm", norm, ("batch", "instance"))
        require_choice("mode", mode, ("paper", "eval"))
        step = 2 ** (levels or 5)
        size = size_in_steps(image_size, step, max(32, step), "pix2pix")
        self.hparams["levels"] = levels = levels or min(8, halvings(size))
        self.image_shapes = {"input": (input_channels, *size), "target": (channels, *size)}
        self.input_channels, self.multiple, self.margin = input_channels, 2**levels, 2**levels
        self.l1_weight, self.mode = l1_weight, mode
        self.lpips, self.lpips_weights = lpips or bool(lpips_weights), lpips_weights
        self.validation_metric = "val/lpips" if self.lpips else "val/l1", "min"

        layer, biased = (batch_norm, False) if norm == "batch" else (InstanceNorm, True)
        self.generator: UNet
        with self.initializing():
            self.generator = UNet(
                input_channels, channels, width, levels, layer, biased if bias is None else bias
            )
            self.discriminator = PatchDiscriminator(input_channels + channels, width, layer, biased)
        self.averaged_generator = self.add_average(self.generator, average_decay)
        self.add_optimizer("discriminator", self.discriminator, **TRANSLATION_ADAM)
        self.add_optimizer("generator", self.generator, **TRANSLATION_ADAM)

    def train_batch(self, batch: Batch) -> None:
        source, target = batch["input"], batch["target"]
        fake = self.generator(source).to(target.dtype)
        with self.updating("discriminator") as minimize:
            fake_logits = self.discriminator(source, fake.detach())
            real_logits = self.discriminator(source, target)
            minimize(adversarial=non_saturating_discriminator(real_logits, fake_logits) / 2)
        with self.updating("generator") as minimize:
            minimize(
                adversarial=non_saturating_generator(self.discriminator(source, fake)),
                l1=self.l1_weight * F.l1_loss(fake, target),
            )

    def forward(self, images: Tensor) -> Tensor:
        """Floats in [-1, 1] whose sides are multiples of 2^`levels`, translated with seed 0."""
        return self._network(self.mode, 0)(images)

    def translate(
        self, images: ImageSource, seed: int = 0, mode: Mode | None = None, tile: int = 1024
    ) -> Results:
        """uint8 results on the CPU, each of its input's size and independent of the others.

        Args:
            images: uint8 N x C x H x W, or one or more files.
            seed: Fixes the dropout masks of the paper's procedure.
            mode: "paper" or "eval"; by default the module's.
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares.
        """
        network = self._network(mode or self.mode, seed)
        return self.each_batch(images, lambda batch, _: self.run(network, batch, tile))

    def _network(self, mode: str, seed: int) -> nn.Module:
        require_choice("mode", mode, ("paper", "eval"))
        self.refresh_averages()
        network = self.averaged_generator
        return paper_procedure(network, seed) if mode == "paper" else network

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.lpips and stage != "predict" and not self.pretrained:
            self.pretrained["lpips"] = LPIPS(self.lpips_weights)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        batch = as_batch(batch, self.batch_keys)
        output, target = self.translate(to_uint8(batch["input"])), to_uint8(batch["target"])
        assert isinstance(output, Tensor)
        output = output.to(self.device)
        scores = {"l1": F.l1_loss(to_float(output), to_float(target))}
        scores |= {"psnr": psnr(output, target), "ssim": ssim(output, target)}
        if self.lpips:
            scores["lpips"] = self.pretrained["lpips"].measure(output, target)
        self.log_scores(scores, len(target))

    def preview(self, count: int, seed: int) -> Tensor:
        examples = Examples(self.trainer)
        source, target = (
            examples.held_out_first(key).first(count).whole() for key in self.batch_keys
        )
        return side_by_side([source, self.translate(source, seed), target])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        inputs = examples.held_out_first("input").first(count)
        fake = inputs.mapped(lambda images: self.translate(images, seed))
        return {"": Comparison(examples.training("target"), fake)}

    def card(self) -> Card:
        return Card(
            "image-to-image",
            "It translates images of any size, and was trained at {1} x {2}.".format(
                *self.image_shapes["input"]
            ),
            'images = model.translate("input.png")  # uint8, 1 x C x H x W',
        )

    def graphs(self) -> Iterator[Graph]:
        yield self.graph("model", self._network(self.mode, 0), f", in {self.mode!r} mode,")
