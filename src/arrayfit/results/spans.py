"""Whether one model can express all that another can, from their descriptions.

A fit keeps no rows. So both designs are evaluated on made-up rows, within the range and the levels
of the real ones, and the smaller must lie in the span of the larger: `x` does in `poly(x, 2)` and
in `C(x)`, and `log(x)` does in neither `x + z` nor a spline.
"""

from typing import Any

import numpy as np

from arrayfit.backends import NUMPY
from arrayfit.design.column import Column
from arrayfit.design.expansion import FittedBasis
from arrayfit.design.formula_text import declared_name
from arrayfit.design.fourier import Fourier
from arrayfit.design.functions import Functions
from arrayfit.design.group_reader import GroupReader
from arrayfit.design.model import Model
from arrayfit.design.polynomial import Polynomial
from arrayfit.design.reading import formula_of
from arrayfit.design.spline import Spline
from arrayfit.design.tables import Table
from arrayfit.results.estimates import Estimates
from arrayfit.results.statistics import Statistics

_TOLERANCE = 1e-7


def why_not_nested(small: Statistics, large: Statistics) -> str | None:
    """None if they are nested, or if they do not say what their columns are."""
    models = small.model, large.model
    plans = [model.plan.basis for model in models if model.plan is not None]
    is_named = all(model.given_names for model in models)
    shares_inputs = len(plans) == 2 and models[0].inputs == models[1].inputs
    if not (is_named or shares_inputs) or any(isinstance(each, Functions) for each in plans):
        return None
    is_apart = any(isinstance(model.reader, GroupReader) for model in models)
    if not (plans or is_apart) and (name := _changed_column(small, large)):
        return f"they hold different values in {name!r}"
    has_terms = set(models[0].names) <= set(models[1].names)
    has_constant = models[0].has_intercept <= models[1].has_intercept
    if has_terms and has_constant and not any(isinstance(each, Spline) for each in plans):
        return None

    table = _made_up_rows(small, large)
    inner, outer = _design(small, table), _design(large, table)
    usable = np.isfinite(inner).all(axis=1) & np.isfinite(outer).all(axis=1)
    inner, outer = inner[usable], outer[usable]
    if models[1].has_intercept and usable.any():  # a far origin must not hide a difference
        inner, outer = (each - each[:1] for each in (inner, outer))
    outer = outer / np.maximum(np.linalg.norm(outer, axis=0), np.finfo(float).tiny)
    rest = inner - outer @ np.linalg.lstsq(outer, inner)[0]
    outside = np.linalg.norm(rest, axis=0) > _TOLERANCE * np.linalg.norm(inner, axis=0)
    names = (*models[0].names[: inner.shape[1] - models[0].has_intercept], "the intercept")
    return next((f"the second cannot express {names[j]}" for j in np.flatnonzero(outside)), None)


def _changed_column(small: Statistics, large: Statistics) -> str | None:
    """A column that has the same name in both, but another mean."""
    own, other = (fit.estimates.shift + fit.evidence.remainder[..., 0, :] for fit in (small, large))
    allowed = 1e-4 * small.evidence.x_spread[..., 0, :] + 1e-6 * abs(own)
    position = {name: j for j, name in enumerate(large.model.names)}
    if small.model.has_intercept and large.model.has_intercept:
        for j, name in enumerate(small.model.names):
            if name in position:
                change = abs(own[..., j] - other[..., position[name]])
                if np.any(change > allowed[..., j]):
                    return name
    return None


def _made_up_rows(*both: Statistics) -> Table:
    random, rows = np.random.default_rng(0), 500 + 4 * sum(len(fit.model.names) for fit in both)
    ranges: dict[str, tuple[float, float]] = {}
    choices: dict[str, Any] = {}
    for fit in both:
        ranges |= _ranges(fit.estimates, fit.model)
        if formula := formula_of(fit.model):
            for factor, label in formula.right.labels.items():
                if name := declared_name(factor):
                    choices[name] = formula.right.levels[label]
    columns = {}
    for each in (variable for fit in both for variable in fit.model.variables):
        if each.levels is not None and not each.is_flag:
            codes = random.permutation(rows) % len(each.levels)
            columns[each.name] = Column("category", codes, each.levels)
        elif each.is_flag or each.name not in columns:
            values = (
                random.choice(np.array(choices.get(each.name, (0, 1)), float), rows)
                if each.is_flag or each.name in choices
                else random.uniform(*ranges.get(each.name, (1, 2)), rows)
            )
            columns[each.name] = Column("date" if each.is_date else "number", values)
    return Table(columns)


def _ranges(estimates: Estimates, model: Model) -> dict[str, tuple[float, float]]:
    """Of the numeric inputs, as far as a formula or a basis kept them."""
    if formula := formula_of(model):
        return dict(formula.ranges)
    if (plan := model.plan) is None:
        return {}
    state = _state(estimates)
    if isinstance(plan.basis, Polynomial):
        ends = state[0] - state[1], state[0] + state[1]
    elif isinstance(plan.basis, Spline):
        ends = state[0] + state[1], state[0] + state[-1]
    elif isinstance(plan.basis, Fourier):
        ends = 0 * state[0], 0 * state[0] + plan.basis.period
    else:
        return {}
    return {model.inputs[j]: (ends[0][i], ends[1][i]) for i, j in enumerate(plan.expanded)}


def _state(estimates: Estimates) -> Any:
    """Of the basis, for the first member of a batch."""
    state = estimates.basis_state
    return None if state is None else state.reshape(-1, *state.shape[-2:])[0]


def _design(fit: Statistics, table: Table) -> np.ndarray:
    """The model's columns, then its constant."""
    estimates, model = fit.estimates, fit.model
    reader = model.reader.pooled if isinstance(model.reader, GroupReader) else model.reader
    if reader is None:
        X = np.column_stack([table[name].values for name in model.inputs])
    else:
        X = reader.read(table, None, False)
    if model.plan is not None:
        X = FittedBasis(NUMPY, model.plan, _state(estimates), np.float64).columns(X)
    return np.column_stack([X, *[np.ones(len(X))] * model.has_intercept])
