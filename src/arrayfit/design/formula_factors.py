"""The values of a formula's factors: Python, with the arithmetic that a statistician expects.

Booleans add as numbers, a column never hides a function of its name, a sine within rounding of
zero is zero, and each row's value must be its own.
"""

import ast
import builtins
from collections.abc import Callable, Mapping
from functools import cache, partial
from numbers import Integral, Number
from typing import Any

import numpy as np

from arrayfit.design.angles import without_noise
from arrayfit.design.column import Column
from arrayfit.design.formula_hooks import ARITHMETIC, COMPARISONS, Call, compiled
from arrayfit.design.formula_text import (
    TRANSFORMS,
    Factor,
    code_of,
    declared_name,
    formulaic,
    is_listed,
    plain,
)
from arrayfit.design.labels import codes_among
from arrayfit.design.limits import MOST_DEGREE, MOST_FORMULA_COLUMNS, MOST_KNOTS, require_at_most
from arrayfit.design.row_wise import is_row_wise

_LOGICAL = ("logical", "bitwise", "invert")


class OtherRowsError(ValueError):
    def __init__(self, text: str) -> None:
        super().__init__(
            f"{text} depends on other rows, as a lag or x - x.mean() does, so the fit could not "
            "predict new ones. Use center() or scale(), or add it to the table as a column."
        )


class FewValuesError(ValueError):
    """A transform cannot be learned from these rows."""


@cache
def provided_names() -> dict[str, Any]:
    return {**vars(builtins), **formulaic().transforms.TRANSFORMS, **TRANSFORMS}


def evaluate(
    factor: Factor,
    columns: Mapping[str, Column],
    context: Mapping[str, Any],
    state: dict[str, Any],
) -> Any:
    """The factor's value in each row. Transforms keep what they learn in `state`, and reuse it."""
    if factor.method == "lookup":
        return _series(columns[factor.text])
    code = code_of(factor.text)
    own = {name: columns[name] for name in sorted(code.values) if name in columns}
    is_trusted = is_listed(factor) and not any(map(context.__contains__, code.functions))

    def of_rows(rows: Any) -> Any:
        taken = {name: column.take(rows) for name, column in own.items()}
        return _Evaluation(factor, taken, context, state, is_trusted).run()

    try:
        value = of_rows(slice(None))
    except (OtherRowsError, FewValuesError):
        raise
    except Exception as error:
        raise ValueError(f"{factor.text} cannot be evaluated: {plain(error)}") from error
    if not is_trusted:
        _require_row_wise(factor, value, of_rows, own)
    return value


def is_categorical(value: Any) -> bool:
    """On the right, R takes true and false as two levels, which matters in an interaction."""
    kind = getattr(getattr(value, "__formulaic_metadata__", None), "kind", None)
    if kind is not None and kind.value != "unknown":
        return bool(kind.value == "categorical")
    return hasattr(value, "dtype") and value.dtype.kind in "bOU" and value.ndim == 1


def as_matrix(value: Any) -> np.ndarray:
    """A factor's numbers as rows by columns."""
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, Mapping):
        return np.column_stack([v for k, v in value.items() if not str(k).startswith("__")])
    matrix = np.asarray(value, float)
    return matrix if matrix.ndim == 2 else matrix.reshape(-1, 1)


def as_column(value: Any) -> Column:
    """A categorical factor, with its levels in the order in which they appear."""
    import pandas as pd

    codes, distinct = pd.Series(getattr(value, "__wrapped__", value), copy=False).factorize()
    return Column("category", codes, tuple(distinct.tolist()))


def state_keys(factor: Factor) -> list[str]:
    """The text of each call in a factor, under which a transform keeps its state."""
    return [] if factor.method == "lookup" else [c.key for c in compiled(factor.text)[1]]


def _require_row_wise(
    factor: Factor, value: Any, of_rows: Callable[[Any], Any], columns: Mapping[str, Column]
) -> None:
    levels = as_column(value).levels if is_categorical(value) else ()

    def numbers(value: Any) -> np.ndarray:
        if is_categorical(value):
            return codes_among(as_column(value), levels)[:, None]
        return as_matrix(value)

    inputs = np.column_stack([column.values for column in columns.values()])
    whole = numbers(value)
    rtol = 0 if is_categorical(value) else 1e-6
    try:
        holds = len(whole) == len(inputs) and is_row_wise(
            lambda rows: numbers(of_rows(rows)), whole, inputs, rtol
        )
    except Exception as error:  # it worked on all rows, so it needed the others
        raise OtherRowsError(factor.text) from error
    if not holds:
        raise OtherRowsError(factor.text)


def _series(column: Column, keeps_integers: bool = False, copy: bool = False) -> Any:
    """Integers would wrap round in a power, but they make better names for levels."""
    import pandas as pd

    values = column.values
    if column.has_levels:
        return pd.Series(
            pd.Categorical.from_codes(values, column.levels, validate=False), copy=copy
        )
    if values.dtype != bool and not (keeps_integers and values.dtype.kind in "iu"):
        values = values.astype(np.float64, copy=False)
    return pd.Series(values, copy=copy)


