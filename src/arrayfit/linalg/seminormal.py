"""What the rows can mend in a solution of the normal equations: its rank, its digits, its factor.

Each takes another pass over the rows, and none forms more than a Gram matrix.
"""

import math

from arrayfit.backends import Array
from arrayfit.linalg.arithmetic import column_norms, column_squares, frobenius, nonzero
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.normal import Cholesky, Normal, for_each_target
from arrayfit.linalg.problem import Block, Problem
from arrayfit.linalg.rank import shortest_direction
from arrayfit.linalg.refinement import Correction, correct, refine, residuals
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.solution import Line

# The error of a unit-scaled Gram matrix, in eps. Continuous columns leave a few; repeated
# values, as in dummies, round the same way each time and leave tens.
GRAM_NOISE = 64
TYPICAL_GRAM_NOISE = 8
SLOWEST_RATE = 0.25
# At a faster rate, no plausible noise could pass for the weakest direction.
_UNQUESTIONED_RATE = 2.0**-10


def convergence_rate(problem: Problem, cholesky: Cholesky) -> Array:
    """The share of its error that a solution keeps after each correction."""
    return (GRAM_NOISE * problem.precision.eps) * cholesky.inverse_norm


def has_full_rank(problem: Problem, moments: Moments, cholesky: Cholesky) -> Array:
    """Whether the Gram matrix proves full rank, which a successful Cholesky alone does not."""
    rate = convergence_rate(problem, cholesky)
    shortest = shortest_direction(problem, moments, cholesky.W)
    plausible = (rate < SLOWEST_RATE) & moments.near_mean & (shortest > 2 * problem.precision.eps)
    return problem.backend.flow.when(
        plausible & (rate > _UNQUESTIONED_RATE),
        lambda: _rows_confirm_weakest_direction(problem, moments, cholesky),
        plausible,
    )


def corrected(
    problem: Problem, moments: Moments, normal: Normal, full_rank: Array
) -> tuple[Normal, Array]:
    """The solution to the accuracy of QR, and flags for the members that got there."""
    xp, p, precision = problem.backend.xp, problem.p, problem.precision
    x_norm, y_norm = moments.norm[..., :p].mT, nonzero(xp, moments.norm[..., p:])
    inverse, inverse_norm = in_frame(normal.inverse, moments), normal.cholesky.inverse_norm
    rate = convergence_rate(problem, normal.cholesky) + normal.inverse_error

    # The contract allows an error of about eps (κ (1 + ‖β‖) + κ² ‖r‖), and never asks for less
    # than its floor.
    size = 1 + normal.length
    tolerance = xp.maximum(precision.eps * xp.sqrt(inverse_norm) * size, precision.floor)

    def improve(state: tuple[Line, Array]) -> Correction:
        line, step, residual = correct(problem, moments, state[0], inverse)
        allowed = tolerance + precision.eps * inverse_norm / p**0.5 * residual / y_norm
        return Correction((line, residual), column_norms(xp, step * x_norm / y_norm), allowed)

    # 1 - R² cancels for a close fit, whose residuals must then come from the rows.
    noise = TYPICAL_GRAM_NOISE * precision.eps * size * size
    resolved = normal.unexplained * precision.inference > noise
    start = Correction((normal.line, normal.residual), size, xp.where(resolved, tolerance, 0.0))
    convergent = full_rank & (rate < SLOWEST_RATE)
    (line, residual), settled = refine(problem, start, improve, rate, convergent)
    return normal._replace(line=line, residual=residual), settled


def in_frame(inverse: Inverse, moments: Moments) -> Inverse:
    """From the inverse for the columns of unit norm."""
    p = inverse.whitener.shape[-2]
    return inverse._replace(whitener=inverse.whitener / moments.norm[..., :p].mT)


def sharpened(
    problem: Problem, moments: Moments, normal: Normal, wanted: Array, error: float
) -> Normal:
    """With the factor to that relative error. Correction repairs coefficients, but not a factor."""
    backend, cholesky, most = problem.backend, normal.cholesky, error / problem.precision.eps
    if error == math.inf or not backend.flow.possibly(wanted & (cholesky.inverse_norm > most)):
        return normal

    def by_second_pass() -> tuple[Cholesky, Inverse]:
        R = _whitened_factor(problem, moments, cholesky.W) @ cholesky.R
        W = backend.linalg.invert_triangular(R)
        return cholesky._replace(R=R, W=W), for_each_target(problem, moments, W)[0]

    # The inverse's largest eigenvalue, which its Frobenius norm may overstate by √p.
    direction = _weakest_direction(problem, cholesky)
    rough = wanted & (frobenius(backend.xp, cholesky.W @ (cholesky.W.mT @ direction)) > most)
    sharp, inverse = backend.flow.when(rough, by_second_pass, (cholesky, normal.inverse))
    return normal._replace(cholesky=sharp, inverse=inverse)


def _whitened_factor(problem: Problem, moments: Moments, W: Array) -> Array:
    """The Cholesky factor of X W, which would be the identity if W were exact (CholeskyQR2)."""
    backend, linalg, p = problem.backend, problem.backend.linalg, problem.p
    W = W / moments.norm[..., :p].mT
    narrowed = problem.narrow(W)

    def sum_block(block: Block) -> tuple[Array, Array]:
        whitened = linalg.matmul(block.X, narrowed)
        return linalg.cross(whitened, whitened), linalg.cross(block.constant, whitened)

    gram, totals = problem.reduce(sum_block, fewest_rows=2 * p)
    if problem.intercept:
        gram = gram - totals.mT * (totals / moments.weight)
    if problem.penalty is not None:
        added = problem.penalty.diagonal(backend, problem.scales[0]).mT * W
        gram = gram + added.mT @ added
    return linalg.cholesky(gram)


def _weakest_direction(problem: Problem, cholesky: Cholesky) -> Array:
    """The unit vector that X shortens most, by two steps of inverse iteration."""
    backend, xp, W = problem.backend, problem.backend.xp, cholesky.W
    worst = xp.argmax(column_squares(xp, W.mT), axis=-1, keepdims=True)
    first = W @ backend.blocks.take_columns(W.mT, worst) / cholesky.inverse_norm
    second = W @ (W.mT @ first)
    return second / frobenius(xp, second)


def _rows_confirm_weakest_direction(
    problem: Problem, moments: Moments, cholesky: Cholesky
) -> Array:
    """Whether the rows give that direction the norm that the factor does."""
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    direction = _weakest_direction(problem, cholesky)
    slopes = direction / frobenius(xp, cholesky.R @ direction) / moments.norm[..., :p].mT
    residuals_of = residuals(problem, Line(-moments.mean[..., :p] @ slopes, slopes))

    def square(block: Block) -> Array:
        values = residuals_of(block._replace(Y=0.0))
        return backend.linalg.column_dots(values, values)

    total = problem.reduce(square)
    if problem.penalty is not None:
        added = problem.penalty.diagonal(backend, problem.scales[0])
        total = total + column_squares(xp, added.mT * slopes)
    return xp.abs(total - 1) < SLOWEST_RATE
