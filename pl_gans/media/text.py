"""Text files, and tables as spreadsheets save them."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pl_gans.errors import InputError
from pl_gans.files import read_text
from pl_gans.media.reading import READABLE, UNREADABLE

Row = tuple[int, list[str]]
_SUFFIXES = tuple(READABLE | UNREADABLE)
# Enough rows to get past any titles, and to see which separator the others use.
_SAMPLE_ROWS = 200


def names_image(cell: str) -> bool:
    return cell.lower().endswith(_SUFFIXES)


def read_rows(
    path: Path, evidence: Callable[[list[str]], int], separators: str = ",;\t "
) -> Iterator[Row]:
    """The non-empty rows with their line numbers, without empty cells at their ends.

    The separator is the one under which the first rows give the most `evidence`.
    """
    lines = [line + "\n" for line in [*read_text(path).split("\n"), ""]]

    def support(separator: str) -> int:
        total = 0
        with suppress(InputError):
            for _, cells in islice(_rows(path, lines, separator), _SAMPLE_ROWS):
                total += evidence(cells) if len(cells) > 1 else 0
        return total

    return _rows(path, lines, max(separators, key=support))


def _rows(path: Path, lines: list[str], separator: str) -> Iterator[Row]:
    spaced = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(
        spaced if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if reader.line_num == len(lines) > number:
                raise csv.Error("a quotation mark is never closed")
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}.") from error
