"""Works out what a command means: its options, its run, and the weights that it starts from."""

import json
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from pl_gans.cli import layers
from pl_gans.cli.layers import Config
from pl_gans.cli.start import Start
from pl_gans.core.keeper import runs_at, runs_folder, slurm_job
from pl_gans.errors import InputError
from pl_gans.files import digest
from pl_gans.loading import check_before_building, saved_class
from pl_gans.messages import say
from pl_gans.models import registry
from pl_gans.runs.fingerprint import folder_fingerprint
from pl_gans.runs.format import plain
from pl_gans.runs.job import Job
from pl_gans.runs.options import flatten, merged
from pl_gans.runs.run import Run
from pl_gans.runs.saved import SavedModel, read_model

_STARTING_POINTS = ("config", "preset", "name", "resume", "ckpt_path", "finetune")


@dataclass
class Plan:
    """What to build, and where it goes.

    Attributes:
        config: All options.
        checkpoint: The file to resume.
        weights: The model to fine-tune.
        folder: The folder that a new run must take.
        described: What the command knows of the job, for the run's record.
    """

    config: Namespace
    checkpoint: Path | None = None
    weights: SavedModel | None = None
    folder: Path | None = None
    described: dict[str, Any] = field(default_factory=dict)


class Planner:
    """Lays the user's options over a preset's, a saved model's or a run's.

    For `scoring` a saved model, the data is read as it was in that model's training.
    """

    def __init__(
        self, parser: ArgumentParser, unlinked: ArgumentParser, start: Start, scoring: bool
    ) -> None:
        self.parser, self.unlinked, self.start, self.scoring = parser, unlinked, start, scoring
        self.preset = registry.read_preset(start.preset) if start.preset else None

    def plan(self) -> Plan:
        start, run = self.start, self.start.named_run
        if run and run.has_checkpoints:
            if not start.resume:
                raise InputError(
                    f"{run.folder} exists. Add --resume to continue it, or choose another --name."
                )
            plan = self._resuming(run.latest(), run)
            if reason := self._job(plan, run).mismatch(run):
                raise InputError(
                    f"{run.name} is another job's run: {reason}. Choose another --name."
                )
            return plan
        if run and run.folder.exists() and not run.exists and any(run.folder.iterdir()):
            raise InputError(f"{run.folder} exists and is not a run. Choose another --name.")
        if start.ckpt_path:
            path = Path(start.ckpt_path).expanduser()
            plan = self._resuming(path, beside if (beside := Run(path.parent)).exists else None)
        else:
            plan = self._starting(run if run and start.resume and run.config() else None)
        if run:
            plan.folder, plan.described["named"] = run.folder, True
        elif start.resume:
            return self._own_run(plan)
        return plan

    def _starting(self, unsaved: Run | None = None) -> Plan:
        """A fit from step 0, perhaps in a run that was killed before its first checkpoint."""
        preset, base = self.start.preset, self.preset or {}
        if unsaved and preset in (None, unsaved.record.get("preset")):
            preset, base = unsaved.record.get("preset"), unsaved.config()
            self.start.finetune = self.start.finetune or base.get("finetune")
        elif self.start.finetune:
            base = {}
        saved = read_model(self.start.finetune) if self.start.finetune else None
        if saved and not base:
            preset = preset or saved.header.get("preset")
            base = layers.for_fine_tuning(saved, self.preset)
            if self.scoring:
                base = layers.with_options(base, "data", saved.data | {"transform": None})
                if (seed := saved.options.get("seed")) is not None:  # So that scores repeat.
                    base = layers.with_options(base, "model", {"seed": seed})
        plan = Plan(self._parse(base, saved), weights=saved)
        plan.described = {"preset": preset, "source": saved and saved.as_source()}
        return plan

    def _resuming(self, path: Path | None, run: Run | None) -> Plan:
        assert path
        saved = read_model(path)
        recorded = run.record.get("preset") if run else saved.header.get("preset")
        if self.start.preset and recorded not in (None, self.start.preset):
            raise InputError(f"{path} is of the preset {recorded}, not {self.start.preset}.")
        own = bool(run and (self.start.resume or run.folder.parent == runs_folder(self.start.root)))
        base = layers.for_resuming(saved, run, own, self.preset)
        root = layers.init_args(base, "data").get("root")
        if run and root and not os.path.exists(root):  # It was given from another working folder.
            base = layers.with_options(
                base, "data", {"root": (run.record.get("data") or {}).get("root") or root}
            )
        say(f"Resuming {saved.path}.")
        return Plan(self._parse(base, saved), saved.path, described={"preset": recorded})

    def _own_run(self, fresh: Plan) -> Plan:
        config = fresh.config.as_dict()
        callbacks = config["trainer"]["callbacks"]
        sections = [
            config["checkpoint"],
            *(callbacks if isinstance(callbacks, list) else [callbacks]),
        ]
        chosen = [
            Path(section["init_args"]["dirpath"]).expanduser().resolve()
            for section in sections
            if section
            and section["class_path"].endswith("GANCheckpoint")
            and section["init_args"].get("dirpath")
        ]
        job = self._job(fresh)
        run = job.choose(runs_at(self.start.root, next(iter(chosen), None)))
        if run and run.has_checkpoints:
            fresh = self._resuming(run.latest(), run)
        else:
            say("There is no run to resume; starting one.")
            fresh.folder = run.folder if run else None
        fresh.described["data"] = job.data
        return fresh

    def _job(self, plan: Plan, named: Run | None = None) -> Job:
        """With the run's name, what is not given again is that run's."""
        start, config = self.start, plan.config.as_dict()
        kind, root = layers.class_of(config, "model"), layers.init_args(config, "data").get("root")
        defaults = _options(config)
        presets = [
            layers.init_args(item, "model")
            for item in registry.family_presets(kind.family).values()
        ]
        marks = {
            f"model.{key}": defaults.get(f"model.{key}")
            for stated in presets
            for key, value in stated.items()
            if isinstance(value, str | bool) and any(other.get(key) != value for other in presets)
        }
        source = plan.described.get("source")
        if named:
            source = (
                read_model(start.finetune).as_source()
                if start.finetune and os.path.exists(start.finetune)
                else named.record.get("source")
            )

        def names() -> str:
            return digest(self.parser.instantiate_classes(plan.config).data.training_names())

        return Job(
            kind.family,
            kind.class_name(),
            folder_fingerprint(root) if root else None,
            source,
            self._given | slurm_job(),
            start.preset,
            defaults,
            marks if start.preset else {},
            names=names,
        )

    def _parse(self, base: Config, saved: SavedModel | None) -> Namespace:
        """The user's arguments alone, to see what was given, and then on top of `base`."""
        start = self.start
        arguments = [item for item in start.arguments if not item.startswith("--print_config")]
        if labelled := layers.with_labelled_data(base):
            both = merged(base, self._read_alone(layers.skeleton(labelled), arguments))
            base = labelled if layers.init_args(both, "model").get("conditional") else base
        given = self._read_alone(classes := layers.skeleton(base), arguments)
        if saved:
            kind = saved_class(saved, layers.class_of(given, "model"))
            if not any(
                isinstance(value, dict) and "class_path" in value
                for value in layers.init_args(given, "model").values()
            ):
                check_before_building(saved, kind)
        base = layers.for_classes(base, given)
        finetune = start.finetune or base.get("finetune")
        base = {key: value for key, value in base.items() if key not in _STARTING_POINTS}
        last = layers.with_options({}, "data", layers.linked_from_model(given, arguments))
        if start.optimization:
            below = layers.init_args(given, "model").get(
                "optimization", layers.init_args(base, "model").get("optimization")
            )
            last = layers.with_options(
                last, "model", {"optimization": merged(below or {}, start.optimization)}
            )
        last |= {"trainer": {"default_root_dir": start.root}, "finetune": finetune}
        implied = flatten(classes).items()
        asked = _options(
            merged(
                layers.with_options(given, "data", layers.init_args(last, "data")),
                {"model": {"init_args": {"optimization": start.optimization}}}
                if start.optimization
                else {},
            )
        )
        self._given = {key: value for key, value in asked.items() if (key, value) not in implied}
        printing = [item for item in start.arguments if item not in arguments]
        config = self.parser.parse_args([_config(base), *arguments, _config(last), *printing])
        for key in ("trainer.max_steps", "trainer.accelerator"):
            if config.get(key) is None:
                raise InputError(f"`{key}` is missing or empty in the config.")
        return config

    def _read_alone(self, classes: Config, arguments: list[str]) -> Config:
        with warnings.catch_warnings(action="ignore"):  # The last pass repeats them.
            return self.unlinked.parse_args(
                [_config(classes), *arguments], defaults=False, _skip_validation=True
            ).as_dict()


def _config(options: Config) -> str:
    return f"--config={json.dumps(options)}"


def _options(config: Config) -> dict[str, Any]:
    """By flat name, without the starting points or a seed that is still to be drawn."""
    options = flatten(plain({key: config[key] for key in config if key not in _STARTING_POINTS}))
    if isinstance(options.get("seed_everything"), bool):
        del options["seed_everything"]
    return options
