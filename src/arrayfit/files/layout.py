"""Where a CSV file's table is: its delimiter, its header, and the lines above that."""

import csv
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from arrayfit.files import cells
from arrayfit.files.options import Reading, folded

_SAMPLE_LINES = 2000
_SAMPLE_BYTES = 2**21
_MOST_TITLE_ROWS = 50


class Layout(NamedTuple):
    delimiter: str
    skipped: int  # rows before the data, the header among them
    names: list[str]
    sample: list[list[str]]  # the first rows of data


def find_layout(path: Path, reading: Reading, hints: list[str]) -> Layout:
    """`hints` are names that the header is known to hold."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file.readlines(_SAMPLE_BYTES), _SAMPLE_LINES))
    if not any(map(str.strip, lines)):
        raise ValueError("it is empty.")
    if "\0" in lines[0]:
        raise UnicodeError
    # On a tie a comma loses, since it may be a decimal mark.
    delimiter = max("\t;|,", key=lambda each: _regularity(_parse(lines[:200], each))[0])
    if reading.decimal == "," and set(map(folded, hints)) == {folded(lines[0])}:
        delimiter = "\t"  # one column
    rows, header = _parse(lines, delimiter), reading.header
    width = _regularity(rows)[1]
    first = _first_row(rows[:_MOST_TITLE_ROWS], width, set(map(folded, hints)))
    top, below = rows[first], [row for row in rows[first + 1 :] if any(map(str.strip, row))]
    if header is None:
        header = _is_header(top, below[:100], hints)
    if (
        header
        and len(top) < width
        and all(not any(map(str.strip, row[len(top) :])) for row in below)
    ):
        width = len(top)  # each row ends in a delimiter
    elif header and len(top) < width:
        raise ValueError(
            f"its header has {len(top)} cells, but its rows have {width}. Name every column, and "
            "quote numbers that have a comma."
        )
    names = _unique(top if header else [""] * max(width, len(top)))
    return Layout(delimiter, first + header, names, below if header else [top, *below])


def _parse(lines: list[str], delimiter: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _regularity(rows: list[list[str]]) -> tuple[float, int]:
    """The share of rows with the usual number of cells, or less for one cell; and that number."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return count / max(widths.total(), 1) if width > 1 else 0.3, width


def _first_row(rows: list[list[str]], width: int, hints: set[str]) -> int:
    """The header, or the first data. A title fills few cells, and none with a number."""
    full = [i for i, row in enumerate(rows) if any(map(str.strip, row)) and len(row) >= width - 1]
    for i in full:
        if hints and hints <= set(map(folded, rows[i])) and (len(rows[i]) > 1 or width == 1):
            return i
    used = max((sum(map(bool, map(str.strip, row))) for row in rows), default=0)
    for i in full:
        filled = [cell for cell in rows[i] if cell.strip()]
        if len(filled) > used / 2 or (len(rows[i]) == width and any(map(cells.is_number, filled))):
            return i
    return full[0] if full else 0


def _is_header(top: list[str], below: list[list[str]], hints: list[str]) -> bool:
    def is_value(text: str) -> bool:
        return cells.is_number(text) or cells.is_date(text)

    if not any(map(is_value, top)) or any(hint in top and not is_value(hint) for hint in hints):
        return True
    return any(
        not is_value(cell)
        and not cells.is_missing(cell)
        and any(is_value(row[j]) for row in below if len(row) > j)
        for j, cell in enumerate(top)
    )


def _unique(header: list[str]) -> list[str]:
    """A column without a name is `column` and its position."""
    return [name.strip() or f"column{j}" for j, name in enumerate(header, 1)]
