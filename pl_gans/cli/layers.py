"""The options that lie below the user's own: a preset's, a saved model's or a run's."""

from collections.abc import Mapping
from pydoc import locate
from typing import Any

from pl_gans.core.options import Role, constructor_roles
from pl_gans.data import ImageFolderDataModule
from pl_gans.errors import InputError
from pl_gans.loading import saved_class
from pl_gans.messages import say
from pl_gans.models import registry
from pl_gans.runs.options import flatten, merged, same_value
from pl_gans.runs.run import Run
from pl_gans.runs.saved import SavedModel

Config = dict[str, Any]
# The data's values of these are linked to the model's.
LINKED = ("image_size", "channels", "input_channels", "scale", "sample_rate")
# A new run does not inherit these from the model that it fine-tunes.
_OF_ONE_RUN = ("seed", "optimization", "compiled", "micro_batches")


def init_args(config: Mapping[str, Any], section: str) -> Config:
    return (config.get(section) or {}).get("init_args") or {}


def class_of(config: Mapping[str, Any], section: str) -> Any:
    path = (config.get(section) or {}).get("class_path")
    return path and locate(path)


def with_options(config: Config, section: str, options: Mapping[str, Any]) -> Config:
    """`config`, with these of a section's arguments replaced whole."""
    if not options:
        return config
    arguments = init_args(config, section) | dict(options)
    return config | {section: (config.get(section) or {}) | {"init_args": arguments}}


def with_model_options(config: Config, options: Mapping[str, Any]) -> Config:
    linked = {key: options[key] for key in LINKED if options.get(key) is not None}
    return with_options(with_options(config, "model", options), "data", linked)


def preset_of(saved: SavedModel) -> Config:
    """The preset that a file has recorded or, where it has none, its family's default."""
    presets = registry.family_presets(saved.family)
    config = presets.get(saved.header.get("preset") or "") or next(iter(presets.values()), {})
    # Its own class must be named by the user, so that it never becomes the parent silently.
    try:
        saved_class(saved)
    except InputError:
        config["model"] = {"init_args": init_args(config, "model")}
    return config


def for_fine_tuning(saved: SavedModel, preset: Config | None) -> Config:
    """The saved model's options. A preset that was named replaces all but the fixed ones."""
    options = {key: value for key, value in saved.options.items() if key not in _OF_ONE_RUN}
    kind = registry.family_class(saved.family)
    roles = constructor_roles(kind) if kind else {}
    stated = init_args(preset or {}, "model")
    kept = {
        key: options[key] for key in options if key not in stated or roles.get(key) is Role.FIXED
    }
    config = preset or preset_of(saved)
    kept |= _newer_than(saved, init_args(config, "model"), roles)
    if not preset_of(saved).get("model", {}).get("class_path"):
        config["model"] = {"init_args": stated}
    return with_model_options(config, kept)


def _newer_than(saved: SavedModel, stated: Config, roles: Mapping[str, Role]) -> Config:
    """Unsets what a preset has gained since this checkpoint was saved, so that its networks fit."""
    shaping = {key for key in stated if roles.get(key) is Role.FIXED_IN_RUN}
    if not any(saved.options.get(key) for key in shaping):  # It is of another kind, or an export.
        return {}
    return dict.fromkeys(shaping - saved.options.keys())


def for_resuming(
    saved: SavedModel | None, run: Run | None, own: bool, preset: Config | None
) -> Config:
    """All the options of a run, or as many as a lone checkpoint has.

    A config names classes to import, so that of a run which is not the user's `own` is read only
    if they are all ours.
    """
    config = run.config() if run else {}
    paths = [value for key, value in flatten(config).items() if key.endswith("class_path")]
    lists = [
        item
        for item in flatten(config).values()
        if isinstance(item, list) and "class_path" in str(item)
    ]
    if not own and (lists or not all(str(path).startswith("pl_gans.") for path in paths)):
        say(f"The config beside {saved and saved.path} names other code. To use it, pass --config.")
        config = {}
    if not own and config.get("checkpoint"):
        config = with_options(config, "checkpoint", {"dirpath": None})
    if not saved:
        return config
    if not config:
        recorded = run.record.get("options", {}) if run else {}
        data = {key[5:]: recorded[key] for key in recorded if key.startswith("data.")}
        config = for_fine_tuning(saved, preset)
        # The preset may have changed since, and a resumed run keeps to its own recipe.
        config = config | {"model": config.get("model", {}) | {"init_args": {}}}
        if size := saved.header.get("batch_size"):
            data = {"batch_size": size} | data
        config = with_options(config, "data", saved.data | data | {"transform": None})
        limits = {
            key[8:]: recorded[key]
            for key in ("trainer.max_steps", "trainer.max_epochs")
            if key in recorded
        }
        return with_model_options(merged(config, {"trainer": limits}), saved.options)
    # The run may have gone on from Python since. `None` in a config is what the module resolves.
    asked = init_args(config, "model")
    newer = {
        key: value
        for key, value in saved.options.items()
        if (asked.get(key) is not None and not same_value(value, asked[key]))
        or (key == "optimization" and value != asked.get(key))
    }
    return with_model_options(config, newer)


def with_labelled_data(config: Config) -> Config | None:
    """For a conditional model: `config` reading class folders, if it reads a plain folder.

    The sizes stay those of the plain folder, for which the preset was made.
    """
    if class_of(config, "data") is not ImageFolderDataModule:
        return None
    sizes = {key: getattr(ImageFolderDataModule, key) for key in ("batch_size", "image_size")}
    options = sizes | init_args(config, "data")
    return config | {
        "data": {"class_path": "pl_gans.LabelledImageDataModule", "init_args": options}
    }


def skeleton(config: Mapping[str, Any]) -> Config:
    """Only the classes that `config` names, which the parser needs in order to read flags."""
    parts = {key: skeleton(value) for key, value in config.items() if isinstance(value, Mapping)}
    kept = {key: part for key, part in parts.items() if part}
    return kept | ({"class_path": config["class_path"]} if "class_path" in config else {})


def for_classes(config: Config, given: Config) -> Config:
    """`config` with the user's choice of classes, and only the arguments that those take."""
    for section in ("model", "data"):
        if not (kind := class_of(given, section)):
            raise InputError(
                f"The {section}'s class is not known. Give --preset, --config FILE or --{section} "
                f"CLASS. The presets: {', '.join(registry.presets())}."
            )
        accepted = constructor_roles(kind)
        arguments = {
            key: value for key, value in init_args(config, section).items() if key in accepted
        }
        config = config | {
            section: {"class_path": given[section]["class_path"], "init_args": arguments}
        }
    return config


def linked_from_model(given: Config, flags: list[str]) -> Config:
    """The data's options that follow from those given for the model alone.

    A flag for the model also overrides what a config file says for the data.
    """
    model, data = init_args(given, "model"), init_args(given, "data")
    names = {flag.partition("=")[0].replace(".init_args", "") for flag in flags}
    data = {
        key: data[key] for key in data if f"--data.{key}" in names or f"--model.{key}" not in names
    }
    accepted = constructor_roles(class_of(given, "data"))
    for key in (key for key in LINKED if model.get(key) is not None and data.get(key) is not None):
        if not same_value(model[key], data[key]):
            raise InputError(
                f"The model's {key} is {model[key]}, but the data's is {data[key]}. Give it once, "
                f"as --data.{key}, and it applies to both."
            )
    return {key: model[key] for key in LINKED if model.get(key) is not None and key in accepted}
