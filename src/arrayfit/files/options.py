"""What settles a file that is ambiguous."""

import re
from typing import Literal, NamedTuple

_MARKS = (
    r"NA N/A #N/A #NA <NA> NaN NaT NULL None ? . - -- – — \N #DIV/0! #VALUE! #REF! #NUM! #NAME?"
)
MARKS = {"", "-nan"} | {
    case(mark) for mark in _MARKS.split() for case in (str, str.lower, str.upper, str.title)
}


class Reading(NamedTuple):
    """The options of `read_table`, which documents them."""

    decimal: Literal[".", ","] | None = None
    dates: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    delimiter: str | None = None
    skip: int | None = None
    na: tuple[str, ...] = ()
    drop_rows: tuple[str, ...] = ()
    keep_rows: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    @property
    def marks(self) -> set[str]:
        """The texts that stand for a missing value."""
        return {*self.na} if "" in self.na else {*self.na, *MARKS}

    @property
    def codes(self) -> list[float]:
        """The numbers that stand for a missing value, however they are written."""
        number = r"[-+]?(inf|\d*\.?\d+([eE][+-]?\d+)?)"
        return [float(mark) for mark in self.na if re.fullmatch(number, mark)]


def folded(name: str) -> str:
    """Names match whatever their letter case, spaces and underscores, or a comment sign before."""
    return "".join(name.replace("_", " ").split()).casefold().lstrip("#%")
