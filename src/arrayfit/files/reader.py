"""One or more files as one table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from arrayfit.backends import progress_bar
from arrayfit.design.tables import suggest
from arrayfit.files import cells
from arrayfit.files.kinds import Field, classify
from arrayfit.files.options import Reading, folded
from arrayfit.files.sources import (
    NotPlainError,
    Source,
    find_files,
    naming,
    open_source,
    read_batches,
)
from arrayfit.files.spool import Spool
from arrayfit.files.totals import Totals

_MOST_LEVELS = 2**20


class Files:
    """Columns are matched by name across files. What they hold is judged from the first."""

    def __init__(self, sources: list[Source], reading: Reading, stack: ExitStack) -> None:
        self._sources, self._reading, self._stack = sources, reading, stack
        self.names = sources[0].names
        self.has_header = _has_header(self.names)
        self.categorical = set(map(self.find, reading.categorical))

    def find(self, name: str) -> str:
        """The column's name as the file spells it."""
        with naming(self._sources[0].label):
            return self.names[_position(name, self.names)]

    def field(self, name: str) -> Field:
        source = self._sources[0]
        name = self.find(name)
        # Parquet has nulls of its own.
        meant = frozenset(() if source.delimiter else filter(None, cells.MISSING))
        if name in self.categorical:
            return Field(name, "text", meant=meant)
        sample = _sample(source, _position(name, self.names))
        decimal = "," if any("," in text for text in sample) else "."
        return replace(classify(name, sample, decimal, has_header=self.has_header), meant=meant)

    def read(self, fields: Sequence[Field], *, to_fit: bool) -> Spool:
        """Rows `to_fit` are checked for totals, and blank ones are left out."""
        for careful in (False, True):
            spool = Spool([replace(each, levels={}, order=self._reading.dates) for each in fields])
            self._stack.callback(spool.close)
            try:
                with progress_bar("reading") as show:
                    for source in self._sources:
                        with naming(source.label):
                            self._read_source(source, spool, careful, to_fit, show)
                break
            except NotPlainError:
                spool.close()
        if not sum(spool.sizes):
            raise ValueError(f"{self._sources[0].label}: it has no rows of data.")
        return spool

    def _read_source(
        self, source: Source, spool: Spool, careful: bool, to_fit: bool, show: Any
    ) -> None:
        fields = spool.fields
        positions = [_position(each.name, source.names) for each in fields]
        numeric = [j for j, each in zip(positions, fields, strict=True) if each.kind == "number"]
        decimal = self._decimal(source, [j for j in numeric if j not in source.typed])
        marks = ["." if j in source.typed else decimal for j in positions]
        wanted = [
            (j, each.is_plain and not careful and _is_plain(source, j, mark))
            for j, each, mark in zip(positions, fields, marks, strict=True)
        ]
        totals, done, expected = Totals(fields), 0, _expected_rows(source)
        verbatim = any(each.verbatim or each.meant for each in fields)
        with closing(
            read_batches(source, wanted, decimal, careful=careful, verbatim=verbatim)
        ) as batches:
            for batch in batches:
                columns = [
                    each.read(column, mark, done)
                    for each, column, mark in zip(fields, batch.columns, marks, strict=False)
                ]
                blank = _blank_rows(fields, columns)
                if batch.num_columns > len(fields) + 1:
                    _require_whole_rows(batch.columns[-1].to_numpy(), blank, done)
                blank &= np.from_dlpack(batch.columns[len(fields)]) > 0
                _require_usable(fields, columns, done)
                if to_fit:
                    totals.watch(columns)
                done += len(blank)
                spool.append(
                    [values[~blank] for values in columns] if to_fit and blank.any() else columns
                )
                show(done, max(expected, done), "rows")
        totals.check()

    def _decimal(self, source: Source, positions: list[int]) -> str:
        if self._reading.decimal:
            return self._reading.decimal
        own = [text for j in positions for text in _sample(source, j)]
        if positions and source.delimiter != ";" and not any("," in text for text in own):
            return "."
        try:
            return cells.decimal_mark(own, source.delimiter or "")
        except ValueError:  # the other columns may tell
            texts = (t for row in source.sample for j, t in enumerate(row) if j not in source.typed)
            return cells.decimal_mark(texts, source.delimiter or "")


