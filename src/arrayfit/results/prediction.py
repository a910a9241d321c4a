"""A linear fit's values at new rows, and their variance.

They are `value + (x - shift) @ slopes`, which keeps its digits far from the origin.
"""

import math
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, tree_leaves, tree_map
from arrayfit.backends.precision import Precision
from arrayfit.design.column_subset import ColumnSubset
from arrayfit.design.expansion import BasisPlan, FittedBasis
from arrayfit.design.model import Model
from arrayfit.design.planning import expand_whole, runs_in_blocks
from arrayfit.inference.sandwich import kept_directions, meat_rounding
from arrayfit.inputs.arrays import shared_backend
from arrayfit.results.estimates import Estimates
from arrayfit.results.evaluator import whiten

_MOST_ALWAYS_SHIFTED_ENTRIES = 2**15
_NEAR_SPREADS = 3


class LinearEvaluator(NamedTuple):
    """The `Evaluator` of `intercept + columns(X) @ coef`."""

    precision: Precision
    plan: BasisPlan | None
    has_intercept: bool
    one_target: bool
    differentiated: bool  # whether rows that hold NaN must be kept out of derivatives

    def predict(self, backend: Backend, X: Array, members: Array, estimates: Estimates) -> Array:
        is_large = math.prod(X.shape) > _MOST_ALWAYS_SHIFTED_ENTRIES
        x_spread = estimates.evidence.x_spread if is_large and estimates.evidence else None

        def run(arrays: tuple[Any, ...], differentiated: bool) -> Array:
            return backend.call(_predict, arrays, self._replace(differentiated=differentiated))

        return backend.autodiff.call_with_rule(
            lambda arrays: run(arrays, False),
            lambda _: None,
            lambda arrays, _: run(arrays, True),
            (X, members, estimates.line(), estimates.basis_state, x_spread),
        )

    def with_errors(
        self, backend: Backend, X: Array, members: Array, estimates: Estimates
    ) -> tuple[Array, Array]:
        values, _, variance = with_variance(backend, X, members, estimates, self)
        return values, backend.xp.sqrt(variance)

    def call(self, backend: Backend, function: Any, arrays: tuple[Any, ...], options: Any) -> Any:
        return backend.call(function, arrays, options)


class Fitted(NamedTuple):
    values: Array  # (..., n, k)
    distance: Array  # (..., n, 1) the leverage of a row with the sum of all weights
    variance: Array  # (..., n, k) of the value, over the square of the residuals' spread


def require_single_fit(estimates: Estimates, model: Model, X: Array) -> None:
    _plan_for(X, model)
    if estimates.shift.ndim > 1 or X.ndim > 2:
        raise ValueError("a Dask array is predicted by a single fit, without batch axes.")


def prepare(estimates: Estimates, model: Model, X: Array) -> tuple[Backend, Array, LinearEvaluator]:
    batch, plan = list(estimates.shift.shape[:-1]), _plan_for(X, model)
    backend = shared_backend({"X": X, "the fit": estimates.coef}, numpy_may_lead=True)
    if batch and list(X.shape[:-2]) not in ([], batch):
        raise ValueError(
            f"X has batch axes {tuple(X.shape[:-2])}, but the fit has {tuple(batch)}. "
            "Pass rows for each member, or one 2-D X for all."
        )
    precision = backend.precision_of(X)
    if plan is not None and not runs_in_blocks(plan, backend):
        X, plan = expand_whole(plan, backend.adopt(X)), None
    moves = backend.autodiff.is_differentiated(X)
    return (
        backend,
        X,
        LinearEvaluator(precision, plan, model.has_intercept, estimates.one_target, moves),
    )


def _plan_for(X: Array, model: Model) -> BasisPlan | None:
    """The plan that expands X, once that is known to have the right columns."""
    columns, plan, given = model.n_inputs, model.plan, X.shape[-1] if X.ndim > 1 else X.ndim
    if plan and isinstance(plan.basis, ColumnSubset) and given == plan.width != columns:
        return None
    if X.ndim == 0 or given != columns:
        raise ValueError(
            f"X has shape {tuple(X.shape)}, but the fit has {columns} columns. "
            f"X needs shape (rows, {columns}); a single row is (1, {columns})."
        )
    return plan


def _predict(backend: Backend, arrays: tuple[Any, ...], evaluator: LinearEvaluator) -> Array:
    X, members, line, state, x_spread = arrays
    if x_spread is not None and evaluator.plan is None and not evaluator.differentiated:
        line = _from_origin_if_near(backend, line, x_spread)
    fitted = _map_rows(backend, X, members, (line, state, None), evaluator)
    fitted = backend.cast(fitted, evaluator.precision.dtype(backend))
    return fitted[..., 0] if evaluator.one_target else fitted


