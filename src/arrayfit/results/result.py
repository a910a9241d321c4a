"""What linear fits, groups and curves have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from arrayfit import metrics
from arrayfit.backends import (
    NUMPY,
    Array,
    Backend,
    as_scalar,
    backend_of,
    graph_break,
    is_chunked,
    share_pytrees,
    tree_map,
)
from arrayfit.design.encoding import ModelMatrix, Variable
from arrayfit.design.model import Model
from arrayfit.design.reading import read_inputs, read_numbers, read_row_weights, read_scored
from arrayfit.design.tables import Table, is_table, require_same_order
from arrayfit.inference.distributions import check_interval
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.values import on_host
from arrayfit.linalg.solution import Code, Status
from arrayfit.results.estimates import Estimates
from arrayfit.results.evaluator import Evaluator
from arrayfit.results.intervals import (
    NEEDS_WEIGHTS,
    IntervalOptions,
    is_weighted,
    limits,
    obstacle_to_inference,
    require_inference,
)
from arrayfit.results.scoring import checked_scores, complete_weights
from arrayfit.results.statistics import Statistics, read_on_host
from arrayfit.results.summary import FitSummary


@dataclass(frozen=True, eq=False)
class Result(ABC):
    """A finished fit. Each count and flag has the shape of its batch axes.

    A kind of fit supplies an `Evaluator`, for new rows in their own library, and its `Statistics`,
    on the host. All else is written here, once.
    """

    _estimates: Estimates
    _model: Model

    @property
    def n_obs(self) -> Array:
        """The rows that counted: neither dropped nor of zero weight.

        Example:
            >>> import arrayfit as af
            >>> print(af.fit([1, 2, 3, 4], [2, 4, 7, 8], weights=[1, 1, 0, 1]).n_obs)
            3
        """
        return as_scalar(self._estimates.n_obs)

    @property
    def n_dropped(self) -> Array:
        """The rows that were left out for a missing value.

        Example:
            >>> import arrayfit as af
            >>> print(af.fit([1, 2, 3, 4], [2, 4, float("nan"), 9], missing="drop").n_dropped)
            1
        """
        dropped = self._estimates.n_dropped
        return as_scalar(self._estimates.n_obs * 0 if dropped is None else dropped)

    @property
    def rank(self) -> Array:
        """Of the design with its intercept, or of a curve's Jacobian; -1 if it was not found.

        Example:
            >>> import arrayfit as af
            >>> print(af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).rank)
            2
        """
        return as_scalar(self._estimates.rank)

    @property
    def status(self) -> Any:
        """The `Status` in which the fit ended, which also equals its name.

        Example:
            >>> import arrayfit as af
            >>> af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).status == "ok"
            True
        """
        return decode(self._estimates.status, Status)

    @property
    def converged(self) -> Array:
        """Whether the fitted values are right.

        Example:
            >>> import arrayfit as af
            >>> print(af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).converged)
            True
        """
        return as_scalar(self._estimates.converged)

    @property
    def n_iter(self) -> Array:
        """The steps of an iteration; zero for a closed form.

        Example:
            >>> import arrayfit as af
            >>> print(af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).n_iter)
            0
        """
        return as_scalar(self._estimates.n_iter)

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The columns that `predict` reads, each with its `name`, `levels` and `is_date`.

        Example:
            >>> import arrayfit as af
            >>> import pandas as pd
            >>> table = pd.DataFrame({"dose": [1, 2, 3, 4], "effect": [2, 4, 7, 8]})
            >>> [each.name for each in af.fit(table, "effect").inputs]
            ['dose']
        """
        return self._model.variables

    @property
    def targets(self) -> tuple[str, ...] | None:
        """The names of y's columns, or None if it had none.

        Example:
            >>> import arrayfit as af
            >>> import pandas as pd
            >>> table = pd.DataFrame({"dose": [1, 2, 3, 4], "effect": [2, 4, 7, 8]})
            >>> af.fit(table, "effect").targets
            ('effect',)
        """
        return self._model.targets

    @property
    def from_table(self) -> bool:
        """Whether X was a table, as against an array.

        Example:
            >>> import arrayfit as af
            >>> af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).from_table
            False
        """
        return self._model.reader is not None

    @property
    def has_intervals(self) -> bool:
        """Whether the fit has standard errors, and so `interval`.

        Example:
            >>> import arrayfit as af
            >>> af.fit([1, 2, 3], [2, 4, 7], penalty=af.Ridge(1)).has_intervals
            False
        """
        return obstacle_to_inference(self._estimates, self._model) is None

    @property
    @graph_break
    def has_weights(self) -> bool:
        """Whether a row is known to have had a weight other than 0 and 1. A trace hides that.

        Example:
            >>> import arrayfit as af
            >>> af.fit([1, 2, 3], [2, 4, 7], weights=[1, 2, 1]).has_weights
            True
        """
        estimates, backend = self._estimates, backend_of(self._estimates.coef)
        if (evidence := estimates.evidence) is None:
            return False
        sums = [
            array if backend.is_concrete(array) else backend.autodiff.detach(array)
            for array in (estimates.n_obs, evidence.root_weight, evidence.log_weights)
        ]
        return all(map(backend.is_concrete, sums)) and bool(
            is_weighted(NUMPY, *map(backend.to_host, sums))
        )

    @graph_break
    def predict(self, X: Any) -> Array:
        """The fitted values at new rows.

        Args:
            X: as for the fit. A table's columns are matched by name. A batch takes rows for each
                member, or the same for all.

        Returns:
            A value for each row, shaped like y, or NaN where one of the row's inputs is missing.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
            >>> fit.predict([6, 7]).round(2)
            array([13. , 15.2])
        """
        return self._predict(read_inputs(self._model, X))

    @graph_break
    def interval(
        self,
        X: Any,
        kind: Literal["confidence", "prediction"] = "confidence",
        level: float = 0.95,
        weights: Any = None,
        *,
        groups: Any = None,
    ) -> tuple[Array, Array]:
        """Limits about the fitted values. A curve's come from its Jacobian, as in R's `nls`.

        Args:
            X: as for `predict`.
            kind: "confidence" for each row's mean, or "prediction" for a new value.
            level: the chance that an interval holds that.
            weights: of the new values, whose variance is `sigma² / weight`: one for each row, or
                one number for all. "prediction" needs them after a weighted fit.
            groups: the label of each row, for a fit from `fit_groups`.

        Returns:
            The lower and the upper limits, each shaped like the fitted values.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
            >>> lower, upper = fit.interval([6, 7], "prediction", level=0.9)
            >>> print(lower.round(1), upper.round(1))
            [11.2 13.2] [14.8 17.2]
        """
        check_interval(kind, level)
        require_same_order(X=X, weights=weights, groups=groups)
        members = self._members(X, groups)
        weights = read_numbers(weights, "weights", Table(X) if is_table(X) else None)[0]
        X = read_inputs(self._model, X, members=members)
        require_inference(self._estimates, self._model, "an interval")
        if kind == "prediction" and weights is None and self.has_weights:
            raise ValueError(NEEDS_WEIGHTS)
        if self._goes_by_chunks(X):
            return self._interval_by_chunks(X, kind, level, weights)
        if weights is not None:
            weights = read_row_weights(weights, self._as_rows(X))
        backend, X, evaluator = self._prepare(X)
        options = IntervalOptions(evaluator, kind, float(level), self._estimates.eps)
        return evaluator.call(backend, limits, (X, members, self._estimates, weights), options)

    @graph_break
    def score(self, X: Any, y: Any = None, weights: Any = None) -> metrics.Scores:
        """How well the fit predicts these rows.

        Args:
            X: as for `predict`. A fit that dropped incomplete rows leaves them out here too.
            y: the targets, which a table may hold itself.
            weights: one for each row, or the name of the table's column.

        Returns:
            MSE, RMSE, MAE and R², one for each batch member and target.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
            >>> print(fit.score([6, 7], [13, 16]).mae.round(2))
            0.4
        """
        rows, y, weights, fitted = self._scored(X, y, weights)
        axis = -1 if self._estimates.one_target else -2
        return checked_scores(metrics.evaluate_quietly(y, fitted, weights, axis), rows, y, weights)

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

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
            >>> y, fitted, weights = fit.observed([6, 7], [13, 16])
            >>> print(y, fitted.round(2), weights)
            [13, 16] [13.  15.2] None
        """
        matrix, y, weights = read_scored(self._model, X, y, weights)
        return y, self._predict(matrix, self._members(X, None)), weights

    @graph_break
    def summary(self) -> FitSummary:
        """Standard errors, tests and measures of fit, as R's `summary.lm` and `summary.nls` give.

        Returns:
            A `FitSummary`, whose NumPy numbers cannot be traced or differentiated.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
            >>> fit.summary().stderr.round(3)
            array([0.542, 0.163])
        """
        if self._estimates.evidence is None:
            require_inference(self._estimates, self._model, "a summary")
        return FitSummary(self._statistics(*read_on_host(self._estimates, "summary()")))

    @graph_break
    def equation(self) -> str:
        """The fitted equation.

        Returns:
            Text with a line for each batch member and target.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
            >>> fit.equation()
            'y = -0.2 + 2.2*x0'
        """
        estimates = self.detach()._estimates._replace(whitener=None)  # which may be large
        return self._statistics(*read_on_host(estimates, "equation()")).equation()

    def detach(self) -> Self:
        """Cut the fit off from its data, to keep it beyond a training step.

        Returns:
            The same fit as a constant, through which no derivative flows.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
            >>> fit.detach().coef.round(2)
            array([2.2])
        """
        detached = tree_map(lambda array: backend_of(array).autodiff.detach(array), self._estimates)
        return replace(self, _estimates=detached)

    def to_numpy(self) -> Self:
        """Move the fit to the host.

        Returns:
            The same fit on NumPy arrays, without derivatives.

        Example:
            >>> import arrayfit as af
            >>> import jax.numpy as jnp
            >>> fit = af.fit(jnp.array([1.0, 2.0, 3.0]), jnp.array([2.0, 4.0, 7.0]))
            >>> type(fit.to_numpy().coef)
            <class 'numpy.ndarray'>
        """
        return replace(self, _estimates=on_host(self.detach()._estimates))

    # What differs between kinds of fit

    @abstractmethod
    def _prepare(self, X: Array) -> tuple[Backend, Array, Evaluator]:
        """Check that X suits the fit, and give it in the form that the evaluator takes."""

    @abstractmethod
    def _statistics(self, estimates: Estimates, eps: float) -> Statistics:
        """From the estimates on the host."""

    def _members(self, X: Any, groups: Any) -> np.ndarray | None:
        """For each row, the member of the batch that it belongs to, if it has one."""
        if groups is not None:
            raise TypeError("groups= is for a fit from af.fit_groups.")
        return None

    def _as_rows(self, X: Array, fitted: Array = None) -> Array:
        """An array of rows by columns that lacks a value in each row where X does."""
        return X

    def _goes_by_chunks(self, X: Array) -> bool:
        """Whether X is a Dask array whose chunks are evaluated one by one."""
        return False

    # The shared steps, for an X that has been read

    def _predict(self, X: Array, members: np.ndarray | None = None) -> Array:
        if self._goes_by_chunks(X):  # each task gets a copy of the fit, so keep that small
            light = self._estimates._replace(whitener=None, evidence=None, robust_weights=None)
            return backend_of(X).blocks.map_chunks(replace(self, _estimates=light)._predict, X)
        backend, X, evaluator = self._prepare(X)
        return evaluator.predict(backend, X, members, self._estimates)

    def _interval_by_chunks(
        self, X: Array, kind: Any, level: float, weights: Any
    ) -> tuple[Array, Array]:
        weights = None if weights is None else numeric_array(weights, "weights")
        beside = {} if weights is None or weights.ndim == 0 else {"weights": weights}
        for_all = None if beside else weights

        def limit(end: int, X: Array, weights: Any = for_all) -> Array:
            return self.interval(ModelMatrix(X, None), kind, level, weights)[end]

        blocks = backend_of(X).blocks
        lower, upper = (blocks.map_chunks(partial(limit, end), X, **beside) for end in (0, 1))
        return lower, upper

    def _scored(
        self, X: Any, y: Any, weights: Any, members: np.ndarray | None = None
    ) -> tuple[Array, Any, Any, Array]:
        """The rows, y, the weights that count, and the fitted values."""
        predict = partial(self._predict, members=members)
        X, y, weights = read_scored(self._model, X, y, weights, members, predict)
        fitted = predict(X)
        rows = self._as_rows(X, fitted)
        if self._estimates.n_dropped is not None and not is_chunked(X):
            weights = complete_weights(rows, y, weights)
        return rows, y, weights, fitted

    # JAX or PyTorch may have been imported since arrayfit was, and neither has a hook for that.
    __post_init__ = staticmethod(share_pytrees)  # type: ignore[misc]


@graph_break
def decode(codes: Array, names: type[Code]) -> Any:
    """A code, or a NumPy array of them for a batch. Under a trace, the bare integers."""
    backend = backend_of(codes)
    if not backend.is_concrete(codes):
        return codes
    return np.array(list(names), dtype=object)[backend.to_host(codes)]
