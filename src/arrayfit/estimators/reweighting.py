"""M-estimators by iteratively reweighted least squares, as R's `MASS::rlm` finds them.

With residuals r and their robust standard deviation σ, the solution has `Σ w r ψ(u)/u [1 | x] = 0`
for `u = √w |r| / σ`. Each step solves that with the last step's u.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from arrayfit.backends import Array, Backend
from arrayfit.estimators.base import RowEstimator, Setup, Solved
from arrayfit.estimators.least_squares import LeastSquares
from arrayfit.estimators.linearisation import Linearisation, LiveRows, State, narrowed
from arrayfit.estimators.needs import Need, Option
from arrayfit.inference.sandwich import orthonormaliser
from arrayfit.linalg import ladder
from arrayfit.linalg.arithmetic import column_norms, nonzero
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Arrays, Frame, Problem, count_rows, pose_problem
from arrayfit.linalg.refinement import residuals
from arrayfit.linalg.solution import Line, Solution, Status

_MEDIAN_DEVIATION = 0.6745  # of a standard normal, as R rounds it
_MOST_STEPS = 1000
_NEAR = 1e-2  # in scales: from a move this small on, the weights change almost linearly
_LONGEST_LEAP = 1e4
_TOLERANCE = {"float64": 3e-11, "float32": 3e-6}
# A scale within this many roundings is that of an exact fit.
_EXACT = {"float64": 128, "float32": 2}


class Influence(Protocol):
    """As a `RobustLoss` gives it."""

    def weight(self, xp: Any, size: Array) -> Array: ...

    def curvature(self, xp: Any, size: Array) -> Array: ...


@dataclass(frozen=True)
class Reweighting(RowEstimator):
    loss: Influence

    @property
    def option(self) -> Option:
        needs = Need.NO_PENALTY, Need.CLOSED_FORM, Need.SECOND_PASS, Need.ONE_TARGET, Need.MORE_ROWS
        return Option(f"loss={self.loss}", needs, rules_out=(Need.LEAST_SQUARES,))

    def solve(self, backend: Backend, arrays: Arrays, setup: Setup) -> Solved:
        xp, demand = backend.xp, setup.demand._replace(inverse=False, last_digits=False)
        start = LeastSquares().solve(backend, arrays, setup._replace(demand=demand))
        problem, moments, first, _ = start
        state = _reweight(problem, moments, first, self.loss, demand.method)
        last, scale = state.last, state.scale
        if problem.weights is not None:
            scale = scale * xp.sqrt(problem.narrow(problem.weights.largest))

        # Standard errors rest on the unweighted factor, as R's do. So X keeps its first scale and
        # moments, about the last shift.
        x_scale, y_scale = problem.scales
        scales = xp.concat([x_scale, xp.ones_like(y_scale)], axis=-1)
        moved = backend.cast(problem.frame.x_shift - last.frame.x_shift, backend.highest)
        residual = _equivalent_residual(problem, state, self.loss)
        moments = moments._replace(
            mean=moments.mean + xp.concat([moved * x_scale, xp.zeros_like(y_scale)], axis=-1),
            norm=xp.concat([moments.norm[..., : problem.p], residual], axis=-1),
        )
        whitener = first.whitener
        if whitener is not None:  # rows without weight may have taken a column with them
            whitener = xp.where(last.rank == first.rank, whitener, xp.nan)
        unsettled = (last.status == int(Status.OK)) & ~state.settled
        solution = Solution(
            Line(last.line.level, last.line.coef / x_scale.mT),
            xp.where(unsettled, int(Status.STOPPED_EARLY), last.status),
            last.solver,
            last.rank,
            last.aliased,
            whitener,
            residual,
            n_iter=state.steps,
            robust_scale=scale,
            robust_weights=_final_weights(problem, state, self.loss),
        )
        frame = last.frame._replace(scale=problem.narrow(scales))
        return Solved(replace(problem, frame=frame), moments, solution, (start, state))

    def linearise(self, solved: Solved) -> tuple[Linearisation, State]:
        (problem, moments, first, _), state = solved.kept
        frame, line = state.last.frame, narrowed(problem.backend, problem.dtype, state.last.line)
        jacobian = _jacobian(problem, moments, first, state, self.loss)
        uncentred = problem.backend.xp.zeros_like(frame.x_shift)
        return Linearisation(frame, problem.narrow(moments.weight), uncentred, jacobian), State(
            line
        )

    def scores(self, rows: LiveRows, line: Line) -> Array:
        xp, problem = rows.backend.xp, rows.problem
        errors = rows.Y - rows.fitted(line)
        sizes = xp.abs(errors)
        if problem.weights is not None:
            sizes = sizes * xp.sqrt(nonzero(xp, rows.weights))
        scale = _scale_of(problem, sizes, rows.frozen.jacobian.rounding)
        return rows.weights * errors * self.loss.weight(xp, sizes / scale)

    def solve_jacobian(self, rows: LiveRows, total: Array, gradient: Array) -> Line:
        condition = rows.backend.xp.concat([total, gradient], axis=-2)
        step = rows.backend.linalg.matmul(rows.frozen.jacobian.inverse, condition)
        return Line(step[..., :1, :], step[..., 1:, :])

    def explain(self, status: Status, steps: int, dtype: str) -> str:
        return (
            f"the robust weights had not settled after {steps} steps. Raise the loss's constant, "
            "or look for a second cluster of rows."
        )


class Iterate(NamedTuple):
    """One weighted solution, in the user's units."""

    frame: Frame
    line: Line
    status: Array
    solver: Array
    rank: Array
    aliased: Array
    errors: Array  # (..., n, 1) residuals times the roots of the user's weights over the largest
    rounding: Array  # (..., 1, 1) the size of errors that are only rounding


