"""The first pass over the rows: means, norms and, if wanted, the Gram matrix."""

from typing import NamedTuple

from arrayfit.backends import Array
from arrayfit.core.arithmetic import column_squares, diagonal, everywhere, nonzero
from arrayfit.core.frames import exact_frame
from arrayfit.core.rows import Rows

# Centring may cancel at most this share of a shifted sum of squares.
_LEAST_CENTRED_SHARE = 0.25


class Moments(NamedTuple):
    """Of the columns `[X | Y]` in the frame, in the widest float.

    Without an intercept nothing is centred, and the means are zero.
    """

    weight: Array  # (..., 1, 1) the sum of the weights
    mean: Array  # (..., 1, p + k) what is left of the means after the shift
    norm: Array  # (..., 1, p + k) of the centred columns
    gram: Array | None  # (..., p, p + k) of X against [X | Y], centred and of unit norm
    sound: Array  # (..., 1, 1) whether the frame cost these sums no digits
    valid: Array  # (..., 1, 1) whether the input was finite, with usable weights


def measure(rows: Rows, *, gram: bool) -> tuple[Rows, Moments]:
    """The moments, and the rows in the frame that they refer to.

    The cheap frame is tried first. Only if the sums overflow, underflow, cancel or hold a NaN
    is the exact one found, and what still is not finite is the input's fault.
    """
    backend = rows.backend
    moments = moments_in_frame(rows, gram=gram)
    if not backend.possibly(~moments.sound):
        return rows, moments

    def again() -> tuple[Array, Moments]:
        frame = exact_frame(rows)
        return frame, moments_in_frame(rows._replace(frame=frame), gram=gram)

    shape = (*rows.X.shape[:-2], 1, 1 + rows.p + rows.k)
    frame = rows.frame._replace(scale=backend.full(shape, 1, rows.frame.x_shift.dtype))
    frame, moments = backend.when(~moments.sound, again, (frame, moments))
    return rows._replace(frame=frame), moments


def moments_in_frame(rows: Rows, *, gram: bool) -> Moments:
    xp, p, precision = rows.backend.xp, rows.p, rows.precision
    sums, squares, products = _gram_sums(rows) if gram else _column_sums(rows)
    weight, sums, squares = sums[..., :1], sums[..., 1:], squares[..., 1:]
    mean = sums / weight if rows.intercept else xp.zeros_like(sums)
    centred = squares - sums * mean
    norm = xp.sqrt(xp.abs(centred))

    least = _LEAST_CENTRED_SHARE * squares + rows.n * precision.tiny / precision.eps
    sound = everywhere(xp, (centred > least) & (squares < precision.huge * precision.eps))
    valid = sound
    divisor = norm
    if rows.backend.possibly(~sound):
        valid = everywhere(xp, xp.isfinite(norm))
        divisor = nonzero(xp, norm)
    if products is not None:
        products = (products - sums[..., :p].mT * mean) / (divisor[..., :p].mT * divisor)
    return Moments(weight, mean, norm, products, sound, valid)


def _column_sums(rows: Rows) -> tuple[Array, Array, None]:
    backend, xp = rows.backend, rows.backend.xp

    def sum_block(block: Array) -> tuple[Array, Array, None]:
        ones = xp.ones_like(block[..., :1])
        return backend.cross(block[..., :1], block), backend.cross(ones, block * block), None

    return rows.reduce(sum_block)


def _gram_sums(rows: Rows) -> tuple[Array, Array, Array]:
    backend, xp, width = rows.backend, rows.backend.xp, 1 + rows.p
    fewest_rows = 2 * width  # so that forming a block's product outweighs adding it up
    if rows.k <= max(8, width // 4):  # one symmetric product, though YᵀY is wasted
        whole = rows.reduce(lambda block: backend.cross(block, block), fewest_rows=fewest_rows)
        return whole[..., :1, :], diagonal(xp, whole), whole[..., 1:width, 1:]

    def sum_block(block: Array) -> tuple[Array, Array, Array]:
        design, targets = block[..., :width], block[..., width:]
        squares = backend.cast(column_squares(xp, targets), backend.wide)
        return backend.cross(design, design), backend.cross(design, targets), squares

    gram, against_targets, y_squares = rows.reduce(sum_block, fewest_rows=max(fewest_rows, 256))
    products = xp.concat([gram, against_targets], axis=-1)
    squares = xp.concat([diagonal(xp, gram), y_squares], axis=-1)
    return products[..., :1, :], squares, products[..., 1:, 1:]