def _number(value: Any) -> Any:
    """NumPy's sum of booleans is their logical or, and their exponential is a float16."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return value.astype(float) if kind == "b" else value


def _arithmetic(number: Callable[[Any], Any], kind: str, *operands: Any) -> Any:
    first, *others = map(number, operands)
    if kind == "Pow" and isinstance(first, int) and isinstance(others[0], int):
        float(first) ** others[0]  # overflows at once where Python's integers would run for hours
    return ARITHMETIC[getattr(ast, kind)](first, *others)


class _Evaluation:
    """One factor on some rows. Unless it is trusted, its functions get copies to write into."""

    def __init__(
        self,
        factor: Factor,
        columns: Mapping[str, Column],
        context: Mapping[str, Any],
        state: dict[str, Any],
        is_trusted: bool,
    ) -> None:
        self.text, self.columns, self.context, self.state = factor.text, columns, context, state
        self.program, self.calls = compiled(factor.text)
        self.rows = len(next(iter(columns.values())).values)
        self.learners: set[int] = set()
        self.summaries: list[Call] = []
        code, declared = code_of(factor.text), declared_name(factor)
        self.quoted, self.is_trusted = code.quoted, is_trusted
        self.has_rules = factor.method != "numpy"
        self.values = {
            name: _series(columns[name], name == declared, not is_trusted)
            if name in columns
            else self.function(name)
            for name in code.values
        }

    def run(self) -> Any:
        names = self.values | {alias: self.values[name] for alias, name in self.quoted.items()}
        hooks = {
            "__arithmetic__": partial(_arithmetic, _number if self.has_rules else lambda x: x),
            "__function__": self.function,
            "__call__": self.call,
            "__compared__": self.compared,
        }
        value = eval(self.program, names | hooks)
        # In a transform's setting, a summary of the rows is kept with its state.
        if any(self.learners.isdisjoint(each.within) for each in self.summaries):
            raise OtherRowsError(self.text)
        return value

    def function(self, name: str) -> Any:
        return self.context[name] if name in self.context else provided_names().get(name)

    def call(self, number: int, function: Any, /, *args: Any, **keywords: Any) -> Any:
        call = self.calls[number]
        _require_small_settings(function, args, keywords)
        if getattr(function, "__is_stateful_transform__", False):
            self.learners.add(number)
            state = self.state.setdefault(call.key, {})
            is_new = not state
            value = function(_number(args[0]), *args[1:], _state=state, **keywords)
            if is_new and state and function is provided_names()["poly"]:
                _require_enough_values(call.key, args[0], as_matrix(value).shape[1])
            return value
        is_ufunc = self.has_rules and isinstance(function, np.ufunc)
        if is_ufunc and not function.__name__.startswith(_LOGICAL):
            args = tuple(map(_number, args))
        value = function(*args, **keywords)
        if is_ufunc and function in (np.sin, np.cos, np.tan):
            return without_noise(value, args[0], call.node.args[0], self.stored)
        shape = getattr(value, "shape", ())
        is_summary = isinstance(value, Number | np.ndarray) and self.rows not in shape
        if is_summary and not call.names.isdisjoint(self.columns):
            self.summaries.append(call)
        return value

    def compared(self, kind: str, left: Any, right: Any) -> Any:
        """As in R, `log(x) > 0` is missing where the logarithm is; but not for np.where."""
        import pandas as pd

        value = COMPARISONS[getattr(ast, kind)](left, right)
        if (
            self.is_trusted
            and self.has_rules
            and np.ndim(value) == 1
            and np.any(lacking := pd.isna(left) | pd.isna(right))
        ):
            return pd.Series(value, dtype="boolean").mask(np.broadcast_to(lacking, len(value)))
        return value

    def stored(self, name: str) -> Any:
        name = self.quoted.get(name, name)
        return self.columns[name].values if name in self.columns else self.values.get(name)


def _require_enough_values(text: str, x: Any, degree: int) -> None:
    """An orthogonal polynomial of a higher degree is rounding, scaled to look like a signal."""
    x = np.asarray(x)
    if len(np.unique(x[: 4 * MOST_DEGREE])) <= degree and (count := len(np.unique(x))) <= degree:
        raise FewValuesError(
            f"{text} needs more distinct values than its degree, and has {count}. Lower the degree."
        )


def _require_small_settings(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Before a transform makes its columns."""
    provided = provided_names()
    if function is provided["poly"]:
        order = ["degree"]
    elif function is provided.get("hashed"):
        order = ["levels"]
    elif any(function is provided[name] for name in ("bs", "cr", "cc")):
        order = ["df", "knots", "degree"][: 3 if function is provided["bs"] else 2]
    else:
        return
    settings = dict(zip(order, args[1:], strict=False)) | keywords
    limits = dict(degree=MOST_DEGREE, df=MOST_KNOTS, knots=MOST_KNOTS, levels=MOST_FORMULA_COLUMNS)
    for name, limit in limits.items():
        value: Any = settings.get(name)
        if isinstance(value, Integral) or np.ndim(value):
            count = np.size(value) if np.ndim(value) else int(value)
            require_at_most(count, limit, f"its {name}", "Ask for fewer columns.")
