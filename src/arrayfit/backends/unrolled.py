"""Linear algebra on matrices so small that a LAPACK call for each would be all overhead.

The two matrix axes are moved to the front, so that every operation runs along the batch.
"""

from typing import Any

from arrayfit.backends.trees import Array


def cholesky(xp: Any, gram: Array) -> Array:
    """The upper factor. It holds a NaN if the matrix is not positive definite."""
    gram = _batch_last(xp, gram)
    rows: list[Array] = []
    for j in range(len(gram)):
        row = gram[j, j:]
        for above in rows:
            row = row - above[j] * above[j:]
        rows.append(xp.concat([xp.zeros_like(gram[j, :j]), row / xp.sqrt(row[0])]))
    return _batch_first(xp, xp.stack(rows))


def solve_triangular(xp: Any, upper: Array, rhs: Array) -> Array:
    """Back substitution."""
    upper, rhs = _batch_last(xp, upper), _batch_last(xp, rhs)
    solved: dict[int, Array] = {}
    for j in reversed(range(len(upper))):
        row = rhs[j]
        for i, known in solved.items():
            row = row - upper[j, i] * known
        solved[j] = row / upper[j, j]
    return _batch_first(xp, xp.stack(list(solved.values())[::-1]))


def _batch_last(xp: Any, matrices: Array) -> Array:
    """A copy, so that NumPy's memory has that order too."""
    return xp.moveaxis(matrices, (-2, -1), (0, 1)).copy()


def _batch_first(xp: Any, matrices: Array) -> Array:
    return xp.moveaxis(matrices, (0, 1), (-2, -1)).copy()
