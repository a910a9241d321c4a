"""The result of a linear fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arrayfit import metrics
from arrayfit.backends import (
    Array,
    Backend,
    as_scalar,
    backend_of,
    graph_break,
    pytree,
    share_pytrees,
)
from arrayfit.core.bad_values import ALL_ZERO_WEIGHTS, require_valid_rows
from arrayfit.core.inputs import numeric_array
from arrayfit.core.solution import Code, Solver, Status
from arrayfit.linear.estimation import Estimates
from arrayfit.linear.prediction import predict


@pytree
@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted linear model, in X's library, device and floating dtype.

    With batch axes `...` and k targets; the last axis is absent if y had no axis for targets.
    """

    _estimates: Estimates
    _names: tuple[str, ...] | None
    _has_intercept: bool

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
        """The columns' names: those given, or "x0", "x1" and so on."""
        return self._names or tuple(f"x{j}" for j in range(self._estimates.shift.shape[-1]))

    @property
    def n_obs(self) -> Array:
        """The rows that counted: neither dropped nor of zero weight."""
        return as_scalar(self._estimates.n_obs)

    @property
    def rank(self) -> Array:
        """The rank, counting the intercept, or -1 where it was not determined."""
        return as_scalar(self._estimates.rank)

    @property
    @graph_break
    def condition(self) -> Array:
        """The condition number of the centred, unit-scaled columns; infinite below full rank."""
        return as_scalar(condition_of(self._estimates, self._has_intercept))

    @property
    def solver(self) -> Any:
        """The `Solver` that produced the fit, which also equals its name."""
        return _decode(self._estimates.solver, Solver)

    @property
    def status(self) -> Any:
        """The `Status` in which the fit ended, which also equals its name."""
        return _decode(self._estimates.status, Status)

    @property
    def converged(self) -> Array:
        """Whether the fitted values are right."""
        return as_scalar(self._estimates.converged)

    @property
    def n_iter(self) -> Array:
        """The gradient solver's steps; zero for a closed form."""
        return as_scalar(self._estimates.n_iter)

    @property
    def history(self) -> Array | None:
        """The gradient solver's loss at the start and after each step; None for a closed form."""
        return self._estimates.history

    def predict(self, X: Any) -> Array:
        """The fitted values for the rows of X."""
        return predict(self._estimates, X)

    @graph_break
    def score(self, X: Any, y: Any, weights: Any = None) -> metrics.Scores:
        """MSE, RMSE, MAE and R² on these rows, one for each batch member and target."""
        fitted = self.predict(X)
        has_targets = self.coef.ndim > self._estimates.shift.ndim
        axis = -2 if has_targets else -1
        return checked_scores(metrics.evaluate_quietly(y, fitted, weights, axis), X, y, weights)

    def __post_init__(self) -> None:
        share_pytrees()

    def __repr__(self) -> str:
        if not hasattr(self.coef, "__getitem__"):  # JAX fills pytrees with shapes, axes and such
            return f"Fit(coef={self.coef})"
        shown = ("coef", "intercept", "solver", "status")
        return f"Fit({', '.join(f'{name}={getattr(self, name)}' for name in shown)})"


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
def _decode(codes: Array, names: type[Code]) -> Any:
    """A code, or a NumPy array of them for a batch. Under a trace, the bare integers."""
    backend = backend_of(codes)
    if not backend.is_concrete(codes):
        return codes
    return np.array(list(names), dtype=object)[backend.to_host(codes)]


def condition_of(estimates: Estimates, has_intercept: bool) -> Array:
    if estimates.condition is not None:
        return estimates.condition
    arrays = (estimates.shift, estimates.rank, estimates.factor)
    return backend_of(estimates.coef).call_detached(_condition, arrays, has_intercept)


def _condition(backend: Backend, arrays: tuple[Array, ...], has_intercept: bool) -> Array:
    xp, (shift, rank, factor) = backend.xp, arrays
    condition = backend.full(rank.shape, xp.inf, shift.dtype)
    if factor is not None:
        values = backend.singular_values(factor)
        full_rank = rank == shift.shape[-1] + has_intercept
        condition = xp.where(full_rank, values[..., 0] / values[..., -1], condition)
    else:  # a ridge gives wide data full rank, but its n × n side does not tell the condition
        condition = xp.where(rank > shift.shape[-1] - 1 + has_intercept, xp.nan, condition)
    return xp.where(rank < 0, xp.nan, condition)
