"""Where a text file's table is: its delimiter, its header, and the lines above that."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from arrayfit.files import cells, header
from arrayfit.files.header import Rows, has_any, is_value
from arrayfit.files.options import Reading, folded

MOST_COLUMNS = 100_000
_SAMPLE_LINES, _SAMPLE_BYTES = 2000, 2**21
# An ID such as #12 or #A1, and a spreadsheet's #N/A, begin no comment.
_COMMENT = re.compile(r"""\s*(#+(?![\d#]|N/A|[A-Z]{1,3}\d+[,;\t])|%+|!+|//+|"#|$)\s*""")
_RULER = re.compile(r"[-=_:+][-=_:+ ]{5,}")


class Layout(NamedTuple):
    delimiter: str | None  # a space stands for any run of spaces and tabs, and None for Parquet
    start: int  # the byte at which the data begins
    names: list[str]
    sample: Rows  # the first rows of data


def find_layout(path: Path, reading: Reading, hints: Sequence[str]) -> Layout:
    """`hints` are names that the header is known to hold."""
    skipped, comments, lines = _first_lines(path, reading.skip or 0)
    known = set(map(folded, hints))
    delimiter = reading.delimiter or _delimiter(lines[:200], known, reading.decimal)
    rows, ends = _parse(lines, delimiter)
    width = _regularity(rows)[1]
    first = 0 if reading.skip is not None else _first_row(rows, width, known)
    filled = [i for i in range(first, len(rows)) if _filled(rows[i])]
    top, *below = (rows[i] for i in filled)

    has_header = reading.header
    if has_header is None:
        has_header = has_any(top, known) or header.is_header(top, below[:100], reading.marks)
    names = [""] * max(width, len(top))
    if has_header:
        names = _names(top, width, delimiter, lines[ends[filled[0]] - 1 :])
    if reading.header is not False and not has_any(top, known):
        texts = header.without_signs(comments, delimiter)
        found = header.commented_names(
            [_parse([t], delimiter)[0][0] for t in texts], len(top), known
        )
        if found and (known or reading.header or not has_header):
            names, has_header = found, False
    if any(_filled(row[len(names) :]) for row in below) and len(names) < width:
        raise ValueError(
            f"its header has {len(names)} cells, but its rows have {width}. Give the --delimiter "
            "if that is mistaken, or else --skip the header and pass --no-header."
        )

    is_ruled = has_header and bool(below) and bool(_RULER.fullmatch("".join(below[0])))
    count = has_header + is_ruled  # of the rows that are no data
    above = lines[: ends[filled[count - 1]] if count else [0, *ends][first]]
    start = skipped + len("".join([*comments, *above]).encode())
    names = [name.strip() or f"column{j}" for j, name in enumerate(names, 1)]
    return Layout(delimiter, start, names, [top, *below][count:])


def _first_lines(path: Path, skip: int) -> tuple[int, list[str], list[str]]:
    """The number of bytes that are skipped, the comments after them, and a sample of the rest."""
    with path.open(encoding="utf-8", newline="") as file:
        if not (mark := file.read(1) == "\ufeff"):
            file.seek(0)
        skipped, comments = 3 * mark + len("".join(islice(file, skip)).encode()), []
        while (line := file.readline()) and _COMMENT.match(line):
            comments.append(line)
        lines = [line, *file.readlines(_SAMPLE_BYTES)[:_SAMPLE_LINES]]
    if not "".join(lines).strip('"\t;|, \r\n'):
        raise ValueError("it is empty, but for comments." if comments else "it is empty.")
    if "\0" in line:
        raise UnicodeError
    if max(len(line.split()) - 1, *map(line.count, "\t;|,")) >= MOST_COLUMNS:
        raise ValueError(f"it has too many columns: a file may have {MOST_COLUMNS:,}.")
    return skipped, comments, lines


def _names(top: list[str], width: int, delimiter: str, lines: list[str]) -> list[str]:
    """`lines` begins with the header's own."""
    if delimiter == " " and len(top) > width:  # as in "Time (s)   Volt (V)"
        return re.split(r"\s\s+|\t", lines[0].strip())
    # R and pandas write no name above their row labels.
    has_labels = delimiter in " \t" and re.match(r'"|\s*[01]\s', "".join(lines[1:2]))
    return ["", *top] if len(top) == width - 1 and has_labels else top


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


def _delimiter(lines: list[str], known: set[str], decimal: str | None) -> str:
    """The one that gives regular rows. On a tie a comma loses, since it may be a decimal mark."""
    are_numbers = all(cells.marks_of(line.strip('"\r\n') or "0") for line in lines[1:])
    if (decimal == "," and are_numbers) or (known == {folded(lines[0])} and " " in lines[-1]):
        return "\t"  # one column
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
        count = len(_filled(rows[i])) + (is_whole and not rows[i][0])  # an index has no name
        is_title = not is_whole and i + 1 in full and not any(map(is_value, rows[i + 1]))
        if not is_title and (count > used / 2 or (is_whole and any(map(is_value, rows[i])))):
            return i
    return 0
