"""How people write numbers. The patterns suit both `re` and Arrow."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow.compute as pc

FLAG = "(?i)^(true|false)$"
_CURRENCY, _SPACE = "$€£¥₹₩₽₺₪", " \xa0\u202f\u2009"


def _number_pattern(decimal: str, other: str) -> str:
    """With thousands separators, a currency or percent sign, or an accountant's brackets."""
    plain = rf"(\d+(\{decimal}\d*)?|\{decimal}\d+)"
    grouped = (
        rf"([1-9]\d{{0,2}}([{other}'’{_SPACE}]\d{{3}})+|[1-9]\d?(\{other}\d\d)+\{other}\d{{3}})"
    )
    digits = rf"({plain}|{grouped}(\{decimal}\d*)?)"
    tail = rf"([eE][+-]?\d+|[dD][+-]\d+|[{_SPACE}]?[%{_CURRENCY}])?-?"
    signed = rf"[-+−]?([{_CURRENCY}][{_SPACE}]?[-+−]?)?{digits}{tail}"
    return rf"^({signed}|[{_CURRENCY}]?\({signed}\)|[-+]?(?i:inf|infinity))$"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def marks_of(text: str) -> list[str]:
    """The decimal marks with which the text is a number."""
    return [mark for mark, pattern in NUMBER.items() if re.match(pattern, text.strip(), re.ASCII)]


def level(text: str) -> str:
    """An é has two encodings, and pandas writes 1 as 1.0 in a column with a missing value."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", normalize("NFC", text.strip()))


def matches(texts: Any, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(texts, pattern).fill_null(False))


def numbers(texts: Any, decimal: str) -> np.ndarray:
    """Arrow texts as floats, with NaN for those that are no number with that decimal mark."""
    digits = pc.if_else(matches(texts, NUMBER[decimal]), texts, None)
    dress = rf"^[^\d{decimal}iI]+|-$|[^\da-zA-Z{decimal}+-]"
    for old, new in (("%", "e-2"), (dress, ""), (",", "."), ("[dD]", "e")):
        digits = pc.replace_substring_regex(digits, old, new)
    values = np.array(digits.cast("double"))
    values[matches(texts, r"^[^\d.,]*[-−(]|-$")] *= -1
    return values


def flags(texts: Any) -> np.ndarray:
    return np.where(matches(texts, FLAG), matches(texts, "^[tT]"), numbers(texts, "."))


def without(values: np.ndarray, codes: list[float]) -> np.ndarray:
    """With NaN for each of the codes, even if it was stored in single precision."""
    # A long whole number would round to another, which may well be data.
    both = codes + [float(np.float32(c)) for c in codes if abs(c) < 1e6 or 1e19 < abs(c) < 3e38]
    return np.where(np.isin(values, both), np.nan, values) if codes else values


def currencies(texts: Any) -> set[str]:
    signs = pc.extract_regex(texts, f"(?P<sign>[{_CURRENCY}])").drop_null().field(0)
    return set(signs.unique().to_pylist())
