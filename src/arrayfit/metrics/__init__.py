"""Regression metrics, on any backend and under jit and grad.

1-D input is rows. 2-D input is rows by targets, and gives the mean over targets. `axis` names
the rows and keeps the other axes; from three axes up it is required. `weights` has one entry for
each row, or the shape of the values, or that shape without the axes after the rows.
"""

from typing import Any

from arrayfit.backends import Array, graph_break
from arrayfit.metrics.measuring import Scores, measure, read_arrays
from arrayfit.metrics.running import Running

__all__ = ["Running", "Scores", "evaluate", "mae", "mse", "r2", "rmse"]


def mse(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The mean squared error.

    Args:
        y_true, y_pred: rows, or rows by targets, in any library.
        weights: one for each row, or for each value.
        axis: that of the rows. The other axes are then kept.

    Returns:
        An array in the inputs' library. Without `axis`, the mean over the targets.

    Example:
        >>> import arrayfit as af
        >>> round(float(af.metrics.mse([1, 3, 5, 7], [1, 3, 5, 9])), 3)
        1.0
    """
    return _measure(("mse",), y_true, y_pred, weights, axis)[0]


def rmse(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The root mean squared error.

    Args:
        y_true, y_pred: rows, or rows by targets, in any library.
        weights: one for each row, or for each value.
        axis: that of the rows. The other axes are then kept.

    Returns:
        An array in the inputs' library. Without `axis`, the mean over the targets.

    Example:
        >>> import arrayfit as af
        >>> round(float(af.metrics.rmse([1, 3, 5, 7], [1, 3, 5, 9])), 3)
        1.0
    """
    return _measure(("rmse",), y_true, y_pred, weights, axis)[0]


def mae(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The mean absolute error.

    Args:
        y_true, y_pred: rows, or rows by targets, in any library.
        weights: one for each row, or for each value.
        axis: that of the rows. The other axes are then kept.

    Returns:
        An array in the inputs' library. Without `axis`, the mean over the targets.

    Example:
        >>> import arrayfit as af
        >>> round(float(af.metrics.mae([1, 3, 5, 7], [1, 3, 5, 9])), 3)
        0.5
    """
    return _measure(("mae",), y_true, y_pred, weights, axis)[0]


def r2(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The centred coefficient of determination; NaN for a constant target.

    Args:
        y_true, y_pred: rows, or rows by targets, in any library.
        weights: one for each row, or for each value.
        axis: that of the rows. The other axes are then kept.

    Returns:
        An array in the inputs' library. Without `axis`, the mean over the targets.

    Example:
        >>> import arrayfit as af
        >>> round(float(af.metrics.r2([1, 3, 5, 7], [1, 3, 5, 9])), 3)
        0.8
    """
    return _measure(("r2",), y_true, y_pred, weights, axis)[0]


def evaluate(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Scores:
    """All four metrics, in one pass.

    Args:
        y_true, y_pred: rows, or rows by targets, in any library.
        weights: one for each row, or for each value.
        axis: that of the rows. The other axes are then kept.

    Returns:
        `Scores`, each as its own function gives it.

    Example:
        >>> import arrayfit as af
        >>> [round(float(score), 3) for score in af.metrics.evaluate([1, 3, 5, 7], [1, 3, 5, 9])]
        [1.0, 1.0, 0.5, 0.8]
    """
    return Scores(*_measure(Scores._fields, y_true, y_pred, weights, axis))


def evaluate_quietly(y_true: Any, y_pred: Any, weights: Any, axis: int) -> Scores:
    """As `evaluate`, but a bad value gives NaN for its own member, in place of an error."""
    return Scores(*_measure(Scores._fields, y_true, y_pred, weights, axis, check=False))


@graph_break
def _measure(
    names: tuple[str, ...],
    y_true: Any,
    y_pred: Any,
    weights: Any,
    axis: int | None,
    check: bool = True,
) -> tuple[Array, ...]:
    backend, arrays = read_arrays(y_true, y_pred, weights)
    if backend.chunked:
        scores = Running(axis=axis).update(*arrays.values()).result()
        return tuple(getattr(scores, name) for name in names)
    return measure(backend, arrays, names, axis, check)
