"""The lasso, the elastic net, standardised penalties and `positive`, from a summary alone.

All minimise `½ mean(r²) + l1 Σ |s b| + ½ l2 Σ (s b)²`, where s is 1 or each column's deviation.
"""

import math
from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import DOUBLE, Precision, highest_precision
from arrayfit.estimators import active_set
from arrayfit.linalg.arithmetic import nonzero, safe_column_norms
from arrayfit.linalg.derivative import Live, State
from arrayfit.linalg.solution import Line
from arrayfit.linalg.summary import Summary, as_problem

_MOST_FACE_ENTRIES = 2**21


class Shrinkage(NamedTuple):
    """What a penalty is, beside its alpha."""

    l1_ratio: float | None  # None for a ridge, whose alpha is against the sum of squares
    standardize: bool = False
    positive: bool = False

    @property
    def has_zeros(self) -> bool:
        return self.positive or self.l1_ratio is not None

    def strengths(self, alpha: Array, root_weight: Array) -> tuple[Array, Array | None]:
        if self.l1_ratio is None:
            return 0 * alpha, alpha / root_weight / root_weight
        return alpha * self.l1_ratio, None if self.l1_ratio == 1 else alpha * (1 - self.l1_ratio)

    def summary_precision(self, stored: Precision) -> Precision:
        """Nine digits spare correlated columns two more passes, and are past any use of a lasso."""
        return stored._replace(floor=1e-9) if self.has_zeros and stored == DOUBLE else stored


class Scaled(NamedTuple):
    """A summary's rows, with columns and targets of unit norm."""

    columns: Array  # (..., p, m)
    targets: Array  # (..., k, m)
    x_norm: Array  # (..., 1, p)
    y_norm: Array  # (..., k, 1)
    cost: Array  # (..., 1, p) s, for a unit column
    root_weight: Array

    def problem(
        self, backend: Backend, shrinkage: Shrinkage, alpha: Array | None
    ) -> active_set.LassoProblem:
        """`alpha` is (..., 1, 1 or k)."""
        xp, zeros = backend.xp, backend.xp.zeros_like(self.y_norm * self.cost)
        if alpha is None:
            return active_set.LassoProblem(self.columns, self.targets, zeros, None)
        l1, l2 = shrinkage.strengths(backend.cast(alpha, backend.highest).mT, self.root_weight)
        most = highest_precision(backend).huge ** 0.25
        l1 = xp.clip(l1 / self.y_norm * self.cost, max=most)
        l2 = None if l2 is None else xp.clip(xp.sqrt(l2) * self.cost, max=most) ** 2 + zeros
        return active_set.LassoProblem(self.columns, self.targets, l1, l2)

    def coef(self, x: Array) -> Array:
        return (x * (self.y_norm / self.x_norm)).mT


def deviations(backend: Backend, summary: Summary, stored: Precision) -> Array:
    """Each column's standard deviation, as a row; zero if it is constant to rounding."""
    spread = safe_column_norms(backend.xp, summary.factor.R)
    return backend.xp.where(spread <= stored.eps * summary.offset, 0.0, spread)


def scale(
    backend: Backend, summary: Summary, stored: Precision, intercept: bool, standardize: bool
) -> Scaled:
    xp, problem = backend.xp, as_problem(backend, summary, stored, intercept, None)
    spread = deviations(backend, summary, stored)
    norm = spread if intercept else safe_column_norms(xp, problem.X)
    x_norm, y_norm = nonzero(xp, norm), nonzero(xp, safe_column_norms(xp, problem.Y))
    columns = (problem.X * (backend.cast(norm != 0, norm.dtype) / x_norm)).mT
    columns = xp.reshape(xp.reshape(columns, (-1,)), columns.shape)  # each column in one piece
    cost = (nonzero(xp, spread) if standardize else 1) / x_norm
    return Scaled(
        columns, (problem.Y / y_norm).mT, x_norm, y_norm.mT, cost, summary.centre.root_weight
    )


