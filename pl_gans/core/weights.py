"""Moves saved tensors into a module, and says why where they do not fit."""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pl_gans.core.options import Role, constructor_roles
from pl_gans.errors import InputError
from pl_gans.runs.options import same_value

if TYPE_CHECKING:
    from pl_gans.core.module import GANModule

State = Mapping[str, Tensor]
# The facts travel as a buffer, so that any `state_dict` can build the networks that it fills.
FACTS = "facts_as_json"


def as_tensor(facts: dict[str, Any]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)


def learn_saved_facts(module: GANModule, state: State, prefix: str = "", *_: Any) -> None:
    if prefix + FACTS in state:
        module.learn(**json.loads(state[prefix + FACTS].cpu().numpy().tobytes()))


def changed_options(module: GANModule, saved: Mapping[str, Any]) -> dict[str, str]:
    given, roles = module.options(), constructor_roles(type(module))
    # A run from before such an option existed has it unset.
    saved = {key: None for key in roles if roles[key] is Role.FIXED_IN_RUN} | dict(saved)
    return {
        key: f"{key} (saved: {saved[key]}, given: {given[key]})"
        for key in sorted(given.keys() & saved)
        if not same_value(saved[key], given[key])
    }


def check_fit(
    module: GANModule,
    header: Mapping[str, Any],
    options: Mapping[str, Any],
    state: State,
    exported: bool = False,
    resuming: bool = False,
) -> None:
    """Refuse saved weights that the module's networks cannot take, naming the cause."""
    if header["family"] != module.family:
        raise InputError(
            f"These weights belong to a {header['family']} model, not to {module.family}."
        )
    if missing := sorted(set(header.get("own_networks") or ()) - set(module.own_networks)):
        raise InputError(
            f"These weights belong to other networks: a {' and a '.join(missing)} of your own. A "
            f"file never names code to run, so pass them again, as in "
            f"pl_gans.load(path, {missing[0]}=...), or with --model.{missing[0]}."
        )
    changes, roles = changed_options(module, options), constructor_roles(type(module))
    fixed = (Role.FIXED, Role.FIXED_IN_RUN) if resuming else (Role.FIXED,)
    if faults := [text for key, text in changes.items() if roles.get(key) in fixed]:
        raise InputError(f"The saved weights do not allow changing {', '.join(faults)}.")
    learn_saved_facts(module, state)
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    needed = module.inference_networks() if exported else _networks(module)
    ours = {key: tensors[key] for key in _parameter_names(module, needed)}
    absent = [key for key in ours if key not in state]
    unequal = [
        key
        for key in state
        if key in tensors and key != FACTS and state[key].shape != tensors[key].shape
    ]
    unknown = [key for key in state if key.split(".")[0] in needed and key not in tensors]
    if not (absent or unequal or unknown):
        return
    changes.pop("optimization", None)
    if changes:
        raise InputError(f"The saved weights do not allow changing {', '.join(changes.values())}.")
    if unequal:
        key = unequal[0]
        problem = f"{key} has shape {tuple(state[key].shape)}, not {tuple(tensors[key].shape)}"
    else:
        problem = f"{absent[0]} is missing" if absent else f"there is no place for {unknown[0]}"
        problem += ". If they belong to other networks, your own, pass those again"
    raise InputError(f"The saved weights do not fit the saved options: {problem}.")


def _networks(module: GANModule) -> list[str]:
    return [name for name, child in module.named_children() if list(child.parameters())]


def _parameter_names(module: GANModule, networks: Iterable[str]) -> list[str]:
    return [
        key for name in networks for key, _ in module.get_submodule(name).named_parameters(name)
    ]


def load_parts(module: GANModule, state: State, names: Iterable[str]) -> None:
    """Fill the named networks, strictly, from a state dict that may hold more."""
    learn_saved_facts(module, state)
    for name in names:
        prefix = f"{name}."
        part = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        module.get_submodule(name).load_state_dict(part)


def load_whole(module: GANModule, state: State) -> None:
    """Load a `state_dict`. Helpers with state but no weights, such as ADA, may come and go."""
    learn_saved_facts(module, state)
    helpers = dict(module.named_children()).keys() - _networks(module)
    fresh = {
        key: value
        for name in helpers
        for key, value in module.get_submodule(name).state_dict(prefix=f"{name}.").items()
    }
    kept = {key: state[key] for key in state if key in fresh or key.split(".")[0] not in helpers}
    module.load_state_dict(fresh | kept)
