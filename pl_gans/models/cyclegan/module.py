"""CycleGAN's training step."""

import copy
from typing import Any

from torch import Tensor, nn

from pl_gans.core.batches import Batch
from pl_gans.core.compiling import Compiled
from pl_gans.core.module import GANModule, delegated
from pl_gans.core.options import Exported, Fixed
from pl_gans.errors import InputError, require_at_least, require_choice, require_size
from pl_gans.layers import InstanceNorm, PatchDiscriminator
from pl_gans.losses import least_squares_discriminator
from pl_gans.models.cyclegan.pool import ImagePool
from pl_gans.models.shared import own_networks as own
from pl_gans.models.shared.cycles import minimize_cycles
from pl_gans.models.shared.recipes import TRANSLATION_ADAM
from pl_gans.models.shared.resnet import ResNetGenerator
from pl_gans.models.shared.sizes import size_in_steps
from pl_gans.tasks import TwoWayTranslator
from pl_gans.tasks.mapping import Tiling
from pl_gans.tasks.translator import Domain
from pl_gans.transforms import ImageSize


class CycleGANModule(GANModule):
    """CycleGAN (Zhu et al., ICCV 2017): translation both ways between two unpaired sets.

    `generator["b"]` draws domain b, and `discriminator["b"]` judges them with LSGAN's loss.
    Departure from the paper: results come from the EMA of the generators' weights, which
    `average_decay=0` turns off.

    Args:
        image_size: The side, or (height, width), in training: multiples of 4, from 24.
        channels: The number of channels in both domains, or in b if `input_channels` is given.
        width: The base channel count of all networks.
        blocks: The generators' residual blocks. `None` is 9, or 6 if the shorter side is below 256.
        cycle_weight: The weight of each cycle's mean absolute error.
        identity_weight: The weight of each identity term, as a share of `cycle_weight`. There is
            no such term at 0, or between unequal numbers of channels.
        history_size: How many earlier fakes each discriminator's image pool holds.
        only_to: For a model imported from one file: the only domain that it draws.
        average_decay: The decay of the exponential moving average (EMA) of the generators.
        compiled: Compile the networks: `True`, or "auto" in a long run on a CPU.
        micro_batches: Gradient accumulation: split each batch into this many parts.
        seed: Fixes the weights, the data order and every draw. `None` takes one from torch.
        optimization: Changes to the recipe (Adam, lr 2e-4, betas (0.5, 0.999), falling over the
            run's second half), by optimizer: "generator" and "discriminator".
        input_channels: The number of channels in domain a, where it differs from b's.
        generator: Your own generator, between images of one size in [-1, 1]. It is copied for the
            other direction. Or give two, as {"a": draws_a, "b": draws_b}.
        discriminator: Your own discriminator, from images to logits of any shape; or two of them.
    """

    family = "cyclegan"
    batch_keys = ("a", "b")
    translate = delegated(TwoWayTranslator.translate)

    def __init__(
        self,
        image_size: Exported[ImageSize] = 256,
        channels: Fixed[int] = 3,
        width: Fixed[int] = 64,
        blocks: Fixed[int | None] = None,
        cycle_weight: float = 10.0,
        identity_weight: float = 0.5,
        history_size: int = 50,
        only_to: Fixed[Domain | None] = None,
        average_decay: float = 0.999,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: dict[str, dict[str, Any]] | None = None,
        input_channels: Fixed[int | None] = None,
        generator: nn.Module | dict[str, nn.Module] | None = None,
        discriminator: nn.Module | dict[str, nn.Module] | None = None,
    ) -> None:
        super().__init__(compiled, micro_batches, seed, optimization)
        self.save_hyperparameters(ignore=["generator", "discriminator"])
        self.own_networks = own.names_given(generator=generator, discriminator=discriminator)
        step = 4 if generator is None else 1
        size = size_in_steps(image_size, step, 1 if generator and discriminator else 24, "CycleGAN")
        require_choice("only_to", only_to, ("a", "b", None))
        require_size(width=width, blocks=blocks, channels=channels, input_channels=input_channels)
        require_at_least(0, cycle_weight=cycle_weight, identity_weight=identity_weight)
        require_size(history_size=history_size or None)
        self.hparams["blocks"] = blocks = blocks or (9 if min(size) >= 256 else 6)
        shapes = {"a": (input_channels or channels, *size), "b": (channels, *size)}
        sources = {"a": shapes["b"], "b": shapes["a"]}
        self.cycle_weight, self.only_to = cycle_weight, only_to
        self.identity_weight = identity_weight if shapes["a"] == shapes["b"] else 0
        self.image_pools = {domain: ImagePool(history_size) for domain in "ab"}

        generators, discriminators = (
            _pair("generator", generator),
            _pair("discriminator", discriminator),
        )
        for domain, network in generators.items():
            own.check_generator(network, [sources[domain]], shapes[domain])
        for domain, network in discriminators.items():
            own.check_discriminator(network, [shapes[domain]])
        with self.initializing():
            self.generator = nn.ModuleDict(
                generators
                or {
                    to: ResNetGenerator(sources[to][0], shapes[to][0], width, blocks)
                    for to in only_to or "ab"
                }
            )
            self.discriminator = nn.ModuleDict(
                discriminators
                or {to: PatchDiscriminator(shapes[to][0], width, InstanceNorm, True) for to in "ab"}
            )
        self.averaged_generator: Any = self.add_average(self.generator, average_decay)
        self.add_optimizer("generator", self.generator, **TRANSLATION_ADAM)
        self.add_optimizer("discriminator", self.discriminator, **TRANSLATION_ADAM)
        tiling = None if generators else Tiling(4, 8 * blocks + 16)
        self.task = TwoWayTranslator(self.averaged_generator, shapes, tiling)

    def train_batch(self, batch: Batch) -> None:
        weights = self.cycle_weight, self.identity_weight * self.cycle_weight
        with self.updating("generator") as minimize:
            fakes = minimize_cycles(minimize, self, batch, *weights)
        with self.updating("discriminator") as minimize:
            for domain, discriminator in self.discriminator.items():
                real, fake = batch[domain], self.image_pools[domain](fakes[domain])
                logits = discriminator(real), discriminator(fake)
                minimize(
                    adversarial=least_squares_discriminator(*logits) / 2,
                    **self.extra_losses("discriminator", batch, {"real": real, "fake": fake}),
                )
                self.track_logits(*logits)

    def forward(self, images: Tensor, to: Domain | None = None) -> Tensor:
        """Floats in [-1, 1] whose sides are multiples of 4, translated differentiably."""
        return self.task.network(to)(images)

    def setup(self, stage: str) -> None:
        if self.only_to and stage != "predict":
            raise InputError("This model has only one generator. Import both files to train it.")
        super().setup(stage)

    def rank_state(self) -> dict[str, Tensor]:
        return {
            f"history.{domain}.{key}": value
            for domain, pool in self.image_pools.items()
            for key, value in pool.state.items()
        }

    def load_rank_state(self, state: dict[str, Tensor]) -> None:
        for name, value in state.items():
            _, domain, key = name.split(".")
            self.image_pools[domain].state[key] = value.clone()


def _pair(role: str, given: Any) -> dict[str, nn.Module]:
    """The user's networks by domain, or none."""
    if given is None:
        return {}
    if isinstance(given, list | tuple):
        raise InputError(f"Give two {role}s by their domains, as {{'a': ..., 'b': ...}}.")
    if not isinstance(given, dict | nn.ModuleDict):
        return {"a": copy.deepcopy(given), "b": given}
    if set(given.keys()) != {"a", "b"}:
        raise InputError(f"Two {role}s must have the keys 'a' and 'b', not {list(given.keys())}.")
    return {domain: given[domain] for domain in "ab"}
