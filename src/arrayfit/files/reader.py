"""One or more files as one table: their columns by name, read once and then judged."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import IO

from arrayfit.design.tables import suggest
from arrayfit.files import columns, dates
from arrayfit.files.codes import require_finite, require_no_codes
from arrayfit.files.columns import Field, Tallies
from arrayfit.files.options import MARKS, Reading, folded
from arrayfit.files.scanning import LABEL_COLUMNS, scan, suggest_plain
from arrayfit.files.sources import Source, find_files, naming, open_source
from arrayfit.files.summaries import require_no_summaries


class Files:
    """The first file's columns, which the others must have too, in any order."""

    def __init__(self, sources: list[Source], reading: Reading, spool: IO[bytes]) -> None:
        self._sources, self._reading, self._spool = sources, reading, spool
        self._read: list[Field] = []
        self.names, self.has_header = sources[0].names, _has_header(sources[0])
        self.categorical = set(self.find(reading.categorical))

    def find(self, names: Sequence[str]) -> list[str]:
        """The columns' names as the file spells them."""
        return [self.names[j] for j in _positions(names, self._sources[0])]

    def field(self, name: str) -> Field:
        # Parquet has nulls of its own.
        meant = set() if self._sources[0].layout.delimiter else MARKS - {"", *self._reading.na}
        return Field(name, "text" if name in self.categorical else None, frozenset(meant))

    def read(self, fields: list[Field], *, keep_blank: bool = False) -> None:
        """Fill in the fields. A fault waits in its field, since that column may go unused."""
        as_text = {each.name for each in fields if each.kind in ("text", "date")}
        while True:
            assumed, proofs = self._scan(fields, as_text, keep_blank)
            tallies = [columns.tally(each, self._reading) for each in fields]
            totals = [sum(own.values(), Counter[str]()) for own in tallies]
            kinds = list(map(columns.kind_of, totals, (each.kind for each in fields)))
            self._add_proofs(
                proofs, [t for t, k in zip(tallies, kinds, strict=True) if k == "number"]
            )
            # What was parsed as plain numbers, on a suggestion that has fallen, is read again.
            is_opposed = any(proofs[label] == {","} for label in assumed)
            misread = {
                each.name
                for each, kind in zip(fields, kinds, strict=True)
                for least in [piece.moments.least for piece in each.raw if piece.moments][:1]
                if kind != "number"
                or is_opposed
                or (least >= 1800 and dates.is_numeric(self._reading.dates))
            }
            if not misread:
                break
            as_text |= misread
        for each, kind, own, total in zip(fields, kinds, tallies, totals, strict=True):
            each.kind, each.count = kind, total["present"]
            try:
                if kind == "text":
                    each.pieces.extend(columns.as_levels(each, self._reading))
                    each.count = sum(int((piece.load() >= 0).sum()) for piece in each.pieces)
                else:
                    each.pieces.extend(columns.as_floats(each, own, proofs, self._reading))
            except ValueError as error:
                label = each.raw[len(each.pieces) % len(each.raw)].source.label
                each.fault = f"{label}: column {each.name!r} {error}"

    def require_usable(self, fields: list[Field], *, to_fit: bool) -> None:
        """An error for what is wrong in those fields, or is no measurement."""
        for fault in filter(None, (each.fault for each in fields)):
            raise ValueError(fault)
        if dates.is_numeric(self._reading.dates) and all(each.kind != "date" for each in fields):
            raise ValueError(f"none of the columns in use fits --dates {self._reading.dates}.")
        numeric = [each for each in fields if each.kind == "number"]
        for each in numeric:
            require_finite(each)
        require_no_codes(numeric, self._reading)
        if to_fit and numeric:
            require_no_summaries(numeric, self._read, self._reading)

    def _scan(
        self, fields: list[Field], as_text: set[str], keep_blank: bool
    ) -> tuple[list[str], dict[str, set[str]]]:
        """The files whose decimal mark was taken to be a point, and the marks that each proves."""
        self._read = [*fields, *map(Field, self.names[:LABEL_COLUMNS])]
        assumed, proofs = [], {}
        for each in fields:
            each.raw = []
        for source in self._sources:
            positions = _positions([each.name for each in fields], source)
            positions += [j % len(source.names) for j in range(len(self._read) - len(fields))]
            texts = {j for j, each in zip(positions, fields, strict=False) if each.name in as_text}
            plain, decimal, proofs[source.label] = suggest_plain(source, self._reading)
            assumed += [source.label] * (decimal == "." and not self._reading.decimal)
            with naming(source.label):
                for pieces in scan(
                    source,
                    positions,
                    plain - texts,
                    decimal,
                    self._reading,
                    self._spool,
                    keep_blank,
                ):
                    for each, piece in zip(self._read, pieces, strict=True):
                        each.raw.append(piece)
        if not fields[0].raw:
            raise ValueError(f"{self._sources[0].label}: it has no rows of data.")
        return assumed, proofs

    def _add_proofs(self, proofs: dict[str, set[str]], numeric: list[Tallies]) -> None:
        """A file that proves no decimal mark follows those with the same delimiter."""
        shared = defaultdict[str | None, set[str]](set)
        for label, _, _, layout, _ in self._sources:
            proofs[label] |= {mark for own in numeric for mark in ".," if own[label][mark]}
            shared[layout.delimiter] |= proofs[label]
        for label, _, _, layout, _ in self._sources:
            proofs[label] = proofs[label] or shared[layout.delimiter]


@contextmanager
def open_files(patterns: Sequence[str], reading: Reading, hints: Sequence[str]) -> Iterator[Files]:
    """`hints` are columns that the files should have, which help to find the header."""
    dates.setting(reading.dates)
    reading = reading._replace(delimiter="\t") if reading.delimiter == r"\t" else reading
    if len(reading.delimiter or ",") != 1 or reading.decimal not in (None, ".", ","):
        raise ValueError("--delimiter takes one character, and --decimal a point or a comma.")
    with TemporaryDirectory(prefix="arrayfit-") as scratch, SpooledTemporaryFile(2**25) as spool:
        sources = [
            open_source(each, reading, hints, Path(scratch)) for each in find_files(patterns)
        ]
        if len(sources) > 1:
            sources = [each._replace(prefix=f"{each.label}:") for each in sources]
        yield Files(sources, reading, spool)


def _has_header(source: Source) -> bool:
    return not all(re.fullmatch(r"column\d+", name) for name in source.layout.names)


def _positions(names: Sequence[str], source: Source) -> list[int]:
    """A column that has one of the names exactly cannot also serve another that is like it."""
    exact, alike = defaultdict(list), defaultdict(list)
    claimed, found = set(names), {}
    for j, name in enumerate(source.names):
        exact[name].append(j)
        if name not in claimed:
            alike[folded(name)].append(j)
    for name in dict.fromkeys(names):
        places = exact.get(name) or alike.pop(folded(name), [])
        if len(places) != 1:
            free = [other for other in source.names if other not in claimed]
            fault, cure = f"no column {name!r}", suggest(name, free or source.names)
            if places:
                fault = f"{len(places)} columns named {name!r}"
                cure = "Choose others, or --skip the header and pass --no-header."
            elif _has_header(source):
                cure += " If the header is further down, --skip the lines above it."
            else:
                cure = f"It has no header, so its columns are column1 to column{len(source.names)}."
            raise ValueError(f"{source.label}: it has {fault}. {cure}")
        found[name] = places[0]
    return [found[name] for name in names]
