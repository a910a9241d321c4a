"""A formula as a reader of tables: what it learns of the fit's rows, and how it reads others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from arrayfit.design import formula_terms
from arrayfit.design.column import FLAGS, Column
from arrayfit.design.encoding import (
    ModelMatrix,
    Variable,
    count_rows,
    left_out_rows,
    level_codes,
    require_distinct,
    require_kind,
    used_levels,
)
from arrayfit.design.formula_factors import (
    FewValuesError,
    OtherRowsError,
    as_column,
    as_matrix,
    evaluate,
    is_categorical,
    provided_names,
)
from arrayfit.design.formula_matrix import (
    Side,
    design_matrix,
    lacking_rows,
    target_matrix,
    target_names,
)
from arrayfit.design.formula_text import (
    Factor,
    Term,
    declared_name,
    factors_of,
    functions_in,
    values_in,
)
from arrayfit.design.limits import MOST_FORMULA_COLUMNS, require_at_most
from arrayfit.design.tables import Table, suggest


@dataclass(frozen=True, eq=False)
class FormulaReader:
    left: Side
    right: Side
    variables: tuple[Variable, ...]  # the table's columns that either side uses
    context: Mapping[str, Any]  # the caller's names that the formula uses
    names: tuple[str, ...]
    #: The lowest and highest value of each numeric column, within which the terms are defined.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    dummies = ()  # a formula takes no basis

    @property
    def has_intercept(self) -> bool:
        return () in self.right.terms

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return self.variables_of(self.right)

    @property
    def has_learned(self) -> bool:
        """Whether a transform took numbers from the rows, as scale() does."""
        return any(any(side.state.values()) for side in (self.left, self.right))

    def variables_of(self, side: Side) -> tuple[Variable, ...]:
        used = side.names
        return tuple(each for each in self.variables if each.name in used)

    def read(
        self, table: Table, ignored: np.ndarray | None = None, refuses_unseen: bool = True
    ) -> np.ndarray:
        values, left_out = self._values(self.right, table, ignored, refuses_unseen)
        lacking = lacking_rows(self.right, values, left_out, refuses_unseen)
        if lacking.all():
            return np.full((len(lacking), len(self.names) or 1), np.nan)
        return design_matrix(self.right, values, left_out, lacking)[0]

    @property
    def transforms_target(self) -> bool:
        return any(factor.method != "lookup" for factor in factors_of(self.left.terms))

    def response(self, table: Table) -> np.ndarray:
        values, left_out = self._values(self.left, table, None, True)
        return target_matrix(self.left, values, left_out)

    def codes(self, table: Table, ignored: np.ndarray) -> list[np.ndarray]:
        """For each categorical factor, the level of each row that is not ignored."""
        values = self._values(self.right, table, ignored, True)[0]
        return [as_column(value).values for value in values.values() if is_categorical(value)]

    def relearned(self, table: Table, ignored: np.ndarray) -> tuple[ModelMatrix, np.ndarray] | None:
        """The same formula with the levels and the state of these rows, if enough of them count."""
        columns = {each.name: _as_category(table[each.name]) for each in self.variables}
        try:
            return _learn(self.left.terms, self.right.terms, columns, self.context, ignored)
        except FewValuesError:
            return None

    def _values(
        self, side: Side, table: Table, ignored: np.ndarray | None, refuses_unseen: bool
    ) -> tuple[dict[Factor, Any], np.ndarray]:
        variables = self.variables_of(side)
        columns = {each.name: table[each.name] for each in variables}
        left_out = _left_out(columns, ignored)
        known, left_out = _as_known(variables, columns, left_out, refuses_unseen)
        return _evaluate(side, known, self.context) if not left_out.all() else {}, left_out


def learn_formula(
    formula: str,
    table: Table,
    scope: Mapping[str, Any],
    ignored: np.ndarray | None,
    aside: list[str],
) -> tuple[ModelMatrix, np.ndarray]:
    """X and y with a row for each of the table's, and NaN in those that are incomplete.

    The columns `aside`, such as the weights, are no part of `.`.
    """
    left, right = formula_terms.parse(formula, table.names, aside)
    factors = factors_of(left + right)
    context, used = _context(factors, scope, table), values_in(factors)
    if not factors_of(right):
        raise ValueError(f"the formula {formula!r} has no predictor.")
    for factor in factors:
        if table.keys.keys().isdisjoint(values_in([factor])):
            raise ValueError(
                f"{factor.text} uses no column of the table, so it is no term or target. To "
                f"multiply a column by it, write I({factor.text} * column)."
            )
    columns = {name: table[name] for name in table.names if name in used}
    if (learned := _learn(left, right, columns, context, ignored)) is None:
        raise ValueError("no rows are left: each has a missing value or a zero weight.")
    design, y = learned
    if not design.reader or not design.reader.names:
        raise ValueError(f"the formula {formula!r} has no predictor.")
    return design._replace(X=table.backend.from_host(design.X), table=table), y


def _learn(
    left_terms: tuple[Term, ...],
    right_terms: tuple[Term, ...],
    columns: dict[str, Column],
    context: Mapping[str, Any],
    ignored: np.ndarray | None,
) -> tuple[ModelMatrix, np.ndarray] | None:
    declared = set(map(declared_name, factors_of(right_terms)))
    left_out = _left_out(columns, ignored)
    for _ in range(2):  # a transform may make more rows missing, and with them a level
        if left_out.all():
            return None
        variables = tuple(_variable(n, c, n in declared, left_out) for n, c in columns.items())
        known = _as_known(variables, columns, left_out, True)[0]
        left, right = Side(left_terms, {}, {}), Side(right_terms, {}, {})
        targets, values = _evaluate(left, known, context), _evaluate(right, known, context)
        lacking = lacking_rows(left, targets, left_out) | lacking_rows(right, values, left_out)
        if np.array_equal(left_out, left_out := lacking):
            break
    else:
        raise OtherRowsError("a term that makes missing values")

    y = target_matrix(left, targets, left_out)
    X, names, levels = design_matrix(right, values, left_out, left_out)
    require_distinct(names)
    ranges = {
        name: (float(column.values.min()), float(column.values.max()))
        for name, column in known.items()
        if not column.has_levels
    }
    reader = FormulaReader(left, right._replace(levels=levels), variables, context, names, ranges)
    return ModelMatrix(X, reader, target_names(left, targets)), y


class ColumnUse(NamedTuple):
    """What a formula asks of a file, so that only those columns are read."""

    named: list[str]
    by_dot: list[str]  # those that only its `.` stands for
    removed: list[str]  # those that it names only to leave them out


def columns_used(formula: str, columns: list[str], aside: list[str]) -> ColumnUse:
    left, right = formula_terms.parse(formula, columns, aside)
    factors = factors_of(left + right)
    _context(factors, {}, Table(dict.fromkeys(columns, ())))
    named, used = formula_terms.named_columns(formula, columns), values_in(factors)
    kinds = named & used, used - named, named - used
    return ColumnUse(*([name for name in columns if name in kind] for kind in kinds))


def _context(factors: list[Factor], scope: Mapping[str, Any], table: Table) -> dict[str, Any]:
    """The caller's functions and constants. Theirs win, unless they are no use as a function."""
    provided, context, called = provided_names(), {}, functions_in(factors)
    bare = {text for method, text in factors if method == "lookup"}
    for name in sorted(called | (values_in(factors) - table.keys.keys())):
        own: Any = scope.get(name)
        theirs = provided.get(name)
        needs_function = name in called or callable(theirs)
        if name in scope and own is not theirs and (callable(own) or not needs_function):
            if np.ndim(own) and len(own) == table.rows:
                raise ValueError(f"{name!r} has a value for each row. Add it to the table.")
            context[name] = own
        elif name not in provided or (name in bare and name not in table.keys):
            raise ValueError(
                f"the formula uses {name!r}, which is neither a column nor a known function. "
                + suggest(name, table.names)
            )
    return context


