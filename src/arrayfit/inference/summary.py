"""The statistics of a fit, as R's `summary.lm` gives them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from arrayfit.inference.covariance import Covariance
from arrayfit.inference.distributions import check_level, f_p_value, t_p_value, t_quantile
from arrayfit.inference.tables import Printable, Section, number, p_value

_MOST_PRINTED = 8


class Numbers(NamedTuple):
    """Each has the batch axes and two more. What does not apply to a kind of fit is NaN."""

    estimate: np.ndarray  # (..., P, k)
    covariance: Covariance
    n_obs: np.ndarray  # (..., 1, 1)
    n_dropped: np.ndarray
    df_residual: np.ndarray
    df_test: np.ndarray  # of t and of F's denominator
    df_model: np.ndarray
    residual_norm: np.ndarray  # (..., 1, k)
    sigma: np.ndarray
    r2: np.ndarray
    adjusted_r2: np.ndarray
    f: np.ndarray
    log_likelihood: np.ndarray


class Labels(NamedTuple):
    method: str
    names: tuple[str, ...]
    targets: tuple[str, ...] | None  # None for a vector y
    target: str  # what the title calls a vector y
    members: tuple[str, ...] | None  # along the one batch axis of a grouped fit
    has_intercept: bool
    notes: tuple[str, ...]
    is_linear: bool = True  # in its predictors: no curve, and no basis of a single one


def log_likelihood(n: np.ndarray, residual_norm: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Of normal errors, at their maximum-likelihood variance."""
    return (log_weights - n * (math.log(2 * math.pi) + 1 - np.log(n))) / 2 - n * np.log(
        residual_norm
    )


def _statistic(name: str, doc: str, *, per_target: bool = True) -> Any:
    def read(summary: "FitSummary") -> Any:
        values = getattr(summary._numbers, name)
        return summary._scalar(values) if per_target else _count(values[..., 0, 0])

    return property(read, doc=doc)


def _count(values: np.ndarray) -> Any:
    return (values.astype(np.int64) if np.isfinite(values).all() else values)[()]


