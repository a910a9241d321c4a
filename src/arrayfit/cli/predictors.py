"""Which of a file's columns are predictors when the user names none."""

import re
import unicodedata

import numpy as np

from arrayfit.files.columns import Field

FREE_TEXT = "free text or an ID"

_ID = re.compile(r"(?i:(.*[ _.-])?id|unnamed: \d+|__index_level_\d+__)|.*[a-z](Id|ID)")
_ID_IF_DISTINCT = re.compile(r"(?i:(.*[ _.-])?(key|no|nr|number|code)|index|row ?\w{0,6}|#)")


def is_free_text(each: Field) -> bool:
    """Never, if the user asked for its levels."""
    most = min(max(each.count / 2, 2), each.most_levels)
    return each.most_levels < np.inf and len(each.levels) > most


def reason_to_leave_out(each: Field, rows: int, has_header: bool) -> str | None:
    """`rows` is the number that could be fitted without this column."""
    is_unnamed = has_header and bool(re.fullmatch(r"column\d+", each.name))
    # A note beside the table would cost all the rows in which it is absent.
    if each.count < (rows if is_unnamed and each.name != "column1" else rows / 2) or not each.count:
        return "mostly empty" if each.count else "empty"
    if each.fault:
        return FREE_TEXT if is_free_text(each) or _ID.fullmatch(each.name) else None
    if len(each.levels) == 1:
        return "one value"
    if each.kind == "number" and each.count > 2 and _is_id(each, has_header):
        return "an ID"
    return FREE_TEXT if is_free_text(each) else None


def _is_id(each: Field, has_header: bool) -> bool:
    name = each.name
    if name != "column1" and not _ID.fullmatch(name) and not _ID_IF_DISTINCT.fullmatch(name):
        return False
    values = each.whole().values
    values = values[~np.isnan(values)]
    if np.any(values % 1) or values.min() < 0 or (distinct := len(np.unique(values))) <= 2:
        return False
    if name == "column1":  # pandas and R give their row numbers no name
        return has_header or bool(values[0] <= 1 and np.all(np.diff(values) == 1))
    return bool(_ID.fullmatch(name)) or distinct == len(values)


def require_distinct_levels(column: Field) -> None:
    """Another spelling of a level would get a dummy of its own."""
    seen: dict[str, str] = {}
    for level in column.levels:
        key = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
        if seen.setdefault(key, level) != level:
            raise ValueError(
                f"column {column.name!r} holds both {seen[key]!r} and {level!r}, which differ only "
                "in how they are typed. Spell them alike, or pass --categorical to keep both."
            )
