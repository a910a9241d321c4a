"""Least squares by orthogonal factorisation, for any rank and shape."""

from typing import NamedTuple

from arrayfit.backends import Array
from arrayfit.linalg.arithmetic import column_norms, nonzero
from arrayfit.linalg.minimum_norm import PseudoInverse, minimum_norm
from arrayfit.linalg.moments import Moments, longest_column
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.qr import Factor, factor_rows, merge_factors, without_targets
from arrayfit.linalg.rank import FACTOR_NOISE, LARGEST_IN_RESOLUTIONS, decompose, shortest_direction
from arrayfit.linalg.refinement import correct
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.solution import Solution, Solver, Status


class NullSpace(NamedTuple):
    """What it takes to keep a solution the shortest, as in `PseudoInverse`."""

    cowhitener: Array
    units: Array


def solve(
    problem: Problem, moments: Moments, *, corrected: bool
) -> tuple[Solution, Inverse, NullSpace]:
    """With `X = Q R`, the solution of `R coef = QᵀY`: the shortest one, if there are many."""
    backend, penalty = problem.backend, problem.penalty
    invert = _invert_wide if problem.is_wide else _invert_tall
    pseudo = invert(problem, moments, factor_rows(problem))
    coef, inverse, cowhitener = pseudo.coef, Inverse(pseudo.whitener), pseudo.cowhitener
    accurate = moments.valid
    if penalty is not None and penalty.varies:
        inverse, rotation, error = penalty.for_each_target(
            backend, problem.scales[0], pseudo.whitener
        )
        cowhitener = cowhitener @ rotation
        coef = inverse.whitener @ (inverse.gain * (cowhitener.mT @ coef))
        accurate = accurate & (error < problem.precision.floor**0.25)

    # Repeated values bias the rounding of a long QR, which one correction removes. The SVD
    # that serves several alphas can be rougher.
    line, residual = moments.line(coef), moments.norm[..., problem.p :]
    for _ in range(0 if not corrected else 1 if inverse.gain is None else 3):
        line, _, residual = correct(problem, moments, line, inverse)

    whitener = None
    if pseudo.null is not None:
        norm = nonzero(backend.xp, moments.norm[..., : problem.p])
        whitener = (pseudo.whitener + pseudo.null) * norm.mT
    status = backend.cast(~accurate, backend.integer) * int(Status.REFUSED)
    solver = backend.full(accurate.shape, int(Solver.LSTSQ), backend.integer)
    solution = Solution(line, status, solver, pseudo.rank, pseudo.aliased, whitener, residual)
    return solution, inverse, NullSpace(cowhitener, pseudo.units)


def _by_svd(problem: Problem, moments: Moments, factor: Factor) -> PseudoInverse:
    return minimum_norm(problem, moments, *decompose(problem, moments, factor))


def _invert_tall(problem: Problem, moments: Moments, factor: Factor) -> PseudoInverse:
    """The SVD is paid for only where the triangular factor cannot prove full rank."""
    backend, xp = problem.backend, problem.backend.xp
    norm = nonzero(xp, moments.norm[..., : problem.p])
    unit_factor = factor.R / norm
    whitener = backend.linalg.invert_triangular(unit_factor)
    shortest = shortest_direction(problem, moments, whitener)
    full_rank = shortest > problem.precision.eps * (1 + FACTOR_NOISE * LARGEST_IN_RESOLUTIONS)
    coef = backend.linalg.solve_triangular(unit_factor, factor.projected) / norm.mT
    pseudo = _of_full_rank(problem, coef, whitener / norm.mT, factor.R.mT)
    doubtful = moments.valid & ~full_rank
    return backend.flow.when(doubtful, lambda: _by_svd(problem, moments, factor), pseudo)


def _invert_wide(problem: Problem, moments: Moments, factor: Factor) -> PseudoInverse:
    """A ridge solution lies in the row space, where it solves a small ridge problem."""
    if problem.penalty is None:
        return _by_svd(problem, moments, factor)
    backend, xp, height = problem.backend, problem.backend.xp, factor.R.shape[-2]
    x_scale = problem.scales[0]
    largest = nonzero(xp, longest_column(problem, moments))
    units = 1 / (x_scale * largest)  # from the frame to the user's units, over the largest
    design = backend.finite(factor.R * units)
    root = xp.sqrt(problem.penalty.smallest(backend)) / largest

    # Householder QR keeps the small rows of a matrix accurate only if the large ones come first.
    norms = column_norms(xp, design)
    order = xp.argsort(-norms, axis=-1)
    Q, small = backend.linalg.orthogonal_factors(backend.blocks.take_columns(design, order).mT)
    Q = backend.blocks.take_columns(Q.mT, xp.argsort(order, axis=-1)).mT
    penalty = without_targets(xp, root * backend.eye(height, Q.dtype), factor)
    R, projected, _ = merge_factors(backend, factor._replace(R=small.mT), penalty)
    coef = units.mT * (Q @ backend.linalg.solve_triangular(R, projected))
    whitener = units.mT * (Q @ backend.linalg.invert_triangular(R))
    pseudo = _of_full_rank(problem, coef, whitener, Q @ R.mT / units.mT)

    # An alpha within the rounding of the row space cannot hold back a dependent row.
    trailing = backend.blocks.take_columns(norms, order)[..., height - 1 :]
    negligible = root <= 16 * problem.precision.eps * column_norms(xp, trailing.mT)
    return backend.flow.when(
        moments.valid & negligible, lambda: _by_svd(problem, moments, factor), pseudo
    )


def _of_full_rank(
    problem: Problem, coef: Array, whitener: Array, cowhitener: Array
) -> PseudoInverse:
    backend, batch = problem.backend, coef.shape[:-2]
    return PseudoInverse(
        coef,
        whitener,
        cowhitener,
        units=1 / problem.scales[0].mT,
        rank=backend.full((*batch, 1, 1), problem.p, backend.integer),
        aliased=backend.full((*batch, 1, problem.p), False, backend.xp.bool),
        null=None if problem.is_wide else backend.xp.zeros_like(whitener),
    )
