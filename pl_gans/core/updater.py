"""One optimizer's update: average across ranks, unscale, clip, step or skip, and clear."""

from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from pl_gans.core.recipe import Recipe
from pl_gans.errors import DivergenceError, InputError
from pl_gans.layers import SharedNorms
from pl_gans.randomness import seeded

# A float16 run may skip about 16 updates in a row while its loss scale settles.
STREAK_LIMIT = 30


def shares_norms(device: torch.device) -> bool:
    """A CPU gains nothing from fewer operations, so it keeps a power iteration in every pass."""
    return device.type != "cpu"


class Updater:
    """Owns an optimizer and its counters during a fit. With a fused one, no step reads the device.

    Args:
        share_statistics: Average the batch norms' running statistics across ranks, in the same
            message as the gradients. An EMA copy that takes them over then agrees on all ranks.

    Attributes:
        trainable: The parameters that the latest block of another optimizer froze.
        shared_norms: Off the CPU, the spectral normalisation of all its networks.
        updates: How many updates were attempted.
        gradient_norm: That of the latest update, before clipping.
        skipped: How many of them were dropped for a value that was not finite.
    """

    def __init__(
        self, name: str, networks: Sequence[nn.Module], recipe: Recipe, share_statistics: bool
    ) -> None:
        self.name, self.networks, self.recipe = name, networks, recipe
        self.parameters = [weight for network in networks for weight in network.parameters()]
        layers = [layer for network in networks for layer in network.modules() if share_statistics]
        self._norms = [
            layer for layer in layers if isinstance(layer, nn.modules.batchnorm._NormBase)
        ]
        self.trainable: list[nn.Parameter] = []
        self.optimizer = recipe.build(name, self.parameters)
        self.base_rate = self.optimizer.param_groups[0]["lr"]
        self.shared_norms = (
            SharedNorms(networks) if shares_norms(self.parameters[0].device) else None
        )
        self.updates = 0
        self.skipped = torch.zeros((), dtype=torch.float32, device=self.parameters[0].device)
        self.gradient_norm: Tensor | None = None
        # The step of each of the latest updates, and whether it was skipped.
        self._latest = deque[tuple[int, Tensor]](maxlen=4 * STREAK_LIMIT)
        self._loss: Tensor | None = None
        self._finite_loss: Tensor | None = None
        self._terms: dict[str, Tensor] = {}

    def note(self, loss: Tensor, terms: dict[str, Tensor]) -> None:
        """Remember a loss whose gradients the next update will apply."""
        self._loss = loss if self._loss is None else self._loss + loss
        self._terms.update(terms)

    @torch.no_grad()
    def update(self, trainer: Trainer, seed: int, micro_batches: int) -> bool:
        """Apply and clear the gradients. False if there were none."""
        loss, self._loss = self._loss, None
        if loss is None or not (gradients := self._gradients(fill=trainer.world_size > 1)):
            return False
        # A loss can be infinite while its gradients are not. This makes every rank see it.
        min(gradients, key=Tensor.numel).add_(loss, alpha=0)
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        poison = loss * 0 if scaler else loss
        if trainer.world_size > 1:
            # Before unscaling, so that an overflow on one rank lowers the scale on all.
            statistics = [part for norm in self._norms for part in norm.buffers() if part.ndim]
            averaged = [*gradients, *statistics, *([poison] if scaler else [])]
            flat = torch.cat([part.flatten() for part in averaged])
            torch.distributed.all_reduce(flat)
            parts = flat.div_(trainer.world_size).split([part.numel() for part in averaged])
            torch._foreach_copy_(averaged, list(map(Tensor.view_as, parts, averaged)))
        if scaler:
            scaler.unscale_(self.optimizer)
            self._finite_loss = poison
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            callback.on_before_optimizer_step(trainer, trainer.lightning_module, self.optimizer)
        trainer.lightning_module.on_before_optimizer_step(self.optimizer)

        self.gradient_norm = self._clip(gradients)
        # 1 or 0, in fewer operations than `isfinite` takes.
        broken = (self.gradient_norm * 0).nan_to_num_(1).float()
        if deviation := self.recipe.gradient_noise / micro_batches:
            with seeded(seed, f"{self.name} noise", self.updates, device=broken.device):
                noise = [torch.randn_like(gradient) for gradient in gradients]
            torch._foreach_add_(gradients, noise, alpha=deviation)
        if self.optimizer.defaults.get("fused"):
            # GradScaler's way of asking a fused kernel to skip, decided on the device.
            self.optimizer.found_inf = broken  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not broken:
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.updates += 1
        self._latest.append((trainer.global_step, broken))
        self.skipped = self.skipped + broken
        return True

    def _gradients(self, fill: bool) -> list[Tensor]:
        """With `fill`, unused parameters get zeros, so that all ranks send the same list."""
        if fill:
            for parameter in self.parameters:
                if parameter.requires_grad and parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def _clip(self, gradients: list[Tensor]) -> Tensor:
        """Clip in place, and return the norm from before."""
        norms = torch.stack(torch._foreach_norm(gradients))
        total = norms.norm()
        if limit := self.recipe.clip_tensor_norm:
            torch._foreach_mul_(gradients, (limit / norms.clamp(min=limit)).unbind())
            norms = norms.clamp(max=limit)
        if limit := self.recipe.clip_norm:
            nn.utils.clip_grads_with_norm_(self.parameters, limit, norms.norm(), foreach=True)
        return total

    def _streak(self) -> int:
        """How many of the latest updates in a row were skipped. This waits."""
        if not (self._latest and self._latest[-1][1]):
            return 0
        flags = torch.stack([broken for _, broken in reversed(self._latest)]).tolist()
        return len(list(takewhile(bool, flags)))

    def skipping_since(self) -> int | None:
        """The step after which every update was skipped, if the latest was. This waits.

        An overflow of float16 gradients under a finite loss is the scaler's normal work.
        """
        streak = self._streak()
        if not streak or (
            streak < STREAK_LIMIT and self._finite_loss is not None and self._finite_loss == 0
        ):
            return None
        return self._latest[-streak][0]

    def check_streak(self, step: int, limit: int) -> None:
        """Stop a run that no longer learns. This waits for the device."""
        if (streak := self._streak()) < limit or self.skipping_since() is None:
            return
        names = [name for name, value in self._terms.items() if not value.isfinite()]
        cause = ", ".join(names) if names else f"the gradient of {' + '.join(self._terms)}"
        raise DivergenceError(
            f"Stopped at step {step}: the last {streak} update(s) of the {self.name} were skipped "
            f"because {cause} was not finite. Check the data for NaN, lower the learning rate, or "
            "use bf16-mixed in place of 16-mixed."
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": type(self.optimizer).__name__,
            "updates": self.updates,
            "skipped": int(self.skipped),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up the counters, and have Lightning's restore bring the moments but not the rates.

        Otherwise the checkpoint's `lr` or `betas` would silently replace newly given ones.
        """
        if state["optimizer"] != (chosen := type(self.optimizer).__name__):
            raise InputError(
                f"The {self.name}'s optimizer cannot change from {state['optimizer']} to {chosen} "
                "when resuming. Fine-tune from the checkpoint to start new optimizers."
            )
        self.updates = state["updates"]
        self.skipped = torch.full_like(self.skipped, state["skipped"])
        self.optimizer.register_load_state_dict_pre_hook(self._keep_settings)

    def _keep_settings(
        self, optimizer: torch.optim.Optimizer, state: dict[str, Any]
    ) -> dict[str, Any]:
        needed = self.recipe.state_names()
        if missing := needed.difference(next(iter(state["state"].values()), needed)):
            raise InputError(
                f"The {self.name}'s new optimizer settings need {', '.join(sorted(missing))}, "
                "which the checkpoint lacks. Fine-tune from it to start new optimizers."
            )
        return {**state, "param_groups": optimizer.state_dict()["param_groups"]}
