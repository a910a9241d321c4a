"""R's formulas, through formulaic, which evaluates them as Python."""

import ast
import builtins
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrayfit.design.encoding import (
    Design,
    Variable,
    count_rows,
    level_codes,
    require_kind,
    used_levels,
)
from arrayfit.design.tables import Column, Table

# Beside formulaic's own. Its exp10 is x¹⁰.
TRANSFORMS: dict[str, Any] = {
    **{
        name: getattr(np, name)
        for name in ("sqrt", "abs", "sin", "cos", "tan", "tanh", "log1p", "pi")
    },
    "exp10": lambda x: 10.0**x,
    "TRUE": True,
    "FALSE": False,
}
_QUOTED = re.compile(r"""(`[^`]*`|"[^"]*"|'[^']*')""")


@dataclass(frozen=True, eq=False)
class FormulaReader:
    text: str
    left: Any  # formulaic's ModelSpec for each side
    right: Any
    variables: tuple[Variable, ...]  # the table's columns that either side uses
    context: Mapping[str, Any]  # the caller's names that the formula uses

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.right.terms)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.right.column_names[self.has_intercept :])

    @property
    def inputs(self) -> tuple[Variable, ...]:
        used = _names_in(self.right.formula)
        return tuple(each for each in self.variables if each.name in used)

    @property
    def terms(self) -> dict[str, tuple[int, ...]]:
        lead, indices = self.has_intercept, self.right.term_indices
        return {
            str(term): tuple(j - lead for j in own) for term, own in indices.items() if term.degree
        }

    @property
    def dummies(self) -> tuple[int, ...]:
        categorical = set(self.right.factor_contrasts)
        return tuple(
            j - self.has_intercept
            for term, own in self.right.term_indices.items()
            for j in own
            if categorical & set(term.factors)
        )

    def read(self, table: Table, ignored: np.ndarray | None = None) -> np.ndarray:
        return self._evaluate(self.right, table, ignored)[:, self.has_intercept :]

    def response(self, table: Table) -> np.ndarray:
        y = self._evaluate(self.left, table, None)
        return y[:, 0] if y.shape[1] == 1 else y

    def _evaluate(self, side: Any, table: Table, ignored: np.ndarray | None) -> np.ndarray:
        used = _names_in(side.formula)
        variables = [each for each in self.variables if each.name in used]
        columns = {each.name: table[each.name] for each in variables}
        left_out = np.any([column.missing for column in columns.values()], axis=0)
        left_out = left_out | (False if ignored is None else ignored)
        columns = _with_known_levels(variables, columns, left_out)
        return _in_all_rows(*_materialise(side, self.text, columns, left_out, self.context))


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
    text = _as_python(formula, table.names)
    parsed = _parse(text, [name for name in table.names if name not in aside])
    used = _names_in(parsed.lhs) | _names_in(parsed.rhs)
    known = {*table.names, *_formulaic().transforms.TRANSFORMS, *TRANSFORMS, *dir(builtins)}
    context = {name: scope[name] for name in used - known if name in scope}
    table.require(sorted(used - known - set(context)))
    columns = {name: table[name] for name in table.names if name in used}
    if not columns:
        raise ValueError(f"the formula {formula!r} uses no column of the table.")

    left_out = np.zeros(count_rows(columns), bool) if ignored is None else ignored
    left_out = left_out | np.any([column.missing for column in columns.values()], axis=0)
    for _ in range(2):  # a transform may make more rows missing, and with them a level
        if left_out.all():
            raise ValueError("no rows are left: each has a missing value or a zero weight.")
        variables = [_variable(name, column, text, left_out) for name, column in columns.items()]
        kept = _with_known_levels(variables, columns, left_out)
        sides, complete = _materialise(parsed, text, kept, left_out, context)
        if not (complete == left_out).any():
            break
        left_out = ~complete
    else:
        raise ValueError(
            f"a term of {formula!r} depends on other rows, as a lag does, so incomplete rows "
            "cannot be dropped. Add it to the table as a column."
        )

    reader = FormulaReader(
        text, sides.lhs.model_spec, sides.rhs.model_spec, tuple(variables), context
    )
    if reader.left.factor_contrasts:
        raise TypeError(f"the left side of {formula!r} is text or categories. It needs numbers.")
    if not reader.names:
        raise ValueError(f"the formula {formula!r} has no predictor.")
    X, y = (_in_all_rows(side, complete) for side in (sides.rhs, sides.lhs))
    design = Design(X[:, reader.has_intercept :], reader, tuple(reader.left.column_names))
    return design, y[:, 0] if y.shape[1] == 1 else y


