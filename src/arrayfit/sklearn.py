"""scikit-learn's linear regressors, on arrayfit: changing the import is the whole migration.

They also take torch, JAX and CuPy arrays as they are. Parameters that only steer scikit-learn's
algorithms are accepted and have no effect: `copy_X`, `max_iter`, `n_jobs`, `precompute`,
`random_state`, `selection`, `solver`, `tol` and `warm_start`. `GradientRegressor` uses all its own.
"""

import warnings
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

import arrayfit as af
from arrayfit.toolkit import (
    accumulator_of,
    is_foreign,
    names_of,
    require_same_order,
    singular_values,
    to_numpy,
)

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.metadata_routing import UNUSED
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "arrayfit.sklearn needs scikit-learn: pip install 'arrayfit[sklearn]'."
    ) from error

__all__ = ["ElasticNet", "GradientRegressor", "Lasso", "LinearRegression", "Ridge"]

_CHECKS: dict[str, Any] = dict(accept_sparse="csr", dtype="numeric")


def _are_ready(X: Any, y: Any) -> bool:
    """Whether scikit-learn's checks, which take as long as a small fit, would change nothing."""
    floats = all(type(a) is np.ndarray and a.dtype.kind == "f" and a.size for a in (X, y))
    return floats and X.ndim == 2 and y.ndim in (1, 2) and len(X) == len(y)


def _named(y: Any, names: tuple[str, ...] | None) -> Any:
    """The targets under the names that scikit-learn's checks took from them."""
    if names is None or is_foreign(y):
        return y
    import pandas as pd

    return pd.Series(y, name=names[0]) if y.ndim == 1 else pd.DataFrame(y, columns=names)


