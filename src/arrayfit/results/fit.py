"""The result of a linear fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from arrayfit import metrics
from arrayfit.backends import (
    Array,
    Backend,
    as_scalar,
    backend_of,
    graph_break,
    is_chunked,
    pytree,
    share_pytrees,
    tree_map,
)
from arrayfit.design.encoding import ModelMatrix, Variable
from arrayfit.design.model import Model
from arrayfit.design.reading import read_inputs, read_numbers, read_scored
from arrayfit.design.tables import Table, is_table, require_same_order
from arrayfit.inference.summary import FitSummary
from arrayfit.inputs.arrays import check_shapes, numeric_array, shared_backend
from arrayfit.inputs.bad_values import ALL_ZERO_WEIGHTS, require_valid_rows
from arrayfit.inputs.values import on_host
from arrayfit.linalg.solution import Code, Solver, Status
from arrayfit.linalg.weights import without_missing
from arrayfit.results import statistics
from arrayfit.results.estimates import Estimates
from arrayfit.results.intervals import interval, obstacle_to_inference
from arrayfit.results.prediction import predict


class Result:
    """What linear fits and curves tell alike about the data that they read."""

    _estimates: Any
    _model: Model

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The columns that `predict` reads, each with its `name`, `levels` and `is_date`."""
        model = self._model
        return model.reader.inputs if model.reader else tuple(map(Variable, model.inputs))

    @property
    def targets(self) -> tuple[str, ...] | None:
        """The names of y's columns, or None if it had none."""
        return self._model.targets

    @property
    def from_table(self) -> bool:
        """Whether X was a table, as against an array."""
        return self._model.reader is not None

    @graph_break
    def observed(self, X: Any, y: Any = None, weights: Any = None) -> tuple[Any, Array, Any]:
        """What `score` compares, row by row.

        Args:
            X: as for `score`.
            y: the targets, which a table may hold itself.
            weights: one for each row, or the name of the table's column.

        Returns:
            y on the scale of a formula's left side, the fitted values, and the weights or None.
            A row without a target or a weight may have NaN for its fitted value.
        """
        matrix, y, weights = read_scored(self._model, X, y, weights)
        return y, self._fitted(X, ModelMatrix(matrix, None)), weights

    def to_numpy(self) -> Self:
        """The same fit on NumPy arrays, without derivatives."""
        return replace(self, _estimates=on_host(self.detach()._estimates))  # type: ignore[type-var, attr-defined]

    def _fitted(self, X: Any, design: ModelMatrix) -> Array:
        return self.predict(design)  # type: ignore[attr-defined]


