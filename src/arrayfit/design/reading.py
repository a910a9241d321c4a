"""From tables and series to the arrays of a fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, backend_of, is_foreign
from arrayfit.design.encoding import ModelMatrix, Reader, learn_encoding
from arrayfit.design.formulas import FormulaReader
from arrayfit.design.group_reader import GroupReader
from arrayfit.design.left_scale import scale_of
from arrayfit.design.model import Model
from arrayfit.design.tables import (
    Table,
    is_series,
    is_table,
    read_labels,
    require_same_order,
)
from arrayfit.inputs.arrays import numeric_array, require_constant, row_shape, shared_backend
from arrayfit.inputs.bad_values import require_usable_weights


class Rows(NamedTuple):
    """The arguments of a fit, with arrays in place of tables, series and names of columns."""

    matrix: ModelMatrix
    y: Any
    weights: Any
    labels: tuple[Any, ...]  # each as given, or a Column


def read_tables(
    X: Any,
    y: Any,
    weights: Any = None,
    *,
    intercept: bool = True,
    reader: Reader | None = None,
    levels: Mapping[str, Sequence[Any]] | None = None,
    **labels: Any,
) -> Rows:
    """The rows of a fit. Beside a table, the other arguments may name its columns.

    Args:
        reader: that of earlier batches. Without one, it is learned from the table.
        levels: those of categorical columns, if they are known beforehand.
        labels: of groups, clusters or folds, each under its argument's name.
    """
    matrix = X if isinstance(X, ModelMatrix) else ModelMatrix(X, reader)
    given = [value for value in (matrix.X, y, weights, *labels.values()) if value is not None]
    if all([type(value) is np.ndarray or is_foreign(value) for value in given]):  # noqa: C419
        own = [each if each is None else read_labels(each, None) for each in labels.values()]
        return Rows(matrix, y, weights, tuple(own))
    if isinstance(X, str):
        cure = "af.fit_formula(formula, table)" if "~" in X else "af.read_table(path) for a file"
        raise TypeError(f"X is the text {X!r}, but needs an array or a table. Use {cure}.")
    require_same_order(X=X, y=y, weights=weights, **labels)

    is_unread = is_table(X) or is_series(X)
    table = Table(X) if is_unread else matrix.table
    aside = [name for value in (y, weights, *labels.values()) for name in column_names(value)]
    if is_table(X) and table is not None and reader is None:
        aside += _repeated_targets(y, table, aside)
    y, targets = read_numbers(y, "y", table)
    weights = read_numbers(weights, "weights", table)[0]
    own = [read_labels(each, table) for each in labels.values()]
    if is_unread and table is not None:
        uncounted = partial(uncounted_rows, y, weights)
        if reader is None:
            # Arrow keeps a pandas index as a column.
            names = [
                n for n in table.names if n not in aside and not n.startswith("__index_level_")
            ]
            values, reader = learn_encoding(table, names, intercept, uncounted, levels)
        else:
            values = reader.read(_renamed(X, table, reader), uncounted())
        matrix = ModelMatrix(table.backend.from_host(values), reader, table=table)
    return Rows(matrix._replace(targets=matrix.targets or targets), y, weights, tuple(own))


def _repeated_targets(y: Any, table: Table, named: list[str]) -> list[str]:
    """The table's columns that y repeats, by name and by value, as in `fit(data, data.price)`.

    Like a target that is given by name, they are no predictors, unless there are no others.
    """
    if not (is_table(y) or is_series(y)):
        return []
    own = Table(y)
    shared = [n for n in own.names if n in table.keys and n not in named]
    found = [n for n in shared if _same(own[n].values, table[n].values)]
    if not set(table.names) - {*shared, *named}:
        return found if len(found) < len(shared) else []
    for name in shared:
        if name not in found and _is_transform(own[name].values, table[name].values):
            raise ValueError(
                f"y is a transform of the column {name!r}, which would be among its own "
                "predictors. Drop that column from X, or use af.fit_formula."
            )
    return found


@np.errstate(all="ignore")
def _is_transform(y: np.ndarray, raw: np.ndarray) -> bool:
    """Whether y is the logarithm or the root of raw. Either keeps a series' name."""
    return any(
        _same(y[:8], function(raw[:8])) and _same(y, function(raw))
        for function in (np.log, np.log1p, np.log2, np.log10, np.sqrt)
    )