def _left_out(columns: dict[str, Column], ignored: np.ndarray | None) -> np.ndarray:
    count_rows(columns)
    return left_out_rows(columns.values(), ignored)


def _as_category(column: Column) -> Column:
    return column._replace(kind="category") if column.has_levels else column


def _variable(name: str, column: Column, is_declared: bool, left_out: np.ndarray) -> Variable:
    if not column.has_levels:
        return Variable(name, column.kind == "date", FLAGS if column.levels == FLAGS else None)
    column = _as_category(column) if is_declared else column
    return Variable(name, levels=used_levels(name, column, left_out))


def _as_known(
    variables: tuple[Variable, ...],
    columns: dict[str, Column],
    left_out: np.ndarray,
    refuses_unseen: bool,
) -> tuple[dict[str, Column], np.ndarray]:
    """The rows that count, with the levels of the fit; and flags for the others."""
    known, excused = dict(columns), left_out | (not refuses_unseen)
    for each in variables:
        require_kind(each, columns[each.name])
        if each.levels is not None:
            codes = level_codes(each, columns[each.name], lambda: excused)
            left_out = left_out | (codes < 0)
            known[each.name] = (
                Column("number", codes > 0)
                if each.is_flag
                else Column("category", codes, each.levels)
            )
    if left_out.any():
        known = {name: column.take(~left_out) for name, column in known.items()}
    return known, left_out


def _evaluate(
    side: Side, columns: dict[str, Column], context: Mapping[str, Any]
) -> dict[Factor, Any]:
    values, width = {}, 0
    with np.errstate(all="ignore"):
        for factor in factors_of(side.terms):
            value = evaluate(factor, columns, context, side.state)
            if not is_categorical(value) and np.ndim(value) != 1:  # before the next is made
                width += as_matrix(value).shape[1]
                what = f"the number of columns that the formula makes, up to {factor.text},"
                require_at_most(width, MOST_FORMULA_COLUMNS, what, "Ask for fewer columns.")
            values[factor] = value
    return values
