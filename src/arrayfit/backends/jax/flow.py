"""JAX's branches and loops, which stay lazy under `vmap`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from arrayfit.backends.flow import Flow
from arrayfit.backends.trees import Array, Tree


class JaxFlow(Flow):
    def when(self, flag: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        return lax.cond(
            _any_member(flag), lambda: self.select(flag, compute(), otherwise), lambda: otherwise
        )

    def loop(
        self, active: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        def unfinished(state: Tree) -> Array:
            return _any_member(active(state))

        def run(state: Tree) -> Tree:
            return lax.while_loop(unfinished, lambda s: self.select(active(s), step(s), s), state)

        # XLA moves invariant work out of a loop, where it would be done even for no trips.
        return lax.cond(unfinished(state), run, lambda state: state, state)

    def eagerly(self) -> AbstractContextManager[Any]:
        return jax.ensure_compile_time_eval()


@custom_vmap
def _any_member(flags: Array) -> Array:
    """Whether any flag is set, across vmapped axes too.

    A branch on a vmapped flag would run both sides. On this one, it stays a branch.
    """
    return jnp.any(flags)


@_any_member.def_vmap
def _(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return _any_member(flags), False
