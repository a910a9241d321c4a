"""What settles a file that is ambiguous."""

from typing import Literal, NamedTuple


class Reading(NamedTuple):
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    categorical: tuple[str, ...] = ()  # columns to take as categories, whatever they hold


def folded(name: str) -> str:
    """Names match whatever their letter case, spaces and underscores."""
    return "".join(name.replace("_", " ").split()).casefold()
