"""Joining the derivative rule to a fit's numbers, which it never changes."""

from operator import attrgetter
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, Tree, tree_map
from arrayfit.design.expansion import BasisPlan, FittedBasis
from arrayfit.design.spline import Spline
from arrayfit.estimators.base import RowEstimator
from arrayfit.estimators.linearisation import Linearisation, State
from arrayfit.linalg.arithmetic import everywhere
from arrayfit.linalg.derivative import Equations, differentiable
from arrayfit.linalg.problem import Arrays, Frame, Problem, pose_problem
from arrayfit.linalg.solution import Line, Status
from arrayfit.linear.estimation import as_matrices, estimate_from_rows
from arrayfit.linear.from_summary import estimate_by_summarising
from arrayfit.linear.options import Options
from arrayfit.results.estimates import Estimates

_NEAR = 0.01


class Anchor(NamedTuple):
    """The solution at which derivatives are taken."""

    frozen: Linearisation
    state: State
    basis_state: Array | None
    failed: Array | None  # (..., 1, 1) members of a batch that must pass on no derivative
    unfinished: Array | None  # (..., 1, 1) members whose iteration stopped short of the solution
    reached: Array | None  # (..., p, k) the slopes at which the gradient solver stopped


def estimate_and_anchor(
    backend: Backend, arrays: Arrays, options: Options
) -> tuple[Estimates, Anchor]:
    # Every derivative inherits the factor's error, which is some times eps κ².
    demand = options.demand._replace(inverse=True, factor_error=options.precision.inference / 8)
    matrices, dropped = as_matrices(backend, arrays, options)
    on_rows = isinstance(options.estimator, RowEstimator)
    estimate = estimate_from_rows if on_rows else estimate_by_summarising
    estimates, linearise = estimate(backend, options._replace(demand=demand), matrices)
    estimates = estimates._replace(n_dropped=dropped)

    frozen, state = linearise()
    point = frozen, state, estimates.basis_state
    is_lost = estimates.status >= int(Status.REFUSED)
    failed = unfinished = None
    if matrices.X.ndim > 2 and backend.flow.possibly(is_lost):
        # A NaN there would reach the other members through whatever they share, such as alpha.
        failed = is_lost[..., None, None]
        point = _neutral_where(backend, failed, point)
    if options.estimator.iterates:
        is_short = ~estimates.converged & ~is_lost
        unfinished = is_short[..., None, None] if backend.flow.possibly(is_short) else None
    reached = None if estimates.history is None else estimates.line()[2]
    return estimates, Anchor(*point, failed, unfinished, reached)


def _neutral_where(backend: Backend, failed: Array, tree: Tree) -> Tree:
    return backend.flow.select(failed, tree_map(backend.xp.ones_like, tree), tree)


def attach(
    backend: Backend, options: Options, arrays: Arrays, anchored: tuple[Estimates, Anchor]
) -> Estimates:
    """The same estimates, now with derivatives in the arrays."""
    estimates, anchor = anchored
    call = backend.handover.call_in_jax if options.estimator.needs_jax else backend.call
    arrays = arrays._replace(clusters=None)
    names = ["intercept", "value_at_shift", "coef"]
    if (plan := options.plan) is not None:
        names += ["design_coef"] * plan.rewrites + ["basis_state"] * _state_matters(plan, anchor)
    changes = call(_changes, (arrays, anchor), options)
    known = {
        name: getattr(estimates, name) + zero for name, zero in zip(names, changes, strict=True)
    }
    return with_nan_statistics(backend, estimates, arrays)._replace(**known)


def with_nan_statistics(backend: Backend, estimates: Estimates, sources: Any) -> Estimates:
    """These numbers depend on the data too, but the rule gives only the line's derivatives."""
    names = ("whitener", "evidence", "history", "scale", "robust_weights")
    marked = backend.autodiff.nan_derivative(attrgetter(*names)(estimates), sources)
    return estimates._replace(**dict(zip(names, marked, strict=True)))


