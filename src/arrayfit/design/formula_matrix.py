"""From the values of a formula's factors to a matrix. formulaic codes and multiplies them."""

import math
import re
import warnings
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from arrayfit.design.encoding import require_distinct
from arrayfit.design.formula_factors import as_column, as_matrix, is_categorical
from arrayfit.design.formula_text import (
    CODE,
    Factor,
    Term,
    declared_name,
    factors_of,
    formulaic,
    plain,
    values_in,
)
from arrayfit.design.labels import UNSEEN, codes_among, label_at
from arrayfit.design.limits import MOST_CROSSED, MOST_FORMULA_COLUMNS, require_at_most, require_room


class Side(NamedTuple):
    terms: tuple[Term, ...]
    state: dict[str, Any]  # what each transform learned, under the text of its call
    levels: dict[str, list[Any]]  # of each categorical factor, under its label

    @property
    def names(self) -> set[str]:
        """Of the columns and constants that it refers to."""
        return values_in(factors_of(self.terms))

    @property
    def labels(self) -> dict[Factor, str]:
        """A column called 1 or log(x) is in backticks, if that is the text of another factor."""
        factors = factors_of(self.terms)
        taken = {"1", *(text for method, text in factors if method in CODE)}
        return {
            each: f"`{each.text}`" if each.method == "lookup" and each.text in taken else each.text
            for each in factors
        }


def lacking_rows(
    side: Side, values: dict[Factor, Any], left_out: np.ndarray, refuses_unseen: bool = True
) -> np.ndarray:
    """`left_out`, and the rows in which a factor has no value, or none that the fit knows."""
    rows, lacking, labels = np.flatnonzero(~left_out), left_out.copy(), side.labels
    unseen = []
    for factor, value in values.items():
        known = side.levels.get(labels[factor])
        if known is None and not is_categorical(value):
            lacking[rows[np.isnan(as_matrix(value)).any(axis=1)]] = True
            continue
        column = as_column(value)
        lacking[rows[column.missing]] = True
        if known is not None and not set(column.levels) <= set(known):
            unseen.append((factor, column, codes_among(column, known) == UNSEEN))
    for factor, column, is_unseen in unseen:
        if refuses_unseen and (refused := is_unseen & ~lacking[rows]).any():
            i = int(refused.argmax())
            raise ValueError(
                f"{factor.text} has the level {label_at(column, i)!r} at row {rows[i]}, which the "
                "fit has not seen."
            )
        lacking[rows[is_unseen]] = True
    return lacking


def design_matrix(
    side: Side, values: dict[Factor, Any], left_out: np.ndarray, lacking: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...], dict[str, list[Any]]]:
    """X without the intercept, and with NaN in the `lacking` rows; its names; and the levels.

    `values` holds the rows that are not `left_out`.
    """
    import pandas as pd

    library, labels = formulaic(), side.labels
    types = library.parser.types
    # formulaic holds each column, and then their stack.
    require_room(len(lacking), _count_columns(side, values), 2 * 8)
    factors = {f: types.Factor(label, eval_method="lookup") for f, label in labels.items()}
    terms = [
        types.Term(factors.get(f) or types.Factor(f.text, eval_method="literal") for f in term)
        for term in (term or (Factor("literal", "1"),) for term in side.terms)
    ]
    categorical = types.Factor.Kind.CATEGORICAL
    spec = library.ModelSpec(
        library.SimpleFormula(terms, _ordering="none"),
        encoder_state={k: (categorical, {"categories": v}) for k, v in side.levels.items()},
        na_action="ignore",
        output="numpy",
    )
    context = {label: _marked(values[factor]) for factor, label in labels.items()}
    dropped = lacking[~left_out]
    materializer = library.materializers.PandasMaterializer(
        pd.DataFrame(index=range(len(dropped))), context
    )
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", library.errors.DataMismatchWarning)
            matrix = materializer.get_model_matrix(spec, set(np.flatnonzero(dropped).tolist()))
    except library.errors.DataMismatchWarning as warning:
        unseen = re.findall(r"\{.*\}", str(warning))[0]
        raise ValueError(f"a term has values that are not among its levels=: {unseen}.") from None
    except library.errors.FormulaicError as error:
        raise ValueError(f"the formula cannot be evaluated: {plain(error)}") from error
    spec, lead = matrix.model_spec, () in side.terms
    levels = {k: s["categories"] for k, (_, s) in spec.encoder_state.items() if "categories" in s}
    X = np.asarray(matrix, np.float64)[:, lead:]
    X = _spread(X if X.shape[1] else np.zeros((np.count_nonzero(~lacking), 1)), lacking)
    return X, tuple(spec.column_names[lead:]), levels


def _marked(value: Any) -> Any:
    """Booleans and text in the form that formulaic takes for categories."""
    import pandas as pd

    if hasattr(value, "__formulaic_metadata__") or not is_categorical(value):
        return value
    return pd.Series(value, copy=False).astype("category")


def _count_columns(side: Side, values: dict[Factor, Any]) -> int:
    """A term spans, for each subset of its categorical factors, the product of their contrasts."""
    counts, widths = {}, {}
    for factor, label in side.labels.items():
        if label in side.levels or is_categorical(values[factor]):
            levels = side.levels.get(label) or as_column(values[factor]).levels
            require_distinct([f"{label}[{level}]" for level in levels])
            counts[factor] = len(levels)
        else:
            widths[factor] = as_matrix(values[factor]).shape[1]
    spanned: set[frozenset[Factor]] = {frozenset()}
    columns = 0
    for term in side.terms:
        name = ":".join(factor.text for factor in term)
        crossed = [factor for factor in term if factor in counts]
        what = f"the number of categorical factors in {name}"
        require_at_most(len(crossed), MOST_CROSSED, what, "Write fewer interactions.")
        for chosen in product(*([(f,), ()] if f in counts else [(f,)] for f in factors_of([term]))):
            if (part := frozenset(sum(chosen, ()))) not in spanned:
                spanned.add(part)
                columns += math.prod(counts[f] - 1 if f in counts else widths[f] for f in part)
        require_at_most(
            columns,
            MOST_FORMULA_COLUMNS,
            f"the number of columns that the formula makes, up to {name},",
            "Leave out a factor with many levels, or pass it as groups=.",
        )
    return columns


def target_names(side: Side, values: dict[Factor, Any]) -> tuple[str, ...]:
    names = []
    for (factor,) in side.terms:
        width = as_matrix(values[factor]).shape[1]
        name = re.sub(r"^I\((.*)\)$", r"\1", factor.text)
        names += [name + f"[{j}]" * (width > 1) for j in range(width)]
    return tuple(names)


def target_matrix(side: Side, values: dict[Factor, Any], left_out: np.ndarray) -> np.ndarray:
    for factor, value in values.items():
        if is_categorical(value) and (value.dtype.kind != "b" or declared_name(factor)):
            raise TypeError(f"the left side, {factor.text}, is text or categories, not numbers.")
    if not values:
        y = np.full((len(left_out), len(side.terms)), np.nan)
    else:
        y = _spread(np.hstack([as_matrix(values[factor]) for (factor,) in side.terms]), left_out)
    return y[:, 0] if y.shape[1] == 1 else y


def _spread(rows: np.ndarray, lacking: np.ndarray) -> np.ndarray:
    """With rows of NaN in the places of those that are lacking."""
    if not lacking.any():
        return rows
    matrix = np.full((len(lacking), rows.shape[1]), np.nan)
    matrix[~lacking] = rows
    return matrix
