"""Small operations on batches of matrices."""

from operator import add
from typing import Any

from arrayfit.backends import NUMPY, Array, backend_of, tree_map

_SAFE = (1e-14, 1e18), (1e-140, 1e150)


def column_squares(xp: Any, matrix: Array) -> Array:
    """The sum of squares of each column, as a row."""
    return xp.vecdot(matrix.mT, matrix.mT)[..., None, :]


def column_norms(xp: Any, matrix: Array) -> Array:
    return xp.sqrt(column_squares(xp, matrix))


def frobenius(xp: Any, matrix: Array) -> Array:
    return xp.sqrt(xp.sum(xp.vecdot(matrix, matrix)[..., None], axis=-2, keepdims=True))


def diagonal(xp: Any, matrix: Array) -> Array:
    """The diagonal, as a row."""
    return xp.linalg.diagonal(matrix)[..., None, :]


def everywhere(xp: Any, flags: Array) -> Array:
    """One flag for each member: whether all of its entries hold."""
    return xp.all(flags, axis=(-2, -1), keepdims=True)


def nonzero(xp: Any, divisor: Array) -> Array:
    """The divisor with ones for its zeros, for quotients whose numerator is zero too."""
    return xp.where(divisor == 0, 1.0, divisor)


def power_of_two(xp: Any, exponent: Array) -> Array:
    """Exactly, so that scaling by it rounds nothing. CUDA's `pow` can be off in the last place."""
    power = 2.0**exponent
    rounded = (64 * power + power) - 64 * power  # to a grid that is coarser than that error
    return xp.where(xp.isfinite(rounded), rounded, power)


def safe_column_norms(xp: Any, matrix: Array) -> Array:
    """As `column_norms`, where the squares might overflow or underflow."""
    if backend_of(matrix) is NUMPY:  # where looking is free, the plain sum usually serves
        norms, (low, high) = column_norms(xp, matrix), _SAFE[matrix.itemsize > 4]
        if not norms.size or low < norms.min() <= norms.max() < high:
            return norms
    largest = xp.max(xp.abs(matrix), axis=-2, keepdims=True)
    return largest * column_norms(xp, matrix / nonzero(xp, largest))


def row_norms(xp: Any, matrix: Array) -> Array:
    """As a column, safe from overflow."""
    return safe_column_norms(xp, matrix.mT).mT


def add_trees(first: Any, second: Any) -> Any:
    return tree_map(add, first, second)
