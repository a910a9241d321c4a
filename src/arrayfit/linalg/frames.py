"""A frame from all rows, for data on which the cheap one from a sample costs digits."""

from dataclasses import replace

from arrayfit.backends import Array
from arrayfit.linalg.arithmetic import power_of_two
from arrayfit.linalg.moments import Moments, diagnosed, measure
from arrayfit.linalg.problem import Block, Frame, Problem
from arrayfit.linalg.weights import heaviest_row


def in_sound_frame(problem: Problem, moments: Moments) -> tuple[Problem, Moments]:
    """Members whose sums are not sound are measured again, in the exact frame.

    What is not finite even there is the input's fault.
    """
    backend = problem.backend
    if not backend.flow.possibly(~moments.sound):
        return problem, moments

    def again() -> tuple[Frame, Moments]:
        reframed = replace(problem, frame=_exact_frame(problem))
        found = measure(reframed, gram=moments.gram is not None)
        return reframed.frame, diagnosed(reframed, found)

    ones = backend.full(moments.norm.shape, 1, problem.frame.x_shift.dtype)
    unchanged = problem.frame._replace(scale=ones), moments
    frame, found = backend.flow.when(~moments.sound, again, unchanged)
    return replace(problem, frame=frame), found


def _exact_frame(problem: Problem) -> Frame:
    """The shift is the mean, and each column's largest value is near 1.

    A constant column reads as exactly zero.
    """
    backend, xp, weights = problem.backend, problem.backend.xp, problem.arrays[2]
    x_shift, y_shift, _ = problem.frame
    if problem.intercept:  # the heaviest row lies within √n standard deviations of the mean
        heaviest = problem.design(heaviest_row(backend, problem.X, weights))
        x_shift = backend.rounded(backend.cast(heaviest, x_shift.dtype))
        y_shift = backend.cast(heaviest_row(backend, problem.Y, weights), y_shift.dtype)

    def largest(block: Block) -> Array:
        sizes = [xp.max(xp.abs(part), axis=-2, keepdims=True) for part in (block.X, block.Y)]
        return xp.concat(sizes, axis=-1)

    tiny = problem.precision.tiny
    extent = replace(problem, frame=Frame(x_shift, y_shift)).reduce(largest, xp.maximum)
    extent = xp.where(extent > tiny, xp.clip(extent, max=1 / tiny), 1.0)
    anchored = Frame(x_shift, y_shift, power_of_two(xp, -xp.round(xp.log2(extent))))
    if not problem.intercept:
        return anchored

    problem = replace(problem, frame=anchored)
    weight, x_sum, y_sum = problem.reduce(
        lambda block: tuple(backend.linalg.cross(block.constant, part) for part in block)
    )
    x_scale, y_scale = problem.scales
    x_shift = x_shift + backend.cast(x_sum / weight / x_scale, x_shift.dtype)
    y_shift = y_shift + backend.cast(y_sum / weight / y_scale, y_shift.dtype)
    return Frame(backend.rounded(x_shift), backend.rounded(y_shift), anchored.scale)