class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """After fitting, `fit_` is arrayfit's own result, with its `summary()` and `interval()`."""

    fit_intercept: bool
    _squeezes = True  # whether one column of targets gives the shapes of a vector

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        targets = names_of(y)
        X, y, weights = self._rows(X, y, sample_weight, reset=True)
        self._stream: Any = None
        options: dict[str, Any] = dict(
            self._options(), intercept=self.fit_intercept, names=self._names()
        )
        return self._keep(af.fit(X, _named(y, targets), weights=weights, **options))

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        X = (
            self._columns(X, reset=False)
            if is_foreign(X)
            else validate_data(self, X, reset=False, **_CHECKS)
        )
        if self._was_edited():
            coef = self.coef_ if is_foreign(self.coef_) else np.asarray(self.coef_)
            return X @ (coef if coef.ndim == 1 else coef.mT) + self.intercept_
        fitted = self.fit_.predict(X)
        return fitted[..., 0] if self.coef_.ndim < self.fit_.coef.ndim else fitted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        require_same_order(X=X, y=y, sample_weight=sample_weight)
        if not is_foreign(X):
            return super().score(X, y, sample_weight)
        return float(af.metrics.r2(y, self.predict(X), weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", None)

    def _rows(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Any, Any]:
        require_same_order(X=X, y=y, sample_weight=weights)
        if is_foreign(X) or _are_ready(X, y):
            X = self._columns(X, reset)
        else:  # a fit finds NaN from its sums, without a pass of its own
            checks = dict(multi_output=True, y_numeric=True, ensure_all_finite=False)
            X, y = validate_data(self, X, y, reset=reset, **checks, **_CHECKS)
        if weights is not None and not is_foreign(weights):
            weights = np.asarray(weights, float)
            weights = np.full(X.shape[0], weights) if weights.ndim == 0 else weights
        return X, y, weights

    def _columns(self, X: Any, reset: bool) -> Any:
        if X.ndim != 2:
            raise ValueError(
                f"X needs rows by columns, but has shape {tuple(X.shape)}. Reshape it."
            )
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _keep(self, fit: af.Fit) -> Self:
        coef = fit.coef
        if coef.ndim == 2:
            coef = coef[:, 0] if self._squeezes and coef.shape[1] == 1 else coef.mT
        self.fit_, self._fitted_options = fit, (self.fit_intercept, getattr(self, "alpha", 0.0))
        self.coef_, self.intercept_ = coef, fit.intercept if self.fit_intercept else 0.0
        self._kept = self.coef_, self.intercept_
        if isinstance(coef, np.ndarray):
            self.coef_, self.intercept_ = coef.copy(), copy(self.intercept_)
        return self

    def _was_edited(self) -> bool:
        """Whether the user has set `coef_` or `intercept_`, as scikit-learn allows."""
        given = self.coef_, self.intercept_
        kept: Any = getattr(self, "_kept", (None, None))
        if is_foreign(kept[0]):
            return given[0] is not kept[0] or given[1] is not kept[1]
        return not all(map(np.array_equal, given, kept))


class _ClosedForm(_Regressor):
    positive: bool

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one fit to all rows so far, those of `fit` among them."""
        targets = self.fit_.targets if hasattr(self, "fit_") else names_of(y)
        X, y, weights = self._rows(X, y, sample_weight, reset=not hasattr(self, "fit_"))
        options = self._options() | {"names": self._names()}
        stream, holds = getattr(self, "_stream", None) or self._first_stream()
        if holds is not None:
            had_intercept, alpha = holds
            is_same_alpha = np.array_equal(alpha, getattr(self, "alpha", 0.0))
            if had_intercept != self.fit_intercept or not is_same_alpha:
                raise ValueError(
                    "partial_fit cannot go on from fit with another alpha or fit_intercept."
                )
            options["penalty"] = None  # the summary from `fit` holds the penalty's rows
        stream = af.Accumulator().merge(stream).update(X, _named(y, targets), weights)
        with warnings.catch_warnings(action="ignore", category=af.RankWarning):  # rows may follow
            self._keep(stream.fit(intercept=self.fit_intercept, **options))
        self._stream = stream, holds
        return self

    def _first_stream(self) -> tuple[af.Accumulator, Any]:
        """The rows so far, and the options that are bound up in their summary."""
        if not hasattr(self, "fit_"):
            return af.Accumulator(), None
        return accumulator_of(self.fit_, self._fitted_options[1]), self._fitted_options


class LinearRegression(_ClosedForm):
    """Ordinary least squares.

    Args:
        fit_intercept: whether to fit a constant.
        positive: whether to keep the coefficients from falling below zero.
        copy_X, tol, n_jobs: unused.

    Example:
        >>> from arrayfit.sklearn import LinearRegression
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> LinearRegression().fit(X, y).coef_.round(3)
        array([3. , 0.5])
    """

    _squeezes = False

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept, self.positive = fit_intercept, positive
        self.copy_X, self.tol, self.n_jobs = copy_X, tol, n_jobs

    def _options(self) -> dict[str, Any]:
        return {"positive": self.positive}

    @property
    def rank_(self) -> int:
        """Of the centred X."""
        if self.positive:
            raise AttributeError("rank_ is not found for a positive fit.")
        return int(self.fit_.rank) - self.fit_.has_intercept

    @property
    def singular_(self) -> np.ndarray:
        """Of the centred X."""
        if (values := singular_values(self.fit_)) is None:
            raise AttributeError("singular_ is not kept for a wide or positive fit.")
        return values


class Ridge(_ClosedForm):
    """Least squares with `af.Ridge(alpha)`.

    Args:
        alpha: the penalty's strength.
        fit_intercept: whether to fit a constant.
        positive: whether to keep the coefficients from falling below zero.
        copy_X, max_iter, tol, solver, random_state: unused.

    Example:
        >>> from arrayfit.sklearn import Ridge
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> Ridge(4.0).fit(X, y).coef_.round(3)
        array([1.5 , 0.25])
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha, self.fit_intercept, self.positive = alpha, fit_intercept, positive
        self.copy_X, self.max_iter, self.tol = copy_X, max_iter, tol
        self.solver, self.random_state = solver, random_state

    def _options(self) -> dict[str, Any]:
        return {"penalty": af.Ridge(self.alpha), "positive": self.positive}

    def _keep(self, fit: af.Fit) -> Self:
        self.n_iter_, self.solver_ = max(int(fit.n_iter), 1), str(fit.solver)
        return super()._keep(fit)


class ElasticNet(_Regressor):
    """Least squares with `af.ElasticNet(alpha, l1_ratio)`.

    Args:
        alpha: the penalty's strength.
        l1_ratio: the lasso's share, from 0 to 1.
        fit_intercept: whether to fit a constant.
        positive: whether to keep the coefficients from falling below zero.
        precompute, max_iter, copy_X, tol, warm_start, random_state, selection: unused.

    Example:
        >>> from arrayfit.sklearn import ElasticNet
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> ElasticNet(2.0).fit(X, y).coef_.round(3)
        array([1., 0.])
    """

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.alpha, self.l1_ratio = alpha, l1_ratio
        self.fit_intercept, self.positive = fit_intercept, positive
        self.precompute, self.max_iter, self.copy_X, self.tol = precompute, max_iter, copy_X, tol
        self.warm_start, self.random_state, self.selection = warm_start, random_state, selection

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        return super().fit(X, y, sample_weight)

    def _options(self) -> dict[str, Any]:
        return {"penalty": af.ElasticNet(self.alpha, self.l1_ratio), "positive": self.positive}

    def _keep(self, fit: af.Fit) -> Self:
        super()._keep(fit)
        # The optimality conditions hold to rounding, or the fit has warned.
        steps, gap = max(int(fit.n_iter), 1), 0.0 if fit.converged else np.nan
        targets = self.coef_.shape[:-1]
        self.n_iter_, self.dual_gap_ = np.full(targets, steps).tolist(), np.full(targets, gap)[()]
        return self

    @property
    def sparse_coef_(self) -> Any:
        return sparse.csr_matrix(to_numpy(self.coef_, dtype=None))


class Lasso(ElasticNet):
    """Least squares with `af.Lasso(alpha)`.

    Args:
        alpha: the penalty's strength.
        fit_intercept: whether to fit a constant.
        positive: whether to keep the coefficients from falling below zero.
        precompute, max_iter, copy_X, tol, warm_start, random_state, selection: unused.

    Example:
        >>> from arrayfit.sklearn import Lasso
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> Lasso(1.0).fit(X, y).coef_.round(3)
        array([2., 0.])
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.alpha, self.fit_intercept, self.positive = alpha, fit_intercept, positive
        self.precompute, self.max_iter, self.copy_X, self.tol = precompute, max_iter, copy_X, tol
        self.warm_start, self.random_state, self.selection = warm_start, random_state, selection

    def _options(self) -> dict[str, Any]:
        return {"penalty": af.Lasso(self.alpha), "positive": self.positive}


class GradientRegressor(_Regressor):
    """`af.GradientDescent` on the squared error or on a loss of your own.

    Args:
        optimizer, batch_size, tol, precondition: as for `af.GradientDescent`.
        loss: as for `af.fit`.
        alpha: the strength of a ridge penalty.
        fit_intercept: whether to fit a constant.
        max_iter: the most steps.
        random_state: the seed for shuffling minibatches.

    Example:
        >>> from arrayfit.sklearn import GradientRegressor
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> GradientRegressor().fit(X, y).coef_.round(3)
        array([3. , 0.5])
    """

    def __init__(
        self,
        optimizer: Any = None,
        *,
        loss: Any = None,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        batch_size: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        precondition: Any = True,
        random_state: int | None = None,
    ) -> None:
        self.optimizer, self.loss = optimizer, loss
        self.alpha, self.fit_intercept = alpha, fit_intercept
        self.batch_size, self.max_iter, self.tol = batch_size, max_iter, tol
        self.precondition, self.random_state = precondition, random_state

    def _options(self) -> dict[str, Any]:
        solver = af.GradientDescent(
            self.optimizer,
            batch_size=self.batch_size,
            max_steps=self.max_iter,
            tol=self.tol,
            seed=self.random_state or 0,
            precondition=self.precondition,
        )
        return {
            "solver": solver,
            "loss": self.loss,
            "penalty": af.Ridge(self.alpha) if self.alpha else None,
        }

    def _rows(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Any, Any]:
        X, y, weights = super()._rows(X, y, weights, reset)
        if sparse.issparse(X):
            raise TypeError("GradientRegressor needs dense data, not sparse. Use X.toarray().")
        # scikit-learn hands its workers memory maps of arrays that were in memory.
        X, y = (a if is_foreign(a) else np.asarray(a) for a in (X, y))
        return X, y, weights

    def _keep(self, fit: af.Fit) -> Self:
        self.n_iter_ = max(int(fit.n_iter), 1)
        return super()._keep(fit)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags
