"""Fitted values, in the centred form that keeps its digits far from the origin."""

from typing import Any

from arrayfit.backends import Array, Backend
from arrayfit.core.inputs import numeric_array, shared_backend
from arrayfit.core.precision import Precision, precision_of
from arrayfit.core.rows import block_rows
from arrayfit.linear.estimation import Estimates


def predict(estimates: Estimates, X: Any) -> Array:
    X = numeric_array(X, "X")
    backend = shared_backend({"X": X, "the fit": estimates.coef}, numpy_may_lead=True)
    *batch, columns = estimates.shift.shape
    shape = (*X.shape, 1) if X.ndim == 1 else tuple(X.shape)
    if len(shape) < 2 or shape[-1] != columns:
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit has {columns} columns. "
            f"X needs shape (rows, {columns}); a single row is (1, {columns})."
        )
    if batch and list(shape[:-2]) not in ([], batch):
        raise ValueError(
            f"X has batch axes {shape[:-2]}, but the fit has {tuple(batch)}. "
            "Pass rows for each member, or one 2-D X for all."
        )
    arrays = (X, estimates.shift, estimates.coef, estimates.value_at_shift)
    return backend.call(_fitted_values, arrays, precision_of(backend, X))


def _fitted_values(
    backend: Backend, X: Array, shift: Array, coef: Array, value: Array, precision: Precision
) -> Array:
    X = X[:, None] if X.ndim == 1 else X
    one_target = coef.ndim == shift.ndim
    if one_target:
        coef, value = coef[..., None], value[..., None]
    dtype = precision.dtype(backend)
    wider = backend.xp.result_type(dtype, coef.dtype)
    shift, value = (backend.cast(part[..., None, :], wider) for part in (shift, value))
    coef = backend.cast(coef, wider)

    def fit_block(block: Array) -> Array:
        return backend.cast(backend.matmul(backend.subtract(block, shift), coef) + value, dtype)

    fitted = backend.map_rows(fit_block, (X,), block_rows(backend, X))
    return fitted[..., 0] if one_target else fitted
