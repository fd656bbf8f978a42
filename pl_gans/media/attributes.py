"""Reads a table of yes-or-no attributes: CelebA's list, or a CSV file from a spreadsheet."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pl_gans.errors import InputError
from pl_gans.media.text import FILE_COLUMN, Row, check_width, names_image, read_rows

CELEBA_ATTRIBUTES = ("Black_Hair", "Blond_Hair", "Brown_Hair", "Male", "Young")
_FLAGS = {
    sign + digit + decimals: sign != "-" and digit == "1"
    for sign, digit in (("", "1"), ("+", "1"), ("-", "1"), ("", "0"))
    for decimals in ("", ".0", ",0", ".00", ",00")
} | {"true": True, "false": False, "yes": True, "no": False, "\N{MINUS SIGN}1": False}


class Attributes(NamedTuple):
    """`values[i, j]` says whether the attribute `names[j]` holds for `files[i]`."""

    names: list[str]
    files: list[str]
    values: np.ndarray


def read_attributes(path: Path, chosen: Sequence[str] | None = None) -> Attributes:
    """The `chosen` columns: by default CelebA's usual five if it has them, and otherwise all.

    Cells are separated by commas, semicolons, tabs or spaces, and hold 1 and -1, 1 and 0, or true
    and false. The names stand in the last row before the first file; earlier rows are ignored.
    """
    rows = read_rows(path, lambda cells: sum(cell.lower() in _FLAGS for cell in cells))
    line, header, first = _header(path, rows)
    place = next((index for index, cell in enumerate(first[1]) if names_image(cell)), None)
    if place is None:
        place = next((index for index, name in enumerate(header) if name), 0)
        place = 0 if first[1][place].lower() in _FLAGS else place
    columns = _columns(f"{path}, line {line}", header, place, chosen)
    found: dict[str, bytes] = {}
    for number, cells in chain([first], rows):
        if cells == header:  # Tables that were joined repeat their names.
            continue
        check_width(path, (number, cells), len(header))
        flags = _flags(f"{path}, line {number}", header, cells, [place, *columns])
        if found.setdefault(cells[place], flags) != flags:
            raise InputError(f"{path}, line {number}: {cells[place]} has other values above.")
    values = np.frombuffer(b"".join(found.values()), bool).reshape(len(found), -1)
    return Attributes([header[index] for index in columns], list(found), values)


def _header(path: Path, rows: Iterator[Row]) -> tuple[int, list[str], Row]:
    """The line of the names; those, aligned with the cells; and the first row of values."""
    header: list[str] = []
    line, counted = 0, False
    for number, cells in rows:
        flags = sum(cell.lower() in _FLAGS for cell in cells)
        if flags and len(cells) > 1 and (any(map(names_image, cells)) or 2 * flags >= len(cells)):
            if not header:
                raise InputError(f"{path} needs a row of attribute names above line {number}.")
            # CelebA's list begins with a count, and has no name for its column of files.
            unnamed = len(cells) == len(header) + 1 and cells[-1].lower() in _FLAGS
            unnamed |= counted and names_image(cells[0]) and not FILE_COLUMN.search(header[0])
            return line, ["", *header] if unnamed else header, (number, cells)
        if any(map(names_image, cells)) and header and len(cells) >= len(header) > 1:
            break
        counted = len(header) == 1 and header[0].isdecimal()
        line, header = number, cells
    raise InputError(
        f"{path} is not a table of attributes. It needs a row of names, and then rows of a file "
        "name followed by 1 and -1, or 1 and 0."
    )


def _columns(path: str, header: list[str], place: int, chosen: Sequence[str] | None) -> list[int]:
    names = [name if index != place else "" for index, name in enumerate(header)]
    if chosen is None and set(CELEBA_ATTRIBUTES) <= set(names):
        chosen = CELEBA_ATTRIBUTES
    chosen = [*filter(None, names)] if chosen is None else chosen
    for name in chosen:
        if not name or names.count(name) != 1 or list(chosen).count(name) != 1:
            raise InputError(
                f"The attribute {name!r} must be chosen once, and be exactly one of the columns of "
                f"{path}: {', '.join(filter(None, names))}."
            )
    if not chosen:
        raise InputError(f"No attribute of {path} is named or chosen.")
    return [names.index(name) for name in chosen]


def _flags(where: str, header: list[str], cells: list[str], places: list[int]) -> bytes:
    """The values at `places[1:]`. The file's name is at `places[0]`."""
    cells += [""] * (len(header) - len(cells))
    if not cells[places[0]]:
        raise InputError(f"{where} names no file.")
    for index in places[1:]:
        if cells[index].lower() not in _FLAGS:
            raise InputError(
                f"{where}: {header[index]} is {cells[index]!r}, not 1, 0 or -1. If that column is "
                "no attribute, choose the others with `attributes`."
            )
    return bytes(_FLAGS[cells[index].lower()] for index in places[1:])
