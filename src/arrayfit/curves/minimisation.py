"""From a start to the minimum, for a model on its rows. There is at most one batch axis here."""

from functools import partial
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.backends.precision import highest_precision
from arrayfit.curves.functions import AutodiffFunction, Bounds, MeanFunction
from arrayfit.estimators.trust_region import Linearisation, Search, Setting, State
from arrayfit.linalg.arithmetic import add_trees, diagonal, everywhere, nonzero, safe_column_norms
from arrayfit.linalg.qr import Factor, merge_factors, triangularise

FEWEST_ROWS_IN_BLOCKS = 2**14
_MOST_CALIBRATIONS = 8
_FEWEST_SET_ASIDE = 32


class Points(NamedTuple):
    x: Array  # as the model takes it, with or without the batch axis
    y: Array  # (..., n)
    roots: Array | None  # (..., n) of the weights over the largest


class Minimum(NamedTuple):
    params: Array  # (..., P, 1)
    residual: Array  # (..., 1, 1) NaN if the model was not finite at the start
    R: Array  # of the weighted Jacobian
    converged: Array
    steps: Array
    rounding: Array  # as `Search.rounding`
    value_rounding: Array  # that of the values alone
    differences: Array | None  # (..., 1, P) their steps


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
    search = _search(backend, function, points, bounds, most_steps)
    state = search.start(start, _first_linearisation(backend, function, search, start))
    state = _run(
        backend,
        function,
        points,
        bounds,
        most_steps,
        state._replace(radius=state.radius * (1e3 if trusted else 1)),
    )
    params, residual, reached = search.finish(state)
    local, rounding = state.point.local, search.rounding(state.point)
    value_rounding = function.eps * (search.y_norm + residual)
    return Minimum(
        params,
        residual,
        local.factor.R,
        reached,
        state.steps,
        rounding,
        value_rounding,
        local.carried,
    )


def weighted(backend: Backend, values: Array, roots: Array | None) -> Array:
    """Rows are the last axis. A zero weight removes even a NaN."""
    return values if roots is None else backend.blocks.weigh(values, roots)


def residual_norm(backend: Backend, function: MeanFunction, points: Points, params: Array) -> Array:
    def squares(x: Array, y: Array, roots: Array | None) -> Array:
        misses = weighted(backend, y - function.values(backend, x, params[..., 0]), roots)
        return backend.linalg.column_dots(misses[..., None], misses[..., None])

    return backend.xp.sqrt(_reduce_points(backend, squares, add_trees, points))


