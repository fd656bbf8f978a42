"""Gives each fit its `Run`: finds it or makes it, locks it, and records how the fit ends."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch.utils.data import DataLoader, IterableDataset

from pl_gans.core import lightning_compat as compat
from pl_gans.core.batches import as_batch, image_batches
from pl_gans.core.curves import Curves
from pl_gans.core.protocols import Examinable
from pl_gans.core.reporting import is_dry_run
from pl_gans.errors import DivergenceError, InputError
from pl_gans.files import digest
from pl_gans.media.writing import batch_picture, write_image
from pl_gans.messages import say
from pl_gans.randomness import seeded
from pl_gans.ranks import from_all_ranks, from_rank_zero
from pl_gans.runs.fingerprint import Fingerprint, folder_fingerprint, items_fingerprint
from pl_gans.runs.format import plain
from pl_gans.runs.job import Job, same_class
from pl_gans.runs.options import flatten
from pl_gans.runs.run import LAST, VALIDATIONS, Run

FINGERPRINTED_ITEMS, PICTURED_ITEMS = 16, 32


def runs_folder(root: str | os.PathLike[str] | None) -> Path:
    """Where the runs of a Trainer with this `default_root_dir` are."""
    if "://" in str(root):
        raise InputError(f"default_root_dir must be local or mounted, not {root}.")
    return Path(root or ".", "runs").expanduser().resolve()


def runs_at(root: Any, chosen: Path | None) -> list[Run]:
    """The runs that a job could continue, given the `dirpath` that it has `chosen`, if any."""
    if not chosen:
        return Run.all_in(runs_folder(root))
    return [run for run in (Run(chosen), *Run.all_in(chosen)) if run.exists]


def slurm_job() -> dict[str, str]:
    """As an option, by which a requeued job tells its own run from an identical one."""
    return {"slurm_job": os.environ["SLURM_JOB_ID"]} if "SLURM_JOB_ID" in os.environ else {}


def was_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def keeper_of(trainer: Any) -> RunKeeper:
    """The Trainer's keeper, which the first call adds to it."""
    for callback in trainer.callbacks:
        if isinstance(callback, RunKeeper):
            return callback
    trainer.callbacks = [keeper := RunKeeper(), *trainer.callbacks]
    return keeper


