"""The closed-form solvers by name."""

from collections.abc import Callable
from typing import NamedTuple

from arrayfit.linalg import normal, orthogonal, wide
from arrayfit.linalg.moments import Moments, measure
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Solution, Status


def _normal(problem: Problem, moments: Moments, for_inference: bool) -> Solution:
    if problem.is_wide:
        return wide.solve(problem, moments)
    return normal.solve(problem, moments, for_inference=for_inference)


def _auto(problem: Problem, moments: Moments, for_inference: bool) -> Solution:
    solution = _normal(problem, moments, for_inference)
    refused = moments.valid & (solution.status == int(Status.REFUSED))
    return problem.backend.flow.when(refused, lambda: orthogonal.solve(problem, moments), solution)


class ClosedForm(NamedTuple):
    solve: Callable[
        [Problem, Moments, bool], Solution
    ]  # the flag asks for a whitener fit for tests
    needs_gram: bool


SOLVERS = {
    "auto": ClosedForm(_auto, needs_gram=True),
    "normal": ClosedForm(_normal, needs_gram=True),
    "lstsq": ClosedForm(lambda rows, moments, _: orthogonal.solve(rows, moments), needs_gram=False),
}


def solve(
    problem: Problem, name: str, *, for_inference: bool = False
) -> tuple[Problem, Moments, Solution]:
    solver = SOLVERS[name]
    problem, moments = measure(problem, gram=solver.needs_gram and not problem.is_wide)
    return problem, moments, solver.solve(problem, moments, for_inference)