def _same(first: Any, second: Any) -> bool:
    first, second = (np.ravel(backend_of(each).to_host(each)) for each in (first, second))
    return np.array_equal(first, second, equal_nan=True)


def column_names(value: Any) -> list[str]:
    """The columns that an argument names, if it is a name or a list of them."""
    return [value] if isinstance(value, str) else list(value) if isinstance(value, Names) else []


class Names(tuple[str, ...]):
    """Several column names, as against a text label for each row."""


def read_numbers(
    value: Any, argument: str, table: Table | None
) -> tuple[Any, tuple[str, ...] | None]:
    """An argument such as y, and its names if it has any."""
    if isinstance(value, str) and table is None:
        raise TypeError(f"{argument}={value!r} names a column, but X is not a table.")
    if table is not None and (names := column_names(value)):
        source, is_vector = table, isinstance(value, str)
    elif is_table(value) or is_series(value):
        require_constant(value, argument)
        source, is_vector = Table(value), is_series(value)
        names = source.names
    else:
        return value, None
    matrix = None if is_vector else source.floats(names)
    if matrix is None:
        columns = [source[name] for name in names]
        for name, column in zip(names, columns, strict=True):
            if column.has_levels:
                raise TypeError(
                    f"{argument} ({name!r}) holds text or categories, such as "
                    f"{column.levels[:3]}. Convert it to numbers."
                )
        matrix = columns[0].values if is_vector else np.stack([c.values for c in columns], axis=1)
    unnamed = is_series(value) and getattr(value, "name", None) in (None, "")
    return matrix, None if unnamed else tuple(names)


def uncounted_rows(y: Any, weights: Any) -> np.ndarray:
    """The rows that will not count. Other faults of y and the weights are named later."""
    y = numeric_array(y, "y")
    y = np.atleast_1d(backend_of(y).to_host(y))
    left_out = np.isnan(y).reshape(len(y), -1).any(axis=1) if y.size else np.zeros(len(y), bool)
    if weights is not None and np.shape(weights) == left_out.shape:
        left_out |= ~(np.asarray(numeric_array(weights, "weights"), float) > 0)
    return left_out


def _renamed(X: Any, table: Table, reader: Reader) -> Table:
    """A series is the one input, if either has no name."""
    only = [variable.name for variable in reader.inputs]
    unnamed = is_series(X) and len(only) == 1 and "x0" in (*only, *table.names)
    return Table({only[0]: X}) if unnamed else table


def read_inputs(
    model: Model, X: Any, ignored: np.ndarray | None = None, members: np.ndarray | None = None
) -> Array:
    """X for a prediction. A table's columns are matched by name, if the fit knows any.

    `members` is each row's group, where the table's own column does not say.
    """
    if isinstance(X, ModelMatrix):
        return X.X
    reader = model.reader
    if type(X) is np.ndarray or not (is_table(X) or is_series(X)):
        formula = formula_of(model)
        inputs = tuple(each.name for each in formula.inputs) if formula else None
        if inputs is None or inputs == model.given_names:
            return numeric_array(X, "X")
        if len(inputs) > 1:
            raise TypeError(f"a formula's fit reads a table or a dict with the columns {inputs}.")
        X = {inputs[0]: X[:, 0] if getattr(X, "shape", ())[1:] == (1,) else X}
    require_constant(X, "a table's column")
    table = Table(X)
    if isinstance(reader, GroupReader):
        return reader.read(_renamed(X, table, reader), ignored, members=members)
    if reader is not None:
        return reader.read(_renamed(X, table, reader), ignored)
    names = table.names if is_series(X) else model.given_names or table.names
    return read_numbers(Names(names), "X", table)[0]


def formula_of(model: Model) -> FormulaReader | None:
    reader = model.reader.pooled if isinstance(model.reader, GroupReader) else model.reader
    return reader if isinstance(reader, FormulaReader) else None


