"""The frozen Jacobian that the derivative rule needs. Only differentiated fits pay for it."""

from arrayfit.backends import Array, tree_map
from arrayfit.core.derivative import Local, RowSpace
from arrayfit.core.moments import Moments, longest_column
from arrayfit.core.refinement import Line, through_means
from arrayfit.core.ridge import spread_over_alphas
from arrayfit.core.rows import Rows
from arrayfit.solvers import lstsq, normal

# Correction repairs coefficients but not a factor, whose error every derivative inherits.
_ROUGHEST_GRAM = {"float64": 1e-9, "float32": 2.0**-10}


def linearise(rows: Rows, moments: Moments, line: Line | None) -> tuple[Local, Line]:
    """The Jacobian at a closed-form solution; without one, that solution too."""
    backend, xp, p = rows.backend, rows.backend.xp, rows.p

    def from_rows() -> tuple[Array, ...]:
        pseudo, inverse, _, _ = lstsq.factorise(rows, moments)
        deficient = (pseudo.rank < p) | rows.is_wide
        return inverse, deficient, pseudo.cowhitener, pseudo.freedom, pseudo.coef

    if moments.gram is None or line is None:
        inverse, deficient, cowhitener, freedom, coef = from_rows()
        line = line or through_means(moments, coef)
    else:
        gram, norm = normal.invert_gram(rows, moments.gram[..., :p]), moments.norm[..., :p].mT
        inverse = spread_over_alphas(rows, gram.whitener / norm)[0]
        precise = normal.looks_independent(rows, moments, gram)
        precise = precise & (gram.rate < _ROUGHEST_GRAM[rows.precision.name])
        from_gram = inverse, xp.zeros_like(precise), gram.R, xp.ones_like(norm), line.coef
        inverse, deficient, cowhitener, freedom, _ = backend.when(
            moments.valid & ~precise, from_rows, from_gram
        )

    space = None
    if backend.possibly(deficient):
        space = _row_space(rows, moments, deficient, cowhitener, freedom)
    local = Local(moments.weight, moments.mean[..., :p], inverse, space)
    return tree_map(lambda a: a if a.dtype == xp.bool else rows.narrow(a), (local, line))


def _row_space(
    rows: Rows, moments: Moments, deficient: Array, cowhitener: Array, freedom: Array
) -> RowSpace:
    xp, precision = rows.backend.xp, rows.precision
    norm = moments.norm[..., : rows.p].mT
    largest = xp.max(freedom * norm, axis=-2, keepdims=True)
    # In these units the longest column has norm 1, and λ is about as large as y.
    freedom = xp.where(deficient & (largest > 0), freedom / largest, 1.0)
    freedom = xp.clip(freedom, precision.tiny**0.4, precision.huge**0.4)
    dual_per_residual = xp.zeros_like(moments.weight)
    if rows.alpha is not None and rows.is_wide:
        largest = longest_column(rows, moments)
        alpha = rows.alpha / largest / largest
        dual_per_residual = xp.where(alpha > precision.tiny**0.5, 1 / alpha, 0.0)
    return RowSpace(deficient, cowhitener, freedom, dual_per_residual)
