"""Joining the derivative rule to a fit's numbers, which it never changes."""

from functools import partial
from typing import NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.core.derivative import Live, Local, State, newton_step, with_dual
from arrayfit.core.frames import open_rows
from arrayfit.core.rows import Arrays, Frame, Rows
from arrayfit.linear.estimation import Estimates, as_matrices, in_users_units, solve
from arrayfit.linear.problem import Options
from arrayfit.solvers.gradient import RowLoss
from arrayfit.solvers.linearisation import linearise


class Anchor(NamedTuple):
    """The solution at which derivatives are taken."""

    frame: Frame
    local: Local
    state: State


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
    return in_users_units(rows, moments, solution, options), Anchor(rows.frame, local, state)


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
    arrays, (frame, local, state) = parts

    def rows_of(arrays: Arrays, frame: Frame) -> Rows:
        matrices = as_matrices(backend, arrays, options)
        return open_rows(backend, matrices, options.precision, options.intercept, frame)

    def step(state: State, data: tuple[Arrays, Frame, Local]) -> State:
        arrays, frame, local = data
        return newton_step(Live(rows_of(arrays, frame), local), state)

    if options.loss is None:
        line = backend.implicit(step, state, (arrays, frame, local)).line
    else:
        from arrayfit.solvers.descent.derivative import differentiable_line  # loads JAX

        loss = RowLoss(options.loss, options.one_target)
        line = differentiable_line(partial(rows_of, frame=frame), arrays, local, state.line, loss)

    level, coef = tree_map(backend.derivative_only, line)
    if frame.scale is not None:
        x_scale, y_scale = frame.scale[..., : coef.shape[-2]], frame.scale[..., coef.shape[-2] :]
        level, coef = level / y_scale, coef * x_scale.mT / y_scale
    targets = 0 if options.one_target else slice(None)
    intercept = level - backend.matmul(frame.x_shift, coef)
    return intercept[..., 0, targets], level[..., 0, targets], coef[..., targets]
