"""A row of totals must not be fitted as data."""

from typing import NamedTuple

import numpy as np

from arrayfit.files.kinds import TOTAL, Field

_MOST_MARKS = 100
_ROUNDING = 1e-2  # a total may be that of the unrounded values


class _Row(NamedTuple):
    position: int
    numbers: np.ndarray
    cell: str = ""


class Totals:
    """Watches the batches go by."""

    def __init__(self, fields: list[Field]) -> None:
        self._fields = fields
        self._numeric = [
            j for j, each in enumerate(fields) if each.kind == "number" and not each.aside
        ]
        self._sums, self._count = np.zeros(len(self._numeric)), 0  # of the rows with no mark
        self._rows = 0
        self._marked: list[_Row] = []
        self._ends: list[_Row] = []

    def watch(self, columns: list[np.ndarray]) -> None:
        """A row marked as a total that adds up the rows just above it is a subtotal."""
        numbers = [columns[j] for j in self._numeric]

        def row_at(row: int, cell: str = "") -> _Row:
            return _Row(self._rows + row, np.array([column[row] for column in numbers]), cell)

        plain = np.zeros(len(columns[0]), bool)
        for column in numbers:
            plain |= ~np.isnan(column)
            if plain.all():
                break
        for each, codes in zip(self._fields, columns, strict=True):
            marks = {code: text for text, code in each.levels.items() if TOTAL.fullmatch(text)}
            rows = np.flatnonzero(np.isin(codes, list(marks)) if marks else [])
            plain[rows] = False
            for start, row in zip([-1, *rows], rows[:_MOST_MARKS], strict=False):
                found = row_at(row, f"{marks[codes[row]]!r} in {each.name!r}")
                above = np.array([np.nansum(column[start + 1 : row]) for column in numbers])
                if row - start > 2 and _adds_up(found.numbers, above).any():
                    raise _refusal(found)
                self._marked.append(found)
        kept = slice(None) if plain.all() else plain
        sums = np.array([column[kept].sum() for column in numbers])
        for j in np.flatnonzero(np.isnan(sums)):
            sums[j] = np.nansum(numbers[j][kept])
        self._sums += sums
        self._count += int(plain.sum())
        if plain.any():
            first, last = int(plain.argmax()), len(plain) - 1 - int(plain[::-1].argmax())
            self._ends = [self._ends[0] if self._ends else row_at(first), row_at(last)]
        self._rows += len(plain)

    def check(self) -> None:
        """Marked rows, and the first and the last, against all the others."""
        for row in self._marked if self._count > 2 else ():
            is_mean = row.cell.lower().startswith(("'average", "'mean"))
            if _adds_up(row.numbers, self._sums / (self._count if is_mean else 1), _ROUNDING).any():
                raise _refusal(row)
        for row in self._ends if self._count > 3 else ():
            own = row.numbers
            sums = _adds_up(own, self._sums - np.nan_to_num(own))
            if sums.sum() > max(np.isfinite(own).sum() / 2, len(own) > 1):
                j = int(sums.argmax())
                cell = f"{own[j]:g} in {self._fields[self._numeric[j]].name!r}"
                raise _refusal(row._replace(cell=cell), " If it is data, move it between others.")


def _adds_up(own: np.ndarray, others: np.ndarray, tolerance: float = 1e-4) -> np.ndarray:
    return (own != 0) & np.isclose(own, others, tolerance, 0)


def _refusal(row: _Row, cure: str = "") -> ValueError:
    return ValueError(
        f"data row {row.position + 1}, with {row.cell}, sums up the other rows. Remove it.{cure}"
    )
