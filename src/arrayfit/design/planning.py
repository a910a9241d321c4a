"""From `basis=` to the plan by which a fit expands X."""

from dataclasses import replace
from typing import Any

from arrayfit.backends import NUMPY, Array, Backend, backend_of
from arrayfit.design.basis import Basis
from arrayfit.design.expansion import BasisPlan, FittedBasis
from arrayfit.design.functions import Functions, try_functions
from arrayfit.design.model import Model
from arrayfit.design.polynomial import Polynomial

_TRIAL_ROWS = 16


def make_plan(basis: Any, X: Array, model: Model, penalised: bool) -> BasisPlan:
    passed = () if model.reader is None else model.reader.dummies
    if len(passed) == model.n_inputs:
        raise ValueError("basis= needs a numeric column, but the table has only categories.")
    if isinstance(basis, Polynomial):
        basis = polynomial_for(basis, model.has_intercept, penalised)
    plan = BasisPlan(basis, model.n_inputs, passed)
    if isinstance(basis, Basis):
        return plan
    backend = backend_of(X)
    X = X[:, None] if X.ndim == 1 else X
    spaced = backend.blocks.every_nth_row(X, max(X.shape[-2] // _TRIAL_ROWS, 1))
    few = backend.blocks.map_rows(lambda rows: rows, (spaced,), spaced.shape[-2])
    inputs = [model.inputs[j] for j in plan.expanded]
    return plan._replace(basis=try_functions(basis, plan.arguments(backend, few), inputs))


def polynomial_for(basis: Polynomial, intercept: bool, penalised: bool) -> Polynomial:
    if penalised:
        return replace(basis, form="powers")
    return replace(basis, form="chebyshev" if intercept else "through origin")


def runs_in_blocks(plan: BasisPlan, backend: Backend) -> bool:
    """The user's functions expect their own library's arrays, and may close over derivatives."""
    return backend.name == NUMPY.name or not isinstance(plan.basis, Functions)


def expand_whole(plan: BasisPlan, X: Array) -> Array:
    backend = backend_of(X)
    X = X[:, None] if X.ndim == 1 else X
    expansion = FittedBasis(backend, plan, None, backend.precision_of(X).dtype(backend))
    return backend.blocks.map_rows(expansion.columns, (X,), max(X.shape[-2], 1))


def require_finite_functions(plan: BasisPlan | None, X: Array, weights: Array | None) -> None:
    if plan is not None and isinstance(plan.basis, Functions):
        backend = backend_of(X)
        X = X[:, None] if X.ndim == 1 else X
        X = backend.blocks.map_rows(lambda rows: plan.arguments(backend, rows), (X,), X.shape[-2])
        plan.basis.require_finite(X, weights)
