"""Nested tuples of arrays: the only containers that cross a loop, a merge or a library."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

Array = Any
DType = Any
Tree = TypeVar("Tree")


def tree_map(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """Apply `function` to matching leaves, keeping named tuples and `None` as they are."""
    if tree is None:
        return tree
    if not isinstance(tree, tuple):
        return function(tree, *others)
    mapped = [tree_map(function, *branches) for branches in zip(tree, *others, strict=True)]
    return getattr(tree, "_make", tuple)(mapped)  # type: ignore[return-value]


def tree_with_leaves(outline: Tree, leaves: Iterable[Array]) -> Tree:
    """A tree of the outline's structure."""
    remaining = iter(leaves)
    return tree_map(lambda _: next(remaining), outline)


def with_positions(
    function: Callable[..., Tree], point: Sequence[Array], positions: Iterable[int]
) -> Callable[..., Tree]:
    """The function of the arguments at `positions` alone, with the others held at `point`."""

    def moving(*values: Array) -> Tree:
        replaced = dict(zip(positions, values, strict=True))
        return function(*(replaced.get(i, held) for i, held in enumerate(point)))

    return moving


def tree_leaves(tree: Any) -> list[Array]:
    """The arrays of a tree, in order."""
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in tree_leaves(branch)]
    return [] if tree is None else [tree]