def minimise(
    backend: Backend, problem: active_set.LassoProblem, positive: bool, start: Array | None = None
) -> tuple[Array, Array, Array]:
    """x, (..., k, p); and for each member the most steps, and whether all its targets converged."""
    xp, p = backend.xp, problem.columns.shape[-2]

    def of_targets(targets: Array, l1: Array, l2: Array | None, start: Array) -> Array:
        own = active_set.LassoProblem(problem.columns, targets, l1, l2)
        outcome = active_set.minimise(backend, own, start, positive)
        return xp.concat([outcome.x, outcome.steps, backend.cast(outcome.done, l1.dtype)], axis=-1)

    start = xp.zeros_like(problem.l1) if start is None else start
    size = max(1, _MOST_FACE_ENTRIES // math.prod(problem.columns.shape))
    table = backend.blocks.map_rows(of_targets, (*problem[1:], start), size)
    steps = xp.max(table[..., p : p + 1], axis=-2, keepdims=True)
    return table[..., :p], steps, xp.all(table[..., p + 1 :] > 0, axis=-2, keepdims=True)


class FaceInverse(NamedTuple):
    """The inverse Hessian on each target's active set, `diag(own) + D diag(gain) Dᵀ`."""

    own: Array  # (..., k, p)
    directions: Array  # (..., k, p, r)
    gain: Array  # (..., k, r)
    signs: Array  # (..., p, k)
    x_norm: Array  # (..., p, 1)
    varies: Array  # (..., 1, p)


def freeze(
    backend: Backend,
    scaled: Scaled,
    problem: active_set.LassoProblem,
    coef: Array,
    varies: Array,
    shrinkage: Shrinkage,
) -> FaceInverse:
    """What the derivative rule needs."""
    xp, eps = backend.xp, highest_precision(backend).eps
    active = coef.mT != 0 if shrinkage.has_zeros else xp.ones_like(coef.mT, dtype=xp.bool)
    face = active_set.face_of(backend, problem, active)
    if face.is_wide:
        own = 1 / xp.clip(face.l2, min=eps)
        directions, values, _ = backend.linalg.svd(face.columns * xp.sqrt(own)[..., None])
        directions, gain = directions * xp.sqrt(own)[..., None], 1 / (1 + values**2) - 1
    else:
        own, (directions, values) = (
            xp.zeros_like(face.l2),
            active_set.face_directions(backend, face),
        )
        gain = xp.where(values > 64 * eps, values**-2, 0.0)
    directions = backend.blocks.take_own_rows(directions, face.places(backend)[..., None])[
        ..., 0, :
    ]
    directions = xp.where(active[..., None], directions, 0.0)
    own = face.scatter(backend, own)
    return FaceInverse(own, directions, gain, xp.sign(coef), scaled.x_norm.mT, varies)


def newton_step(live: Live, state: State, shrinkage: Shrinkage) -> State:
    """As `linalg.derivative.newton_step`, on the active set. The rows' frame has no scale."""
    problem, local, line = live.problem, live.local, state.line
    backend, xp = problem.backend, problem.backend.xp
    inverse: FaceInverse = local.inverse
    total, gradient = live.against(live.residuals(line))
    if problem.penalty is not None:
        gradient = gradient - _penalty_gradient(live, line.coef, inverse, shrinkage)
    unit = (gradient / inverse.x_norm / local.weight).mT
    along = (
        backend.linalg.matmul(unit[..., None, :], inverse.directions) * inverse.gain[..., None, :]
    )
    step = inverse.own * unit + xp.sum(inverse.directions * along, axis=-1)
    step = step.mT / inverse.x_norm
    level = line.level + total / local.weight - backend.linalg.matmul(local.mean, step)
    return State(Line(level, line.coef + step), None)


def _penalty_gradient(live: Live, coef: Array, inverse: FaceInverse, shrinkage: Shrinkage) -> Array:
    """Against the sum of squares, in which the weights and the deviations are live too."""
    problem, xp = live.problem, live.problem.backend.xp
    weights = live.weights + xp.zeros_like(live.X[..., :1])
    assert problem.penalty is not None
    weight, alpha = xp.sum(weights, axis=-2, keepdims=True), problem.narrow(problem.penalty.alpha)
    spread: Array = 1.0
    if shrinkage.standardize:
        centred = live.X - xp.sum(weights * live.X, axis=-2, keepdims=True) / weight
        variance = xp.sum(weights * centred * centred, axis=-2, keepdims=True) / weight
        spread = xp.sqrt(xp.where(inverse.varies, variance, 1.0)).mT
    if shrinkage.l1_ratio is None:
        return alpha * spread * spread * coef
    if problem.weights is not None:  # `rows.alpha` is over the largest weight, as the weights are
        alpha = alpha * problem.narrow(problem.weights.largest)
    ratio = shrinkage.l1_ratio
    return weight * alpha * spread * (ratio * inverse.signs + (1 - ratio) * spread * coef)
