"""Fitted values, in the centred form that keeps its digits far from the origin."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, backend_of, graph_break, is_chunked
from arrayfit.core.inputs import numeric_array, shared_backend
from arrayfit.core.precision import Precision, precision_of
from arrayfit.core.rows import block_rows
from arrayfit.linear.estimation import Estimates


class _Request(NamedTuple):
    precision: Precision
    differentiated: bool


@graph_break
def predict(estimates: Estimates, X: Any) -> Array:
    X = numeric_array(X, "X")
    *batch, columns = estimates.shift.shape
    _check_columns(X, columns)
    if is_chunked(X):
        if batch or X.ndim > 2:
            raise ValueError("a Dask array is predicted by a single fit, without batch axes.")
        return backend_of(X).map_chunks(partial(predict, estimates._replace(factor=None)), X)
    backend = shared_backend({"X": X, "the fit": estimates.coef}, numpy_may_lead=True)
    if batch and list(X.shape[:-2]) not in ([], batch):
        raise ValueError(
            f"X has batch axes {tuple(X.shape[:-2])}, but the fit has {tuple(batch)}. "
            "Pass rows for each member, or one 2-D X for all."
        )
    arrays = (X, estimates.shift, estimates.coef, estimates.value_at_shift)
    return _differentiable_call(backend, _fitted_values, arrays)


@graph_break
def predict_by_member(estimates: Estimates, X: Array, members: np.ndarray) -> Array:
    """The fitted value of each row of X under the member that it names."""
    backend = shared_backend({"X": X, "the fit": estimates.coef}, numpy_may_lead=True)
    _check_columns(X, estimates.shift.shape[-1])
    arrays = (X, members, estimates.shift, estimates.coef, estimates.value_at_shift)
    return _differentiable_call(backend, _fitted_by_member, arrays)


def _check_columns(X: Array, columns: int) -> None:
    if X.ndim == 0 or (X.shape[-1] if X.ndim > 1 else 1) != columns:
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit has {columns} columns. "
            f"X needs shape (rows, {columns}); a single row is (1, {columns})."
        )


def _differentiable_call(
    backend: Backend, function: Callable[..., Array], arrays: tuple[Array, ...]
) -> Array:
    precision = precision_of(backend, arrays[0])
    return backend.call_with_rule(
        lambda arrays: backend.call(function, arrays, _Request(precision, differentiated=False)),
        lambda _: None,
        lambda arrays, _: backend.call(function, arrays, _Request(precision, differentiated=True)),
        arrays,
    )


def _fitted_by_member(backend: Backend, arrays: tuple[Array, ...], request: _Request) -> Array:
    X, members, *parts = arrays
    X, coef = X[:, None] if X.ndim == 1 else X, parts[1]

    def fit_block(block: Array, members: Array) -> Array:
        own = (backend.take_rows(part, members[:, 0]) for part in parts)
        fitted = _fitted_values(backend, (block[:, None, :], *own), request)
        return fitted if coef.ndim == 2 else fitted[:, 0, :]

    size = block_rows(backend, X, math.prod(coef.shape[1:]))
    fitted = backend.map_rows(fit_block, (X, members[:, None]), size)
    return fitted[:, 0] if coef.ndim == 2 else fitted


def _fitted_values(backend: Backend, arrays: tuple[Array, ...], request: _Request) -> Array:
    xp, (X, shift, coef, value) = backend.xp, arrays
    X = X[:, None] if X.ndim == 1 else X
    one_target = coef.ndim == shift.ndim
    if one_target:
        coef, value = coef[..., None], value[..., None]
    wider = xp.result_type(backend.float_for(X.dtype), coef.dtype)
    shift, value = (backend.cast(part[..., None, :], wider) for part in (shift, value))
    coef = backend.cast(coef, wider)

    def fit_block(block: Array) -> Array:
        shifted = backend.subtract(block, shift)
        if not request.differentiated:
            return backend.matmul(shifted, coef) + value
        # A row that holds NaN still predicts NaN, but leaves the coefficients' derivative alone.
        fitted = backend.matmul(backend.finite(shifted), coef) + value
        return xp.where(xp.all(xp.isfinite(shifted), axis=-1, keepdims=True), fitted, xp.nan)

    fitted = backend.map_rows(fit_block, (X,), block_rows(backend, X, coef.shape[-1]))
    fitted = backend.cast(fitted, request.precision.dtype(backend))
    return fitted[..., 0] if one_target else fitted
