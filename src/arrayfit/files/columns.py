"""What a column holds, judged from all of its cells, and those cells as that kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow.compute as pc

from arrayfit.design.column import FLAGS, Column
from arrayfit.design.labels import recoding
from arrayfit.files import cells, dates
from arrayfit.files.options import Reading
from arrayfit.files.spool import Piece

Kind = Literal["number", "flag", "date", "text"]
#: For each file, by its label: how many cells are of each kind, or need each decimal mark.
Tallies = defaultdict[str, Counter[str]]

_LEAST_SHARE = 0.2  # of numbers, in a column of numbers whose other cells are faults
# Missing among numbers, but levels among words.
_WORDS = {"None", "none", "NONE", "Na", "Nan", "Nat"}


@dataclass
class Field:
    """A column to read, and then what was found in it."""

    name: str
    kind: Kind | None = None  # None lets the cells decide
    meant: frozenset[str] = frozenset()  # levels, though they look like marks for missing
    verbatim: bool = False  # whether every cell is kept as it stands, and none is missing
    most_levels: float = np.inf
    raw: list[Piece] = field(default_factory=list)  # as they were parsed
    pieces: list[Piece] = field(default_factory=list)  # as its kind
    levels: dict[str, int] = field(default_factory=dict)
    count: int = 0  # of the cells that are not missing
    fault: str | None = None  # why it cannot be used

    def blocks(self) -> Iterator[Column]:
        """Levels are sorted, and the same in all blocks."""
        levels = tuple(sorted(self.levels))
        rank = recoding(self.levels, levels)
        kind: Any = {"text": "category", "flag": "number"}.get(self.kind or "", self.kind)
        for values in map(Piece.load, self.pieces):
            values = rank[values] if self.kind == "text" else values
            yield Column(kind, values, FLAGS if self.kind == "flag" else levels)

    def whole(self) -> Column:
        blocks = list(self.blocks())
        return blocks[0]._replace(values=np.concat([block.values for block in blocks]))


def _distinct(piece: Piece, reading: Reading) -> tuple[Any, np.ndarray]:
    """The piece's texts, trimmed, with null for a mark; and each row's position among them."""
    coded = piece.load()
    texts = pc.utf8_trim_whitespace(coded.dictionary)
    is_mark = pc.is_in(texts, pc.cast(list(reading.marks), "string"))
    return pc.if_else(is_mark, None, texts), np.array(coded.indices)


def tally(each: Field, reading: Reading) -> Tallies:
    found, pattern = Tallies(Counter), dates.setting(reading.dates)[0]
    for piece in each.raw if each.kind != "text" else ():
        counts = found[piece.source.label]
        if piece.moments:
            counts.update(dict.fromkeys(["present", "number"], piece.moments.n))
            continue
        texts, index = _distinct(piece, reading)
        point, comma = (cells.matches(texts, cells.NUMBER[mark]) for mark in ".,")
        number, present = point | comma, np.array(texts.is_valid())
        date = cells.matches(texts, dates.DATE) & ~number
        date |= "%" in pattern and ~np.isnan(dates.by_pattern(texts, pattern))
        masks = {"present": present, "number": number, "date": date, ".": point & ~comma}
        masks |= {",": comma & ~point, "whole": cells.matches(texts, r"^-?[1-9]\d*$")}
        masks["flag"] = cells.matches(texts, cells.FLAG)
        weights = np.bincount(index, minlength=len(texts))
        counts.update({key: int(weights[mask].sum()) for key, mask in masks.items()})
        counts.update(distinct_numbers=number.sum(), distinct_words=(present & ~number).sum())
        if (present & ~number & ~date).sum() > each.most_levels:  # of no use, whatever follows
            return Tallies(Counter, {"": Counter(present=sum(len(p.rows) for p in each.raw))})
    return found


def kind_of(counts: Counter[str], wanted: Kind | None) -> Kind:
    least = _LEAST_SHARE * counts["present"]
    if wanted in (None, "number") and counts["flag"] > max(counts["number"], least):
        return (
            "flag" if wanted or counts["flag"] + counts["number"] == counts["present"] else "text"
        )
    if wanted or (counts["date"] >= 0.8 * counts["number"] and counts["date"] > least):
        return wanted or "date"
    has_many = counts["distinct_numbers"] > max(counts["distinct_words"], 2)
    return "number" if has_many or counts["number"] >= least else "text"


def as_floats(
    each: Field, tallies: Tallies, proofs: dict[str, set[str]], reading: Reading
) -> Iterator[Piece]:
    """`proofs` has the decimal marks that hold for each file, by its other columns."""

    def column() -> Iterator[Any]:
        return (_distinct(piece, reading)[0] for piece in each.raw)

    days = dates.reader(column, reading.dates) if each.kind == "date" else None
    currencies: set[str] = set()
    for piece in each.raw:
        if piece.moments:
            yield piece
            continue
        (texts, index), source = _distinct(piece, reading), piece.source
        label, layout = source.label, source.layout
        if each.kind == "number":
            mark = reading.decimal or _mark(texts, tallies[label], proofs[label], layout.delimiter)
            values = cells.numbers(texts, mark)
            if len(currencies := currencies | cells.currencies(texts)) > 1:
                raise ValueError(f"mixes the currencies {' and '.join(sorted(currencies))}.")
        else:
            values = days(texts) if days else cells.flags(texts)
        is_stray = np.isnan(values) & np.array(texts.is_valid())
        if (is_share := cells.matches(texts, "%")).any():  # beside 12%, is 15 15% or 1500%?
            is_stray |= ~is_share & (np.abs(values) > 1)
        for i in np.flatnonzero(is_stray[index])[:1]:
            text, row = texts[index[i]].as_py(), piece.rows[i]
            cure = "--dates" if days else "--decimal" if cells.marks_of(text) else "--categorical"
            raise ValueError(
                f"holds {each.kind}s, but data row {row} has {text!r}. If that marks a missing "
                f"value, name it in --na. For units or a note, pass --drop-rows "
                f"{source.prefix}{row}. Or else see {cure}."
            )
        codes = reading.codes + [float(f"{code:f}e-2") for code in reading.codes if is_share.any()]
        yield piece.holding(cells.without(values, codes)[index])


def _mark(texts: Any, own: Counter[str], proofs: set[str], delimiter: str | None) -> str:
    """The decimal mark. `proofs` are those of the whole file, and `own` is the column's tally."""
    in_doubt = texts.filter(cells.matches(texts, r"^\D*[1-9]\d?\d?[.,]\d{3}\D*$"))
    mark = min(proofs) if len(proofs) == 1 else "," if own[","] > own["."] else "."
    for text in in_doubt.filter(cells.matches(in_doubt, "," if mark == "." else r"\."))[:1]:
        # To make this a thousand times larger takes more than one cell, or a comma between quotes.
        is_weak = own[mark] == 1 < len(in_doubt) - 1 or (mark == delimiter == ",")
        if len(proofs) != 1 or is_weak:
            raise _doubt(text)
    # Among semicolons, or where 950 stands beside 1.250, a point may well separate thousands.
    is_usual = delimiter in (",", " ", None) or (delimiter != ";" and not own["whole"])
    if len(in_doubt) and not (len(proofs) == 1 or own[mark] or is_usual):
        raise _doubt(in_doubt[0])
    return mark


