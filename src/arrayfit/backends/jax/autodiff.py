"""Derivative rules in JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero as Zero
from jax.flatten_util import ravel_pytree

from arrayfit.backends.jax.model import trace
from arrayfit.backends.jax.nan_derivative import with_nan_derivative
from arrayfit.backends.model import Autodiff
from arrayfit.backends.transformations import Derivatives
from arrayfit.backends.trees import Array, Tree, tree_leaves, tree_with_leaves, with_positions


class JaxDerivatives(Derivatives):
    def call_with_rule(
        self,
        plain: Callable[[Any], Tree],
        anchored: Callable[[Any], Any],
        attach: Callable[[Any, Any], Tree],
        arrays: Any,
    ) -> Tree:
        leaves = tree_leaves(arrays)
        traced = [i for i, leaf in enumerate(leaves) if not self.library.is_concrete(leaf)]
        if not traced:
            return plain(arrays)

        def gather(*leaves: Array) -> list[Array]:
            return list(leaves)

        def rule(primals: Any, tangents: Any) -> Any:
            point = with_positions(gather, leaves, traced)(*primals)
            anchor = anchored(tree_with_leaves(arrays, point))
            moving = {
                i: t for i, t in zip(traced, tangents, strict=True) if not isinstance(t, Zero)
            }
            live = with_positions(
                lambda *a: attach(tree_with_leaves(arrays, a), anchor), point, moving
            )
            return jax.jvp(live, [point[i] for i in moving], list(moving.values()))

        function = jax.custom_jvp(
            with_positions(lambda *a: plain(tree_with_leaves(arrays, a)), leaves, traced)
        )
        function.defjvp(rule, symbolic_zeros=True)
        return function(*(leaves[i] for i in traced))

    def implicit(self, step: Callable[[Tree, Any], Tree], solution: Tree, data: Any) -> Tree:
        # As one vector, since JAX cannot transpose a linear solve that is constant in some leaves.
        flat, unravel = ravel_pytree(solution)

        def identity(_: Any, value: Array) -> Array:
            return value

        # The linear system is the identity in value, and JAX differentiates its coefficients.
        root = lax.custom_root(
            lambda state: state - ravel_pytree(step(unravel(state), data))[0],
            flat,
            identity,
            lambda product, rhs: lax.custom_linear_solve(product, rhs, identity, identity),
        )
        return unravel(root)

    def model(self, function: Callable[..., Array], x: Array, params: Array) -> Autodiff | None:
        return trace(function, x.shape, len(params), params.dtype)

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return jax.grad(function)

    def detach(self, array: Array) -> Array:
        return array if self.library.is_concrete(array) else lax.stop_gradient(array)

    def is_differentiated(self, array: Array) -> bool:
        return not self.library.is_concrete(array)

    def _with_nan_derivative(self, values: list[Array], sources: list[Array]) -> Sequence[Array]:
        return with_nan_derivative(values, sources)
