"""A fitted equation in words."""

import math
from collections.abc import Iterable


def digits_for(magnitude: float, spread: float) -> int:
    """Enough that terms of this magnitude still give five digits of the spread when they cancel."""
    ratio = magnitude / spread if spread > 0 else 1.0
    return 17 if not ratio < 1e12 else 5 + math.ceil(math.log10(max(ratio, 10)))


def sum_of_terms(names: Iterable[str], values: Iterable[float], digits: int) -> str:
    """The constant's name is empty. Terms that are exactly zero are left out."""
    text = ""
    for name, value in zip(names, values, strict=True):
        if value != 0:
            sign = (" - " if text else "-") if value < 0 else " + " * bool(text)
            text += f"{sign}{abs(value):.{digits}g}" + f"*{name}" * bool(name)
    return text or "0"
