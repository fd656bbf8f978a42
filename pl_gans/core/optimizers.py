"""A module's named optimizers, and the EMA copies that follow their updates."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import nn

from pl_gans.core.ema import EMA
from pl_gans.core.recipe import Recipe
from pl_gans.core.updater import Updater
from pl_gans.errors import InputError, require_choice

Optimization = Mapping[str, Mapping[str, Any]]


class Optimizers:
    """What a module has declared and, during a fit, the `Updater` of each declaration.

    Args:
        changes: The user's changes to each optimizer's recipe.
    """

    def __init__(self, changes: Optimization) -> None:
        self.changes = changes
        self.declared: dict[str, tuple[tuple[nn.Module, ...], dict[str, Any]]] = {}
        self.emas: list[EMA] = []
        self.updaters: dict[str, Updater] = {}

    @property
    def networks(self) -> list[nn.Module]:
        return [network for networks, _ in self.declared.values() for network in networks]

    def depends_on(self, network: object) -> bool:
        """Whether this network, or a part of it, is trained or averaged."""
        ours = {*self.networks, *(ema.network for ema in self.emas)}
        return isinstance(network, nn.Module) and not ours.isdisjoint(network.modules())

    def recipes(self) -> dict[str, Recipe]:
        """Each optimizer's settings: the family's, overridden by the user's."""
        for name, changes in self.changes.items():
            require_choice("Each key of optimization", name, self.declared)
            if not isinstance(changes, Mapping):
                raise InputError(
                    f"optimization[{name!r}] must be a mapping, such as {{'lr': 1e-4}}."
                )
        return {
            name: Recipe.resolve(name, defaults, self.changes.get(name, {}))
            for name, (_, defaults) in self.declared.items()
        }

    def build(self, saved: Mapping[str, Any], share_statistics: bool) -> None:
        """Make new optimizers, with the `saved` counters of a resumed run."""
        self.updaters = {}
        for name, recipe in self.recipes().items():
            networks = self.declared[name][0]
            # Not a discriminator's: it runs again after its update, so ranks would still differ.
            shared = share_statistics and any(ema.source in networks for ema in self.emas)
            self.updaters[name] = Updater(name, networks, recipe, shared)
        for name, state in saved.items():
            require_choice("Each saved optimizer", name, self.updaters)
            self.updaters[name].load_state_dict(state)

    def named(self, names: Iterable[str]) -> list[Updater]:
        for name in names:
            require_choice("An optimizer's name", name, self.updaters)
        return [self.updaters[name] for name in names]

    def freezing_all_but(self, chosen: list[Updater]) -> AbstractContextManager[None]:
        others = [updater for updater in self.updaters.values() if updater not in chosen]
        for updater in self.updaters.values():
            if updater.shared_norms and not updater.shared_norms.is_shared:
                updater.shared_norms.share(iterate=False)
        for other in others:
            other.trainable = [weight for weight in other.parameters if weight.requires_grad]
        return requiring_gradients([part for other in others for part in other.trainable], False)

    @contextmanager
    def sharing_norms(self) -> Iterator[None]:
        """Around one iteration. An update ends the sharing until the next `updating` block."""
        shared = [item.shared_norms for item in self.updaters.values() if item.shared_norms]
        try:
            for norms in shared:
                norms.share(iterate=True)
            yield
        finally:
            for norms in shared:
                norms.forget()

    def follow_schedules(self, step: int, epoch: int, planned_steps: int | None) -> None:
        for updater in self.updaters.values():
            if schedule := updater.recipe.schedule:
                factor = schedule(schedule.position(step, epoch, planned_steps))
                updater.optimizer.param_groups[0]["lr"] = float(updater.base_rate * factor)

    def update(self, updaters: Iterable[Updater], trainer: Trainer, seed: int, parts: int) -> None:
        """Step these optimizers, whose gradients come from this many micro-batches."""
        with torch.autocast(trainer.strategy.root_device.type, enabled=False):
            updated = [updater for updater in updaters if updater.update(trainer, seed, parts)]
        for updater in updated:
            if updater.shared_norms:
                updater.shared_norms.forget()
            for ema in self.emas:
                if ema.source in updater.networks:
                    ema.update(updater.updates)
        # Only now, since all these gradients were scaled by the same number.
        if updated and (scaler := getattr(trainer.precision_plugin, "scaler", None)):
            scaler.update()

    def skipping_since(self) -> int | None:
        """The step since which some optimizer's updates have all been skipped. This waits."""
        steps = (updater.skipping_since() for updater in self.updaters.values())
        return min((step for step in steps if step is not None), default=None)

    def check_learning(self, step: int, streak: int = 1) -> None:
        """Raise a `DivergenceError` if the latest `streak` updates of an optimizer were skipped."""
        for updater in self.updaters.values():
            updater.check_streak(step, streak)


@contextmanager
def requiring_gradients(weights: list[nn.Parameter], required: bool) -> Iterator[None]:
    changed = [weight for weight in weights if weight.requires_grad != required]
    for weight in changed:
        weight.requires_grad = required
    try:
        yield
    finally:
        for weight in changed:
            weight.requires_grad = not required
