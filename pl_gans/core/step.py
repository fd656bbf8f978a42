"""The mechanics of one training iteration: the part of `GANModule` that a family calls."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, Protocol

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from pl_gans.core.averaging import WeightAverage
from pl_gans.core.batches import Batch, as_batch, batch_length, split_batch
from pl_gans.core.recipe import Recipe
from pl_gans.core.reporting import StepReporter, is_final_step
from pl_gans.core.statistics import finite_buffers
from pl_gans.core.updater import Updater
from pl_gans.errors import InputError, require_at_least, require_choice, require_share
from pl_gans.randomness import draw_seed, seeded

Optimization = Mapping[str, Mapping[str, Any]]
STREAK_CHECK_STEPS = 20


class Minimize(Protocol):
    """Sums the named scalar terms, runs backward, and records each for logging."""

    def __call__(self, retain_graph: bool = False, /, **terms: Tensor) -> None: ...


class SteppingModule(LightningModule):
    """Named optimizers, `updating` blocks, one clock and step-seeded randomness.

    Attributes:
        batch_size: The length of the loader's current batch, before it is split.
        batch_keys: What the members of a batch stand for, where it is a tuple and not a dict.
    """

    batch_keys: ClassVar[tuple[str, ...]] = ("image",)
    dtype: torch.dtype  # Lightning declares that it might be a string.

    def __init__(
        self, micro_batches: int, seed: int | None, optimization: Optimization | None
    ) -> None:
        super().__init__()
        require_at_least(1, micro_batches=micro_batches)
        self.automatic_optimization = False
        self.micro_batches = micro_batches
        self.seed = draw_seed() if seed is None else int(seed)
        self.optimization = optimization or {}
        self.batch_size = 0
        self._declared: dict[str, tuple[tuple[nn.Module, ...], dict[str, Any]]] = {}
        self._averages: list[WeightAverage] = []
        self._updaters: dict[str, Updater] = {}
        self._reporter = StepReporter()
        self._values: dict[str, Tensor] = {}
        self._step_values: dict[str, Tensor] = {}
        self._share = 1.0

    def initializing(self) -> AbstractContextManager[None]:
        """Build networks in this block, so that `seed` fixes their first weights."""
        return seeded(self.seed, "weights")

    def add_optimizer(self, name: str, *networks: nn.Module, **defaults: Any) -> None:
        """Declare the optimizer of `networks`: Adam, unless `defaults` or the user choose another.

        `defaults` takes the same keys as an entry of `optimization`, which overrides it.
        """
        self._declared[name] = networks, defaults

    def add_average(self, network: nn.Module, decay: float = 0.999) -> nn.Module:
        """A frozen copy of `network` that trails its updates. Assign it to an attribute."""
        require_share(average_decay=decay)
        self._averages.append(WeightAverage(network, decay))
        return self._averages[-1].network

    def train_batch(self, batch: Batch) -> None:
        """One iteration of the family's algorithm, written with `updating` blocks."""
        raise NotImplementedError

    def finish_step(self) -> None:
        """Runs once an iteration, after all micro-batches and updates."""

    def every(self, steps: int) -> bool:
        """True in the `steps`-th iteration, the 2 x `steps`-th, and so on."""
        return (self.global_step + 1) % steps == 0

    @contextmanager
    def frozen(self, *networks: nn.Module) -> Iterator[None]:
        """Give these networks' weights no gradient from forward passes made in the block."""
        weights = [part for network in networks for part in network.parameters()]
        with _requiring_gradients(weights, False):
            yield

    @contextmanager
    def thawed(self, name: str) -> Iterator[None]:
        """Inside another optimizer's block, record a forward pass for this one's later update."""
        with _requiring_gradients(self._updaters[name].trainable, True):
            yield

    @contextmanager
    def updating(self, *names: str) -> Iterator[Minimize]:
        """Update the named optimizers, with all the others' parameters frozen.

        Yields `minimize`. Call it once or more; pass `True` first where a later call shares the
        graph. Terms are logged as `loss/<first name>/<term>`. Leaving the block steps the
        optimizers, unless micro-batches defer that to the end of the iteration.
        """
        for name in names:
            require_choice("An optimizer's name", name, self._updaters)
        updaters = [self._updaters[name] for name in names]
        others = [updater for updater in self._updaters.values() if updater not in updaters]

        def minimize(retain_graph: bool = False, /, **terms: Tensor) -> None:
            loss = torch.stack([term.float() for term in terms.values()]).sum()
            no_sync = getattr(self.trainer.strategy, "block_backward_sync", nullcontext)
            # DDP would send the whole model's gradients; `Updater` sends only these.
            with no_sync(), torch.autocast(self.device.type, enabled=False):
                share = loss if self._share == 1 else loss * self._share
                self.manual_backward(share, retain_graph=retain_graph)
            keys = [f"loss/{names[0]}/{key}" for key in terms]
            for key, term in zip(keys, terms.values()):
                self.track(key, term)
            named = {key: self._step_values[key] for key in keys}
            for updater in updaters:
                updater.note(loss.detach(), named)

        for other in others:
            other.trainable = [weight for weight in other.parameters if weight.requires_grad]
        with _requiring_gradients(
            [weight for other in others for weight in other.trainable], False
        ):
            yield minimize
        if self.micro_batches == 1:
            self._update(updaters)

    def track(self, name: str, value: Tensor) -> None:
        """Log a scalar without waiting for it. Repeats add up; micro-batches are averaged."""
        value = value.detach().float()
        value = value if self._share == 1 else value * self._share
        earlier = self._step_values.get(name)
        self._step_values[name] = value if earlier is None else earlier + value

    def training_step(self, batch: Any, batch_idx: int) -> None:
        step, batch = self.global_step, self.prepare_batch(as_batch(batch, self.batch_keys))
        self.batch_size = batch_length(batch)
        self._step_values = {}
        for updater in self._updaters.values():
            updater.follow_schedule(step, self.current_epoch)
        with (
            seeded(self.seed, "step", step, self.global_rank, device=self.device),
            finite_buffers(self._trained_networks()),
        ):
            for part in split_batch(batch, self.micro_batches):
                self._share = batch_length(part) / self.batch_size
                self.train_batch(part)
            if self.micro_batches > 1:
                self._update(list(self._updaters.values()))
            self._share = 1.0
            self.finish_step()

        for average in self._averages:
            average.stale = True
        # Lightning would count each optimizer's step. This counts the iteration, once.
        clock = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        clock.increment_ready()
        clock.increment_completed()
        for updater in self._updaters.values():
            # Already now, for `LearningRateMonitor`, which looks before the next step begins.
            updater.follow_schedule(step + 1, self.current_epoch + self.trainer.is_last_batch)
            self._step_values[f"skipped/{updater.name}"] = updater.skipped
            if (step + 1) % STREAK_CHECK_STEPS == 0:
                updater.check_streak(step + 1)
        if is_final_step(self.trainer):
            self.trainer.should_stop = True  # This makes Lightning validate the final weights too.
        # A term that this step left out, such as a lazy penalty, keeps its latest value.
        self._values.update(self._step_values)
        self._reporter.report(self.trainer, self._values, self.batch_size * self.trainer.world_size)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Check and convert a batch on the device, before the step sees it."""
        return batch

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self._updaters = {
            name: Updater(name, self._declared[name][0], recipe)
            for name, recipe in self.recipes().items()
        }
        return [updater.optimizer for updater in self._updaters.values()]

    def recipes(self) -> dict[str, Recipe]:
        """Each optimizer's settings: the family's, overridden by `optimization`."""
        for name, changes in self.optimization.items():
            require_choice("Each key of optimization", name, self._declared)
            if not isinstance(changes, Mapping):
                raise InputError(
                    f"optimization[{name!r}] must be a mapping, such as {{'lr': 1e-4}}."
                )
        return {
            name: Recipe.resolve(name, defaults, self.optimization.get(name, {}))
            for name, (_, defaults) in self._declared.items()
        }

    def _trained_networks(self) -> list[nn.Module]:
        return [network for networks, _ in self._declared.values() for network in networks]

    def _update(self, updaters: list[Updater]) -> None:
        with torch.autocast(self.device.type, enabled=False):
            updated = [
                updater
                for updater in updaters
                if updater.update(self.trainer, self.seed, self.micro_batches)
            ]
        for updater in updated:
            for average in self._averages:
                if average.source in updater.networks:
                    average.update(updater.updates)
        # Only now, since all these gradients were scaled by the same number.
        if updated and (scaler := getattr(self.trainer.precision_plugin, "scaler", None)):
            scaler.update()


@contextmanager
def _requiring_gradients(weights: list[nn.Parameter], required: bool) -> Iterator[None]:
    changed = [weight for weight in weights if weight.requires_grad != required]
    for weight in changed:
        weight.requires_grad = required
    try:
        yield
    finally:
        for weight in changed:
            weight.requires_grad = not required
