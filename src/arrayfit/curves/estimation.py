"""From arrays to the numbers of a curve's fit, inside a backend call: nothing here can raise."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, DType, tree_leaves, tree_map
from arrayfit.core.arithmetic import everywhere, nonzero, row_norms, safe_column_norms
from arrayfit.core.precision import Precision, precision_of, widest
from arrayfit.core.rank import is_estimable
from arrayfit.core.rows import (
    Frame,
    Rows,
    count_dropped,
    count_rows,
    read_weights,
    sum_log_weights,
    without_missing,
)
from arrayfit.core.sandwich import kept_directions
from arrayfit.core.solution import Status
from arrayfit.curves.descent import (
    FEWEST_ROWS_IN_BLOCKS,
    Minimum,
    Points,
    Task,
    descend,
    residual_norm,
    weighted,
)
from arrayfit.curves.dual import Dual, Maths
from arrayfit.curves.models import Bounds, Named, as_duals
from arrayfit.curves.starts import best_minimum, find_start, many_starts
from arrayfit.design.basis import extent
from arrayfit.solvers import closed_form

_SAMPLE_ROWS = 2048


class CurveArrays(NamedTuple):
    """Each has y's number of batch axes, of its sizes or of size 1."""

    x: Array
    y: Array  # (..., n)
    weights: Array | None  # (..., n)
    start: Array | None  # (..., P)
    bounds: Bounds  # each (..., P)


class CurveOptions(NamedTuple):
    task: Task
    precision: Precision  # of the answer
    working: Precision  # of the model
    drop_missing: bool


class CurveEstimates(NamedTuple):
    """Each has the batch axes and two more. Numbers without a unit are in the model's own form."""

    params: Array  # (..., P, 1) the user's
    stderr: Array
    root: Array  # (..., P, P) of their covariance, over the residuals' variance
    own_params: Array
    own_root: Array  # with the null directions beyond the rank
    placing: Array | None  # (..., 1, 2) the origin and unit of a named curve's u
    differences: Array | None
    residual: Array  # its weighted norm, with the largest weight as 1
    noise: Array  # the same, but NaN if it tells nothing of errors
    y_spread: Array  # the norm of the centred y
    root_largest: Array  # of the largest weight
    log_weights: Array
    n_obs: Array
    n_dropped: Array
    rank: Array
    status: Array
    steps: Array
    idle: Array  # (..., P, 1) the parameters that do not move the curve
    aliased: Array  # (..., P, 1)


def estimate(backend: Backend, arrays: CurveArrays, options: CurveOptions) -> CurveEstimates:
    xp, x_axes = backend.xp, options.task.x_axes
    batch = np.broadcast_shapes(
        *(a.shape[:-1] for a in tree_leaves(arrays[1:])), arrays.x.shape[:-x_axes]
    )
    members = (math.prod(batch),) if math.prod(batch) > 1 else ()

    def flat(array: Array, own_axes: int = 1) -> Array:
        own = array.shape[array.ndim - own_axes :]
        return xp.reshape(xp.broadcast_to(array, (*batch, *own)), (*members, *own))

    shared = math.prod(arrays.x.shape[:-x_axes]) == 1
    x = xp.reshape(arrays.x, arrays.x.shape[-x_axes:]) if shared else flat(arrays.x, x_axes)
    columns = tree_map(lambda array: flat(array)[..., None], arrays[1:])
    if options.task.by_rows and backend.is_concrete(arrays.y):
        own_x = None if shared else x[..., None]
        found = backend.map_members(
            lambda own: _of_members(backend, x if shared else own[1][..., 0], own[0], options),
            (columns, own_x),
            cost=3,
        )
    else:
        found = _of_members(backend, x, columns, options)
    return tree_map(lambda array: xp.reshape(array, (*batch, *array.shape[-2:])), found)


def counted_weights(
    backend: Backend, x: Array, y: Array, weights: Array | None, options: CurveOptions
) -> Array | None:
    """The weights, (..., n, 1) like y, with zero for each row that is dropped."""
    if not options.drop_missing:
        return weights
    return without_missing(
        backend, x[..., None] + backend.xp.zeros_like(y, dtype=x.dtype), y, weights
    )


