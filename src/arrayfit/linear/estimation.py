"""From arrays to the numbers of a fit, inside a backend call: nothing here can raise."""

import math
from typing import NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.design.expansion import FittedBasis
from arrayfit.estimators.descent import solver as descent
from arrayfit.inference import sandwich
from arrayfit.linalg import ladder
from arrayfit.linalg.arithmetic import everywhere, nonzero
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Arrays, Problem, count_rows, pose_problem, sum_log_weights
from arrayfit.linalg.solution import Solution, Status
from arrayfit.linalg.weights import count_dropped, without_missing
from arrayfit.linear.options import Options
from arrayfit.results.estimates import Estimates, Evidence


class Solved(NamedTuple):
    problem: Problem
    moments: Moments
    solution: Solution
    expansion: FittedBasis | None
    found: ladder.Factorisation = ladder.Factorisation()


def as_matrices(backend: Backend, arrays: Arrays, options: Options) -> tuple[Arrays, Array | None]:
    """The arrays in the core's shapes, with a zero weight for each dropped row; their number."""
    X, Y, weights, alpha, clusters = arrays
    X = X[..., None] if options.one_column else X
    Y = Y[..., None] if options.one_target else Y
    weights, clusters = tree_map(lambda array: array[..., None], (weights, clusters))
    if not options.drop_missing:
        return Arrays(X, Y, weights, alpha, clusters), None
    kept = without_missing(backend, X, Y, weights)
    dropped = count_dropped(backend, weights, kept)
    if dropped is None:
        dropped = backend.full(X.shape[:-2], 0, backend.integer)
    return Arrays(X, Y, kept, alpha, clusters), dropped


def solve(backend: Backend, matrices: Arrays, options: Options) -> Solved:
    precision, intercept, solver = options.precision, options.intercept, options.solver
    expansion = options.plan and options.plan.settle(
        backend, matrices.X, matrices.weights, precision.dtype(backend)
    )
    if not isinstance(solver, str):
        if expansion is not None:
            size = backend.blocks.block_rows(matrices.X, expansion.width)
            matrices = matrices._replace(
                X=backend.blocks.map_rows(expansion.columns, matrices[:1], size)
            )
        parts = descent.solve(backend, matrices, precision, intercept, solver, options.loss)
        return Solved(*parts, expansion)

    problem = pose_problem(backend, matrices, precision, intercept, expansion=expansion)
    plain = problem.penalty is None
    factor_error = precision.inference if plain and not options.coef_only else math.inf
    demand = ladder.Demand(
        "normal" if options.must_stream else options.solver,
        precision.inference / 8 if options.differentiated else factor_error,
        inverse=options.differentiated,
        last_digits=options.last_digits and plain and not options.robust,
    )
    problem, moments, found = ladder.factorise(problem, demand)
    assert found.solution is not None
    return Solved(problem, moments, found.solution, expansion, found)


def estimates_of(solved: Solved, clusters: Array | None, options: Options) -> Estimates:
    problem, moments, solution, expansion, _ = solved
    evidence = None
    if solution.residual is not None and not options.coef_only:
        evidence = evidence_of(problem, moments, solution.residual)
        if options.cov != "classical" and solution.whitener is not None:
            meat, count = sandwich.meat(problem, moments, solution, options.cov, clusters)
            evidence = evidence._replace(meat=meat, n_clusters=count)
    return in_users_units(problem, moments.valid, solution, expansion, evidence, options)


def evidence_of(problem: Problem, moments: Moments, residual: Array) -> Evidence:
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    root = xp.sqrt(moments.weight)
    remainder, x_spread = moments.mean[..., :p], nonzero(xp, moments.norm[..., :p]) / root
    y_spread, residual = moments.norm[..., p:] / root, residual / root
    if problem.frame.scale is not None:
        x_scale, y_scale = problem.scales
        remainder, x_spread = remainder / x_scale, x_spread / x_scale
        y_spread, residual = y_spread / y_scale, residual / y_scale
    if problem.weights is not None:
        root = root * xp.sqrt(backend.cast(problem.weights.largest, backend.highest))
    return Evidence(remainder, x_spread, y_spread, residual, root, sum_log_weights(problem))


