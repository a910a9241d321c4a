"""`fit_formula`."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from arrayfit.backends import graph_break
from arrayfit.design.encoding import ModelMatrix
from arrayfit.design.formulas import FormulaReader, learn_formula
from arrayfit.design.reading import read_numbers
from arrayfit.design.tables import Table, is_table, read_labels, require_same_order
from arrayfit.inputs.arrays import numeric_array
from arrayfit.linear.fitting import fit
from arrayfit.linear.groups import fit_groups
from arrayfit.results.fit import Fit


def fit_formula(formula: str, table: Any, *, groups: Any = None, **options: Any) -> Fit:
    """Fit a formula such as "log(price) ~ area + C(city)", and drop incomplete rows, as R does.

    The formula is evaluated as Python, with the caller's names, so never pass one that you would
    not run.

    Args:
        table: pandas, Polars, Arrow, or a dict of columns.
        groups: labels, for one fit to each group as `fit_groups` gives.
        options: as for `fit`. `weights` and `clusters`, like `groups`, may name a column.
    """
    caller = sys._getframe(1)
    scope = ChainMap(dict(caller.f_locals), caller.f_globals)
    design, y, labels, options = read_formula(formula, table, groups, options, scope, True)
    if groups is None:
        return fit(design, y, **options)
    grouped = fit_groups(design, y, labels, **options)
    return replace(grouped, _column=groups if isinstance(groups, str) else None)


@graph_break
def read_formula(
    formula: str,
    data: Any,
    labels: Any,
    options: dict[str, Any],
    scope: Mapping[str, Any],
    has_all_columns: bool = False,
) -> tuple[ModelMatrix, np.ndarray, Any, dict[str, Any]]:
    """X, y, the labels and the options of the fit that a formula describes.

    A table that holds only what `columns_used` chose lacks the columns that the formula removes.
    """
    for name in {"intercept", "names", "basis"} & options.keys():
        cure = {"intercept": "Write '- 1' to leave it out.", "basis": "Write poly() or bs()."}
        raise TypeError(f"a formula cannot be combined with {name}=. {cure.get(name, '')}".strip())
    if not is_table(data):
        raise TypeError(f"a formula needs a table or a dict of columns, not {type(data).__name__}.")
    table, weights, clusters = Table(data), options.get("weights"), options.get("clusters")
    require_same_order(table=data, weights=weights, labels=labels, clusters=clusters)
    aside = [name for name in (weights, clusters, labels) if isinstance(name, str)]
    weights, weightless = read_numbers(weights, "weights", table)[0], None
    if weights is not None and np.shape(weights) == (table.rows,):
        weights = np.asarray(numeric_array(weights, "weights"), float)
        weightless = (weights == 0) | np.isnan(weights)
    design, y = learn_formula(formula, table, scope, weightless, aside, has_all_columns)
    assert isinstance(design.reader, FormulaReader)
    own = dict(
        intercept=design.reader.has_intercept,
        weights=weights,
        clusters=read_labels(clusters, table),
    )
    return design, y, read_labels(labels, table), {"missing": "drop"} | options | own