def _changes(backend: Backend, parts: tuple[Arrays, Anchor], options: Options) -> tuple[Array, ...]:
    """Zeros with the derivatives of the numbers that `attach` names."""
    arrays, anchor = parts
    plan, frame, basis_state = options.plan, anchor.frozen.frame, anchor.basis_state
    dtype, moved = options.precision.dtype(backend), []
    if plan is not None and _state_matters(plan, anchor):
        moved.append(_state_change(backend, arrays, anchor, options))
        basis_state = basis_state + moved[0]

    line = _line(backend, arrays, anchor._replace(basis_state=basis_state), options)

    def in_users_units(line: Line) -> tuple[Array, Array, Array]:
        level, coef = line
        if frame.scale is not None:
            p = coef.shape[-2]
            x_scale, y_scale = frame.scale[..., :p], frame.scale[..., p:]
            level, coef = level / y_scale, coef * x_scale.mT / y_scale
        return level - backend.linalg.matmul(frame.x_shift, coef), level, coef

    def powers_of(intercept: Array, _: Array, coef: Array) -> Array:
        assert plan is not None
        numbers = backend.cast(backend.xp.concat([intercept, coef], axis=-2), backend.highest)
        return FittedBasis(backend, plan, basis_state, dtype).reported(numbers)

    held = in_users_units(tree_map(backend.autodiff.detach, line))
    if anchor.unfinished is not None:
        line = _nan_where_unfinished(backend, line, held[2], anchor)
    intercept, level, coef = in_users_units(tree_map(backend.autodiff.derivative_only, line))
    targets = 0 if options.one_target else slice(None)
    if plan is None or not plan.rewrites:
        return intercept[..., 0, targets], level[..., 0, targets], coef[..., targets], *moved
    powers = powers_of(intercept, level, coef)
    if moved:  # the same coefficients of other columns are other powers
        powers = powers + backend.finite(backend.autodiff.derivative_only(powers_of(*held)))
    powers = backend.cast(powers, dtype)
    return (
        powers[..., 0, targets],
        level[..., 0, targets],
        powers[..., 1:, targets],
        coef[..., targets],
        *moved,
    )


def _line(backend: Backend, arrays: Arrays, anchor: Anchor, options: Options) -> Line:
    """The anchor's line, with its derivatives in the arrays and in the basis's state."""
    estimator, precision = options.estimator, options.precision

    def problem_of(live: tuple[Any, ...], frame: Frame) -> Problem:
        arrays, basis_state, failed = live
        matrices = _matrices(backend, arrays, failed, options)
        if options.plan is not None:
            expansion = FittedBasis(backend, options.plan, basis_state, precision.dtype(backend))
            matrices = matrices._replace(X=expansion.columns(matrices.X))
        return pose_problem(backend, matrices, precision, options.intercept, frame)

    def equations(data: tuple[Any, Linearisation]) -> Equations:
        live, frozen = data
        return estimator.equations(problem_of(live, frozen.frame), frozen)

    live, frozen, state = (arrays, anchor.basis_state, anchor.failed), anchor.frozen, anchor.state
    if estimator.needs_jax:
        held, state = tree_map(backend.autodiff.detach, (live, state))
        frozen, state = estimator.settled(problem_of(held, frozen.frame), frozen, state)
    return differentiable(backend, equations, state, (live, frozen)).line


def _nan_where_unfinished(backend: Backend, line: Line, exact: Array, anchor: Anchor) -> Line:
    """The rule gives the exact solution's derivative, which is not that of a line far from it."""
    xp, far = backend.xp, anchor.unfinished
    if anchor.reached is not None:  # rounding may stall the gradient solver beside the solution
        far = far & ~everywhere(xp, xp.abs(anchor.reached - exact) <= _NEAR * xp.abs(exact))
    sources = backend.flow.select(far, line, tree_map(backend.autodiff.detach, line))
    return backend.flow.select(far, backend.autodiff.nan_derivative(line, sources), line)


def _matrices(backend: Backend, arrays: Arrays, failed: Array | None, options: Options) -> Arrays:
    """The arrays in the core's shapes, without the NaN that would spread through a product."""
    matrices = as_matrices(backend, arrays, options)[0]
    if failed is not None:
        matrices = _neutral_where(backend, failed, matrices)
    if options.plan is not None and backend.kind(matrices.X.dtype) == "float":
        matrices = matrices._replace(X=backend.finite(matrices.X))
    return matrices


def _state_matters(plan: BasisPlan, anchor: Anchor) -> bool:
    """Whether the result depends on what the basis learnt of X.

    A spline's does, through its knots. A polynomial's range only chooses among equal fits.
    """
    return isinstance(plan.basis, Spline) or (plan.rewrites and anchor.frozen.row_space is not None)


def _state_change(backend: Backend, arrays: Arrays, anchor: Anchor, options: Options) -> Array:
    """Zeros with the derivative of the basis's state in X."""
    plan, space = options.plan, anchor.frozen.row_space
    assert plan is not None
    X, _, weights, *_ = _matrices(backend, arrays, anchor.failed, options)
    if not backend.autodiff.is_differentiated(X):
        return backend.xp.zeros_like(anchor.basis_state)
    state = plan.settle(backend, X, weights, options.precision.dtype(backend)).state
    change = backend.autodiff.derivative_only(state)
    return backend.xp.where(space.deficient, change, 0.0) if space and plan.rewrites else change
