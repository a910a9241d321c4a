"""The data of a curve's fit. Rows are the last axis, and there is at most one batch axis."""

from collections.abc import Callable
from typing import NamedTuple

from arrayfit.backends import Array, Backend, Tree

FEWEST_ROWS_IN_BLOCKS = 2**14


class Points(NamedTuple):
    x: Array  # as the function takes it, with or without the batch axis
    y: Array  # (..., n)
    roots: Array | None  # (..., n) the square roots of the weights, over the largest


def weighted(backend: Backend, values: Array, roots: Array | None) -> Array:
    """A zero weight removes even a NaN."""
    return values if roots is None else backend.blocks.weigh(values, roots)


def reduce_points(
    backend: Backend,
    function: Callable[[Points], Tree],
    merge: Callable[[Tree, Tree], Tree],
    points: Points,
) -> Tree:
    """Merge `function` over blocks of points, for an x with one value for each."""

    def of_block(x: Array, y: Array, roots: Array | None) -> Tree:
        return function(Points(x[..., 0], y[..., 0], None if roots is None else roots[..., 0]))

    x, y, roots = (None if array is None else array[..., None] for array in points)
    assert y is not None
    size = max(FEWEST_ROWS_IN_BLOCKS, backend.blocks.block_entries // 32)
    columns = backend.xp.broadcast_to(x, y.shape), y, roots
    return backend.blocks.reduce_rows(of_block, merge, columns, size)
