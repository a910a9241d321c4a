"""The normal equations: Cholesky of the Gram matrix, corrected from the rows."""

from typing import NamedTuple

from arrayfit.backends import Array
from arrayfit.core.arithmetic import column_norms, diagonal, frobenius, nonzero
from arrayfit.core.moments import Moments
from arrayfit.core.rank import shortest_in_grains
from arrayfit.core.refinement import Correction, Line, correct, refine, residuals, through_means
from arrayfit.core.rows import Block, Rows
from arrayfit.core.solution import Solution, Solver, Status

# The error of a unit-scaled Gram matrix, in eps. Continuous columns leave a few; repeated
# values, as in dummies, round the same way each time and leave tens.
_GRAM_NOISE = 64
_SLOWEST_RATE = 0.25
# At a faster rate, no plausible noise could pass for the weakest direction.
_UNQUESTIONED_RATE = 2.0**-10


class InverseGram(NamedTuple):
    R: Array  # the Cholesky factor
    whitener: Array  # R⁻¹
    inverse: Array
    size: Array  # the inverse's Frobenius norm
    rate: Array  # the share of its error that a solution keeps after each correction
    usable: Array


def invert_gram(rows: Rows, gram: Array) -> InverseGram:
    """The inverse of a unit-scaled Gram matrix, and how far it can be trusted."""
    backend = rows.backend
    R = backend.cholesky(gram)
    whitener = backend.invert_triangular(R)
    inverse = whitener @ whitener.mT
    size = frobenius(backend.xp, inverse)
    rate = (_GRAM_NOISE * rows.precision.eps) * size
    return InverseGram(R, whitener, inverse, size, rate, rate < _SLOWEST_RATE)


def has_full_rank(rows: Rows, moments: Moments, gram: InverseGram) -> Array:
    """Whether the Gram matrix proves full rank, which a successful Cholesky alone does not."""
    backend, xp = rows.backend, rows.backend.xp
    shortest = shortest_in_grains(rows, moments, diagonal(xp, gram.inverse))
    plausible = gram.usable & moments.near_mean & (shortest > 2 * rows.precision.eps)
    return backend.when(
        plausible & (gram.rate > _UNQUESTIONED_RATE),
        lambda: _rows_confirm_weakest_direction(rows, moments, gram),
        plausible,
    )


def _rows_confirm_weakest_direction(rows: Rows, moments: Moments, gram: InverseGram) -> Array:
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    inflation = diagonal(xp, gram.inverse)
    worst = xp.argmax(inflation, axis=-1, keepdims=True)
    direction = xp.take_along_axis(
        gram.inverse, xp.broadcast_to(worst, inflation.mT.shape), axis=-1
    )
    direction = gram.inverse @ (direction / gram.size)
    slopes = direction / frobenius(xp, gram.R @ direction) / moments.norm[..., :p].mT
    residuals_of = residuals(rows, Line(-moments.mean[..., :p] @ slopes, slopes))

    def square(block: Block) -> Array:
        values = residuals_of(block._replace(Y=0.0))
        return backend.column_dots(values, values)

    return xp.abs(rows.reduce(square) - 1) < _SLOWEST_RATE


def solve(rows: Rows, moments: Moments) -> Solution:
    """The solution for tall data, or REFUSED where this route cannot meet the contract."""
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    eps, floor = rows.precision.eps, rows.precision.floor
    assert moments.gram is not None
    x_norm, y_norm = moments.norm[..., :p].mT, moments.norm[..., p:]
    gram = invert_gram(rows, moments.gram[..., :p])

    unit_coef = gram.inverse @ moments.gram[..., p:]
    length = 1 + column_norms(xp, unit_coef)
    tolerance = xp.maximum(eps * xp.sqrt(gram.size) * length, floor)

    def improve(line: Line) -> Correction:
        line, step, residual = correct(
            rows, moments, line, lambda gradient: gram.inverse @ (gradient / x_norm) / x_norm
        )
        unit = nonzero(xp, y_norm)
        allowed = tolerance + eps * gram.size / p**0.5 * residual / unit
        return Correction(line, column_norms(xp, step * x_norm / unit), allowed)

    start = Correction(through_means(moments, unit_coef * y_norm / x_norm), length, tolerance)
    line, settled = refine(rows, start, improve, gram.rate, has_full_rank(rows, moments, gram))
    return Solution(
        line,
        status=backend.cast(~settled, backend.integer) * int(Status.REFUSED),
        solver=backend.full(settled.shape, int(Solver.NORMAL), backend.integer),
        rank=backend.full(settled.shape, p, backend.integer),
        aliased=backend.full(x_norm.mT.shape, False, xp.bool),
        factor=gram.R,
    )
