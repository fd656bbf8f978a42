"""How the tasks' commands find their inputs and write their results."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from torch import Tensor
from tqdm.auto import tqdm

from pl_gans.errors import InputError
from pl_gans.media.audio import UnreadableAudioError
from pl_gans.media.reading import UnreadableImageError
from pl_gans.media.scanning import find_pictures
from pl_gans.media.words import slug
from pl_gans.media.writing import write_image

SAMPLES = Path("samples")


def refuse_existing(
    paths: Iterable[Path], overwrite: bool = False, remedy: str = "pass --overwrite"
) -> None:
    for path in () if overwrite else paths:
        if path.exists():
            raise FileExistsError(f"{path} exists. Choose another place to write to, or {remedy}.")


def choose_seed(seed: int | None) -> int:
    """A new one is short enough to be typed again."""
    return secrets.randbelow(10**6) if seed is None else seed


def picture_names(folder: Path, arrays: bool = False) -> list[str]:
    return [item.name for item in find_pictures(folder, arrays=arrays)]


def picture_files(source: Path) -> list[Path]:
    return [source] if source.is_file() else [source / name for name in picture_names(source)]


def refuse_numbered(count: int, out: Path, stem: str, overwrite: bool) -> None:
    """Refuse to replace any of the files that `write_numbered` would write."""
    numbers = ((path, path.stem.removeprefix(f"{stem}-")) for path in out.glob("*.png"))
    taken = (
        path
        for path, text in numbers
        if text != path.stem and text.isdecimal() and int(text) < count
    )
    refuse_existing(taken, overwrite)


def write_numbered(
    batches: Iterable[Tensor], count: int, out: Path, stem: str, overwrite: bool, seed: int | None
) -> None:
    """Write `<stem>-00000.png` and so on. No work or memory up front grows with `count`."""
    refuse_numbered(count, out, stem, overwrite)
    images = (image for batch in batches for image in batch)
    for index, image in enumerate(tqdm(images, "Generating", count, delay=1, leave=False)):
        write_image(image, out / f"{stem}-{index:05d}.png")
    print(f"Wrote {count} images to {out}" + ("." if seed is None else f", with seed {seed}."))


def write_captioned(
    images: Iterable[Tensor],
    texts: Sequence[str],
    count: int,
    out: Path,
    stem: str,
    overwrite: bool,
) -> None:
    """Write `count` images of each text, named by their number and the start of the text."""
    slugs = list(map(slug, texts))

    def name(index: int) -> str:
        return f"{stem}{index:05d}-{slugs[index // count]}.png"

    total = len(texts) * count
    numbers = ((path, path.name.removeprefix(stem).partition("-")[0]) for path in out.glob("*.png"))
    taken = (
        path
        for path, text in numbers
        if text.isdecimal() and int(text) < total and path.name == name(int(text))
    )
    refuse_existing(taken, overwrite)
    for index, image in enumerate(tqdm(images, "Generating", total, delay=1, leave=False)):
        write_image(image, out / name(index))
    print(f"Wrote {total} images to {out}.")


def convert_files(
    source: Path,
    out: Path,
    overwrite: bool,
    convert: Callable[[Path, Path], None],
    suffix: str = ".png",
    find: Callable[[Path], list[str]] = picture_names,
) -> None:
    """Call `convert(input, result)` for a file or a folder's files, keeping their names."""
    if not source.exists():
        raise FileNotFoundError(f"The input {source} does not exist.")
    root, names = (source.parent, [source.name]) if source.is_file() else (source, find(source))
    if root.resolve() in out.resolve().parents:  # Earlier results are no inputs.
        names = [name for name in names if out.resolve() not in (root.resolve() / name).parents]
    results = [Path(name).with_suffix(suffix) for name in names]
    uses = Counter(str(path).casefold() for path in results)
    jobs = {
        root / name: out / (path if uses[str(path).casefold()] == 1 else name + suffix)
        for name, path in zip(names, results)
    }
    if {file.resolve() for file in jobs} & {path.resolve() for path in jobs.values()}:
        raise InputError(f"Writing to {out} would replace inputs. Choose another --out.")
    refuse_existing(jobs.values(), overwrite)
    broken = []
    for file, path in tqdm(jobs.items(), "Generating", delay=1, leave=False):
        try:
            convert(file, path)
        except (UnreadableImageError, UnreadableAudioError) as error:
            broken.append(f"\n  {error}")
    kind = "recordings" if suffix == ".wav" else "images"
    print(f"Wrote {len(jobs) - len(broken)} {kind} to {out}.")
    if broken:
        raise InputError(f"{len(broken)} of the inputs could not be read:{''.join(broken)}")
