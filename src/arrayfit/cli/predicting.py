"""Predictions for a file, as one row for each of its rows."""

import csv
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

import arrayfit as af
from arrayfit.cli.dataset import Table, incomplete_rows, rows_of, take
from arrayfit.files import cells
from arrayfit.files.columns import Field
from arrayfit.files.reader import Files
from arrayfit.toolkit import FLAGS, UNSEEN, Column, codes_among, label_at

_BLOCK_CELLS = 2**21

Batch = dict[str, list[Any]]  # the output's columns


def inputs_of(fit: Any) -> list[af.Variable]:
    variables = list(fit.inputs)
    if isinstance(fit, af.GroupedFit):
        if fit.group_column is None:
            raise ValueError(
                "the model does not know which column holds its groups. Fit it to a table."
            )
        variables.append(af.Variable(fit.group_column, levels=tuple(fit.groups.tolist())))
    elif np.ndim(fit.n_obs):
        raise ValueError("the model is a batch of fits, and a file has rows for one.")
    return variables


def predictions(
    fit: Any, files: Files, keep: list[str], interval: str | None, level: float, weights: str | None
) -> Iterator[Batch]:
    if weights and interval != "prediction":
        raise ValueError("--weights needs --interval prediction.")
    variables, kept = inputs_of(fit), list(dict.fromkeys(files.find(keep)))
    names = [variable.name for variable in variables]
    if not fit.from_table and not files.has_header and len(files.names) == len(names):
        names = files.names  # neither side has names, so positions match
    fields = [
        *map(_field, map(files.field, files.find(names)), variables),
        *(Field(name, "text", verbatim=True) for name in kept),
        *(Field(name, "number") for name in files.find([weights] if weights else [])),
    ]
    files.read(fields, keep_blank=True)
    files.require_usable(fields, to_fit=False)
    size, done = max(_BLOCK_CELLS // sum(len(each.names) or 1 for each in fit.inputs), 256), 0
    for columns in zip(*map(Field.blocks, fields), strict=True):
        table = {
            each.name: _as_in_fit(column, each, done)
            for each, column in zip(variables, columns, strict=False)
        }
        texts = dict(zip(kept, columns[len(variables) :], strict=False))
        for rows in (slice(start, start + size) for start in range(0, rows_of(table), size)):
            carried = {
                name: [c.levels[i] for i in c.values] for name, c in take(texts, rows).items()
            }
            own = columns[-1].values[rows] if weights else None
            found = _predict(fit, take(table, rows), interval, level, own)
            for name in carried.keys() & found.keys():
                raise ValueError(
                    f"--keep {name} would stand beside the output's own column of that name."
                )
            yield carried | found
        done += rows_of(table)


def _field(found: Field, variable: af.Variable) -> Field:
    """The model, not the file, says what a column holds."""
    if variable.levels == FLAGS:
        return replace(found, kind="flag")
    if variable.levels and not any(isinstance(level, str) for level in variable.levels):
        return replace(found, kind="number")
    kind: Any = "date" if variable.is_date else "text" if variable.levels else "number"
    return replace(found, kind=kind, meant=frozenset(variable.levels or ()))


def _as_in_fit(column: Column, variable: af.Variable, first_row: int) -> Column:
    """Checked here, where an unseen level's row is known among all rows."""
    if variable.levels is None or variable.levels == FLAGS:
        return column
    known = [cells.level(level) if isinstance(level, str) else level for level in variable.levels]
    if len(set(known)) < len(known):
        raise ValueError(f"a file cannot tell the levels of {variable.name!r} apart.")
    codes = codes_among(column, known)
    if UNSEEN in codes:
        row = int(codes.argmin())
        raise ValueError(
            f"column {variable.name!r} has {label_at(column, row)!r} in data row "
            f"{first_row + row + 1}, which the model has not seen. It knows {known[:20]}."
        )
    return Column("category", codes, variable.levels)


def _predict(fit: Any, table: Table, interval: str | None, level: float, weights: Any) -> Batch:
    complete = ~incomplete_rows(table) & (weights is None or ~np.isnan(weights))
    own: Any = take(table, complete if complete.any() else slice(0, 0))
    if not fit.from_table and not isinstance(fit, af.GroupedFit):
        own = np.stack([column.values for column in own.values()], axis=1)
    names = ["prediction", *(["lower", "upper"] if interval else [])]
    has_several = not isinstance(fit, af.CurveFit) and np.ndim(fit.intercept) > np.ndim(fit.n_obs)
    targets = fit.coef.shape[-1] if has_several else 0
    values = np.full((len(names), len(complete), targets or 1), np.nan)
    if complete.any():
        weights = None if weights is None else weights[complete]
        limits = fit.interval(own, interval, level, weights) if interval else ()
        found = [fit.predict(own), *limits]
        values[:, complete] = np.reshape(found, (len(names), -1, targets or 1))
    suffixes = [f"_{name}" for name in fit.targets or range(targets)] if targets else [""]
    return {
        name + suffix: values[i, :, j].tolist()
        for j, suffix in enumerate(suffixes)
        for i, name in enumerate(names)
    }


def is_empty(batch: Batch) -> np.ndarray:
    return np.isnan(
        next(values for name, values in reversed(batch.items()) if name.startswith("prediction"))
    )


def write_csv(batches: Iterator[Batch], file: IO[str]) -> tuple[int, int]:
    """The number of rows, and of those without a prediction."""
    writer, rows, empty = csv.writer(file, lineterminator="\n"), 0, 0
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for batch in batches:
        if rows == 0:
            writer.writerow(map(_cell, batch))
        columns = [list(map(_cell, values)) for values in batch.values()]
        # Python leaves a lone carriage return unquoted, where it would start a row.
        risky = any("\r" in cell for column in columns for cell in column)
        (quoting if risky else writer).writerows(zip(*columns, strict=True))
        rows, empty = rows + len(columns[0]), empty + int(is_empty(batch).sum())
    return rows, empty


def _cell(value: str | float) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value)
    runs = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if runs and not cells.marks_of(value) and value != "-" else value
