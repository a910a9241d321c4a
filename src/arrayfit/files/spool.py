"""Parsed cells, kept in a temporary file, to be read as often as needed in constant memory."""

import pickle
from typing import IO, Any, NamedTuple

import numpy as np

from arrayfit.files.sources import Source


class Moments(NamedTuple):
    """Of the floats that are not NaN."""

    n: int
    total: float
    squares: float
    least: float
    greatest: float


class Piece(NamedTuple):
    """Some rows of one column: floats, positions among levels, or Arrow text with a dictionary."""

    source: Source
    rows: Any  # their numbers among the source's data rows, from 1
    file: IO[bytes]
    offset: int = 0
    moments: Any = None  # `Moments`, if it holds floats

    def load(self) -> Any:
        self.file.seek(self.offset)
        return pickle.load(self.file)

    def holding(self, values: Any) -> "Piece":
        offset = self.file.seek(0, 2)
        pickle.dump(values, self.file, protocol=5)
        is_float = isinstance(values, np.ndarray) and values.dtype == float
        return self._replace(offset=offset, moments=_moments(values) if is_float else None)


@np.errstate(all="ignore")
def _moments(values: np.ndarray) -> Moments:
    if np.isnan(total := values.sum()):
        total = (values := values[~np.isnan(values)]).sum()
    squares = np.einsum("i,i", values, values)  # a dot product would wake BLAS's threads
    return Moments(
        len(values), total, squares, values.min(initial=np.inf), values.max(initial=-np.inf)
    )
