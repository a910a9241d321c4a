"""The first pass over the rows: means, norms and the Gram matrix of the standardised columns."""

from typing import NamedTuple

from arrayfit.backends import Array
from arrayfit.linalg.arithmetic import everywhere
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line

# Centring must leave at least this share of a shifted sum of squares.
_LEAST_CENTRED_SHARE = 0.25


class Moments(NamedTuple):
    """Of the columns `[X | Y]` in the frame, in the highest precision.

    Without an intercept nothing is centred, and the means are zero. A ridge penalty's rows count.
    The last two flags are only as good as `sound` until `diagnosed` has looked closer.
    """

    weight: Array  # (..., 1, 1) the sum of the weights
    mean: Array  # (..., 1, p + k) what is left of the means after the shift
    norm: Array  # (..., 1, p + k) of the centred columns
    gram: Array  # (..., p, p + k) of X against [X | Y], centred and of unit norm; or None
    sound: Array  # (..., 1, 1) whether no sum overflowed, underflowed, cancelled or is NaN
    near_mean: Array  # (..., 1, 1) whether the shift is, as no float is for some long integers
    valid: Array  # (..., 1, 1) whether the input was finite, with usable weights

    def line(self, coef: Array) -> Line:
        """The one with these slopes that passes through the means."""
        p = coef.shape[-2]
        return Line(self.mean[..., p:] - self.mean[..., :p] @ coef, coef)


def measure(problem: Problem, *, gram: bool) -> Moments:
    """Centring follows the sums: `Σ w (a - ā)(b - b̄) = Σ w a b - b̄ Σ w a`."""
    backend, xp, p, precision = problem.backend, problem.backend.xp, problem.p, problem.precision
    weight, totals, squares, products = problem.sums(gram=gram)
    if problem.intercept:
        mean = totals / weight
        centred = squares - totals * mean
        products = products - totals[..., :p].mT * mean if gram else None
    else:
        mean, centred = xp.zeros_like(squares), squares
    norm = xp.sqrt(xp.abs(centred))

    # Sound sums have not cancelled in the centring, and are far from underflow and overflow.
    least = _LEAST_CENTRED_SHARE * squares + problem.n * precision.tiny / precision.eps
    in_range = (centred > least) & (squares < precision.huge * precision.eps)
    sound = xp.all(in_range, axis=-1, keepdims=True)

    if problem.penalty is not None:  # a ridge is p more rows, with √α on their diagonal
        added = problem.penalty.diagonal(backend, problem.scales[0])
        norm = xp.concat([xp.hypot(norm[..., :p], added), norm[..., p:]], axis=-1)
        sound = sound & everywhere(xp, xp.isfinite(problem.penalty.alpha))
        sound = sound & everywhere(xp, xp.isfinite(added))
    if gram:
        products = products / (norm[..., :p].mT * norm)
    if gram and problem.penalty is not None:
        identity = xp.eye(p, p + problem.k, dtype=norm.dtype, device=backend.device)
        products = products + identity * (added / norm[..., :p]).mT ** 2
    return Moments(weight, mean, norm, products, sound, sound, sound)


def diagnosed(problem: Problem, moments: Moments) -> Moments:
    """Moments that are not sound may only have a constant column, which counts as zero."""
    xp, (weight, mean, norm, gram, *_) = problem.backend.xp, moments
    if gram is not None:
        constant = norm == 0
        gram = xp.where(constant[..., : problem.p].mT | constant, 0.0, gram)
    cancelled = weight * mean * mean
    near_mean = everywhere(xp, norm * norm >= _LEAST_CENTRED_SHARE * (norm * norm + cancelled))
    valid = everywhere(xp, xp.isfinite(norm))
    if problem.penalty is not None:
        valid = valid & everywhere(xp, xp.isfinite(problem.penalty.alpha))
    return moments._replace(gram=gram, near_mean=near_mean, valid=valid)


def longest_column(problem: Problem, moments: Moments) -> Array:
    """The largest norm among X's columns, in the user's units."""
    norms = moments.norm[..., : problem.p] / problem.scales[0]
    return problem.backend.xp.max(norms, axis=-1, keepdims=True)
