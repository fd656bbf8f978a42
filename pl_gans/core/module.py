"""`GANModule`: what every GAN shares in training. What is done with it afterwards is its task's."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Concatenate, Literal, Protocol, Self

import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor, nn

from pl_gans.core import lightning_compat as compat
from pl_gans.core import weights
from pl_gans.core.batches import Batch, as_batch, batch_length, check_range, split_batch
from pl_gans.core.compiling import Compiled, compiled_networks, should_compile
from pl_gans.core.continuity import Continuity
from pl_gans.core.ema import EMA
from pl_gans.core.examples import Examples
from pl_gans.core.guest import Guest, ending_at
from pl_gans.core.keeper import keeper_of
from pl_gans.core.optimizers import Optimization, Optimizers, requiring_gradients
from pl_gans.core.protocols import Examinable, HasFacts
from pl_gans.core.reporting import HeldOutScores, StepLog, is_final_step
from pl_gans.core.statistics import finite_buffers
from pl_gans.core.updater import STREAK_LIMIT
from pl_gans.errors import InputError, require_at_least, require_choice, require_share
from pl_gans.messages import say
from pl_gans.randomness import draw_seed, seeded, stream
from pl_gans.ranks import from_all_ranks
from pl_gans.runs.format import FORMAT_VERSION, SECTION, check_format, plain, read_checkpoint
from pl_gans.runs.job import same_class
from pl_gans.runs.saved import data_settings_in, resolve_checkpoint
from pl_gans.tasks import Task
from pl_gans.tasks.images import Shape, check_shapes
from pl_gans.transforms import to_float

STREAK_CHECK_STEPS = 20


class Minimize(Protocol):
    """Sums the named scalar terms, runs backward, and records each for logging."""

    def __call__(self, retain_graph: bool = False, /, **terms: Tensor) -> None: ...


def delegated[**Arguments, Result](
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """A module's method that is its task's, with the same signature and docstring."""

    @functools.wraps(method)
    def call(module: Any, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if type(module.task) is Task:
            module.learned()
        return getattr(module.task, method.__name__)(*arguments, **options)

    return call


class GANModule(LightningModule):
    """The base of every family: declare optimizers with `add_optimizer`, write `train_batch`.

    Args:
        compiled: Compile the trained networks with `torch.compile`, which needs a C++ compiler.
            "auto" does so on a CPU that has one, unless the Trainer allows under 5,000 steps or
            30 minutes.
        micro_batches: Gradient accumulation: split each batch into this many parts. All optimizers
            then step at the end, so the generator sees the discriminator from before its update.
        seed: Fixes the weights, the data order and every random draw. `None` takes one from
            torch's generator, or from the checkpoint when resuming.
        optimization: Changes to each optimizer's settings, as in `{"generator": {"lr": 1e-4}}`.

    Attributes:
        family: The name in checkpoints and run folders.
        batch_keys: What the members of a batch stand for, where it is a tuple and not a dict.
        image_shapes: The (channels, height, width) that each image of a batch must have, by key.
        task: What the trained networks are used for. It gives grids, scores, exports and commands.
        pretrained: Frozen helper networks. They follow the module to its device, and stay in eval
            mode and out of checkpoints.
        facts: What `learn` was told, or `None` before that.
        data_settings: How the training data was read, which inference repeats.
        own_networks: The names of the networks that the user passed in.
        validation_metric: What picks the best checkpoint where no `FID` callback does: the name of
            a logged score, and whether its best value is the "min" or the "max".
        batch_size: The length of the loader's current batch, before it is split.
        from_export: Whether only the networks of an export have trained weights.
        resuming: Whether the Trainer's present call loads a checkpoint after `setup`.
        is_compiled: What `compiled` came to, once training has started.
    """

    family: ClassVar[str] = "gan"
    batch_keys: ClassVar[tuple[str, ...]] = ("image",)
    dtype: torch.dtype  # Lightning declares that it might be a string.

    def __init__(
        self,
        compiled: Compiled = False,
        micro_batches: int = 1,
        seed: int | None = None,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__()
        require_choice("compiled", compiled, (False, True, "auto"))
        require_at_least(1, micro_batches=micro_batches)
        self.automatic_optimization = False
        self.compiled, self.is_compiled, self.micro_batches = compiled, False, micro_batches
        self.seed, self.seed_was_given = (
            draw_seed() if seed is None else int(seed),
            seed is not None,
        )
        self.optimization = optimization or {}
        self.optimizer_set = Optimizers(self.optimization)
        self.image_shapes: dict[str, Shape] = {}
        self.pretrained: dict[str, Any] = {}
        self.facts: dict[str, Any] | None = None
        self.data_settings: dict[str, Any] = {}
        self.own_networks: list[str] = []
        self.validation_metric: tuple[str, Literal["min", "max"]] | None = None
        # The preset that a command built it from, and the saved weights that it began with.
        self.preset: str | None = None
        self.origin: dict[str, str] | None = None
        self.batch_size, self.stepping, self._alone = 0, False, False
        self._helpers: dict[str, tuple[Callable[[], nn.Module], bool]] = {}
        self._log, self._scores, self._run = StepLog(), HeldOutScores(), Continuity()
        self._guest, self.from_export = Guest(), False
        self.resuming = False
        self.task: Any = Task()
        self.register_state_dict_pre_hook(_refresh_before_saving)
        self.register_load_state_dict_pre_hook(weights.learn_saved_facts)
        self.register_load_state_dict_post_hook(_trust_loaded_averages)

    # Declaring.

    def initializing(self) -> AbstractContextManager[None]:
        """Build networks in this block, so that `seed` fixes their first weights."""
        return seeded(self.seed, "weights")

    def add_optimizer(self, name: str, *networks: nn.Module, **defaults: Any) -> None:
        """Declare the optimizer of `networks`: Adam, unless `defaults` or the user choose another.

        `defaults` takes the same keys as an entry of `optimization`, which overrides it.
        """
        self.optimizer_set.declared[name] = networks, defaults

    def add_average(self, network: nn.Module, decay: float = 0.999) -> nn.Module:
        """A frozen copy of `network` that is the EMA of its weights. Assign it to an attribute."""
        require_share(average_decay=decay)
        self.optimizer_set.emas.append(ema := EMA(network, decay))
        return ema.network

    def add_pretrained(
        self, name: str, build: Callable[[], nn.Module], scores: bool = False
    ) -> None:
        """Declare `pretrained[name]`. It is built for a fit and, if it `scores`, for validation."""
        self._helpers[name] = build, scores

    def pretrained_network(self, name: str) -> Any:
        """`pretrained[name]`, which is built now if no fit or validation has needed it yet."""
        if name not in self.pretrained:
            with torch.inference_mode(False):
                self.pretrained[name] = self._helpers[name][0]()
            self.place_pretrained()
        return self.pretrained[name]

    def __setattr__(self, name: str, value: Any) -> None:
        present = vars(self).get("_modules", {}).get(name)
        if present is not None and present is not value and self.optimizer_set.depends_on(present):
            raise InputError(
                f"`{name}` cannot be replaced: its optimizer and EMA would keep the old network. "
                "Pass yours to the constructor, as generator=... or discriminator=...."
            )
        if name == "task":
            value.attach(self.refresh_averages, self.data_settings)
            self.image_shapes = self.image_shapes or value.image_shapes
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        task = vars(self).get("task")
        return getattr(task, name) if task and name in task.methods else super().__getattr__(name)

    # The step.

    def train_batch(self, batch: Batch) -> None:
        """One iteration of the family's algorithm, written with `updating` blocks."""
        raise NotImplementedError

    def extra_losses(
        self, optimizer: str, batch: Batch, outputs: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """Further named terms for this optimizer's update. They are logged like the others.

        Args:
            optimizer: Its name, such as "generator" or "discriminator".
            batch: The step's batch, with images as floats in [-1, 1].
            outputs: What the step has made: always the "fake" and the "real" that it is compared
                with. For the discriminator, "fake" is detached.
        """
        return {}

    def finish_step(self) -> None:
        """Runs once an iteration, after all micro-batches and updates."""

    def every(self, steps: int) -> bool:
        """True in the `steps`-th iteration, the 2 x `steps`-th, and so on."""
        return (self.global_step + 1) % steps == 0

    def share_of_run(self, steps: int, length: int) -> int:
        """The steps of this run that `steps` are of a run of `length`, such as the paper's."""
        return steps * (self._run.planned_steps or length) // length

    def stages(self) -> dict[str, int]:
        """The step at which each later stage of training begins, by a name for messages."""
        return {}

    def last_step(self) -> int | None:
        """The step at which the family's training is complete, if it has one of its own."""
        return None

    def frozen(self, *networks: nn.Module) -> AbstractContextManager[None]:
        """Give these networks' weights no gradient from forward passes made in the block."""
        return requiring_gradients([part for item in networks for part in item.parameters()], False)

    def thawed(self, name: str) -> AbstractContextManager[None]:
        """Inside another optimizer's block, record a forward pass for this one's later update."""
        return requiring_gradients(self.optimizer_set.updaters[name].trainable, True)

    @contextmanager
    def updating(self, *names: str) -> Iterator[Minimize]:
        """Update the named optimizers, with all the others' parameters frozen.

        Yields `minimize`. Call it once or more; pass `True` first where a later call shares the
        graph. Terms are logged as `loss/<first name>/<term>`. Leaving the block steps the
        optimizers, unless micro-batches defer that to the end of the iteration.
        """
        updaters = self.optimizer_set.named(names)

        def minimize(retain_graph: bool = False, /, **terms: Tensor) -> None:
            if not terms:
                return
            first, *others = (term.float() for term in terms.values())
            loss = torch.stack([first, *others]).sum() if others[1:] else sum(others, first)
            no_sync = getattr(self.trainer.strategy, "block_backward_sync", nullcontext)
            # DDP would send the whole model's gradients; `Updater` sends only these.
            with no_sync(), torch.autocast(self.device.type, enabled=False):
                self.manual_backward(self._log.weighted(loss), retain_graph=retain_graph)
            named = {f"loss/{names[0]}/{key}": term for key, term in terms.items()}
            totals = {key: self._log.add(key, term) for key, term in named.items()}
            for updater in updaters:
                updater.note(loss.detach(), totals)

        with self.optimizer_set.freezing_all_but(updaters):
            yield minimize
        if self.micro_batches == 1:
            self.optimizer_set.update(updaters, self.trainer, self.seed, 1)

    def track(self, name: str, value: Tensor) -> None:
        """Log a scalar without waiting for it. Repeats add up; micro-batches are averaged."""
        self._log.add(name, value)

    def track_logits(self, real: Tensor, fake: Tensor) -> None:
        """Log the means of the discriminator's outputs, as `logits/real` and `logits/fake`."""
        self._log.add_logits(real, fake)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Check and convert a batch on the device, before the step sees it."""
        if self.trainer.training:
            shapes = {key: getattr(value, "shape", ())[1:][-3:] for key, value in batch.items()}
            self.check_image_shapes(shapes, "the training data")
            if not self._run.batch_size:
                self.check_first_batch(batch)
                # The loader's word counts, since a family's stages may differ in their batches.
                size = getattr(self.trainer.train_dataloader, "batch_size", None)
                self._run.note_first_batch(self.trainer, size or batch_length(batch))
        keys = batch.keys() & self.image_shapes
        return batch | {key: to_float(batch[key]).to(self.dtype) for key in keys}

    def check_image_shapes(self, shapes: dict[str, Any], source: str) -> None:
        """Refuse data whose keys or (channels, height, width) are not the module's."""
        check_shapes(self.image_shapes, shapes, type(self).__name__, source)

    def check_first_batch(self, batch: Batch) -> None:
        """Checks that may wait for the device, and so run only once in a fit."""
        if self.micro_batches > (length := batch_length(batch)):
            raise InputError(
                f"micro_batches={self.micro_batches} exceeds the batch size, {length}."
            )
        for key in self.image_shapes:
            check_range(batch[key])

    def training_step(self, batch: Any, batch_idx: int) -> None:
        step, trainer, optimizers = self.global_step, self.trainer, self.optimizer_set
        batch = self.prepare_batch(as_batch(batch, self.batch_keys))
        self.batch_size, self.stepping = batch_length(batch), True
        optimizers.follow_schedules(step, self.current_epoch, self._run.planned_steps)
        with (
            seeded(self.seed, "step", step, self.global_rank, device=self.device),
            finite_buffers(optimizers.networks),
            optimizers.sharing_norms(),
        ):
            for part in split_batch(batch, self.micro_batches):
                self._log.share = batch_length(part) / self.batch_size
                self.train_batch(part)
            if self.micro_batches > 1:
                optimizers.update(
                    optimizers.updaters.values(), trainer, self.seed, self.micro_batches
                )
            self._log.share = 1.0
            self.finish_step()

        for ema in optimizers.emas:
            ema.stale = True
        compat.count_iteration(trainer)
        # Already now, for `LearningRateMonitor`, which looks before the next step begins.
        epoch = self.current_epoch + trainer.is_last_batch
        optimizers.follow_schedules(step + 1, epoch, self._run.planned_steps)
        if (step + 1) % STREAK_CHECK_STEPS == 0:
            optimizers.check_learning(step + 1, STREAK_LIMIT)
        if is_final_step(trainer):
            trainer.should_stop = True  # This makes Lightning validate the final weights too.
        count = self.batch_size * trainer.world_size
        self._log.report(trainer, optimizers.updaters.values(), count, self.task.unit)
        self.stepping = False

    # Networks that depend on the data.

    def learn(self, **facts: Any) -> None:
        """Take the plain values that follow from the data, such as label names.

        The first call runs `build_networks`, and later ones must agree with it. The facts travel
        in `state_dict`, so loading makes this call too.
        """
        facts = json.loads(json.dumps(facts))
        if self.facts is None:
            with torch.inference_mode(False), self.initializing():
                self.build_networks(**facts)
                self.register_buffer(weights.FACTS, weights.as_tensor(facts))
                if torch.get_default_device().type != "meta":
                    nn.Module.to(self, self.device, self.dtype)
            self.facts = facts
            self.train(self.training)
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

    def learn_from(self, facts: dict[str, Any] | None) -> None:
        """Take the DataModule's `facts`, if there are any and the networks depend on them."""
        if type(self).build_networks is GANModule.build_networks:
            return
        facts = json.loads(json.dumps(facts or self.learned()))
        if self.from_export and self.inference_facts(facts) == self.inference_facts(self.learned()):
            # An export has only the inference networks, so the others may be built anew.
            state = {key: value for key, value in self.state_dict().items() if key != weights.FACTS}
            self.facts, self.optimizer_set = None, Optimizers(self.optimization)
            self.learn(**facts)
            self.load_networks(state, exported=True)
        self.learn(**facts)

    def build_networks(self, *_: Any, **facts: Any) -> None:
        """Build what depends on the facts, and declare its optimizers and its task."""

    # Scores and previews.

    def score_batch(self, batch: Batch, index: int) -> dict[str, Tensor]:
        """Each held-out item's scores, by name. Their means are logged under `val/` or `test/`."""
        return self.task.scores(batch, self.pretrained)

    def summarize_scores(self, columns: dict[str, Tensor]) -> dict[str, Any]:
        """The numbers to log, from all that `score_batch` gave on all ranks."""
        return {name: values.float().mean() for name, values in columns.items()}

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        with seeded(self.seed, "validation", batch_idx, self.global_rank, device=self.device):
            self._scores.add(self.score_batch(as_batch(batch, self.batch_keys), batch_idx))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._scores.log(self, self.summarize_scores)

    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch: Any, batch_idx: int) -> Any:
        seed = stream(self.seed, "predict", batch_idx, self.global_rank).integers(2**62)
        return self.task.predict(as_batch(batch, self.batch_keys), int(seed))

    def preview(self, count: int, seed: int) -> Tensor:
        """What `SampleGrid` shows: uint8 N x C x H x W, or N x K x C x H x W in groups of K."""
        return self.task.preview(Examples(self.trainer), count, seed)

    def calibration_batches(self) -> Iterable[Any] | None:
        """Inputs that give an EMA copy its batch statistics. `None` copies the live ones."""
        return self.task.calibration_batches()

    def refresh_averages(self) -> None:
        """Give each EMA copy the buffers that belong to its present weights."""
        for ema in (ema for ema in self.optimizer_set.emas if ema.stale):
            device = next(ema.network.parameters()).device
            with (
                seeded(0, "calibration", device=device),
                torch.autocast(device.type, enabled=False),
            ):
                ema.refresh(self.calibration_batches())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for ema in self.optimizer_set.emas:
            ema.network.eval()
        return self

    # Joining a Trainer.

    def run_folder(self) -> Path:
        """Where this run's files go. The first call makes it, and all ranks must join that call."""
        return keeper_of(self.trainer).open(self.trainer).folder

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Any) -> None:
        """Installs checkpointing, since `ckpt_path="last"` is resolved before any hook runs."""
        from pl_gans.callbacks.checkpoint import install_checkpointing

        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None:
            install_checkpointing(trainer)
            keeper_of(trainer).choose_checkpoint(trainer)
            if trainer.max_epochs is None and type(self).last_step is not GANModule.last_step:
                trainer.fit_loop.max_epochs = -1  # In place of Lightning's default of 1,000.

    def configure_callbacks(self) -> list[Callback]:
        # This is the only hook that runs before Lightning's own, less helpful, refusals.
        self._guest = Guest.join(self.trainer)
        self._run.resumed, self._scores = None, HeldOutScores()
        # A resumed run keeps the facts that it began with, whatever the data has gained since.
        self.resuming = bool(path := compat.checkpoint_argument())
        if path and "://" not in str(path):
            file = resolve_checkpoint(Path(path), quiet=True)
            self._check_checkpoint(read_checkpoint(file))
        return []

    def setup(self, stage: str) -> None:
        self.seed, data = self.trainer.strategy.broadcast(self.seed), self.trainer.datamodule
        self.learn_from(data.facts if isinstance(data, HasFacts) else None)
        for name, (_, scores) in self._helpers.items():
            if stage == "fit" or (scores and stage != "predict"):
                self.pretrained_network(name)
        if stage == "fit":
            self.optimizer_set.recipes()
            for ema in self.optimizer_set.emas:
                ema.check()
            if last := self.last_step():
                self._guest.held.enter_context(ending_at(self.trainer, last))

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        resumed, optimizers = self._run.resumed, self.optimizer_set
        # Unless the same Trainer goes on, as after an interrupt in a notebook.
        if resumed or not (optimizers.updaters and self.global_step):
            copied = self.calibration_batches() is None
            optimizers.build(resumed["optimizers"] if resumed else {}, share_statistics=copied)
        return [updater.optimizer for updater in optimizers.updaters.values()]

    def on_fit_start(self) -> None:
        self.train()
        self.place_pretrained()
        if isinstance(data := self.trainer.datamodule, Examinable):
            self.data_settings.clear()
            self.data_settings.update(data.settings())

    def place_pretrained(self) -> None:
        """Bring the `pretrained` networks to the module's device, frozen and in eval mode."""
        with torch.inference_mode(False):
            for network in self.pretrained.values():
                network.to(self.device, self.dtype).eval().requires_grad_(False)

    on_validation_start = on_test_start = place_pretrained

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        with torch.inference_mode(False):  # So that the helpers also leave a device with it.
            for network in self.pretrained.values():
                network._apply(function)
        return super()._apply(function, recurse)

    def on_train_start(self) -> None:
        trainer, run, self._log, self.stepping = self.trainer, self._run, StepLog(), False
        self.from_export = False
        run.begin(trainer)
        self.optimizer_set.follow_schedules(self.global_step, self.current_epoch, run.planned_steps)
        run.report_plan(trainer, self.optimizer_set, self.stages())
        before = run.resumed.get("compiled", False) if run.resumed else None
        self.is_compiled = should_compile(self.compiled, trainer, before)
        if self.is_compiled:
            say("\nCompiling the networks. With a cold cache the first steps are slow.")
            self._guest.held.enter_context(
                compiled_networks(self.optimizer_set.networks, self.device)
            )

    # Saving and loading.

    @classmethod
    def class_name(cls) -> str:
        return f"{cls.__module__}.{cls.__qualname__}"

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as plain values, with the seed in use."""
        options = plain(self.hparams)
        return {**options, "seed": self.seed} if "seed" in options else options

    def inference_networks(self) -> list[str]:
        """The attributes that an export holds: by default those that the task uses."""
        used = {layer for network in self.task.networks() for layer in network.modules()}
        return [
            name for name, child in self.named_children() if not used.isdisjoint(child.modules())
        ]

    def inference_facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        """As much of these facts as an export may hold."""
        return facts

    def for_export(self) -> GANModule:
        """The model that an export holds."""
        return self

    def load_networks(self, state: weights.State, exported: bool) -> None:
        """Load a checkpoint's tensors, or an export's, from which the live networks start too."""
        weights.learn_saved_facts(self, state)
        if not exported:
            weights.load_whole(self, state)
            return
        weights.load_parts(self, state, self.inference_networks())
        self.from_export = True
        for ema in self.optimizer_set.emas:
            ema.source.load_state_dict(ema.network.state_dict())
            ema.stale = False

    def rank_state(self) -> dict[str, Tensor]:
        """Tensors that differ by rank and that a resumed run needs. Checkpoints gather them."""
        return {}

    def load_rank_state(self, state: dict[str, Tensor]) -> None:
        """Take back this rank's `rank_state`, from the CPU."""

    @contextmanager
    def saving_alone(self) -> Iterator[None]:
        """After an error on this rank, the others cannot be asked for their state."""
        self._alone = True
        try:
            yield
        finally:
            self._alone = False

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        updaters = self.optimizer_set.updaters
        checkpoint["hyper_parameters"] = self.options()
        checkpoint[SECTION] = {
            "format_version": FORMAT_VERSION,
            "family": self.family,
            "class": self.class_name(),
            "preset": self.preset,
            "own_networks": self.own_networks,
            "data": self.data_settings,
            "seed": self.seed,
            "compiled": self.is_compiled,
            "planned_steps": self._run.planned_steps,
            "batch_size": self._run.batch_size,
            "devices": self.trainer.world_size,
            "optimizers": {name: updater.state_dict() for name, updater in updaters.items()},
        }
        if mine := {key: value.cpu() for key, value in self.rank_state().items()}:
            checkpoint[SECTION]["ranks"] = [mine] if self._alone else from_all_ranks(mine)

    def _check_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(header := checkpoint.get(SECTION, {}), "This checkpoint")
        options, state = checkpoint["hyper_parameters"], checkpoint["state_dict"]
        weights.check_fit(self, header, options, state, resuming=True)
        self.data_settings.update(data_settings_in(checkpoint))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._check_checkpoint(checkpoint)
        header = self._run.resumed = checkpoint[SECTION]
        self.seed = self.seed if self.seed_was_given else header["seed"]
        self.preset = self.preset or header.get("preset")
        if states := header.get("ranks"):
            self.load_rank_state(states[self.global_rank % len(states)])
        if not same_class(header.get("class"), self.class_name()):
            say(f"This checkpoint of a {header['class']} goes into a {type(self).__name__}.")
        changes = weights.changed_options(self, checkpoint["hyper_parameters"])
        if changes and compat.attached_trainer(self):
            say(f"Going on with other options: {', '.join(changes.values())}.")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, *arguments: Any, weights_only: bool = True, **options: Any
    ) -> Self:
        """As in Lightning, but it names a bad file's fault and never unpickles objects."""
        from pl_gans.loading import check_before_building, read_model

        local = isinstance(checkpoint_path, str | os.PathLike) and "://" not in str(checkpoint_path)
        if local and weights_only:
            checkpoint_path = (saved := read_model(checkpoint_path)).path
            check_before_building(saved, cls)
        options["weights_only"] = weights_only
        return super().load_from_checkpoint(checkpoint_path, *arguments, **options)


def _refresh_before_saving(module: GANModule, *_: Any) -> None:
    module.refresh_averages()


def _trust_loaded_averages(module: Any, _: Any) -> None:
    for ema in module.optimizer_set.emas:
        ema.stale = False
