"""The one choice between the normal equations and QR. A problem climbs only as far as it must.

1. Cholesky of the Gram matrix (`normal`). For most data one flag shows that this is enough.
2. The same in a frame from all rows, if sums overflowed or cancelled (`frames`).
3. A proof of full rank, corrections from the rows, and a sharper factor (`seminormal`).
4. Householder QR (`qr`), and the decision on the rank (`orthogonal`).
5. The last digits, with residuals in double-double arithmetic (`last_digits`).

Callers say what they need in a `Demand`, and never which rung gives it.
"""

import math
from typing import Literal, NamedTuple

from arrayfit.backends import Array
from arrayfit.linalg import last_digits, normal, orthogonal, qr, seminormal, wide
from arrayfit.linalg.arithmetic import everywhere, safe_column_norms
from arrayfit.linalg.frames import in_sound_frame
from arrayfit.linalg.moments import Moments, measure
from arrayfit.linalg.problem import NO_FRAME, Problem
from arrayfit.linalg.qr import Factor
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.solution import Solution, Status

Method = Literal["auto", "normal", "lstsq"]


class Demand(NamedTuple):
    """What a caller needs of a problem. By default, coefficients that meet the contract."""

    #: "normal" never climbs to QR, and is REFUSED instead. "lstsq" starts there.
    method: Method = "auto"
    #: The relative error that the factor may have, which variances and derivatives inherit.
    factor_error: float = math.inf
    #: False for a step of an iteration, which the next step corrects.
    corrected: bool = True
    #: True for the triangular factor in place of a solution, with the rank left undecided.
    factor_only: bool = False
    #: Whether the inverse of the Gram matrix is kept, for further right-hand sides.
    inverse: bool = False
    #: Whether a float64 solution may climb to rung 5.
    last_digits: bool = False


class Factorisation(NamedTuple):
    """In the frame. What was not demanded is None."""

    solution: Solution | None = None
    inverse: Inverse | None = None
    null_space: orthogonal.NullSpace | None = None  # with the inverse
    # For `factor_only`: that of the centred columns, their means, and who needed QR.
    factor: Factor | None = None
    mean: Array = None
    by_qr: Array = None


def factorise(
    problem: Problem, demand: Demand, moments: Moments | None = None
) -> tuple[Problem, Moments, Factorisation]:
    """Factor and solve a problem. It comes back in the frame that the results refer to.

    Given `moments` fix the frame. Without a Gram matrix among them, the ladder starts at QR.
    """
    backend, xp = problem.backend, problem.backend.xp
    if demand.factor_only and not demand.corrected:
        return problem, *_factor_for_step(problem, demand)
    may_reframe = moments is None and problem.frame is not NO_FRAME
    if moments is None:
        moments = measure(problem, gram=demand.method != "lstsq" and not problem.is_wide)

    # Rung 1. Float32 tolerates too little to stop here, and a trace holds every rung anyway.
    first, tolerated = None, _most_amplification(problem, demand)
    may_stop = demand.corrected and tolerated > 2 and backend.is_concrete(moments.sound)
    if moments.gram is not None and may_stop:
        first = normal.solve(problem, moments)
        if not backend.flow.possibly(~_is_enough(problem, demand, moments, first, tolerated)):
            return problem, moments, _from_cholesky(problem, demand, moments, first, None)

    # Rung 2
    if may_reframe:
        first_moments = moments
        problem, moments = in_sound_frame(problem, moments)
        first = first if moments is first_moments else None
    elif problem.frame is NO_FRAME:  # QR is safe from the overflow that a frame would prevent
        moments = moments._replace(valid=~xp.any(xp.isnan(moments.norm), axis=-1, keepdims=True))

    # Rung 3, or its match for wide data. Rung 4 takes the members that are not `accurate` then.
    def by_qr() -> Factorisation:
        return _from_qr(problem, demand, moments)

    if moments.gram is not None:
        first = first or normal.solve(problem, moments)
        found, accurate = _mended_from_rows(problem, demand, moments, first)
    elif problem.is_wide and _suits_kernel(demand):
        solution = wide.solve(problem, moments)
        found, accurate = Factorisation(solution), solution.status == int(Status.OK)
    else:
        found, accurate = by_qr(), None
    if accurate is not None and demand.method == "auto":
        found = backend.flow.when(moments.valid & ~accurate, by_qr, found)

    # Rung 5
    if demand.last_digits and found.solution and backend.is_concrete(problem.X):
        found = found._replace(solution=last_digits.polish(problem, moments, found.solution))
    return problem, moments, found


