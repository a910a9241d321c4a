"""Finding files, and bringing each into one of two forms: UTF-8 text or Parquet."""

import csv
import glob
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import mkstemp
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from arrayfit.files.layout import Layout, find_layout
from arrayfit.files.options import Reading

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Source(NamedTuple):
    label: str
    path: Path
    partition: dict[str, str]  # the columns that folders such as year=2020 stand for
    layout: Layout
    prefix: str = ""  # before a row's number, to tell it from that row of the other files

    @property
    def names(self) -> list[str]:
        return [*self.layout.names, *(n for n in self.partition if n not in self.layout.names)]


def find_files(patterns: Iterable[str]) -> list[str]:
    """Each file once, however often and by whatever name it is given."""
    found: dict[Any, str] = {}
    for pattern in patterns:
        files = [pattern]
        if Path(pattern).is_dir():  # Spark and Arrow skip what begins with an underscore
            below = sorted(glob.glob("**", root_dir=pattern, recursive=True))
            is_part = re.compile(r"(?i)([^_/][^/]*/)*[^_/][^/]*\.(parquet|pq)").fullmatch
            files = [
                f for each in filter(is_part, below) if os.path.isfile(f := f"{pattern}/{each}")
            ]
        elif pattern != "-" and not Path(pattern).exists():
            files = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
        if not files:
            raise ValueError(f"there is no file {pattern!r}.")
        for file in files:  # by inode and device
            found.setdefault(file if file == "-" else os.stat(file)[1:3], file)
    return list(found.values())


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Every failure to read as one message that names the file."""
    try:
        yield
    except UnicodeError as error:
        cause = "it is not UTF-8 text. Name its encoding, as in --encoding cp1252 or utf-16."
        raise ValueError(f"{label}: {cause}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"{label}: it is cut off, damaged, or not one table: {error}") from error
    except (ValueError, LookupError) as error:
        raise ValueError(f"{label}: {error}") from error


def open_source(file: str, reading: Reading, hints: Sequence[str], scratch: Path) -> Source:
    label, path = "standard input" if file == "-" else file, Path(file)
    folders = list(takewhile(lambda folder: "=" in folder[1:], reversed(path.parent.parts)))
    pairs = (each.replace("__HIVE_DEFAULT_PARTITION__", "").split("=", 1) for each in folders[::-1])
    partition = {unquote(name): unquote(value) for name, value in pairs}
    with naming(label):
        if path.suffix.lower() in (".parquet", ".pq"):
            import pyarrow.parquet as pq

            schema = pq.read_schema(path)
            return Source(label, path, partition, Layout(None, 0, schema.names, []))
        if path.suffix.lower() in _WORKBOOKS:
            path = _copy(_sheet_lines(file, reading), scratch)
            reading = reading._replace(delimiter="\t")
        elif path.suffix.lower() == ".gz" or reading.encoding or not path.is_file():
            path = _copy(_decoded(file, reading.encoding), scratch)
        return Source(label, path, partition, find_layout(path, reading, hints))


def _copy(texts: Iterable[str], scratch: Path) -> Path:
    handle, path = mkstemp(dir=scratch)
    with open(handle, "w", encoding="utf-8", newline="") as copy:
        copy.writelines(texts)
    return Path(path)


def _decoded(file: str, encoding: str | None) -> Iterator[str]:
    with sys.stdin.buffer if file == "-" else open(file, "rb") as raw:
        stream: Any = io.BufferedReader(raw)
        stream = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
        text = io.TextIOWrapper(stream, encoding or "utf-8", newline="")
        yield from iter(lambda: text.read(2**20), "")


def _sheet_lines(file: str, reading: Reading) -> Iterator[str]:
    sheet, decimal = reading.sheet, reading.decimal or "."
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError as error:
        raise ValueError("Excel files need an extra: pip install 'arrayfit[excel]'.") from error

    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return '"' + str(cell).replace('"', '""') + '"' if cell != "" else ""
        # With a fourth decimal, the mark is in no doubt.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell).removesuffix(".0")).replace(".", decimal)

    try:
        book = CalamineWorkbook.from_path(file)
        if sheet not in (None, *book.sheet_names):
            raise ValueError(f"it has no sheet {sheet!r}, only {book.sheet_names}.")
        names = book.sheet_names if sheet is None else [sheet]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        tables = {name: sheets[name].to_python(reading.skip is None) for name in names}
    except CalamineError as error:
        raise ValueError(f"it is cut off, damaged, or no workbook: {error}") from error
    if len(filled := [name for name in names if tables[name]]) > 1:
        raise ValueError(f"it has the sheets {filled}. Choose one with --sheet.")
    return ("\t".join(map(text, row)) + "\n" for name in filled for row in tables[name])