@dataclass(frozen=True, eq=False, repr=False)
class FitSummary(Printable):
    """Prints as a table. Values are NumPy float64, with the intercept first.

    Batch axes lead, and the axis of the targets follows that of the coefficients, as in `coef`.
    """

    _numbers: Numbers
    _labels: Labels
    _vif: Callable[[], np.ndarray]

    n_obs = _statistic("n_obs", "The rows that counted.", per_target=False)
    n_dropped = _statistic("n_dropped", "The rows left out for a missing value.", per_target=False)
    df_residual = _statistic("df_residual", "`n_obs` less the rank.", per_target=False)
    df_model = _statistic("df_model", "The rank without the intercept.", per_target=False)
    residual_norm = _statistic(
        "residual_norm", "The root of the weighted sum of squared residuals."
    )
    sigma = _statistic("sigma", "The residual standard error.")
    r2 = _statistic("r2", "R², uncentred without an intercept.")
    adjusted_r2 = _statistic("adjusted_r2", "R², adjusted for the degrees of freedom.")
    f = _statistic("f", "The statistic for all slopes being zero; Wald's under a robust `cov`.")
    log_likelihood = _statistic("log_likelihood", "At the maximum-likelihood variance.")

    @property
    def names(self) -> tuple[str, ...]:
        return self._labels.names

    @property
    def notes(self) -> tuple[str, ...]:
        return self._labels.notes

    @property
    def estimate(self) -> np.ndarray:
        return self._shaped(self._numbers.estimate)

    @property
    def stderr(self) -> np.ndarray:
        return self._shaped(self._stderr)

    @property
    def t(self) -> np.ndarray:
        return self._shaped(self._t)

    @property
    def p(self) -> np.ndarray:
        """Two-sided."""
        return self._shaped(t_p_value(self._t, self._numbers.df_test))

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """The lower and upper limits, along one more axis."""
        check_level(level)
        half = self._shaped(t_quantile(level, self._numbers.df_test) * self._stderr)
        return np.stack([self.estimate - half, self.estimate + half], axis=-1)

    @cached_property
    def cov(self) -> np.ndarray:
        """(..., P, P), or (..., k, P, P) for k targets."""
        matrix = self._numbers.covariance.matrix()
        return matrix[..., 0, :, :] if self._labels.targets is None else matrix

    @cached_property
    def vif(self) -> np.ndarray:
        """Each slope's variance inflation factor, (..., p); infinite if it is not identified."""
        return self._vif()

    @property
    def r(self) -> Any:
        """The correlation of y with the predictor, or with the fitted values if there are several.

        The root of R² is that only for plain least squares with an intercept. Otherwise it is NaN.
        """
        numbers, labels = self._numbers, self._labels
        slopes = numbers.estimate[..., labels.has_intercept :, :]
        # A penalised fit has no degrees of freedom.
        known = (numbers.r2 >= 0) & np.isfinite(numbers.df_residual)
        root = np.sqrt(
            np.where(known & labels.has_intercept & labels.is_linear, numbers.r2, np.nan)
        )
        if slopes.shape[-2] == 1:
            return self._scalar(np.copysign(root, slopes))
        # Beside constants or copies there is one predictor, and a bare root would hide its sign.
        falls = (numbers.df_model == 1) & (slopes < 0).any(axis=-2, keepdims=True)
        return self._scalar(np.where(falls, np.nan, root))

    @property
    def f_p(self) -> Any:
        numbers = self._numbers
        return self._scalar(f_p_value(numbers.f, numbers.df_model, numbers.df_test))

    @property
    def aic(self) -> Any:
        """Sigma counts as a parameter."""
        return self._criterion(2.0)

    @property
    def bic(self) -> Any:
        return self._criterion(np.log(np.maximum(self._numbers.n_obs, 1)))

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas table with a row for each coefficient, of each member and target."""
        import pandas as pd

        labels, batch = self._labels, self._numbers.estimate.shape[:-2]
        axes: dict[str, Any] = {"group": labels.members} if labels.members else {}
        axes = axes or {f"member{i or ''}": range(size) for i, size in enumerate(batch)}
        axes |= {"term": labels.names} | ({"target": labels.targets} if labels.targets else {})
        index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
        columns = {name: values.ravel() for name, values in self._columns(level).items()}
        return pd.DataFrame(columns, index.get_level_values(0) if len(axes) == 1 else index)

    def sections(self) -> list[Section]:
        *batch, _, k = self._numbers.estimate.shape
        places = list(islice(np.ndindex(*batch, k), _MOST_PRINTED))
        columns = {name: self._unshaped(values) for name, values in self._columns(0.95).items()}
        sections = [self._section(place[:-1], place[-1], columns) for place in places]
        left = math.prod(batch) * k - len(places)
        more = (f"… and {left:,} more. to_frame() has them all.",) * (left > 0)
        return [*sections, Section("", lines=(*more, *self.notes))]

    def _section(self, member: tuple[int, ...], target: int, columns: dict[str, Any]) -> Section:
        labels = self._labels
        own = {name: values[(*member, slice(None), target)] for name, values in columns.items()}
        formats: dict[str, Any] = {"t": lambda t: number(t, 4), "p": p_value}
        shown = list(own) if np.isfinite(own["stderr"]).any() else ["estimate"]
        rows = tuple(
            (name, *(formats.get(column, number)(own[column][j]) for column in shown))
            for j, name in enumerate(labels.names)
        )
        header = ("", "estimate", "std. error", "t", "p", "2.5%", "97.5%")[: 1 + len(shown)]
        title = (
            f"{labels.method} fit of {labels.targets[target] if labels.targets else labels.target}"
        )
        if member:
            position = member[0] if len(member) == 1 else member
            title += (
                f", group {labels.members[member[0]]}" if labels.members else f", member {position}"
            )
        return Section(title, header, rows, self._lines(member, target))

    def _lines(self, member: tuple[int, ...], target: int) -> tuple[str, ...]:
        def read(name: str) -> float:
            values = np.asarray(getattr(self, name))[member]
            return float(values[target] if values.ndim else values)

        def listed(**titles: str) -> str:
            known = {title: read(name) for name, title in titles.items() if np.isfinite(read(name))}
            return ", ".join(f"{title} {number(value)}" for title, value in known.items())

        dropped, df = read("n_dropped"), read("df_residual")
        r2 = "R²" if self._labels.has_intercept else "Uncentred R² (no intercept)"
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
            below = self._numbers.df_test[(*member, 0, 0)]
            test = f"F {number(read('f'))} on {read('df_model'):,.0f} and {below:,.0f} degrees"
            lines.insert(3, f"{test} of freedom, p {p_value(read('f_p'))}")
        return tuple(line[0].upper() + line[1:] for line in lines if line)

    def _columns(self, level: float) -> dict[str, np.ndarray]:
        lower, upper = np.moveaxis(self.conf_int(level), -1, 0)
        own = {name: getattr(self, name) for name in ("estimate", "stderr", "t", "p")}
        return own | {"lower": lower, "upper": upper}

    @cached_property
    def _stderr(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._numbers.covariance.stderr()

    @property
    def _t(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._numbers.estimate / self._stderr

    def _criterion(self, cost: Any) -> Any:
        numbers = self._numbers
        parameters = numbers.n_obs - numbers.df_residual + 1
        return self._scalar(cost * parameters - 2 * numbers.log_likelihood)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0] if self._labels.targets is None else values

    def _unshaped(self, values: np.ndarray) -> np.ndarray:
        return values[..., None] if self._labels.targets is None else values

    def _scalar(self, values: np.ndarray) -> Any:
        return self._shaped(values[..., 0, :])[()]
