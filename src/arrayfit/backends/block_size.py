"""The size of a block of rows."""

import math

from arrayfit.backends import Array, Backend

_FEWEST_BLOCK_ROWS = 8
_FEWEST_MEMBER_ROWS = 1024


def block_rows(backend: Backend, X: Array, more_columns: int = 0) -> int:
    """How many rows of X, with some more columns, make a block."""
    alone = max(_FEWEST_BLOCK_ROWS, backend.blocks.block_entries // (X.shape[-1] + more_columns))
    rows = max(alone // max(math.prod(X.shape[:-2]), 1), min(alone, _FEWEST_MEMBER_ROWS))
    return rows if rows < 256 else rows - rows % 64  # whole tiles suit vector units
