"""Refinement with extra-precise residuals, to the exact solution for the stored numbers.

It runs only where its own estimate says that float64 digits are missing, so it reads values.
"""

import math
from operator import add

from arrayfit.backends import Array, tree_map
from arrayfit.linalg import double
from arrayfit.linalg.arithmetic import column_norms, everywhere, row_norms
from arrayfit.linalg.double import Double, exactly
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line, Solution, Solver

MOST_ENTRIES = 2**20
# In eps: an error this large leaves 13 digits.
TOLERATED_ERROR = 512
_MOST_SLICES = 3
_MOST_PASSES = 8
_BLOCK_ENTRIES = 2**16


def polish(problem: Problem, moments: Moments, solution: Solution) -> Solution:
    """For an unpenalised float64 fit. Members below full rank stay as they are."""
    backend, xp, p, eps = problem.backend, problem.backend.xp, problem.p, problem.precision.eps
    if problem.is_wide:
        return solution
    assert solution.whitener is not None
    error, leverage, weakest = _estimate_error(problem, moments, solution)
    if not backend.flow.possibly(error > TOLERATED_ERROR):
        return solution
    rate = 64 * eps * xp.where(solution.solver == int(Solver.NORMAL), weakest**2, weakest)
    wanted = (error > TOLERATED_ERROR) & (solution.status == 0) & (solution.rank == p)
    wanted = wanted & (xp.minimum(rate, 64 * eps * weakest) < 1)
    if not backend.flow.possibly(wanted):
        return solution

    bits = math.log2(float(xp.max(xp.where(wanted, xp.clip(error, max=1 / eps), 1.0)))) + 4
    slices = min(math.ceil(bits / double.SLICE_BITS), _MOST_SLICES)
    whitener, mean = solution.whitener / moments.norm[..., :p].mT, moments.mean[..., :p]
    line = exactly(backend, xp.concat(solution.line, axis=-2))
    for _ in range(_MOST_PASSES):
        gradient, squares = _exact_gradient(problem, line, slices)
        total = gradient[..., :1, :] * float(problem.intercept)
        whitened = whitener.mT @ (gradient[..., 1:, :] - mean.mT * total)
        step = whitener @ whitened
        line = line + xp.concat([total / moments.weight - mean @ step, step], axis=-2)
        moved = xp.hypot(column_norms(xp, whitened), total / xp.sqrt(moments.weight))
        settled = (rate * moved * leverage < eps / 4) & (rate * moved**2 <= 1e-14 * squares)
        if not backend.flow.possibly(wanted & ~settled):
            break

    polished = solution._replace(
        line=Line(line.high[..., :1, :], line.high[..., 1:, :]),
        residual=xp.sqrt(xp.clip(squares - moved**2, min=0.0)),
        exact=_reported(problem, line),
    )
    wanted = wanted & everywhere(xp, xp.isfinite(polished.exact))
    rough = solution._replace(exact=xp.full_like(polished.exact, xp.nan))
    return backend.flow.select(wanted, polished, rough)


