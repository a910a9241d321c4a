"""NumPy's products and factorisations, with LAPACK called directly."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from arrayfit.backends import unrolled
from arrayfit.backends.linalg import Linalg
from arrayfit.backends.numpy import products
from arrayfit.backends.trees import Array

# From here on, a call to LAPACK for each member beats NumPy's batched Cholesky.
_FEWEST_LOOPED_COLUMNS = 24
_FEW_MEMBERS = 16
_MOST_UNROLLED_COLUMNS = 12
# SciPy's `lower=True`, which it reads sooner by position. LAPACK gets transposes, in its own order.
_LOWER = 1


class NumpyLinalg(Linalg):
    matmul: Any = staticmethod(np.matmul)

    def column_dots(self, a: Array, b: Array) -> Array:
        if a.shape[-1] == 1 or a.strides[-2] == a.itemsize:
            dots = np.vecdot(a.mT, b.mT)
        else:
            dots = np.einsum("...ij,...ij->...j", a, b)
        return dots[..., None, :].astype(np.float64, copy=False)

    def cross(self, a: Array, b: Array) -> Array:
        if a.shape[-2] >= products.FEWEST_ROWS and (kernel := products.kernel_for(a, b)):
            return self.sum_in_runs(kernel[0], (a, b), kernel[1])
        # BLAS already sums in short panels, and blocks are small. `dot` always lets other threads
        # run, but copies what is not in one piece.
        in_one_piece = a.ndim == 2 == b.ndim and a.flags.forc and b.flags.forc
        return np.asarray(a.T.dot(b) if in_one_piece else a.mT @ b, np.float64)

    def cholesky(self, gram: Array) -> Array:
        if gram.ndim == 2:
            lower, failed = lapack.dpotrf(gram.T, _LOWER)
            return np.full_like(gram, np.nan) if failed else lower.T
        if _suits_unrolling(gram):
            return unrolled.cholesky(self.xp, gram)
        if gram.shape[-1] >= _FEWEST_LOOPED_COLUMNS or _are_few(gram):
            return _each(self.cholesky, gram)
        return super().cholesky(gram)

    def triangular_factor(self, matrix: Array) -> Array:
        if matrix.ndim > 2:
            return np.linalg.qr(matrix, mode="r")
        geqrf = lapack.sgeqrf if matrix.dtype == np.float32 else lapack.dgeqrf
        return np.triu(geqrf(matrix, lwork=64 * matrix.shape[1])[0][: matrix.shape[1]])

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        if matrix.shape[-1] <= 2 * matrix.shape[-2]:
            return super().svd(matrix)
        V, values, Ut = super().svd(matrix.mT)  # LAPACK is quicker on the tall side
        return Ut.mT, values, V.mT

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        if upper.ndim == 2:
            solution, failed = lapack.dtrtrs(upper, rhs)
            return np.full_like(rhs, np.nan) if failed else solution
        if not _suits_unrolling(upper):
            return _each(self.solve_triangular, upper, rhs)
        return unrolled.solve_triangular(self.xp, upper, rhs)

    def solve_cholesky(self, upper: Array, rhs: Array) -> Array:
        if upper.ndim == 2:
            return lapack.dpotrs(upper.T, rhs, _LOWER)[0]
        if not _suits_unrolling(upper):
            return _each(self.solve_cholesky, upper, rhs)
        return super().solve_cholesky(upper, rhs)

    def invert_triangular(self, upper: Array) -> Array:
        if upper.ndim == 2:
            lower, failed = lapack.dtrtri(upper.T, _LOWER)
            return np.full_like(upper, np.nan) if failed else lower.T
        if not _suits_unrolling(upper):
            return _each(self.invert_triangular, upper)
        return super().invert_triangular(upper)


def _are_few(squares: Array) -> bool:
    return squares.size <= _FEW_MEMBERS * squares.shape[-1] ** 2


def _suits_unrolling(squares: Array) -> bool:
    return squares.shape[-1] <= _MOST_UNROLLED_COLUMNS and not _are_few(squares)


def _each(function: Callable[..., Array], *matrices: Array) -> Array:
    """For one member at a time. The result is shaped like the last argument."""
    batch = matrices[-1].shape[:-2]
    members = (matrix.reshape(math.prod(batch), *matrix.shape[-2:]) for matrix in matrices)
    return np.array(list(map(function, *members)), float).reshape(matrices[-1].shape)
