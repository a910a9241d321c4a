"""Whether a table's first row names its columns, or a comment above it does."""

import re

import numpy as np

from arrayfit.files import cells
from arrayfit.files.dates import DATE
from arrayfit.files.options import folded

Rows = list[list[str]]

_YEAR = r"(18|19|20|21)\d\d$"


def is_value(text: str) -> bool:
    return bool(cells.marks_of(text) or re.match(DATE, text.strip()))


def has_any(row: list[str], known: set[str]) -> bool:
    return not known.isdisjoint(map(folded, row))


def is_header(top: list[str], below: Rows, marks: set[str]) -> bool:
    """Names are of another sort than the cells below them: words above numbers, or years."""
    values = {j: cell.strip() for j, cell in enumerate(top) if is_value(cell)}

    def under(j: int) -> list[str]:
        return [row[j].strip() for row in below if len(row) > j and row[j].strip() not in marks]

    def stand_out(pattern: str) -> bool:
        alike = [bool(re.match(pattern, cell)) for j in list(values)[:50] for cell in under(j)]
        is_rare = 2 * sum(alike) < len(alike)
        return is_rare and all(re.match(pattern, cell) for cell in values.values())

    words = (j for j, cell in enumerate(top) if j not in values and cell.strip() not in marks)
    if not values or any(2 * sum(map(is_value, under(j))) > len(under(j)) for j in words):
        return True
    if not top[0].strip() and under(0)[:2] in (["0", "1"], ["1", "2"]):  # above row numbers
        return True
    are_times = stand_out(_YEAR) or stand_out(DATE)
    if are_times and len(set(values.values())) == len(values) > 1:
        return True
    # Doses, wavelengths, or pandas' 0, 1, 2 rise along the row, and data below them seldom does.
    whole = [row for row in (top, *below) if len(row) >= len(top)]
    grid = np.array([[_plain_number(row[j]) for j in values] for row in whole])
    rise, own, others = np.all(np.diff(grid) > 0, axis=1), grid[0], grid[1:]
    is_apart = len(others) > 2 and np.mean(np.all(others > own, 0) | np.all(others < own, 0)) > 0.5
    is_odd = stand_out(r"\d+$") or (rise.mean() < 0.5 and (is_apart or len(values) > 7))
    are_years = all(re.match(_YEAR, cell) for cell in values.values()) and 0 not in values
    if are_times or (rise[0] and (are_years or is_odd) and (len(values) > 2 or top == ["0", "1"])):
        raise ValueError("its first row may be names or data. Pass --header or --no-header.")
    return False


def _plain_number(text: str) -> float:
    return float(text) if re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", text) else np.nan


def without_signs(comments: list[str], delimiter: str) -> list[str]:
    """A lone line that begins "% yield," or "# of rooms," keeps the sign, as part of a name."""
    signs = [line.lstrip()[0] for line in comments if line.strip()]
    sign = "#+|%+|!+|//+" if delimiter == " " or len(set(signs)) < len(signs) else "#+"
    bare = (re.sub(rf"^\s*({sign})(?! of |[,;|])\s*", "", line) for line in comments)
    return [line for line in bare if re.search(r"\w", line)]


def commented_names(comments: Rows, width: int, known: set[str]) -> list[str] | None:
    """As `np.savetxt` writes them: in the last comment, unless another has a known name."""
    rows = [row for row in comments if not known or (has_any(row, known) and len(row) == width)]
    fits = rows and len(rows[-1]) == width and not all(map(is_value, rows[-1]))
    return rows[-1] if fits else None
