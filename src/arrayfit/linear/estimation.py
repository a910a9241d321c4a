"""From arrays to the numbers of a fit, inside a backend call: nothing here can raise."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.core import sandwich
from arrayfit.core.arithmetic import everywhere, nonzero
from arrayfit.core.blocks import block_rows
from arrayfit.core.frames import frame_scales, open_rows
from arrayfit.core.moments import Moments
from arrayfit.core.ridge import smallest_alpha
from arrayfit.core.rows import Arrays, Rows, count_rows, sum_log_weights
from arrayfit.core.solution import Solution, Status
from arrayfit.core.weights import count_dropped, without_missing
from arrayfit.design.expansion import Expansion
from arrayfit.linear.estimates import Estimates, Evidence
from arrayfit.linear.options import Options
from arrayfit.solvers import closed_form, gradient, last_digits


class Solved(NamedTuple):
    rows: Rows
    moments: Moments
    solution: Solution
    expansion: Expansion | None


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


def complete_weights(backend: Backend, arrays: Arrays, options: Options) -> Array | None:
    """The weights in the user's shape, with zero for each row that is dropped."""
    weights = as_matrices(backend, arrays, options)[0].weights
    return None if weights is None else weights[..., 0]


def solve(backend: Backend, matrices: Arrays, options: Options) -> Solved:
    precision, intercept, solver = options.precision, options.intercept, options.solver
    expansion = options.plan and options.plan.settle(
        backend, matrices.X, matrices.weights, precision.dtype(backend)
    )
    if not isinstance(solver, str):
        if expansion is not None:
            size = block_rows(backend, matrices.X, expansion.width)
            matrices = matrices._replace(X=backend.map_rows(expansion.columns, matrices[:1], size))
        parts = gradient.solve(backend, matrices, precision, intercept, solver, options.loss)
        return Solved(*parts, expansion)

    rows = open_rows(backend, matrices, precision, intercept, expansion=expansion)
    solver, plain = "normal" if options.must_stream else solver, rows.alpha is None
    rows, moments, solution = closed_form.solve(
        rows, solver, for_inference=plain and not options.coef_only
    )
    if (
        options.last_digits
        and plain
        and not options.robust
        and not rows.is_wide
        and backend.is_concrete(rows.X)
    ):
        solution = last_digits.polish(rows, moments, solution)
    return Solved(rows, moments, solution, expansion)


def estimates_of(solved: Solved, clusters: Array | None, options: Options) -> Estimates:
    rows, moments, solution, expansion = solved
    evidence = None
    if solution.residual is not None and not options.coef_only:
        evidence = evidence_of(rows, moments, solution.residual)
        if options.cov != "classical" and solution.whitener is not None:
            meat, count = sandwich.meat(rows, moments, solution, options.cov, clusters)
            evidence = evidence._replace(meat=meat, n_clusters=count)
    return in_users_units(rows, moments.valid, solution, expansion, evidence, options)


def evidence_of(rows: Rows, moments: Moments, residual: Array) -> Evidence:
    backend, xp, p = rows.backend, rows.backend.xp, rows.p
    root = xp.sqrt(moments.weight)
    remainder, x_spread = moments.mean[..., :p], nonzero(xp, moments.norm[..., :p]) / root
    y_spread, residual = moments.norm[..., p:] / root, residual / root
    if rows.frame.scale is not None:
        x_scale, y_scale = frame_scales(rows)
        remainder, x_spread = remainder / x_scale, x_spread / x_scale
        y_spread, residual = y_spread / y_scale, residual / y_scale
    if rows.weights is not None:
        root = root * xp.sqrt(backend.cast(rows.weights.largest, backend.wide))
    return Evidence(remainder, x_spread, y_spread, residual, root, sum_log_weights(rows))