@contextmanager
def open_files(
    patterns: Sequence[str], reading: Reading, hints: Sequence[str] = ()
) -> Iterator[Files]:
    """`hints` are columns that the files should have, which help to find the header."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="arrayfit-")))
        files = [file for pattern in patterns for file in find_files(pattern)]
        yield Files(
            [open_source(file, reading, list(hints), scratch) for file in files], reading, stack
        )


def _has_header(names: list[str]) -> bool:
    return not all(re.fullmatch(r"column\d+", name) for name in names)


def _position(name: str, names: list[str]) -> int:
    found = [j for j, other in enumerate(names) if other == name]
    found = found or [j for j, other in enumerate(names) if folded(other) == folded(name)]
    if len(found) > 1:
        raise ValueError(f"it has {len(found)} columns named {name!r}. Rename all but one.")
    if not found:
        cure = (
            f"It has no header, so its columns are column1 to column{len(names)}."
            if not _has_header(names)
            else suggest(name, names)
        )
        raise ValueError(f"it has no column {name!r}. {cure}")
    return found[0]


def _sample(source: Source, position: int) -> list[str]:
    return [row[position] for row in source.sample if len(row) > position]


def _is_plain(source: Source, position: int, decimal: str) -> bool:
    return not any(("." if decimal == "," else ",") in text for text in _sample(source, position))


def _expected_rows(source: Source) -> int:
    row_bytes = sum(len(cell) + 1 for row in source.sample for cell in row) / max(
        len(source.sample), 1
    )
    return int(source.path.stat().st_size / max(row_bytes, 1))


def _blank_rows(fields: list[Field], columns: list[np.ndarray]) -> np.ndarray:
    blank = np.ones(len(columns[0]), bool)
    for each, values in zip(fields, columns, strict=True):
        if each.verbatim:
            blank &= np.isin(
                values, [code for text, code in each.levels.items() if not text.strip()]
            )
        else:
            blank &= values < 0 if each.kind == "text" else np.isnan(values)
        if not blank.any():
            break
    return blank


def _require_whole_rows(surplus: np.ndarray, blank: np.ndarray, first_row: int) -> None:
    for row in np.flatnonzero((surplus > 0) | ((surplus < 0) & ~blank))[:1]:
        fault, cure = "more", "Quote the cells that hold the delimiter."
        if surplus[row] < 0:
            fault, cure = "fewer", "The file may be cut off. Complete or remove that row."
        raise ValueError(
            f"data row {first_row + row + 1} has {fault} cells than the header. {cure}"
        )


def _require_usable(fields: list[Field], columns: list[np.ndarray], first_row: int) -> None:
    for each, values in zip(fields, columns, strict=True):
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise ValueError(
                f"column {each.name!r} is infinite in data row {first_row + row + 1}. Replace it."
            )
        if len(each.levels) > _MOST_LEVELS and not each.verbatim:
            raise ValueError(
                f"column {each.name!r} has over {_MOST_LEVELS:,} different texts. Leave it out."
            )


def read_table(
    files: str | Path | Sequence[str | Path], columns: Sequence[str] | None = None, **options: Any
) -> Any:
    """CSV, TSV, Parquet or Excel files as a pandas table, read as the command line reads them.

    Args:
        files: a path, a glob, or a list of them.
        columns: those to read. By default all.
        options: `decimal`, `dates`, `encoding`, `header`, `sheet` and `categorical`.
    """
    import pandas as pd

    patterns = [str(files)] if isinstance(files, str | Path) else list(map(str, files))
    with open_files(patterns, Reading(**options), columns or ()) as opened:
        fields = list(map(opened.field, columns or opened.names))
        read = opened.read(fields, to_fit=True).whole()

    def series(column: Any) -> Any:
        if column.has_levels:
            return pd.Categorical.from_codes(column.values, column.levels)
        if column.kind == "date":
            return (column.values * 86400e6).round().astype("M8[us]")
        return pd.array(column.values, "boolean") if column.levels else column.values

    return pd.DataFrame(dict(zip(columns or opened.names, map(series, read), strict=True)))
