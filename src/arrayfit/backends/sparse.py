"""SciPy's sparse matrices: NumPy's engine, on blocks that are made dense one at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrayfit.backends.numpy.backend import NumpyBackend
from arrayfit.backends.numpy.blocks import NumpyBlocks
from arrayfit.backends.trees import Array, Tree


class SparseRows:
    """A sparse matrix that is sliced as `array[..., rows, :]`, like any other, and at no cost."""

    ndim = 2

    def __init__(self, matrix: Any, rows: range | None = None) -> None:
        self._matrix = matrix.tocsr()
        self._rows = range(matrix.shape[0]) if rows is None else rows
        self.shape = (len(self._rows), matrix.shape[1])
        self.size = self.shape[0] * self.shape[1]
        self.dtype = matrix.dtype

    def __getitem__(self, index: tuple[Any, slice, slice]) -> "SparseRows":
        return SparseRows(self._matrix, self._rows[index[-2]])

    @property
    def mT(self) -> "SparseRows":
        return SparseRows(self.matrix.T)

    @property
    def matrix(self) -> Any:
        if len(self._rows) == self._matrix.shape[0]:
            return self._matrix
        return self._matrix[self._rows.start : self._rows.stop : self._rows.step]


class SparseBlocks(NumpyBlocks):
    def reduce_rows(
        self,
        function: Callable[..., Tree],
        merge: Callable[[Tree, Tree], Tree],
        arrays: tuple[Array, ...],
        size: int,
    ) -> Tree:
        return super().reduce_rows(_on_dense(function), merge, arrays, size)

    def map_rows(
        self, function: Callable[..., Array], arrays: tuple[Array, ...], size: int
    ) -> Array:
        return super().map_rows(_on_dense(function), arrays, size)

    def take_rows(self, array: Array, index: Array) -> Array:
        if isinstance(array, SparseRows):
            return array.matrix[index]
        return super().take_rows(array, index)


class SparseBackend(NumpyBackend):
    def to_host(self, array: Array) -> np.ndarray:
        return _dense(array)


def _dense(array: Array) -> Array:
    return array.matrix.toarray() if isinstance(array, SparseRows) else array


def _on_dense(function: Callable[..., Tree]) -> Callable[..., Tree]:
    return lambda *block: function(*map(_dense, block))


SPARSE = SparseBackend(SparseBlocks)
