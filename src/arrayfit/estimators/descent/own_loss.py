"""The estimator for a loss that the user has written in JAX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from arrayfit.backends import Array, tree_map
from arrayfit.backends.jax import JAX
from arrayfit.backends.jax.batching import lapack, over_batch_axes
from arrayfit.estimators.base import Solved
from arrayfit.estimators.descent import losses
from arrayfit.estimators.descent.settings import RowLoss
from arrayfit.estimators.descent.setup import counted_targets
from arrayfit.estimators.descent.solver import Descent
from arrayfit.estimators.least_squares import linearise_squares
from arrayfit.estimators.linearisation import Linearisation, LiveRows, State
from arrayfit.estimators.needs import Need, Option
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line, Status


@dataclass(frozen=True)
class OwnLoss(Descent):
    """Its Jacobian is a pair: the inverse for squared error, and in the variables that this
    whitens, the inverse of the loss's Hessian."""

    loss: RowLoss

    needs_jax = True

    @property
    def option(self) -> Option:
        _, needs, rules_out, _ = super().option
        return Option("loss=", needs, (*rules_out, Need.LEAST_SQUARES, Need.WEIGHTED_SQUARES))

    def linearise(self, solved: Solved) -> tuple[Linearisation, State]:
        line = tree_map(solved.problem.narrow, solved.solution.line)
        return linearise_squares(solved)[0], State(line)

    def settled(
        self, problem: Problem, frozen: Linearisation, state: State
    ) -> tuple[Linearisation, State]:
        """The optimiser stopped at its tolerance, and Newton's method goes on to rounding.

        At a kink the Jacobian is NaN, and so are the derivatives.
        """

        def inverse_hessian(line: Line) -> Array:
            return _per_member(partial(_inverse_hessian, self.loss), problem, frozen, line)

        def polish(_: Array, state: State) -> State:
            here = frozen._replace(jacobian=(frozen.jacobian, inverse_hessian(state.line)))
            return self.equations(problem, here).newton(state)

        state = lax.fori_loop(0, 3, polish, self.with_dual(problem, frozen, state.line))
        smooth = _per_member(self._is_smooth_minimum, problem, frozen, state.line)
        inverse = jnp.where(smooth[..., None, None, None], inverse_hessian(state.line), jnp.nan)
        return frozen._replace(jacobian=(frozen.jacobian, inverse)), tree_map(JAX.finite, state)

    def scores(self, rows: LiveRows, line: Line) -> Array:
        slopes = _per_member(partial(_residuals, self.loss), rows.problem, rows.fitted(line))
        return rows.weights * slopes

    def solve_jacobian(self, rows: LiveRows, total: Array, gradient: Array) -> Line:
        squares, inverse = rows.frozen.jacobian
        frozen = rows.frozen._replace(jacobian=squares)
        return _per_member(_newton, rows.problem, frozen, inverse, total, gradient)

    def explain(self, status: Status, steps: int, dtype: str) -> str:
        if status == Status.DIVERGED:
            return super().explain(status, steps, dtype)
        return (
            f"the gradient solver stopped after {steps} steps, and found no minimum of the loss. "
            "There may be none: classes may be separable, a level may have a single outcome, or "
            "the loss may be flat or unbounded. If so, merge such levels or add "
            "penalty=af.Ridge(alpha). If not, raise max_steps or tol, or keep the default "
            "optimizer."
        )

    def _is_smooth_minimum(self, problem: Problem, frozen: Linearisation, line: Line) -> Array:
        """A loss that is only sharp, such as Huber's on large values, may pass for kinked.

        But at a true kink the gradient does not vanish, or the loss has no curvature.
        """
        rows, targets = LiveRows(problem, frozen), counted_targets(problem)
        deviation = jnp.median(jnp.abs(targets - jnp.median(targets, axis=0)), axis=0)
        fitted = line.level + rows.X @ line.coef
        offset = problem.narrow(problem.frame.y_shift * problem.scales[1])
        sizes = jnp.abs(offset) + jnp.abs(line.level) + jnp.abs(rows.X) @ jnp.abs(line.coef)
        residuals, rounding = jax.jvp(partial(_residuals, self.loss, problem), (fitted,), (sizes,))
        total, gradient, _ = self.condition(rows, State(line))
        rise, slopes = _basis(problem, frozen)
        left = jnp.linalg.norm(rise.T @ total + slopes.T @ gradient, axis=0)
        noise, size = (
            jnp.linalg.norm(rows.weights**0.5 * a, axis=0) for a in (rounding, residuals)
        )
        stationary = (noise > 0) & (left <= 16 * problem.precision.eps * (noise + size))
        return jnp.all(stationary) | ~losses.has_kink(self.loss, targets, nonzero(jnp, deviation))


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


def _basis(problem: Problem, frozen: Linearisation) -> tuple[Array, Array]:
    """From whitened variables, the constant first, to the rise at the mean and to the slopes."""
    whitener = frozen.jacobian.whitener
    rise = jnp.eye(1, 1 + whitener.shape[1], dtype=whitener.dtype) / jnp.sqrt(frozen.weight)
    return rise * problem.intercept, jnp.pad(whitener, ((0, 0), (1, 0)))


def _inverse_hessian(loss: RowLoss, problem: Problem, frozen: Linearisation, line: Line) -> Array:
    """In whitened variables: a block for each target, or one for all if the loss joins them."""
    rows, (rise, slopes) = LiveRows(problem, frozen), _basis(problem, frozen)
    design = rise + (rows.X - frozen.mean) @ slopes
    fitted = line.level + rows.X @ line.coef
    joined = 1 if loss.separable else problem.k

    def curvature_along(direction: Array) -> Array:
        tangent = jnp.broadcast_to(jnp.tile(direction, problem.k // joined), fitted.shape)
        return -rows.weights * jax.jvp(partial(_residuals, loss, problem), (fitted,), (tangent,))[1]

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


def _newton(
    problem: Problem, frozen: Linearisation, inverse: Array, total: Array, gradient: Array
) -> Line:
    rise, slopes = _basis(problem, frozen)
    whitened, blocks = rise.T @ total + slopes.T @ gradient, len(inverse)
    by_block = whitened.reshape(len(whitened), blocks, -1).swapaxes(0, 1)
    step = (inverse @ by_block.reshape(blocks, -1, 1)).reshape(by_block.shape)
    step = step.swapaxes(0, 1).reshape(whitened.shape)
    return Line(rise @ step, slopes @ step)