class Progress(NamedTuple):
    last: Iterate
    scale: Array  # (..., 1, 1) in the units of `errors`
    steps: Array
    settled: Array
    guide: Array  # the errors from which the next weights come
    moved: Array  # their last change


def _reweight(
    problem: Problem, moments: Moments, solution: Solution, loss: Influence, solver: ladder.Method
) -> Progress:
    """From the least-squares solution, with the scale estimated anew at each step."""
    backend, xp, precision = problem.backend, problem.backend.xp, problem.precision

    def step(state: Progress) -> Progress:
        weights = loss.weight(xp, xp.abs(state.guide) / state.scale)
        if problem.weights is not None:
            weights = weights * backend.cast(problem.weights.values, weights.dtype)
        arrays = Arrays(problem.X, problem.Y, weights, None)
        own = pose_problem(
            backend, arrays, precision, problem.intercept, expansion=problem.expansion
        )
        new = _iterate(problem, *ladder.solve(own, ladder.Demand(solver)))
        change = new.errors - state.guide
        # Far rows may be so large that their rounding alone would hide the others' progress.
        moved = change * loss.weight(xp, xp.abs(new.errors) / state.scale)
        size = column_norms(xp, moved / state.scale) / problem.n**0.5
        settled = size <= _TOLERANCE[precision.name] + new.rounding / state.scale
        leap = _leap(xp, moved / state.scale, state.moved / state.scale)
        leap = xp.where(settled | (size > _NEAR), 0.0, leap)
        guide = new.errors + leap * (new.errors - state.last.errors)
        return Progress(
            new, _scale_of(problem, guide, new.rounding), state.steps + 1, settled, guide, moved
        )

    def active(state: Progress) -> Array:
        solved = moments.valid & (state.last.status == int(Status.OK))
        return solved & ~state.settled & (state.steps < _MOST_STEPS)

    first = _iterate(problem, problem, moments, solution)
    scale, steps = _scale_of(problem, first.errors, first.rounding), xp.zeros_like(first.rank)
    start = Progress(first, scale, steps, ~moments.valid, first.errors, xp.zeros_like(first.errors))
    return backend.flow.loop(active, step, start)


def _leap(xp: Any, move: Array, last: Array) -> Array:
    """How far to go on, along the last two solutions, for the shortest next move (Anderson).

    Only while moves shrink, so that it cannot lead to a solution that plain steps would leave.
    """
    own, cross, before = (
        xp.vecdot(a.mT, b.mT)[..., None] for a, b in ((move, move), (move, last), (last, last))
    )
    leap = (cross - own) / (own - 2 * cross + before)
    return xp.where((own < before) & (leap < _LONGEST_LEAP), leap, 0.0)


def _iterate(given: Problem, problem: Problem, moments: Moments, solution: Solution) -> Iterate:
    xp, (level, coef) = problem.backend.xp, solution.line
    x_scale, y_scale = problem.scales
    frame, line = Frame(*problem.frame[:2]), Line(level / y_scale, coef * x_scale.mT / y_scale)
    shifted = replace(given, frame=frame)
    terms = moments.norm[..., : problem.p] @ xp.abs(coef)  # y's own norm may be all outlier
    size = terms / xp.sqrt(moments.weight) / y_scale + xp.abs(line.level)
    rounding = xp.clip(problem.narrow(problem.precision.eps * size), min=problem.precision.tiny)
    outcome = solution.status, solution.solver, solution.rank, solution.aliased
    return Iterate(frame, line, *outcome, shifted.map(residuals(shifted, line)), rounding)


