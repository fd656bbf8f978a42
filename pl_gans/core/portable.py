"""What of a module travels in checkpoints and exports: the part of `GANModule` that loads."""

import json
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from pl_gans.core import checkpoints
from pl_gans.core.step import Optimization, SteppingModule
from pl_gans.errors import InputError
from pl_gans.randomness import seeded

FACTS = "facts_as_json"


class PortableModule(SteppingModule):
    """Options, facts learned from the data, and weights that are right when they are saved.

    Attributes:
        family: The name in checkpoints and run folders.
        structure: The options that give the weights their meaning, which cannot change later.
        switches: The options of which only some changes add or remove saved tensors.
        variants: The switches that, when set, make another kind of run with the same export.
        habits: Further options that inference reads, and that exports therefore keep.
        facts: What `learn` was told, or `None` before that.
    """

    family: ClassVar[str] = "gan"
    structure: ClassVar[tuple[str, ...]] = ()
    switches: ClassVar[tuple[str, ...]] = ()
    variants: ClassVar[tuple[str, ...]] = ()
    habits: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, micro_batches: int, seed: int | None, optimization: Optimization | None
    ) -> None:
        super().__init__(micro_batches, seed, optimization)
        self.facts: dict[str, Any] | None = None
        self.register_state_dict_pre_hook(_refresh_before_saving)
        self.register_load_state_dict_pre_hook(_learn_before_loading)
        self.register_load_state_dict_post_hook(_trust_loaded_averages)

    def learn(self, **facts: Any) -> None:
        """Take the plain values that follow from the data, such as label names.

        The first call runs `build_networks`, and later ones must agree with it. The facts travel
        in `state_dict`, so loading makes this call too.
        """
        text = json.dumps(facts)
        facts = json.loads(text)
        if self.facts is None:
            self.facts = facts
            try:
                with torch.inference_mode(False), self.initializing():
                    self.build_networks(**facts)
                    self.register_buffer(FACTS, torch.tensor([*text.encode()], dtype=torch.uint8))
                    nn.Module.to(self, self.device, self.dtype).train(self.training)
            except Exception:
                self.facts = None
                raise
        elif facts != self.facts:
            key = next(key for key in facts | self.facts if facts.get(key) != self.facts.get(key))
            raise InputError(
                f"The data and the saved model differ in their {key}: one has "
                f"{facts.get(key)!s:.300}, the other {self.facts.get(key)!s:.300}."
            )

    def learned(self) -> dict[str, Any]:
        """`facts`, which must be known by now."""
        if self.facts is None:
            raise InputError(
                f"{type(self).__name__} builds its networks from its data. Fit it with its "
                "DataModule, or load a trained one."
            )
        return self.facts

    def build_networks(self, *_: Any, **facts: Any) -> None:
        """Build what depends on the facts, and declare its optimizers."""

    def calibration_batches(self) -> Iterable[Any] | None:
        """Inputs that give an average its batch statistics. `None` copies the live ones."""
        return None

    def refresh_averages(self) -> None:
        """Give each averaged network the buffers that belong to its present weights."""
        for average in self._averages:
            if average.stale:
                with (
                    seeded(0, "calibration", device=self.device),
                    torch.autocast(self.device.type, enabled=False),
                ):
                    average.refresh(self.calibration_batches())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for average in self._averages:
            average.network.eval()
        return self

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as plain values, with the seed in use."""
        options = checkpoints.plain(self.hparams)
        return {**options, "seed": self.seed} if "seed" in options else options

    def _changes(self, saved: dict[str, Any]) -> dict[str, str]:
        # A file from before a variant existed has it unset.
        given, saved = self.options(), dict.fromkeys(self.variants) | saved
        return {
            key: f"{key} (saved: {saved[key]}, given: {given[key]})"
            for key in sorted(given.keys() & saved)
            if _as_pair(saved[key]) != _as_pair(given[key])
        }

    def check_fits(
        self, family: str, options: dict[str, Any], state: dict[str, Tensor] | None = None
    ) -> None:
        """Refuse saved weights that these networks cannot take, naming the options at fault."""
        if family != self.family:
            raise InputError(f"These weights belong to a {family} model, not to {self.family}.")
        changes = self._changes(options)
        fixed = (*self.structure, *self.variants) if state else self.structure
        faults = [changes[key] for key in changes if key in fixed]
        if not faults and state:
            ours = dict([*self.named_parameters(), *self.named_buffers()])
            if _shapes(ours) != _shapes(state):
                faults = [changes[key] for key in changes if key in self.switches]
        if faults:
            raise InputError(f"The saved weights do not allow changing {', '.join(faults)}.")

    def inference_networks(self) -> list[str]:
        """The attributes that inference needs: by default the averaged networks."""
        averaged = [average.network for average in self._averages]
        return [name for name, child in self.named_children() if child in averaged]

    def inference_state(self) -> dict[str, Tensor]:
        """The part of `state_dict` that an export holds."""
        names = [FACTS, *self.inference_networks()]
        return {
            key: value for key, value in self.state_dict().items() if key.split(".")[0] in names
        }

    def load_parts(self, state: dict[str, Tensor], names: Iterable[str]) -> None:
        """Fill the named networks, strictly, from a state dict that may hold more."""
        _learn_before_loading(self, state)
        for name in names:
            prefix = f"{name}."
            part = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            self.get_submodule(name).load_state_dict(part)

    def load_networks(self, state: dict[str, Tensor], inference_only: bool) -> None:
        """Load `state_dict`, or `inference_state`, from which the live networks then start too."""
        _learn_before_loading(self, state)
        if not inference_only:
            # Helpers with state but no weights, such as augmentation, may come and go.
            helpers = {
                name for name, child in self.named_children() if not list(child.parameters())
            }
            fresh = {
                f"{name}.{key}": value
                for name in helpers
                for key, value in self.get_submodule(name).state_dict().items()
            }
            kept = {
                key: state[key] for key in state if key in fresh or key.split(".")[0] not in helpers
            }
            self.load_state_dict(fresh | kept)
            return
        self.load_parts(state, self.inference_networks())
        for average in self._averages:
            average.source.load_state_dict(average.network.state_dict())
            average.stale = False


def _shapes(state: dict[str, Any]) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in state.items()}


def _as_pair(value: Any) -> Any:
    """Lets a size of 64 equal (64, 64)."""
    return value if isinstance(value, list) else [value, value]


def _refresh_before_saving(module: PortableModule, *_: Any) -> None:
    module.refresh_averages()


def _trust_loaded_averages(module: nn.Module, _: Any) -> None:
    assert isinstance(module, PortableModule)
    for average in module._averages:
        average.stale = False


def _learn_before_loading(
    module: PortableModule, state: dict[str, Tensor], prefix: str = "", *_: Any
) -> None:
    if prefix + FACTS in state:
        module.learn(**json.loads(state[prefix + FACTS].cpu().numpy().tobytes()))
