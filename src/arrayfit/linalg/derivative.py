"""The derivative of a fit: one rule for every solver.

It differentiates the conditions that define the solution, not the algorithm that found it. With
weights w, residuals r = y - level - X x and A the centred X, they are

    Σ w r = 0,    Aᵀ(w r) = α x,    and, if A has a null space,    x = Aᵀλ for some λ.

`newton_step` is Newton's method for them, with the Jacobian frozen at the solution. There the
step's derivative in its own state is zero, so its derivative in the data is the solution's, and
`Backend.implicit` extends that to every order. No decomposition is differentiated, so repeated
singular values do no harm, and nothing is larger than X.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line


class RowSpace(NamedTuple):
    """What it takes to stay shortest: `x = freedom² ⊙ Aᵀλ`, in the frame."""

    deficient: Array  # (..., 1, 1) whether there is a null space
    cowhitener: Array  # (..., p, m) D: `W Dᵀ` projects along the null space
    units: Array  # (..., p, 1)
    dual_per_residual: Array  # (..., 1, k) with a ridge λ = w r / α: that factor, or else zero


class Local(NamedTuple):
    """The frozen part of the Newton step, in the frame and in the working precision."""

    weight: Array  # (..., 1, 1)
    mean: Array  # (..., 1, p)
    inverse: Any  # an Inverse, or what another solver's own Newton step takes
    row_space: RowSpace | None


class State(NamedTuple):
    line: Line
    dual: Array | None  # (..., n, k) λ


class Loss(NamedTuple):
    """The two things that change when the loss is not the squared error."""

    residuals: Callable[[Array], Array]  # from fitted values to minus the loss's slope
    newton: Callable[[Array, Array], Line]  # from Σ w r and the centred gradient to the step


class Live:
    """The rows whole, with derivatives flowing through them. Weights enter without a root."""

    def __init__(self, problem: Problem, local: Local, loss: Loss | None = None) -> None:
        backend = problem.backend
        self.problem, self.local, self.loss = problem, local, loss
        _, self.X, self.Y = problem.block(problem.X, problem.Y, None)
        self.weights: Array = 1.0
        if problem.weights is not None:
            values, largest, may_be_zero = problem.weights
            self.weights = problem.narrow(backend.cast(values, largest.dtype) / largest)
            if may_be_zero:  # finite values stay, for the derivative in a zero weight
                self.X, self.Y = backend.finite(self.X), backend.finite(self.Y)

    def residuals(self, line: Line) -> Array:
        fitted = line.level + self.problem.backend.linalg.matmul(self.X, line.coef)
        return self.weights * (self.loss.residuals(fitted) if self.loss else self.Y - fitted)

    def against(self, values: Array) -> tuple[Array, Array]:
        """The sum of the values, and `Aᵀ values`."""
        problem = self.problem
        total = problem.backend.xp.sum(values, axis=-2, keepdims=True) * float(problem.intercept)
        products = problem.narrow(problem.backend.linalg.cross(values, self.X)).mT
        return total, products - self.local.mean.mT * total

    def conditions(self, line: Line, residuals: Array) -> tuple[Array, Array]:
        """`Σ w r` and `Aᵀ(w r) - α x`, which vanish at the solution."""
        total, gradient = self.against(residuals)
        if self.problem.penalty is not None:
            gradient = gradient - self.problem.penalty.gradient(
                self.problem.backend, self.problem.scales[0], line.coef
            )
        return total, gradient


def newton_step(live: Live, state: State) -> State:
    problem, local, (line, dual) = live.problem, live.local, state
    backend, xp = problem.backend, problem.backend.xp
    residuals = live.residuals(line)
    total, gradient = live.conditions(line, residuals)
    if live.loss is None:
        rise, step = total / local.weight, local.inverse.apply(backend, gradient)
    else:
        rise, step = live.loss.newton(total, gradient)

    if (space := local.row_space) is not None:
        if problem.weights is not None:
            # The factor blurs or loses a row that weighs less than the ridge: take λ = w r / α.
            ridge = space.dual_per_residual
            light = (live.weights == 0) | ((ridge > 0) & (live.weights * ridge < 1))
            dual = xp.where(light, _ridge_dual(live, residuals, dual), dual)
        gap = xp.where(space.deficient, space.units**2 * live.against(dual)[1] - line.coef, 0.0)
        along = backend.linalg.matmul(
            local.inverse.whitener, backend.linalg.matmul(space.cowhitener.mT, gap)
        )
        step = step + (gap - along)

    line = Line(line.level + rise - backend.linalg.matmul(local.mean, step), line.coef + step)
    return State(line, None if space is None else _dual_step(live, line, dual))


def with_dual(live: Live, line: Line) -> State:
    """The whole state at a solution."""
    backend, space = live.problem.backend, live.local.row_space
    if space is None:
        return State(line, None)
    zeros = backend.full(live.problem.Y.shape, 0, line.coef.dtype)
    return State(
        line, backend.flow.when(space.deficient, lambda: _dual_step(live, line, zeros), zeros)
    )


def _dual_step(live: Live, line: Line, dual: Array) -> Array:
    """The λ for a line, from a λ that is close or zero."""
    problem, local, space = live.problem, live.local, live.local.row_space
    backend, xp = problem.backend, problem.backend.xp
    assert space is not None
    if problem.penalty is not None and problem.is_wide:
        from_ridge = _ridge_dual(live, live.residuals(line), dual)
        if problem.intercept:
            drift = xp.sum(from_ridge, axis=-2, keepdims=True) / local.weight
            from_ridge = from_ridge - live.weights * drift
        # With a weaker ridge, the rounding of the residuals would outweigh what they add.
        strong = (space.dual_per_residual > 0) & (
            space.dual_per_residual < problem.precision.eps**-1.5
        )
        dual = xp.where(strong, from_ridge, dual)
    gap = xp.where(space.deficient, line.coef / space.units**2 - live.against(dual)[1], 0.0)
    slopes = local.inverse.apply(backend, gap)
    return dual + live.weights * _centred_product(backend, live, slopes)


def _ridge_dual(live: Live, residuals: Array, dual: Array) -> Array:
    """Newton's step for `α λ = w r`, where the penalty counts; otherwise zero."""
    problem, space = live.problem, live.local.row_space
    assert space is not None
    if problem.penalty is None:
        return problem.backend.xp.zeros_like(dual)
    frozen = nonzero(problem.backend.xp, problem.backend.autodiff.detach(problem.penalty.alpha))
    return (
        residuals * space.dual_per_residual
        - problem.narrow(problem.penalty.alpha / frozen - 1) * dual
    )


def _centred_product(backend: Backend, live: Live, slopes: Array) -> Array:
    """`A slopes`. It multiplies a vanishing gap, so its own derivative is not needed."""
    return backend.linalg.matmul(backend.autodiff.detach(live.X), slopes) - backend.linalg.matmul(
        live.local.mean, slopes
    )
