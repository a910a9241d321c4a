"""The normal equations: Cholesky of the Gram matrix, corrected from the rows."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend
from arrayfit.core.arithmetic import column_norms, column_squares, frobenius, nonzero
from arrayfit.core.moments import Moments
from arrayfit.core.rank import shortest_in_grains
from arrayfit.core.refinement import Correction, Line, correct, refine, residuals, through_means
from arrayfit.core.ridge import penalty_gradient, penalty_rows, spread_over_alphas
from arrayfit.core.rows import Block, Rows
from arrayfit.core.solution import Solution, Solver, Status

# The error of a unit-scaled Gram matrix, in eps. Continuous columns leave a few; repeated
# values, as in dummies, round the same way each time and leave tens.
_GRAM_NOISE = 64
TYPICAL_GRAM_NOISE = 8
SLOWEST_RATE = 0.25
# At a faster rate, no plausible noise could pass for the weakest direction.
_UNQUESTIONED_RATE = 2.0**-10
_MOST_INVERTED_COLUMNS = 256
_PROBES = 64


class InverseGram(NamedTuple):
    R: Array  # the Cholesky factor
    whitener: Array  # R⁻¹
    diagonal: Array  # of the inverse, as a row
    size: Array  # the inverse's Frobenius norm
    rate: Array  # the share of its error that a solution keeps after each correction

    def times(self, vectors: Array) -> Array:
        return self.whitener @ (self.whitener.mT @ vectors)


def invert_gram(rows: Rows, gram: Array) -> InverseGram:
    """The inverse of a unit-scaled Gram matrix, and how far it can be trusted."""
    backend = rows.backend
    R = backend.cholesky(gram)
    whitener = backend.invert_triangular(R)
    on_diagonal = column_squares(backend.xp, whitener.mT)
    size = _size_of_inverse(backend, whitener, on_diagonal)
    return InverseGram(R, whitener, on_diagonal, size, (_GRAM_NOISE * rows.precision.eps) * size)


def _size_of_inverse(backend: Backend, whitener: Array, on_diagonal: Array) -> Array:
    """For many columns, from its effect on some fixed random vectors: right to about a third."""
    xp, p = backend.xp, whitener.shape[-1]
    if p <= _MOST_INVERTED_COLUMNS:
        return frobenius(xp, whitener @ whitener.mT)
    probes = backend.cast(backend.from_host(_probes(p)), whitener.dtype)
    return xp.maximum(frobenius(xp, whitener @ (whitener.mT @ probes)), frobenius(xp, on_diagonal))


@lru_cache(4)
def _probes(p: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, _PROBES**-0.5, (p, _PROBES))


def looks_independent(rows: Rows, moments: Moments, gram: InverseGram) -> Array:
    """Whether the columns are independent if the Gram matrix is as accurate as it should be."""
    shortest = shortest_in_grains(rows, moments, gram.diagonal)
    return (gram.rate < SLOWEST_RATE) & moments.near_mean & (shortest > 2 * rows.precision.eps)


def has_full_rank(rows: Rows, moments: Moments, gram: InverseGram) -> Array:
    """Whether the Gram matrix proves full rank, which a successful Cholesky alone does not."""
    plausible = looks_independent(rows, moments, gram)
    return rows.backend.when(
        plausible & (gram.rate > _UNQUESTIONED_RATE),
        lambda: _rows_confirm_weakest_direction(rows, moments, gram),
        plausible,
    )


def _rows_confirm_weakest_direction(rows: Rows, moments: Moments, gram: InverseGram) -> Array:
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    direction = _weakest_direction(rows, gram)
    slopes = direction / frobenius(xp, gram.R @ direction) / moments.norm[..., :p].mT
    residuals_of = residuals(rows, Line(-moments.mean[..., :p] @ slopes, slopes))

    def square(block: Block) -> Array:
        values = residuals_of(block._replace(Y=0.0))
        return backend.column_dots(values, values)

    total = rows.reduce(square)
    if rows.alpha is not None:
        total = total + column_squares(xp, penalty_rows(rows).mT * slopes)
    return xp.abs(total - 1) < SLOWEST_RATE


def weakness(rows: Rows, gram: InverseGram) -> Array:
    """Nearly the inverse's largest eigenvalue: one over the weakest direction's squared norm."""
    return frobenius(rows.backend.xp, gram.times(_weakest_direction(rows, gram)))


def _weakest_direction(rows: Rows, gram: InverseGram) -> Array:
    xp = rows.backend.xp
    worst = rows.backend.take_columns(
        gram.whitener.mT, xp.argmax(gram.diagonal, axis=-1, keepdims=True)
    )
    direction = gram.times(gram.whitener @ worst / gram.size)
    return direction / frobenius(xp, direction)


def sharpened(rows: Rows, moments: Moments, gram: InverseGram) -> Array:
    """The Cholesky factor to QR's accuracy, by a second pass over whitened rows (CholeskyQR2)."""
    backend, p = rows.backend, rows.p
    whitener = gram.whitener / moments.norm[..., :p].mT
    narrowed = rows.narrow(whitener)

    def whitened_gram(block: Block) -> tuple[Array, Array]:
        whitened = backend.matmul(block.X, narrowed)
        return backend.cross(whitened, whitened), backend.cross(block.constant, whitened)

    second, sums = rows.reduce(whitened_gram, fewest_rows=2 * p)
    second = second - sums.mT * (sums / moments.weight) * float(rows.intercept)
    if rows.alpha is not None:
        penalty = penalty_rows(rows).mT * whitener
        second = second + penalty.mT @ penalty
    return backend.cholesky(second) @ gram.R


