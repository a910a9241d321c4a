"""The lasso, the elastic net, standardised penalties and `positive`, from a summary alone.

All minimise `½ mean(r²) + l1 Σ |s b| + ½ l2 Σ (s b)²`, where s is 1 or each column's deviation.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import DOUBLE, Precision, highest_precision
from arrayfit.estimators import active_set
from arrayfit.estimators.base import Setup, Slopes, SummaryEstimator
from arrayfit.estimators.least_squares import slopes_of
from arrayfit.estimators.linearisation import LiveRows
from arrayfit.estimators.needs import Need, Option
from arrayfit.linalg.arithmetic import everywhere, nonzero, row_norms, safe_column_norms
from arrayfit.linalg.problem import Arrays
from arrayfit.linalg.solution import Line, Solution, Solver, Status
from arrayfit.linalg.summary import Summary, as_problem

_MOST_FACE_ENTRIES = 2**21


class Scaled(NamedTuple):
    """A summary's rows, with columns and targets of unit norm."""

    columns: Array  # (..., p, m)
    targets: Array  # (..., k, m)
    x_norm: Array  # (..., 1, p)
    y_norm: Array  # (..., k, 1)
    cost: Array  # (..., 1, p) s, for a unit column
    root_weight: Array

    def problem(
        self, backend: Backend, shrinkage: "Shrinkage", alpha: Array | None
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


def _face_inverse(
    backend: Backend,
    scaled: Scaled,
    problem: active_set.LassoProblem,
    coef: Array,
    varies: Array,
    shrinkage: "Shrinkage",
) -> FaceInverse:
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


@dataclass(frozen=True)
class Shrinkage(SummaryEstimator):
    """What a penalty is, beside its alpha."""

    l1_ratio: float | None  # None for a ridge, whose alpha is against the sum of squares
    standardize: bool = False
    positive: bool = False

    @property
    def has_zeros(self) -> bool:
        return self.positive or self.l1_ratio is not None

    @property
    def option(self) -> Option:
        kind = {None: "Ridge", 1.0: "Lasso"}.get(self.l1_ratio, "ElasticNet")
        words = "positive=True" if self.positive else f"penalty={kind}"
        if self.has_zeros:
            return Option(words, (Need.OWN_SOLVER, Need.WIDE_IN_MEMORY))
        return Option(f"{words} with standardize=True", (Need.CLOSED_FORM, Need.WIDE_IN_MEMORY))

    def strengths(self, alpha: Array, root_weight: Array) -> tuple[Array, Array | None]:
        """l1 and l2."""
        if self.l1_ratio is None:
            return 0 * alpha, alpha / root_weight / root_weight
        return alpha * self.l1_ratio, None if self.l1_ratio == 1 else alpha * (1 - self.l1_ratio)

    def summary_precision(self, stored: Precision) -> Precision:
        """Nine digits spare correlated columns two more passes, and are past any use of a lasso."""
        return stored._replace(floor=1e-9) if self.has_zeros and stored == DOUBLE else stored

    def solve_summary(
        self, backend: Backend, summary: Summary, alpha: Array | None, setup: Setup
    ) -> Slopes:
        xp, stored = backend.xp, setup.precision
        if not self.has_zeros:
            return _standardised_ridge(backend, summary, alpha, setup)
        scaled = scale(backend, summary, stored, setup.intercept, self.standardize)
        x, steps, converged = minimise(backend, scaled.problem(backend, self, alpha), self.positive)
        errors = scaled.targets - backend.linalg.matmul(x, scaled.columns)
        residual = row_norms(xp, errors) * scaled.y_norm
        valid = everywhere(xp, xp.isfinite(residual + scaled.root_weight))
        valid = valid & everywhere(xp, xp.isfinite(scaled.x_norm))
        if alpha is not None:
            valid = valid & everywhere(xp, xp.isfinite(alpha) & (alpha >= 0))
        solution = Solution(
            Line(xp.zeros_like(residual.mT), scaled.coef(x)),
            status=backend.cast(~converged, backend.integer) * int(Status.STOPPED_EARLY),
            solver=backend.full(valid.shape, int(Solver.ACTIVE_SET), backend.integer),
            rank=backend.full(valid.shape, -1, backend.integer),
            aliased=xp.zeros_like(scaled.x_norm, dtype=xp.bool),
            whitener=None,
            residual=residual.mT,
            n_iter=backend.cast(steps, backend.integer),
        )
        return Slopes(solution, valid, scaled.x_norm)

    def linearise_summary(
        self, backend: Backend, summary: Summary, arrays: Arrays, setup: Setup, coef: Array
    ) -> FaceInverse:
        """The Hessian does not depend on the targets, so the summary of any of them serves."""
        scaled = scale(backend, summary, setup.precision, setup.intercept, self.standardize)
        ones = backend.full((*coef.shape[:-2], coef.shape[-1], 1), 1, backend.highest)
        scaled = scaled._replace(y_norm=ones)
        varies = deviations(backend, summary, setup.precision) > 0
        problem = scaled.problem(backend, self, arrays.alpha)
        return _face_inverse(backend, scaled, problem, coef, varies, self)

    def penalty_gradient(self, rows: LiveRows, coef: Array) -> Array:
        """Against the sum of squares, in which the weights and the deviations are live too."""
        problem, xp, face = rows.problem, rows.backend.xp, rows.frozen.jacobian
        assert problem.penalty is not None
        alpha = problem.narrow(problem.penalty.alpha)
        weights = rows.weights + xp.zeros_like(rows.X[..., :1])
        weight = xp.sum(weights, axis=-2, keepdims=True)
        spread: Array = 1.0
        if self.standardize:
            centred = rows.X - xp.sum(weights * rows.X, axis=-2, keepdims=True) / weight
            variance = xp.sum(weights * centred * centred, axis=-2, keepdims=True) / weight
            spread = xp.sqrt(xp.where(face.varies, variance, 1.0)).mT
        if (ratio := self.l1_ratio) is None:
            return alpha * spread * spread * coef
        if problem.weights is not None:  # alpha is over the largest weight, as the weights are
            alpha = alpha * problem.narrow(problem.weights.largest)
        return weight * alpha * spread * (ratio * face.signs + (1 - ratio) * spread * coef)

    def solve_jacobian(self, rows: LiveRows, total: Array, gradient: Array) -> Line:
        """On the active set. The rows' frame has no scale."""
        xp, face, weight = rows.backend.xp, rows.frozen.jacobian, rows.frozen.weight
        unit = (gradient / face.x_norm / weight).mT
        along = rows.backend.linalg.matmul(unit[..., None, :], face.directions)
        step = face.own * unit + xp.sum(
            face.directions * (along * face.gain[..., None, :]), axis=-1
        )
        return Line(total / weight, step.mT / face.x_norm)

    def explain(self, status: Status, steps: int, dtype: str) -> str:
        return (
            f"the optimality conditions did not hold after {steps} steps: the columns are too "
            f"nearly dependent for {dtype}. Raise alpha, or use af.ElasticNet."
        )


def _standardised_ridge(
    backend: Backend, summary: Summary, alpha: Array | None, setup: Setup
) -> Slopes:
    """A plain ridge, of the columns over their standard deviations."""
    xp, stored = backend.xp, setup.precision
    problem = as_problem(backend, summary, stored, setup.intercept, alpha)
    spread = deviations(backend, summary, stored)
    unit = nonzero(xp, spread)
    X = xp.where(spread == 0, 0.0, problem.X) if setup.intercept else problem.X
    problem = replace(problem, X=X / unit, offset=problem.offset / unit)
    return slopes_of(problem, setup.demand.method, unit)
