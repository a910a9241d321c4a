"""The derivative rule for a user's loss: the same Newton step, with that loss's Hessian."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from arrayfit.backends import Array, Tree, tree_map
from arrayfit.backends.jax import JAX
from arrayfit.backends.jax.batching import lapack, over_batch_axes
from arrayfit.estimators.descent import losses
from arrayfit.estimators.descent.settings import RowLoss
from arrayfit.estimators.descent.setup import counted_targets
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.derivative import Live, Local, Loss, State, newton_step, with_dual
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line


def differentiable_line(
    rows_of: Callable[[Tree], Problem], arrays: Tree, local: Local, line: Line, loss: RowLoss
) -> Line:
    """The line near `line` at which the gradient vanishes. At a kink its derivatives are NaN."""
    frozen = rows_of(tree_map(lax.stop_gradient, arrays))
    line = tree_map(lax.stop_gradient, line)

    def inverse_at(line: Line) -> Array:
        return _per_member(partial(_inverse_hessian, loss), frozen, local, line)

    def live(problem: Problem, inverse: Array) -> Live:
        residuals = partial(_per_member, partial(_residuals, loss), problem)
        return Live(
            problem, local, Loss(residuals, partial(_per_member, _newton, frozen, local, inverse))
        )

    def polish(_: Array, state: State) -> State:
        return newton_step(live(frozen, inverse_at(state.line)), state)

    # The optimiser stopped at its tolerance; Newton's method goes on to rounding.
    state = lax.fori_loop(0, 3, polish, with_dual(live(frozen, None), line))
    smooth = _per_member(partial(_is_smooth_minimum, loss), frozen, local, state.line)
    inverse = jnp.where(smooth[..., None, None, None], inverse_at(state.line), jnp.nan)

    def step(state: State, arrays: Tree) -> State:
        return newton_step(live(rows_of(arrays), inverse), state)

    return JAX.autodiff.implicit(step, tree_map(JAX.finite, state), arrays).line


def _per_member(function: Callable[..., Array], problem: Problem, *others: Array) -> Array:
    """`function(rows, *others)` for each member of the batch."""
    arrays = (
        problem.X,
        problem.Y,
        problem.weights and problem.weights[:2],
        problem.frame,
        problem.penalty,
    )

    def of_member(arrays: Array, *others: Array) -> Array:
        X, Y, weights, frame, penalty = arrays
        weights = problem.weights and problem.weights._replace(
            values=weights[0], largest=weights[1]
        )
        return function(
            replace(problem, X=X, Y=Y, weights=weights, frame=frame, penalty=penalty), *others
        )

    return over_batch_axes(of_member, problem.X)(arrays, *others)


def _residuals(loss: RowLoss, problem: Problem, fitted: Array) -> Array:
    """Minus the loss's slope, in the units that make it `Y - fitted` for squared error."""
    y_scale = problem.narrow(problem.scales[1])
    predictions = problem.narrow(problem.frame.y_shift) + fitted / y_scale
    Y = JAX.finite(problem.narrow(problem.Y))
    # The loss may overflow on a row of no weight, which must not turn every sum into NaN.
    usable = jnp.isfinite(losses.slopes(loss, *lax.stop_gradient((predictions, Y))))
    slopes = losses.slopes(loss, jnp.where(usable, predictions, 0.0), Y)
    # A kinked loss's slopes look independent of Y, and its derivative must be NaN, not zero.
    return 0 * Y - y_scale * jnp.where(usable, slopes, 0.0)


def _is_smooth_minimum(loss: RowLoss, problem: Problem, local: Local, line: Line) -> Array:
    """A loss that is only sharp, such as Huber's on large values, may pass for kinked.

    But at a true kink the gradient does not vanish, or the loss has no curvature.
    """
    live, targets = Live(problem, local), counted_targets(problem)
    deviation = jnp.median(jnp.abs(targets - jnp.median(targets, axis=0)), axis=0)
    fitted = line.level + live.X @ line.coef
    offset = problem.narrow(problem.frame.y_shift * problem.scales[1])
    sizes = jnp.abs(offset) + jnp.abs(line.level) + jnp.abs(live.X) @ jnp.abs(line.coef)
    residuals, rounding = jax.jvp(partial(_residuals, loss, problem), (fitted,), (sizes,))
    total, gradient = live.conditions(line, live.weights * residuals)
    rise, slopes = _basis(problem, local)
    left = jnp.linalg.norm(rise.T @ total + slopes.T @ gradient, axis=0)
    noise, size = (jnp.linalg.norm(live.weights**0.5 * a, axis=0) for a in (rounding, residuals))
    stationary = (noise > 0) & (left <= 16 * problem.precision.eps * (noise + size))
    return jnp.all(stationary) | ~losses.has_kink(loss, targets, nonzero(jnp, deviation))


def _basis(problem: Problem, local: Local) -> tuple[Array, Array]:
    """From whitened variables, the constant first, to the rise at the mean and to the slopes."""
    whitener = local.inverse.whitener
    rise = jnp.eye(1, 1 + whitener.shape[1], dtype=whitener.dtype) / jnp.sqrt(local.weight)
    return rise * problem.intercept, jnp.pad(whitener, ((0, 0), (1, 0)))


def _inverse_hessian(loss: RowLoss, problem: Problem, local: Local, line: Line) -> Array:
    """In whitened variables: a block for each target, or one for all if the loss joins them."""
    live, (rise, slopes) = Live(problem, local), _basis(problem, local)
    design = rise + (live.X - local.mean) @ slopes
    fitted = line.level + live.X @ line.coef
    joined = 1 if loss.separable else problem.k

    def curvature_along(direction: Array) -> Array:
        tangent = jnp.broadcast_to(jnp.tile(direction, problem.k // joined), fitted.shape)
        return -live.weights * jax.jvp(partial(_residuals, loss, problem), (fitted,), (tangent,))[1]

    curvature = jax.vmap(curvature_along, out_axes=-1)(jnp.eye(joined, dtype=fitted.dtype))
    curvature = curvature.reshape(problem.n, -1, joined, joined).swapaxes(0, 1)
    alpha = jnp.broadcast_to(
        0.0 if problem.penalty is None else problem.penalty.alpha, (1, problem.k)
    )
    penalised = (
        problem.narrow(problem.scales[0]).T * slopes if problem.penalty is not None else slopes
    )

    def invert_block(block: tuple[Array, Array]) -> Array:
        curvature, alpha = block
        hessian = jnp.einsum("ni,nab,nj->iajb", design, curvature, design)
        hessian += jnp.einsum("ij,ab->iajb", penalised.T @ penalised, jnp.diag(alpha))
        size = design.shape[1] * joined
        return lapack(
            partial(jnp.linalg.pinv, rtol=problem.precision.eps**0.75), hessian.reshape(size, size)
        )

    return lax.map(invert_block, (curvature, problem.narrow(alpha).reshape(-1, joined)))


def _newton(problem: Problem, local: Local, inverse: Array, total: Array, gradient: Array) -> Line:
    rise, slopes = _basis(problem, local)
    whitened, blocks = rise.T @ total + slopes.T @ gradient, len(inverse)
    by_block = whitened.reshape(len(whitened), blocks, -1).swapaxes(0, 1)
    step = (inverse @ by_block.reshape(blocks, -1, 1)).reshape(by_block.shape)
    step = step.swapaxes(0, 1).reshape(whitened.shape)
    return Line(rise @ step, slopes @ step)
