"""NumPy: cache-sized blocks on threads.

It also does the work for the concrete CPU arrays of JAX and PyTorch, which it views for free:
only NumPy reaches the symmetric BLAS kernel that halves the cost of a Gram matrix.
"""

import threading
from collections.abc import Callable, Hashable
from functools import reduce
from operator import sub, truediv
from typing import Any

import numpy as np

from arrayfit.backends.base import Backend
from arrayfit.backends.blocks import merge_in_tree, take_block
from arrayfit.backends.numpy_algebra import NumpyAlgebra
from arrayfit.backends.numpy_namespace import LeanNumpy
from arrayfit.backends.progress import counting_calls
from arrayfit.backends.threads import parallel_map, with_borrowed_threads, worker_count
from arrayfit.backends.trees import Array, DType, Tree, tree_leaves, tree_map

_UFUNCS = {sub: np.subtract, truediv: np.divide}
_KINDS = {"f": "float", "i": "integer", "u": "integer", "b": "bool"}
# BLAS threads a problem with more columns well by itself.
_MOST_THREADED_COLUMNS = 1024
# From here on LAPACK starts threads, and NumPy's and SciPy's copies of BLAS fight for the cores.
_FEWEST_CONTENDING_COLUMNS = 64
# With fewer columns a row is too short for NumPy's inner loops, so blocks are column-major.
_SHORT_ROW = 16
# Or this many rows are read as one.
_TILE = 64


