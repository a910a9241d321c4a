"""Quick refusals, in place of running out of memory."""

import math
from typing import Any

from arrayfit.backends import Array, out_of_core

# A closed form holds several square matrices of this size, each of 3.2 GB in float64.
MOST_COLUMNS = 20_000
_MOST_LOADED_ENTRIES = 2**24


def require_few_enough_columns(columns: int, rows: int | None = None) -> None:
    """Wide data in memory is solved through its rows, so the smaller number counts."""
    if min(columns, rows or columns) > MOST_COLUMNS:
        raise ValueError(
            f"X has {columns:,} columns, and a closed form takes at most {MOST_COLUMNS:,}, since "
            "its memory grows with their square. Use af.fit with solver='gradient'."
        )


def is_too_wide_to_load(X: Array) -> bool:
    return X.ndim > 1 and X.shape[-2] <= X.shape[-1] and math.prod(X.shape) > _MOST_LOADED_ENTRIES


def require_in_memory(job: str, **arrays: Any) -> None:
    """Refuse the inputs that `job` would otherwise load whole."""
    for name, array in arrays.items():
        if (found := out_of_core(array)) is not None:
            kind, load = found
            raise ValueError(
                f"{name} is {kind}, and {job} would load it whole. {how_to_load(name, load)}"
            )


def how_to_load(name: str, load: str) -> str:
    return (
        f"If it fits in memory, pass {load.format(name)}. af.fit with solver='auto' reads it a "
        "block at a time."
    )