def _reduce_points(backend: Backend, function: Any, merge: Any, points: Points) -> Any:
    """For a model that may be given some rows at a time."""
    x, y, roots = tree_map(lambda array: array[..., None], points)
    return backend.blocks.reduce_rows(
        lambda *block: function(*tree_map(lambda array: array[..., 0], block)),
        merge,
        (backend.xp.broadcast_to(x, y.shape), y, roots),
        max(FEWEST_ROWS_IN_BLOCKS, backend.blocks.block_entries // 32),
    )


def _search(
    backend: Backend, function: MeanFunction, points: Points, bounds: Bounds, most_steps: int
) -> Search:
    y = weighted(backend, backend.cast(points.y, backend.highest), points.roots)
    y_norm = safe_column_norms(backend.xp, y[..., None])
    linearise = partial(_linearise, backend, function, points, y_norm, bounds)
    return Search(
        backend,
        linearise,
        y_norm,
        bounds,
        Setting(function.eps, function.jacobian_error, most_steps),
    )


def _run(
    backend: Backend,
    function: MeanFunction,
    points: Points,
    bounds: Bounds,
    most_steps: int,
    state: State,
) -> State:
    """Once few members are left, they go on without those that have arrived."""
    xp, search = backend.xp, _search(backend, function, points, bounds, most_steps)
    members = points.y.shape[0] if points.y.ndim > 1 else 1
    # Each new shape may have to be compiled.
    compiles = isinstance(function, AutodiffFunction) or not backend.is_concrete(state.radius)
    few = members // (8 if compiles else 2)
    if few < (_FEWEST_SET_ASIDE * 8 if compiles else _FEWEST_SET_ASIDE):
        return backend.flow.loop(search.active, search.step, state)

    def active(state: State) -> Array:
        flags = search.active(state)
        return flags & (xp.count_nonzero(flags) > few)

    state = backend.flow.loop(active, search.step, state)
    flags = search.active(state)
    if not backend.flow.possibly(flags):
        return state
    slow = xp.argsort(backend.cast(~flags[:, 0, 0], xp.int8), stable=True)
    slow = slow[: few if compiles else backend.flow.at_most(xp.count_nonzero(flags), few)]

    def take(array: Array) -> Array:
        return xp.take(array, slow, axis=0)

    own = Points(
        points.x if function.is_shared(points.x) else take(points.x), *tree_map(take, points[1:])
    )
    finished = _run(
        backend, function, own, tree_map(take, bounds), most_steps, tree_map(take, state)
    )
    place = xp.clip(
        xp.cumulative_sum(backend.cast(flags[:, 0, 0], slow.dtype)) - 1, 0, slow.shape[0] - 1
    )
    return backend.flow.select(
        flags, tree_map(lambda array: xp.take(array, place, axis=0), finished), state
    )


def _first_linearisation(
    backend: Backend, function: MeanFunction, search: Search, start: Array
) -> Linearisation:
    """A parameter's size is only a guess at its step: it may be zero, or a timestamp."""
    if not function.by_differences:
        return search.linearise(start, None)
    xp = backend.xp
    steps = first = function.eps ** (1 / 3) * nonzero(xp, xp.abs(start.mT))
    for _ in range(_MOST_CALIBRATIONS):
        local = search.linearise(start, steps)
        norms = safe_column_norms(xp, local.factor.R)
        unfelt = (norms == 0) & (local.carried == steps) & (start.mT == 0)
        better = xp.where(
            xp.isfinite(norms), xp.where(unfelt, 1e3 * steps, local.carried), steps / 1e3
        )
        if not backend.flow.possibly((better > 30 * steps) | (better < steps / 30)):
            return local
        steps = backend.cast(better, steps.dtype)
    # No step has an effect while an amplitude is zero.
    return search.linearise(start, xp.where(norms > 0, steps, first))


def _linearise(
    backend: Backend,
    function: MeanFunction,
    points: Points,
    y_norm: Array,
    bounds: Bounds,
    params: Array,
    steps: Array | None,
) -> Linearisation:
    """By the Gram matrix of `[J | r]`, or by QR where that would lose too much."""
    xp, count, n = backend.xp, params.shape[-2], points.y.shape[-1]
    flat, flat_steps, flat_bounds = (
        params[..., 0],
        tree_map(lambda s: s[..., 0, :], steps),
        tree_map(lambda b: b[..., 0], bounds),
    )

    def evaluate(x: Array, y: Array, roots: Array | None) -> tuple[Array, Array | None]:
        values, columns, bends = function.linearised(backend, x, flat, flat_steps, flat_bounds)
        columns = [*columns, y - values]
        matrix = xp.stack([_spread(backend, column, y) for column in columns], axis=-2)
        matrix = weighted(backend, matrix, None if roots is None else roots[..., None, :]).mT
        bends = [weighted(backend, bend, roots) for bend in bends]
        return matrix, xp.stack([xp.vecdot(b, b) for b in bends], axis=-1)[
            ..., None, :
        ] if bends else None

    whole = None if function.by_rows and n > FEWEST_ROWS_IN_BLOCKS else evaluate(*points)

    def reduce(function: Any, merge: Any) -> Any:
        if whole is not None:
            return function(*whole)
        return _reduce_points(backend, lambda *block: function(*evaluate(*block)), merge, points)

    gram, bends = reduce(
        lambda matrix, bends: (backend.linalg.cross(matrix, matrix), bends), add_trees
    )
    norms = xp.sqrt(diagonal(xp, gram))
    unit = gram / (norms.mT * nonzero(xp, norms))
    R = backend.linalg.cholesky(unit[..., :count, :count])
    projected = R @ backend.linalg.solve_cholesky(R, unit[..., :count, count:])
    left = xp.sqrt(xp.abs(1 - xp.sum(projected * projected, axis=-2, keepdims=True)))
    factor = Factor(
        R * norms[..., :count], projected * norms[..., count:], left * norms[..., count:]
    )
    sound = everywhere(xp, diagonal(xp, R) > highest_precision(backend).eps ** 0.2) & everywhere(
        xp, xp.isfinite(unit[..., :count, :]) & (norms < xp.inf)
    )

    def by_qr() -> Factor:
        return reduce(
            lambda matrix, _: triangularise(backend, matrix, count, count),
            partial(merge_factors, backend),
        )

    factor = backend.flow.when(~sound & ~xp.isnan(norms[..., count:]), by_qr, factor)
    if steps is not None:
        steps = _better_steps(
            backend, function, steps, factor, xp.sqrt(bends), y_norm + norms[..., count:]
        )
    return Linearisation(factor, ~sound, steps)


def _spread(backend: Backend, column: Any, y: Array) -> Array:
    if isinstance(column, float):
        return backend.xp.full_like(y, column)
    column = backend.cast(column, y.dtype)
    return column if column.shape == y.shape else backend.xp.broadcast_to(column, y.shape)


def _better_steps(
    backend: Backend,
    function: MeanFunction,
    steps: Array,
    factor: Factor,
    bends: Array,
    size: Array,
) -> Array:
    """The steps that balance rounding against the curvature, which the last ones measured."""
    xp = backend.xp
    slopes = safe_column_norms(xp, factor.R)
    reach = size / slopes  # the change in a parameter that would double the values
    straight = xp.minimum(reach, steps * (steps * slopes / bends))
    best = straight * (function.eps * reach / straight) ** (1 / 3)
    best = xp.minimum(xp.maximum(best, steps / 1e3), steps * 1e3)
    best = xp.where(xp.isfinite(best) & (slopes > 0), best, steps)
    overshot = (slopes == 0) & (bends > 0)  # both sides lie beyond a peak
    return backend.cast(xp.where(overshot, steps / 1e3, best), steps.dtype)
