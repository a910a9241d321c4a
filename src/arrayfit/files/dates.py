"""Dates as days since 1970 began in UTC, in the one reading that a whole column allows."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from arrayfit.files.cells import matches

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NAME = rf"(?:{_MONTH})(?:r?uary|ch|il|e|y|ust|t?ember|t|ober)?"
_PART = r"\d{1,4}(?:st|nd|rd|th)?"
DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<day>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}|\d{4}[-/]\d\d?|\d\d?/\d{4}"
    rf"|(?:{_PART}[-/. ]*)?{_NAME}(?:[-/., ]*{_PART}){{1,2}}?|{_PART}[- ](?:{_MONTH}))"
    r"(?:[T, ]+(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_h>\d\d?):?(?P<zone_m>\d\d)?)?(?P<other> ?\w+)?)?$"
)
_CLEAR = "%Y-%m-%d %Y-%m %m-%Y %d-%b-%Y %b-%d-%Y %Y-%b-%d %b-%Y %Y-%b %b-%d-%y %b-%y %y-%b"
_ORDERS = {
    "dmy": "%d-%m-%Y %d-%m-%y %d-%b-%y",
    "mdy": "%m-%d-%Y %m-%d-%y %d-%b-%y",
    "ymd": "%y-%m-%d %y-%b-%d",
}
#: What spreadsheets and databases write for no date.
_NULL_DAYS = {date(1899, 12, 30), date(1899, 12, 31), date(1900, 1, 1), date.min, date.max}
_POSIX_CENTURY = 1969
_YEARS_AHEAD = 10  # how far into the future a year of two digits may plausibly lie

Days = Callable[[Any], np.ndarray]  # of Arrow texts, with NaN for those that it cannot read


def setting(dates: str | None) -> tuple[str, int | None]:
    """The order or pattern, and the first year of the century, in text like "dmy from 1930"."""
    spelling, year = re.fullmatch(r"(.*?) ?(?:from (\d{4}))?", dates or "", re.S).groups()  # type: ignore[union-attr]
    fields = re.findall("%[^%]", spelling)
    is_pattern = re.search("%[yYG]", spelling) and len(fields) == len(set(fields))
    if spelling not in ("", *_ORDERS) and not is_pattern:
        raise ValueError(
            f"--dates takes dmy, mdy, ymd or a pattern with a year, like %y-%m-%d, not {dates!r}."
        )
    return spelling, int(year) if year else None


def by_pattern(texts: Any, pattern: str, century: int = _POSIX_CENTURY) -> np.ndarray:
    import pandas as pd

    width = len(date(2000, 1, 1).strftime(pattern))
    if is_numeric(pattern) and pattern.startswith(("%d", "%m")):  # a spreadsheet drops the zero
        texts = pc.if_else(
            matches(texts, f"^.{{{width - 1}}}$"), pc.utf8_lpad(texts, width, "0"), texts
        )
    stamps = pd.to_datetime(texts.to_pandas(), format=pattern, errors="coerce", utc=True)
    stamps = stamps.dt.tz_localize(None)
    for years in (-200, -100, 100) if "%y" in pattern else ():
        moved = stamps + pd.DateOffset(years=years)
        stamps = stamps.mask(moved.dt.year.between(century, century + 99), moved)
    days = (stamps.to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    # Without this, %Y%m%d would take measurements such as 123456 for dates.
    is_likely = matches(texts, f"^.{{{width}}}$") & stamps.dt.year.between(1800, 2100).to_numpy()
    return np.where(matches(texts, r"^[\d.]+$") & ~is_likely & is_numeric(pattern), np.nan, days)


def is_numeric(dates: str | None) -> bool:
    """Whether the pattern's dates look like numbers, as those of %Y%m%d do."""
    pattern = setting(dates)[0]
    return "%" in pattern and bool(re.fullmatch(r"\d+\.?\d*", date(2000, 1, 1).strftime(pattern)))


