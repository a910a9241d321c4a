"""The arguments of a fit, checked as far as shapes and types allow."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, as_array, backend_of, out_of_core
from arrayfit.backends.precision import DOUBLE
from arrayfit.design.column import Column
from arrayfit.design.encoding import require_distinct
from arrayfit.design.labels import encode
from arrayfit.design.model import Model
from arrayfit.design.planning import (
    expand_whole,
    make_plan,
    require_finite_functions,
    runs_in_blocks,
)
from arrayfit.design.reading import read_tables
from arrayfit.estimators.descent.settings import GradientDescent
from arrayfit.estimators.needs import Option, require_compatible
from arrayfit.estimators.penalties import Penalty, check_alpha
from arrayfit.inputs.arrays import check_shapes, numeric_array, row_shape, shared_backend
from arrayfit.inputs.limits import (
    MOST_COLUMNS,
    is_too_wide_to_load,
    require_few_enough_columns,
)
from arrayfit.linalg import last_digits
from arrayfit.linalg.ladder import Demand
from arrayfit.linalg.problem import Arrays
from arrayfit.linear.keywords import BasisOption, Covariance, Loss, Missing, SolverName
from arrayfit.linear.options import Choice, Options, check_missing, choose, traits_of

_DEFAULT_CHOICE = Choice()


class Arguments(NamedTuple):
    backend: Backend
    arrays: Arrays  # as the user shaped them, except that alpha is (..., 1, 1 or k)
    options: Options
    model: Model
    labels: tuple[str, str]  # what the caller calls X and y


def read_arguments(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    solver: SolverName | GradientDescent = "auto",
    missing: Missing = "raise",
    names: Sequence[str] | None = None,
    basis: BasisOption | None = None,
    penalty: Penalty | None = None,
    positive: bool = False,
    loss: Loss | None = None,
    cov: Covariance = "classical",
    clusters: Any = None,
    labels: tuple[str, str] = ("X", "y"),
    source: Option | None = None,
) -> Arguments:
    """`fit`'s arguments. If X and y only stand for the rows, `source` says what those rule out."""
    drop_missing = missing != "raise" and check_missing(missing) == "drop"
    if intercept not in (True, False):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")

    # The arrays. Two of NumPy's need no look for tables.
    reader = target_names = None
    if not (type(X) is type(y) is np.ndarray and weights is None and clusters is None):
        (X, reader, target_names, _), y, weights, (clusters,) = read_tables(
            X, y, weights, intercept=intercept, clusters=clusters
        )
    x_label, y_label = labels
    given = {x_label: X, y_label: y}
    X, y = numeric_array(X, x_label), numeric_array(y, y_label)
    weights = None if weights is None else numeric_array(weights, "weights")
    columns = inputs = check_shapes(X, y, weights, labels)  # a basis makes columns of X's inputs
    rows = X.shape[-2] if X.ndim > 1 else X.shape[0]
    targets = () if y.ndim < max(X.ndim, 2) else (y.shape[-1],)
    backend = shared_backend({x_label: X, y_label: y, "weights": weights})
    precision = backend.precision_of(X)

    # The estimator. The default options need no check.
    choice = _DEFAULT_CHOICE
    is_default = penalty is None and loss is None and clusters is None and positive is False
    if not (is_default and type(solver) is str and (solver, cov) == ("auto", "classical")):
        data = backend, targets, precision
        choice = choose(solver, penalty, positive, loss, cov, clusters is not None, data)
        require_compatible([*choice.options, *([source] if source else [])])
    alpha = None if penalty is None else _read_alpha(penalty, X, targets, x_label)
    clusters = None if clusters is None else _read_clusters(clusters, X, x_label)

    # The design
    names = _check_names(names, inputs) if names is not None else reader.names if reader else None
    estimator, method, cov_kind, penalty_name, loss_name, _ = choice
    model = Model(
        inputs,
        names,
        target_names,
        reader,
        None,
        bool(intercept),
        cov_kind,
        penalty_name,
        loss_name,
    )
    plan = None
    if basis is not None:
        plan = make_plan(basis, X, model, penalty_name is not None)
        model, columns = model._replace(plan=plan), plan.width
        if not runs_in_blocks(plan, backend):
            require_finite_functions(plan, X, weights)
            X, plan = expand_whole(plan, X), None
    if names is not None:
        require_distinct(model.names)
    if choice.options:
        traits = traits_of(given, rows, columns, math.prod(targets))
        require_compatible([*choice.options, *traits])
    if estimator.compiled and columns > MOST_COLUMNS:
        require_few_enough_columns(columns, None if plan else rows)

    # What the ladder must deliver. A penalised fit has no standard errors to need a sharp factor.
    must_stream = rows <= inputs and bool(out_of_core(given[x_label])) and is_too_wide_to_load(X)
    entries = math.prod(X.shape[:-2]) * rows * max((columns, *targets))
    demand = Demand(
        "normal" if must_stream else method,
        factor_error=precision.inference if alpha is None else math.inf,
        last_digits=alpha is None and precision is DOUBLE and entries <= last_digits.MOST_ENTRIES,
    )
    options = Options(
        precision,
        bool(intercept),
        drop_missing,
        estimator,
        demand,
        one_column=X.ndim == 1,
        one_target=not targets,
        plan=plan,
        cov=cov_kind,
        must_stream=must_stream,
    )
    return Arguments(backend, Arrays(X, y, weights, alpha, clusters), options, model, labels)


def _read_alpha(penalty: Penalty, X: Array, targets: tuple[int, ...], x_label: str) -> Array:
    alpha = numeric_array(penalty.alpha, "alpha")
    shared_backend({x_label: X, "alpha": alpha})
    return check_alpha(alpha, tuple(X.shape[:-2]), targets)


def _read_clusters(clusters: Any, X: Array, x_label: str) -> Array:
    """Labels that sort on X's device, one for each row of each member."""
    rows = row_shape(X)
    if not isinstance(clusters, Column):
        clusters = as_array(clusters, "clusters")
    shape = tuple(clusters.values.shape if isinstance(clusters, Column) else clusters.shape)
    if shape not in (rows, rows[-1:]):
        raise ValueError(f"clusters has shape {shape}. Pass a label for each row: shape {rows}.")
    backend = NUMPY if isinstance(clusters, Column) else backend_of(clusters)
    if backend.is_concrete(clusters):
        flat = clusters if isinstance(clusters, Column) else backend.to_host(clusters).ravel()
        codes = encode(flat, math.prod(shape), "clusters")[1]
        backend, clusters = NUMPY, codes.astype(np.int32).reshape(shape)
    shared_backend({x_label: X, "clusters": clusters})
    return backend.xp.broadcast_to(clusters, rows)


def _check_names(names: Sequence[str], columns: int) -> tuple[str, ...]:
    checked = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(checked) != columns:
        raise ValueError(f"names has {len(checked)} entries, but X has {columns} columns.")
    return checked