class NumpyBackend(NumpyAlgebra, Backend):
    block_entries = 2**19
    elementwise_entries = 2**18
    highest = np.float64
    integer = np.int64

    def kind(self, dtype: DType) -> str:
        return _KINDS.get(dtype.kind) or ("float" if dtype.name == "bfloat16" else "other")

    def bits(self, dtype: DType) -> int:
        return 8 * np.dtype(dtype).itemsize

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.astype(dtype, copy=False)

    def float_for(self, dtype: DType) -> DType:
        return np.float32 if dtype.itemsize <= 4 and self.kind(dtype) == "float" else np.float64

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        array = np.empty(shape, dtype)
        array.fill(value)
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def from_host(self, array: np.ndarray) -> Array:
        return array

    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        entries = columns = 0
        for array in tree_leaves(arrays):
            entries += array.size
            if not columns and array.ndim > 1 and array.shape[-2] > 1:
                columns = min(array.shape[-2:])
        if large := entries > self.block_entries // 4:
            # glibc returns freed blocks to the system, to fault them in again for the next block,
            # until it has seen a larger allocation freed. This one is never touched.
            np.empty(2**24, np.uint8)
        pays = large or columns >= _FEWEST_CONTENDING_COLUMNS
        with self.full_precision():
            if not (compiled and pays and columns <= _MOST_THREADED_COLUMNS):
                return function(self, arrays, options)
            return with_borrowed_threads(lambda: function(self, arrays, options))

    def possibly(self, flag: Array) -> bool:
        return bool(np.count_nonzero(flag))

    def select(self, flag: Array, new: Tree, old: Tree) -> Tree:
        count = np.count_nonzero(flag)
        return new if count == flag.size else super().select(flag, new, old) if count else old

    def reduce_rows(
        self,
        function: Callable[..., Tree],
        merge: Callable[[Tree, Tree], Tree],
        arrays: tuple[Array, ...],
        size: int,
    ) -> Tree:
        if arrays[0].shape[-2] <= size:
            return function(*arrays)

        def reduce_share(starts: range) -> Tree:
            return merge_in_tree(lambda i: function(*take_block(arrays, i, size)), merge, starts)

        rows = arrays[0].shape[-2]
        size = _evened(rows, size)
        with counting_calls(function, -(-rows // size)) as function:
            return reduce(merge, parallel_map(reduce_share, _shares(rows, size)))

    def map_rows(
        self, function: Callable[..., Array], arrays: tuple[Array, ...], size: int
    ) -> Array:
        rows = arrays[0].shape[-2]
        if rows <= size:
            return function(*arrays)
        size, result, allocating = _evened(rows, size), None, threading.Lock()

        def fill_share(starts: range) -> None:
            nonlocal result
            for i in starts:
                block = function(*take_block(arrays, i, size))
                with allocating:
                    if result is None:
                        result = np.empty((*block.shape[:-2], rows, block.shape[-1]), block.dtype)
                result[..., i : i + size, :] = block

        parallel_map(fill_share, _shares(rows, size))
        return result

    def map_members(self, function: Callable[[Any], Tree], arrays: Any, cost: int = 1) -> Tree:
        """Cache-sized parts on threads. A member that needs a slow route delays only its part."""
        leaves = tree_leaves(arrays)
        if leaves[0].ndim == 2:
            return function(arrays)
        entries = cost * sum(leaf.size for leaf in leaves)
        if entries <= self.block_entries // 2:
            return function(arrays)
        members = len(leaves[0])
        size = max(1, self.block_entries * members // entries)
        size = -(
            -members // (-(-members // (size * worker_count())) * worker_count())
        )  # even shares

        def solve_part(start: int) -> Tree:
            if size == 1 or members == 1:  # without its batch axis, it reaches LAPACK directly
                part = self.map_members(function, tree_map(lambda a: a[start], arrays), cost)
                return tree_map(lambda a: a[None], part)
            return function(tree_map(lambda a: a[start : start + size], arrays))

        parts = parallel_map(solve_part, range(0, members, size))
        return tree_map(lambda *pieces: np.concat(pieces), *parts)

    def take_rows(self, array: Array, index: Array) -> Array:
        if worker_count() == 1:
            return array.take(index, axis=0)
        result = np.empty((*index.shape, *array.shape[1:]), array.dtype)
        array = np.ascontiguousarray(array)  # or every share would make that copy

        def take_share(share: range) -> None:
            part = slice(share.start, share.stop)
            array.take(index[part], axis=0, out=result[part], mode="clip")

        parallel_map(take_share, _shares(len(index), 1))
        return result

    def take_columns(self, matrix: Array, index: Array) -> Array:
        if index.size == index.shape[-1]:
            return matrix.take(index.ravel(), axis=-1)
        starts = np.arange(0, matrix.size, matrix.shape[-1]).reshape(*matrix.shape[:-1], 1)
        return matrix.take(starts + index)

    def take_own_rows(self, matrix: Array, index: Array) -> Array:
        return matrix.take(index, 0) if matrix.ndim == 2 else super().take_own_rows(matrix, index)

    def split(self, values: Array, dtype: DType) -> tuple[Array, Array | None]:
        if 1 < values.shape[-1] <= _SHORT_ROW:
            values = np.ascontiguousarray(values.mT).mT
        return super().split(values, dtype)

    def with_each_row(self, operator: Any, values: Array, row: Array) -> Array:
        """Short rows are read `_TILE` at a time, as one."""
        rows, columns = values.shape[-2:]
        tiles = rows > 1024 and 1 < columns < 4 * _TILE and values.flags.c_contiguous
        if not (tiles and values.ndim == 2 and row.shape == (1, columns)):
            return operator(values, row)
        ufunc, whole = _UFUNCS[operator], rows - rows % _TILE
        result = np.empty(values.shape, row.dtype)
        tiled, out = (array[:whole].reshape(-1, _TILE * columns) for array in (values, result))
        ufunc(tiled, row.repeat(_TILE, 0).ravel(), out=out)
        ufunc(values[whole:], row, out=result[whole:])
        return result

    def weigh(self, values: Array, factors: Array) -> Array:
        if factors.shape != (*values.shape[:-1], 1):
            return super().weigh(values, factors)
        product = values * factors
        product[factors[..., 0] == 0] = 0
        return product

    def as_block(self, values: Array, dtype: DType) -> Array:
        has_unit_stride = values.itemsize in values.strides[-2:] and min(values.strides) > 0
        return values.astype(dtype, copy=not (has_unit_stride and values.flags.aligned))

    def augment(self, X: Array, x_shift: Array, Y: Array, y_shift: Array) -> Array:
        *batch, rows, p = X.shape
        width = 1 + p + Y.shape[-1]
        if width <= _SHORT_ROW or abs(X.strides[-2]) < abs(X.strides[-1]):
            block = np.empty((*batch, width, rows), x_shift.dtype).mT
        else:
            block = np.empty((*batch, rows, width), x_shift.dtype)
        block[..., 0] = 1
        self._subtract_into(block[..., 1 : 1 + p], X, x_shift)
        self._subtract_into(block[..., 1 + p :], Y, y_shift)
        return block

    def _subtract_into(self, out: Array, values: Array, shift: Array) -> None:
        if self.rounds_when_cast(values, shift):
            out[...] = self.subtract(values, shift)
        elif out.strides[-2] < out.strides[-1]:  # let the long axis be NumPy's inner loop
            np.subtract(values.mT, shift.mT, out=out.mT)
        else:
            np.subtract(values, shift, out=out)


def _evened(rows: int, size: int) -> int:
    """A block size from half of `size` up, which gives each thread as many rows."""
    threads = min(worker_count(), -(-rows // size))
    blocks = -(-rows // (size * threads)) * threads
    return min(-(-rows // (blocks * _TILE)) * _TILE, size)


def _shares(rows: int, size: int) -> list[range]:
    """The starts of the blocks, as one run for each thread."""
    starts = range(0, rows, size)
    count = max(1, min(worker_count(), len(starts)))
    return [starts[len(starts) * i // count : len(starts) * (i + 1) // count] for i in range(count)]


NUMPY = NumpyBackend(LeanNumpy())