def _of_members(
    backend: Backend,
    x: Array,
    columns: tuple[Any, ...],
    options: CurveOptions,
) -> CurveEstimates:
    y, given_weights, start, bounds = columns
    xp, task, dtype = backend.xp, options.task, options.working.dtype(backend)
    weights = counted_weights(backend, x, y, given_weights, options)
    rows = Rows(
        backend, options.working, False, y, y, read_weights(backend, weights), Frame(None, None)
    )
    roots = None if weights is None else rows.root_weights(rows.arrays[2])[..., 0]
    start, bounds = tree_map(lambda array: backend.cast(array, dtype), (start, bounds))
    points, placing = Points(x, backend.cast(y[..., 0], dtype), roots), None

    if start is None:
        assert isinstance(task.model, Named)
        curve = task.model.curve
        placing = _placing(backend, x, weights, curve.origin, dtype, options.precision)
        in_u = points._replace(x=to_u(backend, x, placing))
        sample = _sample(backend, in_u)
        placing = placing + xp.zeros_like(points.y[..., None, :1])
        if task.model.inner:
            points, start = in_u, find_start(backend, curve, task, sample)
        else:  # bounds are in the user's form
            assert bounds is not None
            starts = many_starts(backend, curve, task, sample)[..., None]
            starts = to_users(backend, task.model, starts, placing[..., None, :, :])[0][..., 0]
            starts = xp.minimum(xp.maximum(starts, bounds[0].mT), bounds[1].mT)
            sample = _sample(backend, points._replace(x=backend.cast(x, dtype)))
            start = best_minimum(backend, task, sample, starts, bounds)
            start, placing = _conventional(backend, task.model, start, placing, bounds), None
    points = points._replace(x=backend.cast(points.x, dtype))
    if task.by_rows and y.shape[-2] > FEWEST_ROWS_IN_BLOCKS:
        start = _nearer(backend, task, points, start, bounds)
    found = descend(backend, task, points, start, bounds, trusted=placing is not None)

    fixed = xp.zeros_like(start, dtype=xp.bool) if bounds is None else bounds[0] == bounds[1]
    dropped = count_dropped(backend, given_weights, weights) if options.drop_missing else None
    return _conclude(rows, points, found, placing, dropped, fixed, options)


def _conventional(
    backend: Backend, model: Named, params: Array, like: Array, bounds: tuple[Array, Array]
) -> Array:
    """With signs such as a width's as `to_x` gives them, if the bounds allow that."""
    if model.curve.inner is not None:
        return params
    xp = backend.xp
    in_place = xp.concat([xp.zeros_like(like[..., :1]), xp.ones_like(like[..., :1])], axis=-1)
    tidy = to_users(backend, model, params, in_place)[0]
    return xp.where(everywhere(xp, (tidy >= bounds[0]) & (tidy <= bounds[1])), tidy, params)


def _placing(
    backend: Backend, x: Array, weights: Array | None, where: str, dtype: DType, stored: Precision
) -> Array:
    xp, column = backend.xp, x[..., None]
    column = column if weights is None else xp.broadcast_to(column, weights.shape)
    low, high = extent(backend, column, weights, dtype)
    origin = {"middle": low / 2 + high / 2, "lowest": low, "zero": xp.zeros_like(low)}[where]
    origin = backend.cast(backend.rounded(backend.cast(origin, stored.dtype(backend))), dtype)
    return xp.concat([origin, nonzero(xp, xp.maximum(high - origin, origin - low))], axis=-1)


def to_u(backend: Backend, x: Array, placing: Array) -> Array:
    return (backend.subtract(x[..., None], placing[..., :1]) / placing[..., 1:])[..., 0]


def to_users(backend: Backend, model: Named, params: Array, placing: Array) -> tuple[Array, Array]:
    """The parameters for x, (..., P, 1), and their derivatives in those for u."""
    xp, count = backend.xp, params.shape[-2]
    origin, unit = Dual(placing[..., 0, :1]), Dual(placing[..., 0, 1:])
    duals = model.curve.to_x(Maths(xp), origin, unit, *as_duals(params[..., 0]))
    zero = xp.zeros_like(params[..., 0, :])
    slopes = [
        xp.concat([each.partials.get(j, 0.0) + zero for j in range(count)], axis=-1)
        for each in duals
    ]
    return xp.stack([each.value for each in duals], axis=-2), xp.stack(slopes, axis=-2)


@lru_cache(8)
def _sampled_rows(n: int) -> np.ndarray:
    """Not evenly spaced, since a fast wave would pass for a slow one."""
    return np.sort(np.random.default_rng(0).choice(n, _SAMPLE_ROWS, replace=False))


def _sample(backend: Backend, points: Points) -> Points:
    if points.y.shape[-1] <= 2 * _SAMPLE_ROWS:
        return points
    rows = backend.from_host(_sampled_rows(points.y.shape[-1]))
    return tree_map(lambda array: backend.xp.take(array, rows, axis=array.ndim - 1), points)


def _nearer(backend: Backend, task: Task, points: Points, start: Array, bounds: Bounds) -> Array:
    """The minimum for a sample, which spares most passes over all rows, if it suits those."""
    found = descend(backend, task._replace(most_steps=100), _sample(backend, points), start, bounds)
    new, old = (residual_norm(backend, task, points, params) for params in (found.params, start))
    return backend.xp.where(found.reached & (new < old), found.params, start)


