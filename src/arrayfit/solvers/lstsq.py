"""Least squares by orthogonal factorisation, for any rank and shape."""

from arrayfit.backends import Array
from arrayfit.core.arithmetic import column_squares, nonzero
from arrayfit.core.factor import factor_rows
from arrayfit.core.minimum_norm import PseudoInverse, minimum_norm
from arrayfit.core.moments import Moments
from arrayfit.core.rank import FACTOR_NOISE, LARGEST_IN_GRAINS, decompose, shortest_in_grains
from arrayfit.core.refinement import correct, through_means
from arrayfit.core.rows import Rows
from arrayfit.core.solution import Solution, Solver, Status


def solve(rows: Rows, moments: Moments) -> Solution:
    backend = rows.backend
    (coef, whitener, rank, aliased), unit_factor = pseudo_inverse(rows, moments)
    # Repeated values bias the rounding of a long QR. One correction removes that.
    line, _, _ = correct(
        rows, moments, through_means(moments, coef), lambda g: whitener @ (whitener.mT @ g)
    )
    return Solution(
        line,
        status=backend.full(rank.shape, int(Status.OK), backend.integer),
        solver=backend.full(rank.shape, int(Solver.LSTSQ), backend.integer),
        rank=rank,
        aliased=aliased,
        factor=unit_factor,
    )


def pseudo_inverse(rows: Rows, moments: Moments) -> tuple[PseudoInverse, Array | None]:
    """The design's pseudo-inverse and, unless it is wide, its unit-scaled triangular factor.

    The SVD is paid for only where the triangular factor cannot prove full rank.
    """
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    factor = factor_rows(rows)

    def by_svd() -> PseudoInverse:
        return minimum_norm(rows, moments, *decompose(rows, moments, factor))

    if rows.is_wide:
        return by_svd(), None

    norm = nonzero(xp, moments.norm[..., :p])
    unit_factor = factor.R / norm
    whitener = backend.invert_triangular(unit_factor)
    shortest = shortest_in_grains(rows, moments, column_squares(xp, whitener.mT))
    full_rank = shortest > rows.precision.eps * (1 + FACTOR_NOISE * LARGEST_IN_GRAINS)
    by_substitution = PseudoInverse(
        coef=backend.solve_triangular(unit_factor, factor.projected) / norm.mT,
        whitener=whitener / norm.mT,
        rank=backend.full(full_rank.shape, p, backend.integer),
        aliased=backend.full(norm.shape, False, xp.bool),
    )
    return backend.when(moments.valid & ~full_rank, by_svd, by_substitution), unit_factor
