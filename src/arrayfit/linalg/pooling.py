"""Pooling the weights and means of separate sets of rows."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend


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
