"""The normal equations for wide data, through its n × n side.

The solution is `Aᵀλ` with `(A Aᵀ + α) λ = y`, where A is the centred design in the user's units.
Without a penalty that is the shortest exact fit.
"""

from functools import partial

from arrayfit.backends import Array
from arrayfit.linalg import normal
from arrayfit.linalg.arithmetic import add_trees, column_norms, column_squares, diagonal, nonzero
from arrayfit.linalg.moments import Moments, longest_column
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.rank import resolutions
from arrayfit.linalg.refinement import Correction, against_design, as_stored, refine, residuals
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.seminormal import SLOWEST_RATE, convergence_rate
from arrayfit.linalg.solution import Line, Solution, Solver, Status


def solve(problem: Problem, moments: Moments) -> Solution:
    """The solution, or REFUSED unless the rows are clearly independent or the penalty strong."""
    backend, xp, p, eps = problem.backend, problem.backend.xp, problem.p, problem.precision.eps
    x_scale, _ = problem.scales
    largest = longest_column(problem, moments)
    units = xp.where(moments.norm[..., :p] == 0, 0.0, 1 / (x_scale * largest))  # frame to A
    alpha = least_alpha = xp.zeros_like(largest)
    if problem.penalty is not None:
        alpha, least_alpha = (
            a / largest / largest
            for a in (problem.penalty.alpha, problem.penalty.smallest(problem.backend))
        )
    root = _root_weights(problem)
    kernel, row_norm = _unit_kernel(problem, root, units * x_scale, least_alpha)
    cholesky = normal.factor(backend, kernel)
    whitener = xp.where(root == 0, 0.0, cholesky.W / row_norm)
    inverse, rate = Inverse(whitener), convergence_rate(problem, cholesky)
    if problem.penalty is not None and problem.penalty.varies:
        inverse, _, error = problem.penalty.for_each_target(backend, 1 / largest, whitener)
        rate = rate + error
    shortest = xp.sum(whitener * whitener, axis=(-2, -1), keepdims=True) ** -0.5
    coarsest = xp.max(resolutions(problem, moments, p**0.5) * units, axis=-1, keepdims=True)
    independent = (rate < SLOWEST_RATE) & moments.near_mean & (shortest > 2 * eps * coarsest)
    y_norm, mean = nonzero(xp, moments.norm[..., p:]), moments.mean[..., :p].mT

    def improve(state: tuple[Line, Array]) -> Correction:
        line, dual = as_stored(problem, state[0]), state[1]
        residual = backend.cast(problem.map(residuals(problem, line)), backend.highest)
        drift = root.mT @ residual / moments.weight * float(problem.intercept)
        dual_step = inverse.apply(backend, (residual - root * drift) / y_norm - alpha * dual)
        total, products = problem.reduce(
            partial(against_design, backend), beside=(problem.narrow(dual_step),)
        )
        step = (products - mean * total) * units.mT
        change = step * units.mT * y_norm
        line = Line(line.level + drift - mean.mT @ change, line.coef + change)
        length = column_norms(xp, line.coef / y_norm / nonzero(xp, units.mT))
        size = column_norms(xp, step) / nonzero(xp, length)
        tolerance = xp.ones_like(size) * eps * xp.sqrt(cholesky.inverse_norm)
        return Correction((line, dual + dual_step), size, tolerance)

    zero = moments.line(xp.zeros_like(mean * y_norm)), xp.zeros_like(root * y_norm)
    start = Correction(zero, xp.ones_like(y_norm), xp.zeros_like(y_norm))
    (line, dual), settled = refine(problem, start, improve, rate, independent)
    count = xp.sum(backend.cast(root != 0, backend.integer), axis=-2, keepdims=True)
    return Solution(
        line,
        status=backend.cast(~settled, backend.integer) * int(Status.REFUSED),
        solver=backend.full(settled.shape, int(Solver.NORMAL), backend.integer),
        rank=xp.where(least_alpha > 0, p, count - int(problem.intercept)),
        aliased=backend.full(units.shape, True, xp.bool),
        whitener=None,
        residual=column_norms(xp, alpha * dual) * y_norm,
    )


def _root_weights(problem: Problem) -> Array:
    backend = problem.backend
    if problem.weights is None:
        return backend.full((*problem.X.shape[:-1], 1), 1, backend.highest)
    return backend.cast(problem.root_weights(problem.weights.values), backend.highest)


def _unit_kernel(
    problem: Problem, root: Array, factors: Array, alpha: Array
) -> tuple[Array, Array]:
    """`A Aᵀ + α` over the norms of its rows, made definite where it is null by design; the norms.

    A is the shifted columns times `factors`.
    """
    backend, xp = problem.backend, problem.backend.xp

    def sum_columns(columns: Array, shift: Array, factors: Array) -> Array:
        block = backend.blocks.subtract(columns, shift) * factors
        if problem.weights is not None:
            block = problem.weigh(block, problem.narrow(root.mT))
        return backend.linalg.cross(block, block)

    arrays = (problem.X.mT, problem.frame.x_shift.mT, problem.narrow(factors.mT))
    size = max(2 * problem.n, backend.blocks.block_rows(problem.X.mT))
    kernel = backend.blocks.reduce_rows(sum_columns, add_trees, arrays, size)
    row_norm = nonzero(xp, xp.sqrt(diagonal(xp, kernel).mT + alpha))

    if problem.intercept:
        # Centre what the shift left, then fill the null direction that this makes.
        constant = root / column_norms(xp, root)
        kernel = kernel - constant @ (constant.mT @ kernel)
        kernel = kernel - (kernel @ constant) @ constant.mT
        kernel = kernel + constant @ constant.mT / column_squares(xp, constant / row_norm)
    on_diagonal = xp.where(root == 0, row_norm**2, alpha) * backend.eye(problem.n, kernel.dtype)
    return (kernel + on_diagonal) / (row_norm * row_norm.mT), row_norm