class RunKeeper(Callback):
    """The one place that decides where a fit's files go.

    Args:
        folder: An unused run, or a new named one, that a fit from step 0 must take.
        described: What the command knows of the job, as fields of the run's record.
        config: The text of `config.yaml`.

    Attributes:
        chosen: The `dirpath` of the Trainer's `GANCheckpoint`.
    """

    def __init__(
        self, folder: Path | None = None, described: dict[str, Any] | None = None, config: str = ""
    ) -> None:
        self.folder, self.described, self.config = folder, described or {}, config
        self.chosen: Path | None = None
        self.run: Run | None = None
        self._job: Job | None = None
        self._started = self._chose = False

    def job(self, trainer: Any) -> Job:
        """The job as Python describes it, in which every constructor argument counts as given."""
        module, data = trainer.lightning_module, trainer.datamodule
        ours = isinstance(data, Examinable)
        options = flatten(
            {"model": module.options(), "data": plain(data.options()) if ours else {}}
        )
        if not module.seed_was_given:
            options.pop("model.seed", None)
        if "PL_GLOBAL_SEED" in os.environ:
            options["seed_everything"] = int(os.environ["PL_GLOBAL_SEED"])
        options |= slurm_job() | {
            "trainer.max_steps": trainer.max_steps,
            "trainer.max_epochs": trainer.max_epochs,
            "trainer.max_time": compat.time_limit(trainer),
        }
        return Job(
            module.family,
            module.class_name(),
            self.described.get("data") or _fingerprint(trainer),
            self.described.get("source", module.origin),
            options,
            complete=True,
            names=(lambda: digest(data.training_names())) if ours else None,
        )

    def find_last(self, trainer: Any) -> Path | None:
        """What `ckpt_path="last"` stands for. No run of another job is ever taken."""
        if self.run and self.run.has_checkpoints:
            return self.run.latest()
        runs = runs_at(trainer.default_root_dir, self.chosen)
        if trainer.state.fn == "fit":
            run = self.job(trainer).choose(runs)
            self.folder = run.folder if run else None
        else:
            family = trainer.lightning_module.family
            runs = [
                run for run in runs if run.record.get("family") == family and run.has_checkpoints
            ]
            run = max(runs, key=lambda run: run.folder.stat().st_mtime, default=None)
        return run.latest() if run else None

    def choose_checkpoint(self, trainer: Any) -> None:
        """Under SLURM, have a requeued job go on with its own run, and any other start afresh."""
        automatic = SLURMEnvironment.detect() and not compat.has_chosen_checkpoint(trainer)
        if automatic and trainer.state.fn == "fit" and compat.checkpoint_argument() is None:
            requeued = was_requeued() and not (self.described or trainer.global_step)
            compat.resume_from(trainer, self.find_last(trainer) if requeued else None)
            self._chose = True

    def before_loggers(self, trainer: Any) -> None:
        """Note the run that this fit resumes, so that wandb can go on with its own."""
        path = compat.checkpoint_argument()
        if self._chose:
            trainer.ckpt_path = None
        self._job, self._started, self._chose = None, False, False
        if trainer.state.fn != "fit":
            return
        if path or not trainer.global_step:  # Otherwise the same Trainer goes on with its run.
            self.run = (
                self._continued(trainer, Path(path)) if path and "://" not in str(path) else None
            )
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger) and self.run and "wandb_id" in self.run.record:
                compat.continue_wandb_run(logger, self.run.record["wandb_id"])

    def _continued(self, trainer: Any, path: Path) -> Run | None:
        """Resuming an earlier file, or as another job, branches off and leaves the run alone."""
        run = Run(path.resolve().parent)
        places = (self.chosen,) if self.chosen else (runs_folder(trainer.default_root_dir),)
        if not {run.folder if self.chosen else None, run.folder.parent}.intersection(places):
            return None
        if path.name != LAST and run.latest(quiet=True) != path.resolve():
            return None
        if self.folder not in (None, run.folder):
            return None
        job = self._job = self.job(trainer)
        if not (job.has_data(run) and same_class(run.record.get("class"), job.class_name)):
            say(f"{run.name} has other data or another class, so this fit gets a new folder.")
            return None
        return run

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if stage != "fit":
            return
        # On several nodes without a shared filesystem, only the first would find a checkpoint.
        path = compat.checkpoint_argument()
        names = from_all_ranks(path and "/".join(Path(path).parts[-2:]))
        _require_agreement("checkpoint", names)
        if run := self.run:
            from_rank_zero(run.lock)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        _require_agreement("step", from_all_ranks(trainer.global_step))
        curves = any(isinstance(logger, Curves) for logger in trainer.loggers)
        if (trainer.checkpoint_callbacks or curves) and not is_dry_run(trainer):
            self.open(trainer)

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        if self._started and self.run and trainer.is_global_zero and not trainer.global_step:
            images = image_batches(as_batch(batch, module.batch_keys), PICTURED_ITEMS)
            if images:
                write_image(batch_picture(images), self.run.folder / "first-batch.png")

    def open(self, trainer: Any) -> Run:
        """The fit's run. The first call makes it, and all ranks must join that call."""
        if not self._started:
            folder = from_rank_zero(lambda: self._start(trainer))
            self.run = self.run if trainer.is_global_zero else Run(folder)
            self._started, self.folder = True, None
        assert self.run
        return self.run

    def _start(self, trainer: Any) -> Path:
        module, step, continued = trainer.lightning_module, trainer.global_step, bool(self.run)
        job = self._job or self.job(trainer)
        run = self.run = self.run or self._new_run(trainer)
        run.lock()
        if not continued and run.has_checkpoints:
            self.run = run.release()  # type: ignore[func-returns-value]
            raise InputError(f"Another job has taken {run.folder} meanwhile. Resume it.")
        record = {"family": job.family, "class": job.class_name, "data": job.data}
        if not continued:
            record |= {"preset": module.preset, "source": job.source, "best": None, "step": step}
        options = job.given | {"model.seed": module.seed} | self.described.get("options", {})
        record |= self.described | {"options": options, "state": "running"}
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                record["wandb_id"] = logger.version
        run.update(record)
        run.rewind(step)
        for logger in trainer.loggers:
            if isinstance(logger, Curves):
                logger.open(run.folder, step)
        if self.config:
            run.save_config(self.config, step if continued else 0)
        return run.folder

    def _new_run(self, trainer: Any) -> Run:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            return Run(self.folder)
        if not self.chosen:
            family = trainer.lightning_module.family
            return Run.numbered(runs_folder(trainer.default_root_dir), family)
        return new_run_in(self.chosen)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if self._started and self.run and trainer.is_global_zero and not trainer.sanity_checking:
            logged = trainer.callback_metrics
            if scores := {name: float(logged[name]) for name in logged if name.startswith("val/")}:
                self.run.append(VALIDATIONS, {"step": trainer.global_step, **scores})

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._close(trainer, "finished")

    def on_exception(self, trainer: Trainer, module: Any, error: BaseException) -> None:
        if isinstance(error, SystemExit | KeyboardInterrupt):
            self._close(trainer, "stopped")
        else:
            with suppress(OSError):  # A full disk must not hide the error that it caused.
                self._close(trainer, "diverged" if isinstance(error, DivergenceError) else "failed")

    def _close(self, trainer: Trainer, state: str) -> None:
        started, self._started, self._job = self._started, False, None
        if self.run and trainer.is_global_zero:
            try:
                if started:
                    self.run.update({"state": state})
            finally:
                self.run.release()


