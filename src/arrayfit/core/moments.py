"""The first pass over the rows: means, norms and, if wanted, the Gram matrix."""

from typing import Any, NamedTuple

from arrayfit.backends import Array
from arrayfit.core.arithmetic import diagonal, everywhere, nonzero
from arrayfit.core.frames import exact_frame, frame_scales
from arrayfit.core.ridge import penalty_rows
from arrayfit.core.rows import Block, Rows

# Centring may cancel at most this share of a shifted sum of squares.
_LEAST_CENTRED_SHARE = 0.25
# Rows that need no shift are multiplied where they lie, once that outweighs the extra products.
_FEWEST_UNCOPIED_ROWS = 4096


class Moments(NamedTuple):
    """Of the columns `[X | Y]` in the frame, in the widest float.

    Without an intercept nothing is centred, and the means are zero. A ridge penalty's rows count.
    """

    weight: Array  # (..., 1, 1) the sum of the weights
    mean: Array  # (..., 1, p + k) what is left of the means after the shift
    norm: Array  # (..., 1, p + k) of the centred columns
    gram: Array | None  # (..., p, p + k) of X against [X | Y], centred and of unit norm
    sound: Array  # (..., 1, 1) whether the frame cost these sums no digits
    near_mean: Array  # (..., 1, 1) whether the shift is, as no float is for some long integers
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

    shape = (*rows.X.shape[:-2], 1, rows.p + rows.k)
    frame = rows.frame._replace(scale=backend.full(shape, 1, rows.frame.x_shift.dtype))
    frame, moments = backend.when(~moments.sound, again, (frame, moments))
    return rows._replace(frame=frame), moments


def moments_in_frame(rows: Rows, *, gram: bool) -> Moments:
    xp, p, precision = rows.backend.xp, rows.p, rows.precision
    as_stored = not rows.intercept and rows.weights is None and rows.n >= _FEWEST_UNCOPIED_ROWS
    symmetric = gram and rows.k <= max(8, p // 4) and not as_stored
    weight, sums, squares, products = (
        _symmetric_sums(rows) if symmetric else _plain_sums(rows, gram=gram)
    )
    mean = sums / weight if rows.intercept else xp.zeros_like(squares)
    centred = squares - sums * mean if rows.intercept else squares
    norm = xp.sqrt(xp.abs(centred))

    least = _LEAST_CENTRED_SHARE * squares + rows.n * precision.tiny / precision.eps
    sound = everywhere(xp, (centred > least) & (squares < precision.huge * precision.eps))
    near_mean = valid = sound
    if rows.alpha is not None:
        penalty = penalty_rows(rows)
        norm = xp.concat([xp.hypot(norm[..., :p], penalty), norm[..., p:]], axis=-1)
    divisor = norm
    if rows.alpha is not None or rows.backend.possibly(~sound):
        near_mean = everywhere(xp, centred >= _LEAST_CENTRED_SHARE * squares)
        valid = everywhere(xp, xp.isfinite(norm))
        divisor = nonzero(xp, norm)
    if products is not None:
        products = products - sums[..., :p].mT * mean if rows.intercept else products
        products = products / (divisor[..., :p].mT * divisor)
    if rows.alpha is not None:
        valid = valid & everywhere(xp, xp.isfinite(rows.alpha))
        if products is not None:
            on_diagonal = xp.eye(p, p + rows.k, dtype=products.dtype, device=rows.backend.device)
            products = products + on_diagonal * (penalty / divisor[..., :p]).mT ** 2
    return Moments(weight, mean, norm, products, sound, near_mean, valid)


def longest_column(rows: Rows, moments: Moments) -> Array:
    """The largest norm among X's columns, in the user's units."""
    norms = moments.norm[..., : rows.p] / frame_scales(rows)[0]
    return rows.backend.xp.max(norms, axis=-1, keepdims=True)


def _plain_sums(rows: Rows, *, gram: bool) -> tuple[Array, Array, Array, Array | None]:
    backend, xp = rows.backend, rows.backend.xp

    def sum_block(block: Block) -> tuple[Any, ...]:
        constant, X, Y = block
        sums = [backend.cross(constant, part) for part in block[: 3 if rows.intercept else 1]]
        own = (backend.cross(X, X), backend.cross(Y, X)) if gram else backend.column_dots(X, X)
        return own, backend.column_dots(Y, Y), *sums

    fewest_rows = max(2 * rows.p, 256) if gram else 1
    own, y_squares, weight, *sums = rows.reduce(sum_block, fewest_rows=fewest_rows)
    squares = xp.concat([diagonal(xp, own[0]) if gram else own, y_squares], axis=-1)
    products = xp.concat([own[0], own[1].mT], axis=-1) if gram else None
    return weight, xp.concat(sums, axis=-1) if sums else None, squares, products


def _symmetric_sums(rows: Rows) -> tuple[Array, Array, Array, Array]:
    """All the sums from one symmetric product. It includes YᵀY, so the targets must be few."""
    backend, p = rows.backend, rows.p
    # With enough rows, forming a block's product outweighs adding it to the others.
    whole = rows.reduce(lambda block: backend.cross(block, block), joined=True, fewest_rows=2 * p)
    squares = diagonal(backend.xp, whole)[..., 1:]
    return whole[..., :1, :1], whole[..., :1, 1:], squares, whole[..., 1 : 1 + p, 1:]
