"""The check that pandas arguments describe the same rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def require_same_order(**arguments: Any) -> None:
    """Refuse pandas arguments whose row labels disagree, since rows are matched by position.

    A default index, 0 to n - 1, makes no claim and goes with any labels but its own, shuffled.
    Unequal lengths are left to the check of shapes.
    """
    indexes: list[tuple[str, Any]] = [
        (name, index)
        for name, given in arguments.items()
        for value in (given.values() if isinstance(given, Mapping) else [given])
        if hasattr(index := getattr(value, "index", None), "equals")
    ]
    if len(indexes) < 2:
        return
    first, own = next((each for each in indexes if not _is_default(each[1])), indexes[0])
    for second, other in indexes:
        if len(own) != len(other) or own.equals(other):
            continue
        cure = "Align them with .loc, or pass .to_numpy() to match rows by position."
        if _is_shuffle(own, other):
            raise ValueError(f"{first} and {second} have their row labels in another order. {cure}")
        if not _is_default(other):
            pairs = enumerate(zip(own, other, strict=True))
            row = next((i for i, (a, b) in pairs if repr(a) != repr(b)), 0)
            raise ValueError(
                f"{first} and {second} have different row labels: {own[row]} and {other[row]} at "
                f"row {row}. {cure}"
            )


def _is_default(index: Any) -> bool:
    is_range = type(index).__name__ == "RangeIndex"
    return is_range and (index.start, index.step, index.name) == (0, 1, None)


def _is_shuffle(index: Any, other: Any) -> bool:
    """Whether `index` holds the labels of `other`, reordered or drawn with replacement."""
    if index.nlevels != other.nlevels or not index.isin(other).all():
        return False
    if index.is_unique or not _is_default(other):
        return bool(other.isin(index).all())
    # Tables that were stacked repeat their labels too, but in rising runs.
    return bool((np.diff(index.to_numpy(float)) < 0).mean() > 0.25)
