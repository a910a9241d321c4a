"""Dividing rows at random, as scikit-learn does: into training and test rows, or into folds."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from arrayfit.backends import Array, as_array, backend_of, graph_break
from arrayfit.design.tables import Table, is_frame, is_table, take_rows
from arrayfit.inputs.row_labels import require_same_order


@graph_break
def split(X: Any, y: Any = None, *, test_size: float = 0.2, seed: int = 0) -> tuple[Array, ...]:
    """Hold out the rows that scikit-learn's `train_test_split` picks.

    Args:
        X: an array or a dataframe. Every member of a batch gives up the same rows.
        y: the targets, or the name of a dataframe's column, which then leaves X.
        test_size: a share of the rows or, as an integer, their number.
        seed: scikit-learn's `random_state`.

    Returns:
        `X_train, X_test, y_train, y_test`, or without a y `X_train, X_test`.

    Example:
        >>> import arrayfit as af
        >>> af.split([10, 20, 30, 40, 50], test_size=2)
        (array([20, 40, 50]), array([30, 10]))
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
    held_out = _test_rows(test_size, n)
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


def _test_rows(test_size: float, n: int) -> int:
    if not (isinstance(test_size, Real) and math.isfinite(test_size)):
        raise TypeError(f"test_size must be a share of the rows or a count, not {test_size!r}.")
    count = int(test_size) if isinstance(test_size, Integral) else math.ceil(test_size * n)
    if not 0 < count < n:
        raise ValueError(
            f"test_size={test_size!r} leaves no {'test' if count <= 0 else 'training'} rows "
            f"out of {n}. Pass a share between 0 and 1, or a count below the number of rows."
        )
    return count


def fold_labels(rows: int, folds: int = 5, *, shuffle: bool = True, seed: int = 0) -> np.ndarray:
    """The folds that `fit_cv` draws, for a program that keeps an `Accumulator` for each.

    Args:
        rows: their number.
        folds: their number.
        shuffle: whether they are drawn at random. If not, they are contiguous.
        seed: the `random_state` for which scikit-learn's `KFold` draws the same folds.

    Returns:
        Each row's fold, from 0 to `folds - 1`.

    Example:
        >>> import arrayfit as af
        >>> af.fold_labels(7, 3, shuffle=False).tolist()
        [0, 0, 0, 1, 1, 2, 2]
    """
    if not isinstance(folds, Integral) or folds < 1:
        raise ValueError(f"folds must be a whole number, 1 or more, not {folds!r}.")
    if folds > rows:
        raise ValueError(f"folds={folds} is more than the {rows} rows. Use fewer folds.")
    sizes = rows // folds + (np.arange(folds) < rows % folds)
    in_order = np.repeat(np.arange(folds, dtype=np.min_scalar_type(folds)), sizes)
    if not shuffle:
        return in_order
    order = np.arange(rows, dtype=np.min_scalar_type(rows))
    np.random.RandomState(seed).shuffle(order)
    labels = np.empty_like(in_order)
    labels[order] = in_order
    return labels
