"""Arrays on a mesh of devices: each device reduces its own rows, and only the results travel."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from arrayfit.backends.trees import Array, Tree


def mesh_of(arrays: Any) -> Any:
    """The abstract mesh that spreads the arrays over several devices, or None."""
    leaves = (leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array))
    meshes = (
        *(jax.typeof(leaf).sharding.mesh for leaf in leaves),
        jax.sharding.get_abstract_mesh(),
    )
    return next((mesh for mesh in meshes if mesh.size > 1 and not mesh.manual_axes), None)


def on_mesh(function: Callable[..., Tree], *arrays: Any) -> Tree:
    """`function(*arrays)`, with the compiler free to place everything but the results.

    Those with the first array's rows are sharded as it is, and the others are on every device.
    """
    mesh = mesh_of(arrays)
    if mesh is None:
        return function(*arrays)
    first = jax.tree.leaves(arrays)[0]
    rows = first.shape[: max(first.ndim - 1, 1)]
    structure: Any = None
    by_rows: list[bool] = []

    def sorted_results(*arrays: Any) -> tuple[list[Array], list[Array]]:
        nonlocal structure, by_rows
        leaves, structure = jax.tree.flatten(function(*arrays))
        by_rows = [jnp.shape(leaf)[: len(rows)] == rows for leaf in leaves]
        small = [leaf for leaf, own in zip(leaves, by_rows, strict=True) if not own]
        everywhere = NamedSharding(jax.sharding.get_abstract_mesh(), PartitionSpec())
        small = lax.with_sharding_constraint(small, everywhere)
        return small, [leaf for leaf, own in zip(leaves, by_rows, strict=True) if own]

    run = sorted_results
    if mesh.explicit_axes:
        spec = PartitionSpec(*jax.typeof(first).sharding.spec[: len(rows)])
        run = jax.sharding.auto_axes(run, out_sharding=(PartitionSpec(), spec))
    is_set = jax.sharding.get_abstract_mesh() == mesh
    with nullcontext() if is_set else jax.sharding.use_abstract_mesh(mesh):
        results = [iter(leaves) for leaves in run(*arrays)]
    return structure.unflatten([next(results[own]) for own in by_rows])


def row_shards(array: Array) -> dict[str, int]:
    """The mesh's axes, with their sizes, among which the array's rows divide evenly."""
    mesh = mesh_of(array)
    axes: dict[str, int] = {}
    for name, size in {} if mesh is None else mesh.shape.items():
        if size > 1 and array.shape[-2] % (size * math.prod(axes.values())) == 0:
            axes[name] = size
    return axes


def over_shards(function: Callable[..., Tree], arrays: tuple[Array, ...], joined: bool) -> Tree:
    """`function` of each device's rows: `joined` along the rows, or the same on all devices."""
    batch = (None,) * (arrays[0].ndim - 2)
    spec = PartitionSpec(*batch, tuple(row_shards(arrays[0])))
    return jax.shard_map(
        function,
        mesh=mesh_of(arrays),
        in_specs=spec,
        out_specs=spec if joined else PartitionSpec(),
        check_vma=False,
    )(*arrays)


def merge_devices(merge: Callable[[Tree, Tree], Tree], part: Tree, axes: dict[str, int]) -> Tree:
    """The merge of every device's part, in a tree that ends on the first and is then shared."""
    names, count = tuple(axes), math.prod(axes.values())
    index = lax.axis_index(names)

    def merged_from(distance: int, part: Tree) -> Tree:
        other = lax.ppermute(part, names, [((i + distance) % count, i) for i in range(count)])
        exists = index + distance < count
        return jax.tree.map(lambda new, old: jnp.where(exists, new, old), merge(part, other), part)

    for level in range((count - 1).bit_length()):
        part = merged_from(2**level, part)
    return jax.tree.map(
        lambda a: lax.psum(jnp.where(index == 0, a, 0), names).astype(a.dtype), part
    )
