"""A fit's rows as the few NumPy columns that a plot needs."""

from typing import Any, NamedTuple

import numpy as np

from arrayfit.toolkit import Column, Table, is_series, is_table, read_column, to_numpy


class Observed(NamedTuple):
    actual: np.ndarray  # NaN where a row has no weight
    fitted: np.ndarray
    weights: np.ndarray | None


def observed(fit: Any, X: Any, y: Any, weights: Any = None) -> Observed:
    actual, fitted, weights = fit.observed(X, y, weights)
    actual = one_column(actual)
    if weights is not None:
        weights = to_numpy(weights)
        actual = np.where(weights > 0, actual, np.nan)
    return Observed(actual, one_column(fitted), weights)


def predictors(fit: Any, X: Any, count: int) -> list[np.ndarray]:
    """The columns of X that the fit reads, which must be so many, and numeric."""
    names = [each.name for each in fit.inputs]
    if len(names) != count or any(each.levels for each in fit.inputs):
        wanted = "one numeric column" if count == 1 else "two numeric columns"
        raise ValueError(
            f"this plot needs a fit to {wanted}, not to {names}. Use af.plot.predicted."
        )
    if is_series(X):
        columns = [read_column(X, names[0]).values]
    elif is_table(X):
        table = Table(X)
        is_by_position = not fit.from_table and names == ["x0", "x1"][:count]
        columns = [table[name].values for name in (table.names if is_by_position else names)]
    else:
        matrix = to_numpy(X)
        columns = list(matrix.reshape(len(matrix), -1).T)
    if len(columns) != count:
        raise ValueError(f"X has {len(columns)} columns, but the fit has {count}.")
    return list(map(to_numpy, columns))


def as_rows(fit: Any, *columns: np.ndarray) -> Any:
    """Values of the predictors, in the form that the fit reads."""
    if not fit.from_table:
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)
    return {
        each.name: Column("date" if each.is_date else "number", values)
        for each, values in zip(fit.inputs, columns, strict=True)
    }


def heights(fit: Any, *columns: np.ndarray) -> np.ndarray:
    """The fitted values at these values of the predictors."""
    return one_column(fit.predict(as_rows(fit, *columns)))


def as_numbers(limits: tuple[Any, Any], is_date: bool) -> np.ndarray:
    return read_column(np.array(limits, "M8[us]" if is_date else float), "xlim").values


def one_column(array: Any) -> np.ndarray:
    values = to_numpy(array)
    if values.size != len(values):
        raise ValueError("a plot shows a single fit of one target, without batch axes.")
    return values.reshape(-1)


def target_name(fit: Any) -> str:
    return fit.targets[0] if fit.targets else "y"
