"""The statistics of a fit, as R's `summary.lm` gives them."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from arrayfit.inference.distributions import check_level, t_quantile
from arrayfit.inference.tables import Printable, Section, number, p_value
from arrayfit.results.statistics import Statistics

_MOST_PRINTED = 8
_HEADER = ("", "estimate", "std. error", "t", "p", "2.5%", "97.5%")


def _per_member(name: str) -> Any:
    """The `Statistics` count of that name: an integer for each member, unless one is NaN."""

    def read(summary: "FitSummary") -> Any:
        counts = getattr(summary._statistics, name)[..., 0, 0]
        return (counts.astype(np.int64) if np.isfinite(counts).all() else counts)[()]

    return property(read)


def _per_target(name: str) -> Any:
    return property(lambda summary: summary._shaped(getattr(summary._statistics, name)[..., 0, :]))


def _per_coefficient(name: str) -> Any:
    return property(lambda summary: summary._shaped(getattr(summary._statistics, name)))


@dataclass(frozen=True, eq=False, repr=False)
class FitSummary(Printable):
    """A fit's standard errors, tests and measures of fit. It prints as a table.

    Values are NumPy float64, with the intercept first, and NaN where they cannot be known. Batch
    axes lead, and the axis of the targets follows that of the coefficients, as in `coef`.

    Attributes:
        names: of the P coefficients.
        estimate, stderr, t, p: for each coefficient. The p-value is two-sided.
        cov: their covariance, (..., P, P), or (..., k, P, P) for k targets.
        vif: each slope's variance inflation factor; infinite if it is not identified.
        sigma: the residual standard error.
        residual_norm: the root of the weighted sum of squared residuals.
        r2, adjusted_r2: R², which is uncentred without an intercept.
        r: the correlation of y with the predictor, or with the fitted values if there are several.
        f, f_p: the test that all slopes are zero; Wald's under a robust `cov`.
        df_model, df_residual: the rank without the intercept, and `n_obs` less the rank.
        log_likelihood, aic, bic: at the maximum-likelihood variance, which counts as a parameter.
        n_obs, n_dropped: the rows that counted, and those left out for a missing value.
        notes: what is unusual about the fit, and why a figure is missing.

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

    estimate = _per_coefficient("estimate")
    stderr = _per_coefficient("stderr")
    t = _per_coefficient("t")
    p = _per_coefficient("p")
    sigma = _per_target("sigma")
    residual_norm = _per_target("residual_norm")
    r2 = _per_target("r2")
    adjusted_r2 = _per_target("adjusted_r2")
    r = _per_target("r")
    f = _per_target("f")
    f_p = _per_target("f_p")
    log_likelihood = _per_target("log_likelihood")
    aic = _per_target("aic")
    bic = _per_target("bic")
    df_model = _per_member("df_model")
    df_residual = _per_member("df_residual")
    n_obs = _per_member("n_obs")
    n_dropped = _per_member("n_dropped")

    @property
    def names(self) -> tuple[str, ...]:
        return self._statistics.names

    @property
    def notes(self) -> tuple[str, ...]:
        return self._statistics.notes

    @property
    def cov(self) -> np.ndarray:
        matrix = self._statistics.cov
        return matrix[..., 0, :, :] if self._statistics.estimates.one_target else matrix

    @property
    def vif(self) -> np.ndarray:
        return self._statistics.vif

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Confidence intervals for the coefficients, from Student's t.

        Args:
            level: the chance that an interval holds the true value.

        Returns:
            The lower and upper limits, along one more axis than `estimate` has.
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

    def _columns(self, level: float) -> dict[str, np.ndarray]:
        """Of the coefficients' table, each (..., P, k)."""
        check_level(level)
        statistics = self._statistics
        columns = {name: getattr(statistics, name) for name in ("estimate", "stderr", "t", "p")}
        half = t_quantile(level, statistics.df_test) * statistics.stderr
        return columns | {"lower": statistics.estimate - half, "upper": statistics.estimate + half}

    def _shaped(self, values: np.ndarray) -> Any:
        """Without the last axis, if y had none for its targets."""
        return values[..., 0][()] if self._statistics.estimates.one_target else values
