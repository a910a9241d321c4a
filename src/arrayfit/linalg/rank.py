"""Which directions of the design are real, and which lie within the rounding of its columns.

Divide each centred column by its *resolution*, `m + 16 σ s`, where m and s are its norms before and
after centring and σ is the largest singular value of the unit-scaled columns. Storing the column
moved it by up to `eps · m`, and computing with it by a few `eps · σ s`. So a direction is null
when its norm, in resolutions, is at most eps. Neither units nor the number of rows enter.
"""

from typing import Any, NamedTuple

from arrayfit.backends import Array
from arrayfit.linalg.arithmetic import column_norms, column_squares, nonzero, row_norms
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.qr import Factor, factor_rows

_ARITHMETIC_ROUNDING = 16
# Repeated values round the same way, and leave hundreds of eps in a factor of many rows.
FACTOR_NOISE = 1024
_NULL_LEAK = 256
# The longest that the factor can be, in resolutions.
LARGEST_IN_RESOLUTIONS = 1 / _ARITHMETIC_ROUNDING


class Directions(NamedTuple):
    """The singular value decomposition `U S Vᵀ` of the design in resolutions."""

    V: Array  # (..., p, m)
    S: Array  # (..., 1, m) falling
    projected: Array  # (..., m, k) UᵀY


def resolutions(problem: Problem, moments: Moments, largest_singular_value: Array | float) -> Array:
    """The resolution of each column, as a row."""
    xp, p = problem.backend.xp, problem.p
    offset = problem.rounded_offset(problem.precision)
    if problem.frame.scale is not None:
        offset = offset * problem.scales[0]
    norm = moments.norm[..., :p]
    uncentred = xp.hypot(norm, offset * xp.sqrt(moments.weight))
    return uncentred + (_ARITHMETIC_ROUNDING * largest_singular_value) * norm


def shortest_direction(problem: Problem, moments: Moments, whitener: Array) -> Array:
    """A cheap lower bound on the norm of any direction, in resolutions.

    The whitener is that of the unit-scaled columns.
    """
    xp = problem.backend.xp
    relative = resolutions(problem, moments, problem.p**0.5) / moments.norm[..., : problem.p]
    return xp.vecdot(relative * relative, column_squares(xp, whitener.mT))[..., None] ** -0.5


def decompose(problem: Problem, moments: Moments, factor: Factor) -> tuple[Directions, Array]:
    """The design's directions, with each norm near eps measured from the rows; the resolutions.

    Columns that are constant to rounding get an infinite resolution, which removes them.
    """
    backend, xp, eps = problem.backend, problem.backend.xp, problem.precision.eps
    factor = factor._replace(R=backend.finite(factor.R))
    norms = column_norms(xp, factor.R)
    unit = factor.R / nonzero(xp, norms)
    gram = unit @ unit.mT  # of the smaller side
    largest = xp.sqrt(backend.linalg.singular_values(gram)[..., None, :1])
    resolution = resolutions(problem, moments, largest)
    resolution = xp.where(norms > eps * resolution, resolution, xp.inf)
    first = _directions(problem, factor._replace(R=factor.R / resolution))

    def from_rows() -> Directions:
        # Each direction is now a column of its own, and QR's error is relative to each column.
        second = _directions(problem, factor_rows(problem, first.V / resolution.mT))
        return second._replace(V=first.V @ second.V)

    suspect = (eps < first.S) & (eps * (1 + FACTOR_NOISE * first.S[..., :1]) > first.S)
    return backend.flow.when(xp.any(suspect, axis=-1, keepdims=True), from_rows, first), resolution


def aliased_columns(problem: Problem, directions: Directions, scaled_inverse: Array) -> Array:
    """Flags, as a row, for the columns that take part in a null direction."""
    xp, eps = problem.backend.xp, problem.precision.eps
    if problem.is_wide:  # most null directions were never computed
        return xp.ones_like(directions.V[..., :1].mT, dtype=xp.bool)
    share = column_norms(xp, xp.where(eps < directions.S, 0.0, directions.V).mT)
    leak = 2 * eps * column_norms(xp, scaled_inverse.mT)  # what rounding alone would put there
    return share > xp.clip(leak, max=0.01 / problem.p**0.5)


def null_directions(
    problem: Problem, moments: Moments, directions: Directions, resolution: Array
) -> Array:
    """The columns of V that are null, in the frame, as if their norm in resolutions were eps."""
    xp, eps = problem.backend.xp, problem.precision.eps
    resolution = xp.where(
        xp.isfinite(resolution), resolution, nonzero(xp, resolutions(problem, moments, 1.0))
    )
    return xp.where(eps < directions.S, 0.0, directions.V) / (eps * resolution.mT)


def is_estimable(xp: Any, whitened: Array, kept: Array, least: float = 0.0) -> Array:
    """For each row `aᵀW`, with W's null directions included: whether the data determines `aᵀ coef`.

    It does if the row's share in the null directions is no more than rounding would leave.
    """
    null, own = (xp.where(flags, whitened, 0.0) for flags in (~kept, kept))
    return row_norms(xp, null) <= _NULL_LEAK * (row_norms(xp, own) + least)


def _directions(problem: Problem, factor: Factor) -> Directions:
    U, S, Vt = problem.backend.linalg.svd(factor.R)
    return Directions(Vt.mT, S[..., None, :], U.mT @ factor.projected)
