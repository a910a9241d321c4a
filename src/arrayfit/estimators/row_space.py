"""Keeping a solution the shortest, while Newton's step moves it.

If the centred design A has a null space, the optimality condition does not fix the coefficients.
The shortest lie in A's row space, so `coef = units² ⊙ Aᵀλ` joins the condition, and λ its unknowns.
"""

from collections.abc import Callable

from arrayfit.backends import Array
from arrayfit.estimators.linearisation import LiveRows, RowSpace, State
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.ladder import Factorisation
from arrayfit.linalg.moments import Moments, longest_column
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line

Scores = Callable[[Line], Array]  # as `Estimator.scores`


def row_space_of(problem: Problem, moments: Moments, found: Factorisation) -> RowSpace | None:
    """None if the design is known to have full column rank."""
    xp, precision = problem.backend.xp, problem.precision
    assert found.solution and found.inverse and found.null_space  # noqa: PT018
    deficient = (found.solution.rank < problem.p) | problem.is_wide
    if not problem.backend.flow.possibly(deficient):
        return None

    # In these units the longest column has norm 1, and λ is about as large as y.
    cowhitener, units = found.null_space
    largest = xp.max(units * moments.norm[..., : problem.p].mT, axis=-2, keepdims=True)
    units = xp.where(deficient & (largest > 0), units / largest, 1.0)
    units = xp.clip(units, precision.tiny**0.4, precision.huge**0.4)
    dual_per_residual = xp.zeros_like(moments.weight)
    if problem.penalty is not None and problem.is_wide:
        longest = longest_column(problem, moments)
        alpha = problem.penalty.alpha / longest / longest
        dual_per_residual = xp.where(alpha > precision.tiny**0.5, 1 / alpha, 0.0)
    return RowSpace(deficient, found.inverse, cowhitener, units, dual_per_residual)


def first_dual(rows: LiveRows, space: RowSpace, scores_of: Scores, line: Line) -> Array:
    """The λ of a solution."""
    zeros = rows.backend.full(rows.problem.Y.shape, 0, line.coef.dtype)
    return rows.backend.flow.when(
        space.deficient, lambda: next_dual(rows, space, scores_of, State(line, zeros)), zeros
    )


def null_step(rows: LiveRows, space: RowSpace, state: State, scores: Array) -> tuple[Array, Array]:
    """The move along the null space that brings the coefficients to the row space, and λ."""
    xp, matmul, (line, dual) = rows.backend.xp, rows.backend.linalg.matmul, state
    if rows.problem.weights is not None:
        # The factor blurs or loses a row that weighs less than the ridge: take λ = w r / α.
        ridge = space.dual_per_residual
        light = (rows.weights == 0) | ((ridge > 0) & (rows.weights * ridge < 1))
        dual = xp.where(light, _ridge_dual(rows, space, scores, dual), dual)
    gap = xp.where(space.deficient, space.units**2 * rows.against(dual)[1] - line.coef, 0.0)
    return gap - matmul(space.inverse.whitener, matmul(space.cowhitener.mT, gap)), dual


def next_dual(rows: LiveRows, space: RowSpace, scores_of: Scores, state: State) -> Array:
    """The λ for a line, from a λ that is close or zero."""
    problem, backend, xp, (line, dual) = rows.problem, rows.backend, rows.backend.xp, state
    if problem.penalty is not None and problem.is_wide:
        from_ridge = _ridge_dual(rows, space, scores_of(line), dual)
        if problem.intercept:
            drift = xp.sum(from_ridge, axis=-2, keepdims=True) / rows.frozen.weight
            from_ridge = from_ridge - rows.weights * drift
        # With a weaker ridge, the rounding of the residuals would outweigh what they add.
        ridge = space.dual_per_residual
        dual = xp.where((ridge > 0) & (ridge < problem.precision.eps**-1.5), from_ridge, dual)
    gap = xp.where(space.deficient, line.coef / space.units**2 - rows.against(dual)[1], 0.0)
    slopes = space.inverse.apply(backend, gap)
    # A multiplies a vanishing gap here, so its own derivative is not needed.
    X, matmul = backend.autodiff.detach(rows.X), backend.linalg.matmul
    return dual + rows.weights * (matmul(X, slopes) - matmul(rows.frozen.mean, slopes))


def _ridge_dual(rows: LiveRows, space: RowSpace, scores: Array, dual: Array) -> Array:
    """Newton's step for `α λ = w r`, where the penalty counts; otherwise zero."""
    backend, penalty = rows.backend, rows.problem.penalty
    if penalty is None:
        return backend.xp.zeros_like(dual)
    growth = penalty.alpha / nonzero(backend.xp, backend.autodiff.detach(penalty.alpha)) - 1
    return scores * space.dual_per_residual - rows.problem.narrow(growth) * dual
