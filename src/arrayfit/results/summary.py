"""The statistics of a fit, as R's `summary.lm` gives them."""

import math
from copy import copy
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from arrayfit.inference.distributions import check_level, t_quantile
from arrayfit.inference.tables import Printable, Section, number, p_value
from arrayfit.results.statistics import Statistics

_MOST_PRINTED = 8
_HEADER = ("", "estimate", "std. error", "t", "p", "2.5%", "97.5%")


@dataclass(frozen=True, eq=False, repr=False)
class FitSummary(Printable):
    """A fit's standard errors, tests and measures of fit. It prints as a table.

    Values are NumPy float64, with the intercept first, and NaN where they cannot be known. Batch
    axes lead, and the axis of the targets follows that of the coefficients, as in `coef`. Each is
    computed when it is first read. `fit.summary()` makes one.

    Example:
        >>> import arrayfit as af
        >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11], names=["dose"]).summary()
        >>> summary.names
        ('Intercept', 'dose')
        >>> summary.stderr.round(3)
        array([0.542, 0.163])
        >>> print(f"{summary.r2:.3f}")
        0.984
    """

    _statistics: Statistics
    _copies: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the P coefficients.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> summary.names
            ('Intercept', 'x0')
        """
        return self._statistics.names

    @property
    def estimate(self) -> np.ndarray:
        """The coefficients, (..., P, k).

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> summary.estimate.round(3)
            array([-0.2,  2.2])
        """
        return self._shaped(self._read("estimate"))

    @property
    def stderr(self) -> np.ndarray:
        """Their standard errors, under the fit's `cov`.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> summary.stderr.round(3)
            array([0.542, 0.163])
        """
        return self._shaped(self._read("stderr"))

    @property
    def t(self) -> np.ndarray:
        """`estimate / stderr`

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> summary.t.round(3)
            array([-0.369, 13.472])
        """
        return self._shaped(self._read("t"))

    @property
    def p(self) -> np.ndarray:
        """The two-sided p-value of each `t`.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> summary.p.round(3)
            array([0.736, 0.001])
        """
        return self._shaped(self._read("p"))

    @property
    def cov(self) -> np.ndarray:
        """The coefficients' covariance, (..., P, P), or (..., k, P, P) for k targets.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> summary.cov.round(3)
            array([[ 0.293, -0.08 ],
                   [-0.08 ,  0.027]])
        """
        matrix = self._read("cov")
        return matrix[..., 0, :, :] if self._statistics.estimates.one_target else matrix

    @property
    def vif(self) -> np.ndarray:
        """Each slope's variance inflation factor, which is infinite if it is not identified.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([[1, 1], [2, 3], [3, 2], [4, 4]], [2, 4, 7, 8]).summary()
            >>> summary.vif.round(2)
            array([2.78, 2.78])
        """
        return self._read("vif")

    @property
    def sigma(self) -> Any:
        """The residual standard error, (..., k).

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.sigma.round(3))
            0.516
        """
        return self._per_target("sigma")

    @property
    def residual_norm(self) -> Any:
        """The root of the weighted sum of squared residuals.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.residual_norm.round(3))
            0.894
        """
        return self._per_target("residual_norm")

    @property
    def r2(self) -> Any:
        """R², which is uncentred without an intercept.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.r2.round(3))
            0.984
        """
        return self._per_target("r2")

    @property
    def adjusted_r2(self) -> Any:
        """`1 - (1 - r2) · (n_obs - 1) / df_residual`, and with `n_obs` whole if R² is uncentred.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.adjusted_r2.round(3))
            0.978
        """
        return self._per_target("adjusted_r2")

    @property
    def r(self) -> Any:
        """The correlation of y with the predictor, or with the fitted values if there are several.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.r.round(3))
            0.992
        """
        return self._per_target("r")

    @property
    def f(self) -> Any:
        """The F statistic of the test that all slopes are zero; Wald's under a robust `cov`.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.f.round(1))
            181.5
        """
        return self._per_target("f")

    @property
    def f_p(self) -> Any:
        """The p-value of `f`.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.f_p.round(4))
            0.0009
        """
        return self._per_target("f_p")

    @property
    def log_likelihood(self) -> Any:
        """Of normal errors, at their maximum-likelihood variance.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.log_likelihood.round(3))
            -2.513
        """
        return self._per_target("log_likelihood")

    @property
    def aic(self) -> Any:
        """Akaike's criterion. The variance counts as a parameter, as in R.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.aic.round(3))
            11.026
        """
        return self._per_target("aic")

    @property
    def bic(self) -> Any:
        """The Bayesian information criterion, with the same count of parameters as `aic`.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.bic.round(3))
            9.855
        """
        return self._per_target("bic")

    @property
    def df_model(self) -> Any:
        """The rank without the intercept, for each member.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.df_model)
            1
        """
        return self._count("df_model")

    @property
    def df_residual(self) -> Any:
        """The residual degrees of freedom: `n_obs` less the rank.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.df_residual)
            3
        """
        return self._count("df_residual")

    @property
    def n_obs(self) -> Any:
        """The rows that counted: neither dropped nor of zero weight.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.n_obs)
            5
        """
        return self._count("n_obs")

    @property
    def n_dropped(self) -> Any:
        """The rows that were left out for a missing value.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4], [2, 4, float("nan"), 9], missing="drop").summary()
            >>> print(summary.n_dropped)
            1
        """
        return self._count("n_dropped")

    @property
    def notes(self) -> tuple[str, ...]:
        """What is unusual about the fit, and why a figure is missing.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3], [2, 4, 6]).summary()
            >>> summary.notes
            ('The fit is exact to rounding, so there are no standard errors.',)
        """
        return self._read("notes")

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Confidence intervals for the coefficients, from Student's t.

        Args:
            level: the chance that an interval holds the true value.

        Returns:
            The lower and upper limits, along one more axis than `estimate` has.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> summary.conf_int(0.9).round(2)
            array([[-1.47,  1.07],
                   [ 1.82,  2.58]])
        """
        columns = self._columns(level)
        return np.stack([self._shaped(columns["lower"]), self._shaped(columns["upper"])], axis=-1)

    def to_frame(self, level: float = 0.95) -> Any:
        """The coefficients' table, for pandas.

        Args:
            level: of the confidence intervals.

        Returns:
            A DataFrame with a row for each coefficient, of each member and target, and the columns
            estimate, stderr, t, p, lower and upper.

        Example:
            >>> import arrayfit as af
            >>> summary = af.fit([1, 2, 3, 4, 5], [2, 4, 7, 8, 11]).summary()
            >>> print(summary.to_frame().loc["x0", "stderr"].round(3))
            0.163
        """
        import pandas as pd

        statistics = self._statistics
        batch = statistics.estimate.shape[:-2]
        axes: dict[str, Any] = {f"member{i or ''}": range(size) for i, size in enumerate(batch)}
        if statistics.groups is not None:
            axes = {"group": list(map(str, statistics.groups))}
        axes["term"] = self.names
        if not statistics.estimates.one_target:
            axes["target"] = statistics.targets
        index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
        columns = {name: values.ravel() for name, values in self._columns(level).items()}
        return pd.DataFrame(columns, index.get_level_values(0) if len(axes) == 1 else index)

    @np.errstate(all="ignore")
    def sections(self) -> list[Section]:
        *batch, _, k = self._statistics.estimate.shape
        places = list(islice(np.ndindex(*batch, k), _MOST_PRINTED))
        columns = self._columns(0.95)
        sections = [self._section(place[:-1], place[-1], columns) for place in places]
        left = math.prod(batch) * k - len(places)
        more = (f"… and {left:,} more. to_frame() has them all.",) * (left > 0)
        return [*sections, Section("", lines=(*more, *self.notes))]

    def _section(self, member: tuple[int, ...], target: int, columns: dict[str, Any]) -> Section:
        statistics = self._statistics
        own = {name: values[member][:, target] for name, values in columns.items()}
        formats: dict[str, Any] = {"t": lambda t: number(t, 4), "p": p_value}
        shown = list(own) if np.isfinite(own["stderr"]).any() else ["estimate"]
        rows = tuple(
            (name, *(formats.get(column, number)(own[column][j]) for column in shown))
            for j, name in enumerate(self.names)
        )
        title = f"{statistics.method} fit of {statistics.targets[target]}"
        if statistics.groups is not None:
            title += f", group {statistics.groups[member]!s}"
        elif member:
            title += f", member {member[0] if len(member) == 1 else member}"
        return Section(title, _HEADER[: 1 + len(shown)], rows, self._lines(member, target))

    def _lines(self, member: tuple[int, ...], target: int) -> tuple[str, ...]:
        def read(name: str) -> float:
            row = getattr(self._statistics, name)[member][0]
            return float(row[target if len(row) > 1 else 0])

        def listed(**titles: str) -> str:
            known = {title: read(name) for name, title in titles.items() if np.isfinite(read(name))}
            return ", ".join(f"{title} {number(value)}" for title, value in known.items())

        dropped, df = read("n_dropped"), read("df_residual")
        r2 = "R²" if self._statistics.is_centred else "Uncentred R² (no intercept)"
        r = "multiple correlation" if len(self.names) > 2 else "correlation"
        lines = [
            f"{read('n_obs'):,.0f} rows"
            + f", and {dropped:,.0f} dropped for missing values" * (dropped > 0)
            + f"; {df:,.0f} residual degrees of freedom" * (df >= 0),
            listed(sigma="Residual standard error", residual_norm="residual norm"),
            listed(r2=r2, adjusted_r2="adjusted", r=r),
            listed(log_likelihood="Log-likelihood", aic="AIC", bic="BIC"),
        ]
        if np.isfinite(read("f")):
            test = f"F {number(read('f'))} on {read('df_model'):,.0f} and {read('df_test'):,.0f}"
            lines.insert(3, f"{test} degrees of freedom, p {p_value(read('f_p'))}")
        return tuple(line[0].upper() + line[1:] for line in lines if line)

    @np.errstate(all="ignore")
    def _columns(self, level: float) -> dict[str, np.ndarray]:
        """Of the coefficients' table, each (..., P, k)."""
        check_level(level)
        statistics = self._statistics
        columns = {name: getattr(statistics, name) for name in ("estimate", "stderr", "t", "p")}
        half = t_quantile(level, statistics.df_test) * statistics.stderr
        return columns | {"lower": statistics.estimate - half, "upper": statistics.estimate + half}

    @np.errstate(all="ignore")
    def _read(self, name: str) -> Any:
        """A copy, since a caller may write into it before other figures are computed from it."""
        if name not in self._copies:
            self._copies[name] = copy(getattr(self._statistics, name))
        return self._copies[name]

    def _per_target(self, name: str) -> Any:
        return self._shaped(self._read(name)[..., 0, :])

    def _count(self, name: str) -> Any:
        """An integer for each member, unless one is NaN."""
        counts = self._read(name)[..., 0, 0]
        return (counts.astype(np.int64) if np.isfinite(counts).all() else counts)[()]

    def _shaped(self, values: np.ndarray) -> Any:
        """Without the last axis, if y had none for its targets."""
        return values[..., 0][()] if self._statistics.estimates.one_target else values
