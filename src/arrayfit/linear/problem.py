"""The arguments of a fit, checked as far as shapes and types allow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.core.inputs import numeric_array, shared_backend
from arrayfit.core.precision import Precision, precision_of
from arrayfit.core.solution import Solver
from arrayfit.solvers.gradient import GradientDescent

SOLVERS = ("auto", "normal", "lstsq", "gradient")


class Options(NamedTuple):
    """Everything about a fit that is not an array."""

    precision: Precision
    intercept: bool
    drop_missing: bool
    solver: str | GradientDescent


class Problem(NamedTuple):
    backend: Backend
    X: Array
    y: Array
    weights: Array | None
    options: Options
    names: tuple[str, ...] | None
    labels: tuple[str, str]  # what the caller calls X and y

    @property
    def arrays(self) -> tuple[Array, Array, Array | None]:
        return self.X, self.y, self.weights


def pose(
    X: Any,
    y: Any,
    *,
    intercept: bool,
    weights: Any = None,
    solver: str | GradientDescent = "auto",
    missing: str = "raise",
    names: Sequence[str] | None = None,
    labels: tuple[str, str] = ("X", "y"),
) -> Problem:
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    if intercept not in (True, False):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")

    x_label, y_label = labels
    X, y = numeric_array(X, x_label), numeric_array(y, y_label)
    weights = None if weights is None else numeric_array(weights, "weights")
    backend = shared_backend({x_label: X, y_label: y, "weights": weights})
    columns = _check_shapes(X, y, weights, labels)
    options = Options(
        precision_of(backend, X),
        bool(intercept),
        missing == "drop",
        check_solver(solver),
    )
    return Problem(backend, X, y, weights, options, _check_names(names, columns), labels)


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
