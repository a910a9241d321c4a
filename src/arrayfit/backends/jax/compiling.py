"""Compiling without keeping every program for ever."""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax

from arrayfit.backends.jax.sharding import on_mesh


def jit_recent(function: Callable[..., Any], most: int) -> Callable[..., Any]:
    """As `jax.jit` with two static arguments, but only the `most` latest programs are kept.

    A CPU program takes hundreds of memory mappings. JAX keeps thousands of programs, and crashes
    when Linux refuses the 65,531st mapping: after about a hundred shapes of X.
    """

    @lru_cache(most)
    def compiled(first: Hashable, second: Hashable, shapes: Hashable) -> Callable[..., Any]:
        # Unused arguments may be all that names the devices. But JAX 0.12 never frees a program
        # that keeps them.
        has_choice = jax.device_count() > 1 or jax.default_backend() != "cpu"

        # The static arguments are passed each time: an equal one of an earlier call may hold a
        # function that has changed since, and new dtypes would trace it again.
        def run(first: Hashable, second: Hashable, *arrays: Any) -> Any:
            return on_mesh(partial(function, first, second), *arrays)

        return jax.jit(run, static_argnums=(0, 1), keep_unused=has_choice)

    def call(first: Hashable, second: Hashable, *arrays: Any) -> Any:
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(arrays))
        return compiled(first, second, shapes)(first, second, *arrays)

    return call
