"""The arguments of a fit, checked as far as shapes and types allow."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend, as_array, backend_of, out_of_core
from arrayfit.backends.precision import DOUBLE, Precision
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
from arrayfit.estimators.descent.settings import GradientDescent, RowLoss
from arrayfit.estimators.penalties import Penalty, check_alpha
from arrayfit.estimators.robust import RobustLoss
from arrayfit.inputs.arrays import check_shapes, numeric_array, row_shape, shared_backend
from arrayfit.inputs.limits import (
    is_too_wide_to_load,
    require_few_enough_columns,
    require_in_memory,
)
from arrayfit.linalg import last_digits
from arrayfit.linalg.problem import Arrays
from arrayfit.linear.options import Options, check_missing, choose_method


class Arguments(NamedTuple):
    backend: Backend
    arrays: Arrays  # as the user shaped them, but for alpha: (..., 1, 1 or k)
    options: Options
    model: Model
    labels: tuple[str, str]  # what the caller calls X and y


def read_arguments(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    solver: str | GradientDescent = "auto",
    missing: str = "raise",
    names: Sequence[str] | None = None,
    basis: Any = None,
    penalty: Penalty | None = None,
    positive: bool = False,
    loss: RobustLoss | Callable[[Any, Any], Any] | None = None,
    cov: str = "classical",
    clusters: Any = None,
    labels: tuple[str, str] = ("X", "y"),
) -> Arguments:
    check_missing(missing)
    if intercept not in (True, False):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    method = choose_method(solver, penalty, positive, loss, cov, clusters is not None)
    solver, cov, closed_form = method.solver, method.cov, isinstance(method.solver, str)
    loss = None if method.robust else loss

    x_label, y_label = labels
    (given, reader, target_names, _), y, weights, (clusters,) = read_tables(
        X, y, weights, intercept=intercept, clusters=clusters
    )
    if not closed_form or cov == "cluster":
        job = "cov='cluster'" if closed_form else "the gradient solver"
        require_in_memory(job, **{x_label: given, y_label: y})
    X, y = numeric_array(given, x_label), numeric_array(y, y_label)
    weights = None if weights is None else numeric_array(weights, "weights")
    alpha = None if penalty is None else numeric_array(penalty.alpha, "alpha")
    columns = inputs = check_shapes(X, y, weights, labels)
    clusters = None if clusters is None else _read_clusters(clusters, X)
    others = {"weights": weights, "alpha": alpha, "clusters": clusters}
    backend = shared_backend({x_label: X, y_label: y, **others})

    names = _check_names(names, inputs) or (reader.names if reader else None)
    model = Model(inputs, names, target_names, reader, None, bool(intercept), cov, *method.names)
    one_target, plan = y.ndim < max(X.ndim, 2), None
    if basis is not None:
        plan = make_plan(basis, X, model, model.penalty is not None)
        model, columns = model._replace(plan=plan), plan.width
        if not runs_in_blocks(plan, backend):
            require_finite_functions(plan, X, weights)
            X, plan = expand_whole(plan, X), None
    rows = X.shape[-2] if X.ndim > 1 else X.shape[0]
    if closed_form:
        require_few_enough_columns(columns, None if plan else rows)
    if names is not None:
        require_distinct(model.names)
    targets, precision = () if one_target else (y.shape[-1],), backend.precision_of(X)
    if loss is not None:
        backend.handover.before_starting_jax()
    if alpha is not None:
        alpha = check_alpha(alpha, tuple(X.shape[:-2]), targets)
    entries = math.prod(X.shape[:-2]) * rows * max((columns, *targets))
    options = Options(
        precision,
        bool(intercept),
        drop_missing=missing == "drop",
        solver=solver,
        loss=None if loss is None else _check_loss(loss, targets, precision),
        one_column=X.ndim == 1,
        one_target=one_target,
        must_stream=out_of_core(given) is not None and is_too_wide_to_load(X),
        last_digits=precision is DOUBLE and entries <= last_digits.MOST_ENTRIES,
        plan=plan,
        cov=cov,
        shrinkage=method.shrinkage,
        robust=method.robust,
    )
    if options.must_stream and (solver == "lstsq" or method.shrinkage):
        job = f"a {model.penalty} fit" if method.shrinkage else "solver='lstsq'"
        require_in_memory(f"{job}, on wide data,", **{x_label: given})
    if method.robust and max(targets, default=1) > 1:
        raise ValueError(
            f"loss={method.robust} takes one target. Fit several apart, or as a batch."
        )
    if method.robust and rows <= columns:
        raise ValueError(f"loss={method.robust} needs more rows than the {columns} columns.")
    return Arguments(backend, Arrays(X, y, weights, alpha, clusters), options, model, labels)


def _read_clusters(clusters: Any, X: Array) -> Array:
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
    return backend.xp.broadcast_to(clusters, rows)


def _check_loss(loss: Any, targets: tuple[int, ...], precision: Precision) -> RowLoss:
    from arrayfit.estimators.descent.losses import checked_loss  # loads JAX

    return checked_loss(loss, targets, precision)


def _check_names(names: Sequence[str] | None, columns: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    checked = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(checked) != columns:
        raise ValueError(f"names has {len(checked)} entries, but X has {columns} columns.")
    return checked
