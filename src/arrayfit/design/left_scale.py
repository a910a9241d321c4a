"""Whether bare values are a formula's left side, such as log(price), or its raw column."""

from typing import Literal

import numpy as np

from arrayfit.backends import Array, is_foreign
from arrayfit.design.formulas import FormulaReader
from arrayfit.design.tables import Table


@np.errstate(all="ignore")
def scale_of(
    formula: FormulaReader, y: Array, fitted: Array | None
) -> Literal["raw", "left"] | None:
    """None unless the predictions and the ranges in the fit agree on it.

    Predictions alone would not do: anything that shrinks y brings it closer to a useless fit.
    """
    raw = formula.variables_of(formula.left)
    if len(raw) != 1 or raw[0].levels or raw[0].is_date or raw[0].name not in formula.ranges:
        return None
    if fitted is None or is_foreign(y) or is_foreign(fitted) or fitted.shape != (y.size,):
        return None
    name, y = raw[0].name, y.ravel()
    column = np.linspace(*formula.ranges[name], 99)
    try:
        left, transformed = (formula.response(Table({name: each})) for each in (column, y))
    except ValueError:  # as a function of the caller's may, outside its domain
        return None
    if (counted := np.isfinite(y - fitted)).sum() < 3:
        return None
    y, fitted, transformed = y[counted], fitted[counted], transformed[counted]

    def strays(seen: np.ndarray) -> bool:
        return bool(np.mean((y < np.fmin.reduce(seen)) | (y > np.fmax.reduce(seen))) > 0.25)

    as_left, as_raw = abs(y - fitted), np.nan_to_num(abs(transformed - fitted), nan=np.inf)
    if np.mean(2 * as_raw < as_left) > 0.75 and strays(left):
        return "raw"
    if np.mean(2 * as_left < as_raw) > 0.75 and (strays(column) or transformed.std() < y.std()):
        return "left"
    return None
