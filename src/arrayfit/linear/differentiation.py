"""Joining the derivative rule to a fit's numbers, which it never changes."""

from functools import partial
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, Tree, tree_map
from arrayfit.core.derivative import Live, Local, State
from arrayfit.core.frames import open_rows
from arrayfit.core.rows import Arrays, Frame, Rows
from arrayfit.core.solution import Status
from arrayfit.design.expansion import Expansion
from arrayfit.linear.estimates import Estimates
from arrayfit.linear.estimation import as_matrices
from arrayfit.linear.options import Options
from arrayfit.linear.routes import follow_route, newton_step


class Anchor(NamedTuple):
    """The solution at which derivatives are taken."""

    frame: Frame
    local: Local
    state: State
    failed: Array | None  # (..., 1, 1) members of a batch that must pass on no derivative
    basis_state: Array | None


def estimate_and_anchor(
    backend: Backend, arrays: Arrays, options: Options
) -> tuple[Estimates, Anchor]:
    matrices, dropped = as_matrices(backend, arrays, options)
    estimates, point = follow_route(backend, matrices, options)
    estimates = estimates._replace(n_dropped=dropped)
    parts, failed = (*point(), estimates.basis_state), None
    if matrices.X.ndim > 2 and backend.possibly(lost := estimates.status >= int(Status.REFUSED)):
        # A NaN there would reach the other members through whatever they share, such as alpha.
        failed = lost[..., None, None]
        parts = _neutral_where(backend, failed, parts)
    return estimates, Anchor(*parts[:3], failed, parts[3])


def _neutral_where(backend: Backend, failed: Array, tree: Tree) -> Tree:
    return backend.select(failed, tree_map(backend.xp.ones_like, tree), tree)


def attach(
    backend: Backend, options: Options, arrays: Arrays, anchored: tuple[Estimates, Anchor]
) -> Estimates:
    """The same estimates, now with derivatives in the arrays."""
    estimates, anchor = anchored
    call = backend.call if options.loss is None else backend.call_in_jax
    intercept, value, coef, *design = call(
        _changes, (arrays._replace(clusters=None), anchor), options
    )
    return estimates._replace(
        intercept=estimates.intercept + intercept,
        value_at_shift=estimates.value_at_shift + value,
        coef=estimates.coef + coef,
        design_coef=estimates.design_coef + design[0] if design else None,
    )


def _changes(backend: Backend, parts: tuple[Arrays, Anchor], options: Options) -> tuple[Array, ...]:
    """Zeros with the derivatives of the intercept, the value at the shift and the coefficients."""
    arrays, (frame, local, state, failed, basis_state) = parts
    dtype, plan = options.precision.dtype(backend), options.plan

    def rows_of(arrays: Arrays, frame: Frame, failed: Array | None, basis_state: Array) -> Rows:
        matrices = as_matrices(backend, arrays, options)[0]
        if failed is not None:
            matrices = _neutral_where(backend, failed, matrices)
        if plan is not None:
            X = matrices.X
            X = backend.finite(X) if backend.kind(X.dtype) == "float" else X
            matrices = matrices._replace(X=Expansion(backend, plan, basis_state, dtype).columns(X))
        return open_rows(backend, matrices, options.precision, options.intercept, frame)

    def step(state: State, data: tuple[Local, tuple[Any, ...]]) -> State:
        return newton_step(options)(Live(rows_of(*data[1]), data[0]), state)

    if options.loss is None:
        line = backend.implicit(step, state, (local, (arrays, frame, failed, basis_state))).line
    else:
        from arrayfit.solvers.descent.derivative import differentiable_line  # loads JAX

        rows_from = partial(rows_of, frame=frame, failed=failed, basis_state=basis_state)
        line = differentiable_line(rows_from, arrays, local, state.line, options.loss)

    level, coef = tree_map(backend.derivative_only, line)
    if frame.scale is not None:
        x_scale, y_scale = frame.scale[..., : coef.shape[-2]], frame.scale[..., coef.shape[-2] :]
        level, coef = level / y_scale, coef * x_scale.mT / y_scale
    targets = 0 if options.one_target else slice(None)
    intercept = level - backend.matmul(frame.x_shift, coef)
    if plan is None or not plan.rewrites:
        return intercept[..., 0, targets], level[..., 0, targets], coef[..., targets]
    numbers = backend.cast(backend.xp.concat([intercept, coef], axis=-2), backend.wide)
    powers = backend.cast(Expansion(backend, plan, basis_state, dtype).reported(numbers), dtype)
    return (
        powers[..., 0, targets],
        level[..., 0, targets],
        powers[..., 1:, targets],
        coef[..., targets],
    )
