"""One pass over a file, a block of rows at a time.

The first rows only suggest which columns are plain numbers. Arrow reads those strictly, and gives
a block as text if one cell objects.
"""

import csv
import io
import re
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from arrayfit.backends import progress_bar
from arrayfit.files.cells import matches, without
from arrayfit.files.header import is_value
from arrayfit.files.layout import Layout
from arrayfit.files.options import Reading
from arrayfit.files.sources import Source
from arrayfit.files.spool import Piece

NO_MARK = "\x01"  # as the decimal mark, it lets only whole numbers pass
LABEL_COLUMNS = 3  # how many of the first columns are searched for a row's label
DATA, BLANK, SHORT, LONG = range(4)  # what a row may be. A footnote counts as blank.
_FAULTS = {
    SHORT: "fewer cells than the header. The file may be cut off.",
    LONG: "more cells than the header. A cell that holds the delimiter needs quotes.",
}
_BLOCK_BYTES, _FEWEST_ROWS, _MOST_THREADS = 2**23, 1000, 8

#: Columns of floats or of text, what each row is, and the share of the file that has been read.
Blocks = Generator[tuple[list[Any], np.ndarray, float], None, None]


def suggest_plain(source: Source, reading: Reading) -> tuple[set[int], str, set[str]]:
    """The columns of plain numbers, the decimal mark to read them with, and the marks proven."""
    layout = source.layout
    if not layout.delimiter:
        return set(range(len(layout.names))), NO_MARK, set()
    rows = (row for row in layout.sample if len(row) >= len(layout.names))
    absent = reading.marks
    texts = ["\n".join({*map(str.strip, cells)} - absent) for cells in zip(*rows, strict=False)]
    plain, proven = {}, set()
    for mark in ".,":
        pattern = re.compile(rf"([-+]?\d*\{mark}?\d+([eE][+-]?\d+)?(\n|$))*+", re.ASCII)
        plain[mark] = {j for j, text in enumerate(texts) if pattern.fullmatch(text)}
        proof = re.compile(rf"^(?![-+]?[1-9]\d?\d?\{mark}\d{{3}}$).*\{mark}", re.M)
        proven |= {mark} if any(proof.search(texts[j]) for j in plain[mark]) else set()
    mark = reading.decimal or "".join(proven) or "." * (layout.delimiter in (",", " "))
    if mark in plain:
        return plain[mark], mark, proven
    return plain["."] & plain[","], NO_MARK, proven


def scan(
    source: Source, positions: list[int], floats: set[int], decimal: str,
    reading: Reading, spool: IO[bytes], keep_blank: bool,
) -> Iterator[list[Piece]]:  # fmt: skip
    """For each block, a piece of each column at those positions: as floats if possible."""
    own, done = sorted({j for j in positions if j < len(source.layout.names)}), 0
    if source.layout.delimiter:
        blocks = _text_blocks(source, own, floats, decimal, reading.marks)
    else:
        blocks = _parquet_blocks(source, own, floats)
    codes = reading.codes

    def stored(values: Any) -> Any:
        if values.type != "double":
            return values.dictionary_encode("encode")
        # to_numpy loads pandas.
        return without(np.array(values) if values.null_count else np.from_dlpack(values), codes)

    with closing(blocks), progress_bar("reading") as show:
        for arrays, kinds, share in blocks:
            rows: Any = range(done + 1, (done := done + len(kinds)) + 1)
            kept = (kinds != BLANK) | keep_blank
            for row in (each.removeprefix(source.prefix) for each in reading.drop_rows):
                if row.isdigit():
                    kept &= np.array(rows) != int(row)
                    continue
                for labels in arrays[:LABEL_COLUMNS]:
                    kept &= ~matches(labels.cast("string"), rf"^\s*\Q{row}\E\s*$")
            for i in np.flatnonzero(kept & (kinds >= SHORT))[:1]:
                raise ValueError(
                    f"data row {rows[i]} has {_FAULTS[kinds[i]]} To leave the row out, pass "
                    f"--drop-rows {source.prefix}{rows[i]}."
                )
            if not kept.all():
                rows, arrays = np.array(rows)[kept], [each.filter(kept) for each in arrays]
            cells = dict(zip(own, arrays, strict=True))
            for j in {*positions} - {*own}:
                cells[j] = pa.repeat(source.partition[source.names[j]], len(rows))
            if len(rows):
                pieces = {j: Piece(source, rows, spool).holding(stored(cells[j])) for j in cells}
                yield [pieces[j] for j in positions]
            show(done, round(done / share), "rows")


