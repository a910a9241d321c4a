"""A row of totals must not be fitted as data."""

import numpy as np

from arrayfit.files.kinds import TOTAL, Field


class Totals:
    """Watches the batches go by."""

    def __init__(self, fields: list[Field]) -> None:
        self._fields = fields
        self._numeric = [
            j for j, each in enumerate(fields) if each.kind == "number" and not each.aside
        ]
        self._sums, self._rows = np.zeros(len(self._numeric)), 0
        self._ends: list[tuple[int, list[np.ndarray]]] = []

    def watch(self, columns: list[np.ndarray], blank: np.ndarray) -> None:
        """A labelled row that adds up the rows just above it is a subtotal."""
        numbers = [columns[j] for j in self._numeric]
        for each, codes in zip(self._fields, columns, strict=True):
            marks = [code for text, code in each.levels.items() if TOTAL.fullmatch(text)]
            rows = np.flatnonzero(np.isin(codes, marks) if marks else [])
            for start, row in zip([-1, *rows], rows[:100], strict=False):
                above = np.array([np.nansum(column[start + 1 : row]) for column in numbers])
                if row - start > 2 and _adds_up(np.array([c[row] for c in numbers]), above).any():
                    raise _refusal(
                        self._rows + row, f"{list(each.levels)[codes[row]]!r} in {each.name!r}"
                    )
        sums = np.array([column.sum() for column in numbers])
        for j in np.flatnonzero(np.isnan(sums)):
            sums[j] = np.nansum(numbers[j])
        self._sums += sums
        if not blank.all():
            ends = int(blank.argmin()), len(blank) - 1 - int(blank[::-1].argmin())
            first, last = ((self._rows + row, [column[row] for column in columns]) for row in ends)
            self._ends = [self._ends[0] if self._ends else first, last]
        self._rows += len(blank)

    def check_ends(self) -> None:
        """The first and the last row, against all the others."""
        for row, cells in self._ends if self._rows > 3 else ():
            own = np.array([cells[j] for j in self._numeric], float)
            others = self._sums - np.nan_to_num(own)
            sums, means = _adds_up(own, others), _adds_up(own, others / (self._rows - 1), 1e-2)
            for each, cell in zip(self._fields, cells, strict=True):
                label = list(each.levels)[cell] if each.kind == "text" and cell >= 0 else ""
                if TOTAL.fullmatch(label) and (sums | means).any():
                    raise _refusal(row, f"{label!r} in {each.name!r}")
            if sums.sum() > max(np.isfinite(own).sum() / 2, len(own) > 1):
                j = int(sums.argmax())
                raise _refusal(row, f"{own[j]:g} in {self._fields[self._numeric[j]].name!r}")


def _adds_up(own: np.ndarray, others: np.ndarray, tolerance: float = 1e-4) -> np.ndarray:
    return (own != 0) & np.isclose(own, others, tolerance, 0)


def _refusal(row: int, cell: str) -> ValueError:
    return ValueError(f"data row {row + 1}, with {cell}, sums up the other rows. Remove it.")
