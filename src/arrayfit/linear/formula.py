"""`fit_formula`."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from types import FrameType
from typing import Any, Unpack

import numpy as np

from arrayfit.backends import graph_break
from arrayfit.design.encoding import ModelMatrix
from arrayfit.design.formulas import FormulaReader, learn_formula
from arrayfit.design.reading import read_numbers
from arrayfit.design.tables import Table, is_table
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.row_labels import require_same_order
from arrayfit.linear.fitting import fit
from arrayfit.linear.groups import fit_groups
from arrayfit.linear.keywords import FormulaOptions
from arrayfit.results.fit import Fit


def fit_formula(
    formula: str, table: Any, *, groups: Any = None, **options: Unpack[FormulaOptions]
) -> Fit:
    """Fit a formula as R does, which drops incomplete rows unless `missing="raise"`.

    The formula is evaluated as Python, with the caller's names, so never pass one that you would
    not run.

    Args:
        formula: such as "log(price) ~ area + C(city)".
        table: pandas, Polars, Arrow, or a dict of columns.
        groups: a label for each row, for one fit to each group as `fit_groups` gives.
        options: as for `fit`. `weights` and `clusters`, like `groups`, may name a column.

    Returns:
        A `Fit`, or with groups a `GroupedFit`. It predicts the left side from a table.

    Example:
        >>> import arrayfit as af
        >>> table = {"t": [0, 1, 2, 3], "cells": [10, 20, 40, 80]}
        >>> fit = af.fit_formula("log2(cells) ~ t", table)
        >>> fit.names, fit.coef.round(3)
        (('t',), array([1.]))
    """
    matrix, y, own = read_formula(formula, table, names_in(sys._getframe(1)), options, groups)
    return fit(matrix, y, **own) if groups is None else fit_groups(matrix, y, groups, **own)


def names_in(caller: FrameType) -> Mapping[str, Any]:
    return ChainMap(dict(caller.f_locals), caller.f_globals)


@graph_break
def read_formula(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    options: Mapping[str, Any],
    groups: Any = None,
) -> tuple[ModelMatrix, np.ndarray, dict[str, Any]]:
    """X, y and the options of the fit that a formula describes, with the names in `scope`."""
    for name in {"intercept", "names", "basis"} & options.keys():
        cure = {"intercept": "Write '- 1' to leave it out.", "basis": "Write poly() or bs()."}
        raise TypeError(f"a formula cannot be combined with {name}=. {cure.get(name, '')}".strip())
    if not is_table(data):
        raise TypeError(f"a formula needs a table or a dict of columns, not {type(data).__name__}.")
    table = Table(data)
    weights, clusters = options.get("weights"), options.get("clusters")
    require_same_order(table=data, weights=weights, groups=groups, clusters=clusters)
    aside = [name for name in (weights, clusters, groups) if isinstance(name, str)]

    weights = read_numbers(weights, "weights", table)[0]
    weightless = None
    if weights is not None and np.shape(weights) == (table.rows,):
        weights = np.asarray(numeric_array(weights, "weights"), float)
        weightless = (weights == 0) | np.isnan(weights)
    matrix, y = learn_formula(formula, table, scope, weightless, aside)
    assert isinstance(matrix.reader, FormulaReader)
    own = {"intercept": matrix.reader.has_intercept, "weights": weights}
    return matrix, y, {"missing": "drop", **options, **own}
