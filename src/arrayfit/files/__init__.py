"""From files as people save them to columns, with every guess checked against all of the data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from arrayfit.files.options import Reading


def read_table(
    files: str | Path | Sequence[str | Path],
    columns: Sequence[str] | None = None,
    *,
    na: Any = None,
    skip: int | None = None,
    drop_rows: Any = None,
    keep_rows: Any = None,
    dates: str | None = None,
    categorical: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Any:
    """Text, Parquet or Excel files as a pandas table, read as the command line reads them.

    The keywords settle what the files leave in doubt. An error names the one that it needs.

    Args:
        files: a path, a glob, a folder of Parquet files, or a list of them.
        columns: those to read. By default all.
        na: more texts or numbers that mean missing. With "" among them, or empty, they are the
            only ones, and no value is suspected of being a code.
        skip: the number of lines above the header.
        drop_rows, keep_rows: data rows, by their number from 1 or by their label, that
            are to be left out, or that are data though they look like totals.
        dates: "dmy", "mdy", "ymd" or a `strptime` pattern. Add "from 1930" for short years.
        categorical: columns to take as categories, whatever they hold.
        delimiter, decimal, header, encoding, sheet: as in pandas. " " is any run of blanks.

    Returns:
        A `pandas.DataFrame` of floats, booleans, times in UTC and categories.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     path = Path(folder, "co2.txt")
        ...     _ = path.write_text("# year  ppm\\n2020  414.2\\n2021  -99.99\\n")
        ...     read_table(path, na=[-99.99]).ppm.tolist()
        [414.2, nan]
    """
    import pandas as pd

    from arrayfit.files.reader import open_files

    def texts(given: Any) -> tuple[str, ...]:
        listed = given if pd.api.types.is_list_like(given) else [given]
        return tuple(str(each) for each in listed if each is not None)

    is_empty = pd.api.types.is_list_like(na) and len(na) == 0
    reading = Reading(
        decimal,
        dates,
        encoding,
        header,
        sheet,
        delimiter,
        skip,
        na=("",) if is_empty else texts(na),
        drop_rows=texts(drop_rows),
        keep_rows=texts(keep_rows),
        categorical=texts(categorical),
    )
    patterns = [str(files)] if isinstance(files, str | Path) else list(map(str, files))
    columns = [columns] if isinstance(columns, str) else list(map(str, columns or ()))
    with open_files(patterns, reading, columns) as opened:
        fields = list(map(opened.field, opened.find(columns or opened.names)))
        opened.read(fields)
        opened.require_usable(fields, to_fit=True)
        read = [each.whole() for each in fields]

    def series(column: Any) -> Any:
        if column.has_levels:
            return pd.Categorical.from_codes(column.values, column.levels)
        if column.kind == "date":
            return (column.values * 86400e6).round().astype("M8[us]")
        return pd.array(column.values, "boolean") if column.levels else column.values

    return pd.DataFrame(dict(zip(columns or opened.names, map(series, read), strict=True)))
