"""From a curve's minimum to its estimates: its rank, its status and what its errors need."""

from typing import NamedTuple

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
from arrayfit.linalg.arithmetic import frobenius, nonzero, row_norms, safe_column_norms
from arrayfit.linalg.problem import Frame, Problem, count_rows, sum_log_weights
from arrayfit.linalg.rank import is_estimable
from arrayfit.linalg.solution import Solution, Status
from arrayfit.results.estimates import Estimates, Evidence

# Errors in the Jacobian that move its inverse by less than this are far from any doubt of its rank.
_PLAINLY_INDEPENDENT = 1e-4


class CurveOptions(NamedTuple):
    function: MeanFunction
    precision: Precision  # of the answer
    working: Precision  # of the model
    drop_missing: bool


class Diagnosis(NamedTuple):
    """What the Jacobian at the minimum shows."""

    whitener: Array  # (..., P, P), as `Solution.whitener`; zero for a parameter on its bound
    rank: Array  # (..., 1, 1)
    status: Array  # (..., 1, 1)
    aliased: Array  # (..., P, 1) the parameters that the data cannot identify
    idle: Array  # (..., P, 1) those that do not move the curve


def conclude(
    problem: Problem,
    points: Points,
    found: Minimum,
    scaling: Array | None,
    dropped: Array | None,
    bounds: Bounds,
    options: CurveOptions,
) -> Estimates:
    """The estimates at the minimum. Only a minimum that is not plainly regular is diagnosed."""
    backend, xp, function = problem.backend, problem.backend.xp, options.function
    *batch, count, _ = found.params.shape
    if bounds is not None:  # a parameter on its bound was not estimated, and counts as a constant
        found = found._replace(R=xp.where(_on_bound(backend, found, bounds).mT, 0.0, found.R))
    norms, n_obs = safe_column_norms(xp, found.R), count_rows(problem)
    params, slopes = _reported(backend, found.params, scaling, options)

    whitener = backend.linalg.invert_triangular(found.R / norms)
    regular = _is_regular(backend, function, found, norms, whitener) & xp.isfinite(params)
    if backend.flow.possibly(~regular | (n_obs[..., None, None] < count)):
        diagnosis = _diagnose(backend, function, found, slopes, n_obs, bounds)
        invalid = diagnosis.status == int(Status.INVALID_INPUT)
        params = xp.where(invalid, xp.nan, params)
        found = found._replace(params=xp.where(invalid, xp.nan, found.params))
        norms = _unit_scales(backend, found.R)
        # The residuals of a fit that did not converge tell nothing of errors.
        converged = diagnosis.status <= int(Status.RANK_DEFICIENT)
        found = found._replace(rounding=xp.where(converged, found.rounding, xp.inf))
    else:
        ok = backend.full((*batch, 1, 1), int(Status.OK), backend.integer)
        none = backend.full(params.shape, False, xp.bool)
        diagnosis = Diagnosis(whitener, ok + count, ok, none, none)

    dtype, status = options.precision.dtype(backend), diagnosis.status[..., 0, 0]
    if options.drop_missing and dropped is None:
        dropped = xp.zeros_like(status)
    zero = backend.full(status.shape, 0, dtype)
    return Estimates(
        coef=backend.cast(params[..., 0], dtype),
        intercept=zero,
        shift=backend.full((*batch, count), 0, dtype),
        value_at_shift=zero,
        n_obs=n_obs,
        rank=diagnosis.rank[..., 0, 0],
        status=status,
        converged=status <= int(Status.RANK_DEFICIENT),
        solver=None,
        n_iter=found.steps[..., 0, 0],
        history=None,
        aliased=diagnosis.aliased[..., 0],
        whitener=diagnosis.whitener,
        evidence=_evidence(problem, points, found, norms, function),
        n_dropped=dropped,
        basis_state=scaling,
        design_coef=found.params[..., 0],
        differences=None if found.differences is None else found.differences[..., 0, :],
        idle=diagnosis.idle[..., 0],
    )


def flags_for(backend: Backend, curve: Curve, names: str) -> Array:
    """(P, 1): which of the curve's parameters are among these."""
    return backend.from_host(np.array([[name in names.split()] for name in curve.names]))


def _on_bound(backend: Backend, found: Minimum, bounds: Bounds) -> Array:
    low, high = bounds or (-backend.xp.inf, backend.xp.inf)
    return (found.params <= low) | (found.params >= high)


def _reported(
    backend: Backend, params: Array, scaling: Array | None, options: CurveOptions
) -> tuple[Array, Array | None]:
    """The parameters for x and, if the curve was fitted in u, their derivatives in those for u."""
    xp, precision = backend.xp, options.precision
    params = backend.cast(params, backend.highest)
    if scaling is None:
        return params, None
    assert isinstance(options.function, NamedCurve)
    scaling = backend.cast(scaling, backend.highest)
    params, slopes = params_for_x(backend, options.function, params, scaling)
    # As for an exponential in timestamps, whose factor at x = 0 no float can hold.
    too_small = row_norms(xp, slopes) < precision.tiny / precision.eps
    return xp.where(too_small | (xp.abs(params) > precision.huge), xp.nan, params), slopes