def read_row_weights(weights: Any, X: Array) -> Array | None:
    """Weights for rows that are predicted: one for each, or one for all."""
    if weights is None:
        return None
    weights = numeric_array(read_numbers(weights, "weights", None)[0], "weights")
    rows = row_shape(X)
    if tuple(weights.shape) not in ((), rows, rows[-1:]):
        raise ValueError(f"weights has shape {tuple(weights.shape)}, but X needs shape {rows}.")
    shared_backend({"X": X, "weights": weights}, numpy_may_lead=True)
    weights = weights[None] if weights.ndim == 0 else weights
    if backend_of(weights).is_concrete(weights):
        require_usable_weights(weights, nan_cure=None)
    return weights


def read_scored(
    model: Model,
    X: Any,
    y: Any,
    weights: Any,
    members: np.ndarray | None = None,
    predict: Callable[[Array], Array] | None = None,
) -> tuple[Array, Any, Any]:
    """Rows with their targets. A table may hold those itself, under the names that they had.

    With `predict`, values that stand for a formula's left side are checked to be on its scale.
    """
    table, formula = Table(X) if is_table(X) else None, formula_of(model)
    require_same_order(X=X, y=y, weights=weights)
    if y is None and (table is None or model.targets is None):
        raise TypeError("y is missing. Pass it, or a table that holds the fit's named target.")
    given, source = y, formula and _source_of_response(formula, model, table, y)
    if formula and source:
        reader = model.reader
        if isinstance(reader, GroupReader):
            y = reader.response(source, members)
        else:
            y = formula.response(source)
    elif y is None:
        y = Names(model.targets or ())
    elif is_table(y) and model.targets and set(model.targets) <= set(Table(y).names):
        y = read_numbers(Names(model.targets), "y", Table(y))[0]
    y, weights = read_numbers(y, "y", table)[0], read_numbers(weights, "weights", table)[0]
    ignored = None if table is None else uncounted_rows(y, weights)
    inputs = read_inputs(model, X, ignored, members)
    if formula and formula.transforms_target and given is not None and not isinstance(given, str):
        if source is None:
            _require_left_scale(formula, model, table, given, predict(inputs) if predict else None)
        elif predict and is_table(given) and len(Table(given).names) == 1:
            values = read_numbers(given, "y", None)[0][:, 0]  # np.log(table) keeps its names
            y = values if scale_of(formula, values, predict(inputs)) == "left" else y
    return inputs, y, weights


def _require_left_scale(
    formula: FormulaReader, model: Model, table: Table | None, y: Any, fitted: Array | None
) -> None:
    """A series with the raw column's name may have been transformed, since that keeps its name."""
    raw = [each.name for each in formula.variables_of(formula.left)]
    has_raw = table is not None and set(raw) <= table.keys.keys()
    is_called_raw = is_series(y) and getattr(y, "name", None) in raw and not has_raw
    scale = scale_of(formula, numeric_array(read_numbers(y, "y", None)[0], "y"), fitted)
    if scale == "raw" or (is_called_raw and scale != "left"):
        left, name = ", ".join(model.targets or ()), y.name if is_called_raw else raw[0]
        raise ValueError(
            f"the fit predicts {left}, but y seems to hold {name!r} itself. Leave y out and pass a "
            f"table that holds {name!r}, or pass the values of {left} as an array."
        )


def _source_of_response(
    formula: FormulaReader, model: Model, table: Table | None, y: Any
) -> Table | None:
    """The table to evaluate the left side on, or None if y is on its scale already.

    A fit of log(price) predicts log(price), so it cannot be scored against the raw column.
    """
    if y is None or not formula.transforms_target:
        return table if y is None else None
    raw = [each.name for each in formula.variables_of(formula.left)]
    if isinstance(y, str):
        return (
            table if y in raw or (table and y not in table.keys and (y,) == model.targets) else None
        )
    if is_table(y) and set(raw) <= set(Table(y).names):
        return Table(y)
    values = numeric_array(read_numbers(y, "y", None)[0], "y")
    backend = backend_of(values)
    if table and set(raw) <= table.keys.keys():
        is_readable = not backend.chunked and backend.is_concrete(values)
        is_raw = is_readable and any(_same(table[name].values, values) for name in raw)
        return table if is_raw else None
    return None
