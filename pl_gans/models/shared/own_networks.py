"""Tries a user's own networks on blank inputs, so that a misfit shows before step 1.

The trials run on a view in eval mode. The networks themselves are never changed or wrapped.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pl_gans.errors import InputError
from pl_gans.layers import eval_view

Shape = Sequence[int]


def names_given(**networks: object) -> list[str]:
    """For `GANModule.own_networks`."""
    return [name for name, network in networks.items() if network is not None]


def _shown(shapes: Sequence[Shape]) -> str:
    return " and ".join(" x ".join(map(str, ("N", *shape))) for shape in shapes)


@torch.no_grad()
def trial(role: str, network: Any, inputs: Sequence[Shape], *others: Any) -> Any:
    """The network's result for two blank items of each of the shapes `inputs`."""
    if not isinstance(network, nn.Module):
        raise InputError(f"`{role}` must be an instance of torch.nn.Module, not {network!r:.80}.")
    if not any(part.requires_grad for part in network.parameters()):
        raise InputError(f"The {role} has no parameters to train.")
    weight = next(network.parameters())
    with torch.random.fork_rng([]):
        try:
            return eval_view(network)(*(weight.new_zeros(2, *shape) for shape in inputs), *others)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            raise InputError(
                f"The networks do not fit the options: the {role} must take {_shown(inputs)}, but "
                f"raised: {error}"
            ) from error


def _described(result: Any) -> str:
    return _shown([result.shape[1:]]) if isinstance(result, Tensor) else type(result).__name__


def check_generator(network: Any, inputs: Sequence[Shape], output: Shape, *others: Any) -> None:
    """Refuse a generator that does not map these inputs to images of the shape `output`."""
    result = trial("generator", network, inputs, *others)
    if not isinstance(result, Tensor) or result.shape != (2, *output):
        raise InputError(
            f"The networks do not fit the options: from {_shown(inputs)}, the generator draws "
            f"{_described(result)}, not {_shown([output])}. Check `channels` and `image_size`."
        )


def takes_maps(generator: Any, latent_size: int, output: Shape, *labels: Shape) -> bool:
    """Check a generator of samples. True if it wants its latents as N x `latent_size` x 1 x 1."""
    try:
        trial("generator", generator, [(latent_size,), *labels])
        inputs: Shape = (latent_size,)
    except InputError as error:
        try:
            trial("generator", generator, [inputs := (latent_size, 1, 1), *labels])
        except InputError:
            raise error from error.__cause__
    check_generator(generator, [inputs, *labels], output)
    return len(inputs) > 1


def check_layers(discriminator: nn.Module, penalized: bool) -> None:
    """Refuse a final sigmoid, and batch norm under a gradient penalty."""
    layers = list(discriminator.modules())
    if isinstance(layers[-1], nn.Sigmoid):
        raise InputError("The discriminator must return logits. Remove its final Sigmoid.")
    if penalized and any(isinstance(item, nn.modules.batchnorm._BatchNorm) for item in layers):
        raise InputError(
            "A gradient penalty needs a discriminator without batch norm, which couples the "
            "samples. Use GroupNorm or no norm."
        )


def check_discriminator(network: Any, inputs: Sequence[Shape], penalized: bool = False) -> None:
    """Refuse a discriminator that does not map these inputs to one tensor of logits."""
    result = trial("discriminator", network, inputs)
    if not isinstance(result, Tensor) or result.shape[:1] != (2,):
        raise InputError(
            f"The discriminator must return one tensor of logits, with a row for each image, not "
            f"{_described(result)}."
        )
    check_layers(network, penalized)
