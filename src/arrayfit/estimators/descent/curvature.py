"""The curvature of a smooth loss in its weakest direction, from products with the Hessian.

A small gradient does not show that a minimum is near. Where a level has a single outcome, the
logistic loss flattens for ever along one direction, which the optimiser's steps hardly explore.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from arrayfit.backends import Array
from arrayfit.backends.jax import JAX
from arrayfit.estimators.descent import losses
from arrayfit.estimators.descent.objective import Objective
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.problem import Block
from arrayfit.linalg.refinement import against_design

_MOST_STEPS = 100
_VALLEY_SHARE = 0.1


class Curvature(NamedTuple):
    """For each target, in the objective's units."""

    weakest: Array
    typical: Array
    scale: Array  # how far predictions move before the slopes change by their own size, at most 1


class _Products(NamedTuple):
    """Of a direction v, with each row's slope s and second derivative h."""

    hessian: Array  # Xᵀ (h + valley s²) X v, and the penalty's part
    gram: Array  # Xᵀ X v
    bend: Array  # the mean of |h| (X v)²
    slope_squares: Array  # the mean of s²


class _Search(NamedTuple):
    """The state of conjugate gradients."""

    steps: Array
    going: Array
    weakest: Array
    residual: Array
    direction: Array


def measure(objective: Objective, standard: Array) -> Curvature:
    """At the standard coefficients. The objective's variables must be the whitened ones, if any.

    Conjugate gradients on `H v = b`, for a random b, cannot finish without searching along H's
    weakest direction, so the least `vᵀ H v / ‖X v‖²` among their directions estimates it.

    A flat valley, where rows balance each other, is a minimum too. A plateau or an asymptote,
    where no row has a slope, is not. Adding some of each row's squared slope to h tells them apart.
    """
    assert objective.loss is not None
    separable = objective.loss.separable
    zeros = objective.variables.zeros()

    def pooled(values: Array) -> Array:
        return values if separable else jnp.broadcast_to(jnp.sum(values), values.shape)

    def dot(first: Array, second: Array) -> Array:
        return pooled(jnp.sum(first * second, axis=0))

    probe = jax.random.normal(jax.random.key(0), zeros.shape, zeros.dtype)
    if not separable:  # a softmax ignores what is added to all of a row's predictions
        probe -= jnp.mean(probe, axis=1, keepdims=True)
    first = _products(objective, standard, probe, zeros[0])
    typical = pooled(first.bend) / nonzero(jnp, dot(probe, first.gram))
    slope_squares = nonzero(jnp, pooled(first.slope_squares))
    scale = jnp.where(pooled(first.slope_squares) > 0, jnp.sqrt(slope_squares) / typical, 0.0)
    valley = _VALLEY_SHARE * typical / slope_squares
    enough = 1e-6 * dot(first.gram, first.gram)

    def step(state: _Search) -> _Search:
        count, going, weakest, residual, direction = state
        products = _products(objective, standard, direction, valley)
        bend = dot(direction, products.hessian)
        squares = dot(residual, residual)
        quotient = bend / dot(direction, products.gram)
        weakest = jnp.where(going, jnp.minimum(weakest, quotient), weakest)
        residual = residual - squares / bend * products.hessian
        left = dot(residual, residual)
        going &= (left > enough / len(zeros)) & (weakest > objective.problem.precision.eps)
        direction = jnp.where(going, residual + left / squares * direction, 0.0)
        return _Search(count + 1, going, weakest, residual, direction)

    start = _Search(0, jnp.ones(typical.shape, bool), zeros[0] + jnp.inf, first.gram, first.gram)
    weakest = lax.while_loop(
        lambda s: jnp.any(s.going) & (s.steps < _MOST_STEPS), step, start
    ).weakest
    return Curvature(jnp.where(weakest > 0, weakest, 0.0), typical, jnp.fmin(scale, 1))


def _products(objective: Objective, standard: Array, direction: Array, valley: Array) -> _Products:
    variables, problem, loss = objective.variables, objective.problem, objective.loss
    assert loss is not None
    moved, pullback = jax.vjp(variables.standard, direction)
    line = variables.line(standard)
    spread = variables.users_spread.y
    coef = moved[1:] / variables.spread.x.T
    level = moved[:1] - variables.mean.x @ coef
    unit = spread / objective.loss_unit

    def sum_block(block: Block, Y: Array, weights: Array | None) -> tuple[Array, ...]:
        block, weights, predictions = objective.predictions(problem, line, block, weights)
        change = level + JAX.linalg.matmul(block.X, coef)
        # In reverse mode, which a loss with its own derivative rule also has. h is symmetric.
        slope, times_h = jax.vjp(lambda at: losses.slopes(loss, at, problem.narrow(Y)), predictions)
        slope = slope * unit
        bent = times_h(change * spread)[0] * unit
        by_hessian, by_gram, bend, squares = (
            jnp.where(weights > 0, part * weights, 0.0)
            for part in (bent + valley * slope**2 * change, change, abs(bent * change), slope**2)
        )
        sums = (jnp.sum(part, axis=0) for part in (bend, squares))
        return against_design(JAX, block, by_hessian), against_design(JAX, block, by_gram), *sums

    sums = replace(problem, weights=None).reduce(sum_block, beside=problem.arrays[1:])
    by_hessian, by_gram, bend, squares = jax.tree.map(
        lambda part: problem.narrow(part) / objective.weight, sums
    )
    hessian = variables.standard_products(*by_hessian)
    gram = variables.standard_products(*by_gram)
    if problem.penalty is not None:
        hessian = hessian.at[1:].add(objective.penalty_curvature() * moved[1:])
    return _Products(pullback(hessian)[0], pullback(gram)[0], bend[0], squares[0])
