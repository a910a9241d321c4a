"""Least squares by orthogonal factorisation, for any rank and shape."""

from typing import NamedTuple

from arrayfit.backends import Array
from arrayfit.core.arithmetic import column_norms, column_squares, nonzero
from arrayfit.core.factor import Factor, factor_rows, merge_factors, without_targets
from arrayfit.core.frames import frame_scales
from arrayfit.core.minimum_norm import PseudoInverse, minimum_norm
from arrayfit.core.moments import Moments, longest_column
from arrayfit.core.rank import FACTOR_NOISE, LARGEST_IN_GRAINS, decompose, shortest_in_grains
from arrayfit.core.refinement import correct, through_means
from arrayfit.core.ridge import Inverse, smallest_alpha, spread_over_alphas
from arrayfit.core.rows import Rows
from arrayfit.core.solution import Solution, Solver, Status


class Factorisation(NamedTuple):
    pseudo: PseudoInverse  # with the coefficients and the whitener for every target's alpha
    inverse: Inverse
    accurate: Array  # (..., 1, 1) false if the alphas lie too far apart for one factor
    unit_whitener: Array | None  # as `Solution.whitener`


def solve(rows: Rows, moments: Moments) -> Solution:
    backend = rows.backend
    pseudo, inverse, accurate, unit_whitener = factorise(rows, moments)
    line = through_means(moments, pseudo.coef)
    # Repeated values bias the rounding of a long QR, which one correction removes. The SVD
    # that serves several alphas can be rougher.
    for _ in range(1 if inverse.gain is None else 3):
        line, _, residual = correct(rows, moments, line, inverse)
    return Solution(
        line,
        status=backend.cast(~accurate, backend.integer) * int(Status.REFUSED),
        solver=backend.full(accurate.shape, int(Solver.LSTSQ), backend.integer),
        rank=pseudo.rank,
        aliased=pseudo.aliased,
        whitener=unit_whitener,
        residual=residual,
    )


def factorise(rows: Rows, moments: Moments) -> Factorisation:
    factor = factor_rows(rows)
    pseudo, unit_whitener = (
        (_invert_wide if rows.is_wide else _invert_tall)(rows, moments, factor),
        None,
    )
    if pseudo.null is not None:
        norm = nonzero(rows.backend.xp, moments.norm[..., : rows.p])
        unit_whitener = (pseudo.whitener + pseudo.null) * norm.mT
    inverse, rotation, error = spread_over_alphas(rows, pseudo.whitener)
    if rotation is not None:
        cowhitener = pseudo.cowhitener @ rotation
        coef = inverse.whitener @ (inverse.gain * (cowhitener.mT @ pseudo.coef))
        pseudo = pseudo._replace(coef=coef, whitener=inverse.whitener, cowhitener=cowhitener)
    accurate = moments.valid & (error < rows.precision.floor**0.25)
    return Factorisation(pseudo, inverse, accurate, unit_whitener)


def _by_svd(rows: Rows, moments: Moments, factor: Factor) -> PseudoInverse:
    return minimum_norm(rows, moments, *decompose(rows, moments, factor))


def _invert_tall(rows: Rows, moments: Moments, factor: Factor) -> PseudoInverse:
    """The SVD is paid for only where the triangular factor cannot prove full rank."""
    backend, xp = rows.backend, rows.backend.xp
    norm = nonzero(xp, moments.norm[..., : rows.p])
    unit_factor = factor.R / norm
    whitener = backend.invert_triangular(unit_factor)
    shortest = shortest_in_grains(rows, moments, column_squares(xp, whitener.mT))
    full_rank = shortest > rows.precision.eps * (1 + FACTOR_NOISE * LARGEST_IN_GRAINS)
    coef = backend.solve_triangular(unit_factor, factor.projected) / norm.mT
    pseudo = _of_full_rank(rows, coef, whitener / norm.mT, factor.R.mT)
    doubtful = moments.valid & ~full_rank
    return backend.when(doubtful, lambda: _by_svd(rows, moments, factor), pseudo)


def _invert_wide(rows: Rows, moments: Moments, factor: Factor) -> PseudoInverse:
    """A ridge solution lies in the row space, where it solves a small ridge problem."""
    if rows.alpha is None:
        return _by_svd(rows, moments, factor)
    backend, xp, height = rows.backend, rows.backend.xp, factor.R.shape[-2]
    x_scale = frame_scales(rows)[0]
    largest = nonzero(xp, longest_column(rows, moments))
    units = 1 / (x_scale * largest)  # from the frame to the user's units, over the largest
    design, root = backend.finite(factor.R * units), xp.sqrt(smallest_alpha(rows)) / largest

    # Householder QR keeps the small rows of a matrix accurate only if the large ones come first.
    norms = column_norms(xp, design)
    order = xp.argsort(-norms, axis=-1)
    Q, small = backend.orthogonal_factors(backend.take_columns(design, order).mT)
    Q = backend.take_columns(Q.mT, xp.argsort(order, axis=-1)).mT
    penalty = without_targets(xp, root * backend.eye(height, Q.dtype), factor)
    R, projected, _ = merge_factors(backend, factor._replace(R=small.mT), penalty)
    coef = units.mT * (Q @ backend.solve_triangular(R, projected))
    whitener = units.mT * (Q @ backend.invert_triangular(R))
    pseudo = _of_full_rank(rows, coef, whitener, Q @ R.mT / units.mT)

    # An alpha within the rounding of the row space cannot hold back a dependent row.
    trailing = backend.take_columns(norms, order)[..., height - 1 :]
    negligible = root <= 16 * rows.precision.eps * column_norms(xp, trailing.mT)
    return backend.when(moments.valid & negligible, lambda: _by_svd(rows, moments, factor), pseudo)


def _of_full_rank(rows: Rows, coef: Array, whitener: Array, cowhitener: Array) -> PseudoInverse:
    backend, batch = rows.backend, coef.shape[:-2]
    return PseudoInverse(
        coef,
        whitener,
        cowhitener,
        freedom=1 / frame_scales(rows)[0].mT,
        rank=backend.full((*batch, 1, 1), rows.p, backend.integer),
        aliased=backend.full((*batch, 1, rows.p), False, backend.xp.bool),
        null=None if rows.is_wide else backend.xp.zeros_like(whitener),
    )
