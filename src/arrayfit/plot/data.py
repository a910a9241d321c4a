"""A fit's rows as the few host columns that a plot needs."""

from typing import Any

import numpy as np

from arrayfit.design.encoding import ModelMatrix, Variable
from arrayfit.design.model import Model
from arrayfit.design.reading import read_scored
from arrayfit.design.tables import Column, Table, is_series, is_table, read_column
from arrayfit.linear.groups import GroupedFit
from arrayfit.plot.drawing import to_numpy


def as_rows(model: Model, *columns: np.ndarray) -> Any:
    """Values of the predictors, in the form that the fit reads."""
    if model.reader is None:
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)
    return {
        each.name: Column("date" if each.is_date else "number", values)
        for each, values in zip(model.reader.inputs, columns, strict=True)
    }


def predictors(model: Model, X: Any, count: int) -> tuple[tuple[Variable, ...], list[np.ndarray]]:
    variables = model.reader.inputs if model.reader else tuple(map(Variable, model.inputs))
    if len(variables) != count or any(each.levels for each in variables):
        raise ValueError(
            f"this plot needs a fit to {('one numeric column', 'two numeric columns')[count - 1]}, "
            f"not to {[each.name for each in variables]}. Use af.plot.predicted."
        )
    if is_series(X):
        columns = [read_column(X, variables[0].name).values]
    elif is_table(X):
        table = Table(X)
        names = [each.name for each in variables] if model.given_names else table.names
        columns = [table[name].values for name in names]
    else:
        matrix = to_numpy(X)
        columns = list(matrix.reshape(len(matrix), -1).T)
    if len(columns) != count:
        raise ValueError(f"X has {len(columns)} columns, but the fit has {count}.")
    return variables, list(map(to_numpy, columns))


def target(
    model: Model, X: Any, y: Any, weights: Any = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """y and the weights, with NaN in y where a row has no weight."""
    _, y, weights = read_scored(model, X, y, weights)
    if weights is None:
        return one_column(y), None
    weights = to_numpy(weights)
    return np.where(weights > 0, one_column(y), np.nan), weights


def fitted(fit: Any, X: Any, y: Any, weights: Any = None) -> np.ndarray:
    """Read with y, so that a level in a row that does not count is no error."""
    if is_table(X) and not isinstance(fit, GroupedFit):
        X = ModelMatrix(read_scored(fit._model, X, y, weights)[0], None)
    return one_column(fit.predict(X))


def one_column(array: Any) -> np.ndarray:
    values = to_numpy(array)
    if values.size != len(values):
        raise ValueError("a plot shows a single fit of one target, without batch axes.")
    return values.reshape(-1)


def target_name(model: Model) -> str:
    return model.targets[0] if model.targets else "y"
