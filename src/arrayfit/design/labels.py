"""From labels, of groups, clusters or folds, to integer codes."""

from typing import Any

import numpy as np

from arrayfit.backends import as_array, backend_of
from arrayfit.design.tables import Column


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
