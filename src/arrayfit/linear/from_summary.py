"""The numbers of a fit, from a summary in place of the rows."""

import math
from dataclasses import replace
from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision
from arrayfit.design.expansion import FittedBasis
from arrayfit.estimators import lasso
from arrayfit.linalg import ladder
from arrayfit.linalg.arithmetic import everywhere, nonzero, row_norms, safe_column_norms
from arrayfit.linalg.problem import Frame
from arrayfit.linalg.ridge import RidgePenalty
from arrayfit.linalg.solution import Line, Solution, Solver, Status
from arrayfit.linalg.summary import Summary, as_problem, target_slabs
from arrayfit.linear.estimation import in_users_units
from arrayfit.linear.options import Options
from arrayfit.linear.parts import Part
from arrayfit.results.estimates import Estimates, Evidence, join_targets


def estimate_from_summary(
    backend: Backend, arrays: tuple[Part, Array | None], static: tuple[Options, Precision]
) -> Estimates:
    (part, alpha), (options, stored), expansion = arrays, static, None
    dtype = options.precision.dtype(backend)
    if (plan := options.plan) is not None:
        state = part.basis_state
        expansion = FittedBasis(
            backend, plan, None if state is None else backend.cast(state, dtype), dtype
        )
    summaries = part.summaries
    p, (_, shift, remainder) = summaries[0].offset.shape[-1], summaries[0].centre
    x_shift = backend.rounded(backend.cast(shift[..., :p] + remainder[..., :p], dtype))
    k = sum(summary.factor.projected.shape[-1] for summary in summaries)
    parts = []
    for summary, slab in zip(summaries, target_slabs(p, k), strict=True):
        own_alpha = alpha if alpha is None or alpha.shape[-1] == 1 else alpha[..., slab]
        parts.append(_of_slab(backend, summary, own_alpha, x_shift, expansion, options, stored))
    return parts[0] if len(parts) == 1 else join_targets(backend, parts)


class _Slopes(NamedTuple):
    solution: Solution  # in the user's units
    valid: Array
    x_spread: Array


def _of_slab(
    backend: Backend,
    summary: Summary,
    alpha: Array | None,
    x_shift: Array,
    expansion: FittedBasis | None,
    options: Options,
    stored: Precision,
) -> Estimates:
    xp, (root_weight, shift, remainder) = backend.xp, summary.centre
    problem = as_problem(backend, summary, stored, options.intercept, None)
    has_zeros = options.shrinkage is not None and options.shrinkage.has_zeros
    solve = _by_active_set if has_zeros else _by_closed_form
    solution, valid, x_spread = solve(backend, summary, alpha, options, stored)

    # Put the slopes through the means, in the frame that the rows themselves would have had.
    p, coef = problem.p, solution.line.coef
    x_mean, frame = (
        xp.zeros_like(x_spread),
        Frame(xp.zeros_like(x_shift), xp.zeros_like(shift[..., p:])),
    )
    if options.intercept:
        x_mean = (shift[..., :p] - backend.cast(x_shift, backend.highest)) + remainder[..., :p]
        frame = Frame(x_shift, shift[..., p:])
        solution = solution._replace(line=Line(remainder[..., p:] - x_mean @ coef, coef))
    y_spread, residual = (
        xp.hypot(explained, summary.factor.residual)
        for explained in (safe_column_norms(xp, problem.Y), solution.residual)
    )
    evidence = Evidence(x_mean, x_spread, y_spread, residual, root_weight, summary.log_weights)
    problem = replace(
        problem,
        precision=options.precision,
        intercept=options.intercept,
        frame=frame,
        penalty=None if alpha is None else RidgePenalty(alpha),
    )
    return in_users_units(problem, valid, solution, expansion, evidence, options)


def _by_closed_form(
    backend: Backend, summary: Summary, alpha: Array | None, options: Options, stored: Precision
) -> _Slopes:
    xp, problem = backend.xp, as_problem(backend, summary, stored, options.intercept, alpha)
    unit = xp.ones_like(summary.offset)
    if options.shrinkage is not None:  # a standardised ridge
        spread = lasso.deviations(backend, summary, stored)
        unit = nonzero(xp, spread)
        X = xp.where(spread == 0, 0.0, problem.X) if options.intercept else problem.X
        problem = replace(problem, X=X / unit, offset=problem.offset / unit)
    demand = ladder.Demand(options.solver, stored.inference if alpha is None else math.inf)
    problem, moments, solution = ladder.solve(problem, demand)
    x_scale, y_scale = problem.scales
    line = Line(solution.line.level, solution.line.coef * (x_scale / unit).mT / y_scale)
    solution = solution._replace(line=line, residual=solution.residual / y_scale)
    return _Slopes(
        solution, moments.valid, nonzero(xp, moments.norm[..., : problem.p]) * unit / x_scale
    )


def _by_active_set(
    backend: Backend, summary: Summary, alpha: Array | None, options: Options, stored: Precision
) -> _Slopes:
    xp, shrinkage = backend.xp, options.shrinkage
    assert shrinkage is not None
    scaled = lasso.scale(backend, summary, stored, options.intercept, shrinkage.standardize)
    problem = scaled.problem(backend, shrinkage, alpha)
    x, steps, converged = lasso.minimise(backend, problem, shrinkage.positive)
    residual = (
        row_norms(xp, scaled.targets - backend.linalg.matmul(x, scaled.columns)) * scaled.y_norm
    )
    valid = everywhere(xp, xp.isfinite(residual + scaled.root_weight))
    valid = valid & everywhere(xp, xp.isfinite(scaled.x_norm))
    valid = valid if alpha is None else valid & everywhere(xp, xp.isfinite(alpha) & (alpha >= 0))
    solution = Solution(
        Line(xp.zeros_like(residual.mT), scaled.coef(x)),
        status=backend.cast(~converged, backend.integer) * int(Status.STOPPED_EARLY),
        solver=backend.full(valid.shape, int(Solver.ACTIVE_SET), backend.integer),
        rank=backend.full(valid.shape, -1, backend.integer),
        aliased=xp.zeros_like(scaled.x_norm, dtype=xp.bool),
        whitener=None,
        residual=residual.mT,
        n_iter=backend.cast(steps, backend.integer),
    )
    return _Slopes(solution, valid, scaled.x_norm)
