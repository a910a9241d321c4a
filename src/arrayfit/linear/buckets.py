"""Laying out groups of unequal size as a few rectangular batches, on the host."""

from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import as_array, backend_of
from arrayfit.design.tables import Column

# A bucket's groups differ in size by less than this factor, which bounds the padding.
_SIZE_RATIO = 1.3


class Bucket(NamedTuple):
    groups: np.ndarray  # (g,)
    rows: np.ndarray  # (g, n) each group's rows, then its last row again
    real: np.ndarray | None  # (g, n) false for the repeats, or None if there are none


def encode(given: Any, rows: int, name: str = "groups") -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's position among them."""
    if not isinstance(given, Column):
        return _encode(_read_labels(given, rows, name), name)
    used, codes = _encode(
        _read_labels(np.where(given.missing, np.nan, given.values), rows, name).astype(np.intp),
        name,
    )
    labels = np.fromiter(given.levels, object, len(given.levels))[used]
    distinct, positions = _encode(labels, name)
    return distinct, positions[codes]


def _read_labels(given: Any, rows: int, name: str) -> np.ndarray:
    array = as_array(given, name)
    backend = backend_of(array)
    if not backend.is_concrete(array):
        raise TypeError(
            f"{name} sets the shape of the result, so it cannot be traced. Close over it, "
            "as a NumPy array."
        )
    labels = backend.to_host(array)
    if labels.shape != (rows,):
        raise ValueError(f"{name} has shape {labels.shape}. Pass a label for each of {rows} rows.")
    if labels.dtype.kind in "fmMO":
        try:
            missing = (labels != labels) | (labels.dtype.kind == "O" and np.equal(labels, None))  # type: ignore[call-overload]
        except TypeError as error:
            raise ValueError(f"{name} has a missing label. Fill it, or drop its row.") from error
        for row in np.flatnonzero(missing)[:1]:
            raise ValueError(f"{name} has no label at row {row}. Fill it, or drop the row.")
    return labels


def _encode(labels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype.kind in "iu" and int(labels.max()) - int(lowest := labels.min()) < len(labels):
        offsets = np.subtract(labels, lowest, dtype=np.intp, casting="unsafe")
        seen = np.zeros(len(labels), bool)  # marking is many times faster than sorting
        seen[offsets] = True
        present = np.flatnonzero(seen)
        has_gaps = present[-1] >= len(present)
        codes = (np.cumsum(seen) - 1)[offsets] if has_gaps else offsets
        return present.astype(labels.dtype) + lowest, codes
    try:
        if labels.dtype.kind == "O":  # hashing spares most of the slow comparisons
            position = {label: i for i, label in enumerate(sorted(set(labels)))}
            distinct = np.fromiter(position, object, len(position))
            return distinct, np.fromiter(map(position.get, labels), np.intp, len(labels))
        return np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"{name} mixes labels that cannot be sorted. Use one type.") from error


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
