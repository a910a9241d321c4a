"""Nested tuples of arrays: the only containers that cross a loop, a merge or a library."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

Array = Any
DType = Any
Tree = TypeVar("Tree")


def tree_map(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """Apply `function` to matching leaves, keeping named tuples and `None` as they are."""
    if not isinstance(tree, tuple):
        return tree if tree is None else function(tree, *others)
    if others:
        mapped = [tree_map(function, *branches) for branches in zip(tree, *others, strict=True)]
    else:
        mapped = [None if branch is None else tree_map(function, branch) for branch in tree]
    return tuple.__new__(type(tree), mapped)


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
    leaves = []
    for branch in tree if isinstance(tree, tuple) else (tree,):
        if isinstance(branch, tuple):
            leaves += tree_leaves(branch)
        elif branch is not None:
            leaves.append(branch)
    return leaves
