"""Reads tables of captions, and the boxes of the CUB birds."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from pl_gans.errors import InputError
from pl_gans.files import read_json, read_text
from pl_gans.media.reading import Box
from pl_gans.media.text import FILE_COLUMN, check_width, names_image, read_rows

_USUAL_COLUMNS = ("caption", "captions", "text", "prompt", "description", "comment")
_FLICKR_LINE = re.compile(r"(\S.*?)#\d+\t(.*)")


def read_captions(
    path: Path, column: str | None, is_picture: Callable[[str], bool]
) -> Iterator[tuple[str, str]]:
    """(file, caption) for each caption of a table or a list. Empty ones are included."""
    if path.suffix.lower() == ".json":
        return _from_coco(path)
    if ".token" in path.name.lower():
        return _from_flickr(path)
    if path.suffix.lower() == ".jsonl":
        return _from_json_lines(path, column)
    return _from_table(path, column, is_picture)


def _caption_column(path: Path, names: list[str], column: str | None) -> int:
    folded = [name.casefold() for name in names]
    usual = [index for index, name in enumerate(folded) if name in _USUAL_COLUMNS]
    found = [index for index, name in enumerate(names) if name == column] if column else usual
    found = found or ([] if column else [index for index, name in enumerate(names) if name])
    if len(found) != 1:
        raise InputError(
            f"Choose the captions of {path} with caption_column, from: "
            f"{', '.join(filter(None, names)) or 'a row of names, which it lacks'}."
        )
    return found[0]


def _from_coco(path: Path) -> Iterator[tuple[str, str]]:
    content = read_json(path)
    try:
        files = {item["id"]: item["file_name"] for item in content["images"]}
        pairs = [(files[item["image_id"]], item["caption"]) for item in content["annotations"]]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path} is JSON, but not in COCO's form, with 'images' and 'annotations' that have an "
            f"'image_id' and a 'caption' ({error!r}). Other captions go in a CSV or .jsonl file."
        ) from error
    for file, caption in pairs:
        if not (isinstance(file, str) and isinstance(caption, str)):
            raise InputError(f"In {path}, the name or a caption of {file!r} is not text.")
        yield file, caption


def _from_flickr(path: Path) -> Iterator[tuple[str, str]]:
    """Quotation marks mean nothing in these lists."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := _FLICKR_LINE.fullmatch(line):
            yield match[1], match[2]
        elif line.strip():
            raise InputError(
                f"{path}, line {number}: not a file, '#', a number, a tab and a caption."
            )


def _from_json_lines(path: Path, column: str | None) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = dict(json.loads(line))
            file = str(record.pop("file_name"))
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{path}, line {number}: not a JSON object with a 'file_name'."
            ) from error
        if record and not column:
            column = list(record)[_caption_column(path, list(record), None)]
        value = record.get(column) or ""
        for caption in value if isinstance(value, list) else [value]:
            if not isinstance(caption, str):
                raise InputError(f"{path}, line {number}: {column} is not text.")
            yield file, caption


def _from_table(
    path: Path, column: str | None, is_picture: Callable[[str], bool]
) -> Iterator[tuple[str, str]]:
    def is_file(cell: str) -> bool:
        return names_image(cell) or is_picture(cell)

    rows = read_rows(path, lambda cells: any(map(is_file, cells)), "\t;,|")
    header: list[str] = []
    for first in rows:
        cells = first[1]
        titles = any(cell.casefold() in _USUAL_COLUMNS for cell in cells)
        places = [index for index, cell in enumerate(cells) if is_file(cell)]
        if places and (not titles or any(map(names_image, cells))):
            break
        header = cells
    else:
        raise InputError(f"No row of {path} names an image.")

    def evidence(index: int) -> tuple[bool, ...]:
        """A row number can pass for a file's stem, and an address for its name."""
        title, cell = "".join(header[index : index + 1]), cells[index]
        return names_image(cell), bool(FILE_COLUMN.search(title)), is_picture(cell), bool(title)

    place = max(places, key=evidence)
    if not (named := len(header) > 1):  # No names, or only a title.
        header = ["", "caption"][:: -1 if place else 1] if len(cells) < 3 else []
    names = [name if index != place else "" for index, name in enumerate(header)]
    chosen = _caption_column(path, names, column)
    for number, cells in chain([first], rows):
        if cells == header:  # Tables that were joined repeat their names.
            continue
        if named or len(header) > chosen + 1:
            check_width(path, (number, cells), len(header))
        cells += [""] * (len(header) - len(cells))
        if not cells[place]:
            raise InputError(f"{path}, line {number} names no file.")
        # In a plain list of files and captions, all after the first separator is the caption.
        yield cells[place], " ".join([cells[chosen], *cells[len(header) :]])


def read_boxes(folder: Path) -> dict[str, Box]:
    """By path below `images/`: a square, 1.5 times the longer side of each bird's box."""
    try:
        names, boxes = (
            dict(
                line.split(maxsplit=1)
                for line in read_text(folder / name).split("\n")
                if line.strip()
            )
            for name in ("images.txt", "bounding_boxes.txt")
        )
        squares = {}
        for key, name in names.items():
            left, top, width, height = (int(float(value)) for value in boxes[key].split())
            x, y, reach = left + width // 2, top + height // 2, int(0.75 * max(width, height))
            squares[name.strip()] = x - reach, y - reach, x + reach, y + reach
    except (ValueError, KeyError) as error:
        raise InputError(
            f"In {folder}, images.txt must have lines of 'id path', and bounding_boxes.txt a line "
            f"of 'id x y width height' for each ({error})."
        ) from error
    return squares
