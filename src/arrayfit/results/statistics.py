"""The figures of a summary that every kind of fit shares. Each is computed when it is read."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from arrayfit.backends import NUMPY, backend_of
from arrayfit.backends.precision import DOUBLE
from arrayfit.design.model import Model
from arrayfit.inference.covariance import Covariance
from arrayfit.inference.distributions import f_p_value, t_p_value
from arrayfit.inference.sandwich import meat_rounding
from arrayfit.inference.tables import printable
from arrayfit.inputs.values import in_float64
from arrayfit.results.estimates import Estimates, Evidence
from arrayfit.results.intervals import is_weighted


def read_on_host(estimates: Estimates, wanted: str) -> tuple[Estimates, float]:
    """In float64, and the eps in which they were computed."""
    eps = estimates.eps
    if eps != DOUBLE.eps or backend_of(estimates.coef) is not NUMPY:
        return in_float64(estimates, wanted), eps
    # The user holds these, and may write into them before a figure is read.
    return estimates._replace(coef=estimates.coef.copy(), intercept=estimates.intercept.copy()), eps


@dataclass(eq=False)
class Statistics(ABC):
    """Arrays have the batch axes and two more: (P, k) for P coefficients, (1, k) or (1, 1).

    An undefined figure becomes NaN by its own arithmetic, so read them under `np.errstate`.
    """

    estimates: Estimates  # on the host
    model: Model
    eps: float
    _: KW_ONLY
    groups: np.ndarray | None = None  # the labels along the one batch axis

    # What differs between kinds of fit

    @property
    @abstractmethod
    def method(self) -> str:
        """For the title."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @cached_property
    @abstractmethod
    def notes(self) -> tuple[str, ...]: ...

    @cached_property
    @abstractmethod
    def estimate(self) -> np.ndarray: ...

    @cached_property
    @abstractmethod
    def root(self) -> np.ndarray:
        """From the fit's orthonormal columns to `estimate`, as `Covariance.root`."""

    @abstractmethod
    def right_side(self, member: tuple[int, ...], target: int) -> str:
        """Of the fitted equation."""

    # Only a linear fit has these

    @cached_property
    def f(self) -> np.ndarray:
        return self.r2 * np.nan

    @cached_property
    def r(self) -> np.ndarray:
        return self.r2 * np.nan

    @cached_property
    def vif(self) -> np.ndarray:
        return self.estimate[..., 0] * np.nan

    # Labels

    @property
    def evidence(self) -> Evidence:
        assert self.estimates.evidence is not None
        return self.estimates.evidence

    @property
    def is_centred(self) -> bool:
        """Whether R² compares the fit with y's mean, as against zero."""
        return self.model.has_intercept

    @cached_property
    def is_weighted(self) -> bool:
        sums = self.estimates.n_obs, self.evidence.root_weight, self.evidence.log_weights
        return bool(is_weighted(NUMPY, *sums))

    @cached_property
    def targets(self) -> tuple[str, ...]:
        if self.estimates.one_target:
            return self.model.targets or ("y",)
        return self.model.targets or tuple(f"y{j}" for j in range(self.estimates.coef.shape[-1]))

    @np.errstate(all="ignore")
    def equation(self) -> str:
        lines = []
        for member in np.ndindex(self.estimates.status.shape):
            label = ", ".join(map(str, member)) if self.groups is None else str(self.groups[member])
            for j, target in enumerate(self.targets):
                left_side = f"{target}[{label}]" if member else target
                lines.append(printable(f"{left_side} = {self.right_side(member, j)}"))
        return "\n".join(lines)

    # Counts

    @cached_property
    def n_obs(self) -> np.ndarray:
        return self.estimates.n_obs[..., None, None].astype(float)

    @cached_property
    def n_dropped(self) -> np.ndarray:
        dropped = self.estimates.n_dropped
        return self.n_obs * 0 if dropped is None else dropped[..., None, None]

    @cached_property
    def rank(self) -> np.ndarray:
        """NaN where the rank does not count the fit's degrees of freedom."""
        return self.estimates.rank[..., None, None].astype(float)

    @cached_property
    def df_model(self) -> np.ndarray:
        return self.rank - self.is_centred

    @cached_property
    def df_residual(self) -> np.ndarray:
        return self.n_obs - self.rank

    @cached_property
    def df(self) -> np.ndarray:
        """The residual degrees of freedom, and NaN where there are none."""
        return np.where(self.df_residual > 0, self.df_residual, np.nan)

    @cached_property
    def df_test(self) -> np.ndarray:
        """Of t, and of F's denominator."""
        clusters = self.evidence.n_clusters
        return self.df if clusters is None else clusters - 1

    # The coefficients' errors

    @cached_property
    def noise(self) -> np.ndarray:
        """The residuals' spread, or NaN where it tells nothing of errors."""
        return self.estimates.noise(NUMPY, self.eps) + 0 * self.rank

    @cached_property
    def covariance(self) -> Covariance:
        if (meat := self.evidence.meat) is None:
            return Covariance(self.root, self.noise / np.sqrt(self.df_residual))
        return Covariance(self.root, self.noise, meat, meat_rounding(np, meat, self.df, self.eps))

    @cached_property
    def cov(self) -> np.ndarray:
        return self.covariance.matrix()

    @cached_property
    def stderr(self) -> np.ndarray:
        return self.covariance.stderr()

    @cached_property
    def t(self) -> np.ndarray:
        return self.estimate / self.stderr

    @cached_property
    def p(self) -> np.ndarray:
        return t_p_value(self.t, self.df_test)

    # Measures of fit

    @cached_property
    def residual(self) -> np.ndarray:
        """The residuals' spread, or NaN where sums of squares say nothing of the fit."""
        return self.evidence.residual

    @cached_property
    def residual_norm(self) -> np.ndarray:
        return self.residual * self.evidence.root_weight

    @cached_property
    def sigma(self) -> np.ndarray:
        if (scale := self.estimates.scale) is not None:
            return np.where(self.estimates.converged, scale, np.nan)[..., None, None]
        return self.residual_norm / np.sqrt(self.df)

    @cached_property
    def unexplained(self) -> np.ndarray:
        """1 - R²"""
        y_spread = self.evidence.y_spread
        return (self.residual / np.where(y_spread > 0, y_spread, np.nan)) ** 2

    @cached_property
    def r2(self) -> np.ndarray:
        return 1 - self.unexplained

    @cached_property
    def adjusted_r2(self) -> np.ndarray:
        return 1 - (1 - self.r2) * (self.n_obs - self.is_centred) / self.df

    @cached_property
    def f_p(self) -> np.ndarray:
        return f_p_value(self.f, self.df_model, self.df_test)

    @cached_property
    def log_likelihood(self) -> np.ndarray:
        """Of normal errors, at their maximum-likelihood variance."""
        n, norm = self.n_obs, np.where(np.isnan(self.noise), np.nan, self.residual_norm)
        constant = (self.evidence.log_weights - n * (math.log(2 * math.pi) + 1 - np.log(n))) / 2
        return constant - n * np.log(norm)

    @cached_property
    def aic(self) -> np.ndarray:
        return 2 * (self.rank + 1) - 2 * self.log_likelihood

    @cached_property
    def bic(self) -> np.ndarray:
        return np.log(self.n_obs) * (self.rank + 1) - 2 * self.log_likelihood