def _from_origin_if_near(backend: Backend, line: tuple[Array, ...], x_spread: Array) -> Any:
    """Shifting takes most of the time, and saves at most two bits for rows near the origin."""
    xp, (shift, _, slopes) = backend.xp, line
    margin = backend.linalg.matmul(_NEAR_SPREADS * x_spread - xp.abs(shift), xp.abs(slopes))
    if backend.flow.possibly(~(margin >= 0)):
        return line
    shift, value, precise_slopes = (backend.cast(part, backend.highest) for part in line)
    return None, value - shift @ precise_slopes, slopes


def with_variance(
    backend: Backend,
    X: Array,
    members: Array | None,
    estimates: Estimates,
    evaluator: LinearEvaluator,
) -> Fitted:
    """The variance is NaN for a row outside the span of a rank-deficient fit's own."""
    evidence, whitener = estimates.evidence, estimates.whitener
    assert evidence is not None
    rank = estimates.rank[..., None, None] - int(evaluator.has_intercept)
    kept, df = kept_directions(backend, whitener, rank), estimates.df(backend)
    meat, eps = evidence.meat, backend.precision_of(estimates.coef).eps
    rounding = None if meat is None else meat_rounding(backend.xp, meat, df, eps)
    spread = _Spread(evidence.remainder, evidence.x_spread, whitener, kept, df, meat, rounding)
    table = _map_rows(
        backend, X, members, (estimates.line(), estimates.basis_state, spread), evaluator
    )
    k = table.shape[-1] // 2
    return Fitted(table[..., :k], table[..., k : k + 1], table[..., k + 1 :])


class _Spread(NamedTuple):
    remainder: Array
    x_spread: Array
    whitener: Array
    kept: Array
    df: Array
    meat: Array | None
    rounding: Array | None  # the meat's


def _map_rows(
    backend: Backend,
    X: Array,
    members: Array | None,
    parts: tuple[Any, Array | None, _Spread | None],
    evaluator: LinearEvaluator,
) -> Array:
    """`parts` are the line, the basis's state, and what a variance needs."""
    xp, X, ((_, _, slopes), _, spread) = backend.xp, X[:, None] if X.ndim == 1 else X, parts
    dtype = xp.result_type(backend.float_for(X.dtype), slopes.dtype)

    def promoted(array: Array) -> Array:
        return array if array.dtype == xp.bool else backend.cast(array, dtype)

    parts, (p, k) = tree_map(promoted, parts), slopes.shape[-2:]
    if members is None:
        more = k + p - min(p, X.shape[-1]) + (0 if spread is None or spread.meat is None else p * k)
        size = backend.blocks.block_rows(X, more)
        return backend.blocks.map_rows(
            lambda X: _of_block(backend, X, *parts, evaluator), (X,), size
        )

    def of_own_members(X: Array, members: Array) -> Array:
        own = tree_map(lambda part: backend.blocks.take_rows(part, members[:, 0]), parts)
        return _of_block(backend, X[:, None, :], *own, evaluator)[:, 0, :]

    size = backend.blocks.block_rows(
        X, sum(math.prod(part.shape[1:]) for part in tree_leaves(parts))
    )
    return backend.blocks.map_rows(of_own_members, (X, members[:, None]), size)


def _of_block(
    backend: Backend,
    X: Array,
    line: tuple[Array, Array, Array],
    state: Array | None,
    spread: _Spread | None,
    evaluator: LinearEvaluator,
) -> Array:
    xp, (shift, value, slopes), complete = backend.xp, line, None
    if evaluator.differentiated and backend.kind(X.dtype) == "float":
        # A row that holds NaN still predicts NaN, but leaves the coefficients' derivative alone.
        complete, X = xp.all(xp.isfinite(X), axis=-1, keepdims=True), backend.finite(X)
    if evaluator.plan is not None:
        X = xp.broadcast_to(X, (*shift.shape[:-2], *X.shape[-2:])) if X.ndim < shift.ndim else X
        X = FittedBasis(backend, evaluator.plan, state, shift.dtype).columns(X)
    shifted = (
        backend.blocks.as_block(X, slopes.dtype)
        if shift is None
        else backend.blocks.subtract(X, shift)
    )
    fitted = backend.linalg.matmul(shifted, slopes) + value
    if spread is None:
        return fitted if complete is None else xp.where(complete, fitted, xp.nan)

    centred = backend.blocks.subtract(shifted, spread.remainder)
    z, estimable = whiten(backend, centred, spread.x_spread, spread.whitener, spread.kept)
    squares = backend.cast(backend.linalg.column_dots(z.mT, z.mT).mT, z.dtype)
    distance = squares + float(evaluator.has_intercept)
    if spread.meat is None:
        variance = distance / spread.df + xp.zeros_like(fitted)
    else:
        z = xp.concat([xp.ones_like(distance), z], axis=-1)[..., None, :, :]
        variance = xp.sum(backend.linalg.matmul(z, spread.meat) * z, axis=-1).mT
        variance = xp.where(variance > spread.rounding * distance, variance, xp.nan)
    variance = variance if estimable is True else xp.where(estimable, variance, xp.nan)
    table = xp.concat([fitted, distance, variance], axis=-1)
    return table if complete is None else xp.where(complete, table, xp.nan)
