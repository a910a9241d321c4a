"""Choosing, among the solutions of a rank-deficient problem, the shortest in the user's units."""

from typing import NamedTuple

from arrayfit.backends import Array
from arrayfit.linalg.arithmetic import column_norms, everywhere, nonzero
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.rank import Directions, aliased_columns, null_directions

# Up to this ratio of column scales, the rounding that comes with longer coefficients is accepted.
_WIDEST_SCALE_RATIO = 1e4


class PseudoInverse(NamedTuple):
    coef: Array  # (..., p, k)
    whitener: Array  # (..., p, m) W: the design times W has orthonormal or zero columns
    cowhitener: Array  # (..., p, m) D: `W Dᵀ` projects along the null space
    units: Array  # (..., p, 1) `coef / units` is the shortest that it can be
    rank: Array  # (..., 1, 1)
    aliased: Array  # (..., 1, p)
    null: Array | None  # (..., p, p) the null directions, in W's zero columns; None for wide data


def minimum_norm(
    problem: Problem, moments: Moments, directions: Directions, resolution: Array
) -> PseudoInverse:
    """The shortest solution, or the shortest in resolutions where that would cost fitted digits."""
    backend, xp = problem.backend, problem.backend.xp
    V, S, projected = directions
    kept = problem.precision.eps < S
    reciprocal = xp.where(kept, 1 / S, 0.0)
    in_resolutions = V * reciprocal
    aliased = aliased_columns(problem, directions, in_resolutions)

    # Minimise ‖x / d‖ subject to S Vᵀx = UᵀY. With `d ⊙ V = QR`, x = d ⊙ Q R⁻ᵀ S⁻¹UᵀY.
    d = _relative_units(problem, resolution, aliased).mT
    Q, R = xp.linalg.qr(d * V)
    leading_inverse = xp.where(kept & kept.mT, backend.linalg.invert_triangular(R), 0.0)
    shortest = d * (Q @ leading_inverse.mT) * reciprocal
    candidate = shortest @ projected
    candidate = candidate + shortest @ (projected - (V * S).mT @ candidate)

    fallback = in_resolutions @ projected
    harmless = _is_harmless(problem, moments, directions, resolution, candidate, fallback)
    coef, whitener = backend.flow.select(
        harmless, (candidate, shortest), (fallback, in_resolutions)
    )
    rank = xp.sum(backend.cast(kept, backend.integer), axis=-1, keepdims=True)
    cowhitener = V * xp.where(kept, S, 0.0) * backend.finite(resolution).mT
    units = 1 / xp.where(harmless, problem.scales[0], resolution).mT
    null = None if problem.is_wide else null_directions(problem, moments, directions, resolution)
    coef, whitener = coef / resolution.mT, whitener / resolution.mT
    return PseudoInverse(coef, whitener, cowhitener, units, rank, aliased, null)


def _relative_units(problem: Problem, resolution: Array, aliased: Array) -> Array:
    """Each resolution in the user's units, over the largest.

    The shortest solution does not depend on the units of columns outside every dependency, so
    they get 1 and cannot spoil the others.
    """
    xp = problem.backend.xp
    counts = aliased & xp.isfinite(resolution)
    units = xp.where(counts, resolution / problem.scales[0], 0.0)
    return xp.where(counts, units / xp.max(units, axis=-1, keepdims=True), 1.0)


def _is_harmless(
    problem: Problem,
    moments: Moments,
    directions: Directions,
    resolution: Array,
    candidate: Array,
    fallback: Array,
) -> Array:
    """Whether the candidate's residual is the fallback's, to rounding."""
    backend, xp, p, eps = problem.backend, problem.backend.xp, problem.p, problem.precision.eps
    y_norm = nonzero(xp, moments.norm[..., p:])
    candidate, fallback = candidate / y_norm, fallback / y_norm
    transposed = (directions.V * directions.S).mT
    moved = column_norms(xp, transposed @ (candidate - fallback))

    unit_scale = (moments.norm[..., :p] / resolution).mT
    length = column_norms(xp, unit_scale * candidate)
    longest = _WIDEST_SCALE_RATIO * column_norms(xp, unit_scale * fallback)
    residual = xp.sqrt(xp.abs(1 - column_norms(xp, transposed @ fallback) ** 2))
    y_offset = xp.abs(backend.cast(problem.frame.y_shift, backend.highest)) * problem.scales[1]
    rounding = (
        problem.precision.floor
        + 10 * eps * xp.minimum(length, longest)
        + eps * y_offset * xp.sqrt(moments.weight) / y_norm
        + eps**0.5 * residual  # adds eps to the residual sum of squares
    )
    return everywhere(xp, (moved <= rounding) & (length <= longest))
