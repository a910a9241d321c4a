"""Choosing, among the solutions of a rank-deficient problem, the shortest in the user's units."""

from typing import NamedTuple

from arrayfit.backends import Array
from arrayfit.core.arithmetic import column_norms, everywhere, nonzero
from arrayfit.core.frames import frame_scales
from arrayfit.core.moments import Moments
from arrayfit.core.rank import Directions, aliased_columns, null_directions
from arrayfit.core.rows import Rows

# Up to this ratio of column scales, the rounding that comes with longer coefficients is accepted.
_WIDEST_SCALE_RATIO = 1e4


class PseudoInverse(NamedTuple):
    coef: Array  # (..., p, k)
    whitener: Array  # (..., p, m) W: the design times W has orthonormal or zero columns
    cowhitener: Array  # (..., p, m) D: `W Dᵀ` projects along the null space
    freedom: Array  # (..., p, 1) `coef / freedom` is the shortest that it can be
    rank: Array  # (..., 1, 1)
    aliased: Array  # (..., 1, p)
    null: Array | None  # (..., p, p) the null directions, in W's zero columns; None for wide data


def minimum_norm(
    rows: Rows, moments: Moments, directions: Directions, grain: Array
) -> PseudoInverse:
    """The shortest solution, or the shortest in grains where that would cost fitted digits."""
    backend, xp = rows.backend, rows.backend.xp
    V, S, projected = directions
    kept = rows.precision.eps < S
    reciprocal = xp.where(kept, 1 / S, 0.0)
    in_grains = V * reciprocal
    aliased = aliased_columns(rows, directions, in_grains)

    # Minimise ‖x / units‖ subject to S Vᵀx = UᵀY. With `units ⊙ V = QR`, x = units ⊙ Q R⁻ᵀ S⁻¹UᵀY.
    units = _relative_units(rows, grain, aliased).mT
    Q, R = xp.linalg.qr(units * V)
    leading_inverse = xp.where(kept & kept.mT, backend.invert_triangular(R), 0.0)
    shortest = units * (Q @ leading_inverse.mT) * reciprocal
    candidate = shortest @ projected
    candidate = candidate + shortest @ (projected - (V * S).mT @ candidate)

    fallback = in_grains @ projected
    harmless = _is_harmless(rows, moments, directions, grain, candidate, fallback)
    coef, whitener = backend.select(harmless, (candidate, shortest), (fallback, in_grains))
    rank = xp.sum(backend.cast(kept, backend.integer), axis=-1, keepdims=True)
    cowhitener = V * xp.where(kept, S, 0.0) * backend.finite(grain).mT
    freedom = 1 / xp.where(harmless, frame_scales(rows)[0], grain).mT
    null = None if rows.is_wide else null_directions(rows, moments, directions, grain)
    coef, whitener = coef / grain.mT, whitener / grain.mT
    return PseudoInverse(coef, whitener, cowhitener, freedom, rank, aliased, null)


def _relative_units(rows: Rows, grain: Array, aliased: Array) -> Array:
    """Each grain in the user's units, over the largest.

    The shortest solution does not depend on the units of columns outside every dependency, so
    they get 1 and cannot spoil the others.
    """
    xp = rows.backend.xp
    counts = aliased & xp.isfinite(grain)
    units = xp.where(counts, grain / frame_scales(rows)[0], 0.0)
    return xp.where(counts, units / xp.max(units, axis=-1, keepdims=True), 1.0)


def _is_harmless(
    rows: Rows,
    moments: Moments,
    directions: Directions,
    grain: Array,
    candidate: Array,
    fallback: Array,
) -> Array:
    """Whether the candidate's residual is the fallback's, to rounding."""
    backend, xp, p, eps = rows.backend, rows.backend.xp, rows.p, rows.precision.eps
    y_norm = nonzero(xp, moments.norm[..., p:])
    candidate, fallback = candidate / y_norm, fallback / y_norm
    transposed = (directions.V * directions.S).mT
    moved = column_norms(xp, transposed @ (candidate - fallback))

    unit_scale = (moments.norm[..., :p] / grain).mT
    length = column_norms(xp, unit_scale * candidate)
    longest = _WIDEST_SCALE_RATIO * column_norms(xp, unit_scale * fallback)
    residual = xp.sqrt(xp.abs(1 - column_norms(xp, transposed @ fallback) ** 2))
    y_offset = xp.abs(backend.cast(rows.frame.y_shift, backend.wide)) * frame_scales(rows)[1]
    rounding = (
        rows.precision.floor
        + 10 * eps * xp.minimum(length, longest)
        + eps * y_offset * xp.sqrt(moments.weight) / y_norm
        + eps**0.5 * residual  # adds eps to the residual sum of squares
    )
    return everywhere(xp, (moved <= rounding) & (length <= longest))
