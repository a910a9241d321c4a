"""The optimiser's variables, and the line that they stand for.

*Standard* coefficients act on centred columns of unit variance, and predict y in units of its
spread. The optimiser sees them whitened, as they are, or in the user's raw units. The first row
is always the constant.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax.numpy as jnp

from arrayfit.backends import Array
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line


class Units(NamedTuple):
    """A row for X's columns and a row for the targets."""

    x: Array
    y: Array


def variables_shape(
    problem: Problem, whitener: Array | None, precondition: bool | str
) -> tuple[int, int]:
    """A row for the constant and for each direction, and a column for each target."""
    if precondition is True and whitener is not None:
        return 1 + whitener.shape[-1], problem.k
    return 1 + problem.p, problem.k


@dataclass(frozen=True)
class Variables:
    problem: Problem
    mean: Units  # in the frame
    spread: Units
    whitener: Array | None
    gain: Array | None
    precondition: bool | Literal["scale"]

    def zeros(self) -> Array:
        shape = variables_shape(self.problem, self.whitener, self.precondition)
        return jnp.zeros(shape, self.spread.x.dtype)

    def standard(self, variables: Array) -> Array:
        constant, slopes = variables[:1] * self.problem.intercept, variables[1:]
        if self.precondition is True:
            slopes = self.whitener @ self._for_each_alpha(slopes)
        elif self.precondition is False:
            mean, spread = self.users_mean, self.users_spread
            constant = (constant + mean.x @ slopes - mean.y) / spread.y
            slopes = slopes * spread.x.T / spread.y
        return jnp.concat([constant, slopes])

    def line(self, standard: Array) -> Line:
        coef = standard[1:] * self.spread.y / self.spread.x.T
        return Line(standard[:1] * self.spread.y + self.mean.y - self.mean.x @ coef, coef)

    def standard_products(self, total: Array, products: Array) -> Array:
        """From values' products with the constant and the frame's columns, to the standard ones."""
        slopes = (products - self.mean.x.T * total) / self.spread.x.T
        return jnp.concat([total * self.problem.intercept, slopes])

    def whitened(self, gradient: Array) -> Array:
        """A gradient in the variables, as one in whitened coefficients, or else standard ones."""
        constant, slopes = gradient[:1], gradient[1:]
        if self.precondition is False:
            spread = self.users_spread
            slopes = (slopes - self.users_mean.x.T * constant) / spread.x.T * spread.y
            constant = constant * spread.y
        if self.precondition is not True and self.whitener is not None:
            slopes = self._for_each_alpha(self.whitener.T @ slopes)
        return jnp.concat([constant, slopes])

    def _for_each_alpha(self, slopes: Array) -> Array:
        return slopes if self.gain is None else slopes * jnp.sqrt(self.gain)

    @property
    def scales(self) -> Units:
        return Units(*map(self.problem.narrow, self.problem.scales))

    @property
    def users_spread(self) -> Units:
        return Units(self.spread.x / self.scales.x, self.spread.y / self.scales.y)

    @property
    def users_mean(self) -> Units:
        x_shift, y_shift = map(self.problem.narrow, self.problem.frame[:2])
        return Units(x_shift + self.mean.x / self.scales.x, y_shift + self.mean.y / self.scales.y)