def _estimate_error(problem: Problem, moments: Moments, solution: Solution) -> tuple[Array, ...]:
    """The worst coefficient's relative error in eps; the same for each unit of error in the
    fitted values' norm; and about the condition number.

    A slope is judged against no less than a sixteenth of all slopes, and the intercept against the
    residuals, or else ordinary fits with a coefficient near zero would all pay.
    """
    xp, p = problem.backend.xp, problem.p
    (level, coef), whitener, residual = solution.line, solution.whitener, solution.residual
    assert whitener is not None
    assert residual is not None
    norm, root = moments.norm[..., :p].mT, xp.sqrt(moments.weight)
    slopes, reach = coef * norm, column_norms(xp, whitener.mT).mT
    length, weakest = column_norms(xp, slopes), xp.max(reach, axis=-2, keepdims=True)
    leverage = reach / xp.maximum(xp.abs(slopes), length / 16)

    shift, y_shift, scale = problem.frame
    if scale is not None:
        shift, y_shift = shift * scale[..., :p], y_shift * scale[..., p:]
    constant, constant_root = y_shift + level - shift @ coef, (shift / norm.mT) @ whitener
    if problem.intercept:
        spread = column_norms(xp, constant_root.mT) + (1 + xp.abs(y_shift) / length) / root
        own = spread / xp.maximum(xp.abs(constant), residual / root)
        leverage = xp.maximum(leverage, own)
    leverage = xp.max(leverage, axis=-2, keepdims=True)
    if problem.expansion is not None and problem.expansion.rewrites:
        # The same for the coefficients that the user sees, which are combinations of these.
        x_scale = problem.scales[0].mT
        numbers = xp.concat([constant, coef * x_scale], axis=-2)
        roots = xp.concat([-constant_root, whitener / norm * x_scale], axis=-2)
        both = problem.expansion.reported(xp.concat([numbers, roots], axis=-1))
        sizes, spreads = xp.abs(both[..., : problem.k]), row_norms(xp, both[..., problem.k :])
        own = xp.max(spreads[..., 1:, :] / sizes[..., 1:, :], axis=-2, keepdims=True)
        leverage = xp.maximum(leverage, own * 16 / problem.n**0.5)  # rounding averages out
        if problem.intercept:
            least = xp.maximum(sizes[..., :1, :], residual / root)
            leverage = xp.maximum(leverage, (spreads[..., :1, :] + 1 / root) / least)
    error = leverage * (moments.norm[..., p:] + length + weakest * residual)
    return xp.max(xp.where(length > 0, error, 0.0), axis=-1, keepdims=True), leverage, weakest


def _exact_gradient(problem: Problem, line: Double, slices: int) -> tuple[Array, Array]:
    """`[1 | X]ᵀ(w r)`, rounded once at the end, and `Σ w r²`."""
    backend, xp, (x_shift, y_shift, scale) = problem.backend, problem.backend.xp, problem.frame
    largest = (
        1.0 if problem.weights is None else backend.cast(problem.weights.largest, backend.highest)
    )
    unit = 1.0 if problem.weights is None else double.power_of_two_above(xp, largest)

    def sum_block(X: Array, Y: Array, weights: Array | None) -> tuple[Double, Array]:
        columns = exactly(backend, X) if problem.expansion is None else problem.expansion.exact(X)
        columns, targets = columns - x_shift, exactly(backend, Y) - y_shift
        if scale is not None:
            columns = columns.scaled(scale[..., : problem.p])
            targets = targets.scaled(scale[..., problem.p :])
        one = exactly(backend, backend.full((*X.shape[:-2], 1, X.shape[-2]), 1, backend.highest))
        design = double.joined(xp, [one, tree_map(lambda a: a.mT, columns)], axis=-2)
        design = tree_map(lambda a: a.mT, design)
        if weights is not None:
            weights = backend.cast(weights, backend.highest) / unit
            design, targets = tree_map(lambda a: xp.where(weights == 0, 0.0, a), (design, targets))
        parts = double.sliced(xp, design, slices)
        residual = targets - double.product(xp, parts, line)
        weighted = residual if weights is None else residual * weights
        squares = backend.linalg.column_dots(weighted.high, residual.high)
        return double.product(xp, parts, weighted, transposed=True), squares

    size = min(max(_BLOCK_ENTRIES // (problem.p + problem.k), 256), double.LONGEST_EXACT_SUM)
    gradient, squares = backend.blocks.reduce_rows(
        sum_block, lambda a, b: tuple(map(add, a, b)), problem.arrays, size
    )
    return gradient.high * (unit / largest), squares * (unit / largest)


def _reported(problem: Problem, line: Double) -> Array:
    """The intercept above the coefficients, as the user sees them."""
    backend, xp = problem.backend, problem.backend.xp
    x_scale, y_scale = problem.scales
    level = tree_map(lambda a: a[..., :1, :] / y_scale, line)
    coef = tree_map(lambda a: a[..., 1:, :] * x_scale.mT / y_scale, line)
    shift = double.sliced(xp, exactly(backend, problem.frame.x_shift), _MOST_SLICES)
    intercept = level + problem.frame.y_shift - double.product(xp, shift, coef)
    numbers = double.joined(xp, [intercept, coef], axis=-2)
    return (numbers if problem.expansion is None else problem.expansion.reported(numbers)).high
