"""What a user's function allows, found by trying it on some rows and confirmed on all."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, backend_of, tree_map
from arrayfit.backends.precision import SINGLE, Precision
from arrayfit.curves.conclusion import CurveOptions
from arrayfit.curves.estimation import CurveArrays, counted_weights
from arrayfit.curves.functions import AutodiffFunction, MeanFunction, PlainFunction
from arrayfit.curves.points import FEWEST_ROWS_IN_BLOCKS, weighted
from arrayfit.inputs.arrays import shared_backend
from arrayfit.linalg.arithmetic import safe_column_norms
from arrayfit.linalg.solution import Status
from arrayfit.results.estimates import Estimates

_TRIAL_ROWS = 64
_TRIAL_BLOCKS = 8


def with_autodiff(
    model: Callable[..., Any], backend: Backend, arrays: CurveArrays, precision: Precision
) -> AutodiffFunction | None:
    """The function as its own library differentiates it, if that library can."""
    if backend is NUMPY:
        return None
    x, start = _first_member(backend, arrays.x, arrays.start, arrays.y.ndim - 1, precision)
    with backend.full_precision():
        if (autodiff := backend.autodiff.model(model, x, start)) is None:
            return None
        _require_shape(autodiff.values(x, start), arrays.y.shape[-1])
    return AutodiffFunction(autodiff, x_axes=x.ndim, eps=precision.eps, by_rows=False)


def without_autodiff(
    model: Callable[..., Any], backend: Backend, arrays: CurveArrays, working: Precision
) -> PlainFunction:
    """The function with the shortcuts that it seems to allow: blocks, batches and dual numbers."""
    x, y, _, start, bounds = arrays
    if backend is not NUMPY:
        backend, x, start = _on_their_engine(x, y, start)
    n, is_batch = y.shape[-1], y.ndim > 1
    x, start = _first_member(backend, x, start, y.ndim - 1, working)
    function = PlainFunction(model, x_axes=x.ndim, eps=working.eps)

    with backend.full_precision():
        # Only a fit that would call it on parts of the data needs to know whether it may.
        by_rows = (
            _comes_in_parts(y) and x.ndim == 1 and _treats_rows_alone(backend, function, x, start)
        )
        if by_rows:
            x = x[:: max(n // FEWEST_ROWS_IN_BLOCKS, 1)]
        values = function.values(backend, x, start, strict=True)
        _require_shape(values, x.shape[0] if by_rows else n)
        eps = _eps_of(backend, function, values)

        broadcasts = is_batch and by_rows and _broadcasts(backend, function, x, start)
        # On a bound a slope may be infinite, where a one-sided difference still leads away.
        takes_duals = backend is NUMPY and bounds is None and (broadcasts or not is_batch)
        if takes_duals:
            rows = slice(None, None, max(len(x) // _TRIAL_ROWS, 1) if by_rows else 1)
            takes_duals = _takes_duals(function, x[rows], start, values[rows], eps)
    return PlainFunction(model, broadcasts, takes_duals, x_axes=x.ndim, eps=eps, by_rows=by_rows)


def confirmed(
    backend: Backend, options: CurveOptions, arrays: CurveArrays, found: Estimates
) -> MeanFunction:
    """The function itself, if plain calls on each member's whole x give the fit's residuals.

    Otherwise one without shortcuts. A trial can miss that a function ties its points together, as
    when the start holds a zero, and no trial can show that it is safe on threads.
    """
    function = options.function
    if not (isinstance(function, PlainFunction) and function.by_rows):
        return function
    plain = replace(function, broadcasts=False, takes_duals=False, by_rows=False)
    differs = backend.call_detached(_differs, (arrays, found), options._replace(function=plain))
    return plain if backend_of(differs).to_host(differs).any() else function


def _differs(
    backend: Backend, parts: tuple[CurveArrays, Estimates], options: CurveOptions
) -> Array:
    xp, ((x, y, weights, start, _), found) = backend.xp, parts
    dtype, batch = options.working.dtype(backend), found.status.shape
    evidence = found.evidence
    assert evidence is not None
    failed = xp.isnan(found.design_coef)
    params = xp.where(failed, backend.cast(start, dtype), backend.cast(found.design_coef, dtype))
    x = xp.broadcast_to(backend.cast(x, dtype), (*batch, x.shape[-1]))
    y = xp.broadcast_to(backend.cast(y, dtype), x.shape)[..., None]
    values = options.function.values(backend, x, params)[..., None]
    weights = tree_map(lambda w: xp.broadcast_to(w, x.shape)[..., None], weights)
    weights = counted_weights(backend, x, y, weights, options)
    roots = tree_map(lambda w: xp.sqrt(backend.cast(w, dtype)) / evidence.root_weight, weights)
    residual, size = (safe_column_norms(xp, weighted(backend, a, roots)) for a in (y - values, y))
    if roots is None:  # the evidence holds a root mean square
        residual, size = residual / evidence.root_weight, size / evidence.root_weight
    eps = max(options.function.eps, float(xp.finfo(evidence.residual.dtype).eps))
    differs = xp.abs(residual - evidence.residual) > 1e-10 * residual + 16 * eps * (size + residual)
    # Values that were wrong only now and then would have stalled the iteration.
    return differs if batch else differs | (found.status == int(Status.STOPPED_EARLY))


def _comes_in_parts(y: Array) -> bool:
    return bool(y.ndim > 1 or y.shape[-1] > FEWEST_ROWS_IN_BLOCKS)


def _first_member(
    backend: Backend, x: Array, start: Array, batch_axes: int, precision: Precision
) -> tuple[Array, Array]:
    first, dtype = (*[0] * batch_axes, ...), precision.dtype(backend)
    x = backend.autodiff.detach(backend.adopt(x))
    return backend.cast(x[first], dtype), backend.cast(backend.adopt(start)[first], dtype)


def _on_their_engine(x: Array, y: Array, start: Array) -> tuple[Backend, Array, Array]:
    """The backend that will call the function, which on a CPU is NumPy's, and x and the start."""
    views = {
        name: backend_of(array).host_view(backend_of(array).autodiff.detach(array))
        for name, array in dict(x=x, y=y, start=start).items()
    }
    engine = shared_backend(views, numpy_may_lead=True)
    if not all(backend_of(array).is_concrete(array) for array in views.values()):
        raise TypeError(f"the model cannot be traced. Write it with {engine.name}'s own functions.")
    return engine, views["x"], views["start"]


