"""Least squares, with or without a ridge: one solve, and its factor is the Jacobian's too."""

import math
from dataclasses import dataclass

from arrayfit.backends import Array, Backend
from arrayfit.estimators.base import RowEstimator, Setup, Slopes, Solved, SummaryEstimator
from arrayfit.estimators.linearisation import Linearisation, State, narrowed
from arrayfit.estimators.row_space import row_space_of
from arrayfit.linalg import ladder
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.problem import Arrays, Problem, pose_problem
from arrayfit.linalg.solution import Line
from arrayfit.linalg.summary import Summary, as_problem


@dataclass(frozen=True)
class LeastSquares(RowEstimator, SummaryEstimator):
    """Minimises `Σ w (y - intercept - x·coef)² + α ‖coef‖²`."""

    iterates = False

    def solve(self, backend: Backend, arrays: Arrays, setup: Setup) -> Solved:
        precision, intercept, demand, expansion = setup
        problem = pose_problem(backend, arrays, precision, intercept, expansion=expansion)
        problem, moments, factorisation = ladder.factorise(problem, demand)
        assert factorisation.solution is not None
        return Solved(problem, moments, factorisation.solution, factorisation)

    def solve_summary(
        self, backend: Backend, summary: Summary, alpha: Array | None, setup: Setup
    ) -> Slopes:
        problem = as_problem(backend, summary, setup.precision, setup.intercept, alpha)
        return slopes_of(problem, setup.demand.method)

    def linearise(self, solved: Solved) -> tuple[Linearisation, State]:
        frozen, line = linearise_squares(solved)
        return frozen, self.with_dual(solved.problem, frozen, line)


def slopes_of(problem: Problem, method: ladder.Method, unit: Array = 1.0) -> Slopes:
    """For a summary's rows, whose columns may have been divided by `unit`."""
    factor_error = problem.precision.inference if problem.penalty is None else math.inf
    problem, moments, solution = ladder.solve(problem, ladder.Demand(method, factor_error))
    x_scale, y_scale = problem.scales
    x_scale = x_scale / unit
    line = Line(solution.line.level, solution.line.coef * x_scale.mT / y_scale)
    solution = solution._replace(line=line, residual=solution.residual / y_scale, certain=None)
    x_spread = nonzero(problem.backend.xp, moments.norm[..., : problem.p]) / x_scale
    return Slopes(solution, moments.valid, x_spread)


def linearise_squares(solved: Solved) -> tuple[Linearisation, Line]:
    """The Jacobian of least squares, `AᵀA + α`, and its exact solution.

    They come from the solver's own factorisation, unless it kept none.
    """
    problem, moments, _, found = solved
    if found is None or found.inverse is None:
        demand = ladder.Demand("lstsq", corrected=False, inverse=True)
        found = ladder.factorise(problem, demand, moments._replace(gram=None))[2]
    mean, space = moments.mean[..., : problem.p], row_space_of(problem, moments, found)
    *frozen, line = narrowed(
        problem.backend,
        problem.dtype,
        (moments.weight, mean, found.inverse, space, found.solution.line),
    )
    return Linearisation(problem.frame, *frozen), line
