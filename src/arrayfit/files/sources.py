"""Files as batches of cells, through DuckDB. Names and cells reach it only as parameters."""

import glob
import gzip
import io
import re
import shutil
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import mkstemp
from typing import Any, NamedTuple

from arrayfit.files.cells import MISSING
from arrayfit.files.layout import find_layout
from arrayfit.files.options import Reading

BATCH_CELLS = 2**20
_SAMPLE_ROWS = 2000
_CSV: dict[str, Any] = dict(
    auto_detect=False,
    header=False,
    quotechar='"',
    escapechar='"',
    comment="",
    compression="none",
    buffer_size=2**23,
)
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class NotPlainError(Exception):
    """The file needs to be read as text: a cell is no plain number, or a row is irregular."""


class Source(NamedTuple):
    label: str
    path: Path
    names: list[str]
    sample: list[list[str]]
    delimiter: str | None = None  # None for Parquet
    skipped: int = 0
    typed: frozenset[int] = frozenset()  # the columns that are not stored as text


def find_files(pattern: str) -> list[str]:
    if pattern == "-" or Path(pattern).is_file() or Path(pattern).is_fifo():
        return [pattern]
    found = sorted(path for path in glob.glob(pattern, recursive=True) if Path(path).is_file())
    if not found:
        raise ValueError(f"there is no file {pattern!r}.")
    return found


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Every failure to read as one message that names the file."""
    import csv

    import duckdb

    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{label}: it is not UTF-8 text. Name its encoding, as in --encoding cp1252 or utf-16."
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{label}: it is cut off or damaged: {error}.") from error
    except (ValueError, OSError, LookupError, csv.Error, duckdb.Error) as error:
        cause = " ".join(re.split("Possible|LINE", str(error))[0].split())
        if "unicode" in cause.lower():
            cause = "it is not UTF-8 text. Name its encoding, such as --encoding cp1252."
        elif isinstance(error, duckdb.Error):
            cause = f"it is cut off, damaged, or not one table. {cause}"
        raise ValueError(f"{label}: {cause}") from error


def open_source(file: str, reading: Reading, hints: list[str], scratch: Path) -> Source:
    label, suffix = "standard input" if file == "-" else file, Path(file).suffix.lower()
    with naming(label):
        if suffix in (".parquet", ".pq"):
            return _parquet(label, Path(file))
        if suffix in _WORKBOOKS:
            path = _sheet_as_csv(file, reading.sheet, reading.decimal or ".", scratch)
        elif suffix == ".gz" or reading.encoding or not Path(file).is_file():
            path = _plain_copy(file, reading.encoding, scratch)
        else:
            path = Path(file)
        delimiter, skipped, names, sample = find_layout(path, reading, hints)
        return Source(label, path, names, sample, delimiter, skipped)


def _plain_copy(file: str, encoding: str | None, scratch: Path) -> Path:
    """DuckDB would take a cut-off gzip stream for a whole one, and knows few encodings."""
    handle, path = mkstemp(dir=scratch)
    with open(handle, "wb") as copy, sys.stdin.buffer if file == "-" else open(file, "rb") as raw:
        stream: Any = io.BufferedReader(raw)
        stream = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
        if encoding is None:
            shutil.copyfileobj(stream, copy)
        else:
            text = io.TextIOWrapper(stream, encoding, newline="")
            copy.writelines(chunk.encode() for chunk in iter(lambda: text.read(2**20), ""))
    return Path(path)


def _sheet_as_csv(file: str, sheet: str | None, decimal: str, scratch: Path) -> Path:
    import csv

    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError as error:
        raise ValueError("Excel files need an extra: pip install 'arrayfit[excel]'.") from error

    def text(cell: Any) -> str:  # with a fourth decimal, the mark is in no doubt
        if not isinstance(cell, float):
            return str(cell)
        return (
            f"{cell:.0f}"
            if cell.is_integer()
            else repr(cell) + "0" * bool(re.fullmatch(r"-?\d+\.\d{3}", repr(cell)))
        ).replace(".", decimal)

    try:
        book = CalamineWorkbook.from_path(file)
        if sheet not in (None, *book.sheet_names):
            raise ValueError(f"it has no sheet {sheet!r}, only {book.sheet_names}.")
        open_sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
        filled = [
            name for name in book.sheet_names if sheet in (None, name) and open_sheet(name).height
        ]
        if len(filled) != 1:
            raise ValueError(
                f"it has the sheets {filled}. Choose one with --sheet."
                if filled
                else "it is empty."
            )
        rows = open_sheet(filled[0]).to_python()
    except CalamineError as error:
        raise ValueError(f"it is cut off, damaged, or no workbook: {error}") from error
    handle, path = mkstemp(dir=scratch)
    with open(handle, "w", encoding="utf-8", newline="") as copy:
        csv.writer(copy, delimiter="\t").writerows(map(text, row) for row in rows)
    return Path(path)


def _connect(memory: str = "4GB") -> Any:
    import duckdb

    settings: Any = {
        "autoinstall_known_extensions": False,
        "temp_directory": "",
        "memory_limit": memory,
    }
    connection = duckdb.connect(config=settings)
    connection.execute("set streaming_buffer_size = '32MB'; set enable_progress_bar = false")
    return connection


def _literal(path: Path) -> str:
    return glob.escape(str(path.resolve()))


def _parquet(label: str, path: Path) -> Source:
    with _connect() as connection:
        found = connection.execute(
            f"select columns(*)::varchar from read_parquet(?) limit {_SAMPLE_ROWS}",
            [_literal(path)],
        )
        names = [column[0] for column in found.description]
        sample = [[cell or "" for cell in row] for row in found.fetchall()]
        types = connection.read_parquet(_literal(path)).types
        typed = frozenset(j for j, each in enumerate(types) if each != "VARCHAR")
        return Source(label, path, names, sample, typed=typed)


def read_batches(
    source: Source, wanted: list[tuple[int, bool]], decimal: str, *, careful: bool, verbatim: bool
) -> Generator[Any, None, None]:
    """Arrow batches of the columns at those positions, each as floats (if true) or as text.

    One more column says whether the row is a line of text with all its other cells empty.
    The `careful` way takes irregular rows, and reads text alone. It adds a last column: 1 for a
    row with more cells than the header, and -1 for one with fewer.
    """
    import duckdb

    count, rows = len(source.names), max(BATCH_CELLS // len(wanted), 2048)
    picks = [
        f"coalesce(#{j + 1}::double, 'nan')" if as_float else f"#{j + 1}::varchar"
        for j, as_float in wanted
    ]
    others = ", ".join(
        [*(f"#{j + 1}" for j in sorted({*range(count)} - dict(wanted).keys())), "''"]
    )
    picks.append(f"trim(concat({others})) = ''" if source.delimiter else "false")
    picks[-1] = f"({picks[-1]})::tinyint"
    if careful and source.delimiter:
        extra = f"trim(concat(#{count + 1}, #{count + 2})) != ''"
        picks.append(f"case when {extra} then 1 when #{count} is null then -1 else 0 end")
    floats = {j for j, as_float in wanted if as_float} - {
        j for j, as_float in wanted if not as_float
    }
    # Padding gives an absent cell as null, which must then differ from an empty one.
    nulls = (
        ["\x01"] if careful else [""] if verbatim else [text for text in MISSING if text != "None"]
    )
    layout: dict[str, Any] = dict(
        columns={
            f"c{j}": "double" if j in floats else "varchar" for j in range(count + 2 * careful)
        },
        delimiter=source.delimiter,
        skiprows=source.skipped,
        na_values=nulls,
        decimal=decimal if floats else ".",
        null_padding=careful,
        parallel=not careful,
        strict_mode=not careful,
    )
    # DuckDB keeps a CSV file's buffers until it reaches its limit.
    with _connect(f"{200 + count // 4}MB" if source.delimiter else "4GB") as connection:
        try:
            path = _literal(source.path)
            table = (
                connection.read_csv(path, **layout, **_CSV)
                if source.delimiter
                else connection.read_parquet(path)
            )
            named = (f"{pick} as c{j}" for j, pick in enumerate(picks))
            yield from table.project(", ".join(named)).to_arrow_reader(rows)
        except (duckdb.Error, OSError) as error:
            if careful:
                raise
            raise NotPlainError from error
