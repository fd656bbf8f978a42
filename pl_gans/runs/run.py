"""A run: one folder with its lock, record, config and checkpoints.

Listing runs must be quick, so torch is imported only where a checkpoint is read.
"""

import itertools
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from pl_gans.errors import InputError
from pl_gans.files import (
    DRAFTS,
    RUN_MARK,
    PathLike,
    acquire_lock,
    draft_of,
    read_json,
    write_text,
)
from pl_gans.messages import say
from pl_gans.runs.options import flatten, read_config

LAST, RECORD, CONFIG, LOCK = "last.ckpt", "run.json", "config.yaml", ".lock"
EVALUATIONS, VALIDATIONS = "evaluations.jsonl", "validations.jsonl"
# Longer than another process holds a lock merely to see whether it is free.
LOCK_SECONDS = 1.0


class Run:
    """The folder of one job. Only the holder of its lock writes there."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.name = self.folder.name
        self._lock: BaseFileLock | None = None

    @classmethod
    def all_in(cls, parent: Path) -> list[Run]:
        return [cls(mark.parent) for mark in sorted(parent.glob(f"*/{RUN_MARK}"))]

    @classmethod
    def numbered(cls, parent: Path, stem: str) -> Run:
        """A new run in `parent/<stem>-<number>`, after all others, even if jobs start together."""
        parent.mkdir(parents=True, exist_ok=True)
        suffixes = (path.name.removeprefix(f"{stem}-") for path in parent.iterdir())
        highest = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
        runs = (cls(parent / f"{stem}-{number}") for number in itertools.count(highest + 1))
        return next(run for run in runs if run.claim())

    @property
    def exists(self) -> bool:
        return (self.folder / RUN_MARK).exists()

    @property
    def has_checkpoints(self) -> bool:
        return any(self.folder.glob("*.ckpt"))

    def claim(self) -> bool:
        """Make the folder a new run's, unless another has checkpoints there or is about to."""
        if self.has_checkpoints:
            return False
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            (self.folder / RUN_MARK).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def lock(self) -> None:
        """Keep other jobs out until `release`, or until this process dies."""
        if self._lock:
            return
        try:
            self._lock = acquire_lock(self.folder / LOCK, LOCK_SECONDS)
        except TimeoutError:
            raise InputError(
                f"Another job is training in {self.folder}. Stop it first, or start a separate run "
                "with another --name."
            ) from None
        (self.folder / RUN_MARK).touch()
        for draft in self.folder.glob(DRAFTS):
            draft.unlink(missing_ok=True)
        vars(self).pop("record", None)  # The previous holder may have written to it since.

    def release(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    @cached_property
    def state(self) -> str:
        """ "running", "finished", "stopped", "diverged", "failed" or "killed"."""
        state = self.record.get("state", "unknown")
        if state != "running":
            return state
        try:
            acquire_lock(self.folder / LOCK, LOCK_SECONDS / 4).release()
        except TimeoutError, PermissionError:
            return state
        return "killed"

    @cached_property
    def record(self) -> dict[str, Any]:
        """The job, its step, its best score and its state. It is empty if nothing is readable."""
        with suppress(InputError, FileNotFoundError):
            if isinstance(record := read_json(self.folder / RECORD), dict):
                return record
        with suppress(InputError):
            return self._reconstructed_record()
        return {}

    def _reconstructed_record(self) -> dict[str, Any]:
        """For a run of format 1 as first released, or one whose record was lost."""
        if not (self.has_checkpoints and (path := self.latest(quiet=True))):
            return {}
        from pl_gans.runs.format import SECTION, read_checkpoint

        checkpoint, config = read_checkpoint(path), self.config()
        header, settings = checkpoint[SECTION], flatten(config)
        data: Any = next((part for part in checkpoint.values() if _is_data_state(part)), {})
        return {
            **{key: header.get(key) for key in ("family", "class", "preset")},
            "data": {"root": settings.get("data.root"), "names": data.get("images")},
            "source": {"path": config["finetune"]} if config.get("finetune") else None,
            "options": flatten(
                {"model": checkpoint["hyper_parameters"] | {"seed": header["seed"]}}
            ),
            "step": checkpoint["global_step"],
        }

    def update(self, changes: dict[str, Any]) -> None:
        self.record.update(changes)
        write_text(self.folder / RECORD, json.dumps(self.record, indent=2) + "\n")

    def _config_file(self) -> Path:
        later = self.folder.glob("config-from-step-*.yaml")
        steps = {int(step): path for path in later if (step := path.stem[17:]).isdecimal()}
        return steps[max(steps)] if steps else self.folder / CONFIG

    def config(self) -> dict[str, Any]:
        """The options of the latest command. A run made from Python has none."""
        return read_config(path) if (path := self._config_file()).exists() else {}

    def save_config(self, text: str, step: int) -> None:
        """Write `config.yaml`, or add a file for a resume with other options."""
        path = self._config_file()
        if step and path.exists():
            if path.read_text("utf-8") == text:
                return
            path = self.folder / f"config-from-step-{step}.yaml"
        write_text(path, text)

    def latest(self, quiet: bool = False) -> Path | None:
        """`last.ckpt` or, if that is missing or damaged, the newest good checkpoint beside it."""
        from pl_gans.runs.format import intact_step

        last = self.folder / LAST
        if intact_step(last) is not None:
            return last
        steps: dict[int, Path] = {}
        for path in sorted(self.folder.glob("*.ckpt"), reverse=True):
            with suppress(InputError):  # Another program's file.
                if path != last and (step := intact_step(path)) is not None:
                    steps.setdefault(step, path)
        if not steps:
            if last.exists():
                raise InputError(f"{last} is truncated or damaged, with no good one beside it.")
            return None
        if not quiet:
            fault = "damaged" if last.exists() else "missing"
            say(f"{last} is {fault}. Taking the newest good checkpoint, {steps[max(steps)].name}.")
        return steps[max(steps)]

    def duplicate(self, name: str, new_name: str) -> None:
        """Give a checkpoint a second name, which outlives its replacement."""
        source, draft = self.folder / name, draft_of(self.folder / new_name)
        try:
            try:
                os.link(source, draft)
            except OSError:  # Some filesystems have no hard links.
                shutil.copyfile(source, draft)
            draft.replace(self.folder / new_name)
        finally:
            draft.unlink(missing_ok=True)

    def append(self, name: str, row: dict[str, Any]) -> None:
        """Add a line to a file of scores."""
        with (self.folder / name).open("a") as file:
            print(json.dumps(row), file=file)

    def rewind(self, step: int) -> None:
        """Forget what a killed job recorded after `step`, from which this one goes on."""
        for path in (self.folder / EVALUATIONS, self.folder / VALIDATIONS):
            if path.exists():
                write_text(path, "".join(_rows_until(path, step)))


def _rows_until(path: Path, step: int) -> Iterator[str]:
    for line in path.read_text().splitlines():
        with suppress(ValueError, KeyError, TypeError):  # A kill may have cut the last one short.
            if json.loads(line)["step"] <= step:
                yield line + "\n"


def _is_data_state(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("images"), str)
