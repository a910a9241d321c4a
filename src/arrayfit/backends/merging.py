"""Merging many parts in a tree, so that rounding grows with the logarithm of their number."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple


class MergeTree[Part](NamedTuple):
    """Parts that arrive one at a time, and are merged as a binary counter carries its digits."""

    parts: tuple[tuple[int, Part], ...] = ()  # each with its depth, falling

    def added(self, part: Part, merge: Callable[[Part, Part], Part]) -> "MergeTree[Part]":
        parts, depth = self.parts, 0
        while parts and parts[-1][0] <= depth:
            part = merge(parts[-1][1], part)
            parts = parts[:-1]
            depth += 1
        return MergeTree((*parts, (depth, part)))

    def total(self, merge: Callable[[Part, Part], Part]) -> Part:
        return reduce(lambda later, part: merge(part, later), (p for _, p in self.parts[::-1]))


def merge_in_tree[Part](
    part: Callable[[Any], Part],
    merge: Callable[[Part, Part], Part],
    items: Sequence[Any],
    chain: int = 16,
) -> Part:
    """Merge `part(item)` over the items, in their order.

    Each leaf of the tree is a `chain` of parts, merged in sequence, so that fewer are held at once.
    """
    tree: MergeTree[Part] = MergeTree()
    for start in range(0, len(items), chain):
        tree = tree.added(reduce(merge, map(part, items[start : start + chain])), merge)
    return tree.total(merge)
