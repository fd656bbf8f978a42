"""Text files, and tables as spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from pl_gans.errors import InputError
from pl_gans.files import read_text
from pl_gans.media.reading import READABLE, UNREADABLE


class Cells(list[str]):
    """A row without the empty cells at its end. Its `width` counts those too."""

    def __init__(self, cells: list[str]) -> None:
        super().__init__(cell.strip() for cell in cells)
        self.width = len(self)
        while self and not self[-1]:
            self.pop()


Row = tuple[int, Cells]
FILE_COLUMN = re.compile("(?i)file|image|img|path|name|id|photo|pic")
_SUFFIXES = tuple(READABLE | UNREADABLE)
# Enough rows to get past any titles, and to see which separator the others use.
_SAMPLE_ROWS, _SAMPLE_LENGTH = 200, 100_000


def names_image(cell: str) -> bool:
    return cell.lower().endswith(_SUFFIXES)


def check_width(path: Path, row: Row, columns: int) -> None:
    """Refuse a row with more or fewer cells than the header, whose values would be misplaced."""
    number, cells = row
    if not len(cells) <= columns <= cells.width:
        count = len(cells) if len(cells) > columns else cells.width
        raise InputError(
            f"{path}, line {number} has {count} cells, but there are {columns} columns."
        )


def read_rows(
    path: Path, evidence: Callable[[list[str]], int], separators: str = ",;\t "
) -> Iterator[Row]:
    """The non-empty rows with their line numbers, without empty cells at their ends.

    The separator is the one under which the first rows give the most `evidence`.
    """
    lines = [line + "\n" for line in [*read_text(path).split("\n"), ""]]

    def support(separator: str) -> int:
        # Line by line, so that a stray quotation mark cannot hide the rows after it.
        filled = islice(filter(str.strip, lines), _SAMPLE_ROWS)
        rows = (Cells(_split(line[:_SAMPLE_LENGTH], separator)) for line in filled)
        return sum(evidence(cells) for cells in rows if cells.width > 1)

    return _rows(path, lines, max(separators, key=support))


def _split(line: str, separator: str) -> list[str]:
    text = " ".join(line.split()) if separator == " " else line.replace("\0", "")
    return next(csv.reader([text.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])


def _rows(path: Path, lines: list[str], separator: str) -> Iterator[Row]:
    spaced = (" ".join(line.split()) for line in lines)
    reader = csv.reader(
        spaced if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    number = 1
    try:
        for row in reader:
            cells, swallowed = Cells(row), lines[number : reader.line_num]
            if reader.line_num == len(lines) > number:
                raise csv.Error("a quotation mark is never closed")
            if any(
                names_image(cell.strip(' "\n'))
                for line in swallowed
                for cell in line.split(separator)
            ):
                raise csv.Error(f"a quotation mark swallows the rows up to line {reader.line_num}")
            if cells:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}.") from error
