"""From a CSV file to a regression problem, without a silent change of model."""

import difflib
import glob
import re
from pathlib import Path

import numpy as np

from arrayfit.cli.dataset import Dataset

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "?", "."]
# A number to a person but not to a parser: separators, currency, percent, accounting brackets.
_DRESSED_NUMBER = re.compile(r"[\s(+\-−$€£¥]*[.,]?\d[\d\s.,'’]*(e[+-]?\d+)?[\s)%$€£¥-]*", re.I)


def read_dataset(path: Path, target: str, features: list[str] | None, decimal: str) -> Dataset:
    """The target and the named features, or every other numeric column."""
    table = _read_csv(path, decimal)
    target = _find_column(target, list(table))
    chosen = [_find_column(name, list(table)) for name in features or ()]
    if target in chosen:
        raise ValueError(f"{target!r} is the target, so it cannot also be a feature.")
    wanted = [target, *dict.fromkeys(chosen or (name for name in table if name != target))]

    numbers = {name: _as_numbers(name, table[name], decimal) for name in wanted}
    ignored = [name for name, column in numbers.items() if column is None]
    for name in set(ignored) & {target, *chosen}:
        raise ValueError(f"column {name!r} holds no numbers. Choose a numeric column.")
    columns = {name: column for name, column in numbers.items() if column is not None}
    if len(columns) < 2:
        raise ValueError(f"{path.name} has no numeric column beside {target!r} to fit it with.")

    values = np.column_stack(list(columns.values()))
    _refuse_infinity_and_totals(values, list(columns))
    missing = np.isnan(values)
    complete = ~missing.any(axis=1)
    if not complete.any():
        emptiest = list(columns)[missing.sum(axis=0).argmax()]
        raise ValueError(
            f"every row has a missing value, most often in {emptiest!r}. "
            "Choose other columns with --features."
        )
    dropped = int(np.sum(~complete & ~missing.all(axis=1)))
    return Dataset(
        values[complete, 1:], values[complete, 0], list(columns)[1:], target, ignored, dropped
    )


def _read_csv(path: Path, decimal: str) -> dict[str, np.ndarray]:
    import duckdb

    try:
        with duckdb.connect() as connection:
            table = connection.read_csv(
                glob.escape(str(path.resolve())),
                na_values=_MISSING,
                decimal=decimal,
                comment="",  # or a row that starts with #N/A could vanish uncounted
                sample_size=-1,
            ).fetchnumpy()
    except duckdb.Error as error:
        cause = " ".join(str(error).split("Possible")[0].split("The search space")[0].split())
        raise ValueError(
            f"{path.name} is not a UTF-8 CSV file with one kind of line end and the same number "
            f"of cells on each line. {cause}"
        ) from error
    if not len(next(iter(table.values()))):
        raise ValueError(f"{path.name} has no rows of data.")
    return {name: np.asanyarray(column) for name, column in table.items()}


def _find_column(name: str, columns: list[str]) -> str:
    folded = {column.strip().casefold(): column for column in columns}
    key = name.strip().casefold()
    if name in columns or key in folded:
        return name if name in columns else folded[key]
    nearest = difflib.get_close_matches(key, folded, n=1)
    hint = (
        f"Did you mean {folded[nearest[0]]!r}?"
        if nearest
        else f"The columns were read as {columns}. If that is wrong, remove any lines above the "
        "header, and any with another number of cells."
    )
    raise ValueError(f"there is no column {name!r}. {hint}")


def _as_numbers(name: str, column: np.ndarray, decimal: str) -> np.ndarray | None:
    """The column as floats, or None if it is text, dates or empty.

    A column of numbers with a few other cells is an error: leaving it out would change the model.
    """
    present = ~np.ma.getmaskarray(column)
    if not present.any() or column.dtype.kind not in "biufO":
        return None
    if column.dtype.kind != "O":
        return np.ma.filled(column.astype(np.float64), np.nan)

    numbers = np.full(len(column), np.nan)
    strays, numeric = [], 0
    for row, cell in zip(np.flatnonzero(present), np.asarray(column)[present], strict=True):
        text = str(cell).strip()
        if text in _MISSING:
            continue
        try:
            # Swapping the marks makes float() refuse whichever is not the decimal one.
            numbers[row] = float(text.translate({ord(decimal): ".", ord("."): decimal}))
            numeric += 1
        except ValueError:
            strays.append((row, text))
    dressed = sum(
        bool(_DRESSED_NUMBER.fullmatch(text)) for _, text in strays if text[1:].count("-") < 2
    )
    if 2 * (numeric + dressed) < numeric + len(strays) or not numeric + dressed:
        return None
    for row, text in strays:
        raise ValueError(
            f"column {name!r} is numeric, but data row {row + 1} holds {text!r}. Write a plain "
            "number there or leave the cell empty; pass --decimal if the file has another "
            "decimal mark; or choose other columns with --features."
        )
    return numbers


def _refuse_infinity_and_totals(values: np.ndarray, names: list[str]) -> None:
    for row, column in np.argwhere(np.isinf(values))[:1]:
        raise ValueError(f"column {names[column]!r} is infinite in data row {row + 1}. Replace it.")
    last = np.flatnonzero(~np.isnan(values).all(axis=1))[-1]
    totals, given = np.nansum(values[:last], axis=0), ~np.isnan(values[last])
    adds_up = np.isclose(values[last], totals, rtol=1e-6, atol=0)
    # Centred columns add up to zero, and doubling ones to nearly the next value.
    if last > 2 and given.all() and adds_up[0] and totals[0] != 0 and adds_up.mean() > 0.5:
        raise ValueError(f"data row {last + 1} is the total of the rows above it. Remove it.")
