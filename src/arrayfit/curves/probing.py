"""What a user's function allows, found by trying it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, backend_of, tree_map
from arrayfit.backends.precision import SINGLE, Precision
from arrayfit.curves.conclusion import CurveEstimates, CurveOptions
from arrayfit.curves.estimation import CurveArrays, counted_weights
from arrayfit.curves.functions import AutodiffFunction, MeanFunction, PlainFunction
from arrayfit.curves.minimisation import FEWEST_ROWS_IN_BLOCKS, weighted
from arrayfit.inputs.arrays import shared_backend
from arrayfit.linalg.arithmetic import safe_column_norms
from arrayfit.linalg.solution import Status

_TRIAL_ROWS = 64


def probe(
    model: Callable[..., Any],
    backend: Backend,
    x: Array,
    x_axes: int,
    y: Array,
    start: Array,
    precision: Precision,
    working: Precision,
    bounded: bool,
) -> tuple[MeanFunction, Precision]:
    """The way to a function's Jacobian, found by trying it on the first member."""
    dtype = precision.dtype(backend)
    own_x, own_start = (
        backend.cast(
            backend.autodiff.detach(backend.adopt(array))[(*[0] * (array.ndim - axes), ...)], dtype
        )
        for array, axes in ((x, x_axes), (start, 1))
    )
    with backend.full_precision():
        if (autodiff := backend.autodiff.model(model, own_x, own_start)) is not None:
            _require_shape(autodiff.values(own_x, own_start), y)
            return AutodiffFunction(
                autodiff, x_axes=x_axes, eps=precision.eps, by_rows=False
            ), precision
    # On a bound a slope may be infinite, where a one-sided difference still leads away.
    return _without_autodiff(model, x, x_axes, y, start, working, try_duals=not bounded), working


def confirmed(
    backend: Backend, options: CurveOptions, arrays: CurveArrays, found: CurveEstimates
) -> MeanFunction:
    """The function itself, if plain calls on each member's whole x give the fit's residuals.

    Otherwise one without shortcuts. A zero in the start can hide that a function ties its points
    together, and no trial can show that it is safe on threads.
    """
    function = options.function
    in_parts = arrays.y.ndim > 1 or arrays.y.shape[-1] > FEWEST_ROWS_IN_BLOCKS
    if not (isinstance(function, PlainFunction) and function.by_rows and in_parts):
        return function
    plain = replace(function, broadcasts=False, takes_duals=False, by_rows=False)
    differs = backend.call_detached(_differs, (arrays, found), options._replace(function=plain))
    return plain if backend_of(differs).to_host(differs).any() else function


def _differs(
    backend: Backend, parts: tuple[CurveArrays, CurveEstimates], options: CurveOptions
) -> Array:
    xp, ((x, y, weights, start, _), found) = backend.xp, parts
    dtype, batch = options.working.dtype(backend), found.own_params.shape[:-2]
    failed = xp.isnan(found.own_params[..., 0])
    params = xp.where(
        failed, backend.cast(start, dtype), backend.cast(found.own_params[..., 0], dtype)
    )
    x = xp.broadcast_to(backend.cast(x, dtype), (*batch, x.shape[-1]))
    y = xp.broadcast_to(backend.cast(y, dtype), x.shape)[..., None]
    values = options.function.values(backend, x, params)[..., None]
    weights = tree_map(lambda w: xp.broadcast_to(w, x.shape)[..., None], weights)
    weights = counted_weights(backend, x, y, weights, options)
    roots = tree_map(lambda w: xp.sqrt(backend.cast(w, dtype)) / found.root_largest, weights)
    residual, size = (safe_column_norms(xp, weighted(backend, a, roots)) for a in (y - values, y))
    eps = max(options.function.eps, float(xp.finfo(found.residual.dtype).eps))
    differs = xp.abs(residual - found.residual) > 1e-10 * residual + 16 * eps * (size + residual)
    # Values that were wrong only now and then would have stalled the descent.
    return differs if batch else differs | (found.status == int(Status.STOPPED_EARLY))


