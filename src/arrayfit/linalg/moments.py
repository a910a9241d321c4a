"""The first pass over the rows: means, norms and, if wanted, the Gram matrix."""

from typing import Any, NamedTuple

from arrayfit.backends import Array
from arrayfit.linalg.arithmetic import diagonal, everywhere, nonzero
from arrayfit.linalg.frames import exact_frame, frame_scales
from arrayfit.linalg.problem import Block, Problem
from arrayfit.linalg.ridge import penalty_rows

# Centring may cancel at most this share of a shifted sum of squares.
_LEAST_CENTRED_SHARE = 0.25
# Rows that need no shift are multiplied where they lie, once that outweighs the extra products.
_FEWEST_UNCOPIED_ROWS = 4096


class Moments(NamedTuple):
    """Of the columns `[X | Y]` in the frame, in the highest precision.

    Without an intercept nothing is centred, and the means are zero. A ridge penalty's rows count.
    """

    weight: Array  # (..., 1, 1) the sum of the weights
    mean: Array  # (..., 1, p + k) what is left of the means after the shift
    norm: Array  # (..., 1, p + k) of the centred columns
    gram: Array | None  # (..., p, p + k) of X against [X | Y], centred and of unit norm
    sound: Array  # (..., 1, 1) whether the frame cost these sums no digits
    near_mean: Array  # (..., 1, 1) whether the shift is, as no float is for some long integers
    valid: Array  # (..., 1, 1) whether the input was finite, with usable weights


def measure(problem: Problem, *, gram: bool) -> tuple[Problem, Moments]:
    """The moments, and the rows in the frame that they refer to.

    The cheap frame is tried first. Only if the sums overflow, underflow, cancel or hold a NaN
    is the exact one found, and what still is not finite is the input's fault.
    """
    backend = problem.backend
    moments = moments_in_frame(problem, gram=gram)
    if not backend.flow.possibly(~moments.sound):
        return problem, moments

    def again() -> tuple[Array, Moments]:
        frame = exact_frame(problem)
        return frame, moments_in_frame(problem._replace(frame=frame), gram=gram)

    shape = (*problem.X.shape[:-2], 1, problem.p + problem.k)
    frame = problem.frame._replace(scale=backend.full(shape, 1, problem.frame.x_shift.dtype))
    frame, moments = backend.flow.when(~moments.sound, again, (frame, moments))
    return problem._replace(frame=frame), moments


def moments_in_frame(problem: Problem, *, gram: bool) -> Moments:
    xp, p, precision = problem.backend.xp, problem.p, problem.precision
    as_stored = (
        not problem.intercept and problem.weights is None and problem.n >= _FEWEST_UNCOPIED_ROWS
    )
    symmetric = gram and problem.k <= max(8, p // 4) and not as_stored
    weight, sums, squares, products = (
        _symmetric_sums(problem) if symmetric else _plain_sums(problem, gram=gram)
    )
    mean = sums / weight if problem.intercept else xp.zeros_like(squares)
    centred = squares - sums * mean if problem.intercept else squares
    norm = xp.sqrt(xp.abs(centred))

    least = _LEAST_CENTRED_SHARE * squares + problem.n * precision.tiny / precision.eps
    sound = everywhere(xp, (centred > least) & (squares < precision.huge * precision.eps))
    near_mean = valid = sound
    if problem.alpha is not None:
        penalty = penalty_rows(problem)
        norm = xp.concat([xp.hypot(norm[..., :p], penalty), norm[..., p:]], axis=-1)
    divisor = norm
    if problem.alpha is not None or problem.backend.flow.possibly(~sound):
        near_mean = everywhere(xp, centred >= _LEAST_CENTRED_SHARE * squares)
        valid = everywhere(xp, xp.isfinite(norm))
        divisor = nonzero(xp, norm)
    if products is not None:
        products = products - sums[..., :p].mT * mean if problem.intercept else products
        products = products / (divisor[..., :p].mT * divisor)
    if problem.alpha is not None:
        valid = valid & everywhere(xp, xp.isfinite(problem.alpha))
        if products is not None:
            on_diagonal = xp.eye(
                p, p + problem.k, dtype=products.dtype, device=problem.backend.device
            )
            products = products + on_diagonal * (penalty / divisor[..., :p]).mT ** 2
    return Moments(weight, mean, norm, products, sound, near_mean, valid)


def longest_column(problem: Problem, moments: Moments) -> Array:
    """The largest norm among X's columns, in the user's units."""
    norms = moments.norm[..., : problem.p] / frame_scales(problem)[0]
    return problem.backend.xp.max(norms, axis=-1, keepdims=True)


def _plain_sums(problem: Problem, *, gram: bool) -> tuple[Array, Array, Array, Array | None]:
    backend, xp = problem.backend, problem.backend.xp

    def sum_block(block: Block) -> tuple[Any, ...]:
        constant, X, Y = block
        sums = [
            backend.linalg.cross(constant, part) for part in block[: 3 if problem.intercept else 1]
        ]
        own = (
            (backend.linalg.cross(X, X), backend.linalg.cross(Y, X))
            if gram
            else backend.linalg.column_dots(X, X)
        )
        return own, backend.linalg.column_dots(Y, Y), *sums

    fewest_rows = max(2 * problem.p, 256) if gram else 1
    own, y_squares, weight, *sums = problem.reduce(sum_block, fewest_rows=fewest_rows)
    squares = xp.concat([diagonal(xp, own[0]) if gram else own, y_squares], axis=-1)
    products = xp.concat([own[0], own[1].mT], axis=-1) if gram else None
    return weight, xp.concat(sums, axis=-1) if sums else None, squares, products


def _symmetric_sums(problem: Problem) -> tuple[Array, Array, Array, Array]:
    """All the sums from one symmetric product. It includes YᵀY, so the targets must be few."""
    backend, p = problem.backend, problem.p
    # With enough rows, forming a block's product outweighs adding it to the others.
    whole = problem.reduce(
        lambda block: backend.linalg.cross(block, block), joined=True, fewest_rows=2 * p
    )
    squares = diagonal(backend.xp, whole)[..., 1:]
    return whole[..., :1, :1], whole[..., :1, 1:], squares, whole[..., 1 : 1 + p, 1:]
