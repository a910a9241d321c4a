"""JAX's blocks: a compiled loop over the rows that each device holds."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from arrayfit.backends.blocks import Blocks, take_block
from arrayfit.backends.jax.batching import in_parts
from arrayfit.backends.jax.sharding import merge_devices, mesh_of, over_shards, row_shards
from arrayfit.backends.trees import Array, Tree, tree_map


class JaxBlocks(Blocks):
    elementwise_entries = 2**62  # XLA fuses such work, and sums in a tree

    @property
    def block_entries(self) -> int:  # type: ignore[override]
        return 2**20 if jax.default_backend() == "cpu" else Blocks.block_entries

    def reduce_rows(
        self,
        function: Callable[..., Tree],
        merge: Callable[[Tree, Tree], Tree],
        arrays: tuple[Array, ...],
        size: int,
    ) -> Tree:
        if axes := row_shards(arrays[0]):

            def on_device(*own: Array) -> Tree:
                return merge_devices(merge, _reduce_blocks(function, merge, own, size), axes)

            return over_shards(on_device, arrays, joined=False)
        return _reduce_blocks(function, merge, arrays, size)

    def map_rows(
        self, function: Callable[..., Array], arrays: tuple[Array, ...], size: int
    ) -> Array:
        return function(*arrays)

    def map_members(self, function: Callable[[Any], Tree], arrays: Any, cost: int = 1) -> Tree:
        if mesh_of(arrays) is not None:
            return function(arrays)
        return in_parts(function, self.block_entries // (4 * cost))(arrays)

    def every_nth_row(self, array: Array, stride: int) -> Array:
        def every_nth(rows: Array) -> Array:
            return rows[..., ::stride, :]

        if row_shards(array):
            return over_shards(every_nth, (array,), joined=True)
        return every_nth(array)


def _reduce_blocks(
    function: Callable[..., Tree],
    merge: Callable[[Tree, Tree], Tree],
    arrays: tuple[Array, ...],
    size: int,
) -> Tree:
    """`MergeTree` as a compiled loop, whose state must have one shape: slot i is for 2^i blocks.

    Unrolling the Python one would compile the function once for each block.
    """
    count = (arrays[0].shape[-2] - 1) // size
    last = function(*take_block(arrays, count * size, size))
    if count == 0:
        return last

    def merge_slot(slots: Tree, level: Array, part: Tree) -> Tree:
        return merge(tree_map(lambda slot: slot[level], slots), part)

    def absorb(index: Array, slots: Tree) -> Tree:
        start = index.astype(jax.dtypes.canonicalize_dtype(np.uint64)) * size  # past 2³¹ too
        block = tree_map(lambda a: lax.dynamic_slice_in_dim(a, start, size, -2), arrays)
        level, part = lax.while_loop(
            lambda carry: (index >> carry[0]) & 1 == 1,
            lambda carry: (carry[0] + 1, merge_slot(slots, *carry)),
            (0, function(*block)),
        )
        return tree_map(lambda slot, leaf: slot.at[level].set(leaf), slots, part)

    depth = count.bit_length()
    slots = tree_map(lambda leaf: jnp.zeros((depth, *leaf.shape), leaf.dtype), last)
    slots = lax.fori_loop(jnp.int32(0), jnp.int32(count), absorb, slots)
    filled = np.array([level for level in range(depth) if count >> level & 1], np.int32)
    return lax.scan(lambda part, level: (merge_slot(slots, level, part), None), last, filled)[0]
