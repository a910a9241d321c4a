"""One column of a table, in the form that every dataframe library and file is read into."""

from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal["number", "date", "text", "category"]

#: The levels of a column of numbers that held true and false.
FLAGS = (False, True)


class Column(NamedTuple):
    """Numbers with NaN where one is missing, or codes with -1 there.

    A code is a position among the `levels`. A date is a number of days since 1970 began, in UTC.
    """

    kind: Kind
    values: np.ndarray
    levels: tuple[Any, ...] = ()

    @property
    def has_levels(self) -> bool:
        return self.kind in ("text", "category")

    @property
    def missing(self) -> np.ndarray:
        return self.values < 0 if self.has_levels else np.isnan(self.values)

    def take(self, rows: Any) -> "Column":
        return self._replace(values=self.values[rows])
