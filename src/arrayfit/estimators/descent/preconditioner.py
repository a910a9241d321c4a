"""What the gradient solver learns of the rows before its first step."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision
from arrayfit.linalg.arithmetic import everywhere, nonzero
from arrayfit.linalg.frames import in_sound_frame
from arrayfit.linalg.ladder import Demand, Method, factorise
from arrayfit.linalg.moments import Moments, diagnosed, measure
from arrayfit.linalg.problem import Arrays, Frame, Problem, pose_problem
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.solution import Status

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
    problem = pose_problem(backend, arrays, *options)
    problem, moments = in_sound_frame(problem, measure(problem, gram=False))
    whitening = _whiten(problem, moments) if problem.p <= MOST_WHITENED_COLUMNS else None
    return problem.frame, moments, whitening


def _whiten(problem: Problem, moments: Moments) -> Whitening:
    """From a sample that proves full rank, otherwise from the factor of all rows."""
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    norm = moments.norm[..., :p]

    def whitening_from(rows: Problem, seen: Moments, method: Method) -> tuple[Whitening, Array]:
        """With flags for the members that the method served."""
        demand = Demand(method, corrected=False, inverse=True)
        solution, inverse = factorise(rows, demand, seen)[2][:2]
        assert solution is not None
        assert inverse is not None
        slack = xp.sqrt(moments.weight / seen.weight)
        inverse = inverse._replace(whitener=inverse.whitener * norm.mT / slack)
        whitening = Whitening(inverse, slack, solution.rank, solution.aliased, solution.whitener)
        return whitening, solution.status == int(Status.OK)

    def from_all_rows() -> Whitening:
        return whitening_from(problem, moments, "lstsq")[0]

    if problem.is_wide:
        return from_all_rows()
    size = max(_SAMPLE_ROWS_PER_COLUMN * p, int(problem.n * _SMALLEST_SAMPLE_SHARE))
    sample = problem.sample(size)
    seen = diagnosed(sample, measure(sample, gram=True))
    from_sample, full_rank = whitening_from(sample, seen, "normal")

    # A sample can be far off in scale, as when it misses an outlier or most of the weight.
    spread_ratio = seen.norm[..., :p] * from_sample.slack / nonzero(xp, norm)
    typical = everywhere(xp, (spread_ratio > 0.25) & (spread_ratio < 4))
    usable = typical & (from_sample.slack < 16) & full_rank
    return backend.flow.when(moments.valid & ~usable, from_all_rows, from_sample)
