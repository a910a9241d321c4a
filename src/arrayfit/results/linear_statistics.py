"""The figures, notes and equation that are particular to a linear fit."""

from functools import cached_property
from typing import Any

import numpy as np

from arrayfit.backends import NUMPY
from arrayfit.design.expansion import FittedBasis
from arrayfit.inference.equation import digits_for, sum_of_terms
from arrayfit.inference.sandwich import kept_directions
from arrayfit.linalg.arithmetic import column_squares, row_norms
from arrayfit.linalg.rank import is_estimable
from arrayfit.results.statistics import Statistics


class LinearStatistics(Statistics):
    @property
    def method(self) -> str:
        method = self.model.penalty or self.model.robust_loss
        if self.is_weighted:
            return f"Weighted {method or 'least-squares'}"
        return method or "Least-squares"

    @property
    def names(self) -> tuple[str, ...]:
        return ("Intercept",) * self.model.has_intercept + self.model.names

    @cached_property
    def estimate(self) -> np.ndarray:
        return self._intercept_and_coef[..., 1 - self.model.has_intercept :, :]

    @cached_property
    def root(self) -> np.ndarray:
        return self._whole_root[..., 1 - self.model.has_intercept :, :]

    @cached_property
    def rank(self) -> np.ndarray:
        counts = self.estimates.converged & (self.model.penalty is None)
        return np.where(counts, self.estimates.rank, np.nan)[..., None, None]

    @cached_property
    def residual(self) -> np.ndarray:
        is_least_squares = self.estimates.converged & (self.estimates.scale is None)
        return np.where(is_least_squares[..., None, None], self.evidence.residual, np.nan)

    @cached_property
    def r2(self) -> np.ndarray:
        r2 = 1 - self.unexplained
        if self._has_errors and np.any(r2 < 0.5):  # where that difference would cancel
            return np.where(
                r2 < 0.5, column_squares(np, self._effects / self.evidence.y_spread), r2
            )
        return r2

    @cached_property
    def f(self) -> np.ndarray:
        _, _, meat, rounding = self.covariance
        if meat is not None and self._has_errors:
            f = _wald(self._effects / self.noise, meat[..., 1:, 1:], self.df_model, rounding)
        else:
            f = self.r2 / self.unexplained * self.df / self.df_model
        return np.where((self.df_model > 0) & ~np.isnan(self.noise * self.residual), f, np.nan)

    @cached_property
    def r(self) -> np.ndarray:
        """The root of R² is a correlation only for plain least squares with an intercept."""
        is_plain = self.model.has_intercept and not self._bends_one_predictor
        root = np.sqrt(np.where(is_plain & np.isfinite(self.rank), self.r2, np.nan))
        slopes = self._intercept_and_coef[..., 1:, :]
        if slopes.shape[-2] == 1:
            return np.copysign(root, slopes)
        # Beside constants or copies there is one predictor, and a bare root would hide its sign.
        falls = (self.df_model == 1) & (slopes < 0).any(axis=-2, keepdims=True)
        return np.where(falls, np.nan, root)

    @cached_property
    def vif(self) -> np.ndarray:
        root = self._whole_root
        spread, error = self.evidence.x_spread.mT, row_norms(np, root[..., 1:, :])
        if not self._has_errors:
            return error[..., 0]
        if self.estimates.design_coef is not None:  # each power's spread follows from the design's
            identity = np.broadcast_to(np.eye(root.shape[-1]), root.shape)
            powers = NUMPY.linalg.invert_triangular(self._as_reported(identity)[..., 1:, 1:])
            spread = row_norms(np, np.linalg.solve(self._solvable_whitener, spread * powers).mT)
        unidentified = np.isnan(error) & self.estimates.converged[..., None, None]
        return np.where(unidentified, np.inf, (error * spread) ** 2)[..., 0]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        weighted = "The figures are weighted. A residual error is that of a row of weight 1."
        return (*[weighted] * self.is_weighted, *self._notes_on_errors(), *self.model.notes)

    def right_side(self, member: tuple[int, ...], target: int) -> str:
        magnitude, spread = (each[member][0, target] for each in self._magnitude_and_spread)
        digits = min(digits_for(magnitude, spread), 17 if self.eps < 1e-10 else 9)
        values = self._intercept_and_coef[member][:, target]
        return sum_of_terms(self._term_names, values, digits)

    @property
    def _has_errors(self) -> bool:
        return self.estimates.whitener is not None and self.model.penalty is None

    @property
    def _bends_one_predictor(self) -> bool:
        """Whether a basis or a formula makes other columns of a single numeric predictor."""
        model, inputs = self.model, self.model.inputs
        if model.reader is not None and not model.reader.dummies:
            inputs = tuple(variable.name for variable in model.reader.inputs)
        return len(inputs) == 1 and model.names != inputs

    def _as_reported(self, numbers: np.ndarray) -> np.ndarray:
        """From the constant above the design's coefficients to those that the user sees."""
        if (plan := self.model.plan) is None:
            return numbers
        return FittedBasis(NUMPY, plan, self.estimates.basis_state, np.float64).reported(numbers)

    @cached_property
    def _intercept_and_coef(self) -> np.ndarray:
        """(..., 1 + p, k), with the powers that float32 could not hold."""
        estimates = self.estimates
        intercept, coef = estimates.intercept, estimates.coef
        if estimates.one_target:
            intercept, coef = intercept[..., None], coef[..., None]
        numbers = np.concat([intercept[..., None, :], coef], axis=-2)
        if estimates.design_coef is None or not np.isnan(numbers).any():
            return numbers
        shift, value, slopes = estimates.line()
        again = self._as_reported(np.concat([value - shift @ slopes, slopes], axis=-2))
        return np.where(np.isnan(numbers) & (again != 0), again, numbers)

    @cached_property
    def _whole_root(self) -> np.ndarray:
        """From the orthonormal columns, the constant first, to the intercept and `coef`."""
        estimates, evidence, has_intercept = self.estimates, self.evidence, self.model.has_intercept
        *batch, p = estimates.shift.shape
        if not self._has_errors:
            return np.full((*batch, p + 1, 1), np.nan)
        root = np.zeros((*batch, p + 1, p + 1))
        root[..., 0, 0] = has_intercept
        root[..., 1:, 1:] = of_slopes = estimates.whitener / evidence.x_spread.mT
        root[..., :1, 1:] = -(estimates.shift[..., None, :] + evidence.remainder) @ of_slopes
        root = self._as_reported(root)
        if not np.count_nonzero(estimates.rank < p + has_intercept):
            return root
        kept = kept_directions(NUMPY, root, estimates.rank[..., None, None] + (not has_intercept))
        identified = is_estimable(np, root, kept)
        if estimates.design_coef is None:
            identified[..., 1:, 0] &= ~estimates.aliased
        return np.where(identified, np.where(kept, root, 0), np.nan)

    @cached_property
    def _solvable_whitener(self) -> np.ndarray:
        """With NaN for a member whose own is singular, which would make NumPy raise."""
        whitener = self.estimates.whitener
        assert whitener is not None
        usable = np.isfinite(whitener).all(axis=(-2, -1)) & (np.linalg.slogdet(whitener).sign != 0)
        return np.where(usable[..., None, None], whitener, np.nan)

    @cached_property
    def _effects(self) -> np.ndarray:
        """The fitted values' coordinates in the orthonormal columns, (..., p, k)."""
        whitener, slopes = self._solvable_whitener, self.estimates.line()[2]
        effects = np.linalg.solve(whitener, slopes * self.evidence.x_spread.mT)
        rank = self.estimates.rank[..., None, None] - self.model.has_intercept
        return np.where(kept_directions(NUMPY, whitener, rank).mT, effects, 0)

    @cached_property
    def _term_names(self) -> tuple[str, ...]:
        return "", *self.model.names

    @cached_property
    def _magnitude_and_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the equation's terms, which may cancel, and of y."""
        estimates = self.estimates
        shift, value, slopes = estimates.line()
        # Without the evidence, the shift's own size must stand for the columns'.
        sizes, spread = np.abs(shift), np.abs(value)
        if estimates.evidence is not None:
            sizes, spread = sizes + estimates.evidence.x_spread, estimates.evidence.y_spread
        magnitude = np.abs(self._intercept_and_coef[..., :1, :]) + sizes @ np.abs(slopes)
        if estimates.design_coef is not None:
            magnitude *= 2.0 ** min(slopes.shape[-2], 12)
        return magnitude, spread

    def _notes_on_errors(self) -> list[str]:
        model, clusters = self.model, self.evidence.n_clusters
        if model.penalty is not None:
            return [
                "A penalty or constraint biases the coefficients, so they have no standard errors."
            ]
        notes = []

        def add(holds: Any, note: str) -> None:
            if np.count_nonzero(holds):
                notes.append(note)

        root, scale, meat, _ = self.covariance
        add(model.robust_loss, "The standard error of residuals is their median size over 0.6745.")
        add(
            model.cov.startswith("HC"),
            f"Standard errors are {model.cov}, robust to unequal variances.",
        )
        add(
            clusters is not None,
            "Standard errors are clustered, and tests have one degree of freedom less than the "
            "clusters.",
        )
        if meat is not None:
            add(
                np.isnan(self.stderr) & ~np.isnan(root[..., :1] * scale),
                "A robust error is missing where the residuals vanish by design, as for a level "
                "with one row or one cluster.",
            )
        add(clusters is not None and clusters < 2, "One cluster gives no standard errors.")
        if meat is not None and model.cov in ("HC2", "HC3"):
            add(
                np.isnan(meat).any(axis=(-2, -1))[..., None, :] & ~np.isnan(scale),
                f"A row has leverage 1, so {model.cov} is undefined. Use HC1.",
            )
        add(
            self.df_residual <= 0,
            "With no residual degrees of freedom there are no standard errors.",
        )
        most = " in most rows" if model.robust_loss else ""
        add(
            (self.df_residual > 0) & np.isnan(scale),
            f"The fit is exact to rounding{most}, so there are no standard errors.",
        )
        add(
            (self.df_residual > 0) & np.isnan(root),
            "Coefficients without a standard error are not identified: their columns are linearly "
            "dependent.",
        )
        return notes


def _wald(effects: np.ndarray, meat: np.ndarray, count: np.ndarray, rounding: Any) -> np.ndarray:
    """`effectsᵀ meat⁻¹ effects / count`.

    NaN where the covariance is singular, as with no more clusters than slopes.
    """
    values, vectors = np.linalg.eigh(np.where(np.isfinite(meat), meat, 0))
    wanted = np.arange(values.shape[-1])[::-1] < count
    values = np.where(values > values.shape[-1] * rounding.mT, values, np.nan)
    terms = np.where(wanted, (effects.mT[..., None, :] @ vectors)[..., 0, :] ** 2 / values, 0)
    return terms.sum(axis=-1)[..., None, :] / count
