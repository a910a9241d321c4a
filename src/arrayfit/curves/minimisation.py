"""From a start to the least sum of squares, for one curve or a batch with one axis."""

from functools import partial
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, as_scalar, tree_map
from arrayfit.curves.functions import AutodiffFunction, Bounds, MeanFunction
from arrayfit.curves.linearisation import first_linearisation, linearise
from arrayfit.curves.points import Points, weighted
from arrayfit.estimators.trust_region import State, TrustRegion, select
from arrayfit.linalg.arithmetic import safe_column_norms

_FEWEST_SET_ASIDE = 32


class Minimum(NamedTuple):
    params: Array  # (..., P, 1)
    residual: Array  # (..., 1, 1) NaN if the model was not finite at the start
    R: Array  # of the weighted Jacobian
    converged: Array
    steps: Array
    rounding: Array  # the norm by which rounding moves the fitted values
    value_rounding: Array  # the same, without that of the parameters
    differences: Array | None  # (..., 1, P) the steps of finite differences


def minimise(
    backend: Backend,
    function: MeanFunction,
    points: Points,
    start: Array,
    bounds: Bounds,
    trusted: bool = False,
    most_steps: int = 1000,
) -> Minimum:
    """`start` and each bound are (..., P, 1). A `trusted` start gets an undamped first step."""
    start = start[..., 0]
    bounds = None if bounds is None else (bounds[0][..., 0], bounds[1][..., 0])
    region = _trust_region(backend, function, points, bounds, most_steps)
    linear = first_linearisation(backend, function, points, region.y_norm, bounds, start)
    state = region.start(start, linear, first_radius=2e3 if trusted else 2.0)
    state = _iterate(function, points, region, state)

    params, residual, converged = region.finish(state)
    linear = state.current.linear
    return Minimum(
        params=params[..., None],
        residual=residual[..., None, None],
        R=linear.R,
        converged=converged[..., None, None],
        steps=state.steps[..., None, None],
        rounding=region.rounding(state.current)[..., None, None],
        value_rounding=(function.eps * (region.y_norm + residual))[..., None, None],
        differences=None if linear.differences is None else linear.differences[..., None, :],
    )


def _trust_region(
    backend: Backend, function: MeanFunction, points: Points, bounds: Bounds, most_steps: int
) -> TrustRegion:
    y = weighted(backend, backend.cast(points.y, backend.highest), points.roots)
    y_norm = as_scalar(safe_column_norms(backend.xp, y[..., None])[..., 0, 0])
    at = partial(linearise, backend, function, points, y_norm, bounds)
    return TrustRegion(
        backend, at, y_norm, bounds, function.eps, function.jacobian_error, most_steps
    )


def _any_active(xp: Any, state: State) -> Array:
    return xp.any(state.active) if state.active.ndim else state.active


def _iterate(function: MeanFunction, points: Points, region: TrustRegion, state: State) -> State:
    """Once few members are left, they go on without those that have finished."""
    backend, xp = region.backend, region.backend.xp
    members = points.y.shape[0] if points.y.ndim > 1 else 1
    # Each new shape may have to be compiled.
    compiles = isinstance(function, AutodiffFunction) or not backend.is_concrete(state.radius)
    few = members // (8 if compiles else 2)
    if few < (_FEWEST_SET_ASIDE * 8 if compiles else _FEWEST_SET_ASIDE):
        return backend.flow.loop(partial(_any_active, xp), region.step, state)

    state = backend.flow.loop(lambda s: xp.count_nonzero(s.active) > few, region.step, state)
    if not backend.flow.possibly(state.active):
        return state
    count = few if compiles else backend.flow.at_most(xp.count_nonzero(state.active), few)
    slow = xp.argsort(backend.cast(~state.active, xp.int8), stable=True)[:count]

    def take(array: Array) -> Array:
        return xp.take(array, slow, axis=0)

    x = points.x if function.is_shared(points.x) else take(points.x)
    points = Points(x, *tree_map(take, points[1:]))
    bounds = tree_map(take, region.bounds)
    region = _trust_region(backend, function, points, bounds, region.most_steps)
    finished = _iterate(function, points, region, tree_map(take, state))

    place = xp.clip(xp.cumulative_sum(backend.cast(state.active, slow.dtype)) - 1, 0, count - 1)
    finished = tree_map(lambda array: xp.take(array, place, axis=0), finished)
    return select(backend, state.active, finished, state)
