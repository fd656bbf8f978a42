"""Evaluation during training."""

from pathlib import Path
from time import monotonic
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn

from pl_gans.callbacks.sample_grid import publish_image
from pl_gans.callbacks.subjects import output_folder, task_of
from pl_gans.core.examples import Examples
from pl_gans.core.interruption import interruptible
from pl_gans.core.lightning_compat import check_early_stopping
from pl_gans.core.reporting import is_dry_run, is_final_step, iteration, planned_length, publish
from pl_gans.errors import InputError, require_at_least
from pl_gans.metrics import Comparison, Evaluation, Evaluator, Extractor
from pl_gans.metrics.evaluation import combined
from pl_gans.metrics.scores import distance_name, score_names
from pl_gans.randomness import seeded
from pl_gans.runs.run import EVALUATIONS, Run

FEWEST_IMAGES = 32


def quality_metric(trainer: Any) -> str | None:
    """The name of the distance that the Trainer's first `FID` logs, if it has one."""
    return next((item.distance for item in trainer.callbacks if isinstance(item, FID)), None)


class FID(Callback):
    """Scores the averaged generator against the training images, unaugmented.

    It logs `fid`, `kid`, `precision`, `recall`, `inception_score`, `diversity`,
    `nearest_distance` and `copies`. With any but the canonical network, names carry a suffix, as in
    `fd_dinov2` and `kid_dinov2`. Each evaluation is also appended, with its protocol, to
    `evaluations.jsonl` in the run's folder. It runs at the final step too, and in
    `Trainer.validate` and `Trainer.test`.

    A translator's outputs are scored against each target domain. The scores are then means, and
    each distance is also logged on its own, as in `fid/to_b`.

    An ordinary LightningModule needs only `sample(count, seed)`, which returns uint8
    N x C x H x W. Its files go to `trainer.log_dir`.

    Args:
        extractor: "inception", "dinov2", the name of a timm model, or a module that maps uint8
            N x 3 x H x W to N x D features.
        weights: A local file for a named extractor.
        every_n_steps: The steps between two evaluations.
        count: The number of generated images, or the most to translate.
        real_count: The most real images to use.
        time_share: Skip an evaluation that would bring their share of the run's time above this.
            The final one always runs, so a run of fewer steps than `count` scores fewer images.
        batch_size: Images per pass of the extractor.
        seed: Chooses the generated images, which are the same ones each time.
        neighbors: Also write a grid of samples beside their nearest real images.

    Attributes:
        scores: The latest scores.
        protocol: How they were measured.
    """

    def __init__(
        self,
        extractor: str | nn.Module = "inception",
        weights: str | None = None,
        every_n_steps: int = 5000,
        count: int = 5000,
        real_count: int = 50_000,
        time_share: float | None = None,
        batch_size: int = 32,
        seed: int = 0,
        neighbors: bool = False,
    ) -> None:
        require_at_least(1, every_n_steps=every_n_steps, batch_size=batch_size)
        require_at_least(2, count=count, real_count=real_count)
        require_at_least(0, time_share=time_share)
        self.extractor, self.weights, self.every_n_steps = extractor, weights, every_n_steps
        self.count, self.real_count, self.time_share = count, real_count, time_share
        self.batch_size, self.seed, self.neighbors = batch_size, seed, neighbors
        self.scores: dict[str, float] = {}
        self.protocol: dict[str, Any] = {}
        self._network: Extractor | None = None
        self._comparisons: dict[str, Comparison] = {}
        self._evaluators: dict[str, Evaluator] = {}
        self._folder = Path()
        self._scored_step = 0
        self._started = self._spent = self._earlier_seconds = 0.0
        self._cost: float | None = None

    @property
    def distance(self) -> str:
        assert self._network is not None
        return distance_name(self._network.suffix)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if stage == "predict":
            return
        self._network = self._network or Extractor(self.extractor, self.weights)
        if not trainer.global_step:
            self._spent, self._earlier_seconds, self._cost = 0, 0, None
        names = score_names(self._network.suffix)
        trainer.callbacks = [
            _AfterEvaluations(item)
            if isinstance(item, EarlyStopping) and item.monitor.partition("/")[0] in names
            else item
            for item in trainer.callbacks
        ]

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._prepare(trainer, module)
        self._scored_step, self._started = iteration(trainer), monotonic() - self._earlier_seconds
        if not is_dry_run(trainer):
            self._folder = output_folder(trainer)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        due = iteration(trainer) % self.every_n_steps == 0
        self._earlier_seconds = monotonic() - self._started
        if is_final_step(trainer) or (due and self._affordable(trainer, module)):
            self._evaluate_in_training(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if iteration(trainer) != self._scored_step:
            self._evaluate_in_training(trainer, module)

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":
            self._prepare(trainer, module)
            self._evaluate(module)
            module.log_dict(
                {name: float(value) for name, value in self.scores.items()}, sync_dist=True
            )

    def on_test_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_epoch_end(trainer, module)

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        self._comparisons, self._evaluators = {}, {}
        if self._network:
            self._network.network.cpu()
        trainer.callbacks = [
            item.stopper if isinstance(item, _AfterEvaluations) else item
            for item in trainer.callbacks
        ]

    def on_exception(self, trainer: Trainer, module: Any, error: BaseException) -> None:
        self.teardown(trainer, module, "fit")

    def _prepare(self, trainer: Trainer, module: Any) -> None:
        assert self._network is not None
        if not (task := task_of(module)).compares:
            raise InputError(
                f"FID does not apply to {type(module).__name__}. It needs a task that draws whole "
                "images, or a method sample(count, seed)."
            )
        count, real_count, few = self.count, self.real_count, is_dry_run(trainer)
        if few:
            count = real_count = self.batch_size + 1
        elif self.time_share is not None and trainer.state.fn == "fit":
            # The final evaluation always runs, so in a short run it must be small.
            affordable = max(FEWEST_IMAGES, int(planned_length(trainer)["step"]) or real_count)
            if affordable < count:
                count, real_count = affordable, min(real_count, affordable)
        self._comparisons = task.comparisons(Examples(trainer), count, self.seed)
        most = max(2, real_count // len(self._comparisons))
        options = self.batch_size, module.device, trainer.progress_bar_callback is not None
        with seeded(self.seed, "evaluation", device=module.device):
            self._evaluators = {
                name: Evaluator(
                    self._network,
                    item.real.at_most(most),
                    *options,
                    uncropped=None if few else item.uncropped,
                )
                for name, item in self._comparisons.items()
            }

    def _affordable(self, trainer: Trainer, module: Any) -> bool:
        """Whether this evaluation and a final one both fit into `time_share` of the run."""
        if self.time_share is None:
            return True
        assert self._network is not None
        if self._cost is None:
            fakes = [item.fake for item in self._comparisons.values()]
            with seeded(self.seed, "evaluation", device=module.device):
                fakes[0].first(1).whole()  # The first use also prepares the EMA's statistics.
                started, probe = monotonic(), fakes[0].first(8)
                self._network(probe.whole(), module.device)
            each = (monotonic() - started) / probe.length / trainer.world_size
            self._cost = each * sum(fake.length for fake in fakes)
            self._spent += each * sum(item.real.length for item in self._evaluators.values())
        elapsed = monotonic() - self._started + 2 * self._cost
        return trainer.strategy.broadcast(self._spent + 2 * self._cost <= self.time_share * elapsed)

    def _evaluate(self, module: Any) -> dict[str, Evaluation]:
        # A user's dataset or extractor may draw random numbers.
        with seeded(self.seed, "evaluation", device=module.device):
            results = {
                name: self._evaluators[name].evaluate(item.fake)
                for name, item in self._comparisons.items()
            }
        self.scores, self.protocol = combined(results, self._comparisons)
        return results

    def _evaluate_in_training(self, trainer: Any, module: Any) -> None:
        with interruptible(trainer) as pause:
            for evaluator in self._evaluators.values():
                evaluator.pause = pause
                with seeded(self.seed, "evaluation", device=module.device):
                    evaluator.real_features()
            started = monotonic()
            results = self._evaluate(module)
        self._scored_step = iteration(trainer)
        publish(trainer, self.scores)
        trainer.progress_bar_metrics[self.distance] = self.scores[self.distance]
        if trainer.is_global_zero and not is_dry_run(trainer):
            self._folder.mkdir(parents=True, exist_ok=True)
            record = {"step": self._scored_step, **self.scores, "protocol": self.protocol}
            Run(self._folder).append(EVALUATIONS, record)
            if self.neighbors:
                name, comparison = next(iter(self._comparisons.items()))
                with seeded(self.seed, "evaluation", device=module.device):
                    grid = self._evaluators[name].neighbor_grid(comparison.fake, results[name])
                publish_image(trainer, self._folder, "neighbors", grid)
        for item in trainer.callbacks:
            if isinstance(item, _AfterEvaluations) and item.stopper.monitor in self.scores:
                check_early_stopping(item.stopper, trainer)
        self._cost = monotonic() - started
        self._spent += self._cost
        self._earlier_seconds = monotonic() - self._started

    def state_dict(self) -> dict[str, Any]:
        """The latest scores, for the record, and the seconds from which `time_share` goes on."""
        seconds = {"run": self._earlier_seconds, "evaluating": self._spent, "latest": self._cost}
        return {
            "step": self._scored_step,
            "scores": self.scores,
            "protocol": self.protocol,
            "seconds": seconds,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if seconds := state_dict.get("seconds"):
            self._earlier_seconds, self._spent, self._cost = (
                seconds[key] for key in ("run", "evaluating", "latest")
            )

    @property
    def state_key(self) -> str:
        name = self.extractor if isinstance(self.extractor, str) else type(self.extractor).__name__
        return f"{type(self).__qualname__}{ {'extractor': name} }"


class _AfterEvaluations(Callback):
    """Stands in for an `EarlyStopping` during a fit, so that only `FID` makes it look.

    After an epoch or a validation, it would find no score yet, or count an old one again.
    """

    def __init__(self, stopper: EarlyStopping) -> None:
        self.stopper = stopper

    @property
    def state_key(self) -> str:
        return self.stopper.state_key

    def state_dict(self) -> dict[str, Any]:
        return self.stopper.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stopper.load_state_dict(state_dict)