@pytree
@dataclass(frozen=True, eq=False)
class Fit(Result):
    """A fitted linear model, in X's library, device and floating dtype.

    With batch axes `...` and k targets; the last axis is absent if y had no axis for targets.
    """

    _estimates: Estimates
    _model: Model

    @property
    def coef(self) -> Array:
        """The slopes, (..., p, k). Never the constant."""
        return self._estimates.coef

    @property
    def intercept(self) -> Array:
        """The constant, (..., k). Zero for `intercept=False`."""
        return as_scalar(self._estimates.intercept)

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names: from the columns' own, or from "x0", "x1" and so on."""
        return self._model.names

    @property
    def n_obs(self) -> Array:
        """The rows that counted: neither dropped nor of zero weight."""
        return as_scalar(self._estimates.n_obs)

    @property
    def n_dropped(self) -> Array:
        """The rows that were left out for a missing value."""
        dropped = self._estimates.n_dropped
        return as_scalar(self._estimates.n_obs * 0 if dropped is None else dropped)

    @property
    def has_intercept(self) -> bool:
        """Whether a constant was fitted."""
        return self._model.has_intercept

    @property
    def rank(self) -> Array:
        """The rank, counting the intercept, or -1 where it was not determined."""
        return as_scalar(self._estimates.rank)

    @property
    @graph_break
    def condition(self) -> Array:
        """The condition number of the centred, unit-scaled columns; infinite below full rank."""
        return as_scalar(condition_of(self._estimates, self._model.has_intercept))

    @property
    def solver(self) -> Any:
        """The `Solver` that produced the fit, which also equals its name."""
        return decode(self._estimates.solver, Solver)

    @property
    def status(self) -> Any:
        """The `Status` in which the fit ended, which also equals its name."""
        return decode(self._estimates.status, Status)

    @property
    def converged(self) -> Array:
        """Whether the fitted values are right."""
        return as_scalar(self._estimates.converged)

    @property
    def n_iter(self) -> Array:
        """The steps of an iteration; zero for a closed form."""
        return as_scalar(self._estimates.n_iter)

    @property
    def history(self) -> Array | None:
        """The gradient solver's loss at the start and after each step; None for a closed form."""
        return self._estimates.history

    @property
    def scale(self) -> Array | None:
        """A robust fit's standard deviation: its median absolute residual over 0.6745."""
        return as_scalar(self._estimates.scale)

    @property
    def robust_weights(self) -> Array | None:
        """A robust fit's final weight for each row, from 0 to 1, apart from the user's own."""
        return self._estimates.robust_weights

    @graph_break
    def predict(self, X: Any) -> Array:
        """The fitted value of each row of X, or NaN where one of its inputs is missing."""
        return predict(self._estimates, self._model, read_inputs(self._model, X))

    @graph_break
    def interval(
        self,
        X: Any,
        kind: str = "confidence",
        level: float = 0.95,
        weights: Any = None,
        *,
        groups: Any = None,
    ) -> tuple[Array, Array]:
        """The lower and upper limits for each row's mean, or with "prediction" for a new value.

        A new value's variance is `sigma² / weight`. After a weighted fit, "prediction" needs
        `weights`: one for each row, or one number for all. Otherwise they are 1 by default.
        """
        require_same_order(X=X, weights=weights, groups=groups)
        members, table = self._members(X, groups), Table(X) if is_table(X) else None
        weights = read_numbers(weights, "weights", table)[0]
        X = read_inputs(self._model, X, members=members)
        return interval(self._estimates, self._model, X, members, kind, level, weights)

    @graph_break
    def score(self, X: Any, y: Any = None, weights: Any = None) -> metrics.Scores:
        """MSE, RMSE, MAE and R² on these rows, one for each batch member and target.

        A fit that dropped incomplete rows leaves them out here too.
        """
        X, y, weights = self._scored_rows(X, y, weights)
        fitted = predict(self._estimates, self._model, X)
        axis = -1 if self._estimates.one_target else -2
        return checked_scores(metrics.evaluate_quietly(y, fitted, weights, axis), X, y, weights)

    @graph_break
    def summary(self) -> FitSummary:
        """Standard errors, tests and measures of fit, as R's `summary.lm` gives them."""
        return statistics.summarise(self._estimates, self._model, self._member_names)

    @graph_break
    def equation(self) -> str:
        """The fitted equation, with a line for each batch member and target."""
        return statistics.equation(self._estimates, self._model, self._member_names)

    def detach(self) -> Self:
        """The same fit without derivatives, to keep beyond a training step."""
        return replace(
            self, _estimates=tree_map(lambda a: backend_of(a).autodiff.detach(a), self._estimates)
        )

    @property
    def has_intervals(self) -> bool:
        """Whether the fit has standard errors, and so `interval`."""
        return obstacle_to_inference(self._estimates, self._model) is None

    @property
    def _member_names(self) -> tuple[str, ...] | None:
        return None

    def _members(self, X: Any, groups: Any) -> np.ndarray | None:
        """For each row, the member of the batch that it belongs to, if it has one."""
        if groups is not None:
            raise TypeError("groups= is for a fit from af.fit_groups.")
        return None

    def _scored_rows(self, X: Any, y: Any, weights: Any) -> tuple[Array, Any, Any]:
        fitted = partial(predict, self._estimates, self._model)
        X, y, weights = read_scored(self._model, X, y, weights, predict=fitted)
        if self._estimates.n_dropped is None or is_chunked(X):
            return X, y, weights
        backend, arrays = read_rows(X, y, weights)
        return X, y, backend.call(_complete_weights, arrays, None)

    def __post_init__(self) -> None:
        share_pytrees()

    def __repr__(self) -> str:
        if not hasattr(self.coef, "__getitem__"):  # JAX fills pytrees with shapes, axes and such
            return f"Fit(coef={self.coef})"
        shown = ("coef", "intercept", "solver", "status")
        return f"Fit({', '.join(f'{name}={getattr(self, name)}' for name in shown)})"


