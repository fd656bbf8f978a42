"""What makes a fit the same job as an earlier one, and which run it therefore continues."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning.pytorch.callbacks import Timer

from pl_gans.errors import InputError
from pl_gans.messages import say
from pl_gans.runs.fingerprint import Fingerprint, folder_fingerprint, same_data
from pl_gans.runs.options import flatten, same_value
from pl_gans.runs.run import Run

SEEDS = ("model.seed", "seed_everything")
LIMITS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time")
# These options change how long a run goes on, where, or what it reports, but not what it learns.
# fmt: off
INCIDENTAL = (
    "trainer.max_", "trainer.min_", "trainer.default_root_dir", "trainer.accelerator",
    "trainer.strategy", "trainer.log", "trainer.enable_", "trainer.callbacks", "trainer.profiler",
    "trainer.val_", "trainer.check_val_", "trainer.limit_val_", "trainer.num_sanity_",
    "data.root", "data.cache_dir", "data.memory_budget", "data.num_workers", "data.skip_broken",
    "model.compiled", "model.class_path", "fid", "grid", "checkpoint", "slurm_job",
)
# fmt: on


def same_class(saved: str | None, name: str | None) -> bool:
    """By the last part of the names, since a script's classes may later be imported."""
    return not (saved and name) or saved.rpartition(".")[2] == name.rpartition(".")[2]


@dataclass
class Job:
    """A fit, as far as it has been described. What is `None` or left out matches anything.

    Args:
        family: The module's family.
        class_name: Its class, with the module that defines it.
        data: The data's fingerprint.
        source: The "path" and "digest" of the weights that it fine-tunes. `None` is from scratch.
        given: The options that were asked for, by flat name.
        preset: The preset that was named.
        defaults: The values that all other options would have in a new run.
        marks: The options by which this preset differs from the family's others. They stand in
            for the name of the preset, where a run has recorded none.
        complete: Whether `given` has every option of the model, as it does in Python.
        names: Computes the digest of file names by which a run without a fingerprint knew its data.
    """

    family: str
    class_name: str
    data: Fingerprint | None
    source: dict[str, str] | None
    given: dict[str, Any]
    preset: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    marks: dict[str, Any] = field(default_factory=dict)
    complete: bool = False
    names: Callable[[], str] | None = None

    def mismatch(self, run: Run) -> str | None:
        """What shows that `run` is another job's, or `None` if nothing does."""
        record = run.record
        if record.get("family") != self.family:
            return f"it holds a {record.get('family')} model"
        if not same_class(record.get("class"), self.class_name):
            return f"it holds a {record['class']}"
        if self.preset and record.get("preset") not in (None, self.preset):
            return f"its preset is {record['preset']}"
        if not record.get("preset") and (changes := _changes(run, self.marks)):
            return _described(changes)
        if changes := _changes(run, {key: self.given.get(key) for key in SEEDS}):
            return _described(changes)
        if not self._has_source(record.get("source")):
            return f"it began from {(record.get('source') or {}).get('path', 'scratch')}"
        if not self.has_data(run):
            return f"it was trained on other data, in {record['data'].get('root') or 'memory'}"
        return None

    def _has_source(self, saved: Mapping[str, str] | None) -> bool:
        if not (saved and self.source):
            return not (saved or self.source)
        # By path too, since the source may have trained on while this job waited in the queue.
        paths = {os.path.realpath(source["path"]) for source in (saved, self.source)}
        return len(paths) == 1 or saved.get("digest", "") == self.source.get("digest")

    def has_data(self, run: Run) -> bool:
        saved = run.record.get("data")
        if not (saved and self.data):
            return True
        if "sample" in saved:
            return same_data(saved, self.data)
        if saved.get("root") and os.path.exists(saved["root"]):
            return same_data(folder_fingerprint(saved["root"]), self.data)
        return not (saved.get("names") and self.names) or saved["names"] == self.names()

    def changes(self, run: Run) -> dict[str, str]:
        """The given options that would make `run` learn something else."""
        changes = _changes(run, self.given, complete=self.complete)
        return {key: text for key, text in changes.items() if not key.startswith(INCIDENTAL)}

    def extends(self, run: Run) -> bool:
        """Whether it asks for a longer run than `run` was set to be."""
        saved = {"trainer.max_steps": run.record.get("step")} | _saved_options(run)[0]
        lengths = (
            [_length(key, options.get(key)) for options in (saved, self.given)] for key in LIMITS
        )
        return any(0 < before < now for before, now in lengths)

    def choose(self, runs: Iterable[Run]) -> Run | None:
        """The run that this job continues, or `None` if it is to start one."""
        ours = [run for run in runs if not run.record.get("named") and not self.mismatch(run)]
        # A job of the same sweep is at work on these.
        free = [
            run for run in ours if not (_changes(run, self._command()) and run.state == "running")
        ]
        found = [run for run in free if not self.changes(run)]
        for preferred in (
            lambda run: not _changes(run, _without(self.defaults, INCIDENTAL), complete=True),
            lambda run: not _changes(run, self._command()),
            lambda run: not _changes(run, self.given),
            lambda run: run.has_checkpoints,
        ):
            found = list(filter(preferred, found)) or found
        if not found and any(self.extends(run) and run.has_checkpoints for run in free):
            found = free
        if len(found) > 1 and any(run.has_checkpoints for run in found):
            raise InputError(
                f"Several runs could be this job's:{_listing(found)}\nContinue one with --name "
                "NAME, or with its last.ckpt as ckpt_path. To start another, do not resume."
            )
        if not found and ours:
            differences = _described(_changes(ours[-1], self._command()))
            say(
                f"This is a new run, since {ours[-1].name} has other options: {differences}. To "
                f"go on with that one instead, give --name {ours[-1].name}, or its last.ckpt as "
                "ckpt_path."
            )
        return found[0] if found else None

    def _command(self) -> dict[str, Any]:
        """The given options that a repetition of the command would give again."""
        return _without(self.given, ("data.root", "data.cache_dir", "slurm_job", "trainer.default"))


