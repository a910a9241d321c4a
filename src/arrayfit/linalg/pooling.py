"""Pooling the weights and means of separate sets of rows, and merging many sets in a tree."""

from collections.abc import Callable
from functools import reduce
from typing import Generic, NamedTuple, TypeVar

from arrayfit.backends import Array, Backend

Part = TypeVar("Part")


class Centre(NamedTuple):
    """The weighted means of some columns are `shift + remainder`, which one float would round."""

    root_weight: Array  # (..., 1, 1 or columns) the root of the sum of the weights
    shift: Array  # (..., 1, columns)
    remainder: Array


class Pooled(NamedTuple):
    """A mean square about the new centre is `Σ (root share · old root mean square)² + gap²`."""

    centre: Centre
    root_shares: tuple[Array, Array]
    gap: Array


def pool(backend: Backend, first: Centre, second: Centre) -> Pooled:
    xp = backend.xp
    root_weight = xp.hypot(first.root_weight, second.root_weight)
    a, b = first.root_weight / root_weight, second.root_weight / root_weight
    difference = (second.shift - first.shift) + (second.remainder - first.remainder)
    # The heavier side lies within a standard deviation of the new mean.
    shift, remainder = backend.flow.select(
        a >= b,
        (first.shift, first.remainder + b * b * difference),
        (second.shift, second.remainder - a * a * difference),
    )
    return Pooled(Centre(root_weight, shift, remainder), (a, b), a * b * difference)


class MergeTree(NamedTuple, Generic[Part]):
    """Parts that are merged like a binary counter's digits, so rounding grows with a logarithm."""

    parts: tuple[tuple[int, Part], ...] = ()  # each with its depth, falling

    def added(self, part: Part, merge: Callable[[Part, Part], Part]) -> "MergeTree[Part]":
        parts, depth = self.parts, 0
        while parts and parts[-1][0] <= depth:
            *parts, (_, last) = parts  # type: ignore[assignment]
            part, depth = merge(last, part), depth + 1
        return MergeTree((*parts, (depth, part)))

    def total(self, merge: Callable[[Part, Part], Part]) -> Part:
        return reduce(lambda later, part: merge(part, later), (p for _, p in self.parts[::-1]))
