"""From labels to codes: for groups, clusters, folds, and the levels of tables, formulas and files.

The levels are the distinct labels, and a row's code is the position of its label among them.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from arrayfit.backends import as_array, backend_of
from arrayfit.design.column import Column

MISSING = -1  # the code of a row without a label
UNSEEN = -2  # and of one whose label is not among the known levels


def sorted_codes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels in order, and each row's code. No label may be missing."""
    is_integer = labels.dtype.kind in "iu" and len(labels) > 0
    if is_integer and int(labels.max()) - int(lowest := labels.min()) < len(labels):
        offsets = np.subtract(labels, lowest, dtype=np.intp, casting="unsafe")
        seen = np.zeros(len(labels), bool)  # marking is many times faster than sorting
        seen[offsets] = True
        present = np.flatnonzero(seen)
        has_gaps = present[-1] >= len(present)
        codes = (np.cumsum(seen) - 1)[offsets] if has_gaps else offsets
        return present.astype(labels.dtype) + lowest, codes
    if labels.dtype.kind == "O":  # hashing spares most of the slow comparisons
        levels = sorted(set(labels))
        return np.fromiter(levels, object, len(levels)), recoding(labels, levels)[:-1]
    return np.unique(labels, return_inverse=True)


def recoding(levels: Iterable[Any], known: Sequence[Any]) -> np.ndarray:
    """The table for which `table[codes]` turns codes of `levels` into codes of `known`.

    Its last entry keeps a missing label missing.
    """
    position = {level: i for i, level in enumerate(known)}
    return np.array([*(position.get(level, UNSEEN) for level in levels), MISSING], np.intp)


def codes_among(column: Column, known: Sequence[Any]) -> np.ndarray:
    """Each row's position among the known levels, or MISSING, or UNSEEN."""
    if column.has_levels:
        return recoding(column.levels, known)[column.values]
    present = ~column.missing
    levels, own_codes = sorted_codes(column.values[present])
    codes = np.full(len(present), MISSING)
    codes[present] = recoding(levels.tolist(), known)[own_codes]
    return codes


def label_at(column: Column, row: int) -> Any:
    """As the user wrote it, for a message."""
    return column.levels[column.values[row]] if column.has_levels else column.values[row].item()


def encode(given: Any, rows: int, name: str = "groups") -> tuple[np.ndarray, np.ndarray]:
    """As `sorted_codes`, of an argument that must hold a label for each row."""
    is_coded = isinstance(given, Column)
    labels = _on_host(np.where(given.missing, np.nan, given.values) if is_coded else given, name)
    if labels.shape != (rows,):
        raise ValueError(f"{name} has shape {labels.shape}. Pass a label for each of {rows} rows.")
    _require_present(labels, name)
    try:
        if not is_coded:
            return sorted_codes(labels)
        used, codes = sorted_codes(given.values)
        levels, ranks = sorted_codes(np.fromiter(given.levels, object, len(given.levels))[used])
        return levels, ranks[codes]
    except TypeError as error:
        raise TypeError(f"{name} mixes labels that cannot be sorted. Use one type.") from error


def _on_host(given: Any, name: str) -> np.ndarray:
    array = as_array(given, name)
    backend = backend_of(array)
    if not backend.is_concrete(array):
        raise TypeError(
            f"{name} sets the shape of the result, so it cannot be traced. Close over it, "
            "as a NumPy array."
        )
    return backend.to_host(array)


def _require_present(labels: np.ndarray, name: str) -> None:
    if labels.dtype.kind not in "fmMO":
        return
    try:
        missing = (labels != labels) | (labels.dtype.kind == "O" and labels == None)  # noqa: E711
    except TypeError as error:  # pandas' NA is not even unequal to itself
        raise ValueError(f"{name} has a missing label. Fill it, or drop its row.") from error
    if missing.any():
        raise ValueError(
            f"{name} has no label at row {missing.argmax()}. Fill it, or drop the row."
        )