def solve(rows: Rows, moments: Moments, *, for_inference: bool) -> Solution:
    """The solution for tall data, or REFUSED where this route cannot meet the contract.

    Correction repairs the coefficients but not the factor, on which standard errors rest.
    """
    backend, roughest = rows.backend, rows.precision.inference / rows.precision.eps
    assert moments.gram is not None
    gram = invert_gram(rows, moments.gram[..., : rows.p])
    solution = solve_with(rows, moments, gram)
    if not (for_inference and backend.possibly(gram.size > roughest)):
        return solution
    whitener = backend.when(
        (solution.status == 0) & (weakness(rows, gram) > roughest),
        lambda: backend.invert_triangular(sharpened(rows, moments, gram)),
        gram.whitener,
    )
    return solution._replace(whitener=whitener)


def solve_with(rows: Rows, moments: Moments, gram: InverseGram) -> Solution:
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    eps, floor = rows.precision.eps, rows.precision.floor
    assert moments.gram is not None
    x_norm, y_norm = moments.norm[..., :p].mT, moments.norm[..., p:]

    inverse, _, error = spread_over_alphas(rows, gram.whitener / x_norm)
    rate, hopeful = gram.rate, has_full_rank(rows, moments, gram)
    if inverse.gain is not None:
        rate, hopeful = rate + error, hopeful & (rate + error < SLOWEST_RATE)

    pull = moments.gram[..., p:] * x_norm
    per_y_norm = inverse.apply(backend, pull)
    length = 1 + column_norms(xp, per_y_norm * x_norm)
    tolerance = xp.maximum(eps * xp.sqrt(gram.size) * length, floor)

    def improve(state: tuple[Line, Array]) -> Correction:
        line, step, residual = correct(rows, moments, state[0], inverse)
        unit = nonzero(xp, y_norm)
        allowed = tolerance + eps * gram.size / p**0.5 * residual / unit
        return Correction((line, residual), column_norms(xp, step * x_norm / unit), allowed)

    if rows.alpha is not None:
        pull = pull + penalty_gradient(rows, per_y_norm)
    unexplained = 1 - xp.vecdot(pull.mT, per_y_norm.mT)[..., None, :]
    # That difference cancels for a close fit, whose residuals must then come from the rows.
    resolved = unexplained > (TYPICAL_GRAM_NOISE * eps / rows.precision.inference) * length * length
    state = through_means(moments, per_y_norm * y_norm), xp.sqrt(xp.abs(unexplained)) * y_norm
    start = Correction(state, length, xp.where(resolved, tolerance, 0.0))
    (line, residual), settled = refine(rows, start, improve, rate, hopeful)
    return Solution(
        line,
        status=backend.cast(~settled, backend.integer) * int(Status.REFUSED),
        solver=backend.full(settled.shape, int(Solver.NORMAL), backend.integer),
        rank=backend.full(settled.shape, p, backend.integer),
        aliased=backend.full(x_norm.mT.shape, False, xp.bool),
        whitener=gram.whitener,
        residual=residual,
    )
