"""What the gradient solver learns of the rows before its first step."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.core.arithmetic import everywhere, nonzero
from arrayfit.core.frames import open_rows
from arrayfit.core.moments import Moments, measure, moments_in_frame
from arrayfit.core.precision import Precision
from arrayfit.core.ridge import Inverse, spread_over_alphas
from arrayfit.core.rows import Arrays, Frame, Rows
from arrayfit.solvers import lstsq, normal

MOST_WHITENED_COLUMNS = 2048
_SAMPLE_ROWS_PER_COLUMN = 40
# The sample's share of the rows bounds how far it can overstate a curvature.
_SMALLEST_SAMPLE_SHARE = 1 / 64


class Whitening(NamedTuple):
    inverse: Inverse  # nearly that of the standardised columns' correlations
    slack: Array  # (..., 1, 1) the fitted values' error is at most this times the whitened gradient
    rank: Array
    aliased: Array
    unit_whitener: Array | None


def prepare(
    backend: Backend, arrays: Arrays, options: tuple[Precision, bool]
) -> tuple[Frame, Moments, Whitening | None]:
    """Scales from all rows, since a sample can miss a rare level, and a whitening if p allows."""
    rows, moments = measure(open_rows(backend, arrays, *options), gram=False)
    return rows.frame, moments, _whiten(rows, moments) if rows.p <= MOST_WHITENED_COLUMNS else None


def _whiten(rows: Rows, moments: Moments) -> Whitening:
    """From a sample that proves full rank, otherwise from the factor of all rows."""
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    norm = moments.norm[..., :p]
    one = xp.ones_like(moments.weight)

    def from_all_rows() -> Whitening:
        pseudo, inverse, _, unit_whitener = lstsq.factorise(rows, moments)
        inverse = inverse._replace(whitener=inverse.whitener * norm.mT)
        return Whitening(inverse, one, pseudo.rank, pseudo.aliased, unit_whitener)

    if rows.is_wide:
        return from_all_rows()

    sample = rows.sample(max(_SAMPLE_ROWS_PER_COLUMN * p, int(rows.n * _SMALLEST_SAMPLE_SHARE)))
    seen = moments_in_frame(sample, gram=True)
    assert seen.gram is not None
    gram = normal.invert_gram(sample, seen.gram[..., :p])
    slack = xp.sqrt(moments.weight / seen.weight)
    inverse, _, _ = spread_over_alphas(sample, gram.whitener / seen.norm[..., :p].mT)
    from_sample = Whitening(
        inverse._replace(whitener=inverse.whitener * norm.mT / slack),
        slack,
        rank=backend.full(one.shape, p, backend.integer),
        aliased=backend.full(norm.shape, False, xp.bool),
        unit_whitener=gram.whitener,
    )
    # A sample can be far off in scale, as when it misses an outlier or most of the weight.
    spread_ratio = seen.norm[..., :p] * slack / nonzero(xp, norm)
    typical = everywhere(xp, (spread_ratio > 0.25) & (spread_ratio < 4))
    usable = typical & (slack < 16) & normal.has_full_rank(sample, seen, gram)
    return backend.when(moments.valid & ~usable, from_all_rows, from_sample)
