"""CycleGAN's training step."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from pl_gans.core.batches import Batch, as_batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.examples import Examples
from pl_gans.errors import InputError, require_at_least, require_choice
from pl_gans.layers import InstanceNorm, PatchDiscriminator
from pl_gans.losses import least_squares_discriminator
from pl_gans.metrics import Comparison
from pl_gans.models.cyclegan.networks import Generator, History
from pl_gans.models.shared.cycles import DIRECTIONS, minimize_cycles
from pl_gans.models.shared.family import Card, Graph
from pl_gans.models.shared.image_to_image import ImageToImageModule, Results, side_by_side
from pl_gans.models.shared.images import ImageSource, size_in_steps
from pl_gans.models.shared.recipes import TRANSLATION_ADAM
from pl_gans.transforms import ImageSize

Domain = Literal["a", "b"]


class CycleGANModule(ImageToImageModule):
    """CycleGAN (Zhu et al., ICCV 2017): translation both ways between two unpaired sets.

    `generator["b"]` draws images of domain b, and `discriminator["b"]` judges them. Departure from
    the paper: results come from an average of the generators' weights, which `average_decay=0`
    turns off.

    Args:
        image_size: The side, or (height, width), in training: multiples of 4, from 24.
        channels: 1, 3 or 4, in both domains.
        width: The base channel count of all networks.
        blocks: Residual blocks. `None` is 9, or 6 if the shorter side is below 256.
        cycle_weight: The weight of each cycle's mean absolute error.
        identity_weight: That of each identity term, as a share of `cycle_weight`. At 0 its passes
            are skipped.
        history_size: How many earlier fakes each discriminator's history holds.
        only_to: For a model imported from one file: the only domain that it draws.
        average_decay: The decay of the averaged generators, once warmed up.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Split each batch into this many parts and add up their gradients.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999), falling from epoch
            100 to 200), by optimizer: "generator" and "discriminator".
    """

    family = "cyclegan"
    structure = ("channels", "width", "blocks", "only_to")
    habits = ("image_size",)
    batch_keys = ("a", "b")
    multiple = 4

    def __init__(
        self,
        image_size: ImageSize = 256,
        channels: int = 3,
        width: int = 64,
        blocks: int | None = None,
        cycle_weight: float = 10.0,
        identity_weight: float = 0.5,
        history_size: int = 50,
        only_to: Domain | None = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters()
        size = size_in_steps(image_size, 4, 24, "CycleGAN")
        require_choice("channels", channels, (1, 3, 4))
        require_choice("only_to", only_to, ("a", "b", None))
        require_at_least(1, width=width, blocks=blocks)
        require_at_least(0, cycle_weight=cycle_weight, identity_weight=identity_weight)
        require_at_least(0, history_size=history_size)
        self.hparams["blocks"] = blocks = blocks or (9 if min(size) >= 256 else 6)
        self.image_shapes = dict.fromkeys("ab", (channels, *size))
        self.input_channels, self.margin = channels, 8 * blocks + 16
        self.cycle_weight, self.identity_weight = cycle_weight, identity_weight
        self.only_to = only_to
        self.history = {domain: History(history_size) for domain in "ab"}

        with self.initializing():
            self.generator = nn.ModuleDict(
                {domain: Generator(channels, channels, width, blocks) for domain in only_to or "ab"}
            )
            self.discriminator = nn.ModuleDict(
                {domain: PatchDiscriminator(channels, width, InstanceNorm, True) for domain in "ab"}
            )
        self.averaged_generator = self.add_average(self.generator, average_decay)
        self.add_optimizer("generator", self.generator, **TRANSLATION_ADAM)
        self.add_optimizer("discriminator", self.discriminator, **TRANSLATION_ADAM)

    def train_batch(self, batch: Batch) -> None:
        weights = self.cycle_weight, self.identity_weight * self.cycle_weight
        with self.updating("generator") as minimize:
            fakes = minimize_cycles(minimize, self.generator, self.discriminator, batch, *weights)
        with self.updating("discriminator") as minimize:
            for domain, judge in self.discriminator.items():
                logits = judge(batch[domain]), judge(self.history[domain](fakes[domain]))
                minimize(adversarial=least_squares_discriminator(*logits) / 2)

    def forward(self, images: Tensor, to: Domain | None = None) -> Tensor:
        """Floats in [-1, 1] whose sides are multiples of 4, translated differentiably."""
        return self._network(to)(images)

    def translate(self, images: ImageSource, to: Domain | None = None, tile: int = 1024) -> Results:
        """uint8 results on the CPU, each of its input's size.

        Args:
            images: uint8 N x C x H x W, or one or more files.
            to: The domain to draw, "a" or "b"; by default "b".
            tile: Images of more than twice `tile` x `tile` pixels go through in such squares.
        """
        network = self._network(to)
        return self.each_batch(images, lambda batch, _: self.run(network, batch, tile))

    def _network(self, to: str | None) -> nn.Module:
        to = to.lower() if isinstance(to, str) else to or self.only_to or "b"
        require_choice("to", to, list(self.generator))
        return self.averaged_generator.get_submodule(to)

    def setup(self, stage: str) -> None:
        if self.only_to and stage != "predict":
            raise InputError("This model has only one generator. Import both files to train it.")
        super().setup(stage)

    def rank_state(self) -> dict[str, Tensor]:
        return {
            f"history.{domain}.{key}": value
            for domain, history in self.history.items()
            for key, value in history.state.items()
        }

    def load_rank_state(self, state: dict[str, Tensor]) -> None:
        for name, value in state.items():
            _, domain, key = name.split(".")
            self.history[domain].state[key] = value.clone()

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        """Logs the cycle error. It says nothing of realism, so `FID` picks the best checkpoint."""
        batch = self.prepare_batch(as_batch(batch, self.batch_keys))
        with self.inferring():
            scores = {
                f"cycle_{source}": F.l1_loss(
                    self(self(batch[source], target), source), batch[source]
                )
                for source, target in DIRECTIONS
            }
        self.log_scores(scores, len(batch["a"]))

    def preview(self, count: int, seed: int) -> Tensor:
        a, b = (Examples(self.trainer).held_out_first(key).first(count).whole() for key in "ab")
        return side_by_side([a, self.translate(a, "b"), b, self.translate(b, "a")])

    def comparisons(self, examples: Examples, count: int, seed: int) -> dict[str, Comparison]:
        return {
            f"to_{target}": Comparison(
                examples.training(target),
                examples.held_out_first(source)
                .first(max(2, count // 2))
                .mapped(partial(self.translate, to=target)),  # type: ignore[arg-type]
            )
            for source, target in DIRECTIONS
        }

    def card(self) -> Card:
        return Card(
            "image-to-image",
            f"It translates images of any size into domain {' or '.join(self.generator)}.",
            f'images = model.translate("input.png", to="{self.only_to or "b"}")  # uint8',
        )

    def graphs(self) -> Iterator[Graph]:
        """`model.onnx` goes the default way, and `model_to_a.onnx` back."""
        yield self.graph("model", self._network(None), f", into domain {self.only_to or 'b'},")
        if not self.only_to:
            yield self.graph("model_to_a", self._network("a"), ", into domain a,")
