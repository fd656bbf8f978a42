"""Evaluation during training."""

import json
from statistics import fmean
from time import monotonic
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn

from pl_gans.callbacks.sample_grid import publish_image
from pl_gans.core.examples import Examples
from pl_gans.core.reporting import is_dry_run, is_final_step, publish
from pl_gans.errors import InputError, require_at_least
from pl_gans.metrics import Evaluation, Evaluator, Extractor, Images
from pl_gans.metrics.scores import distance_name, score_names
from pl_gans.randomness import seeded


class FID(Callback):
    """Scores the averaged generator against the training images, unaugmented.

    It logs `fid`, `kid`, `precision`, `recall`, `inception_score`, `diversity` and
    `nearest_distance`. With any but the canonical network the names carry a suffix, as in
    `fd_dinov2` and `kid_dinov2`. Each evaluation is also appended, with its protocol, to
    `evaluations.jsonl` in the run's folder. It runs at the final step too, and in
    `Trainer.validate` and `Trainer.test`.

    A translator's outputs are scored against each target domain. The scores are then means, and
    each distance is also logged on its own, as in `fid/to_b`.

    Args:
        extractor: "inception", "dinov2", the name of a timm model, or a module that maps uint8
            N x 3 x H x W to N x D features.
        weights: A local file for a named extractor.
        every_n_steps: The interval.
        count: The number of generated images, or the most to translate.
        real_count: The most real images to use.
        time_share: Skip an evaluation that would bring their share of the run's time above this.
            The final one always runs.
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
        self._judges: dict[str, tuple[Evaluator, Images]] = {}
        self._stoppers: list[EarlyStopping] = []
        self._scored_step = 0
        self._started = self._spent = 0.0
        self._cost: float | None = None

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if stage == "predict":
            return
        if not hasattr(module, "comparisons"):
            raise InputError(f"FID does not apply to {type(module).__name__}.")
        self._network = self._network or Extractor(self.extractor, self.weights)
        module.quality_metric = module.quality_metric or distance_name(self._network.suffix)
        names = score_names(self._network.suffix)
        self._stoppers = [
            item for item in trainer.early_stopping_callbacks if item.monitor in names
        ]
        for stopper in self._stoppers:
            # After an epoch or a validation it would find no score yet, or count an old one again.
            stopper._check_on_train_epoch_end = False
            stopper.on_validation_end = _ignore  # type: ignore[method-assign]

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._prepare(trainer, module)
        self._scored_step, self._started, self._spent = trainer.global_step, monotonic(), 0
        if not is_dry_run(trainer):
            module.run_folder()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        due = trainer.global_step % self.every_n_steps == 0
        if is_final_step(trainer) or (due and self._affordable(trainer, module)):
            self._evaluate_in_training(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.global_step != self._scored_step:
            self._evaluate_in_training(trainer, module)

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":
            self._prepare(trainer, module)
            self._evaluate(module)
            module.log_dict(self.scores, sync_dist=True)

    def on_test_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_epoch_end(trainer, module)

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._judges, module.quality_metric = {}, None
        for stopper in self._stoppers:
            vars(stopper).pop("on_validation_end", None)

    def _prepare(self, trainer: Trainer, module: Any) -> None:
        assert self._network is not None
        few = self.batch_size + 1 if is_dry_run(trainer) else None
        comparisons = module.comparisons(Examples(trainer), few or self.count, self.seed)
        most = few or max(2, self.real_count // len(comparisons))
        progress = trainer.progress_bar_callback is not None
        self._judges = {
            name: (
                Evaluator(
                    self._network, real.at_most(most), self.batch_size, module.device, progress
                ),
                fake,
            )
            for name, (real, fake) in comparisons.items()
        }

    def _affordable(self, trainer: Trainer, module: Any) -> bool:
        """Whether this evaluation and a final one both fit into `time_share` of the run."""
        if self.time_share is None:
            return True
        assert self._network is not None
        if self._cost is None:
            module.refresh_averages()
            evaluators, fakes = zip(*self._judges.values())
            started, probe = monotonic(), fakes[0].first(8)
            self._network(probe.whole(), module.device)
            each = (monotonic() - started) / probe.length / trainer.world_size
            self._cost = each * sum(fake.length for fake in fakes)
            self._spent += each * sum(evaluator.real.length for evaluator in evaluators)
        elapsed = monotonic() - self._started + 2 * self._cost
        return trainer.strategy.broadcast(self._spent + 2 * self._cost <= self.time_share * elapsed)

    def _evaluate(self, module: Any) -> dict[str, Evaluation]:
        # A user's dataset or extractor may draw random numbers.
        with seeded(self.seed, "evaluation", device=module.device):
            results = {name: judge.evaluate(fake) for name, (judge, fake) in self._judges.items()}
        first, *others = results.values()
        self.scores = {
            key: fmean(result.scores[key] for result in results.values())
            for key in first.scores
            if all(key in other.scores for other in others)
        }
        self.protocol = first.protocol
        if others:
            distance = next(iter(self.scores))
            self.scores |= {
                f"{distance}/{name}": results[name].scores[distance] for name in results
            }
            self.protocol = {name: result.protocol for name, result in results.items()}
        return results

    def _evaluate_in_training(self, trainer: Trainer, module: Any) -> None:
        with seeded(self.seed, "evaluation", device=module.device):
            for evaluator, _ in self._judges.values():
                evaluator.real_features()
        started = monotonic()
        results = self._evaluate(module)
        self._scored_step = trainer.global_step
        publish(trainer, self.scores)
        trainer.progress_bar_metrics.update([next(iter(self.scores.items()))])
        if trainer.is_global_zero and not is_dry_run(trainer):
            record = {"step": trainer.global_step, **self.scores, "protocol": self.protocol}
            with (module.run_folder() / "evaluations.jsonl").open("a") as file:
                print(json.dumps(record), file=file)
            if self.neighbors:
                name, (evaluator, fake) = next(iter(self._judges.items()))
                grid = evaluator.neighbor_grid(fake, results[name])
                publish_image(trainer, module.run_folder(), "neighbors", grid)
        for stopper in self._stoppers:
            type(stopper).on_validation_end(stopper, trainer, module)
        self._cost = monotonic() - started
        self._spent += self._cost

    def state_dict(self) -> dict[str, Any]:
        """Records the latest scores in the checkpoint; they are not read back."""
        return {"step": self._scored_step, "scores": self.scores, "protocol": self.protocol}

    @property
    def state_key(self) -> str:
        name = self.extractor if isinstance(self.extractor, str) else type(self.extractor).__name__
        return self._generate_state_key(extractor=name)


def _ignore(*_: Any, **__: Any) -> None:
    pass
