"""The loss of one problem, as a function of the optimiser's variables.

*Standard* coefficients act on centred columns of unit variance, and predict y in units of its
spread. The optimiser sees them whitened, as they are, or in the user's raw units.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from arrayfit.backends import Array
from arrayfit.backends.jax import JAX
from arrayfit.core.frames import frame_scales
from arrayfit.core.precision import Precision
from arrayfit.core.refinement import Line, against_design, residuals
from arrayfit.core.rows import Block, Frame, Rows, read_weights


class Data(NamedTuple):
    """One problem's arrays. The moments are in the frame, and in the working precision."""

    X: Array
    Y: Array
    weights: Array | None
    frame: Frame
    weight: Array  # (1, 1)
    mean: Array  # (1, p + k)
    spread: Array  # (1, p + k)
    whitener: Array | None
    slack: Array | None
    valid: Array


class Evaluation(NamedTuple):
    value: Array  # what the optimiser minimises: a sum over targets, so each is fitted as if alone
    gradient: Array
    loss: Array  # what the history records: the mean over targets, in the user's units


@dataclass(frozen=True)
class Objective:
    data: Data
    rows: Rows
    precondition: bool | Literal["scale"]

    @classmethod
    def of(
        cls,
        data: Data,
        precision: Precision,
        intercept: bool,
        precondition: bool | Literal["scale"],
    ) -> "Objective":
        weights = read_weights(JAX, data.weights)
        rows = Rows(JAX, precision, intercept, data.X, data.Y, weights, data.frame)
        too_wide_to_whiten = precondition is True and data.whitener is None
        return cls(data, rows, "scale" if too_wide_to_whiten else precondition)

    def start(self) -> Array:
        """Zeros: a row for the constant, then one for each direction."""
        whitener = self.data.whitener
        whitened = self.precondition is True and whitener is not None
        directions = whitener.shape[1] if whitened else self.rows.p  # type: ignore[union-attr]
        return jnp.zeros((1 + directions, self.rows.k), self.data.spread.dtype)

    def line(self, variables: Array) -> Line:
        """The variables as a line in the frame."""
        return self._in_frame(self._standard(variables))

    def evaluate(self, variables: Array, batch: tuple[Array, Array] | None = None) -> Evaluation:
        """On all rows, or on a batch: row numbers, and a flag for each that is not padding."""
        standard, pull_back = jax.vjp(self._standard, variables)
        losses, gradient = self._standard_loss(standard, batch)
        variance = self._users_spread[1] ** 2
        emphasis = variance if self.precondition is False else 1.0
        (gradient,) = pull_back(gradient * emphasis)
        return Evaluation(jnp.sum(losses * emphasis), gradient, jnp.mean(losses * variance))

    def from_value(self, value: Array, gradient: Array) -> Evaluation:
        """The evaluation that an optimiser has cached, which is enough for a single target."""
        variance = 1.0 if self.precondition is False else self._users_spread[1][0, 0] ** 2
        return Evaluation(value, gradient, value * variance)

    def value_function(self, batch: tuple[Array, Array] | None = None) -> Array:
        """The value as line searches want it, with the derivative from the same pass."""
        function = jax.custom_jvp(lambda variables: self.evaluate(variables, batch).value)

        @function.defjvp
        def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            value, gradient, _ = self.evaluate(primals[0], batch)
            return value, jnp.sum(gradient * tangents[0])

        # With x64 on, a line search widens float32 variables.
        return lambda variables: function(self.rows.narrow(variables))

    def error(self, variables: Array, current: Evaluation) -> Array:
        """A bound on the fitted values' error that more steps could remove, for the worst target.

        It is a root mean square, relative to y's spread.
        """
        data, eps = self.data, self.rows.precision.eps
        value, gradient, _ = current
        if self.precondition is False:
            value = value / jnp.max(self._users_spread[1]) ** 2
            gradient = self._standard_gradient(gradient)
        rounding = 4 * eps * (1 + jnp.linalg.norm(self._standard(variables), axis=0))
        if data.whitener is None:  # the weakest direction is unknown: assume a very weak one
            return jnp.max(jnp.linalg.norm(gradient, axis=0) * eps**-0.25 - rounding)

        slopes = gradient[1:] if self.precondition is True else data.whitener.T @ gradient[1:]
        bound = jnp.hypot(gradient[0], data.slack * jnp.linalg.norm(slopes, axis=0))
        # As in QR, the condition number magnifies the rounding of the residuals' products.
        rounding += eps * jnp.linalg.norm(data.whitener) * jnp.sqrt(jnp.minimum(2 * value, 1))
        return jnp.max(bound - data.slack * rounding)

    def _standard_loss(
        self, standard: Array, batch: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        """Half the mean squared error of each target, and its gradient."""
        rows, (x_spread, y_spread) = self.rows, self._split(self.data.spread)
        weight = self.data.weight
        beside: tuple[Array, ...] = ()
        if batch is not None:
            index, counts = batch
            rows, weight = rows.take(index), weight * (jnp.sum(counts, dtype=weight.dtype) / rows.n)
            beside = (counts[:, None],)
        residuals_of = residuals(rows, self._in_frame(standard))

        def sum_block(block: Block, counts: Array = True) -> tuple[Array, Array, Array]:
            residual = jnp.where(counts, residuals_of(block) / y_spread, 0.0)
            return jnp.sum(residual**2, axis=0), *against_design(JAX, block, residual)

        squares, total, products = map(rows.narrow, rows.reduce(sum_block, beside=beside))
        slopes = (products - self._split(self.data.mean)[0].T * total) / x_spread.T
        gradient = jnp.concat([total * rows.intercept, slopes])
        return squares / (2 * weight), -gradient / weight

    def _standard(self, variables: Array) -> Array:
        constant, slopes = variables[:1] * self.rows.intercept, variables[1:]
        if self.precondition is True:
            slopes = self.data.whitener @ slopes
        elif self.precondition is False:
            (x_mean, y_mean), (x_spread, y_spread) = self._users_mean, self._users_spread
            constant = (constant + x_mean @ slopes - y_mean) / y_spread
            slopes = slopes * x_spread.T / y_spread
        return jnp.concat([constant, slopes])

    def _standard_gradient(self, raw_gradient: Array) -> Array:
        x_spread, y_spread = self._users_spread
        constant = raw_gradient[:1]
        slopes = (raw_gradient[1:] - self._users_mean[0].T * constant) / x_spread.T
        return jnp.concat([constant, slopes]) / y_spread

    def _in_frame(self, standard: Array) -> Line:
        (x_mean, y_mean), (x_spread, y_spread) = map(
            self._split, (self.data.mean, self.data.spread)
        )
        coef = standard[1:] * y_spread / x_spread.T
        return Line(standard[:1] * y_spread + y_mean - x_mean @ coef, coef)

    @property
    def _scales(self) -> Array:
        return self.rows.narrow(jnp.concat(frame_scales(self.rows), axis=1))

    @property
    def _users_spread(self) -> tuple[Array, Array]:
        return self._split(self.data.spread / self._scales)

    @property
    def _users_mean(self) -> tuple[Array, Array]:
        shift = self.rows.narrow(jnp.concat(self.data.frame[:2], axis=1))
        return self._split(shift + self.data.mean / self._scales)

    def _split(self, row: Array) -> tuple[Array, Array]:
        return row[:, : self.rows.p], row[:, self.rows.p :]
