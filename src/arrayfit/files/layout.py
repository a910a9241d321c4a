"""Where a text file's table is: its delimiter, its header, and the lines above that."""

import csv
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from arrayfit.files import cells
from arrayfit.files.dates import DATE
from arrayfit.files.options import Reading, folded

MOST_COLUMNS = 100_000
_SAMPLE_LINES, _SAMPLE_BYTES = 2000, 2**21
_COMMENT = re.compile(r"""\s*(#+(?![\d#]|N/A|[A-Z]{1,3}\d+[,;\t])|%+|!+|//+|"#|$)\s*""")

Rows = list[list[str]]


class Layout(NamedTuple):
    delimiter: str | None  # a space stands for any run of spaces and tabs, and None for Parquet
    start: int  # the byte at which the data begins
    names: list[str]
    sample: Rows  # the first rows of data


def is_value(text: str) -> bool:
    return bool(cells.marks_of(text) or re.match(DATE, text.strip()))


def find_layout(path: Path, reading: Reading, hints: Sequence[str]) -> Layout:
    """`hints` are names that the header is known to hold."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        mark = 3 * file.buffer.peek(3).startswith(BOM_UTF8)  # type: ignore[attr-defined]
        above, comments = list(islice(file, reading.skip or 0)), []
        while (line := file.readline()) and _COMMENT.match(line):
            comments.append(line)
        lines = [line, *file.readlines(_SAMPLE_BYTES)[:_SAMPLE_LINES]]
    if not "".join(lines).strip('"\t;|, \r\n'):
        raise ValueError("it is empty, but for comments." if comments else "it is empty.")
    if "\0" in line:
        raise UnicodeError
    if max(len(line.split()) - 1, *map(line.count, "\t;|,")) >= MOST_COLUMNS:
        raise ValueError(f"it has too many columns: a file may have {MOST_COLUMNS:,}.")
    known = set(map(folded, hints))
    is_one_column = known == {folded(line)} and " " in lines[-1]
    is_one_column |= reading.decimal == "," and all(
        cells.marks_of(each.strip('"\r\n') or "0") for each in lines[1:]
    )
    delimiter = reading.delimiter or ("\t" if is_one_column else _delimiter(lines[:200]))
    rows, ends = _parse(lines, delimiter)
    width = _regularity(rows)[1]
    first = 0 if reading.skip is not None else _first_row(rows, width, known)
    top, *below = (row for row in rows[first:] if _filled(row))
    has_header = (
        _is_header(top, below[:100], known, reading.marks)
        if reading.header is None
        else reading.header
    )
    names = top if has_header else [""] * max(width, len(top))
    if has_header and delimiter == " " and len(top) > width:  # as in "Time (s)   Volt (V)"
        names = re.split(r"\s\s+|\t", lines[ends[first] - 1].strip())
    if reading.header is not False and not known & set(map(folded, top)):
        commented = _commented_header(comments, delimiter, len(top), known)
        if commented and (any(map(is_value, top)) or known & set(map(folded, commented))):
            is_named = has_header and reading.header is None and not known
            names, has_header = (names, True) if is_named else (commented, False)
    if (
        len(names) == width - 1
        and delimiter in " \t"
        and re.match(r'"|\s*[01]\s', "".join(lines[ends[first] :][:1]))
    ):
        names = ["", *names]  # R and pandas write no name above their row labels
    if len(names) < width and any(_filled(row[len(names) :]) for row in below):
        raise ValueError(
            f"its header has {len(names)} cells, but its rows have {width}. Give the --delimiter "
            "if that is mistaken, or else --skip the header and pass --no-header."
        )
    names = [name.strip() or f"column{j}" for j, name in enumerate(names, 1)]
    first = rows.index(top, first) + has_header
    is_ruler = has_header and re.fullmatch(
        r"[-=_:+][-=_:+ ]{5,}", "".join(below[0] if below else "")
    )
    first, below = (rows.index(below[0], first) + 1, below[1:]) if is_ruler else (first, below)
    above += [*comments, *lines[: [0, *ends][first]]]
    start = mark + len("".join(above).encode())
    return Layout(delimiter, start, names, below if has_header else [top, *below])


def _parse(lines: list[str], delimiter: str) -> tuple[Rows, list[int]]:
    """The rows, and how many lines have been read after each: a quoted cell may hold several."""
    texts = [" ".join(line.split()) for line in lines] if delimiter == " " else lines
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=delimiter != " ")
    found = [(row, reader.line_num) for row in reader]
    return [row for row, _ in found], [end for _, end in found]


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _regularity(rows: Rows) -> tuple[float, int]:
    """The share of rows with the usual number of cells, or less for one cell; and that number."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return count / max(widths.total(), 1) if width > 1 else 0.3, width


