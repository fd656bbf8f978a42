"""The settings of one optimizer, from plain values that YAML and checkpoints can hold."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import nn

from pl_gans.core.schedules import Schedule
from pl_gans.errors import InputError, require_at_least
from pl_gans.runs.format import plain


@dataclass(frozen=True)
class Recipe:
    """How one optimizer updates its networks.

    Args:
        optimizer: The class. Settings give it as a class or by its name in `torch.optim`.
        arguments: Everything that goes to that class, such as `lr` and `betas`.
        schedule: A factor on `lr`.
        clip_norm: The limit on the norm of all the optimizer's gradients together.
        clip_tensor_norm: The limit on the norm of each gradient tensor on its own.
        gradient_noise: The deviation of Gaussian noise added after clipping, before it is divided
            by the number of micro-batches.
    """

    optimizer: type[torch.optim.Optimizer]
    arguments: dict[str, Any]
    schedule: Schedule | None = None
    clip_norm: float | None = None
    clip_tensor_norm: float | None = None
    gradient_noise: float = 0.0

    @classmethod
    def resolve(cls, name: str, defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> Recipe:
        """Lay a user's `changes` over a family's `defaults`.

        A default that the chosen class does not take, such as `betas` for SGD, is dropped. Such a
        change is refused.
        """
        settings = {**defaults, **changes}
        optimizer = _optimizer_class(settings.pop("optimizer", "Adam"))
        accepted = set(inspect.signature(optimizer).parameters) - {"params"}
        own = {field.name for field in fields(cls)} - {"arguments"}
        if unknown := set(changes) - accepted - own:
            raise InputError(
                f"optimization[{name!r}] has no setting {', '.join(sorted(unknown))}. With "
                f"{optimizer.__name__} it takes {', '.join(sorted(accepted | own))}."
            )
        # These are saved with the optimizer, where a NumPy scalar would not load safely.
        arguments = {key: plain(value) for key, value in settings.items() if key in accepted}
        mechanics = {key: value for key, value in settings.items() if key in own}
        try:
            if "betas" in arguments:  # Adam refuses YAML's [0, 0.9], where 0 is an int.
                arguments["betas"] = tuple(map(float, arguments["betas"]))
            if schedule := mechanics.pop("schedule", None):
                mechanics["schedule"] = Schedule(**schedule)
            recipe = cls(optimizer, arguments, **mechanics)
            require_at_least(0, lr=arguments.get("lr"), gradient_noise=recipe.gradient_noise)
            require_at_least(
                1e-12, clip_norm=recipe.clip_norm, clip_tensor_norm=recipe.clip_tensor_norm
            )
            recipe.state_names()
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"In optimization[{name!r}]: {error}") from None
        return recipe

    def state_names(self) -> set[str]:
        """What the optimizer keeps for a parameter. The trial step also shows bad settings."""
        parameter = nn.Parameter(torch.zeros(2, 2))
        parameter.grad = torch.zeros(2, 2)
        optimizer = self.build("trial", [parameter])
        optimizer.step()
        return set(optimizer.state[parameter])

    def build(self, name: str, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """The optimizer, with one group called `name`; fused where torch offers that."""
        arguments = dict(self.arguments)
        fusable = self.optimizer in (torch.optim.Adam, torch.optim.AdamW)
        # Before 2.14, the fused kernel of MPS could not be told to skip an update.
        fusable &= not (parameters[0].device.type == "mps" and torch.__version__ < "2.14")
        if fusable and not arguments.get("foreach"):
            arguments.setdefault("fused", True)
        return self.optimizer([{"params": parameters, "name": name}], **arguments)


def _optimizer_class(choice: object) -> type[torch.optim.Optimizer]:
    # Names are looked up and never imported, because they may come from a checkpoint.
    found = (
        vars(torch.optim).get(choice.removeprefix("torch.optim."))
        if isinstance(choice, str)
        else choice
    )
    if not (isinstance(found, type) and issubclass(found, torch.optim.Optimizer)):
        raise InputError(
            f"{choice!r} is not an optimizer. Name one in torch.optim, such as 'AdamW', or pass "
            "the class itself from Python."
        )
    return found
