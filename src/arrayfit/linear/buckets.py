"""Laying out groups of unequal size as a few rectangular batches, on the host."""

from typing import NamedTuple

import numpy as np

# A bucket's groups differ in size by less than this factor, which bounds the padding.
_SIZE_RATIO = 1.3


class Bucket(NamedTuple):
    groups: np.ndarray  # (g,)
    rows: np.ndarray  # (g, n) each group's rows, then its last row again
    real: np.ndarray | None  # (g, n) false for the repeats, or None if there are none


def into_buckets(codes: np.ndarray, count: int) -> list[Bucket]:
    """Every group with rows is in one bucket, its rows in their given order."""
    sizes = np.bincount(codes, minlength=count)
    starts = np.cumsum(sizes) - sizes
    shuffled = (codes[1:] < codes[:-1]).any()
    order = _stable_order(codes) if shuffled else np.arange(len(codes))
    size_class = np.log(np.maximum(sizes, 1)) // np.log(_SIZE_RATIO)

    buckets = []
    for level in np.unique(size_class[sizes > 0]):
        groups = np.flatnonzero((size_class == level) & (sizes > 0))
        own_sizes, steps = sizes[groups, None], np.arange(sizes[groups].max())
        real = None if own_sizes.min() == len(steps) else steps < own_sizes
        if real is None and len(groups) == count:  # balanced groups are a rectangle already
            return [Bucket(groups, order.reshape(count, -1), None)]
        positions = starts[groups, None] + np.minimum(steps, own_sizes - 1)
        buckets.append(Bucket(groups, order[positions], real))
    return buckets


def _stable_order(codes: np.ndarray) -> np.ndarray:
    """As a stable argsort. Sorting codes with the row in their low bits is far faster."""
    bits = np.uint64(len(codes).bit_length())
    if bits > 31:
        return np.argsort(codes, kind="stable")
    keys = codes.view(np.uint64) << bits
    keys |= np.arange(len(codes), dtype=np.uint32)
    keys.sort()
    keys &= (np.uint64(1) << bits) - np.uint64(1)
    return keys.view(np.int64)
