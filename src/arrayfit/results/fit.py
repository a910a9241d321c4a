"""The result of a linear fit."""

from dataclasses import dataclass
from typing import Any

from arrayfit.backends import Array, Backend, as_scalar, backend_of, graph_break, is_chunked, pytree
from arrayfit.linalg.solution import Solver
from arrayfit.results.estimates import Estimates
from arrayfit.results.evaluator import Evaluator
from arrayfit.results.linear_statistics import LinearStatistics
from arrayfit.results.prediction import prepare, require_single_fit
from arrayfit.results.result import Result, decode
from arrayfit.results.statistics import Statistics


@pytree
@dataclass(frozen=True, eq=False)
class Fit(Result):
    """A fitted linear model, `y ≈ intercept + X @ coef`, in X's library, device and floating dtype.

    Shapes are for batch axes `...`, p columns and k targets. The last axis is absent if y had none
    for targets. A fit is a pytree, so `jit`, `vmap` and `grad` can take and return it.

    Attributes:
        coef, intercept, names: the slopes, the constant, and the slopes' names.
        status, converged, solver, n_iter, history: how the fit ended, and by which route.
        n_obs, n_dropped, rank, condition: of the rows and columns.
        scale, robust_weights: of a robust fit.

    Example:
        >>> import arrayfit as af
        >>> fit = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11])
        >>> print(fit.equation())
        y = -0.2 + 2.2*x0
        >>> fit.predict([6, 7]).round(2)
        array([13. , 15.2])
        >>> lower, upper = fit.interval([6], "prediction")
        >>> print(lower.round(1), upper.round(1))
        [10.6] [15.4]
    """

    @property
    def coef(self) -> Array:
        """The slopes, (..., p, k). Never the constant.

        Example:
            >>> import arrayfit as af
            >>> af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).coef.round(2)
            array([2.2])
        """
        return self._estimates.coef

    @property
    def intercept(self) -> Array:
        """The constant, (..., k). Zero for `intercept=False`.

        Example:
            >>> import arrayfit as af
            >>> print(af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).intercept.round(2))
            -0.2
        """
        return as_scalar(self._estimates.intercept)

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names: from the columns' own, or from "x0", "x1" and so on.

        Example:
            >>> import arrayfit as af
            >>> af.fit([1, 2, 3, 4], [2, 4, 7, 8], basis=af.Polynomial(2)).names
            ('x0', 'x0^2')
        """
        return self._model.names

    @property
    def has_intercept(self) -> bool:
        """Whether a constant was fitted.

        Example:
            >>> import arrayfit as af
            >>> af.fit([1, 2, 3], [2, 4, 7], intercept=False).has_intercept
            False
        """
        return self._model.has_intercept

    @property
    @graph_break
    def condition(self) -> Array:
        """The condition number of the centred, unit-scaled columns; infinite below full rank.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([[1, 1], [2, 3], [3, 2], [4, 4]], [2, 4, 7, 8])
            >>> print(fit.condition.round(2))
            3.0
        """
        return as_scalar(condition_of(self._estimates, self._model.has_intercept))

    @property
    def solver(self) -> Any:
        """The `Solver` that produced the fit, which also equals its name.

        Example:
            >>> import arrayfit as af
            >>> print(af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).solver)
            normal
        """
        return decode(self._estimates.solver, Solver)

    @property
    def history(self) -> Array | None:
        """The gradient solver's loss at the start and after each step; None for a closed form.

        Example:
            >>> import arrayfit as af
            >>> fit = af.fit([1, 2, 3], [2, 4, 7], solver="gradient")
            >>> print(fit.history[fit.n_iter] < fit.history[0])
            True
        """
        return self._estimates.history

    @property
    def scale(self) -> Array | None:
        """A robust fit's standard deviation: its median absolute residual over 0.6745.

        Example:
            >>> import arrayfit as af
            >>> x, y = [1, 2, 3, 4, 5, 6], [2.1, 3.9, 6.2, 7.9, 30, 12.1]
            >>> print(af.fit(x, y, loss=af.Bisquare()).scale.round(2))
            0.21
        """
        return as_scalar(self._estimates.scale)

    @property
    def robust_weights(self) -> Array | None:
        """A robust fit's final weight for each row, from 0 to 1, apart from the user's own.

        Example:
            >>> import arrayfit as af
            >>> x, y = [1, 2, 3, 4, 5, 6], [2.1, 3.9, 6.2, 7.9, 30, 12.1]
            >>> af.fit(x, y, loss=af.Bisquare()).robust_weights.round(1)
            array([1. , 1. , 0.9, 1. , 0. , 1. ])
        """
        return self._estimates.robust_weights

    def _prepare(self, X: Array) -> tuple[Backend, Array, Evaluator]:
        return prepare(self._estimates, self._model, X)

    def _statistics(self, estimates: Estimates, eps: float) -> Statistics:
        return LinearStatistics(estimates, self._model, eps)

    def _goes_by_chunks(self, X: Array) -> bool:
        if chunked := is_chunked(X):
            require_single_fit(self._estimates, self._model, X)
        return chunked

    def __repr__(self) -> str:
        if not hasattr(self.coef, "__getitem__"):  # JAX fills pytrees with shapes, axes and such
            return f"Fit(coef={self.coef})"
        shown = ("coef", "intercept", "solver", "status")
        return f"Fit({', '.join(f'{name}={getattr(self, name)}' for name in shown)})"


def condition_of(estimates: Estimates, has_intercept: bool) -> Array:
    if estimates.condition is not None:
        return estimates.condition
    backend = backend_of(estimates.coef)
    arrays = estimates.shift, estimates.rank, estimates.whitener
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
