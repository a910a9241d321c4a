"""The arguments of a fit, checked as far as shapes and types allow."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, backend_of, out_of_core
from arrayfit.core.inputs import numeric_array, shared_backend
from arrayfit.core.precision import Precision, precision_of
from arrayfit.core.rows import Arrays
from arrayfit.core.solution import Solver
from arrayfit.linear.limits import (
    is_too_wide_to_load,
    require_few_enough_columns,
    require_in_memory,
)
from arrayfit.linear.penalties import Ridge
from arrayfit.solvers.gradient import GradientDescent, RowLoss

SOLVERS = ("auto", "normal", "lstsq", "gradient")


class Options(NamedTuple):
    """Everything about a fit that is not an array."""

    precision: Precision
    intercept: bool
    drop_missing: bool
    solver: str | GradientDescent
    loss: RowLoss | None
    # Shapes cannot tell these once vmap has added its axes.
    one_column: bool
    one_target: bool
    must_stream: bool = False  # wide and out of core, so that QR's factor would be X made dense

    @property
    def closed_form(self) -> bool:
        return isinstance(self.solver, str)


class Problem(NamedTuple):
    backend: Backend
    arrays: Arrays  # as the user shaped them, but for alpha: (..., 1, 1 or k)
    options: Options
    names: tuple[str, ...] | None
    labels: tuple[str, str]  # what the caller calls X and y


def pose(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    solver: str | GradientDescent = "auto",
    missing: str = "raise",
    names: Sequence[str] | None = None,
    penalty: Ridge | None = None,
    loss: Callable[[Any, Any], Any] | None = None,
    labels: tuple[str, str] = ("X", "y"),
) -> Problem:
    check_missing(missing)
    if intercept not in (True, False):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    if penalty is not None and not isinstance(penalty, Ridge):
        raise TypeError(f"penalty must be af.Ridge(alpha) or None, not {penalty!r}.")

    x_label, y_label = labels
    solver = check_solver(solver) if loss is None else _solver_for_loss(loss, solver)
    if not isinstance(solver, str):
        require_in_memory("the gradient solver", **{x_label: X, y_label: y})
    given = X
    X, y = numeric_array(X, x_label), numeric_array(y, y_label)
    weights = None if weights is None else numeric_array(weights, "weights")
    alpha = None if penalty is None else numeric_array(penalty.alpha, "alpha")
    backend = shared_backend({x_label: X, y_label: y, "weights": weights, "alpha": alpha})
    columns = _check_shapes(X, y, weights, labels)
    if isinstance(solver, str) and X.ndim > 1:
        require_few_enough_columns(columns, X.shape[-2])
    one_target = y.ndim < max(X.ndim, 2)
    targets, precision = () if one_target else (y.shape[-1],), precision_of(backend, X)
    if loss is not None:
        backend.before_starting_jax()
    if alpha is not None:
        alpha = _check_alpha(alpha, tuple(X.shape[:-2]), targets)
    options = Options(
        precision,
        bool(intercept),
        missing == "drop",
        solver,
        None if loss is None else _check_loss(loss, targets, precision),
        X.ndim == 1,
        one_target,
        out_of_core(given) is not None and is_too_wide_to_load(X),
    )
    if options.must_stream and solver == "lstsq":
        require_in_memory("solver='lstsq', on wide data,", **{x_label: given})
    arrays = Arrays(X, y, weights, alpha)
    return Problem(backend, arrays, options, _check_names(names, columns), labels)


def check_missing(missing: str) -> str:
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    return missing


def _solver_for_loss(loss: Any, solver: Any) -> GradientDescent:
    if not callable(loss):
        raise TypeError(f"loss must be a function of (prediction, target), not {loss!r}.")
    checked = check_solver(solver)
    if checked != "auto" and isinstance(checked, str):
        raise ValueError(
            f"solver={checked!r} minimises squared error only, so it cannot take loss=. "
            "Use solver='gradient'."
        )
    return GradientDescent() if isinstance(checked, str) else checked


def _check_loss(loss: Any, targets: tuple[int, ...], precision: Precision) -> RowLoss:
    from arrayfit.solvers.descent.losses import checked_loss  # loads JAX

    return checked_loss(loss, targets, precision)


def _check_alpha(alpha: Array, batch: tuple[int, ...], targets: tuple[int, ...]) -> Array:
    backend, shape = backend_of(alpha), tuple(alpha.shape)
    if shape not in ((), (1,), targets, (*batch, *targets)):
        raise ValueError(
            f"alpha has shape {shape}. Pass one number, or one for each target: the shape of the "
            f"intercept, {(*batch, *targets)}."
        )
    if backend.is_concrete(alpha):
        values = backend.to_host(alpha)
        for bad in values[~(np.isfinite(values) & (values >= 0))]:
            raise ValueError(f"alpha must be finite and zero or more, not {bad}.")
    count = shape[-1] if shape and targets else 1
    own_batch = batch if shape == (*batch, *targets) else ()
    alpha = backend.xp.reshape(alpha, (*own_batch, 1, count))
    return backend.xp.broadcast_to(alpha, (*batch, 1, count))


def check_solver(solver: Any) -> str | GradientDescent:
    """A closed-form solver's name, or the gradient solver's settings."""
    if isinstance(solver, GradientDescent):
        return solver
    if isinstance(solver, Solver):
        solver = str(solver)
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise ValueError(
            f"unknown solver {solver!r}. Use one of {', '.join(map(repr, SOLVERS))}, "
            "or af.GradientDescent(optimizer)."
        )
    return GradientDescent() if solver == "gradient" else solver


def _check_shapes(X: Array, y: Array, weights: Array | None, labels: tuple[str, str]) -> int:
    """The number of columns, once the shapes agree."""
    x_label, y_label = labels
    if X.ndim == 0:
        raise ValueError(f"{x_label} is a single number. Pass an array of rows by columns.")
    *rows, columns = X.shape if X.ndim > 1 else (*X.shape, 1)
    if 0 in X.shape:
        lacks = "rows" if rows[-1] == 0 else "columns" if columns == 0 else "batch members"
        raise ValueError(f"{x_label} has no {lacks}: its shape is {tuple(X.shape)}.")
    for name, array, most_axes in ((y_label, y, len(rows) + 1), ("weights", weights, len(rows))):
        if array is None or (list(array.shape[: len(rows)]) == rows and array.ndim <= most_axes):
            continue
        wanted = str(tuple(rows))
        if most_axes > len(rows):
            wanted += f", or ({', '.join(map(str, rows))}, k) for k targets"
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but {x_label} has {rows[-1]} rows "
            f"(shape {tuple(X.shape)}). {name} needs shape {wanted}."
        )
    if 0 in y.shape:
        raise ValueError(f"{y_label} has no targets: its shape is {tuple(y.shape)}.")
    return columns


def _check_names(names: Sequence[str] | None, columns: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    checked = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(checked) != columns:
        raise ValueError(f"names has {len(checked)} entries, but X has {columns} columns.")
    return checked