def in_users_units(
    problem: Problem,
    valid: Array,
    solution: Solution,
    expansion: FittedBasis | None,
    evidence: Evidence | None,
    options: Options,
) -> Estimates:
    backend, xp, (level, coef) = problem.backend, problem.backend.xp, solution.line
    shift, y_shift, scale = problem.frame
    if scale is not None:
        x_scale, y_scale = problem.scales
        level, coef = level / y_scale, coef * x_scale.mT / y_scale
    value = backend.cast(y_shift, backend.highest) + level
    intercept = value - backend.cast(shift, backend.highest) @ coef
    precise_numbers = xp.concat([value, intercept, coef], axis=-2)
    numbers = problem.narrow(precise_numbers)

    status, rank = solution.status, solution.rank
    usable = valid & everywhere(xp, xp.isfinite(numbers))
    if backend.flow.possibly(~usable | (status != 0) | (rank != problem.p)):
        status = _judge(problem, solution, valid, usable)
        failed = status >= int(Status.REFUSED)
        numbers, precise_numbers = (xp.where(failed, xp.nan, a) for a in (numbers, precise_numbers))
        rank = xp.where(failed | (rank < 0), -1, rank + int(problem.intercept))
    else:
        rank = rank + int(problem.intercept)

    rewrites = expansion is not None and expansion.rewrites
    reported = numbers[..., 1:, :]
    if expansion is not None and rewrites:
        reported = _powers(problem, expansion, precise_numbers[..., 1:, :])
    if solution.exact is not None:
        reported = xp.where(xp.isnan(solution.exact + reported), reported, solution.exact)
    targets = 0 if options.one_target else slice(None)
    n_iter = xp.zeros_like(rank) if solution.n_iter is None else solution.n_iter
    if problem.precision.dtype(backend) != backend.highest:
        evidence = tree_map(problem.narrow, evidence)
    return Estimates(
        coef=reported[..., 1:, targets],
        intercept=reported[..., 0, targets],
        shift=shift[..., 0, :],
        value_at_shift=numbers[..., 0, targets],
        n_obs=count_rows(problem),
        rank=rank[..., 0, 0],
        status=status[..., 0, 0],
        converged=status[..., 0, 0] <= int(Status.RANK_DEFICIENT),
        solver=solution.solver[..., 0, 0],
        n_iter=n_iter[..., 0, 0],
        history=tree_map(lambda losses: problem.narrow(losses[..., 0, :]), solution.history),
        aliased=solution.aliased[..., 0, :],
        whitener=tree_map(problem.narrow, solution.whitener),
        evidence=evidence,
        basis_state=expansion and expansion.state,
        design_coef=numbers[..., 2:, targets] if rewrites else None,
    )


def _powers(problem: Problem, expansion: FittedBasis, numbers: Array) -> Array:
    """A polynomial's coefficients in powers of x, and NaN for those that the dtype cannot hold."""
    backend, xp = problem.backend, problem.backend.xp
    # Coefficients with no relation among them show each power's natural size.
    unrelated = xp.sqrt(
        xp.arange(numbers.shape[-2], dtype=numbers.dtype, device=backend.device) + xp.pi
    )
    largest = nonzero(xp, xp.max(xp.abs(numbers[..., 1:, :]), axis=-2, keepdims=True))
    both = expansion.reported(xp.concat([numbers, unrelated[:, None] * largest], axis=-1))
    powers, size = problem.narrow(both[..., : problem.k]), xp.abs(both[..., problem.k :])
    held = xp.isfinite(powers) & (size > problem.precision.tiny / problem.precision.eps**0.5)
    if not problem.intercept:
        held = held | (unrelated[:, None] < 2)  # the constant is zero by design
    return xp.where(held, powers, xp.nan)


def _judge(problem: Problem, solution: Solution, valid: Array, finite: Array) -> Array:
    """The solver's status, with what only the input and the result can tell."""
    xp, status, rank = problem.backend.xp, solution.status, solution.rank
    solved = status == int(Status.OK)
    deficient = ((rank >= 0) & (rank < problem.p)) | xp.any(
        solution.aliased, axis=-1, keepdims=True
    )
    if problem.penalty is not None:
        deficient = deficient & (problem.penalty.smallest(problem.backend) == 0)
    status = xp.where(solved & deficient, int(Status.RANK_DEFICIENT), status)
    status = xp.where(solved & ~finite, int(Status.OVERFLOW), status)
    return xp.where(valid, status, int(Status.INVALID_INPUT))
