"""Correcting a solution from the rows, which restores the digits that a factor lost."""

from collections.abc import Callable
from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.core.arithmetic import everywhere
from arrayfit.core.moments import Moments
from arrayfit.core.ridge import Inverse, penalty_gradient
from arrayfit.core.rows import Block, Rows

_MOST_CORRECTIONS = 10


class Line(NamedTuple):
    """A linear function in the frame."""

    level: Array  # (..., 1, k) its value at the shift
    coef: Array  # (..., p, k)


class Correction(NamedTuple):
    """What one correction did. Sizes are relative to y's norm, one for each target."""

    state: Array
    step: Array
    tolerance: Array  # the error that the contract allows


def through_means(moments: Moments, coef: Array) -> Line:
    p = coef.shape[-2]
    return Line(moments.mean[..., p:] - moments.mean[..., :p] @ coef, coef)


def residuals(rows: Rows, line: Line) -> Callable[[Block], Array]:
    """The function from a block to its weighted residuals."""
    level, coef = map(rows.narrow, line)

    def of(block: Block) -> Array:
        constant = level if rows.weights is None else block.constant * level
        return block.Y - rows.backend.matmul(block.X, coef) - constant

    return of


def against_design(backend: Backend, block: Block, values: Array) -> tuple[Array, Array]:
    """The products of the constant and of X with some columns of values."""
    return backend.cross(block.constant, values), backend.cross(values, block.X).mT


def as_stored(rows: Rows, line: Line) -> Line:
    """The line as blocks see it, so that a correction also makes up for that rounding."""
    return Line(*(rows.backend.cast(rows.narrow(part), rows.backend.wide) for part in line))


def correct(
    rows: Rows, moments: Moments, line: Line, inverse: Inverse
) -> tuple[Line, Array, Array]:
    """One Newton step: the new line, the change in its slopes, and its residuals' norms.

    The residuals come from the shifted rows: `XᵀY - G coef` would only repeat the error of G.
    """
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    line = as_stored(rows, line)
    residuals_of = residuals(rows, line)

    def sum_block(block: Block) -> tuple[Array, Array, Array]:
        residual = residuals_of(block)
        return *against_design(backend, block, residual), backend.column_dots(residual, residual)

    total, products, squares = rows.reduce(sum_block, fewest_rows=min(p, rows.k))
    mean = moments.mean[..., :p]
    gradient = products - mean.mT * total
    if rows.alpha is not None:
        gradient = gradient - penalty_gradient(rows, line.coef)
    step = inverse.apply(backend, gradient)
    level = line.level + total / moments.weight - mean @ step if rows.intercept else line.level
    explained = xp.sum(gradient * step, axis=-2, keepdims=True)
    explained = explained + total * (total / moments.weight) * float(rows.intercept)
    return Line(level, line.coef + step), step, xp.sqrt(xp.clip(squares - explained, min=0.0))


def refine(
    rows: Rows,
    start: Correction,
    improve: Callable[[Array], Correction],
    rate: Array,
    hopeful: Array,
) -> tuple[Array, Array]:
    """Correct the hopeful members until their error is tolerable: the state, and who got there.

    A correction leaves `rate` times the error that it removes, or more if the steps say so.
    """
    backend, xp = rows.backend, rows.backend.xp
    settled = hopeful & everywhere(xp, rate * start.step <= start.tolerance)
    if not backend.possibly(hopeful != settled):
        return start.state, settled

    Progress = tuple[Correction, Array, Array]

    def active(progress: Progress) -> Array:
        _, settled, count = progress
        return hopeful & ~settled & (count < _MOST_CORRECTIONS)

    def step(progress: Progress) -> Progress:
        last, _, count = progress
        new = improve(last.state)
        seen_rate = xp.where(new.step < last.step, new.step / last.step, 1.0)
        left = xp.maximum(rate, seen_rate) * new.step
        return new, everywhere(xp, left <= new.tolerance), count + 1

    last, settled, _ = backend.loop(active, step, (start, settled, xp.zeros_like(rate)))
    return last.state, settled
