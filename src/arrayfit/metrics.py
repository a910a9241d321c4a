"""Regression metrics, on any backend and under jit and grad.

1-D input is rows. 2-D input is rows by targets, and gives the mean over targets. `axis` names
the rows and keeps the other axes; from three axes up it is required. `weights` has one entry for
each row, or the shape of the values, or that shape without the axes after the rows.
"""

from numbers import Integral
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, as_scalar, backend_of, graph_break
from arrayfit.core.arithmetic import nonzero
from arrayfit.core.error_sums import ErrorSums, Residuals, sum_errors
from arrayfit.core.inputs import (
    ALL_ZERO_WEIGHTS,
    numeric_array,
    require_finite,
    require_usable_weights,
    shared_backend,
)
from arrayfit.core.precision import DOUBLE, SINGLE, Precision, precision_of

__all__ = ["Scores", "evaluate", "mae", "mse", "r2", "rmse"]


class Scores(NamedTuple):
    mse: Array
    rmse: Array
    mae: Array
    r2: Array


def mse(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The mean squared error."""
    return _measure(("mse",), y_true, y_pred, weights, axis)[0]


def rmse(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The root mean squared error."""
    return _measure(("rmse",), y_true, y_pred, weights, axis)[0]


def mae(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The mean absolute error."""
    return _measure(("mae",), y_true, y_pred, weights, axis)[0]


def r2(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Array:
    """The centred coefficient of determination; NaN for a constant target."""
    return _measure(("r2",), y_true, y_pred, weights, axis)[0]


def evaluate(y_true: Any, y_pred: Any, *, weights: Any = None, axis: int | None = None) -> Scores:
    """All four metrics, in one pass."""
    return Scores(*_measure(Scores._fields, y_true, y_pred, weights, axis))


def evaluate_quietly(y_true: Any, y_pred: Any, weights: Any, axis: int) -> Scores:
    """As `evaluate`, but a bad value gives NaN for its own member, in place of an error."""
    return Scores(*_measure(Scores._fields, y_true, y_pred, weights, axis, check=False))


class _Request(NamedTuple):
    names: tuple[str, ...]
    shape: tuple[int, ...]
    weights_shape: tuple[int, ...]
    axis: int
    average: bool
    precision: Precision


@graph_break
def _measure(
    names: tuple[str, ...],
    y_true: Any,
    y_pred: Any,
    weights: Any,
    axis: int | None,
    check: bool = True,
) -> tuple[Array, ...]:
    y_true, y_pred = numeric_array(y_true, "y_true"), numeric_array(y_pred, "y_pred")
    weights = None if weights is None else numeric_array(weights, "weights")
    named = {"y_true": y_true, "y_pred": y_pred, "weights": weights}
    backend = shared_backend(named, numpy_may_lead=True)
    shape = _common_shape(tuple(y_true.shape), tuple(y_pred.shape), axis)
    row_axis = _row_axis(shape, axis)
    weights_shape = () if weights is None else _weights_shape(tuple(weights.shape), shape, row_axis)
    wide = DOUBLE in (precision_of(backend, y_true), precision_of(backend, y_pred))
    request = _Request(
        names, shape, weights_shape, row_axis, axis is None, DOUBLE if wide else SINGLE
    )
    values, valid = backend.call(_compute, (y_true, y_pred, weights), request)
    if check and backend.is_concrete(valid) and not backend.to_host(valid):
        _raise_for_bad_values({"y_true": y_true, "y_pred": y_pred}, weights, request)
    return values


def _common_shape(
    true: tuple[int, ...], pred: tuple[int, ...], axis: int | None
) -> tuple[int, ...]:
    """A column (n, 1) against a vector (n,) means the same rows. Nothing else broadcasts."""
    if true != pred and true != (*pred, 1) and pred != (*true, 1):
        raise ValueError(
            f"y_true has shape {true} but y_pred has shape {pred}. They need the same shape."
        )
    if not pred or not true or 0 in pred:
        raise ValueError(f"y_true has no rows: its shape is {true}.")
    return pred if axis is not None and axis < 0 else min(true, pred, key=len)


def _row_axis(shape: tuple[int, ...], axis: int | None) -> int:
    if axis is None:
        if len(shape) > 2:
            raise ValueError(f"y_true has shape {shape}. Pass axis= to say which axis is the rows.")
        return 0
    if not isinstance(axis, Integral) or not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis={axis!r} is not an axis of y_true, whose shape is {shape}.")
    return int(axis) % len(shape)


def _weights_shape(given: tuple[int, ...], shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    """The shape in which the weights broadcast against the values."""
    after = (1,) * (len(shape) - axis - 1)
    readings = {
        (shape[axis],): (*(1,) * axis, shape[axis], *after),
        shape[: axis + 1]: (*shape[: axis + 1], *after),
        shape: shape,
        (*shape, 1): shape,
    }
    if given not in readings:
        raise ValueError(
            f"weights has shape {given}, but y_true has shape {shape}. "
            f"Pass one weight for each of the {shape[axis]} rows."
        )
    return readings[given]


def _compute(
    backend: Backend, arrays: tuple[Array, Array, Array | None], request: _Request
) -> tuple[tuple[Array, ...], Array]:
    """The metrics, and whether the input was valid."""
    y_true, y_pred, weights = arrays
    xp, shape, axis = backend.xp, request.shape, request.axis

    def as_rows(array: Array, shape: tuple[int, ...]) -> Array:
        array = xp.reshape(array, shape)
        return array[..., None] if axis == len(shape) - 1 else xp.moveaxis(array, axis, -2)

    y_true, y_pred = as_rows(y_true, shape), as_rows(y_pred, shape)
    if weights is not None:
        weights = backend.cast(as_rows(weights, request.weights_shape), backend.wide)
        largest = backend.detach(xp.max(weights, axis=-2, keepdims=True))
        usable = (xp.min(weights, axis=-2, keepdims=True) >= 0) & (largest > 0)
        weights = weights / xp.where(usable, largest, xp.nan)
    sums = sum_errors(Residuals(backend, y_true, y_pred, weights), spread="r2" in request.names)

    def present(value: Array) -> Array:
        value = xp.mean(value) if request.average else xp.reshape(value, kept_shape)
        return as_scalar(backend.cast(value, request.precision.dtype(backend)))

    kept_shape = shape[:axis] + shape[axis + 1 :]
    values = tuple(present(_finish(xp, name, sums)) for name in request.names)
    return values, xp.all(xp.isfinite(sums.absolute))


def _finish(xp: Any, name: str, sums: ErrorSums) -> Array:
    scale, squares = sums.error_scale, sums.error_squares
    if name == "mae":
        return sums.absolute / sums.weight
    if name == "mse":
        return scale * (squares / sums.weight) * scale
    if name == "rmse":  # the root has no derivative at a perfect fit: take zero, not NaN
        root = scale * xp.sqrt(nonzero(xp, squares) / sums.weight)
        return xp.where(squares == 0, 0.0, root)
    spread, ratio = sums.spread_squares, scale / sums.spread_scale
    unexplained = ratio * (squares / nonzero(xp, spread)) * ratio
    return xp.where(spread == 0, xp.nan, 1 - unexplained)


def _raise_for_bad_values(
    arrays: dict[str, Array], weights: Array | None, request: _Request
) -> None:
    """Finite values whose sum overflows are not an error: the metric is infinite."""
    counted = None
    if weights is not None:
        require_usable_weights(weights)
        counted = backend_of(weights).to_host(weights).reshape(request.weights_shape) > 0
        if not counted.any(axis=request.axis).all():
            raise ValueError(ALL_ZERO_WEIGHTS)
    for name, array in arrays.items():
        backend = backend_of(array)
        mask = None if counted is None else backend.from_host(counted)
        require_finite(backend.xp.reshape(array, request.shape), name, counted=mask)
