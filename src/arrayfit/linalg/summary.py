"""All that least squares needs of some rows, in O(p² + pk) numbers. Two summaries merge exactly."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision, highest_precision
from arrayfit.linalg.arithmetic import safe_column_norms
from arrayfit.linalg.pooling import Centre, pool
from arrayfit.linalg.problem import Frame, Problem
from arrayfit.linalg.qr import Factor, merge_factors
from arrayfit.linalg.ridge import RidgePenalty

_SLICE_ENTRIES = 2**22
_FEWEST_SLICE_TARGETS_PER_COLUMN = 3


class Summary(NamedTuple):
    """In the user's units and the highest precision.

    The factor is that of the centred columns, over the root of the total weight, so its entries
    are no larger than the data's. Until the data has more than p rows it has fewer, and is
    not triangular.
    """

    centre: Centre  # of [X | Y]
    factor: Factor
    offset: Array  # (..., 1, p) the columns' distance from zero, as far as it rounded them
    log_weights: Array  # (..., 1, 1) their sum


def target_slices(p: int, k: int) -> list[slice]:
    """Very many targets get a summary for each slice of them, which bounds the temporary arrays."""
    width = max(_FEWEST_SLICE_TARGETS_PER_COLUMN * p, _SLICE_ENTRIES // max(p, 256))
    return [slice(start, min(start + width, k)) for start in range(0, k, width)]


def merge_summaries(backend: Backend, first: Summary, second: Summary) -> Summary:
    xp, pair, p = backend.xp, (first, second), first.offset.shape[-1]
    centre, shares, gap = pool(backend, first.centre, second.centre)
    factors = [
        *(Factor(*(share * a for a in s.factor)) for share, s in zip(shares, pair, strict=True)),
        Factor(gap[..., :p], gap[..., p:], xp.zeros_like(gap[..., p:])),
    ]
    offset = xp.hypot(shares[0] * first.offset, shares[1] * second.offset)
    if sum(factor.R.shape[-2] for factor in factors) < p:  # QR would leave as many rows
        R, projected, residuals = (
            xp.concat(parts, axis=-2) for parts in zip(*factors, strict=True)
        )
        factor = Factor(R, projected, safe_column_norms(xp, residuals))
    else:
        factor = merge_factors(backend, *factors, height=p)
    return Summary(centre, factor, offset, first.log_weights + second.log_weights)


def recombined(backend: Backend, summary: Summary, matrix: Array, rounding: Array) -> Summary:
    """The summary of the columns `[1 | X] @ matrix`, which have that much rounding of their own."""
    xp, (root_weight, shift, remainder), p = backend.xp, summary.centre, matrix.shape[-1]
    constant, mixture = matrix[..., :1, :], matrix[..., 1:, :]
    x_shift = constant + shift[..., :p] @ mixture
    centre = Centre(
        root_weight,
        xp.concat([x_shift, shift[..., p:]], axis=-1),
        xp.concat([remainder[..., :p] @ mixture, remainder[..., p:]], axis=-1),
    )
    factor = summary.factor._replace(R=summary.factor.R @ mixture)
    return Summary(centre, factor, xp.abs(x_shift) + rounding, summary.log_weights)


def with_columns(backend: Backend, summary: Summary, columns: Array) -> Summary:
    """The summary of some of X's columns."""
    xp, p = backend.xp, summary.offset.shape[-1]

    def pick(matrix: Array) -> Array:
        return xp.concat([xp.take(matrix, columns, axis=1), matrix[:, p:]], axis=-1)

    root_weight, *means = summary.centre
    factor = summary.factor._replace(R=pick(summary.factor.R))
    return Summary(
        Centre(root_weight, *map(pick, means)), factor, pick(summary.offset), summary.log_weights
    )


def as_problem(
    backend: Backend, summary: Summary, stored: Precision, intercept: bool, alpha: Array | None
) -> Problem:
    """A few rows, without an intercept, that give the slopes of the rows that were summarised.

    `stored` is the precision in which those were stored, which decides the rank.
    """
    xp, (R, projected, _), centre = backend.xp, summary.factor, summary.centre
    p, offset, precision = R.shape[-1], summary.offset, highest_precision(backend)
    if not intercept:
        mean = centre.shift + centre.remainder
        R = xp.concat([mean[..., :p], R], axis=-2)
        projected, offset = xp.concat([mean[..., p:], projected], axis=-2), xp.zeros_like(offset)
    # The factor's own rounding cannot be measured against the rows. It grows with QR's runs.
    allowance = 1 if stored.eps > precision.eps else 4 if p < 64 else 16
    precision = precision._replace(
        eps=stored.eps * allowance, floor=stored.floor, inference=stored.inference
    )
    penalty = None
    if alpha is not None:
        alpha = backend.cast(alpha, backend.highest)
        penalty = RidgePenalty(alpha / centre.root_weight / centre.root_weight)
    frame = Frame(xp.zeros_like(offset), xp.zeros_like(projected[..., :1, :]))
    offset = offset / (allowance * R.shape[-2] ** 0.5)
    return Problem(backend, precision, False, R, projected, None, frame, penalty, offset)
