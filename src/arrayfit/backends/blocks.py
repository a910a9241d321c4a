"""Cutting rows into blocks, and merging what is found in each."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from arrayfit.backends.trees import Array, Tree

_LONGEST_CHAIN = 16


def take_block(arrays: tuple[Array, ...], start: int, size: int) -> list[Array]:
    stop = min(start + size, arrays[0].shape[-2])
    return [None if array is None else array[..., start:stop, :] for array in arrays]


def merge_in_tree(
    part: Callable[[Any], Tree], merge: Callable[[Tree, Tree], Tree], items: Sequence[Any]
) -> Tree:
    """Merge `part(item)` over the items, so that rounding grows with the log of their number."""
    if len(items) <= _LONGEST_CHAIN:
        return reduce(merge, map(part, items))
    half = len(items) // 2
    return merge(merge_in_tree(part, merge, items[:half]), merge_in_tree(part, merge, items[half:]))