def _is_regular(
    backend: Backend, function: MeanFunction, found: Minimum, norms: Array, whitener: Array
) -> Array:
    """Flags, (..., P, 1), that all hold only if `_diagnose` would find nothing."""
    xp, count = backend.xp, whitener.shape[-1]
    column_error = function.jacobian_error
    if found.differences is not None:
        column_error = column_error + (found.value_rounding / found.differences / norms).mT
    is_independent = frobenius(xp, whitener * column_error) < _PLAINLY_INDEPENDENT / count
    regular = found.converged & xp.isfinite(found.residual) & is_independent
    if isinstance(function, NamedCurve):
        if function.scaled:
            regular = regular & (norms.mT >= found.value_rounding)
        if function.curve.positive:
            regular = regular & ~_is_senseless(backend, function.curve, found.params)
    return regular


def _is_senseless(backend: Backend, curve: Curve, params: Array) -> Array:
    """Flags for a parameter that has a meaning only while it is positive, and is not."""
    return flags_for(backend, curve, curve.positive[0] if curve.positive else "") & (params <= 0)


def _diagnose(
    backend: Backend,
    function: MeanFunction,
    found: Minimum,
    slopes: Array | None,
    n_obs: Array,
    bounds: Bounds,
) -> Diagnosis:
    xp, on_bound = backend.xp, _on_bound(backend, found, bounds)
    solution, idle = _decide_rank(backend, function, found)
    whitener, rank = xp.where(on_bound, 0.0, solution.whitener), solution.rank

    root, aliased = whitener / _unit_scales(backend, found.R).mT, solution.aliased.mT
    if slopes is not None:
        assert isinstance(function, NamedCurve)
        root, aliased = slopes @ root, xp.zeros_like(aliased)
        # In u, a nonlinear parameter's natural size is 1.
        is_linear = flags_for(backend, function.curve, function.curve.linear)
        idle = idle | (~is_linear & (safe_column_norms(xp, found.R).mT < found.value_rounding))
    aliased = aliased | ~is_estimable(xp, root, kept_directions(backend, root, rank))

    adrift = idle
    if isinstance(function, NamedCurve):  # unless the bounds ask for a negative parameter
        senseless = _is_senseless(backend, function.curve, found.params)
        adrift = idle | (senseless if bounds is None else senseless & (bounds[1] > 0))
    stopped = ~found.converged | xp.any(adrift & ~on_bound, axis=-2, keepdims=True)
    free = xp.sum(backend.cast(~on_bound, rank.dtype), axis=-2, keepdims=True)
    valid = xp.isfinite(found.residual) & (backend.cast(n_obs[..., None, None], rank.dtype) >= free)

    status = xp.where(rank < free, int(Status.RANK_DEFICIENT), xp.zeros_like(rank))
    status = xp.where(stopped, int(Status.STOPPED_EARLY), status)
    status = xp.where(valid, status, int(Status.INVALID_INPUT))
    return Diagnosis(whitener, rank, status, aliased & ~on_bound, idle & ~on_bound)


def _unit_scales(backend: Backend, R: Array) -> Array:
    """The columns' norms, and 1 for a column that has none."""
    return nonzero(backend.xp, safe_column_norms(backend.xp, backend.finite(R)))


def _decide_rank(
    backend: Backend, function: MeanFunction, found: Minimum
) -> tuple[Solution, Array]:
    """The ladder's solution for the Jacobian, and flags for the columns that vanish."""
    xp, R, error = backend.xp, backend.finite(found.R), function.jacobian_error
    scales = _unit_scales(backend, R)
    offset = zero = xp.zeros_like(scales)
    if found.differences is not None:  # each column's own rounding, as a distance from zero
        offset = backend.finite(found.value_rounding / found.differences / scales) / (16 * error)
    precision = highest_precision(backend)
    precision = precision._replace(eps=max(error, precision.eps))
    target, frame = xp.ones_like(R[..., :1]), Frame(zero, zero[..., :1])
    problem = Problem(backend, precision, False, R / scales, target, None, frame, offset=offset)
    _, _, solution = ladder.solve(problem, ladder.Demand("lstsq"))
    vanishing = xp.all(R == 0, axis=-2, keepdims=True) | (offset * error > 0.01)
    return solution, vanishing.mT


def _evidence(
    problem: Problem, points: Points, found: Minimum, norms: Array, function: MeanFunction
) -> Evidence:
    """The search took the largest weight as 1. Spreads do not depend on that."""
    backend, xp = problem.backend, problem.backend.xp
    y, roots = backend.cast(points.y, backend.highest), points.roots
    if problem.weights is None:
        mean = xp.sum(y, axis=-1, keepdims=True) / y.shape[-1]
        root_total = root_weight = backend.full(found.residual.shape, y.shape[-1] ** 0.5, y.dtype)
    else:
        weights = backend.cast(roots, y.dtype) ** 2
        total = xp.sum(weights, axis=-1, keepdims=True)
        mean = xp.sum(weighted(backend, y, weights), axis=-1, keepdims=True) / total
        root_total = xp.sqrt(total)[..., None]
        root_weight = root_total * xp.sqrt(backend.cast(problem.weights.largest, y.dtype))
    y_norm = safe_column_norms(xp, weighted(backend, y - mean, roots)[..., None])
    # y may have been stored with fewer digits than the function has.
    coarseness = max(1, backend.precision_of(problem.Y).eps / function.eps / 4)
    return Evidence(
        remainder=backend.full(norms.shape, 0, norms.dtype),
        x_spread=norms / root_total,
        y_spread=y_norm / root_total,
        residual=found.residual / root_total,
        root_weight=root_weight,
        log_weights=sum_log_weights(problem),
        rounding=found.rounding * coarseness / root_total,
    )
