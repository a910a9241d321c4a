"""Functions that behave differently under `jax.vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap

from arrayfit.backends.trees import Array, with_positions


def over_batch_axes(function: Callable[..., Any], matrices: Array) -> Callable[..., Any]:
    """A function of one member, mapped over as many batch axes as `matrices` has."""
    for _ in range(matrices.ndim - 2):
        function = jax.vmap(function)
    return function


def lapack(function: Callable[..., Any], *matrices: Array) -> Any:
    """`function(*matrices)`, on a CPU for one member at a time.

    There a batched call waits for JAX's thread pool while holding one of its threads, so as many
    concurrent calls as there are cores deadlock.
    """
    each = sequential_vmap(lambda *member: function(*member))  # it would trace keyword defaults
    one_at_a_time = over_batch_axes(each, matrices[0])
    if jax.default_backend() == "cpu":
        return one_at_a_time(*matrices)
    # The arrays may be on the CPU all the same. JAX compiles only their platform's branch.
    return lax.platform_dependent(*matrices, cpu=one_at_a_time, default=function)


def in_parts(function: Callable[[Any], Any], entries: int) -> Callable[[Any], Any]:
    """A function of a batch, run on block-sized parts of it, whether vmap made the batch or not."""

    @custom_vmap
    def run(arrays: Any) -> Any:
        leaves = jax.tree.leaves(arrays)
        members = len(leaves[0])
        size = max(1, entries * members // sum(leaf.size for leaf in leaves))
        if leaves[0].ndim == 2 or size >= members:
            return function(arrays)
        count = -(-members // size)
        size = -(-members // count)

        def solve_part(start: Array) -> Any:  # the slice moves back to fit, so the last overlaps
            return function(
                jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), arrays)
            )

        def join(parts: Array) -> Array:
            whole = parts[:-1].reshape(-1, *parts.shape[2:])
            return jnp.concat([whole, parts[-1, count * size - members :]])

        return jax.tree.map(join, lax.map(solve_part, jnp.arange(count) * size))

    @run.def_vmap
    def _(size: int, batched: Any, arrays: Any) -> Any:
        leaves, structure = jax.tree.flatten(arrays)
        own = [i for i, flag in enumerate(jax.tree.leaves(batched)) if flag]
        if len(own) == len(leaves):
            result = run(arrays)
        else:
            member = with_positions(lambda *a: function(structure.unflatten(a)), leaves, own)
            # Members that differ in their rows each need blocks of the X that they share.
            differ_in_rows = any(leaves[i].shape[-2] > 1 for i in own)
            shared = leaves[0].size // (size if 0 in own else 1)
            at_once = max(4, 16 * entries // shared) if differ_in_rows else size
            result = lax.map(
                lambda a: member(*a), [leaves[i] for i in own], batch_size=min(at_once, size)
            )
        return result, jax.tree.map(lambda _: True, result)

    return run
