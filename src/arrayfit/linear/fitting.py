"""`fit` and `lstsq`."""

from collections.abc import Sequence
from typing import Any

from arrayfit.backends import Array
from arrayfit.linear.estimation import Estimates, estimate
from arrayfit.linear.problem import Problem, pose
from arrayfit.linear.reporting import report
from arrayfit.linear.result import Fit
from arrayfit.solvers.gradient import GradientDescent


def fit(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    solver: str | GradientDescent = "auto",
    missing: str = "raise",
    names: Sequence[str] | None = None,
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
    """
    problem = pose(
        X, y, intercept=intercept, weights=weights, solver=solver, missing=missing, names=names
    )
    estimates = _solve(problem)
    report(problem, estimates)
    return Fit(estimates, problem.names, problem.options.intercept)


def lstsq(A: Any, b: Any) -> Array:
    """The shortest x among those that minimise `‖A @ x - b‖`, for any rank and shape.

    A is (..., n, p) and b is (..., n) or (..., n, k), so x is (..., p) or (..., p, k).
    """
    problem = pose(A, b, intercept=False, labels=("A", "b"))
    estimates = _solve(problem)
    report(problem, estimates, warn_of_rank=False)
    return estimates.coef


def _solve(problem: Problem) -> Estimates:
    closed_form = isinstance(problem.options.solver, str)
    return problem.backend.call_detached(estimate, problem.arrays, problem.options, closed_form)
