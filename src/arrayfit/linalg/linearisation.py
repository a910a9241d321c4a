"""The frozen Jacobian that the derivative rule needs. Only differentiated fits pay for it."""

from arrayfit.backends import Array, tree_map
from arrayfit.linalg.derivative import Local, RowSpace
from arrayfit.linalg.ladder import Demand, Factorisation, factorise
from arrayfit.linalg.moments import Moments, longest_column
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line


def linearise(problem: Problem, moments: Moments, found: Factorisation) -> tuple[Local, Line]:
    """The Jacobian at the solution, from the factorisation that found it if there was one."""
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    if found.inverse is None:
        found = factorise(
            problem, Demand("lstsq", corrected=False, inverse=True), moments._replace(gram=None)
        )[2]
    assert found.solution is not None
    assert found.null_space is not None
    line, inverse, (cowhitener, units) = found.solution.line, found.inverse, found.null_space
    deficient = (found.solution.rank < p) | problem.is_wide

    space = None
    if backend.flow.possibly(deficient):
        space = _row_space(problem, moments, deficient, cowhitener, units)
    local = Local(moments.weight, moments.mean[..., :p], inverse, space)
    return tree_map(lambda a: a if a.dtype == xp.bool else problem.narrow(a), (local, line))


def _row_space(
    problem: Problem, moments: Moments, deficient: Array, cowhitener: Array, units: Array
) -> RowSpace:
    xp, precision = problem.backend.xp, problem.precision
    norm = moments.norm[..., : problem.p].mT
    largest = xp.max(units * norm, axis=-2, keepdims=True)
    # In these units the longest column has norm 1, and λ is about as large as y.
    units = xp.where(deficient & (largest > 0), units / largest, 1.0)
    units = xp.clip(units, precision.tiny**0.4, precision.huge**0.4)
    dual_per_residual = xp.zeros_like(moments.weight)
    if problem.penalty is not None and problem.is_wide:
        largest = longest_column(problem, moments)
        alpha = problem.penalty.alpha / largest / largest
        dual_per_residual = xp.where(alpha > precision.tiny**0.5, 1 / alpha, 0.0)
    return RowSpace(deficient, cowhitener, units, dual_per_residual)
