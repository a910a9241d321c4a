"""The three ways from rows to a fit: least squares, a penalty on a summary, and reweighting.

Each gives the estimates and, on request, the point at which they are differentiated.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.estimators import lasso, robust
from arrayfit.linalg import derivative
from arrayfit.linalg.derivative import Live, Local, State
from arrayfit.linalg.linearisation import linearise
from arrayfit.linalg.problem import Arrays, Frame
from arrayfit.linalg.solution import Line, Solution, Status
from arrayfit.linalg.weights import read_weights
from arrayfit.linear.estimation import as_matrices, estimates_of, evidence_of, in_users_units, solve
from arrayfit.linear.from_summary import estimate_from_summary
from arrayfit.linear.options import Options
from arrayfit.linear.parts import summarise_part
from arrayfit.results.estimates import Estimates


class Point(NamedTuple):
    frame: Frame
    local: Local
    state: State


_NOTHING = Estimates._make([None] * len(Estimates._fields))
Result = tuple[Estimates, Callable[[], Point]]


def estimate(backend: Backend, arrays: Arrays, options: Options) -> Estimates:
    def of_members(members: Arrays) -> Estimates:
        return follow_route(backend, members, options)[0]

    matrices, dropped = as_matrices(backend, arrays, options)
    found = (
        backend.blocks.map_members(of_members, matrices)
        if options.closed_form
        else of_members(matrices)
    )
    if options.coef_only and not backend.flow.possibly(~found.converged):
        return _NOTHING._replace(coef=found.coef)  # each array costs a call to hand back
    return found if dropped is None else found._replace(n_dropped=dropped)


def follow_route(backend: Backend, matrices: Arrays, options: Options) -> Result:
    route = _from_summary if options.shrinkage else _reweighted if options.robust else _directly
    return route(backend, matrices, options)


def newton_step(options: Options) -> Callable[[Live, State], State]:
    """The step whose fixed point a route's solution is."""
    if options.shrinkage:
        return partial(lasso.newton_step, shrinkage=options.shrinkage)
    if options.robust:
        return partial(robust.newton_step, loss=options.robust)
    return derivative.newton_step


def _directly(backend: Backend, matrices: Arrays, options: Options) -> Result:
    solved = solve(backend, matrices, options)
    rows, moments, solution, _, found = solved

    def point() -> Point:
        # The gradient solver only approaches the solution whose derivative is wanted.
        local, line = linearise(rows, moments, found)
        if options.loss is not None:
            return Point(rows.frame, local, State(tree_map(rows.narrow, solution.line), None))
        if local.row_space is None:
            return Point(rows.frame, local, State(line, None))
        return Point(rows.frame, local, derivative.with_dual(Live(rows, local), line))

    return estimates_of(solved, matrices.clusters, options), point


def _from_summary(backend: Backend, matrices: Arrays, options: Options) -> Result:
    xp, shrinkage, stored = backend.xp, options.shrinkage, options.precision
    assert shrinkage is not None
    static = shrinkage.summary_precision(stored), options.plan
    part, count, _ = summarise_part(backend, (matrices,), static)
    estimates = estimate_from_summary(backend, (part, matrices.alpha), (options, stored))

    def point() -> Point:
        (shift, value, coef), evidence, summary = (
            estimates.line(),
            estimates.evidence,
            part.summaries[0],
        )
        assert evidence is not None
        # The Hessian does not depend on the targets, so one slab's columns serve all.
        scaled = lasso.scale(backend, summary, stored, options.intercept, shrinkage.standardize)
        scaled = scaled._replace(y_norm=xp.ones_like(backend.cast(value.mT, backend.highest)))
        problem = scaled.problem(backend, shrinkage, matrices.alpha)
        varies = lasso.deviations(backend, summary, stored) > 0
        inverse = lasso.freeze(backend, scaled, problem, coef, varies, shrinkage)
        weight, weights = scaled.root_weight**2, read_weights(backend, matrices.weights)
        weight = (
            weight if weights is None else weight / backend.cast(weights.largest, backend.highest)
        )
        local = tree_map(
            lambda a: a if a.dtype == xp.bool else backend.cast(a, coef.dtype),
            Local(weight, evidence.remainder, inverse, None),
        )
        return Point(Frame(shift, value), local, State(Line(xp.zeros_like(value), coef), None))

    return estimates._replace(n_obs=count), point


def _reweighted(backend: Backend, matrices: Arrays, options: Options) -> Result:
    xp, loss = backend.xp, options.robust
    assert loss is not None
    rows, moments, first, expansion, _ = solve(backend, matrices, options)
    state = robust.reweight(rows, moments, first, loss, options.solver)
    last, scale = state.last, state.scale

    # Standard errors rest on the unweighted factor, as R's do.
    evidence = evidence_of(rows, moments, first.residual)
    moved = backend.cast(rows.frame.x_shift - last.frame.x_shift, backend.highest)
    residual = robust.equivalent_residual(rows, state, loss) / xp.sqrt(moments.weight)
    evidence = evidence._replace(
        remainder=evidence.remainder + moved, residual=residual, y_spread=residual
    )
    unsettled = (last.status == int(Status.OK)) & ~state.settled
    status = xp.where(unsettled, int(Status.STOPPED_EARLY), last.status)
    whitener = first.whitener
    if whitener is not None:  # rows without weight may have taken a column with them
        whitener = xp.where(last.rank == first.rank, whitener, xp.nan)
    solution = Solution(
        last.line, status, last.solver, last.rank, last.aliased, whitener, None, state.steps
    )
    final = replace(rows, frame=last.frame)
    estimates = in_users_units(final, moments.valid, solution, expansion, evidence, options)
    if rows.weights is not None:
        scale = scale * xp.sqrt(rows.narrow(rows.weights.largest))

    def point() -> Point:
        local = robust.freeze(rows, moments, first, state, loss)
        return Point(last.frame, local, State(tree_map(rows.narrow, last.line), None))

    weights: Array = robust.final_weights(rows, state, loss)
    return estimates._replace(scale=scale[..., 0, 0], robust_weights=weights[..., 0]), point
