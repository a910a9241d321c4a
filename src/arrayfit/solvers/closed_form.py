"""The choice among the closed-form solvers."""

from arrayfit.core.moments import Moments, measure
from arrayfit.core.rows import Rows
from arrayfit.core.solution import Solution, Status
from arrayfit.solvers import lstsq, normal, wide


def solve(
    rows: Rows, solver: str, *, for_inference: bool = False
) -> tuple[Rows, Moments, Solution]:
    """Solve by "normal", by "lstsq", or for "auto" by the second where the first refuses."""
    rows, moments = measure(rows, gram=solver != "lstsq" and not rows.is_wide)
    if solver == "lstsq":
        return rows, moments, lstsq.solve(rows, moments)
    if rows.is_wide:
        solution = wide.solve(rows, moments)
    else:
        solution = normal.solve(rows, moments, for_inference=for_inference)
    if solver == "auto":
        refused = moments.valid & (solution.status == int(Status.REFUSED))
        solution = rows.backend.when(refused, lambda: lstsq.solve(rows, moments), solution)
    return rows, moments, solution
