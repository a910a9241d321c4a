"""The loss of one problem, as a function of the optimiser's variables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from arrayfit.backends import Array
from arrayfit.backends.jax import JAX
from arrayfit.estimators.descent import losses
from arrayfit.estimators.descent.losses import Blur
from arrayfit.estimators.descent.settings import RowLoss
from arrayfit.estimators.descent.variables import Variables
from arrayfit.linalg.problem import Block, Problem
from arrayfit.linalg.refinement import against_design, residuals
from arrayfit.linalg.solution import Line


class Minibatch(NamedTuple):
    rows: Array
    counts: Array  # false for a row that only pads an epoch's last minibatch


class Evaluation(NamedTuple):
    value: Array  # what the optimiser minimises: a sum over targets, so each is fitted as if alone
    gradient: Array
    loss: Array  # what the history records: the mean over targets, in the user's units
    blur: Blur | None  # for each target, where the loss is smoothed


class _Sums(NamedTuple):
    """Over rows, for each target. The last two are of minus the slope in the standard fit."""

    value: Array
    loss: Array
    blur: Blur | None
    total: Array
    products: Array


@dataclass(frozen=True)
class Objective:
    """Each target's loss is counted in its `loss_unit`, in which its slopes start near 1."""

    variables: Variables
    weight: Array
    loss: RowLoss | None
    loss_unit: Array
    smoothing: Array | None = None  # for each target, the width around a kink, in y's spread

    @property
    def problem(self) -> Problem:
        return self.variables.problem

    @property
    def emphasis(self) -> Array | float:
        """The optimiser's units over the normalised ones: textbook descent sees the user's."""
        return self.loss_unit if self.variables.precondition is False else 1.0

    def evaluate(self, variables: Array, batch: Minibatch | None = None) -> Evaluation:
        standard, pullback = jax.vjp(self.variables.standard, variables)
        problem, weight = self.problem, self.weight
        counts = None
        if batch is not None:
            problem = problem.take(lambda array: array[batch.rows])
            counts = batch.counts[:, None]
            weight = weight * (jnp.sum(counts, dtype=weight.dtype) / self.problem.n)
        sums = self._squared_sums if self.loss is None else self._users_sums
        value, loss, blur, total, products = jax.tree.map(
            lambda part: problem.narrow(part) / weight,
            sums(problem, self.variables.line(standard), counts),
        )
        gradient = -self.variables.standard_products(total, products)
        if problem.penalty is not None:
            shrinkage = self.penalty_curvature() * standard[1:]
            penalty = jnp.sum(shrinkage * standard[1:], axis=0) / 2
            value += penalty
            loss += penalty
            gradient = gradient.at[1:].add(shrinkage)

        (gradient,) = pullback(gradient * self.emphasis)
        separable = self.loss is None or self.loss.separable
        loss = (jnp.mean if separable else jnp.sum)(loss * self.loss_unit)
        return Evaluation(
            jnp.sum(value * self.emphasis), gradient, loss, jax.tree.map(jnp.ravel, blur)
        )

    def from_value(self, value: Array, gradient: Array) -> Evaluation:
        """The evaluation that an optimiser has cached: enough for one target's squared error."""
        unit = 1.0 if self.variables.precondition is False else self.loss_unit[0, 0]
        return Evaluation(value, gradient, value * unit, None)

    def value_function(self, batch: Minibatch | None = None) -> Callable[[Array], Array]:
        """The value as line searches want it, with the derivative from the same pass."""
        function = jax.custom_jvp(lambda variables: self.evaluate(variables, batch).value)

        @function.defjvp
        def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            current = self.evaluate(primals[0], batch)
            return current.value, jnp.sum(current.gradient * tangents[0])

        # With x64 on, a line search promotes float32 variables.
        return lambda variables: function(self.problem.narrow(variables))

    def penalty_curvature(self) -> Array:
        """The penalty's second derivative in each standard coefficient."""
        spread = self.variables.users_spread
        assert self.problem.penalty is not None
        root = jnp.sqrt(self.problem.narrow(self.problem.penalty.alpha) / self.weight) / spread.x.T
        return root**2 if self.loss is None else root**2 * spread.y * (spread.y / self.loss_unit)

    def _squared_sums(self, problem: Problem, line: Line, counts: Array | None) -> _Sums:
        residuals_of = residuals(problem, line)

        def sum_block(block: Block, counts: Array | None) -> _Sums:
            residual = residuals_of(block) / self.variables.spread.y
            residual = residual if counts is None else jnp.where(counts, residual, 0.0)
            value = jnp.sum(residual**2, axis=0) / 2
            return _Sums(value, value, None, *against_design(JAX, block, residual))

        return problem.reduce(sum_block, beside=(counts,))

    def _users_sums(self, problem: Problem, line: Line, counts: Array | None) -> _Sums:
        spread, unit = self.variables.users_spread.y, self.loss_unit
        reach = None if self.smoothing is None else self.smoothing * spread * (spread / unit)

        def sum_block(block: Block, Y: Array, weights: Array, counts: Array | None) -> _Sums:
            assert self.loss is not None
            block, weights, predictions = self.predictions(problem, line, block, weights, counts)
            value, slope, loss, blur = jax.tree.map(
                lambda part: jnp.where(weights > 0, part * weights, 0.0),
                losses.smoothed(self.loss, predictions, problem.narrow(Y), reach),
            )
            blur = blur and Blur(blur.gap / unit, blur.depth / unit, blur.near)
            parts = value / unit, loss / unit, blur
            totals = jax.tree.map(lambda part: jnp.sum(part, axis=0), parts)
            return _Sums._make((*totals, *against_design(JAX, block, -slope / unit * spread)))

        return replace(problem, weights=None).reduce(
            sum_block, beside=(*problem.arrays[1:], counts)
        )

    def predictions(
        self,
        problem: Problem,
        line: Line,
        block: Block,
        weights: Array,
        counts: Array | None = None,
    ) -> tuple[Block, Array, Array]:
        """The unweighted block with zeros in rows that do not count, the rows' weights, and their
        predictions in the user's units."""
        weights = 1.0 if weights is None else problem.root_weights(weights) ** 2
        weights = weights if counts is None else weights * counts
        block = block._replace(X=jnp.where(weights > 0, block.X, 0.0))
        fitted = line.level + JAX.linalg.matmul(block.X, line.coef)
        return block, weights, fitted / self.variables.scales.y  # y is not shifted
