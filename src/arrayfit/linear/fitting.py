"""`fit` and `lstsq`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from arrayfit.backends import Array, graph_break
from arrayfit.core.rows import Arrays
from arrayfit.linear.differentiation import Anchor, attach, estimate_and_anchor
from arrayfit.linear.estimation import Estimates, estimate
from arrayfit.linear.penalties import Ridge
from arrayfit.linear.problem import Problem, pose
from arrayfit.linear.reporting import report
from arrayfit.linear.result import Fit
from arrayfit.solvers.gradient import GradientDescent


@graph_break
def fit(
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
) -> Fit:
    """Fit `y ≈ intercept + X @ coef` by least squares, in X's own library and on its device.

    Args:
        X: (..., n, p). A 1-D X is one column, and leading axes are independent fits.
        y: (..., n), or (..., n, k) for k targets.
        intercept: whether to fit a constant.
        weights: (..., n), multiplying the squared residuals. Zero removes a row.
        solver: "normal" (Cholesky, refined), "lstsq" (QR), "auto" (the first where it is
            accurate, otherwise the second), "gradient", or a `GradientDescent`.
        missing: "raise" on a NaN, or "drop" each row that holds one.
        names: the columns' names, for `Fit.names` and for messages.
        penalty: `Ridge(alpha)`.
        loss: a JAX function of one row's `(prediction, target)`, in place of the squared error.
            It needs the gradient solver, which "auto" then means.
    """
    problem = pose(
        X,
        y,
        intercept=intercept,
        weights=weights,
        solver=solver,
        missing=missing,
        names=names,
        penalty=penalty,
        loss=loss,
    )
    estimates = solve_problem(problem, partial(report, problem))
    return Fit(estimates, problem.names, problem.options.intercept)


@graph_break
def lstsq(A: Any, b: Any) -> Array:
    """The shortest x among those that minimise `‖A @ x - b‖`, for any rank and shape.

    A is (..., n, p) and b is (..., n) or (..., n, k), so x is (..., p) or (..., p, k).
    """
    problem = pose(A, b, intercept=False, labels=("A", "b"))
    return solve_problem(problem, partial(report, problem, warn_of_rank=False)).coef


def solve_problem(problem: Problem, check: Callable[[Estimates], None]) -> Estimates:
    """The estimates. `check` sees them before derivatives are attached, while they may be read."""
    backend, options = problem.backend, problem.options

    def plain(arrays: Arrays) -> Estimates:
        estimates = backend.call_detached(estimate, arrays, options, options.closed_form)
        check(estimates)
        return estimates

    def anchored(arrays: Arrays) -> tuple[Estimates, Anchor]:
        result = backend.call_detached(estimate_and_anchor, arrays, options, options.closed_form)
        check(result[0])
        return result

    return backend.call_with_rule(
        plain, anchored, partial(attach, backend, options), problem.arrays
    )