def new_run_in(chosen: Path) -> Run:
    """`chosen` itself or, if another run has used that, a new subfolder."""
    if (run := Run(chosen)).claim():
        return run
    run = Run.numbered(chosen, "run")
    say(f"{chosen} belongs to another run; saving to {run.folder}.")
    return run


def _require_agreement(what: str, values: list[Any]) -> None:
    if len(set(values)) > 1:
        raise InputError(
            f"The ranks disagree on the {what} to resume from: {', '.join(map(str, values))}. "
            "default_root_dir must be on a filesystem that all nodes share."
        )


def _fingerprint(trainer: Any) -> Fingerprint | None:
    """Of the data's folder, or else of its first items. `None` where they differ at each read."""
    source = compat.training_source(trainer)
    if isinstance(source, Examinable):
        return folder_fingerprint(source.folder)
    if not isinstance(source, DataLoader) or isinstance(source.dataset, IterableDataset):
        return None
    with suppress(AttributeError, TypeError, OSError):  # torchvision's sets have a folder.
        return folder_fingerprint(source.dataset.root)  # type: ignore[attr-defined]
    first, second = (items_fingerprint(_first_items(source.dataset, seed)) for seed in (0, 1))
    return first if first == second else None


def _first_items(dataset: Any, seed: int) -> Iterator[bytes]:
    with seeded(seed, "fingerprint"), suppress(TypeError, KeyError):  # It may have no numbers.
        for index in range(min(FINGERPRINTED_ITEMS, len(dataset))):
            item = dataset[index]
            parts = item.values() if isinstance(item, dict) else item
            tensors = [item] if torch.is_tensor(item) else filter(torch.is_tensor, parts)
            yield b"".join(part.detach().cpu().float().numpy().tobytes() for part in tensors)
