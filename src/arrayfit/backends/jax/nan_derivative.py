"""Values whose derivative is not known, and is NaN in JAX rather than zero."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from arrayfit.backends.trees import Array


@jax.custom_jvp
def _unknown(values: list[Array], sources: list[Array]) -> list[Array]:
    return values


@_unknown.defjvp
def _rule(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    values, sources = primals
    moved = sum(jnp.sum(_nan_unless_zero(tangent)) for tangent in tangents[1])
    # This factor makes the higher derivatives NaN too.
    (one,) = _unknown([jnp.ones((), jnp.float32)], sources)
    return _unknown(values, sources), [
        _nan_unless_zero(jnp.zeros_like(value) + (moved * one).astype(value.dtype))
        for value in values
    ]


@jax.jit
def _nan_unless_zero(tangent: Array) -> Array:
    """A product with NaN would also spoil the gradient of results that do not use the value.

    Posing as a linear solve lets JAX transpose this map, which is its own transpose.
    """

    def solve(_: Any, rhs: Array) -> Array:
        return jnp.where(rhs == 0, rhs, jnp.nan)

    return lax.custom_linear_solve(lambda x: x, tangent, solve, symmetric=True)


#: The values, with a NaN derivative in the sources. Both are lists of float arrays.
with_nan_derivative = jax.jit(_unknown)
