"""A start for a loss that is not convex, whose other minima can trap a descent from a constant."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from arrayfit.backends import Array
from arrayfit.backends.jax import JAX
from arrayfit.estimators.descent.variables import Variables
from arrayfit.linalg.problem import Block
from arrayfit.linalg.refinement import against_design, residuals

_MOST_STEPS = 200


class _State(NamedTuple):
    steps: Array
    moving: Array
    point: Array
    size: Array


def huber_fit(variables: Variables, weight: Array, wanted: Array) -> tuple[Array, Array]:
    """Whitened variables near Huber's fit, and its residuals' typical size, in y's spread.

    Each step fits the residuals, clipped at twice their typical size, by least squares: for
    whitened columns that is one product. Unless `wanted`, no step is taken.
    """
    problem = variables.problem

    def step(state: _State) -> _State:
        count, _, point, size = state
        standard, pullback = jax.vjp(variables.standard, point)
        residuals_of = residuals(problem, variables.line(standard))

        def sum_block(block: Block) -> tuple[Array, ...]:
            limit = 2 * size * block.constant  # a block's rows carry the roots of their weights
            clipped = jnp.clip(residuals_of(block) / variables.spread.y, -limit, limit)
            sizes = jnp.sum(jnp.abs(clipped) * block.constant, axis=0)
            return sizes, *against_design(JAX, block, clipped)

        sizes, *sums = (problem.narrow(part) / weight for part in problem.reduce(sum_block))
        (move,) = pullback(variables.standard_products(*sums))
        change = jnp.linalg.norm(move, axis=0) + jnp.abs(sizes - size)
        return _State(count + 1, jnp.any(change > size / 100), point + move, sizes)

    start = _State(0, wanted, variables.zeros(), jnp.ones_like(variables.spread.y))
    end = lax.while_loop(lambda state: state.moving & (state.steps < _MOST_STEPS), step, start)
    return end.point, end.size