def _eps_of(backend: Backend, function: MeanFunction, values: Array) -> float:
    """A function may work in float32, whatever it is given."""
    return SINGLE.eps if backend.bits(values.dtype) <= 32 else function.eps


def _gives(backend: Backend, function: PlainFunction, x: Array, params: Array, want: Array) -> bool:
    try:
        got = backend.to_host(function.values(backend, x, params))
    except Exception:  # whatever the function makes of a shape that it did not expect
        return False
    tolerance, want = 16 * _eps_of(backend, function, want), backend.to_host(want)
    if got.shape != want.shape:
        return False
    return np.array_equal(got, want) or np.allclose(got, want, tolerance, 0, equal_nan=True)


def _treats_rows_alone(backend: Backend, function: PlainFunction, x: Array, start: Array) -> bool:
    """Whether parts of x give the values that they have within it. A sample stands for a long x."""
    is_long = x.shape[0] > FEWEST_ROWS_IN_BLOCKS
    x = x[:: max(x.shape[0] // FEWEST_ROWS_IN_BLOCKS, 1)]
    try:
        values = function.values(backend, x, start, strict=True)
    except Exception:  # as when it holds an array of all rows. A plain call will raise a true error
        return False
    n = x.shape[0]
    count = min(_TRIAL_ROWS, n // 2)
    parts = [slice(0, count), slice(n - count, n), slice(0, n, max(n // 7, 2))]
    if is_long:
        edges = [n * i // _TRIAL_BLOCKS for i in range(_TRIAL_BLOCKS + 1)]
        parts += [slice(*ends) for ends in pairwise(edges)]
    return values.shape == x.shape and all(
        _gives(backend, function, x[rows], start, values[rows]) for rows in parts
    )


def _broadcasts(backend: Backend, function: PlainFunction, x: Array, start: Array) -> bool:
    """Whether it takes two members at once, with one x or with one for each."""
    pair = backend.xp.stack([start, 1.01 * start])
    want, together = function.values(backend, x, pair), replace(function, broadcasts=True)
    return all(_gives(backend, together, own, pair, want) for own in (x, backend.xp.stack([x, x])))


def _takes_duals(function: PlainFunction, x: Array, start: Array, want: Array, eps: float) -> bool:
    xp = NUMPY.xp
    try:
        values, columns, _ = function.by_duals(NUMPY, x, start)
        agrees = values.shape == want.shape and xp.max(abs(values - want)) <= 64 * eps * xp.max(
            abs(want)
        )
    except Exception:  # whatever the function makes of an argument that it did not expect
        return False
    return bool(agrees and all(xp.all(xp.isfinite(column)) for column in columns))


def _require_shape(values: Array, n: int) -> None:
    if tuple(values.shape) != (n,):
        raise ValueError(
            f"the model gave shape {tuple(values.shape)}, but needs a value for each of {n} points."
        )
