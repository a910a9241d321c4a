"""Correcting a solution from the rows, which restores the digits that a factor lost."""

from collections.abc import Callable
from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.linalg.arithmetic import everywhere
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Block, Problem
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.solution import Line

_MOST_CORRECTIONS = 10


class Correction(NamedTuple):
    """What one correction did. Sizes are relative to y's norm, one for each target."""

    state: Array
    step: Array
    tolerance: Array  # the error that the contract allows


def residuals(problem: Problem, line: Line) -> Callable[[Block], Array]:
    """The function from a block to its weighted residuals."""
    level, coef = map(problem.narrow, line)

    def of(block: Block) -> Array:
        constant = level if problem.weights is None else block.constant * level
        return block.Y - problem.backend.linalg.matmul(block.X, coef) - constant

    return of


def against_design(backend: Backend, block: Block, values: Array) -> tuple[Array, Array]:
    """The products of the constant and of X with some columns of values."""
    return backend.linalg.cross(block.constant, values), backend.linalg.cross(values, block.X).mT


def as_stored(problem: Problem, line: Line) -> Line:
    """The line as blocks see it, so that a correction also makes up for that rounding."""
    return Line(
        *(problem.backend.cast(problem.narrow(part), problem.backend.highest) for part in line)
    )


def correct(
    problem: Problem, moments: Moments, line: Line, inverse: Inverse
) -> tuple[Line, Array, Array]:
    """One Newton step: the new line, the change in its slopes, and its residuals' norms.

    The residuals come from the shifted rows: `XᵀY - G coef` would only repeat the error of G.
    """
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    line = as_stored(problem, line)
    residuals_of = residuals(problem, line)

    def sum_block(block: Block) -> tuple[Array, Array, Array]:
        residual = residuals_of(block)
        return *against_design(backend, block, residual), backend.linalg.column_dots(
            residual, residual
        )

    total, products, squares = problem.reduce(sum_block, fewest_rows=min(p, problem.k))
    mean = moments.mean[..., :p]
    gradient = products - mean.mT * total
    if problem.penalty is not None:
        gradient = gradient - problem.penalty.gradient(
            problem.backend, problem.scales[0], line.coef
        )
    step = inverse.apply(backend, gradient)
    level = line.level + total / moments.weight - mean @ step if problem.intercept else line.level
    explained = xp.sum(gradient * step, axis=-2, keepdims=True)
    explained = explained + total * (total / moments.weight) * float(problem.intercept)
    return Line(level, line.coef + step), step, xp.sqrt(xp.clip(squares - explained, min=0.0))


def refine(
    problem: Problem,
    start: Correction,
    improve: Callable[[Array], Correction],
    rate: Array,
    convergent: Array,
) -> tuple[Array, Array]:
    """Correct the convergent members until their error is tolerable: the state, and who got there.

    A correction leaves `rate` times the error that it removes, or more if the steps say so.
    """
    backend, xp = problem.backend, problem.backend.xp
    settled = convergent & everywhere(xp, rate * start.step <= start.tolerance)
    if not backend.flow.possibly(convergent != settled):
        return start.state, settled

    Progress = tuple[Correction, Array, Array]

    def active(progress: Progress) -> Array:
        _, settled, count = progress
        return convergent & ~settled & (count < _MOST_CORRECTIONS)

    def step(progress: Progress) -> Progress:
        last, _, count = progress
        new = improve(last.state)
        seen_rate = xp.where(new.step < last.step, new.step / last.step, 1.0)
        left = xp.maximum(rate, seen_rate) * new.step
        return new, everywhere(xp, left <= new.tolerance), count + 1

    last, settled, _ = backend.flow.loop(active, step, (start, settled, xp.zeros_like(rate)))
    return last.state, settled
