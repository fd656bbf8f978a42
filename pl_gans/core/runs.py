"""Each run's own folder: `<default_root_dir>/runs/<family>-<number>`."""

import itertools
from pathlib import Path
from weakref import WeakKeyDictionary

from lightning.pytorch import Trainer

from pl_gans.errors import InputError
from pl_gans.files import RUN_MARK, PathLike

LAST = "last.ckpt"

_folders: WeakKeyDictionary[Trainer, Path] = WeakKeyDictionary()


def run_folder(trainer: Trainer, family: str) -> Path:
    """The folder of this Trainer's run, made on the first call, which all ranks must make."""
    if trainer not in _folders:
        if "://" in trainer.default_root_dir:
            raise InputError(
                f"default_root_dir must be local or mounted, not {trainer.default_root_dir}."
            )
        runs = Path(trainer.default_root_dir, "runs").resolve()
        folder = None
        if trainer.is_global_zero:
            resumed = continued_folder(trainer)
            folder = resumed if resumed and resumed.parent == runs else new_folder(runs, family)
            (folder / RUN_MARK).touch()
        _folders[trainer] = Path(trainer.strategy.broadcast(str(folder)))
    return _folders[trainer]


def forget_run(trainer: Trainer) -> None:
    """Let a Trainer that is used again choose its folder anew."""
    _folders.pop(trainer, None)


def continued_folder(trainer: Trainer) -> Path | None:
    """The folder whose `last.ckpt` this fit resumes.

    Resuming from any other file branches off, and must leave the original's later work alone.
    """
    path = Path(trainer.ckpt_path or "").resolve()
    return path.parent if path.name == LAST else None


def new_folder(parent: Path, stem: str) -> Path:
    """Make `parent/<stem>-<number>`, numbered after all others, even if jobs start together."""
    parent.mkdir(parents=True, exist_ok=True)
    suffixes = (path.name.removeprefix(f"{stem}-") for path in parent.iterdir())
    highest = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    for number in itertools.count(highest + 1):
        folder = parent / f"{stem}-{number}"
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def run_checkpoints(root: PathLike, family: str) -> list[Path]:
    """The `last.ckpt` of each of a family's runs under a Trainer's `default_root_dir`."""
    return list(Path(root, "runs").expanduser().glob(f"{family}-[0-9]*/{LAST}"))


def last_checkpoints(folder: PathLike) -> list[Path]:
    """The `last.ckpt` of each run that was told to save in `folder`."""
    path = Path(folder).expanduser()
    return [*path.glob(LAST), *path.glob(f"run-[0-9]*/{LAST}")]
