"""The one list of families. It serves loading, presets and commands, and imports on demand.

A package adds its own through an entry point in the group `pl_gans.families`, named after the
family. Presets are the files in `presets/` beside the module that defines a family's class, and an
importer is `import_model` in `importing.py` there.
"""

import ast
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pl_gans.errors import InputError, require_choice
from pl_gans.runs.options import read_config

if TYPE_CHECKING:
    from pl_gans.core.module import GANModule

GROUP = "pl_gans.families"


@cache
def built_in() -> dict[str, EntryPoint]:
    found = {}
    for line in ast.parse(Path(__file__).with_name("built_in.py").read_text()).body:
        if isinstance(line, ast.ImportFrom) and line.module:
            name = line.module.removesuffix(".module").rpartition(".")[2].replace("_", "-")
            found[name] = EntryPoint(name, f"{line.module}:{line.names[0].name}", GROUP)
    return found


def families() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP)} | built_in()


def family_class(family: str) -> type[GANModule] | None:
    """A file names a family, and never a path to import."""
    point = built_in().get(family) or families().get(family)
    return point.load() if point else None


def _folder(point: EntryPoint) -> Path | None:
    spec = find_spec(point.module)
    return Path(spec.origin).parent if spec and spec.origin else None


def presets() -> dict[str, Path]:
    """The YAML file of each preset, by name."""
    folders = filter(None, map(_folder, families().values()))
    found = {path.stem: path for folder in folders for path in folder.glob("presets/*.yaml")}
    return dict(sorted(found.items()))


def read_preset(name: str) -> dict[str, Any]:
    require_choice("--preset", name, files := presets())
    return read_config(files[name])


def family_presets(family: str) -> dict[str, dict[str, Any]]:
    """A family's presets. The first is its default: the nearest to its constructor's defaults."""
    point = families().get(family)
    folder = point and _folder(point)
    configs = (
        {path.stem: read_config(path) for path in folder.glob("presets/*.yaml")} if folder else {}
    )
    ours = [
        (len(model.get("init_args", {})), name)
        for name, config in configs.items()
        if point and (model := config["model"])["class_path"].endswith(f".{point.attr}")
    ]
    return {name: configs[name] for _, name in sorted(ours)}


def importable() -> list[str]:
    """The families that can read other projects' files."""
    return [
        name
        for name, point in families().items()
        if (folder := _folder(point)) and (folder / "importing.py").exists()
    ]


def importer(family: str) -> Callable[..., GANModule]:
    if family not in importable():
        raise InputError(f"There is no importer for {family}, only for {', '.join(importable())}.")
    return import_module(f"{families()[family].module.rpartition('.')[0]}.importing").import_model