def _without_autodiff(
    model: Callable[..., Any],
    x: Array,
    x_axes: int,
    y: Array,
    start: Array,
    working: Precision,
    *,
    try_duals: bool,
) -> MeanFunction:
    views = {
        name: backend_of(a).host_view(backend_of(a).autodiff.detach(a))
        for name, a in dict(x=x, y=y, start=start).items()
    }
    engine = shared_backend(views, numpy_may_lead=True)
    if not all(backend_of(array).is_concrete(array) for array in views.values()):
        raise TypeError(f"the model cannot be traced. Write it with {engine.name}'s own functions.")
    with engine.full_precision():
        x, start = (
            engine.cast(engine.adopt(views[name]), working.dtype(engine)) for name in ("x", "start")
        )
        x, start = (
            engine.xp.reshape(x, (-1, *x.shape[-x_axes:]))[0, ...],
            engine.xp.reshape(start, (-1, start.shape[-1]))[0, :],
        )
        return _tried(model, engine, x, y, start, working, try_duals and engine is NUMPY)


def _tried(
    call: Callable[..., Any],
    backend: Backend,
    x: Array,
    y: Array,
    start: Array,
    working: Precision,
    try_duals: bool,
) -> MeanFunction:
    """`x` and `start` are those of one member."""
    xp, x_axes, model = backend.xp, x.ndim, PlainFunction(call, x_axes=x.ndim, eps=working.eps)
    values = model.values(backend, x, start, strict=True)
    _require_shape(values, y)
    if backend is NUMPY and np.may_share_memory(values, model.values(backend, x, start)):
        model = replace(model, call=lambda *arguments: np.array(call(*arguments)))
        values = values.copy()
    eps = SINGLE.eps if backend.bits(values.dtype) <= 32 else working.eps

    def agrees(attempt: Callable[[], Array], want: Array) -> bool:
        try:
            got, want = backend.to_host(attempt()), backend.to_host(want)
        except Exception:  # whatever the function makes of a part that it did not expect
            return False
        if got.shape != want.shape:
            return False
        return np.array_equal(got, want) or np.allclose(got, want, 16 * eps, 0, equal_nan=True)

    def gives_part(rows: slice) -> bool:
        return agrees(lambda: model.values(backend, x[rows], start), values[rows])

    n = y.shape[-1]
    count = min(_TRIAL_ROWS, n // 2)
    parts = [slice(0, count), slice(n - count, n), slice(0, n, max(n // 7, 2))]
    if n > FEWEST_ROWS_IN_BLOCKS:  # then it would be given blocks, so every one must agree
        parts += [
            slice(i, min(i + FEWEST_ROWS_IN_BLOCKS, n)) for i in range(0, n, FEWEST_ROWS_IN_BLOCKS)
        ]
    by_rows = x_axes == 1 and all(map(gives_part, parts))
    if y.ndim > 1 and by_rows:
        pair, together = xp.stack([start, 1.01 * start]), replace(model, broadcasts=True)
        want = model.values(backend, x, pair)
        if all(
            agrees(partial(together.values, backend, each, pair), want)
            for each in (x, xp.stack([x, x]))
        ):
            model = together
    if try_duals and (y.ndim == 1 or model.broadcasts):
        rows = slice(None, None, max(n // _TRIAL_ROWS, 1) if by_rows else 1)
        model = replace(model, takes_duals=_takes_duals(model, x[rows], start, values[rows], eps))
    return replace(model, eps=eps, by_rows=by_rows)


def _takes_duals(model: PlainFunction, x: Array, start: Array, want: Array, eps: float) -> bool:
    try:
        values, columns, _ = model.by_duals(NUMPY, x, start)
    except Exception:  # whatever the function makes of an argument that it did not expect
        return False
    agrees = (
        values.shape == want.shape and np.abs(values - want).max() <= 64 * eps * np.abs(want).max()
    )
    return bool(agrees and all(np.isfinite(column).all() for column in columns))


def _require_shape(values: Array, y: Array) -> None:
    if tuple(values.shape) != (y.shape[-1],):
        raise ValueError(
            f"the model gave shape {tuple(values.shape)}, but needs a value for each of "
            f"{y.shape[-1]} points."
        )
