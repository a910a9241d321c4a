"""NumPy's blocks: sized for the cache, laid out for its inner loops, and shared among threads."""

import math
import threading
from collections.abc import Callable
from functools import reduce
from operator import sub, truediv
from typing import Any

import numpy as np

from arrayfit.backends.blocks import TILE, Blocks, take_block
from arrayfit.backends.merging import merge_in_tree
from arrayfit.backends.progress import counting_calls
from arrayfit.backends.threads import parallel_map, worker_count
from arrayfit.backends.trees import Array, DType, Tree, tree_leaves, tree_map

_UFUNCS = {sub: np.subtract, truediv: np.divide}
# With fewer columns a row is too short for NumPy's inner loops, so blocks are column-major.
_SHORT_ROW = 16


class NumpyBlocks(Blocks):
    block_entries = 2**19
    elementwise_entries = 2**18

    def block_rows(self, X: Array, more_columns: int = 0) -> int:
        rows = self.block_entries // (X.shape[-1] + more_columns)
        if X.ndim == 2 and rows >= 4 * TILE:
            return rows - rows % TILE
        return super().block_rows(X, more_columns)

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
        first = arrays
        while isinstance(first, tuple):
            first = first[0]
        if first.ndim == 2:
            return function(arrays)
        entries = cost * sum(leaf.size for leaf in tree_leaves(arrays))
        if entries <= self.block_entries // 2:
            return function(arrays)
        members = len(first)
        size = max(1, self.block_entries * members // entries)
        rounds = math.ceil(members / (size * worker_count()))
        size = math.ceil(members / (rounds * worker_count()))  # as many members for each thread

        def solve_part(start: int) -> Tree:
            if size == 1 or members == 1:  # without its batch axis, it reaches LAPACK directly
                part = self.map_members(function, tree_map(lambda a: a[start], arrays), cost)
                return tree_map(lambda a: a[None], part)
            return function(tree_map(lambda a: a[start : start + size], arrays))

        parts = parallel_map(solve_part, range(0, members, size))
        return tree_map(lambda *pieces: np.concat(pieces), *parts)

    def every_nth_row(self, array: Array, stride: int) -> Array:
        return array[..., ::stride, :]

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

    def as_block(self, values: Array, dtype: DType) -> Array:
        has_unit_stride = values.itemsize in values.strides[-2:] and min(values.strides) > 0
        return values.astype(dtype, copy=not (has_unit_stride and values.flags.aligned))

    def split(self, values: Array, dtype: DType) -> tuple[Array, Array | None]:
        if 1 < values.shape[-1] <= _SHORT_ROW:
            values = np.ascontiguousarray(values.mT).mT
        return super().split(values, dtype)

    def with_each_row(self, operator: Any, values: Array, row: Array) -> Array:
        """Short rows are read `TILE` at a time, as one."""
        rows, columns = values.shape[-2:]
        tiles = rows > 1024 and 1 < columns < 4 * TILE and values.flags.c_contiguous
        if not (tiles and values.ndim == 2 and row.shape == (1, columns)):
            return operator(values, row)
        ufunc, whole = _UFUNCS[operator], rows - rows % TILE
        result = np.empty(values.shape, row.dtype)
        tiled, out = (array[:whole].reshape(-1, TILE * columns) for array in (values, result))
        ufunc(tiled, row.repeat(TILE, 0).ravel(), out=out)
        ufunc(values[whole:], row, out=result[whole:])
        return result

    def weigh(self, values: Array, factors: Array) -> Array:
        if factors.shape != (*values.shape[:-1], 1):
            return super().weigh(values, factors)
        product = values * factors
        product[factors[..., 0] == 0] = 0
        return product

    def augment(self, X: Array, x_shift: Array, Y: Array, y_shift: Array) -> Array:
        """`[1 | X - x_shift | Y - y_shift]`, each part written straight into its place."""
        *batch, rows, p = X.shape
        width = 1 + p + Y.shape[-1]
        by_columns = width <= _SHORT_ROW or abs(X.strides[-2]) < abs(X.strides[-1])
        if by_columns:
            block = np.empty((*batch, width, rows), x_shift.dtype).mT
        else:
            block = np.empty((*batch, rows, width), x_shift.dtype)
        block[..., 0] = 1
        parts = (X, x_shift, block[..., 1 : 1 + p]), (Y, y_shift, block[..., 1 + p :])
        for values, shift, out in parts:
            if values.dtype.kind in "iu" and self._rounds_when_cast(values, shift):
                out[...] = self.subtract(values, shift)
            elif by_columns:  # let the long axis be NumPy's inner loop
                np.subtract(values.mT, shift.mT, out.mT)
            else:
                np.subtract(values, shift, out)
        return block


def _evened(rows: int, size: int) -> int:
    """A block size from half of `size` up, which gives each thread as many rows."""
    threads = min(worker_count(), -(-rows // size))
    blocks = -(-rows // (size * threads)) * threads
    return min(-(-rows // (blocks * TILE)) * TILE, size)


def _shares(rows: int, size: int) -> list[range]:
    """The starts of the blocks, as one run for each thread."""
    starts = range(0, rows, size)
    count = max(1, min(worker_count(), len(starts)))
    return [starts[len(starts) * i // count : len(starts) * (i + 1) // count] for i in range(count)]
