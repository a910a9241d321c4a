"""What the gradient solver learns of the rows before its first step."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision
from arrayfit.linalg import normal, orthogonal
from arrayfit.linalg.arithmetic import everywhere, nonzero
from arrayfit.linalg.frames import pose_problem
from arrayfit.linalg.moments import Moments, measure, moments_in_frame
from arrayfit.linalg.problem import Arrays, Frame, Problem
from arrayfit.linalg.ridge import Inverse, spread_over_alphas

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
    problem, moments = measure(pose_problem(backend, arrays, *options), gram=False)
    return (
        problem.frame,
        moments,
        _whiten(problem, moments) if problem.p <= MOST_WHITENED_COLUMNS else None,
    )


def _whiten(problem: Problem, moments: Moments) -> Whitening:
    """From a sample that proves full rank, otherwise from the factor of all rows."""
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    norm = moments.norm[..., :p]
    one = xp.ones_like(moments.weight)

    def from_all_rows() -> Whitening:
        pseudo, inverse, _, unit_whitener = orthogonal.factorise(problem, moments)
        inverse = inverse._replace(whitener=inverse.whitener * norm.mT)
        return Whitening(inverse, one, pseudo.rank, pseudo.aliased, unit_whitener)

    if problem.is_wide:
        return from_all_rows()

    sample = problem.sample(
        max(_SAMPLE_ROWS_PER_COLUMN * p, int(problem.n * _SMALLEST_SAMPLE_SHARE))
    )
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
    return backend.flow.when(moments.valid & ~usable, from_all_rows, from_sample)
