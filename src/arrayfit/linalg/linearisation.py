"""The frozen Jacobian that the derivative rule needs. Only differentiated fits pay for it."""

from arrayfit.backends import Array, tree_map
from arrayfit.linalg import normal, orthogonal
from arrayfit.linalg.derivative import Local, RowSpace
from arrayfit.linalg.moments import Moments, longest_column
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.refinement import Line, through_means
from arrayfit.linalg.ridge import spread_over_alphas

# Correction repairs coefficients but not a factor, whose error every derivative inherits.
_ROUGHEST_GRAM = {"float64": 1e-9, "float32": 2.0**-10}


def linearise(problem: Problem, moments: Moments, line: Line | None) -> tuple[Local, Line]:
    """The Jacobian at a closed-form solution; without one, that solution too."""
    backend, xp, p = problem.backend, problem.backend.xp, problem.p

    def from_rows() -> tuple[Array, ...]:
        pseudo, inverse, _, _ = orthogonal.factorise(problem, moments)
        deficient = (pseudo.rank < p) | problem.is_wide
        return inverse, deficient, pseudo.cowhitener, pseudo.units, pseudo.coef

    if moments.gram is None or line is None:
        inverse, deficient, cowhitener, units, coef = from_rows()
        line = line or through_means(moments, coef)
    else:
        gram, norm = normal.invert_gram(problem, moments.gram[..., :p]), moments.norm[..., :p].mT
        inverse = spread_over_alphas(problem, gram.whitener / norm)[0]
        precise = normal.looks_independent(problem, moments, gram)
        precise = precise & (gram.rate < _ROUGHEST_GRAM[problem.precision.name])
        from_gram = inverse, xp.zeros_like(precise), gram.R, xp.ones_like(norm), line.coef
        inverse, deficient, cowhitener, units, _ = backend.flow.when(
            moments.valid & ~precise, from_rows, from_gram
        )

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
    if problem.alpha is not None and problem.is_wide:
        largest = longest_column(problem, moments)
        alpha = problem.alpha / largest / largest
        dual_per_residual = xp.where(alpha > precision.tiny**0.5, 1 / alpha, 0.0)
    return RowSpace(deficient, cowhitener, units, dual_per_residual)