def _scale_of(problem: Problem, errors: Array, least: Array) -> Array:
    """The median absolute error as a standard deviation. It is `least` if most rows fit exactly."""
    xp, sizes = problem.backend.xp, problem.backend.xp.abs(errors)
    if problem.weights is not None and problem.weights.may_be_zero:
        sizes = xp.where(problem.weights.values > 0, sizes, xp.inf)
    middle = problem.backend.blocks.take_columns(
        xp.sort(sizes.mT, axis=-1, stable=False), _middle(problem)
    )
    return xp.maximum((middle[..., :1] + middle[..., 1:]) / (2 * _MEDIAN_DEVIATION), least)


def _middle(problem: Problem) -> Array:
    count = problem.backend.cast(count_rows(problem), problem.backend.integer)[..., None, None]
    return problem.backend.xp.concat(
        [problem.backend.xp.clip(count - 1, min=0) // 2, count // 2], axis=-1
    )


def _final_weights(problem: Problem, state: Progress, loss: Influence) -> Array:
    """Between 0 and 1, and zero for a row that did not count."""
    xp = problem.backend.xp
    weights = loss.weight(xp, xp.abs(state.last.errors) / state.scale)
    return (
        weights if problem.weights is None else xp.where(problem.weights.values > 0, weights, 0.0)
    )


def _equivalent_residual(problem: Problem, state: Progress, loss: Influence) -> Array:
    """The residual norm with which least squares' formulas give Huber's standard errors."""
    backend, xp, (last, scale, *_) = problem.backend, problem.backend.xp, state
    n = backend.cast(count_rows(problem), backend.highest)[..., None, None]
    size = backend.cast(xp.abs(last.errors) / scale, backend.highest)
    curvature = loss.curvature(xp, size)
    if problem.weights is not None:
        curvature = xp.where(problem.weights.values > 0, curvature, 0.0)
    mean = xp.sum(curvature, axis=-2, keepdims=True) / n
    variance = xp.abs(column_norms(xp, curvature) ** 2 - n * mean**2) / nonzero(xp, n - 1)
    parameters = backend.cast(last.rank, backend.highest) + float(problem.intercept)
    correction = (1 + parameters * variance / (n * mean**2)) / mean
    norm = column_norms(xp, size * loss.weight(xp, size)) * backend.cast(scale, backend.highest)
    return xp.where(scale > _EXACT[problem.precision.name] * last.rounding, norm * correction, 0.0)


class Jacobian(NamedTuple):
    inverse: Array  # (..., 1 + p, 1 + p) for the level and the slopes
    rounding: Array


def _jacobian(
    problem: Problem, moments: Moments, solution: Solution, state: Progress, loss: Influence
) -> Jacobian:
    """The Jacobian of `Σ √w s ψ(e / s) [1 | x]`, in which the scale s follows its median rows."""
    backend, xp, last = problem.backend, problem.backend.xp, state.last
    whiten = orthonormaliser(problem, moments, solution)
    Z = problem.map(
        lambda b: backend.linalg.matmul(
            xp.concat([b.constant, b.X], axis=-1), problem.narrow(whiten)
        )
    )
    u = last.errors / state.scale
    curvature, counted = loss.curvature(xp, xp.abs(u)), xp.any(Z != 0, axis=-1, keepdims=True)
    order = xp.argsort(xp.where(counted, xp.abs(u), xp.inf).mT, axis=-1)
    middle = backend.blocks.take_own_rows(
        Z * xp.sign(u), backend.blocks.take_columns(order, _middle(problem))
    )
    of_scale = xp.mean(backend.cast(middle[..., 0, :, :], backend.highest), axis=-2, keepdims=True)
    by_scale = backend.linalg.cross(Z, u * (loss.weight(xp, xp.abs(u)) - curvature))
    U, values, Vt = backend.linalg.svd(
        backend.linalg.cross(Z, Z * curvature) + by_scale * of_scale / _MEDIAN_DEVIATION
    )
    values = xp.where(values > 1e3 * problem.precision.eps, 1 / values, 0.0)[..., None, :]

    # From the first solution's frame to the last one's, which has no scale.
    moved = backend.cast(last.frame.x_shift - problem.frame.x_shift, backend.highest)
    slopes = whiten[..., 1:, :] * problem.scales[0].mT
    whiten = xp.concat([whiten[..., :1, :] + moved @ slopes, slopes], axis=-2)
    inverse = problem.narrow((whiten @ Vt.mT * values) @ (whiten @ U).mT)
    return Jacobian(inverse, last.rounding)
