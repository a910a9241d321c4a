"""A random split into training and test rows."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from arrayfit.backends import Array, as_array, backend_of, graph_break
from arrayfit.design.tables import Table, is_frame, is_table, require_same_order, take_rows


@graph_break
def split(X: Any, y: Any = None, *, test_size: float = 0.2, seed: int = 0) -> tuple[Array, ...]:
    """`X_train, X_test, y_train, y_test`: the rows that scikit-learn's `train_test_split` picks.

    `test_size` is a share of the rows or, as an integer, their number. Every member of a batch
    gives up the same rows. y may name a table's column, which then leaves X. Without a y, the
    result is `X_train, X_test`.
    """
    require_same_order(X=X, y=y)
    if isinstance(y, str):
        if not (is_table(X) and is_frame(X)):
            raise TypeError(f"y={y!r} names a column, but X is not a dataframe.")
        X, y = Table(X).without(y), Table(X).native(y)
    X = X if is_frame(X) else as_array(X, "X")
    arrays = [X] if y is None else [X, y if is_frame(y) else as_array(y, "y")]
    y = arrays[-1]
    if math.isnan(sum(X.shape) + sum(y.shape)):
        raise ValueError("split must know the number of rows. Call .compute_chunk_sizes() first.")
    axis = max(len(X.shape) - 2, 0)
    if not X.shape or tuple(y.shape[: axis + 1]) != tuple(X.shape[: axis + 1]):
        raise ValueError(
            f"X has shape {tuple(X.shape)} but y has shape {tuple(y.shape)}. "
            "They need the same rows."
        )
    n = int(X.shape[axis])
    if not isinstance(test_size, Real) or not math.isfinite(test_size):
        raise TypeError(f"test_size must be a share of the rows or a count, not {test_size!r}.")
    held_out = int(test_size) if isinstance(test_size, Integral) else math.ceil(test_size * n)
    if not 0 < held_out < n:
        raise ValueError(
            f"test_size={test_size!r} leaves no {'test' if held_out <= 0 else 'training'} rows "
            f"out of {n}. Pass a share between 0 and 1, or a count below the number of rows."
        )
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer, not {seed!r}.")
    order = np.random.RandomState(seed).permutation(n)

    def take(array: Array, rows: np.ndarray) -> Array:
        if is_frame(array):
            return take_rows(array, rows)
        backend = backend_of(array)
        if axis == 0:
            return backend.blocks.take_rows(
                array, rows if backend.chunked else backend.from_host(rows)
            )
        return backend.xp.take(array, backend.from_host(rows), axis=axis)

    train, test = order[held_out:], order[:held_out]
    return tuple(take(array, rows) for array in arrays for rows in (train, test))