def solve(problem: Problem, demand: Demand) -> tuple[Problem, Moments, Solution]:
    """As `factorise`, for a caller that needs only the solution."""
    problem, moments, found = factorise(problem, demand)
    assert found.solution is not None
    return problem, moments, found.solution


def _factor_for_step(problem: Problem, demand: Demand) -> tuple[Moments, Factorisation]:
    """Rungs 1 and 4 alone, for columns with no frame, intercept or penalty.

    It gives R, QᵀY and the columns' norms. `by_qr` is None if no member needed QR.
    """
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    norm, factor, enough = normal.triangular_factor(problem, _most_amplification(problem, demand))

    def from_qr() -> tuple[Array, Factor]:
        R, projected, left = qr.factor_rows(problem)
        y_norm = xp.hypot(safe_column_norms(xp, projected), left)
        x_norm = safe_column_norms(xp, R)
        y_norm = xp.where(everywhere(xp, xp.isfinite(x_norm)), y_norm, xp.nan)
        return xp.concat([x_norm, y_norm], axis=-1), Factor(R, projected, None)

    by_qr = None
    if backend.flow.possibly(~enough):
        by_qr = ~enough[..., None, None]
        has_nan = xp.isnan(norm[..., p : p + 1])
        norm, factor = backend.flow.when(by_qr & ~has_nan, from_qr, (norm, factor))
    moments = Moments(None, None, norm, None, None, None, None)
    return moments, Factorisation(factor=factor, by_qr=by_qr)


def _suits_kernel(demand: Demand) -> bool:
    """Wide data's n × n Gram matrix gives a solution, but no factor or inverse for the columns."""
    if demand.method == "auto":
        return not (demand.inverse or demand.factor_only)
    return demand.method == "normal"


def _most_amplification(problem: Problem, demand: Demand) -> float:
    """The largest `‖(XᵀX)⁻¹‖` at which the Gram matrix's rounding does not matter."""
    precision = problem.precision
    if not demand.corrected:
        return min(demand.factor_error, 1 / seminormal.GRAM_NOISE) / precision.eps
    return min(demand.factor_error, precision.floor / seminormal.GRAM_NOISE) / precision.eps