def _without(options: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if not key.startswith(prefixes)}


def _saved_options(run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values in use, and those asked for, which differ where `None` stands for a default."""
    asked = flatten(run.config())
    return asked | run.record.get("options", {}), asked


def _changes(run: Run, options: Mapping[str, Any], complete: bool = False) -> dict[str, str]:
    """Where `options` are `complete`, a setting of an optimizer that they lack is a change too."""
    used, asked = _saved_options(run) if options else ({}, {})
    if complete and options:
        options = {key: None for key in used if key.startswith("model.optimization.")} | dict(
            options
        )
    changes = {}
    for key, value in options.items():
        if value is None and key in SEEDS:
            continue
        # A mapping's absent key is a default. Any other absent option is one that was not recorded.
        known = key in used or (key.count(".") > 1 and key.startswith(("model.", "data.")))
        saved = used.get(key), asked.get(key, used.get(key))
        if value is None and any(name.startswith(f"{key}.") for name in used):
            changes[key] = f"{key} (saved: set, given: None)"
        elif known and not any(same_value(item, value) for item in saved):
            changes[key] = f"{key} (saved: {saved[0]}, given: {value})"
    return changes


def _described(changes: Mapping[str, str]) -> str:
    return ", ".join(changes.values())


def _length(key: str, limit: Any) -> float:
    if key.endswith("time") and isinstance(limit, str):
        return Timer(limit).time_remaining() or 0
    return limit or 0


def _listing(runs: Sequence[Run]) -> str:
    options = [_without(_saved_options(run)[0], ("slurm_job",)) for run in runs]
    keys = sorted({key for part in options for key in part})
    varying = [key for key in keys if len({str(part.get(key)) for part in options}) > 1]
    return "".join(
        f"\n  {run.name}, at step {run.record.get('step', 0)}"
        + "".join(f", {key}={part.get(key)}" for key in varying)
        for run, part in zip(runs, options)
    )
