"""`AᵀB` in NumPy, for the shapes at which one call to BLAS is not the best.

A stack of short runs of rows rounds less than one long sum. And `matmul` and `vecdot` let other
threads run only if their result has over 500 entries, as such a stack has.
"""

from collections.abc import Callable

import numpy as np

from arrayfit.backends.threads import blas_architectures
from arrayfit.backends.trees import Array

FEWEST_ROWS = 1024
_RUN = 256
_MOST_DOTTED_COLUMNS = 7
# On these, OpenBLAS multiplies small general matrices without packing them first.
_WITH_SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_MOST_SMALL_COLUMNS = 32


def kernel_for(a: Array, b: Array) -> tuple[Callable[[Array, Array], Array], int] | None:
    """A product for runs of rows, and their length; or None to take all rows at once."""
    columns = a.shape[-1]
    if min(columns, b.shape[-1]) == 1 and a.itemsize == 8:  # float32 is always corrected
        return _general, _RUN
    if a is b and columns <= _MOST_DOTTED_COLUMNS and a.strides[-2] == a.itemsize:
        return _gram_by_dots, _RUN
    if a is b and columns <= _MOST_SMALL_COLUMNS and blas_architectures() & _WITH_SMALL_KERNELS:
        return _gram_by_general_product, 2 * _RUN
    return None


def _general(a: Array, b: Array) -> Array:
    return a.mT @ b


def _gram_by_dots(matrix: Array, _: Array) -> Array:
    columns, width = matrix.mT, matrix.shape[-1]
    gram = np.empty((*matrix.shape[:-2], width, width), matrix.dtype)
    for j in range(width):
        gram[..., j, j:] = gram[..., j:, j] = np.vecdot(
            columns[..., j, None, :], columns[..., j:, :]
        )
    return gram


def _gram_by_general_product(matrix: Array, _: Array) -> Array:
    """Leaving a column out keeps NumPy from the symmetric kernel."""
    width = matrix.shape[-1]
    gram = np.empty((*matrix.shape[:-2], width, width), matrix.dtype)
    np.matmul(matrix[..., :-1].mT, matrix, out=gram[..., :-1, :])
    gram[..., -1, :-1] = gram[..., :-1, -1]
    gram[..., -1, -1] = np.vecdot(matrix[..., -1], matrix[..., -1])
    return gram