def in_users_units(
    rows: Rows,
    valid: Array,
    solution: Solution,
    expansion: Expansion | None,
    evidence: Evidence | None,
    options: Options,
) -> Estimates:
    backend, xp, (level, coef) = rows.backend, rows.backend.xp, solution.line
    shift, y_shift, scale = rows.frame
    if scale is not None:
        x_scale, y_scale = frame_scales(rows)
        level, coef = level / y_scale, coef * x_scale.mT / y_scale
    value = backend.cast(y_shift, backend.wide) + level
    intercept = value - backend.cast(shift, backend.wide) @ coef
    wide_numbers = xp.concat([value, intercept, coef], axis=-2)
    numbers = rows.narrow(wide_numbers)

    status, rank = solution.status, solution.rank
    usable = valid & everywhere(xp, xp.isfinite(numbers))
    if backend.possibly(~usable | (status != 0) | (rank != rows.p)):
        status = _judge(rows, solution, valid, usable)
        failed = status >= int(Status.REFUSED)
        numbers, wide_numbers = (xp.where(failed, xp.nan, a) for a in (numbers, wide_numbers))
        rank = xp.where(failed | (rank < 0), -1, rank + int(rows.intercept))
    else:
        rank = rank + int(rows.intercept)

    rewrites = expansion is not None and expansion.rewrites
    reported = numbers[..., 1:, :]
    if expansion is not None and rewrites:
        reported = _powers(rows, expansion, wide_numbers[..., 1:, :])
    if solution.exact is not None:
        reported = xp.where(xp.isnan(solution.exact + reported), reported, solution.exact)
    targets = 0 if options.one_target else slice(None)
    n_iter = xp.zeros_like(rank) if solution.n_iter is None else solution.n_iter
    if rows.precision.dtype(backend) != backend.wide:
        evidence = tree_map(rows.narrow, evidence)
    return Estimates(
        coef=reported[..., 1:, targets],
        intercept=reported[..., 0, targets],
        shift=shift[..., 0, :],
        value_at_shift=numbers[..., 0, targets],
        n_obs=count_rows(rows),
        rank=rank[..., 0, 0],
        status=status[..., 0, 0],
        converged=status[..., 0, 0] <= int(Status.RANK_DEFICIENT),
        solver=solution.solver[..., 0, 0],
        n_iter=n_iter[..., 0, 0],
        history=tree_map(lambda losses: rows.narrow(losses[..., 0, :]), solution.history),
        aliased=solution.aliased[..., 0, :],
        whitener=tree_map(rows.narrow, solution.whitener),
        evidence=evidence,
        basis_state=expansion and expansion.state,
        design_coef=numbers[..., 2:, targets] if rewrites else None,
    )


def _powers(rows: Rows, expansion: Expansion, numbers: Array) -> Array:
    """A polynomial's coefficients in powers of x, and NaN for those that the dtype cannot hold."""
    backend, xp = rows.backend, rows.backend.xp
    # Coefficients with no relation among them show each power's natural size.
    unrelated = xp.sqrt(
        xp.arange(numbers.shape[-2], dtype=numbers.dtype, device=backend.device) + xp.pi
    )
    largest = nonzero(xp, xp.max(xp.abs(numbers[..., 1:, :]), axis=-2, keepdims=True))
    both = expansion.reported(xp.concat([numbers, unrelated[:, None] * largest], axis=-1))
    powers, size = rows.narrow(both[..., : rows.k]), xp.abs(both[..., rows.k :])
    held = xp.isfinite(powers) & (size > rows.precision.tiny / rows.precision.eps**0.5)
    if not rows.intercept:
        held = held | (unrelated[:, None] < 2)  # the constant is zero by design
    return xp.where(held, powers, xp.nan)


def _judge(rows: Rows, solution: Solution, valid: Array, finite: Array) -> Array:
    """The solver's status, with what only the input and the result can tell."""
    xp, status, rank = rows.backend.xp, solution.status, solution.rank
    solved = status == int(Status.OK)
    deficient = ((rank >= 0) & (rank < rows.p)) | xp.any(solution.aliased, axis=-1, keepdims=True)
    if rows.alpha is not None:
        deficient = deficient & (smallest_alpha(rows) == 0)
    status = xp.where(solved & deficient, int(Status.RANK_DEFICIENT), status)
    status = xp.where(solved & ~finite, int(Status.OVERFLOW), status)
    return xp.where(valid, status, int(Status.INVALID_INPUT))