def _doubt(text: Any) -> ValueError:
    return ValueError(
        f"holds {text.as_py()!r}, which may have a decimal mark or a thousands separator. Say "
        "which mark is the decimal one, with --decimal . or --decimal ,"
    )


def as_levels(each: Field, reading: Reading) -> Iterator[Piece]:
    """Positions among the field's levels, which grow, with -1 for a missing value."""
    marks, seen = reading.marks - (_WORDS - {*reading.na}) - each.meant, set()

    def code(text: str) -> int:
        if not each.verbatim and (text := cells.level(text)) in marks:
            seen.add(text)
            return -1
        return each.levels.setdefault(text, len(each.levels))

    for piece in each.raw:
        coded = piece.load()
        codes = np.array(list(map(code, coded.dictionary.fill_null("").to_pylist())), np.int32)
        if len(each.levels) > each.most_levels:
            raise ValueError(f"has over {each.most_levels:,} different texts. Leave it out.")
        yield piece.holding(codes[coded.indices])
    is_code = bool(each.levels) and all(re.fullmatch("[A-Z]{2}", level) for level in each.levels)
    doubtful = {"NA"} if is_code else {"-", "--"} if "+" in each.levels else set()
    for mark in sorted(doubtful & seen - {*reading.na}):
        raise ValueError(
            f"has {mark!r} beside {min(each.levels)!r}. Pass --na '' if it is a level too, or "
            f"--na={mark} if it marks a missing value."
        )
