"""Replays whole training steps as CUDA graphs, so that a GPU does not wait for Python.

A graph repeats kernels and runs no Python. So each graph is kept with all that Python's choices
depended on, and serves only the steps in which that is the same.
"""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from pl_gans.core.batches import Batch
from pl_gans.core.reporting import StepLog
from pl_gans.messages import say

if TYPE_CHECKING:
    from pl_gans.core.module import GANModule

# Eager steps of one kind before it is captured. They make the optimizers' state and pick kernels.
REHEARSALS = 2
MOST_KINDS = 32
_WAIT = "called a synchronizing CUDA operation"
_PLAIN = {bool, int, float, str}
# A graph keeps its memory to itself, and eager steps and evaluation need theirs beside it.
MOST_MEMORY = 0.4


@dataclass
class Questions:
    """What a step asked about its own number, and what it was told.

    Attributes:
        periods: The answer of `every` for each period.
        starts: The answer of `reached` for each step.
        read_number: Whether it read `global_step` or `current_epoch` itself.
    """

    periods: dict[int, bool] = field(default_factory=dict)
    starts: dict[int, bool] = field(default_factory=dict)
    read_number: bool = False

    def hold_for(self, module: "GANModule") -> bool:
        return all(module.every(period) == due for period, due in self.periods.items()) and all(
            module.reached(start) == past for start, past in self.starts.items()
        )


def capture(work: Callable[[], Any], earlier: Any) -> tuple[Any, Any]:
    """A graph of `work`, which shares the memory of an `earlier` one, and its result's place."""
    graph, pool = torch.cuda.CUDAGraph(), earlier.pool() if earlier else None
    # The loader's threads may pin memory meanwhile.
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        return graph, work()


@contextmanager
def noting_host_work() -> Iterator[list[str]]:
    """Lists, once the block is over, what it did that no graph can hold."""
    found: list[str] = []
    random, mode = torch.get_rng_state(), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _WAIT)
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode(mode or "warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for item in caught:
        if str(item.message).startswith(_WAIT):
            found.append(f"waits for the GPU at {item.filename}:{item.lineno}")
        else:
            warnings.showwarning(item.message, item.category, item.filename, item.lineno)
    if not torch.equal(random, torch.get_rng_state()):
        found.append("draws random numbers on the CPU")


def has_room(device: torch.device) -> bool:
    """Whether a second copy of a step's memory would fit, beside other processes' too."""
    free, _ = torch.cuda.mem_get_info(device)
    ours = torch.cuda.memory_reserved(device)
    return torch.cuda.max_memory_allocated(device) < MOST_MEMORY * (free + ours)


class _Replay:
    """One captured step. It has its own copy of the batch, and no effect until it is called."""

    def __init__(self, module: "GANModule", log: StepLog, batch: Batch, earlier: Any) -> None:
        self.module, self.log = module, log
        self.batch = {key: value.clone() for key, value in batch.items()}
        self.graph, self.values = capture(self._work, earlier)

    def _work(self) -> Tensor:
        with self.module.optimizer_set.postponing() as outcomes:
            self.module.run_iteration(self.batch)
        terms, self.logits = self.log.take_step()
        self.updaters = [updater for updater, _ in outcomes]
        values, self.layout = pytree.tree_flatten((terms, [outcome for _, outcome in outcomes]))
        return torch.stack([value.float().reshape(()) for value in values])

    def __call__(self, batch: Batch) -> None:
        optimizers = self.module.optimizer_set
        torch._foreach_copy_(list(self.batch.values()), [batch[key] for key in self.batch])
        self.graph.replay()
        # A copy, because the next replay overwrites these, and some are read only later.
        terms, outcomes = pytree.tree_unflatten(self.values.clone().unbind(), self.layout)
        self.log.put_step(terms, self.logits)
        for updater, outcome in zip(self.updaters, outcomes):
            optimizers.conclude(updater, outcome, self.module.global_step)


@dataclass
class _Kind:
    """Steps that take the same path through Python."""

    settings: tuple[Any, ...]
    questions: Questions
    rehearsals: int = 0
    failures: int = 0
    replay: _Replay | None = None


class StepGraphs:
    """Runs a module's iterations: eagerly at first, and then from a graph for each kind of step.

    Attributes:
        questions: While an iteration runs eagerly, where the module notes what that asks.
    """

    def __init__(self, module: "GANModule", log: StepLog, always: bool) -> None:
        self.module, self.log, self.always = module, log, always
        self.questions: Questions | None = None
        self._kinds = deque[_Kind](maxlen=MOST_KINDS)

    def run(self, batch: Batch) -> None:
        module = self.module
        if not all(getattr(part, "device", None) == module.device for part in batch.values()):
            module.run_iteration(batch)
            return
        settings = self._settings(batch)
        known = (item for item in self._kinds if item.settings == settings)
        kind = next((item for item in known if item.questions.hold_for(module)), None)
        if kind is None:
            self._kinds.append(kind := _Kind(settings, Questions()))
        for updater in module.optimizer_set.updaters.values():
            updater.upload_rate()  # Before a capture too, or the graph would repeat the upload.
        due = not kind.replay and kind.rehearsals == REHEARSALS
        if due and (self.always or has_room(module.device)):
            earlier = next((item.replay.graph for item in self._kinds if item.replay), None)
            kind.replay = _Replay(module, self.log, batch, earlier)
        if kind.replay:
            kind.replay(batch)
            module.replayed_steps += 1
        elif causes := self._rehearse(kind, batch):
            # Once may be the start of a stage, or the filling of a cache.
            kind.rehearsals, kind.failures = 0, kind.failures + 1
            if self.always and kind.failures == REHEARSALS:
                say(f"\nThis step is not replayed as a CUDA graph, because it {causes[0]}.")
        else:
            kind.rehearsals += 1

    def _rehearse(self, kind: _Kind, batch: Batch) -> list[str]:
        """Run the iteration eagerly. Returns the causes for which a replay would differ."""
        optimizers = self.module.optimizer_set
        before = {updater: updater.updates for updater in optimizers.updaters.values()}
        self.questions = kind.questions = Questions()
        try:
            with noting_host_work() as causes:
                self.module.run_iteration(batch)
        finally:
            self.questions = None
        if kind.questions.read_number:
            causes.append("reads global_step or current_epoch, in place of `every` or `reached`")
        if self._settings(batch) != kind.settings:
            causes.append("changes an attribute of the module")
        # An EMA follows its source only once the replay is over.
        if any(
            item.updates > count + 1 and optimizers.emas_of(item) for item, count in before.items()
        ):
            causes.append("updates an averaged network twice")
        return causes

    def _settings(self, batch: Batch) -> tuple[Any, ...]:
        """The batch's shapes, the module's plain attributes, and the optimizers' settings."""
        optimizers = [item.optimizer for item in self.module.optimizer_set.updaters.values()]
        plain = {key: value for key, value in vars(self.module).items() if type(value) in _PLAIN}
        return (
            {key: (part.shape, part.dtype, part.stride()) for key, part in batch.items()},
            plain | {"replayed_steps": None},
            [item.param_groups[0] | {"params": None, "lr": None} for item in optimizers],
        )
