"""The largest bases and formulas, past which a refusal is quick. docs/design.md lists them."""

import numpy as np

MOST_DEGREE = 500
MOST_KNOTS = 1_000
MOST_HARMONICS = 5_000
MOST_BASIS_COLUMNS = 100_000
MOST_DUMMIES = 20_000

MOST_CHARACTERS = 200_000
MOST_BRACKETS = 50  # one inside the other
MOST_OPERATIONS = 200  # one upon the other, inside a term's call
MOST_TERMS = 20_000
MOST_CROSSED = 8  # categorical factors in one term, whose coding takes 2^k steps
MOST_FORMULA_COLUMNS = 20_000


def require_at_most(count: int, limit: int, what: str, cure: str) -> None:
    if count > limit:
        raise ValueError(f"{what} is {count:,}, and the limit is {limit:,}. {cure}")


def require_room(rows: int, columns: int, entry_bytes: int) -> None:
    """Before a table is widened. Asking for memory that is never written to costs nothing."""
    try:
        np.empty(rows * columns * entry_bytes, np.uint8)
    except MemoryError:
        raise ValueError(
            f"{columns:,} columns of {rows:,} rows need {rows * columns * entry_bytes / 1e9:,.1f} "
            "GB, which is past the limit of the memory. Leave out a factor with many levels, or "
            "fit each of its levels apart, with groups."
        ) from None
