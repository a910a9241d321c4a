"""What the text of a cell means: missing, a number, true or false, or a date."""

import re
from collections.abc import Iterable

import numpy as np

MISSING = [
    "",
    "NA",
    "N/A",
    "#N/A",
    "#NA",
    "<NA>",
    "NaN",
    "NaT",
    "NULL",
    "None",
    "?",
    ".",
    "-",
    "--",
    "–",
    "—",
    r"\N",
]
_MISSING = {text.casefold() for text in MISSING}
_FLAGS = {"true": 1.0, "false": 0.0}

_DRESS = re.compile(r"(\()?([+-]?)[$€£¥]?\s?([+-]?)(.*?)\s?(%?)[$€£¥]?(-?)(?(1)\))")
_DIGITS = {
    mark: re.compile(
        rf"(?=\D?\d)(\d*|[1-9]\d{{0,2}}([{other}'’\s]\d{{3}})+)(\{mark}\d*)?(e[+-]?\d+)?", re.I
    )
    for mark, other in (".,", ",.")
}
_DATE = re.compile(
    r"(\d{4}[-/.]\d{1,2}([-/.]\d{1,2})?|(?P<first>\d{1,2})[-/.](?P<second>\d{1,2})[-/.](\d{4}|\d\d)"
    r"|(\w+,? )?(\d{1,2}\w{0,2}[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"[a-z]*\.?([- ]\d{1,2}\w{0,2},?)?[- ](\d{4}|\d\d))"
    r"([T, ]+\d{1,2}:\d\d.*)?",
    re.I,
)


def is_missing(text: str) -> bool:
    return text.strip().casefold() in _MISSING


def is_flag(text: str) -> bool:
    return text.strip().casefold() in _FLAGS


def flag(text: str, decimal: str) -> float | None:
    return _FLAGS.get(text.strip().casefold(), number(text, decimal))


def level(text: str) -> str:
    """pandas writes 1 as 1.0 in a column that has a missing value."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text.strip())


def number(text: str, decimal: str) -> float | None:
    """With thousands separators, a currency sign, a percent sign or an accountant's brackets."""
    text = text.strip().replace("−", "-")
    if text.lstrip("+-").casefold() in ("inf", "infinity"):
        return float(text)
    parts = _DRESS.fullmatch(text)
    if parts is None or not _DIGITS[decimal].fullmatch(parts[4]):
        return None
    value = float(re.sub(rf"[^\deE+\-{decimal}]", "", parts[4]).replace(",", "."))
    negative = parts[1] or "-" in (parts[2], parts[3], parts[6])
    return (-value if negative else value) / (100 if parts[5] else 1)


def is_number(text: str) -> bool:
    return number(text, ".") is not None or number(text, ",") is not None


def decimal_mark(texts: Iterable[str], delimiter: str) -> str:
    """The mark that most cells need. It is an error if some would change with it and none tell."""
    votes, doubtful = {".": 0, ",": 0}, None
    for text in texts:
        if "," in text or "." in text:
            by_point, by_comma = number(text, "."), number(text, ",")
            if (by_point is None) != (by_comma is None):
                votes["." if by_comma is None else ","] += 1
            elif by_point != by_comma and ("," in text or delimiter == ";"):
                doubtful = text
    if doubtful and votes["."] == votes[","]:
        raise ValueError(
            f"{doubtful.strip()!r} may have a decimal mark or a thousands separator. Say which "
            "mark is the decimal one, with --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text.strip())) and not is_number(text)


def date_order(texts: Iterable[str], name: str) -> str:
    """Whether the day or the month comes first, where both are numbers."""
    pairs = {
        text: (int(m["first"]), int(m["second"]))
        for text in texts
        if (m := _DATE.fullmatch(text.strip())) and m["first"]
    }
    for first, second in pairs.values():
        if max(first, second) > 12:
            return "dmy" if first > 12 else "mdy"
    for text, (first, second) in pairs.items():
        if first != second and "." not in text:  # with dots, the day is always first
            raise ValueError(
                f"column {name!r} holds {text!r}, in which the day or the month may come first. "
                "Say which, with --dates dmy or --dates mdy."
            )
    return "dmy"


def days(texts: list[str], order: str) -> np.ndarray:
    """Since 1970 began in UTC, and NaN for what is not a date in that order."""
    import pandas as pd

    def year_first(text: str) -> str:
        found = _DATE.fullmatch(text := text.strip())
        if found is None or not found["first"]:
            return text if found else ""
        day, month = (found["first"], found["second"])[:: 1 if order == "dmy" else -1]
        year = int(found[5]) + (len(found[5]) == 2) * (1900 if int(found[5]) > 68 else 2000)
        return (
            f"{year}-{int(month):02}-{int(day):02}{text[found.end(1) :]}"
            if int(month) <= 12
            else ""
        )

    stamps = pd.to_datetime(list(map(year_first, texts)), errors="coerce", utc=True, format="mixed")
    return (stamps.tz_localize(None).to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")
