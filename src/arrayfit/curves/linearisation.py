"""A curve's Jacobian J and residuals r at some parameters, as the triangular factor of [J | r]."""

from functools import partial
from typing import Any

from arrayfit.backends import Array, Backend, as_scalar
from arrayfit.backends.precision import highest_precision
from arrayfit.curves.functions import Bounds, MeanFunction
from arrayfit.curves.points import FEWEST_ROWS_IN_BLOCKS, Points, reduce_points, weighted
from arrayfit.estimators.trust_region import Linearisation, select
from arrayfit.linalg.arithmetic import add_trees, nonzero, safe_column_norms
from arrayfit.linalg.qr import merge_factors, triangularise

_MOST_CALIBRATIONS = 8


def linearise(
    backend: Backend,
    function: MeanFunction,
    points: Points,
    y_norm: Array,
    bounds: Bounds,
    params: Array,
    differences: Array | None,
) -> Linearisation:
    """`params`, each bound and the steps of finite `differences` are (..., P)."""
    xp = backend.xp

    def rows_of(block: Points) -> tuple[Array, Array | None]:
        """The weighted [J | r], and the squared norm of each parameter's second differences."""
        x, y, roots = block
        values, columns, curvatures = function.linearised(backend, x, params, differences, bounds)
        matrix = _as_rows(backend, [*columns, y - values], y)
        if roots is not None:
            matrix = weighted(backend, matrix, roots[..., None, :])
        if not curvatures:
            return matrix.mT, None
        curvatures = [weighted(backend, each, roots) for each in curvatures]
        return matrix.mT, xp.stack([xp.vecdot(each, each) for each in curvatures], axis=-1)

    in_blocks = function.by_rows and points.y.shape[-1] > FEWEST_ROWS_IN_BLOCKS
    whole = None if in_blocks else rows_of(points)

    def reduce(of_rows: Any, merge: Any) -> Any:
        if whole is not None:
            return of_rows(*whole)
        return reduce_points(backend, lambda block: of_rows(*rows_of(block)), merge, points)

    linear, curvatures = _factor(backend, reduce, params.shape[-1])
    if differences is None:
        return linear
    size = (y_norm + linear.residual)[..., None]
    better = _balanced_differences(
        xp, function.eps, differences, linear.column_norms, xp.sqrt(curvatures), size
    )
    return linear._replace(differences=backend.cast(better, differences.dtype))


def first_linearisation(
    backend: Backend,
    function: MeanFunction,
    points: Points,
    y_norm: Array,
    bounds: Bounds,
    start: Array,
) -> Linearisation:
    """A parameter's size is only a guess at its finite difference: it may be 0, or a timestamp."""
    at_start = partial(linearise, backend, function, points, y_norm, bounds, start)
    if not function.by_differences:
        return at_start(None)
    xp = backend.xp
    steps = first = function.eps ** (1 / 3) * nonzero(xp, xp.abs(start))
    for _ in range(_MOST_CALIBRATIONS):
        linear = at_start(steps)
        slopes = linear.column_norms
        too_small = (slopes == 0) & (linear.differences == steps) & (start == 0)
        better = xp.where(too_small, 1e3 * steps, linear.differences)
        better = xp.where(xp.isfinite(slopes), better, steps / 1e3)
        if not backend.flow.possibly((better > 30 * steps) | (better < steps / 30)):
            return linear
        steps = backend.cast(better, steps.dtype)
    # No step has an effect while an amplitude is zero.
    return at_start(xp.where(slopes > 0, steps, first))


def _as_rows(backend: Backend, columns: list[Any], like: Array) -> Array:
    """(..., columns, n), from numbers and from arrays that broadcast against `like`."""
    xp, shape, dtype = backend.xp, like.shape, like.dtype
    for j, column in enumerate(columns):
        if isinstance(column, float):
            columns[j] = backend.full(shape, column, dtype)
        elif column.shape != shape or column.dtype != dtype:
            columns[j] = xp.broadcast_to(backend.cast(column, dtype), shape)
    return xp.reshape(xp.concat(columns, axis=-1), (*shape[:-1], len(columns), shape[-1]))


def _factor(backend: Backend, reduce: Any, count: int) -> tuple[Linearisation, Array | None]:
    """By the Gram matrix of `[J | r]`, or by QR where that would lose too much."""
    xp, precision = backend.xp, highest_precision(backend)
    gram, curvatures = reduce(
        lambda matrix, curvatures: (backend.linalg.cross(matrix, matrix), curvatures), add_trees
    )
    norms = xp.sqrt(xp.linalg.diagonal(gram))
    R = backend.linalg.cholesky(gram[..., :count, :count])
    projected = (R @ backend.linalg.solve_cholesky(R, gram[..., :count, count:]))[..., 0]
    column_norms, residual = norms[..., :count], as_scalar(norms[..., count])
    least = precision.tiny**0.5 / precision.eps
    unsound = ~(
        xp.all(xp.linalg.diagonal(R) > precision.eps**0.2 * column_norms + least, axis=-1)
        & (residual > least)
        & (residual < xp.inf)
    )
    offset = xp.sqrt(xp.vecdot(projected, projected))
    linear = Linearisation(R, projected, offset, residual, column_norms, unsound, None)

    def by_qr() -> Linearisation:
        R, projected, left = reduce(
            lambda matrix, _: triangularise(backend, matrix, count, count),
            partial(merge_factors, backend),
        )
        norms, offset = safe_column_norms(xp, R)[..., 0, :], safe_column_norms(xp, projected)
        residual = xp.hypot(offset, left)[..., 0, 0]
        residual = xp.where(xp.all(xp.isfinite(norms), axis=-1), residual, xp.nan)
        new = Linearisation(R, projected[..., 0], offset[..., 0, 0], residual, norms, unsound, None)
        return select(backend, unsound, new, linear)

    return backend.flow.when(xp.any(unsound & (residual == residual)), by_qr, linear), curvatures


def _balanced_differences(
    xp: Any, eps: float, steps: Array, slopes: Array, curvatures: Array, size: Array
) -> Array:
    """The steps that balance rounding against the curvature, which the last ones measured."""
    doubling = size / slopes  # the change in a parameter that would double the values
    straight = xp.minimum(doubling, steps * (steps * slopes / curvatures))
    best = straight * (eps * doubling / straight) ** (1 / 3)
    best = xp.minimum(xp.maximum(best, steps / 1e3), steps * 1e3)
    best = xp.where(xp.isfinite(best) & (slopes > 0), best, steps)
    overshot = (slopes == 0) & (curvatures > 0)  # both sides lie beyond a peak
    return xp.where(overshot, steps / 1e3, best)