def _delimiter(lines: list[str]) -> str:
    """The one that gives regular rows. On a tie a comma loses, since it may be a decimal mark."""
    shapes = dict.fromkeys("\t;|, ", (0.3, 1))
    for each in shapes:
        with suppress(csv.Error):  # a long line is too much for one cell
            shapes[each] = _regularity(_parse(lines, each)[0])
    best = max("\t;|,", key=lambda each: shapes[each][0])
    last = [line for line in lines if line.strip()][-20:]
    words = [word for line in last for word in line.split()[:100]]
    # Under one name, "2024-01-01 12:00" and "town 1" are one column.
    is_one = len(lines[0].split()) == 1 and not all(map(cells.marks_of, words[1:]))
    is_one &= any(map(is_value, "".join(lines[1:2]).split()))
    if shapes[" "][1] == 1 or is_one or all(map(is_value, last)) or not any(map(is_value, words)):
        return best
    in_numbers = best == "," and all(is_value(w) for w in (*words, *lines[0].split()) if "," in w)
    is_aligned = shapes[best][1] == 1 or in_numbers or shapes[" "][0] > shapes[best][0] + 0.2
    return " " if is_aligned else best


def _first_row(rows: Rows, width: int, known: set[str]) -> int:
    """The header, or the first data. A title fills few cells, and none with a number."""
    full = [i for i, row in enumerate(rows) if len(row) >= width - 1 and _filled(row)]
    for i in full[:100] if known else ():
        if known <= set(map(folded, rows[i])) and (len(rows[i]) > 1 or width == 1):
            return i
    used = np.median([len(_filled(rows[i])) for i in full[:100]])
    for i in full:
        is_whole = len(rows[i]) == width
        filled = _filled(rows[i]) + ["index"] * (is_whole and not rows[i][0])
        is_title = not is_whole and i + 1 in full and not any(map(is_value, rows[i + 1]))
        if not is_title and (len(filled) > used / 2 or (is_whole and any(map(is_value, filled)))):
            return i
    return 0


def _is_header(top: list[str], below: Rows, known: set[str], marks: set[str]) -> bool:
    values = {j: cell.strip() for j, cell in enumerate(top) if is_value(cell)}
    if not values or known & set(map(folded, top)):
        return True

    def under(j: int) -> list[str]:
        return [row[j].strip() for row in below if len(row) > j and row[j].strip() not in marks]

    words = (j for j, cell in enumerate(top) if j not in values and cell.strip() not in marks)
    if any(2 * sum(map(is_value, under(j))) > len(under(j)) for j in words):
        return True

    def stand_out(pattern: str) -> bool:
        alike = [bool(re.match(pattern, cell)) for j in list(values)[:50] for cell in under(j)]
        return all(re.match(pattern, cell) for cell in values.values()) and 2 * sum(alike) < len(
            alike
        )

    if not top[0].strip() and under(0)[:2] in (["0", "1"], ["1", "2"]):  # above row numbers
        return True
    year = r"(18|19|20|21)\d\d$"
    are_times = stand_out(year) or stand_out(DATE)
    if are_times and len(set(values.values())) == len(values) > 1:
        return True
    # Doses, wavelengths, or pandas' 0, 1, 2 rise along the row, and data below them seldom does.
    grid = np.array(
        [[_float(row[j]) for j in values] for row in (top, *below) if len(row) >= len(top)]
    )
    rise, (own, others) = np.all(np.diff(grid) > 0, axis=1), np.split(grid, [1])
    is_apart = len(others) > 2 and np.mean(np.all(others > own, 0) | np.all(others < own, 0)) > 0.5
    is_odd = stand_out(r"\d+$") or (rise.mean() < 0.5 and (is_apart or len(values) > 7))
    are_years = all(re.match(year, cell) for cell in values.values()) and 0 not in values
    if are_times or (rise[0] and (are_years or is_odd) and (len(values) > 2 or top == ["0", "1"])):
        raise ValueError("its first row may be names or data. Pass --header or --no-header.")
    return False


def _float(text: str) -> float:
    return float(text) if re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", text) else np.nan


def _commented_header(
    comments: list[str], delimiter: str, width: int, known: set[str]
) -> list[str]:
    """The names in a comment, as `np.savetxt` writes them: the last, unless another is known."""
    is_block = delimiter == " " or len({line[0] for line in comments if line.strip()}) < len(
        comments
    )
    sign = "#+|%+|!+|//+" if is_block else "#+"  # a name such as "% yield" keeps its sign
    bare = [re.sub(rf"^\s*({sign})(?! of |[,;|])\s*", "", line) for line in comments[::-1]]
    rows = [_parse([line], delimiter)[0][0] for line in bare if re.search(r"\w", line)]
    if known:
        rows = [row for row in rows if known & set(map(folded, row)) and len(row) == width]
    return rows[0] if rows and len(rows[0]) == width and not all(map(is_value, rows[0])) else []