def _parquet_blocks(source: Source, positions: list[int], floats: set[int]) -> Blocks:
    import pyarrow.parquet as pq

    def plain(column: Any, j: int) -> Any:
        if pa.types.is_duration(column.type):
            column = pc.divide(column, timedelta(days=1))
        if pa.types.is_nested(kind := column.type) or "binary" in str(kind):
            return pa.array([str(cell or "") for cell in column.to_pylist()], "string")
        is_number = re.match("u?int|float|double|halffloat|decimal", str(kind)) and j in floats
        return column.cast("double" if is_number else "string", safe=False)

    names = source.layout.names
    with pq.ParquetFile(source.path) as file:
        size = max(_BLOCK_BYTES // 8 // len(positions), _FEWEST_ROWS)
        for i, batch in enumerate(
            file.iter_batches(size, columns=[names[j] for j in positions]), 1
        ):
            share = min(i * size / file.metadata.num_rows, 1)
            yield [plain(batch[names[j]], j) for j in positions], np.full(len(batch), DATA), share


def _text_blocks(
    source: Source, positions: list[int], floats: set[int], decimal: str, marks: set[str]
) -> Blocks:
    """`positions` begins with 0, since the first cell tells a footnote from data."""
    layout, threads = source.layout, min(pa.cpu_count(), _MOST_THREADS)
    row_bytes = sum(len(cell) + 1 for row in layout.sample[:1] for cell in row)
    parse = partial(_parse, layout, positions, floats, decimal, marks)
    with source.path.open("rb") as file, ThreadPoolExecutor(threads) as pool:
        file.seek(layout.start)
        texts = iter(partial(_whole_rows, file, max(_BLOCK_BYTES, _FEWEST_ROWS * row_bytes)), b"")
        pending = [pool.submit(parse, text) for text in islice(texts, threads)]
        while pending:
            pending += [pool.submit(parse, text) for text in islice(texts, 1)]
            yield *pending.pop(0).result(), file.tell() / source.path.stat().st_size


def _whole_rows(file: IO[bytes], size: int) -> bytes:
    """About that many bytes, up to a line end outside quotes."""
    start = file.tell()
    size = file.seek(start + size) + len(file.readline()) - start
    file.seek(start)
    parts = [file.read(size)]
    quotes = parts[0].count(b'"') if b'"' in parts[0] else 0
    while quotes % 2 and parts[-1] and len(parts) < _FEWEST_ROWS:  # or else it is a sign for inches
        parts.append(file.readline())
        quotes += parts[-1].count(b'"')
    return b"".join(parts)


def _parse(
    layout: Layout, positions: list[int], floats: set[int], decimal: str, marks: set[str],
    text: bytes,
) -> tuple[list[Any], np.ndarray]:  # fmt: skip
    width, delimiter = len(layout.names), layout.delimiter or ","
    if delimiter == " ":
        text = b"\n".join([b" ".join(line.split()) for line in text.splitlines()]) + b"\n"

    def columns(text: bytes, floats: set[int], positions: Iterable[int] = positions) -> list[Any]:
        types = {str(j): pa.float64() if j in floats else pa.string() for j in positions}
        # Arrow converts column by column, which is quick only if the text stays in the cache.
        names, cached = list(map(str, range(width))), max(2**18, 200 * width, len(text) // 32)
        table = read_csv(
            pa.py_buffer(text),
            ReadOptions(use_threads=False, block_size=cached, column_names=names),
            ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=width > 1
            ),
            ConvertOptions(
                column_types=types, include_columns=types, null_values=marks, decimal_point=decimal
            ),
        )
        return [each.chunk(0) for each in table.combine_chunks().columns]

    holds_values = any(is_value(row[0]) for row in layout.sample[:20])
    with suppress(pa.ArrowInvalid):
        found = columns(text, floats)
        rows = len(found[0])
        # A quote that is never closed swallows lines, and Arrow takes one after a space for text.
        is_odd = b'"' in text and (text.count(b"\n") > rows or f'{delimiter} "'.encode() in text)
        is_odd |= b"#" in text and b"\n# " in text
        lone = _lone_cells(found) if width > 1 else set()
        if not is_odd and not (holds_values and not all(map(is_value, lone - {""}))):
            # Among floats, an empty cell and NA are alike. Only a row of the first is blank.
            cells = columns(text, set(), range(width)) if "" in lone else None
            is_blank = np.all([~matches(each, r"\S") for each in cells], 0) if cells else False
            return found, np.where(is_blank, BLANK, np.full(rows, DATA))
    text, kinds = _tidy(text, width, delimiter, holds_values)
    with suppress(pa.ArrowInvalid):
        return columns(text, floats), kinds
    return columns(text, set()), kinds


def _lone_cells(columns: list[Any]) -> set[str]:
    """The first cells of the rows that have no other, which may be blank or footnotes."""
    first, *others = columns
    if any(each.type == "double" and not each.null_count for each in others):
        return set()
    empty = [np.array(c.is_null()) if c.type == "double" else ~matches(c, r"\S") for c in others]
    cells = first.filter(np.all([np.ones(len(first), bool), *empty], axis=0))
    if cells.type == "double":
        return {""} if cells.null_count else set()
    return set(map(str.strip, cells.unique().to_pylist()))


def _tidy(text: bytes, width: int, delimiter: str, holds_values: bool) -> tuple[bytes, np.ndarray]:
    """The rows with `width` cells each, and what each of them is."""
    lines = io.StringIO(text.decode(), newline="").readlines()
    read = partial(csv.reader, lines, delimiter=delimiter, skipinitialspace=True)
    rows = list(read())
    rows = list(read(strict=True)) if len(rows) < len(lines) else rows
    rows = [row or [""] for row in rows if row or width == 1]
    kinds, is_foot = np.full(len(rows), DATA), True
    for i, row in reversed(list(enumerate(rows))):
        if len(row) == width and row[-1].strip() and not row[0].startswith("#"):
            is_foot = False
            continue
        first, is_short = row[0].strip(), len(row) < width
        is_alone = width > 1 and not "".join(row[1:]).strip()
        # Above more data, a remark may head another table. One word at the very end may be cut off.
        is_cut = i == len(rows) - 1 and " " not in first and not text.endswith((b"\n", b"\r"))
        is_remark = (
            is_alone and (holds_values or is_short) and re.search(r"(?i)[a-z]{4}|^```", first)
        )
        is_comment = re.match(r"#( |$)", first) or (is_short and first.startswith("#"))
        if (is_alone and not first) or (is_remark and is_foot and not is_cut) or is_comment:
            kinds[i] = BLANK
        elif is_short or "".join(row[width : width + 1]).strip():  # a note may follow a gap
            kinds[i] = SHORT if is_short else LONG
        is_foot &= kinds[i] != DATA
        rows[i] = row[:width] if kinds[i] == DATA else [""] * width
    tidy = io.StringIO()
    csv.writer(tidy, delimiter=delimiter).writerows(rows)
    return tidy.getvalue().encode(), kinds
