"""How much each row of a fit stands out, and how much it matters."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import (
    Array,
    Backend,
    graph_break,
    is_chunked,
    tree_leaves,
    tree_map,
)
from arrayfit.design.reading import read_row_weights, read_scored
from arrayfit.design.tables import require_same_order
from arrayfit.inference.sandwich import is_whole_leverage
from arrayfit.inputs.arrays import numeric_array, row_shape, shared_backend
from arrayfit.inputs.limits import require_in_memory
from arrayfit.results.evaluator import of_own_member
from arrayfit.results.fit import Fit
from arrayfit.results.intervals import require_least_squares
from arrayfit.results.prediction import LinearEvaluator, prepare, with_variance


class Diagnostics(NamedTuple):
    """The result of `diagnostics`: one value for each row, shaped like y.

    All but the first two are NaN for a row that did not count, and the last three where the
    leverage is 1 or the fit is exact.

    Attributes:
        fitted, residual: the fitted value, and y less that, without its weight.
        leverage: the diagonal of the hat matrix, shaped like the weights.
        standardized: the residual over its standard error, as R's `rstandard`.
        studentized: the same against the fit without that row, as R's `rstudent`.
        cooks_distance: how far the fitted values would move without the row.

    Example:
        >>> import arrayfit as af
        >>> x, y = [1, 2, 3, 4, 9], [2, 4, 7, 8, 11]
        >>> af.diagnostics(af.fit(x, y), x, y).leverage.round(2)
        array([0.4 , 0.28, 0.22, 0.2 , 0.9 ])
    """

    fitted: Array
    residual: Array
    leverage: Array
    standardized: Array
    studentized: Array
    cooks_distance: Array


@graph_break
def diagnostics(
    fit: Fit, X: Any, y: Any = None, weights: Any = None, *, groups: Any = None
) -> Diagnostics:
    """Leverage, studentised residuals and Cook's distance of a fit's own rows.

    Args:
        fit: a linear least-squares fit, without a penalty.
        X: the rows that it was fitted to, and no others.
        y: their targets, which a table may hold itself.
        weights: those of the fit, or the name of the table's column.
        groups: the label of each row, for a fit from `fit_groups`.

    Returns:
        `Diagnostics` in X's library.

    Example:
        >>> import arrayfit as af
        >>> x, y = [1, 2, 3, 4, 9], [2, 4, 7, 8, 11]
        >>> print(af.diagnostics(af.fit(x, y), x, y).cooks_distance.argmax())
        4
    """
    if not isinstance(fit, Fit):
        raise TypeError("af.diagnostics takes a linear fit. For a curve, see af.plot.diagnostics.")
    estimates, model = fit._estimates, fit._model
    require_least_squares(estimates, model, "af.diagnostics")
    require_same_order(X=X, y=y, weights=weights, groups=groups)
    members = fit._members(X, groups)
    X, y, weights = read_scored(model, X, y, weights, members)
    if is_chunked(X):
        require_in_memory("af.diagnostics", X=X)
    backend, X, evaluator = prepare(estimates, model, X)
    y, weights = numeric_array(y, "y"), read_row_weights(weights, X)
    rows = row_shape(X)
    targets = estimates.line()[2].shape[-1]
    if math.prod(y.shape) != math.prod(rows) * targets or y.shape[0] != rows[0]:
        raise ValueError(f"y has shape {tuple(y.shape)}, which does not suit X's rows, {rows}.")
    shared_backend({"X": X, "y": y}, numpy_may_lead=True)
    eps = estimates.eps
    arrays = X, members, estimates, y, weights
    evaluator = evaluator._replace(
        differentiated=any(map(backend.autodiff.is_differentiated, tree_leaves(arrays)))
    )
    result, shares = backend.call(_diagnose, arrays, (evaluator, eps))
    # The leverages of a fit's own rows add up to its rank, and the squares to its own sum.
    if backend.is_concrete(shares) and np.any(abs(backend.to_host(shares) - 1) > eps**0.25):
        raise ValueError(
            "these are not the rows of the fit. Pass the same X, y and weights, with no others."
        )
    return result


def _diagnose(
    backend: Backend, arrays: tuple[Any, ...], static: tuple[LinearEvaluator, float]
) -> tuple[Diagnostics, Array]:
    xp, (X, members, estimates, y, weights), (evaluator, eps) = backend.xp, arrays, static
    fitted, distance, _ = with_variance(backend, X, members, estimates, evaluator)
    for_rows = partial(of_own_member, backend, members, fitted.dtype)

    live = fitted, backend.blocks.subtract(xp.reshape(y, fitted.shape), fitted)
    # The rest depends on the fit's factor, whose derivative is not known.
    residual, distance, estimates, weights = tree_map(
        backend.autodiff.detach, (live[1], distance, estimates, weights)
    )
    root = 1.0 if weights is None else xp.sqrt(backend.cast(weights[..., None], fitted.dtype))
    root = root / for_rows(estimates.evidence.root_weight)
    counts = (root > 0) & ~xp.any(xp.isnan(residual), axis=-1, keepdims=True)
    leverage = xp.where(counts, xp.clip(root * root * distance, max=1.0), xp.nan)
    noise = for_rows(estimates.noise(backend, eps))
    share = xp.where(counts, root * residual, xp.nan) / noise  # their squares add up to 1

    df, rank = for_rows(estimates.df(backend)), for_rows(estimates.rank[..., None, None])
    left = xp.where(is_whole_leverage(leverage, eps), xp.nan, 1 - leverage)
    standardized = share * xp.sqrt(df / left)
    others = xp.where(df > 1, xp.clip(df - standardized**2, min=0.0), xp.nan)
    studentized = standardized * xp.sqrt((df - 1) / others)
    cooks = standardized**2 * leverage / left / rank

    totals = [
        xp.sum(backend.finite(a), axis=-2, keepdims=True) for a in (leverage / rank, share**2)
    ]
    if members is not None:
        totals = [totals[0] / estimates.rank.shape[0]]
    totals = xp.concat(totals, axis=-1)
    checked = (totals > 0) & xp.all(estimates.converged)

    dtype, targets = evaluator.precision.dtype(backend), 0 if estimates.one_target else slice(None)
    leverage, *influence = backend.autodiff.nan_derivative(
        (leverage, standardized, studentized, cooks), arrays
    )
    parts = [a[..., targets] for a in (*live, *influence)]
    parts.insert(2, leverage[..., 0])
    result = Diagnostics(*(backend.cast(part, dtype) for part in parts))
    return result, xp.where(checked, totals, 1.0)
