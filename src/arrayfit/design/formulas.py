"""A formula's matrices, through formulaic, which evaluates its terms as Python."""

import builtins
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from arrayfit.design import formula_text
from arrayfit.design.encoding import (
    Design,
    Variable,
    count_rows,
    level_codes,
    require_kind,
    used_levels,
)
from arrayfit.design.formula_text import TRANSFORMS, formulaic, is_factor, names_in
from arrayfit.design.tables import FLAGS, Column, Table, suggest

_TRIAL_ROWS = 4


@dataclass(frozen=True, eq=False)
class FormulaReader:
    left: Any  # formulaic's ModelSpec for each side
    right: Any
    variables: tuple[Variable, ...]  # the table's columns that either side uses
    context: Mapping[str, Any]  # the caller's names that the formula uses
    names: tuple[str, ...]

    dummies = ()  # a formula takes no basis

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.right.terms)

    @property
    def inputs(self) -> tuple[Variable, ...]:
        used = names_in(self.right.formula)
        return tuple(each for each in self.variables if each.name in used)

    def read(self, table: Table, ignored: np.ndarray | None = None) -> np.ndarray:
        X = self._evaluate(self.right, table, ignored, self.has_intercept + len(self.names))
        return X[:, self.has_intercept :]

    def response(self, table: Table) -> np.ndarray:
        return _squeezed(self._evaluate(self.left, table, None, len(self.left.terms)))

    def _evaluate(
        self, side: Any, table: Table, ignored: np.ndarray | None, width: int
    ) -> np.ndarray:
        used = names_in(side.formula)
        variables = [each for each in self.variables if each.name in used]
        columns = {each.name: table[each.name] for each in variables}
        left_out = _left_out(columns, ignored)
        columns = _as_known(variables, columns, left_out)
        if left_out.all():
            return np.full((len(left_out), width), np.nan)
        return _materialise(side, columns, left_out, self.context, side is self.right)[0]


def learn_formula(
    formula: str,
    table: Table,
    scope: Mapping[str, Any],
    ignored: np.ndarray | None,
    aside: list[str],
) -> tuple[Design, np.ndarray]:
    """X and y with a row for each of the table's, and NaN in those that are incomplete.

    The columns `aside`, such as the weights, are no part of `.`.
    """
    left, right = formula_text.parse(formula, table.names, aside)
    used = names_in(left) | names_in(right)
    context = _context(used - set(table.names), scope, table)
    columns = {name: table[name] for name in table.names if name in used}
    if not (names_in(left) & columns.keys() and names_in(right) & columns.keys()):
        raise ValueError(f"the formula {formula!r} has no predictor or no target in the table.")

    left_out = _left_out(columns, ignored)
    for _ in range(2):  # a transform may make more rows missing, and with them a level
        if left_out.all():
            raise ValueError("no rows are left: each has a missing value or a zero weight.")
        variables = [_variable(name, column, right, left_out) for name, column in columns.items()]
        known = _as_known(variables, columns, left_out)
        y, left_spec, y_missing = _materialise(left, known, left_out, context, False)
        X, right_spec, x_missing = _materialise(right, known, left_out, context, True)
        if np.array_equal(left_out, left_out := x_missing | y_missing):
            break
    else:
        raise ValueError(_depends_on_other_rows(formula))

    names = tuple(right_spec.column_names[any(term.degree == 0 for term in right) :])
    reader = FormulaReader(left_spec, right_spec, tuple(variables), context, names)
    if left_spec.factor_contrasts:
        raise TypeError(f"the left side of {formula!r} is text or categories. It needs numbers.")
    if not reader.names:
        raise ValueError(f"the formula {formula!r} has no predictor.")
    X = X[:, reader.has_intercept :]
    if context or formula_text.unlisted(right):
        _require_rows_stand_alone(formula, reader, columns, X, np.flatnonzero(~left_out))
    targets = tuple(re.sub(r"^I\((.*)\)$", r"\1", name) for name in left_spec.column_names)
    return Design(X, reader, targets), _squeezed(y)


def columns_used(formula: str, columns: list[str], aside: list[str]) -> tuple[list[str], list[str]]:
    """The columns that a formula names, and those that only its `.` stands for."""
    named, used = (
        set().union(*map(names_in, formula_text.parse(formula, columns, left_out)))
        for left_out in (columns, aside)
    )
    _context(used - set(columns), {}, Table(dict.fromkeys(columns, ())))
    found = [name for name in columns if name in named or name in used]
    return [name for name in found if name in named], [name for name in found if name not in named]


def _context(names: set[str], scope: Mapping[str, Any], table: Table) -> dict[str, Any]:
    """The caller's functions and constants. Theirs win, unless they are no use as a function."""
    provided = {**vars(builtins), **formulaic().transforms.TRANSFORMS, **TRANSFORMS}
    context = {}
    for name in sorted(names):
        own: Any = scope.get(name)
        theirs = provided.get(name)
        if name in scope and own is not theirs and (callable(own) or not callable(theirs)):
            if np.ndim(own) and len(own) == table.rows:
                raise ValueError(f"{name!r} has a value for each row. Add it to the table.")
            context[name] = own
        elif name not in provided:
            raise ValueError(
                f"the formula uses {name!r}, which is neither a column nor a known function. "
                + suggest(name, table.names)
            )
    return context