def _variable(name: str, column: Column, text: str, left_out: np.ndarray) -> Variable:
    if not column.has_levels:
        return Variable(name, column.kind == "date")
    declared = column._replace(kind="category") if _is_factor(name, text) else column
    return Variable(name, levels=used_levels(name, declared, left_out))


def _with_known_levels(
    variables: list[Variable], columns: dict[str, Column], left_out: np.ndarray
) -> dict[str, Column]:
    known = dict(columns)
    for each in variables:
        require_kind(each, columns[each.name])
        if each.levels is not None:
            codes = level_codes(each, columns[each.name], lambda: left_out)
            known[each.name] = Column("category", codes, each.levels)
    return known


def _formulaic() -> Any:
    import formulaic.transforms  # loads pandas

    return formulaic


def _as_python(formula: str, columns: list[str]) -> str:
    """R's `^` is a power where Python's is a bitwise operator, and R's names may hold dots."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not {type(formula).__name__}.")
    dotted = {name for name in columns if "." in name}

    def translate(code: str) -> str:
        code = re.sub(r"\b(as\.)?factor\(", "C(", code.replace("^", "**"))
        return re.sub(r"[^\W\d][\w.]*", lambda m: f"`{m[0]}`" if m[0] in dotted else m[0], code)

    pieces = _QUOTED.split(formula)
    return "".join(piece if i % 2 else translate(piece) for i, piece in enumerate(pieces))


def _parse(text: str, columns: list[str]) -> Any:
    formulaic = _formulaic()
    try:
        parsed = formulaic.Formula(text, _context={"__formulaic_variables_available__": columns})
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula {text!r} cannot be read: {_plain(error)}") from error
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) and len(side) for side in sides):
        raise ValueError(f"the formula {text!r} needs the form 'target ~ terms', with no '|'.")
    return parsed


def _names_in(side: Any) -> set[str]:
    """The columns, functions and constants that one side of a formula refers to."""
    names = set()
    for factor in (factor for term in side for factor in term.factors):
        if factor.eval_method.value == "lookup":
            names.add(factor.expr)
        elif factor.eval_method.value == "python":
            names |= set(re.findall(r"`([^`]*)`", factor.expr))
            tree = ast.parse(re.sub(r"`[^`]*`", "0", factor.expr), mode="eval")
            names |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            names |= {name for _, name in re.findall(r"""\bQ\((["'])(.*?)\1\)""", factor.expr)}
    return names


def _is_factor(name: str, text: str) -> bool:
    return bool(re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", text))


def _materialise(
    formula: Any,
    text: str,
    columns: dict[str, Column],
    left_out: np.ndarray,
    context: Mapping[str, Any],
) -> tuple[Any, np.ndarray]:
    """formulaic's matrices for the complete rows, and flags for those."""
    import pandas as pd

    formulaic, complete = _formulaic(), ~left_out
    rows: Any = np.flatnonzero(complete) if left_out.any() else slice(None)

    def series(name: str, column: Column) -> Any:
        if column.has_levels:
            return pd.Categorical.from_codes(column.values[rows], column.levels, validate=False)
        # Integers would wrap round in a power, but they make better names for levels.
        keeps = column.values.dtype.kind in "iu" and _is_factor(name, text)
        return column.values[rows].astype(np.int64 if keeps else np.float64, copy=False)

    frame = pd.DataFrame({name: series(name, c) for name, c in columns.items()}, copy=False)
    dropped: set[int] = set()
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            materializer = formulaic.materializers.PandasMaterializer(
                frame, TRANSFORMS | dict(context)
            )
            matrices = materializer.get_model_matrix(formula, dropped, output="numpy")
    except formulaic.errors.DataMismatchWarning as warning:
        unseen = re.findall(r"\{.*\}", str(warning))
        raise ValueError(
            f"a C() term of {text!r} has levels that the fit has not seen: {unseen[0]}."
        ) from None
    except formulaic.errors.FormulaicError as error:
        raise ValueError(f"the formula {text!r} cannot be evaluated: {_plain(error)}") from error
    complete[np.flatnonzero(complete)[list(dropped)]] = False
    return matrices, complete


def _in_all_rows(matrix: Any, complete: np.ndarray) -> np.ndarray:
    values = np.asarray(matrix, np.float64)
    if complete.all():
        return values
    whole = np.full((len(complete), values.shape[1]), np.nan)
    whole[complete] = values
    return whole


def _plain(error: Exception) -> str:
    return " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).split())