def reader(column: Callable[[], Iterable[Any]], dates: str | None) -> Days:
    """`column` gives all of its texts. A pattern that reads none of them is for another column."""
    pattern, century = setting(dates)
    if "%" not in pattern:
        return _order_reader(column(), pattern, century)
    days = np.concat([np.unique(by_pattern(texts, pattern) // 1) for texts in column()])
    years = {each.year for each in days.astype("M8[D]").tolist() if each}
    if not years:
        return _order_reader(column(), "", century)
    century = century or (_century(years, pattern) if "%y" in pattern else _POSIX_CENTURY)
    return partial(by_pattern, pattern=pattern, century=century)


def _order_reader(column: Iterable[Any], order: str, century: int | None) -> Days:
    def parts(texts: Any) -> dict[str, Any]:
        found = pc.extract_regex(texts, DATE)
        return {each.name: pc.struct_field(found, each.name).fill_null("") for each in found.type}

    written = sorted({day for texts in column for day in parts(texts)["day"].unique().to_pylist()})
    readings = {each: _read_days(written, each) for each in ([order] if order else _ORDERS)}
    order = order or _only_order(readings)
    calendar = readings[order]
    if all(day.year >= 1930 for day in {*calendar.values()} - _NULL_DAYS):
        calendar = {text: day for text, day in calendar.items() if day not in _NULL_DAYS}
    short = [text for text in calendar if not re.search(r"\d{4}", text)]
    century = century or _century({calendar[text].year for text in short}, order)
    for text in short:
        calendar[text] = calendar[text].replace(century + (calendar[text].year - century) % 100)

    def days(texts: Any) -> np.ndarray:
        found = parts(texts)
        coded = found["day"].dictionary_encode()
        distinct = np.array(list(map(calendar.get, coded.dictionary.to_pylist())), "M8[D]")
        whole = (distinct - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        return whole[np.array(coded.indices)] + _seconds(found) / 86400

    return days


def _read_days(written: list[str], order: str) -> dict[str, date]:
    calendar, patterns = {}, f"{_ORDERS[order]} {_CLEAR}".split()
    for text in written:
        bare = "-".join(re.findall(rf"\d+|{_MONTH}", text.lower()))
        for pattern in patterns:
            with suppress(ValueError):
                calendar[text] = datetime.strptime(bare, pattern).date()
                patterns = [pattern, *(other for other in patterns if other != pattern)]
                break
    return calendar


def _only_order(readings: dict[str, dict[str, date]]) -> str:
    """The order that reads the most cells, unless another reads as many, and differently."""
    most = max(map(len, readings.values()))
    best, *rivals = (order for order, calendar in readings.items() if len(calendar) == most)
    calendar, today = readings[best], date.today()
    for rival, other in ((rival, readings[rival]) for rival in rivals):
        for text in [text for text in calendar if calendar[text] != other.get(text)][:1]:
            # With dots the month is never first. Nor is a short year, beside a month's name or
            # where only that would make dates to come; among dashes it often is.
            is_future = max(other.values()) > today >= max(calendar.values()) and "-" not in text
            if not ("." in text if rival == "mdy" else is_future or re.search("[a-zA-Z]", text)):
                raise ValueError(
                    f"holds {text!r}, whose parts may come in either order. Say which, with "
                    f"--dates {best} or --dates {rival}."
                )
    pairs = {text: found[0] for text in calendar if len(found := re.findall(r"\d+", text)) == 1}
    if pairs and all(1 <= int(number) <= 31 for number in pairs.values()):
        raise ValueError(
            f"holds {min(pairs)!r}, whose number may be a year or a day. For a year give a "
            "pattern, such as --dates %b-%y. A day of no year needs --categorical."
        )
    return best


def _century(years: set[int], spelling: str) -> int:
    """The first of the hundred years that hold these, which were read as 1969 to 2068."""
    recent = date.today().year + 1 - 99
    past = [recent + (year - recent) % 100 for year in years]
    if set(past) == years or (min(years) >= 2000 and max(years) <= recent + 99 + _YEARS_AHEAD):
        return _POSIX_CENTURY
    if max(past) - min(past) < 0.8 * (max(years) - min(years)):  # 1969 would tear them apart
        return recent
    raise ValueError(
        f"has the year {max(years) % 100}, which may be {max(years) - 100} or {max(years)}. Give "
        f"the earliest year that it may hold, as in --dates '{spelling} from 1930'."
    )


def _seconds(parts: dict[str, Any]) -> np.ndarray:
    """Since midnight in UTC. As in ISO 8601, a clock at UTC+2 is two hours ahead."""
    h, m, s, zone_h, zone_m = (
        np.array(pc.utf8_lpad(pc.replace_substring(parts[name], ",", "."), 1, "0").cast("double"))
        for name in ("h", "m", "s", "zone_h", "zone_m")
    )
    has_half = matches(parts["half"], ".")
    is_valid = (h <= np.where(has_half, 12, 24)) & (m < 60) & (s < 61) & (zone_h <= 14)
    h = np.where(has_half, h % 12 + 12 * matches(parts["half"], "[pP]"), h)
    ahead = np.where(matches(parts["sign"], "-"), -60, 60) * (60 * zone_h + zone_m)
    # A zone's name, such as CST, stands for several offsets.
    return np.where(is_valid & ~matches(parts["other"], "."), 3600 * h + 60 * m + s - ahead, np.nan)
