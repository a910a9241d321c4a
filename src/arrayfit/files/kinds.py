"""What each column holds, judged from its first rows, and its cells as that kind."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from arrayfit.files import cells

# A column with this share of numbers is one of numbers, and its other cells are faults.
_LEAST_NUMBERS = 0.2
_FEW_LEVELS = 50
_ID = re.compile(r"(?i:(.*[ _.-])?id|unnamed: \d+|__index_level_\d+__)|.*[a-z](Id|ID)")
_ID_IF_DISTINCT = re.compile(r"(?i:(.*[ _.-])?(key|no|nr|number|code)|index|row ?\w{0,6}|#)")

TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sums?|summe|gesamt|average|mean)\b.*|.*\btotals?:?|(over)?all",
    re.I,
)

FREE_TEXT = "free text or an ID"

Kind = Literal["number", "flag", "date", "text"]


@dataclass
class Field:
    """A column, and what has been learned of it so far."""

    name: str
    kind: Kind
    is_plain: bool = False  # whether a parser can read it without help
    aside: str | None = None  # why it is no predictor unless asked for
    verbatim: bool = False  # whether every cell is kept as it stands, and none is missing
    labels_only: bool = False  # whether only the labels of totals are worth keeping
    meant: frozenset[str] = frozenset()  # levels, though they may look like missing values
    order: str | None = None  # of day and month
    levels: dict[str, int] = field(default_factory=dict)

    def read(self, column: Any, decimal: str, first_row: int) -> np.ndarray:
        """An Arrow column as floats, or text as positions among the levels, with -1 if missing."""
        if column.type == "double":
            return np.from_dlpack(column)  # to_numpy would load pandas
        coded = column.fill_null("").dictionary_encode()
        texts, index = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        if self.kind == "text":
            return np.array(list(map(self._code, texts)), np.int32)[index]
        present = [not cells.is_missing(text) for text in texts]
        if self.kind == "date":
            self.order = self.order or cells.date_order(texts, self.name)
            values = cells.days(texts, self.order)
        else:
            parse = cells.flag if self.kind == "flag" else cells.number
            values = np.array([parse(text, decimal) for text in texts], float)
        for row in np.flatnonzero((np.isnan(values) & present)[index])[:1]:
            wanted = "dates" if self.kind == "date" else "numbers"
            raise ValueError(
                f"column {self.name!r} holds {wanted}, but data row {first_row + row + 1} has "
                f"{texts[index[row]]!r}. Correct or empty that cell, or remove the row if it gives "
                "units or a note. A fit with --categorical gives each value a dummy."
            )
        return values[index]

    def _code(self, text: str) -> int:
        if not self.verbatim:
            text = cells.level(text)
            is_meant = text in self.meant or text.casefold() == "none"  # often a level of its own
            if cells.is_missing(text) and not is_meant:
                return -1
            text = text if not self.labels_only or TOTAL.fullmatch(text) else "other"
        return self.levels.setdefault(text, len(self.levels))


def classify(name: str, sample: Sequence[str], decimal: str, *, has_header: bool) -> Field:
    present = [text.strip() for text in sample if not cells.is_missing(text)]
    distinct = set(present)
    plain = re.compile(rf"-?\d*\{decimal}?\d+([eE][+-]?\d+)?")
    if all(map(plain.fullmatch, distinct)):
        is_id = len(distinct) > 2 and _is_id(name, present, has_header)
        return Field(name, "number", is_plain=True, aside="an ID" if is_id else None)
    if all(map(cells.is_flag, distinct)):
        return Field(name, "flag")
    kinds: tuple[tuple[Kind, Any], ...] = ("date", cells.is_date), ("number", cells.is_number)
    for kind, holds in kinds:
        matching = set(filter(holds, distinct))
        if (
            sum(text in matching for text in present) > _LEAST_NUMBERS * len(present)
            or len(matching) > _FEW_LEVELS
        ):
            return Field(name, kind)
    is_free = is_free_text(len(distinct), len(present))
    return Field(name, "text", aside=FREE_TEXT if is_free else None)


def is_free_text(levels: int, rows: int) -> bool:
    return levels > max(rows / 2, 2)


def _is_id(name: str, texts: list[str], has_header: bool) -> bool:
    if not all(map(str.isdigit, texts)):
        return False
    if name == "column1":  # pandas and R give their row numbers no name
        counts_rows = int(texts[0]) <= 1 and int(texts[-1]) - int(texts[0]) == len(texts) - 1
        return has_header or (counts_rows and len(set(texts)) == len(texts))
    is_distinct = len(set(texts)) == len(texts)
    return bool(_ID.fullmatch(name) or (is_distinct and _ID_IF_DISTINCT.fullmatch(name)))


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
