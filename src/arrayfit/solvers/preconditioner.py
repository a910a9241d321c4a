"""What the gradient solver learns of the rows before its first step."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.core.arithmetic import nonzero
from arrayfit.core.frames import open_rows
from arrayfit.core.moments import Moments, measure, moments_in_frame
from arrayfit.core.precision import Precision
from arrayfit.core.rows import Frame, Rows
from arrayfit.solvers import lstsq, normal

MOST_WHITENED_COLUMNS = 2048
_SAMPLE_ROWS_PER_COLUMN = 40
# The sample's share of the rows bounds how far it can overstate a curvature.
_SMALLEST_SAMPLE_SHARE = 1 / 64


class Whitening(NamedTuple):
    whitener: Array  # (..., p, m) W: the standardised columns times W are nearly uncorrelated
    slack: Array  # (..., 1, 1) the error in the fitted values is at most slack · ‖Wᵀ gradient‖
    rank: Array
    aliased: Array
    factor: Array | None


def prepare(
    backend: Backend, X: Array, Y: Array, weights: Array | None, options: tuple[Precision, bool]
) -> tuple[Frame, Moments, Whitening | None]:
    """Scales from all rows, since a sample can miss a rare level, and a whitening if p allows."""
    rows, moments = measure(open_rows(backend, X, Y, weights, *options), gram=False)
    return rows.frame, moments, _whiten(rows, moments) if rows.p <= MOST_WHITENED_COLUMNS else None


def _whiten(rows: Rows, moments: Moments) -> Whitening:
    """From a sample that proves full rank, otherwise from the factor of all rows."""
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    norm = moments.norm[..., :p]
    one = xp.ones_like(moments.weight)

    def from_all_rows() -> Whitening:
        (_, whitener, rank, aliased), factor = lstsq.pseudo_inverse(rows, moments)
        return Whitening(whitener * norm.mT, one, rank, aliased, factor)

    if rows.is_wide:
        return from_all_rows()

    sample = rows.sample(max(_SAMPLE_ROWS_PER_COLUMN * p, int(rows.n * _SMALLEST_SAMPLE_SHARE)))
    seen = moments_in_frame(sample, gram=True)
    assert seen.gram is not None
    gram = normal.invert_gram(sample, seen.gram[..., :p])
    slack = xp.sqrt(moments.weight / seen.weight)
    spread_ratio = seen.norm[..., :p] * slack / nonzero(xp, norm)
    from_sample = Whitening(
        gram.whitener / spread_ratio.mT,
        slack,
        rank=backend.full(one.shape, p, backend.integer),
        aliased=backend.full(norm.shape, False, xp.bool),
        factor=gram.R,
    )
    # A sample can be far off in scale, as when it misses an outlier or most of the weight.
    typical = xp.all((spread_ratio > 0.25) & (spread_ratio < 4), axis=-1, keepdims=True)
    usable = typical & (slack < 16) & normal.has_full_rank(sample, seen, gram)
    return backend.when(moments.valid & ~usable, from_all_rows, from_sample)
