"""From arrays to the numbers of a fit, inside a backend call: nothing here can raise."""

from collections.abc import Callable
from functools import partial
from typing import Any

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.design.expansion import FittedBasis
from arrayfit.estimators.base import RowEstimator, Setup, Solved
from arrayfit.inference import sandwich
from arrayfit.linalg.arithmetic import everywhere, nonzero
from arrayfit.linalg.problem import Arrays, Problem, count_rows, sum_log_weights
from arrayfit.linalg.solution import Solution, Status
from arrayfit.linalg.weights import count_dropped, without_missing
from arrayfit.linear.options import Options
from arrayfit.results.estimates import Estimates, Evidence


def as_matrices(backend: Backend, arrays: Arrays, options: Options) -> tuple[Arrays, Array | None]:
    """The arrays with two axes after the batch's, and the number of dropped rows.

    A dropped row stays in place with a weight of zero, so that no shape depends on a value.
    """
    X, Y, weights, alpha, clusters = arrays
    X = X[..., None] if options.one_column else X
    Y = Y[..., None] if options.one_target else Y
    weights = None if weights is None else weights[..., None]
    clusters = None if clusters is None else clusters[..., None]
    if not options.drop_missing:
        return Arrays(X, Y, weights, alpha, clusters), None
    kept = without_missing(backend, X, Y, weights)
    dropped = count_dropped(backend, weights, kept)
    if dropped is None:
        dropped = backend.full(X.shape[:-2], 0, backend.integer)
    return Arrays(X, Y, kept, alpha, clusters), dropped


def estimate_from_rows(
    backend: Backend, options: Options, matrices: Arrays
) -> tuple[Estimates, Callable[[], Any]]:
    """The estimates, and a function that gives their Jacobian, should a derivative be wanted."""
    estimator, precision, expansion = options.estimator, options.precision, None
    assert isinstance(estimator, RowEstimator)
    if options.plan is not None:
        dtype = precision.dtype(backend)
        expansion = options.plan.settle(backend, matrices.X, matrices.weights, dtype)
    setup = Setup(precision, options.intercept, options.demand, expansion)
    solved = estimator.solve(backend, matrices, setup)
    problem, moments, solution, _ = solved

    evidence = None
    if solution.residual is not None and not options.coef_only:
        evidence = _evidence(solved)
        if options.cov != "classical" and solution.whitener is not None:
            meat, count = sandwich.meat(problem, moments, solution, options.cov, matrices.clusters)
            evidence = evidence._replace(meat=meat, n_clusters=count)
    estimates = in_users_units(problem, moments.valid, solution, expansion, evidence, options)
    return estimates, partial(estimator.linearise, solved)


def _evidence(solved: Solved) -> Evidence:
    """What standard errors and R² will need, as root mean squares in the user's units."""
    problem, moments, solution, _ = solved
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    root_weight = xp.sqrt(moments.weight)
    spread, residual = moments.norm / root_weight, solution.residual / root_weight
    remainder, x_spread, y_spread = moments.mean[..., :p], spread[..., :p], spread[..., p:]
    if not solution.certain:  # a constant column counts as one of norm 1
        x_spread = xp.where(x_spread == 0, 1 / root_weight, x_spread)
    if problem.frame.scale is not None:
        x_scale, y_scale = problem.scales
        remainder, x_spread = remainder / x_scale, x_spread / x_scale
        y_spread, residual = y_spread / y_scale, residual / y_scale
    if problem.weights is not None:
        root_weight = root_weight * xp.sqrt(backend.cast(problem.weights.largest, backend.highest))
    return Evidence(remainder, x_spread, y_spread, residual, root_weight, sum_log_weights(problem))


def in_users_units(
    problem: Problem,
    valid: Array,
    solution: Solution,
    expansion: FittedBasis | None,
    evidence: Evidence | None,
    options: Options,
) -> Estimates:
    """Undo the frame: `y ≈ value + (x - shift)·coef`, so `intercept = value - shift·coef`.

    `valid` flags the members whose input was. A member that failed gets NaN for its numbers.
    """
    backend, xp, (level, coef) = problem.backend, problem.backend.xp, solution.line
    shift, y_shift, scale = problem.frame
    if scale is not None:
        x_scale, y_scale = problem.scales
        level, coef = level / y_scale, coef * x_scale.mT / y_scale
    value = backend.cast(y_shift, backend.highest) + level
    intercept = value - backend.cast(shift, backend.highest) @ coef
    precise = xp.concat([value, intercept, coef], axis=-2)  # (..., 2 + p, k)
    numbers = backend.cast(precise, problem.dtype)

    status, rank = solution.status, solution.rank + int(problem.intercept)
    if not solution.certain:
        usable = valid & everywhere(xp, xp.isfinite(numbers))
        if backend.flow.possibly(~usable | (status != 0) | (solution.rank != problem.p)):
            status = _judge(problem, solution, valid, usable)
            failed = status >= int(Status.REFUSED)
            numbers, precise = (xp.where(failed, xp.nan, a) for a in (numbers, precise))
            rank = xp.where(failed | (solution.rank < 0), -1, rank)

    # The user sees a polynomial in powers of x, and the last digits where rung 5 found them.
    rewrites = expansion is not None and expansion.rewrites
    reported = numbers[..., 1:, :]
    if expansion is not None and rewrites:
        reported = _powers(problem, expansion, precise[..., 1:, :])
    if solution.exact is not None:
        reported = xp.where(xp.isnan(solution.exact + reported), reported, solution.exact)

    whitener, history = solution.whitener, solution.history
    if problem.dtype != backend.highest:
        evidence, whitener = tree_map(problem.narrow, (evidence, whitener))
    targets = 0 if options.one_target else slice(None)
    status, rank = status[..., 0, 0], rank[..., 0, 0]
    estimates = Estimates(
        coef=reported[..., 1:, targets],
        intercept=reported[..., 0, targets],
        shift=shift[..., 0, :],
        value_at_shift=numbers[..., 0, targets],
        n_obs=count_rows(problem),
        rank=rank,
        status=status,
        converged=status <= int(Status.RANK_DEFICIENT),
        solver=solution.solver[..., 0, 0],
        n_iter=0 * rank if solution.n_iter is None else solution.n_iter[..., 0, 0],
        history=None if history is None else problem.narrow(history[..., 0, :]),
        aliased=solution.aliased[..., 0, :],
        whitener=whitener,
        evidence=evidence,
        basis_state=expansion and expansion.state,
        design_coef=numbers[..., 2:, targets] if rewrites else None,
    )
    if solution.robust_scale is None or solution.robust_weights is None:
        return estimates
    return estimates._replace(
        scale=solution.robust_scale[..., 0, 0], robust_weights=solution.robust_weights[..., 0]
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