def _is_enough(
    problem: Problem, demand: Demand, moments: Moments, first: normal.Normal, tolerated: float
) -> Array:
    """Flags for the members that every later rung would leave as they are.

    These are cheap bounds on those rungs' own tests. Where one fails, the test itself decides.
    X and y have unit norm, as in `normal`, where β is wrong by about `eps ‖(XᵀX)⁻¹‖ (1 + ‖β‖)`.
    """
    backend, xp, p, precision = problem.backend, problem.backend.xp, problem.p, problem.precision
    eps = precision.eps
    (level, coef), (x_shift, y_shift, _) = first.line, problem.frame
    offsets = problem.rounded_offset(precision) / moments.norm[..., :p]
    sound, inverse_norm, beta_norm, residual, weight, y_norm, offset, intercept = backend.scalars(
        moments.sound,
        first.cholesky.inverse_norm,
        first.length,
        first.residual,
        moments.weight,
        moments.norm[..., p:],
        offsets @ offsets.mT,
        y_shift + level - x_shift @ coef,
    )
    size, root_weight = 1 + beta_norm, weight**0.5

    # For `seminormal.corrected`: no correction is due, and 1 - R² has not cancelled.
    noise = (seminormal.TYPICAL_GRAM_NOISE * eps / precision.inference) ** 0.5
    enough = sound & (inverse_norm * size <= tolerated) & (residual > noise * size * y_norm)
    if problem.penalty is not None:
        enough = enough & (first.inverse_error <= eps * inverse_norm)

    # For `seminormal.has_full_rank`: no column is so far from zero that storing it has blurred
    # its variation. The 17 p bounds what `rank.resolutions` adds for the arithmetic.
    distance = offset**0.5 * root_weight  # of the means from zero, in standard deviations
    enough = enough & (distance < 0.25 / eps / tolerated**0.5 - 17 * p)
    if not demand.last_digits:
        return enough
    if problem.expansion is not None and problem.expansion.rewrites:
        return enough & False  # only rung 5 can judge a polynomial's powers

    # For `last_digits`: the signal is not faint, nor the intercept a small difference of large
    # numbers. These are relative errors, in eps.
    condition = inverse_norm**0.5
    of_slopes = (16 * condition + 1) / beta_norm
    of_intercept = (distance * (condition + 1) + 1) * y_norm
    of_intercept = of_intercept / xp.maximum(abs(intercept) * root_weight, residual)
    error = (of_slopes + of_intercept) * (size + condition * residual / y_norm)
    return enough & (error <= last_digits.TOLERATED_ERROR)


def _mended_from_rows(
    problem: Problem, demand: Demand, moments: Moments, first: normal.Normal
) -> tuple[Factorisation, Array]:
    """The best that the Gram matrix can give, and flags for the members to whom that is enough."""
    accurate = seminormal.has_full_rank(problem, moments, first.cholesky)
    if demand.corrected:
        first, accurate = seminormal.corrected(problem, moments, first, accurate)
    first = seminormal.sharpened(problem, moments, first, accurate, demand.factor_error)
    return _from_cholesky(problem, demand, moments, first, accurate), accurate


def _from_cholesky(
    problem: Problem, demand: Demand, moments: Moments, found: normal.Normal, accurate: Array | None
) -> Factorisation:
    """What was demanded, from the normal equations. `accurate` is None if all members are."""
    backend, xp, p, shape = problem.backend, problem.backend.xp, problem.p, moments.weight.shape
    if demand.factor_only:
        # With `R coef` for QᵀY, an error in R multiplies only the distance from this solution.
        R = found.cholesky.R * moments.norm[..., :p]
        factor = Factor(R, R @ found.line.coef, found.residual)
        return Factorisation(
            factor=factor, mean=moments.mean, by_qr=backend.full(shape, False, xp.bool)
        )

    zero = xp.zeros(shape, dtype=backend.integer, device=backend.device)  # Status.OK, Solver.NORMAL
    solution = Solution(
        found.line,
        status=zero if accurate is None else xp.where(accurate, zero, int(Status.REFUSED)),
        solver=zero,
        rank=zero + p,
        aliased=xp.zeros((*shape[:-1], p), dtype=xp.bool, device=backend.device),
        whitener=found.cholesky.W,
        residual=found.residual,
        certain=True if accurate is None else None,
    )
    if not demand.inverse:
        return Factorisation(solution)
    inverse = seminormal.in_frame(found.inverse, moments)
    no_null_space = orthogonal.NullSpace(found.cholesky.R, xp.ones_like(inverse.whitener[..., :1]))
    return Factorisation(solution, inverse, no_null_space)


def _from_qr(problem: Problem, demand: Demand, moments: Moments) -> Factorisation:
    if demand.factor_only:
        mean, factor = qr.lasting_factor(problem, moments.mean)
        by_qr = problem.backend.full(moments.weight.shape, True, problem.backend.xp.bool)
        return Factorisation(factor=factor, mean=mean, by_qr=by_qr)
    solution, inverse, null_space = orthogonal.solve(problem, moments, corrected=demand.corrected)
    return (
        Factorisation(solution, inverse, null_space) if demand.inverse else Factorisation(solution)
    )
