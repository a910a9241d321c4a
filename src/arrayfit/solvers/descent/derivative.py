"""The derivative rule for a user's loss: the same Newton step, with that loss's Hessian."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from arrayfit.backends import Array, Tree, tree_map
from arrayfit.backends.jax import JAX
from arrayfit.backends.jax_batching import lapack, over_batch_axes
from arrayfit.core.arithmetic import nonzero
from arrayfit.core.derivative import Live, Local, Loss, State, newton_step, with_dual
from arrayfit.core.frames import frame_scales
from arrayfit.core.refinement import Line
from arrayfit.core.rows import Rows
from arrayfit.solvers.descent import losses
from arrayfit.solvers.descent.problem import counted_targets
from arrayfit.solvers.gradient import RowLoss


def differentiable_line(
    rows_of: Callable[[Tree], Rows], arrays: Tree, local: Local, line: Line, loss: RowLoss
) -> Line:
    """The line near `line` at which the gradient vanishes. At a kink its derivatives are NaN."""
    frozen = rows_of(tree_map(lax.stop_gradient, arrays))
    line = tree_map(lax.stop_gradient, line)

    def inverse_at(line: Line) -> Array:
        return _per_member(partial(_inverse_hessian, loss), frozen, local, line)

    def live(rows: Rows, inverse: Array) -> Live:
        residuals = partial(_per_member, partial(_residuals, loss), rows)
        return Live(
            rows, local, Loss(residuals, partial(_per_member, _newton, frozen, local, inverse))
        )

    def polish(_: Array, state: State) -> State:
        return newton_step(live(frozen, inverse_at(state.line)), state)

    # The optimiser stopped at its tolerance; Newton's method goes on to rounding.
    state = lax.fori_loop(0, 3, polish, with_dual(live(frozen, None), line))
    smooth = _per_member(partial(_is_smooth_minimum, loss), frozen, local, state.line)
    inverse = jnp.where(smooth[..., None, None, None], inverse_at(state.line), jnp.nan)

    def step(state: State, arrays: Tree) -> State:
        return newton_step(live(rows_of(arrays), inverse), state)

    return JAX.implicit(step, tree_map(JAX.finite, state), arrays).line


def _per_member(function: Callable[..., Array], rows: Rows, *others: Array) -> Array:
    """`function(rows, *others)` for each member of the batch."""
    arrays = rows.X, rows.Y, rows.weights and rows.weights[:2], rows.frame, rows.alpha

    def of_member(arrays: Array, *others: Array) -> Array:
        X, Y, weights, frame, alpha = arrays
        weights = rows.weights and rows.weights._replace(values=weights[0], largest=weights[1])
        return function(rows._replace(X=X, Y=Y, weights=weights, frame=frame, alpha=alpha), *others)

    return over_batch_axes(of_member, rows.X)(arrays, *others)


def _residuals(loss: RowLoss, rows: Rows, fitted: Array) -> Array:
    """Minus the loss's slope, in the units that make it `Y - fitted` for squared error."""
    y_scale = rows.narrow(frame_scales(rows)[1])
    predictions = rows.narrow(rows.frame.y_shift) + fitted / y_scale
    Y = JAX.finite(rows.narrow(rows.Y))
    # The loss may overflow on a row of no weight, which must not turn every sum into NaN.
    usable = jnp.isfinite(losses.slopes(loss, *lax.stop_gradient((predictions, Y))))
    slopes = losses.slopes(loss, jnp.where(usable, predictions, 0.0), Y)
    # A kinked loss's slopes look independent of Y, and its derivative must be NaN, not zero.
    return 0 * Y - y_scale * jnp.where(usable, slopes, 0.0)


def _is_smooth_minimum(loss: RowLoss, rows: Rows, local: Local, line: Line) -> Array:
    """A loss that is only sharp, such as Huber's on large values, may pass for kinked.

    But at a true kink the gradient does not vanish, or the loss has no curvature.
    """
    live, targets = Live(rows, local), counted_targets(rows)
    deviation = jnp.median(jnp.abs(targets - jnp.median(targets, axis=0)), axis=0)
    fitted = line.level + live.X @ line.coef
    offset = rows.narrow(rows.frame.y_shift * frame_scales(rows)[1])
    sizes = jnp.abs(offset) + jnp.abs(line.level) + jnp.abs(live.X) @ jnp.abs(line.coef)
    residuals, rounding = jax.jvp(partial(_residuals, loss, rows), (fitted,), (sizes,))
    total, gradient = live.conditions(line, live.weights * residuals)
    rise, slopes = _basis(rows, local)
    left = jnp.linalg.norm(rise.T @ total + slopes.T @ gradient, axis=0)
    noise, size = (jnp.linalg.norm(live.weights**0.5 * a, axis=0) for a in (rounding, residuals))
    stationary = (noise > 0) & (left <= 16 * rows.precision.eps * (noise + size))
    return jnp.all(stationary) | ~losses.has_kink(loss, targets, nonzero(jnp, deviation))


def _basis(rows: Rows, local: Local) -> tuple[Array, Array]:
    """From whitened variables, the constant first, to the rise at the mean and to the slopes."""
    whitener = local.inverse.whitener
    rise = jnp.eye(1, 1 + whitener.shape[1], dtype=whitener.dtype) / jnp.sqrt(local.weight)
    return rise * rows.intercept, jnp.pad(whitener, ((0, 0), (1, 0)))


def _inverse_hessian(loss: RowLoss, rows: Rows, local: Local, line: Line) -> Array:
    """In whitened variables: a block for each target, or one for all if the loss joins them."""
    live, (rise, slopes) = Live(rows, local), _basis(rows, local)
    design = rise + (live.X - local.mean) @ slopes
    fitted = line.level + live.X @ line.coef
    joined = 1 if loss.separable else rows.k

    def curvature_along(direction: Array) -> Array:
        tangent = jnp.broadcast_to(jnp.tile(direction, rows.k // joined), fitted.shape)
        return -live.weights * jax.jvp(partial(_residuals, loss, rows), (fitted,), (tangent,))[1]

    curvature = jax.vmap(curvature_along, out_axes=-1)(jnp.eye(joined, dtype=fitted.dtype))
    curvature = curvature.reshape(rows.n, -1, joined, joined).swapaxes(0, 1)
    alpha = jnp.broadcast_to(0.0 if rows.alpha is None else rows.alpha, (1, rows.k))
    penalised = rows.narrow(frame_scales(rows)[0]).T * slopes if rows.alpha is not None else slopes

    def invert_block(block: tuple[Array, Array]) -> Array:
        curvature, alpha = block
        hessian = jnp.einsum("ni,nab,nj->iajb", design, curvature, design)
        hessian += jnp.einsum("ij,ab->iajb", penalised.T @ penalised, jnp.diag(alpha))
        size = design.shape[1] * joined
        return lapack(
            partial(jnp.linalg.pinv, rtol=rows.precision.eps**0.75), hessian.reshape(size, size)
        )

    return lax.map(invert_block, (curvature, rows.narrow(alpha).reshape(-1, joined)))


def _newton(rows: Rows, local: Local, inverse: Array, total: Array, gradient: Array) -> Line:
    rise, slopes = _basis(rows, local)
    whitened, blocks = rise.T @ total + slopes.T @ gradient, len(inverse)
    by_block = whitened.reshape(len(whitened), blocks, -1).swapaxes(0, 1)
    step = (inverse @ by_block.reshape(blocks, -1, 1)).reshape(by_block.shape)
    step = step.swapaxes(0, 1).reshape(whitened.shape)
    return Line(rise @ step, slopes @ step)
