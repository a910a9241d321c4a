"""Work on blocks of rows, and on parts of a batch: `backend.blocks`."""

import math
from collections.abc import Callable
from operator import sub
from typing import Any

from arrayfit.backends.flow import Flow
from arrayfit.backends.library import Library, Part
from arrayfit.backends.merging import merge_in_tree
from arrayfit.backends.progress import counting_calls
from arrayfit.backends.trees import Array, DType, Tree

_FEWEST_BLOCK_ROWS = 8
_FEWEST_MEMBER_ROWS = 1024
#: Long blocks are a whole number of tiles of this many rows, which suits vector units.
TILE = 64


def take_block(arrays: tuple[Array, ...], start: int, size: int) -> list[Array]:
    stop = min(start + size, arrays[0].shape[-2])
    return [None if array is None else array[..., start:stop, :] for array in arrays]


class Blocks(Part):
    """Rows are the last axis but one."""

    #: Entries in a block of rows. Large, because every block costs kernel launches on a GPU.
    block_entries = 2**26
    #: The same for work that has no product, and makes several temporary arrays.
    elementwise_entries = 2**24

    def __init__(self, library: Library, flow: Flow) -> None:
        super().__init__(library)
        self.flow = flow

    # Visiting the rows

    def block_rows(self, X: Array, more_columns: int = 0) -> int:
        """How many rows of X, with some more columns, make a block."""
        alone = max(_FEWEST_BLOCK_ROWS, self.block_entries // (X.shape[-1] + more_columns))
        members = max(math.prod(X.shape[:-2]), 1)
        rows = max(alone // members, min(alone, _FEWEST_MEMBER_ROWS))
        return rows if rows < 4 * TILE else rows - rows % TILE

    def reduce_rows(
        self,
        function: Callable[..., Tree],
        merge: Callable[[Tree, Tree], Tree],
        arrays: tuple[Array, ...],
        size: int,
    ) -> Tree:
        """Merge `function(*block)` over blocks of `size` rows, in a tree."""
        starts = range(0, arrays[0].shape[-2], size)
        with counting_calls(function, len(starts)) as counted:
            return merge_in_tree(lambda i: counted(*take_block(arrays, i, size)), merge, starts)

    def map_rows(
        self, function: Callable[..., Array], arrays: tuple[Array, ...], size: int
    ) -> Array:
        """Join `function(*block)` over blocks of `size` rows."""
        starts = range(0, arrays[0].shape[-2], size)
        if len(starts) <= 1:
            return function(*arrays)
        return self.xp.concat([function(*take_block(arrays, i, size)) for i in starts], axis=-2)

    def map_members(self, function: Callable[[Any], Tree], arrays: Any, cost: int = 1) -> Tree:
        """`function(arrays)`, perhaps for a part of the batch at a time.

        `cost` is the memory that it takes, relative to that of a linear fit.
        """
        return function(arrays)

    def reduce_chunks(
        self,
        function: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        arrays: dict[str, Array | None],
    ) -> Any:
        """Merge `function(*chunk, first_row=…)` over the chunks of the first axis, in one pass."""
        return function(*arrays.values(), first_row=0)

    def map_chunks(self, function: Callable[..., Array], array: Array, **beside: Array) -> Array:
        """Join `function(chunk, *beside)` over the chunks of the first axis, lazily.

        The vectors `beside` have an entry for each row, and are cut in the same places.
        """
        return function(array, *beside.values())

    # Picking rows and columns

    def every_nth_row(self, array: Array, stride: int) -> Array:
        return array[..., ::stride, :]

    def take_rows(self, array: Array, index: Array) -> Array:
        """`array[index]`, for an index of any shape."""
        taken = self.xp.take(array, self.xp.reshape(index, (-1,)), axis=0)
        return self.xp.reshape(taken, (*index.shape, *array.shape[1:]))

    def take_columns(self, matrix: Array, index: Array) -> Array:
        """For each member, the columns that its row of indices names."""
        index = self.xp.broadcast_to(index, (*matrix.shape[:-1], index.shape[-1]))
        return self.xp.take_along_axis(matrix, index, axis=-1)

    def take_own_rows(self, matrix: Array, index: Array) -> Array:
        """For each member, the rows that its indices name: (..., n, m) by (..., a, b)."""
        xp, (*batch, rows, columns) = self.xp, matrix.shape
        first = xp.arange(math.prod(batch), dtype=index.dtype, device=self.library.device) * rows
        flat = xp.reshape(index + xp.reshape(first, (*batch, 1, 1)), (-1,))
        taken = xp.take(xp.reshape(matrix, (-1, columns)), flat, axis=0)
        return xp.reshape(taken, (*index.shape, columns))

    # Preparing a block for products

    def as_block(self, values: Array, dtype: DType) -> Array:
        """The values in a layout that suits products, and without a copy if they have one."""
        return self.library.cast(values, dtype)

    def split(self, values: Array, dtype: DType) -> tuple[Array, Array | None]:
        """The values as floats and, for integers too long for `dtype`, the bits set aside."""
        cast = self.library.cast
        if not self._is_long_integer(values, dtype):
            return cast(values, dtype), None
        high, low = self.split_bits(values)
        return cast(high, dtype), cast(low, dtype)

    def split_bits(self, integers: Array) -> tuple[Array, Array]:
        """As a sum, with the lowest 11 bits apart."""
        low = integers & 0x7FF
        return integers ^ low, low

    def subtract(self, values: Array, shift: Array) -> Array:
        """`values - shift` in the shift's dtype, shifting long integers before they round."""
        if not self._rounds_when_cast(values, shift):
            return self.with_each_row(sub, self.library.cast(values, shift.dtype), shift)
        high, low = self.split(values, shift.dtype)
        return (high - shift) + low

    def with_each_row(self, operator: Any, values: Array, row: Array) -> Array:
        """`values - row` or `values / row`, for two arrays of one dtype."""
        return operator(values, row)

    def weigh(self, values: Array, factors: Array) -> Array:
        """`values * factors`, where a zero removes even a NaN."""
        return self.xp.where(factors == 0, 0.0, values) * factors

    def augment(self, X: Array, x_shift: Array, Y: Array, y_shift: Array) -> Array:
        """`[1 | X - x_shift | Y - y_shift]` in the dtype of `x_shift`."""
        ones = self.library.full((*X.shape[:-1], 1), 1, x_shift.dtype)
        targets = self.library.cast(self.subtract(Y, y_shift), x_shift.dtype)
        return self.xp.concat([ones, self.subtract(X, x_shift), targets], axis=-1)

    def _rounds_when_cast(self, values: Array, shift: Array) -> bool:
        """Whether `values` may be integers so close to `shift` that a cast would blur them."""
        if not self._is_long_integer(values, shift.dtype):
            return False
        return self.flow.possibly(self.xp.abs(shift) > 0.5 / float(self.xp.finfo(shift.dtype).eps))

    def _is_long_integer(self, values: Array, dtype: DType) -> bool:
        kind, bits = self.library.kind, self.library.bits
        return kind(values.dtype) == "integer" and bits(values.dtype) >= bits(dtype)


class WritableBlocks(Blocks):
    """For a library whose functions take `out=`."""

    def augment(self, X: Array, x_shift: Array, Y: Array, y_shift: Array) -> Array:
        """In one pass over X, where subtracting and then joining takes two."""
        p, device = X.shape[-1], self.library.device
        shape = *X.shape[:-1], 1 + p + Y.shape[-1]
        block = self.xp.empty(shape, dtype=x_shift.dtype, device=device)
        block[..., 0] = 1
        parts = (X, x_shift, block[..., 1 : 1 + p]), (Y, y_shift, block[..., 1 + p :])
        for values, shift, out in parts:
            if values.dtype == shift.dtype == out.dtype:
                self.xp.subtract(values, shift, out=out)
            else:
                out[...] = self.subtract(values, shift)
        return block
