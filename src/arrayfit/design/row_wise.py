"""Whether a function treats each row alone, as it must to predict new rows."""

from collections.abc import Callable, Iterator

import numpy as np

_MOST_EXTREME_COLUMNS = 3


def is_row_wise(
    of_rows: Callable[[np.ndarray], np.ndarray], whole: np.ndarray, inputs: np.ndarray, rtol: float
) -> bool:
    """Whether every row keeps its value in other company.

    Args:
        of_rows: the function's values, (m, k), when it is given only the rows with these numbers.
        whole: its values for all rows together, (n, k).
        inputs: (n, q) numbers that order the rows, to choose company with other statistics.
        rtol: the rounding that is allowed, since a product of matrices depends on their sizes.
    """
    for rows in _companies(inputs) if len(whole) > 1 else ():
        apart, together = of_rows(rows), whole.take(rows, axis=0)
        if apart.shape != together.shape:
            return False
        if (apart == together).all():
            continue
        typical = np.median(np.abs(np.where(np.isfinite(whole), whole, 0.0)), axis=0)
        if not np.isclose(1.0 * apart, 1.0 * together, rtol, rtol * typical, equal_nan=True).all():
            return False
    return True


def _companies(inputs: np.ndarray) -> Iterator[np.ndarray]:
    """Each row in one of four parts, then the first, the last and the extreme rows on their own.

    Low and high rows are apart, which moves any mean or quantile. Neighbours are apart and in
    reverse, which shows a lag or a running sum.
    """
    n = len(inputs)
    is_high = np.zeros(n, bool)
    is_high[np.argpartition(inputs[:, 0], n // 2)[n // 2 :]] = True
    for half in (np.flatnonzero(is_high), np.flatnonzero(~is_high)):
        yield from (part for part in (half[::-2], half[-2::-2]) if len(part) > 1)
    first = inputs[:, :_MOST_EXTREME_COLUMNS]
    lone = range(n) if n < 8 else {0, n - 1, *first.argmin(axis=0), *first.argmax(axis=0)}
    # Twice, since one row would lose its axis in a function that squeezes.
    yield from (np.array([row, row]) for row in lone)
