"""From a curve's minimum to its estimates: rank, standard errors and status."""

from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision, highest_precision
from arrayfit.curves.curve import Curve
from arrayfit.curves.functions import Bounds, MeanFunction, NamedCurve
from arrayfit.curves.minimisation import Minimum
from arrayfit.curves.points import Points, weighted
from arrayfit.curves.scaling import params_for_x
from arrayfit.inference.sandwich import kept_directions
from arrayfit.linalg import ladder
from arrayfit.linalg.arithmetic import nonzero, row_norms, safe_column_norms
from arrayfit.linalg.problem import Frame, Problem, count_rows, sum_log_weights
from arrayfit.linalg.rank import is_estimable
from arrayfit.linalg.solution import Status


class CurveOptions(NamedTuple):
    function: MeanFunction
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


def conclude(
    problem: Problem,
    points: Points,
    found: Minimum,
    placing: Array | None,
    dropped: Array | None,
    bounds: Bounds,
    options: CurveOptions,
) -> CurveEstimates:
    backend, xp, function, count = (
        problem.backend,
        problem.backend.xp,
        options.function,
        found.R.shape[-1],
    )
    # A parameter on its bound was not estimated: it counts as a constant of the model.
    low, high = bounds or (-xp.inf, xp.inf)
    fixed = (found.params <= low) | (found.params >= high)
    found = found._replace(R=xp.where(fixed.mT, 0.0, found.R))
    own_root, rank, aliased, idle = _inverse(backend, function, found)
    own_root, idle = xp.where(fixed, 0.0, own_root), idle & ~fixed
    count = count - xp.sum(backend.cast(fixed, rank.dtype), axis=-2, keepdims=True)
    if placing is not None:  # in u, a nonlinear parameter's natural size is 1
        assert isinstance(function, NamedCurve)
        linear = flags_for(backend, function.curve, function.curve.linear)
        idle = idle | (~linear & (safe_column_norms(xp, found.R).mT < found.value_rounding))
    n_obs = count_rows(problem)[..., None, None]
    df = backend.cast(n_obs, backend.highest) - backend.cast(rank, backend.highest)
    real = (
        found.residual
        > found.rounding * max(1, backend.precision_of(problem.Y).eps / function.eps / 4)
    ) & (df > 0)
    noise = xp.where(real, found.residual, xp.nan)

    params, root = backend.cast(found.params, backend.highest), own_root
    if placing is not None:
        assert isinstance(function, NamedCurve)
        params, slopes = params_for_x(
            backend, function, params, backend.cast(placing, backend.highest)
        )
        root = slopes @ own_root
        # As for an exponential in timestamps, whose factor at x = 0 no float can hold.
        lost = row_norms(xp, slopes) < options.precision.tiny / options.precision.eps
        params = xp.where(lost | (xp.abs(params) > options.precision.huge), xp.nan, params)
    kept = kept_directions(backend, root, rank)
    identified = is_estimable(xp, root, kept) & (~aliased if placing is None else True)
    root = xp.where(identified & ~xp.isnan(params), xp.where(kept, root, 0.0), xp.nan)

    valid = xp.isfinite(found.residual) & (backend.cast(n_obs, count.dtype) >= count)
    status = xp.where(rank < count, int(Status.RANK_DEFICIENT), xp.zeros_like(rank))
    stuck = ~found.converged | xp.any(idle, axis=-2, keepdims=True)
    if isinstance(function, NamedCurve) and (positive := function.curve.positive):
        # Unless the bounds ask for it.
        senseless = flags_for(backend, function.curve, positive[0]) & (found.params <= 0)
        stuck = stuck | xp.any(senseless & ~fixed & (high > 0), axis=-2, keepdims=True)
    status = xp.where(
        valid, xp.where(stuck, int(Status.STOPPED_EARLY), status), int(Status.INVALID_INPUT)
    )
    root = xp.where(status <= int(Status.RANK_DEFICIENT), root, xp.nan)
    noise = xp.where(status <= int(Status.RANK_DEFICIENT), noise, xp.nan)
    one = xp.ones_like(found.residual)
    root_largest = (
        one
        if problem.weights is None
        else xp.sqrt(backend.cast(problem.weights.largest, one.dtype))
    )

    def answer(array: Array) -> Array:
        return backend.cast(xp.where(valid, array, xp.nan), options.precision.dtype(backend))

    return CurveEstimates(
        params=answer(params),
        stderr=answer(row_norms(xp, root) * noise / xp.sqrt(df)),
        root=root,
        own_params=xp.where(valid, found.params, xp.nan),
        own_root=own_root,
        placing=placing,
        differences=found.differences,
        residual=found.residual,
        noise=noise,
        y_spread=_centred_norm(backend, points),
        root_largest=root_largest,
        log_weights=sum_log_weights(problem),
        n_obs=n_obs,
        n_dropped=xp.zeros_like(rank) if dropped is None else dropped[..., None, None],
        rank=rank,
        status=status,
        steps=found.steps,
        idle=idle,
        aliased=~identified & ~fixed,
    )


def flags_for(backend: Backend, curve: Curve, names: str) -> Array:
    """(P, 1): which of the curve's parameters are among these."""
    return backend.from_host(np.array([[name in names.split()] for name in curve.names]))


def had_weights(xp: Any, found: CurveEstimates) -> Array:
    """Whether a row that counted had a weight other than 1. If none had, these are 1 and 0."""
    return (xp.abs(found.root_largest - 1) > 0) | (xp.abs(found.log_weights) > 0)


def _inverse(backend: Backend, function: MeanFunction, found: Minimum) -> tuple[Array, ...]:
    """The core's whitener of the Jacobian, its rank, and its dependent and vanishing columns."""
    xp, R = backend.xp, backend.finite(found.R)
    norms, zero = safe_column_norms(xp, R), xp.zeros_like(R[..., :1, :])
    offset = zero
    if found.differences is not None:  # each column's own rounding
        offset = backend.finite(found.value_rounding / found.differences / nonzero(xp, norms)) / (
            16 * function.jacobian_error
        )
    precision = highest_precision(backend)._replace(
        eps=max(function.jacobian_error, highest_precision(backend).eps)
    )
    unit, target = R / nonzero(xp, norms), xp.ones_like(R[..., :1])
    problem = Problem(
        backend, precision, False, unit, target, None, Frame(zero, zero[..., :1]), offset=offset
    )
    _, _, solution = ladder.solve(problem, ladder.Demand("lstsq"))
    idle = (norms == 0) | (offset * function.jacobian_error > 0.01)
    return solution.whitener / nonzero(xp, norms.mT), solution.rank, solution.aliased.mT, idle.mT


def _centred_norm(backend: Backend, points: Points) -> Array:
    xp, y, roots = backend.xp, backend.cast(points.y, backend.highest), points.roots
    weights = None if roots is None else roots * roots
    total = y.shape[-1] if weights is None else xp.sum(weights, axis=-1, keepdims=True)
    mean = xp.sum(weighted(backend, y, weights), axis=-1, keepdims=True) / total
    return safe_column_norms(xp, weighted(backend, y - mean, roots)[..., None])
