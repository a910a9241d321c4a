"""The closed-form solvers by name."""

from collections.abc import Callable
from typing import NamedTuple

from arrayfit.core.moments import Moments, measure
from arrayfit.core.rows import Rows
from arrayfit.core.solution import Solution, Status
from arrayfit.solvers import lstsq, normal, wide


def _normal(rows: Rows, moments: Moments, for_inference: bool) -> Solution:
    if rows.is_wide:
        return wide.solve(rows, moments)
    return normal.solve(rows, moments, for_inference=for_inference)


def _auto(rows: Rows, moments: Moments, for_inference: bool) -> Solution:
    solution = _normal(rows, moments, for_inference)
    refused = moments.valid & (solution.status == int(Status.REFUSED))
    return rows.backend.when(refused, lambda: lstsq.solve(rows, moments), solution)


class ClosedForm(NamedTuple):
    solve: Callable[[Rows, Moments, bool], Solution]  # the flag asks for a whitener fit for tests
    needs_gram: bool


SOLVERS = {
    "auto": ClosedForm(_auto, needs_gram=True),
    "normal": ClosedForm(_normal, needs_gram=True),
    "lstsq": ClosedForm(lambda rows, moments, _: lstsq.solve(rows, moments), needs_gram=False),
}


def solve(rows: Rows, name: str, *, for_inference: bool = False) -> tuple[Rows, Moments, Solution]:
    solver = SOLVERS[name]
    rows, moments = measure(rows, gram=solver.needs_gram and not rows.is_wide)
    return rows, moments, solver.solve(rows, moments, for_inference)
