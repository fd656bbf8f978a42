"""`pl-gans generate --text`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pl_gans.cli.using import choose_seed, picture_files, refuse_existing
from pl_gans.errors import InputError, require_at_least
from pl_gans.media.words import slug
from pl_gans.media.writing import write_image


def _write(
    out: Path, overwrite: bool, stem: str, texts: Sequence[str], make: Callable[[], Any]
) -> None:
    paths = [out / f"{stem}{index:05d}-{slug(text)}.png" for index, text in enumerate(texts)]
    refuse_existing([] if overwrite else paths)
    for image, path in zip(make(), paths, strict=True):
        write_image(image, path)
    print(f"Wrote {len(paths)} images to {out}.")


def draw(
    module: Any,
    out: Path,
    overwrite: bool,
    text: list[str],
    count: int = 1,
    seed: int | None = None,
) -> None:
    require_at_least(1, count=count)
    seed = choose_seed(seed)
    captions = [caption for caption in text for _ in range(count)]
    _write(out, overwrite, f"seed{seed}-", captions, lambda: module.draw(captions, seed))


def write(module: Any, out: Path, overwrite: bool, text: list[str], references: list[Path]) -> None:
    if len(references) > 1:
        raise InputError("--references takes one font file, or one folder of glyphs.")
    whole, source = " ".join(text), references[0]
    _write(out, overwrite, "", module.script.split(whole), lambda: module.write(whole, source))


def match(module: Any, out: Path, overwrite: bool, text: list[str], source: Path) -> None:
    files = picture_files(source)
    rows = module.match(files, text).tolist()
    print(json.dumps({str(file): dict(zip(text, row)) for file, row in zip(files, rows)}, indent=2))


# By the method that a family names as its `text_method`.
TEXT_COMMANDS: dict[str, Callable[..., None]] = {"draw": draw, "write": write, "match": match}