def _require_rows_stand_alone(
    formula: str, reader: FormulaReader, columns: dict[str, Column], X: np.ndarray, rows: np.ndarray
) -> None:
    for row in rows[np.linspace(0, len(rows) - 1, _TRIAL_ROWS).astype(int)]:
        alone = {name: c._replace(values=c.values[row : row + 1]) for name, c in columns.items()}
        if not np.allclose(
            reader.read(Table(alone)), X[row], rtol=1e-6, atol=1e-12 * abs(X[row]).max()
        ):
            raise ValueError(_depends_on_other_rows(formula))


def _depends_on_other_rows(formula: str) -> str:
    return (
        f"a term of {formula!r} depends on other rows, as a lag or x - x.mean() does, so it could "
        "not predict new ones. Use center() or scale(), or add it to the table as a column."
    )


def _left_out(columns: dict[str, Column], ignored: np.ndarray | None) -> np.ndarray:
    rows = count_rows(columns)
    missing = np.any([column.missing for column in columns.values()], axis=0)
    return missing | ignored if ignored is not None and ignored.shape == (rows,) else missing


def _variable(name: str, column: Column, right: Any, left_out: np.ndarray) -> Variable:
    if not column.has_levels:
        return Variable(name, column.kind == "date", FLAGS if column.levels == FLAGS else None)
    declared = column._replace(kind="category") if is_factor(name, right) else column
    return Variable(name, levels=used_levels(name, declared, left_out))


def _as_known(
    variables: list[Variable], columns: dict[str, Column], left_out: np.ndarray
) -> dict[str, Column]:
    """The columns with the levels of the fit."""
    known = dict(columns)
    for each in variables:
        require_kind(each, columns[each.name])
        if each.levels is not None:
            codes = level_codes(each, columns[each.name], lambda: left_out)
            is_flag = each.levels == FLAGS and isinstance(each.levels[0], bool)
            known[each.name] = (
                Column("number", codes > 0) if is_flag else Column("category", codes, each.levels)
            )
    return known


def _materialise(
    side: Any,
    columns: dict[str, Column],
    left_out: np.ndarray,
    context: Mapping[str, Any],
    is_right: bool,
) -> tuple[np.ndarray, Any, np.ndarray]:
    """The matrix, with NaN in the rows that are left out; its ModelSpec; and flags for those."""
    import pandas as pd

    library, complete, terms = formulaic(), ~left_out, getattr(side, "formula", side)
    rows: Any = np.flatnonzero(complete) if left_out.any() else slice(None)

    def series(name: str, column: Column) -> Any:
        values = column.values[rows]
        if column.has_levels:
            return pd.Categorical.from_codes(values, column.levels, validate=False)
        if values.dtype == bool and is_right:
            return values
        # Integers would wrap round in a power, but they make better names for levels.
        keeps = values.dtype.kind in "iu" and is_factor(name, terms)
        return values.astype(np.int64 if keeps else np.float64, copy=False)

    used = names_in(terms)
    frame = pd.DataFrame({n: series(n, c) for n, c in columns.items() if n in used}, copy=False)
    dropped: set[int] = set()
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", library.errors.DataMismatchWarning)
            materializer = _materializer(is_right)(frame, TRANSFORMS | dict(context))
            matrix = materializer.get_model_matrix(side, dropped, output="numpy")
    except library.errors.DataMismatchWarning as warning:
        unseen = re.findall(r"\{.*\}", str(warning))[0]
        raise ValueError(
            f"a term of '{terms}' has levels that the fit has not seen: {unseen}."
        ) from None
    except library.errors.FormulaicError as error:
        raise ValueError(f"'{terms}' cannot be evaluated: {formula_text.plain(error)}") from error
    complete[np.flatnonzero(complete)[list(dropped)]] = False
    values = np.asarray(matrix, np.float64)
    if not complete.all():
        values, own = np.full((len(complete), values.shape[1]), np.nan), values
        values[complete] = own
    return values, matrix.model_spec, ~complete


@cache
def _materializer(flags_are_factors: bool) -> Any:
    """On the right, R takes true and false as two levels, which matters in an interaction."""
    base = formulaic().materializers.PandasMaterializer

    class FlagsAsFactors(base):  # type: ignore[valid-type, misc]
        @base.override
        def _is_categorical(self, values: Any) -> bool:
            return getattr(values, "dtype", None) == np.dtype(bool) or super()._is_categorical(
                values
            )

    return FlagsAsFactors if flags_are_factors else base


def _squeezed(y: np.ndarray) -> np.ndarray:
    return y[:, 0] if y.shape[1] == 1 else y