def read_rows(X: Array, y: Any, weights: Any) -> tuple[Backend, tuple[Array, Array, Array | None]]:
    """Rows that are scored, as arrays that suit each other."""
    y, weights = (
        numeric_array(y, "y"),
        weights if weights is None else numeric_array(weights, "weights"),
    )
    check_shapes(X, y, weights, ("X", "y"))
    return shared_backend({"X": X, "y": y, "weights": weights}), (X, y, weights)


def _complete_weights(backend: Backend, arrays: tuple[Array, ...], _: None) -> Array | None:
    """The weights, with zero for each row that holds a NaN."""
    X, y, weights = arrays
    X = X[:, None] if X.ndim == 1 else X
    Y = y[..., None] if y.ndim < X.ndim else y
    kept = without_missing(backend, X, Y, None if weights is None else weights[..., None])
    return None if kept is None else kept[..., 0]


def checked_scores(scores: metrics.Scores, X: Any, y: Any, weights: Any) -> metrics.Scores:
    """Raise if the rows are why a score is not finite. A failed fit's scores are just NaN."""
    backend = backend_of(scores.mae)
    if backend.is_concrete(scores.mae) and not np.isfinite(backend.to_host(scores.mae)).all():
        weights = None if weights is None else numeric_array(weights, "weights")
        require_valid_rows({"X": numeric_array(X, "X"), "y": numeric_array(y, "y")}, weights)
        if weights is not None and not backend_of(weights).to_host(weights).any():
            raise ValueError(ALL_ZERO_WEIGHTS)
    return scores


@graph_break
def decode(codes: Array, names: type[Code]) -> Any:
    """A code, or a NumPy array of them for a batch. Under a trace, the bare integers."""
    backend = backend_of(codes)
    if not backend.is_concrete(codes):
        return codes
    return np.array(list(names), dtype=object)[backend.to_host(codes)]


def condition_of(estimates: Estimates, has_intercept: bool) -> Array:
    if estimates.condition is not None:
        return estimates.condition
    backend, arrays = (
        backend_of(estimates.coef),
        (estimates.shift, estimates.rank, estimates.whitener),
    )
    condition = backend.call_detached(_condition, arrays, has_intercept)
    return backend.autodiff.nan_derivative(condition, estimates.whitener)


def _condition(backend: Backend, arrays: tuple[Array, ...], has_intercept: bool) -> Array:
    xp, (shift, rank, whitener) = backend.xp, arrays
    condition = backend.full(rank.shape, xp.inf, shift.dtype)
    if shift.shape[-1] == 0:
        return xp.ones_like(condition)
    if whitener is not None:
        values = backend.linalg.singular_values(whitener)
        full_rank = rank == shift.shape[-1] + has_intercept
        condition = xp.where(full_rank, values[..., 0] / values[..., -1], condition)
    else:  # a ridge gives wide data full rank, but its n × n side does not tell the condition
        condition = xp.where(rank > shift.shape[-1] - 1 + has_intercept, xp.nan, condition)
    return xp.where(rank < 0, xp.nan, condition)
