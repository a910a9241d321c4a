"""The normal equations: Cholesky of the Gram matrix, corrected from the rows."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend
from arrayfit.linalg.arithmetic import column_norms, column_squares, frobenius, nonzero
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Block, Problem
from arrayfit.linalg.rank import shortest_in_resolutions
from arrayfit.linalg.refinement import Correction, Line, correct, refine, residuals, through_means
from arrayfit.linalg.ridge import penalty_gradient, penalty_rows, spread_over_alphas
from arrayfit.linalg.solution import Solution, Solver, Status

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


def invert_gram(problem: Problem, gram: Array) -> InverseGram:
    """The inverse of a unit-scaled Gram matrix, and how far it can be trusted."""
    backend = problem.backend
    R = backend.linalg.cholesky(gram)
    whitener = backend.linalg.invert_triangular(R)
    on_diagonal = column_squares(backend.xp, whitener.mT)
    size = _size_of_inverse(backend, whitener, on_diagonal)
    return InverseGram(R, whitener, on_diagonal, size, (_GRAM_NOISE * problem.precision.eps) * size)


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


def looks_independent(problem: Problem, moments: Moments, gram: InverseGram) -> Array:
    """Whether the columns are independent if the Gram matrix is as accurate as it should be."""
    shortest = shortest_in_resolutions(problem, moments, gram.diagonal)
    return (gram.rate < SLOWEST_RATE) & moments.near_mean & (shortest > 2 * problem.precision.eps)


def has_full_rank(problem: Problem, moments: Moments, gram: InverseGram) -> Array:
    """Whether the Gram matrix proves full rank, which a successful Cholesky alone does not."""
    plausible = looks_independent(problem, moments, gram)
    return problem.backend.flow.when(
        plausible & (gram.rate > _UNQUESTIONED_RATE),
        lambda: _rows_confirm_weakest_direction(problem, moments, gram),
        plausible,
    )


def _rows_confirm_weakest_direction(problem: Problem, moments: Moments, gram: InverseGram) -> Array:
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    direction = _weakest_direction(problem, gram)
    slopes = direction / frobenius(xp, gram.R @ direction) / moments.norm[..., :p].mT
    residuals_of = residuals(problem, Line(-moments.mean[..., :p] @ slopes, slopes))

    def square(block: Block) -> Array:
        values = residuals_of(block._replace(Y=0.0))
        return backend.linalg.column_dots(values, values)

    total = problem.reduce(square)
    if problem.alpha is not None:
        total = total + column_squares(xp, penalty_rows(problem).mT * slopes)
    return xp.abs(total - 1) < SLOWEST_RATE


def weakness(problem: Problem, gram: InverseGram) -> Array:
    """Nearly the inverse's largest eigenvalue: one over the weakest direction's squared norm."""
    return frobenius(problem.backend.xp, gram.times(_weakest_direction(problem, gram)))


def _weakest_direction(problem: Problem, gram: InverseGram) -> Array:
    xp = problem.backend.xp
    worst = problem.backend.blocks.take_columns(
        gram.whitener.mT, xp.argmax(gram.diagonal, axis=-1, keepdims=True)
    )
    direction = gram.times(gram.whitener @ worst / gram.size)
    return direction / frobenius(xp, direction)


def sharpened(problem: Problem, moments: Moments, gram: InverseGram) -> Array:
    """The Cholesky factor to QR's accuracy, by a second pass over whitened rows (CholeskyQR2)."""
    backend, p = problem.backend, problem.p
    whitener = gram.whitener / moments.norm[..., :p].mT
    narrowed = problem.narrow(whitener)

    def whitened_gram(block: Block) -> tuple[Array, Array]:
        whitened = backend.linalg.matmul(block.X, narrowed)
        return backend.linalg.cross(whitened, whitened), backend.linalg.cross(
            block.constant, whitened
        )

    second, sums = problem.reduce(whitened_gram, fewest_rows=2 * p)
    second = second - sums.mT * (sums / moments.weight) * float(problem.intercept)
    if problem.alpha is not None:
        penalty = penalty_rows(problem).mT * whitener
        second = second + penalty.mT @ penalty
    return backend.linalg.cholesky(second) @ gram.R


def solve(problem: Problem, moments: Moments, *, for_inference: bool) -> Solution:
    """The solution for tall data, or REFUSED where this route cannot meet the contract.

    Correction repairs the coefficients but not the factor, on which standard errors rest.
    """
    backend, roughest = problem.backend, problem.precision.inference / problem.precision.eps
    assert moments.gram is not None
    gram = invert_gram(problem, moments.gram[..., : problem.p])
    solution = solve_with(problem, moments, gram)
    if not (for_inference and backend.flow.possibly(gram.size > roughest)):
        return solution
    whitener = backend.flow.when(
        (solution.status == 0) & (weakness(problem, gram) > roughest),
        lambda: backend.linalg.invert_triangular(sharpened(problem, moments, gram)),
        gram.whitener,
    )
    return solution._replace(whitener=whitener)


def solve_with(problem: Problem, moments: Moments, gram: InverseGram) -> Solution:
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    eps, floor = problem.precision.eps, problem.precision.floor
    assert moments.gram is not None
    x_norm, y_norm = moments.norm[..., :p].mT, moments.norm[..., p:]

    inverse, _, error = spread_over_alphas(problem, gram.whitener / x_norm)
    rate, convergent = gram.rate, has_full_rank(problem, moments, gram)
    if inverse.gain is not None:
        rate, convergent = rate + error, convergent & (rate + error < SLOWEST_RATE)

    pull = moments.gram[..., p:] * x_norm
    per_y_norm = inverse.apply(backend, pull)
    length = 1 + column_norms(xp, per_y_norm * x_norm)
    tolerance = xp.maximum(eps * xp.sqrt(gram.size) * length, floor)

    def improve(state: tuple[Line, Array]) -> Correction:
        line, step, residual = correct(problem, moments, state[0], inverse)
        unit = nonzero(xp, y_norm)
        allowed = tolerance + eps * gram.size / p**0.5 * residual / unit
        return Correction((line, residual), column_norms(xp, step * x_norm / unit), allowed)

    if problem.alpha is not None:
        pull = pull + penalty_gradient(problem, per_y_norm)
    unexplained = 1 - xp.vecdot(pull.mT, per_y_norm.mT)[..., None, :]
    # That difference cancels for a close fit, whose residuals must then come from the rows.
    resolved = (
        unexplained > (TYPICAL_GRAM_NOISE * eps / problem.precision.inference) * length * length
    )
    state = through_means(moments, per_y_norm * y_norm), xp.sqrt(xp.abs(unexplained)) * y_norm
    start = Correction(state, length, xp.where(resolved, tolerance, 0.0))
    (line, residual), settled = refine(problem, start, improve, rate, convergent)
    return Solution(
        line,
        status=backend.cast(~settled, backend.integer) * int(Status.REFUSED),
        solver=backend.full(settled.shape, int(Solver.NORMAL), backend.integer),
        rank=backend.full(settled.shape, p, backend.integer),
        aliased=backend.full(x_norm.mT.shape, False, xp.bool),
        whitener=gram.whitener,
        residual=residual,
    )
