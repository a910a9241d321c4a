"""Joining the derivative rule to a fit's numbers, which it never changes."""

from functools import partial
from typing import NamedTuple

from arrayfit.backends import Array, Backend, Tree, tree_map
from arrayfit.core.derivative import Live, Local, State, newton_step, with_dual
from arrayfit.core.frames import open_rows
from arrayfit.core.rows import Arrays, Frame, Rows
from arrayfit.core.solution import Status
from arrayfit.linear.estimation import Estimates, as_matrices, in_users_units, solve
from arrayfit.linear.problem import Options
from arrayfit.solvers.linearisation import linearise


class Anchor(NamedTuple):
    """The solution at which derivatives are taken."""

    frame: Frame
    local: Local
    state: State
    failed: Array | None  # (..., 1, 1) members of a batch that must pass on no derivative


def estimate_and_anchor(
    backend: Backend, arrays: Arrays, options: Options
) -> tuple[Estimates, Anchor]:
    rows, moments, solution = solve(backend, as_matrices(backend, arrays, options), options)
    # The gradient solver only approaches the solution whose derivative is wanted.
    local, line = linearise(rows, moments, solution.line if options.closed_form else None)
    if options.loss is None:
        state = with_dual(Live(rows, local), line)
    else:
        state = State(tree_map(rows.narrow, solution.line), None)
    estimates = in_users_units(rows, moments, solution, options)
    parts, failed = (rows.frame, local, state), None
    if rows.X.ndim > 2 and backend.possibly(lost := estimates.status >= int(Status.REFUSED)):
        # A NaN there would reach the other members through whatever they share, such as alpha.
        failed = lost[..., None, None]
        parts = _neutral_where(backend, failed, parts)
    return estimates, Anchor(*parts, failed)


def _neutral_where(backend: Backend, failed: Array, tree: Tree) -> Tree:
    return backend.select(failed, tree_map(backend.xp.ones_like, tree), tree)


def attach(
    backend: Backend, options: Options, arrays: Arrays, anchored: tuple[Estimates, Anchor]
) -> Estimates:
    """The same estimates, now with derivatives in the arrays."""
    estimates, anchor = anchored
    call = backend.call if options.loss is None else backend.call_in_jax
    intercept, value, coef = call(_changes, (arrays, anchor), options)
    return estimates._replace(
        intercept=estimates.intercept + intercept,
        value_at_shift=estimates.value_at_shift + value,
        coef=estimates.coef + coef,
    )


def _changes(backend: Backend, parts: tuple[Arrays, Anchor], options: Options) -> tuple[Array, ...]:
    """Zeros with the derivatives of the intercept, the value at the shift and the coefficients."""
    arrays, (frame, local, state, failed) = parts

    def rows_of(arrays: Arrays, frame: Frame, failed: Array | None) -> Rows:
        matrices = as_matrices(backend, arrays, options)
        if failed is not None:
            matrices = _neutral_where(backend, failed, matrices)
        return open_rows(backend, matrices, options.precision, options.intercept, frame)

    def step(state: State, data: tuple[Arrays, Frame, Local, Array | None]) -> State:
        arrays, frame, local, failed = data
        return newton_step(Live(rows_of(arrays, frame, failed), local), state)

    if options.loss is None:
        line = backend.implicit(step, state, (arrays, frame, local, failed)).line
    else:
        from arrayfit.solvers.descent.derivative import differentiable_line  # loads JAX

        rows_from = partial(rows_of, frame=frame, failed=failed)
        line = differentiable_line(rows_from, arrays, local, state.line, options.loss)

    level, coef = tree_map(backend.derivative_only, line)
    if frame.scale is not None:
        x_scale, y_scale = frame.scale[..., : coef.shape[-2]], frame.scale[..., coef.shape[-2] :]
        level, coef = level / y_scale, coef * x_scale.mT / y_scale
    targets = 0 if options.one_target else slice(None)
    intercept = level - backend.matmul(frame.x_shift, coef)
    return intercept[..., 0, targets], level[..., 0, targets], coef[..., targets]