def _conclude(
    rows: Rows,
    points: Points,
    found: Minimum,
    placing: Array | None,
    dropped: Array | None,
    fixed: Array,
    options: CurveOptions,
) -> CurveEstimates:
    backend, xp, task, count = rows.backend, rows.backend.xp, options.task, found.R.shape[-1]
    found = found._replace(R=xp.where(fixed.mT, 0.0, found.R))
    own_root, rank, aliased, idle = _inverse(backend, task, found)
    own_root, idle = xp.where(fixed, 0.0, own_root), idle & ~fixed
    count = count - xp.sum(backend.cast(fixed, rank.dtype), axis=-2, keepdims=True)
    if placing is not None:  # in u, a nonlinear parameter's natural size is 1
        assert isinstance(task.model, Named)
        linear = backend.from_host(np.array(task.model.curve.is_linear)[:, None])
        idle = idle | (~linear & (safe_column_norms(xp, found.R).mT < found.fuzz))
    n_obs = count_rows(rows)[..., None, None]
    freedom = backend.cast(n_obs, backend.wide) - backend.cast(rank, backend.wide)
    real = (
        found.residual > found.rounding * max(1, precision_of(backend, rows.Y).eps / task.eps / 4)
    ) & (freedom > 0)
    noise = xp.where(real, found.residual, xp.nan)

    params, root = backend.cast(found.params, backend.wide), own_root
    if placing is not None:
        assert isinstance(task.model, Named)
        params, slopes = to_users(backend, task.model, params, backend.cast(placing, backend.wide))
        root = slopes @ own_root
        # As for an exponential in timestamps, whose factor at x = 0 no float can hold.
        lost = row_norms(xp, slopes) < options.precision.tiny / options.precision.eps
        params = xp.where(lost | (xp.abs(params) > options.precision.huge), xp.nan, params)
    kept = kept_directions(backend, root, rank)
    identified = is_estimable(xp, root, kept) & (~aliased if placing is None else True)
    root = xp.where(identified & ~xp.isnan(params), xp.where(kept, root, 0.0), xp.nan)

    valid = xp.isfinite(found.residual) & (backend.cast(n_obs, count.dtype) >= count)
    status = xp.where(rank < count, int(Status.RANK_DEFICIENT), xp.zeros_like(rank))
    stuck = ~found.reached | xp.any(idle, axis=-2, keepdims=True)
    status = xp.where(
        valid, xp.where(stuck, int(Status.STOPPED_EARLY), status), int(Status.INVALID_INPUT)
    )
    root = xp.where(status <= int(Status.RANK_DEFICIENT), root, xp.nan)
    noise = xp.where(status <= int(Status.RANK_DEFICIENT), noise, xp.nan)
    one = xp.ones_like(found.residual)
    root_largest = (
        one if rows.weights is None else xp.sqrt(backend.cast(rows.weights.largest, one.dtype))
    )

    def answer(array: Array) -> Array:
        return backend.cast(xp.where(valid, array, xp.nan), options.precision.dtype(backend))

    return CurveEstimates(
        params=answer(params),
        stderr=answer(row_norms(xp, root) * noise / xp.sqrt(freedom)),
        root=root,
        own_params=xp.where(valid, found.params, xp.nan),
        own_root=own_root,
        placing=placing,
        differences=found.differences,
        residual=found.residual,
        noise=noise,
        y_spread=_centred_norm(backend, points),
        root_largest=root_largest,
        log_weights=sum_log_weights(rows),
        n_obs=n_obs,
        n_dropped=xp.zeros_like(rank) if dropped is None else dropped[..., None, None],
        rank=rank,
        status=status,
        steps=found.steps,
        idle=idle,
        aliased=~identified & ~fixed,
    )


def _inverse(backend: Backend, task: Task, found: Minimum) -> tuple[Array, ...]:
    """The core's whitener of the Jacobian, its rank, and its dependent and vanishing columns."""
    xp, R = backend.xp, backend.finite(found.R)
    norms, zero = safe_column_norms(xp, R), xp.zeros_like(R[..., :1, :])
    offset = zero
    if found.differences is not None:  # each column's own rounding
        offset = backend.finite(found.fuzz / found.differences / nonzero(xp, norms)) / (
            16 * task.noise
        )
    precision = widest(backend)._replace(eps=max(task.noise, widest(backend).eps))
    unit, target = R / nonzero(xp, norms), xp.ones_like(R[..., :1])
    rows = Rows(
        backend, precision, False, unit, target, None, Frame(zero, zero[..., :1]), offset=offset
    )
    _, _, solution = closed_form.solve(rows, "lstsq")
    idle = (norms == 0) | (offset * task.noise > 0.01)
    return solution.whitener / nonzero(xp, norms.mT), solution.rank, solution.aliased.mT, idle.mT


def _centred_norm(backend: Backend, points: Points) -> Array:
    xp, y, roots = backend.xp, backend.cast(points.y, backend.wide), points.roots
    weights = None if roots is None else roots * roots
    total = y.shape[-1] if weights is None else xp.sum(weights, axis=-1, keepdims=True)
    mean = xp.sum(weighted(backend, y, weights), axis=-1, keepdims=True) / total
    return safe_column_norms(xp, weighted(backend, y - mean, roots)[..., None])
