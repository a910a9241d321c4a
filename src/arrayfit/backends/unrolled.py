"""Linear algebra on matrices so small that a LAPACK call for each would be all overhead.

The two matrix axes come first here, so every operation runs along the batch.
"""

from typing import Any

from arrayfit.backends.trees import Array


def cholesky(xp: Any, gram: Array) -> Array:
    """The upper factor. It holds a NaN if the matrix is not positive definite."""
    rows: list[Array] = []
    for j in range(len(gram)):
        row = gram[j, j:]
        for above in rows:
            row = row - above[j] * above[j:]
        rows.append(xp.concat([xp.zeros_like(gram[j, :j]), row / xp.sqrt(row[0])]))
    return xp.stack(rows)


def solve_triangular(xp: Any, upper: Array, rhs: Array) -> Array:
    solved: dict[int, Array] = {}
    for j in reversed(range(len(upper))):
        row = rhs[j]
        for i, known in solved.items():
            row = row - upper[j, i] * known
        solved[j] = row / upper[j, j]
    return xp.stack(list(solved.values())[::-1])
