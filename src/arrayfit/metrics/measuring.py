"""From the arguments of a metric to its sums, and from those to its value."""

import math
from numbers import Integral
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, as_scalar, backend_of
from arrayfit.backends.precision import DOUBLE, SINGLE, Precision
from arrayfit.inputs.arrays import dense_array, shared_backend
from arrayfit.inputs.bad_values import ALL_ZERO_WEIGHTS, require_finite, require_usable_weights
from arrayfit.inputs.row_labels import require_same_order
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.metrics.sums import ErrorSums, Residuals, sum_errors


class Scores(NamedTuple):
    """The four metrics, as `fit.score` and `metrics.evaluate` give them.

    Attributes:
        mse, rmse: the mean squared error, and its root.
        mae: the mean absolute error.
        r2: the centred coefficient of determination.

    Example:
        >>> import arrayfit as af
        >>> x, y = [0, 1, 2, 3], [1, 3, 4, 7]
        >>> round(float(af.fit(x, y).score(x, y).r2), 3)
        0.963
    """

    mse: Array
    rmse: Array
    mae: Array
    r2: Array


class Request(NamedTuple):
    names: tuple[str, ...]
    shape: tuple[int, ...]
    weights_shape: tuple[int, ...]
    axis: int
    average: bool
    precision: Precision

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]


def read_arrays(y_true: Any, y_pred: Any, weights: Any) -> tuple[Backend, dict[str, Array]]:
    require_same_order(y_true=y_true, y_pred=y_pred, weights=weights)
    if hasattr(y_true, "columns") and hasattr(y_pred, "columns"):
        true, pred = list(y_true.columns), list(y_pred.columns)
        if true != pred and set(true) == set(pred):
            raise ValueError(
                "y_true and y_pred have their column labels in another order. Pass "
                "y_pred[y_true.columns]."
            )
    arrays = {
        "y_true": dense_array(y_true, "y_true"),
        "y_pred": dense_array(y_pred, "y_pred"),
        "weights": None if weights is None else dense_array(weights, "weights"),
    }
    return shared_backend(arrays, numpy_may_lead=True), arrays


def measure(
    backend: Backend,
    arrays: dict[str, Array],
    names: tuple[str, ...],
    axis: int | None,
    check: bool,
) -> tuple[Array, ...]:
    request = request_for(backend, arrays, names, axis)
    values, valid, weighed = backend.call(_compute, tuple(arrays.values()), request)
    if check and backend.is_concrete(valid) and not backend.to_host(valid):
        raise_for_bad_values(arrays, request)
        if not backend.to_host(weighed):
            raise ValueError(ALL_ZERO_WEIGHTS)
    return values


def request_for(
    backend: Backend, arrays: dict[str, Array], names: tuple[str, ...], axis: int | None
) -> Request:
    y_true, y_pred, weights = arrays.values()
    shape = _common_shape(tuple(y_true.shape), tuple(y_pred.shape), axis)
    row_axis = _row_axis(shape, axis)
    weights_shape = () if weights is None else _weights_shape(tuple(weights.shape), shape, row_axis)
    is_double = DOUBLE in (backend.precision_of(y_true), backend.precision_of(y_pred))
    precision = DOUBLE if is_double else SINGLE
    return Request(names, shape, weights_shape, row_axis, axis is None, precision)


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
    backend: Backend, arrays: tuple[Array, ...], request: Request
) -> tuple[tuple[Array, ...], Array, Array]:
    """The metrics, whether the input was valid, and whether every target had a weight."""
    xp, (residuals, largest) = backend.xp, as_residuals(backend, arrays, request)
    sums = sum_errors(residuals, spread="r2" in request.names)
    valid = xp.all(xp.isfinite(sums.absolute))
    weighed = xp.ones_like(valid) if largest is None else xp.all(largest != 0)
    return present(backend, sums, request), valid, weighed


def as_residuals(
    backend: Backend, arrays: tuple[Array, ...], request: Request
) -> tuple[Residuals, Array | None]:
    """The values as rows, and the largest weight, by which the others are divided."""
    xp, (y_true, y_pred, weights), shape, axis = backend.xp, arrays, request.shape, request.axis

    def as_problem(array: Array, shape: tuple[int, ...]) -> Array:
        array = xp.reshape(array, shape)
        return array[..., None] if axis == len(shape) - 1 else xp.moveaxis(array, axis, -2)

    y_true, y_pred, largest = as_problem(y_true, shape), as_problem(y_pred, shape), None
    if weights is not None:
        weights = backend.cast(as_problem(weights, request.weights_shape), backend.highest)
        largest = backend.autodiff.detach(xp.max(weights, axis=-2, keepdims=True))
        largest = xp.where(xp.min(weights, axis=-2, keepdims=True) >= 0, largest, xp.nan)
        weights = weights / xp.where(largest > 0, largest, xp.nan)
    return Residuals(backend, y_true, y_pred, weights), largest


def present(backend: Backend, sums: ErrorSums, request: Request) -> tuple[Array, ...]:
    xp = backend.xp

    def shaped(value: Array) -> Array:
        count = math.prod(request.kept_shape)
        if request.average and count > 1:
            value = xp.mean(value)
        value = xp.reshape(value, () if request.average else request.kept_shape)
        return as_scalar(backend.cast(value, request.precision.dtype(backend)))

    return tuple(shaped(_finish(xp, name, sums)) for name in request.names)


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


def raise_for_bad_values(arrays: dict[str, Array], request: Request, first_row: int = 0) -> None:
    """Finite values whose sum overflows are not an error: the metric is infinite."""
    weights, has_columns = arrays["weights"], len(request.shape) > 1
    if weights is not None:
        require_usable_weights(weights, first_row=first_row)
        weights = backend_of(weights).xp.reshape(weights, request.weights_shape)
    for name in ("y_true", "y_pred"):
        values = backend_of(arrays[name]).xp.reshape(arrays[name], request.shape)
        require_finite(values, name, has_columns, weights, first_row=first_row)
