"""Which directions of the design are real, and which lie within the rounding of its columns.

Divide each centred column by its *grain*, `m + 16 σ s`, where m and s are its norms before and
after centring and σ is the largest singular value of the unit-scaled columns. Storing the column
moved it by up to `eps · m`, and computing with it by a few `eps · σ s`. So a direction is null
when its norm, in grains, is at most eps. Neither units nor the number of rows enter.
"""

from typing import Any, NamedTuple

from arrayfit.backends import Array
from arrayfit.core.arithmetic import column_norms, nonzero, row_norms
from arrayfit.core.factor import Factor, factor_rows
from arrayfit.core.frames import frame_scales
from arrayfit.core.moments import Moments
from arrayfit.core.precision import Precision
from arrayfit.core.rows import Rows

_ARITHMETIC_ROUNDING = 16
# Repeated values round the same way, and leave hundreds of eps in a factor of many rows.
FACTOR_NOISE = 1024
_NULL_LEAK = 256
# The longest that the factor can be, in grains.
LARGEST_IN_GRAINS = 1 / _ARITHMETIC_ROUNDING


class Directions(NamedTuple):
    """The singular value decomposition `U S Vᵀ` of the design in grains."""

    V: Array  # (..., p, m)
    S: Array  # (..., 1, m) falling
    projected: Array  # (..., m, k) UᵀY


def rounded_offset(rows: Rows, precision: Precision) -> Array:
    """The part of the columns' distance from zero that costs stored digits."""
    backend = rows.backend
    offset = backend.xp.abs(backend.cast(rows.frame.x_shift, backend.wide))
    if rows.expansion is not None:
        return offset + rows.expansion.rounding
    if backend.kind(rows.X.dtype) == "float":
        return offset
    return backend.xp.clip(offset, max=1 / (1024 * precision.eps))  # integers are stored exactly


def grains(rows: Rows, moments: Moments, largest_singular_value: Array | float) -> Array:
    """The grain of each column, as a row."""
    xp, p = rows.backend.xp, rows.p
    offset = rounded_offset(rows, rows.precision) if rows.offset is None else rows.offset
    if rows.frame.scale is not None:
        offset = offset * frame_scales(rows)[0]
    norm = moments.norm[..., :p]
    uncentred = xp.hypot(norm, offset * xp.sqrt(moments.weight))
    return uncentred + (_ARITHMETIC_ROUNDING * largest_singular_value) * norm


def shortest_in_grains(rows: Rows, moments: Moments, inverse_diagonal: Array) -> Array:
    """A cheap lower bound on the norm of any direction, in grains.

    `inverse_diagonal` is the diagonal of the inverse of the unit-scaled Gram matrix.
    """
    xp = rows.backend.xp
    relative = grains(rows, moments, rows.p**0.5) / moments.norm[..., : rows.p]
    return xp.vecdot(relative * relative, inverse_diagonal)[..., None] ** -0.5


def decompose(rows: Rows, moments: Moments, factor: Factor) -> tuple[Directions, Array]:
    """The design's directions, with every norm near eps measured from the rows; and the grains.

    Columns that are constant to rounding get an infinite grain, which removes them.
    """
    backend, xp, eps = rows.backend, rows.backend.xp, rows.precision.eps
    factor = factor._replace(R=backend.finite(factor.R))
    norms = column_norms(xp, factor.R)
    unit = factor.R / nonzero(xp, norms)
    largest = xp.sqrt(backend.singular_values(unit @ unit.mT)[..., None, :1])  # the smaller side
    grain = grains(rows, moments, largest)
    grain = xp.where(norms > eps * grain, grain, xp.inf)
    first = _directions(rows, factor._replace(R=factor.R / grain))

    def from_rows() -> Directions:
        # Each direction is now a column of its own, and QR's error is relative to each column.
        second = _directions(rows, factor_rows(rows, first.V / grain.mT))
        return second._replace(V=first.V @ second.V)

    suspect = (eps < first.S) & (eps * (1 + FACTOR_NOISE * first.S[..., :1]) > first.S)
    return backend.when(xp.any(suspect, axis=-1, keepdims=True), from_rows, first), grain


def aliased_columns(rows: Rows, directions: Directions, scaled_inverse: Array) -> Array:
    """Flags, as a row, for the columns that take part in a null direction."""
    xp, eps = rows.backend.xp, rows.precision.eps
    if rows.is_wide:  # most null directions were never computed
        return xp.ones_like(directions.V[..., :1].mT, dtype=xp.bool)
    share = column_norms(xp, xp.where(eps < directions.S, 0.0, directions.V).mT)
    leak = 2 * eps * column_norms(xp, scaled_inverse.mT)  # what rounding alone would put there
    return share > xp.clip(leak, max=0.01 / rows.p**0.5)


def null_directions(rows: Rows, moments: Moments, directions: Directions, grain: Array) -> Array:
    """The columns of V that are null, in the frame, as if their norm in grains were eps."""
    xp, eps = rows.backend.xp, rows.precision.eps
    grain = xp.where(xp.isfinite(grain), grain, nonzero(xp, grains(rows, moments, 1.0)))
    return xp.where(eps < directions.S, 0.0, directions.V) / (eps * grain.mT)


def is_estimable(xp: Any, whitened: Array, kept: Array, least: float = 0.0) -> Array:
    """For each row `aᵀW`, with W's null directions included: whether the data determines `aᵀ coef`.

    It does if the row's share in the null directions is no more than rounding would leave.
    """
    null, own = (xp.where(flags, whitened, 0.0) for flags in (~kept, kept))
    return row_norms(xp, null) <= _NULL_LEAK * (row_norms(xp, own) + least)


def _directions(rows: Rows, factor: Factor) -> Directions:
    U, S, Vt = rows.backend.svd(factor.R)
    return Directions(Vt.mT, S[..., None, :], U.mT @ factor.projected)
