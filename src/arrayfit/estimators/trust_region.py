"""Nonlinear least squares, by Levenberg and Marquardt's method in a trust region.

Each parameter is measured by the largest norm that its column of the Jacobian has had (Moré), so
its units do not matter. A step is Gauss and Newton's if that lies within the region, and otherwise
the best one on its edge. The fit ends on Bates and Watts' *offset*: how far the linear model could
still move the fitted values, relative to the residuals.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.linalg.arithmetic import everywhere, frobenius, nonzero, safe_column_norms
from arrayfit.linalg.qr import Factor

_OFFSET = 1e-9
_ROUNDING = 4  # in eps
_MOST_STALLS = 3
_LEAST_EFFECT_KEPT = 1e-2


class Linearisation(NamedTuple):
    factor: Factor  # of the weighted Jacobian, with the residuals as its target
    doubtful: Array  # (..., 1, 1) whether the Jacobian is ill-conditioned
    carried: Any  # what the next linearisation takes over


class Setting(NamedTuple):
    eps: float  # of the model's values
    noise: float  # the relative error of its Jacobian
    most_steps: int


class Point(NamedTuple):
    params: Array  # (..., P, 1)
    local: Linearisation
    norms: Array  # (..., P, 1) of the Jacobian's columns
    R: Array  # without the directions that are null or held by a bound
    projected: Array
    offset: Array
    residual: Array


class State(NamedTuple):
    point: Point
    metric: Array  # (..., P, 1)
    radius: Array
    steps: Array
    stalls: Array
    arrived: Array  # one more Gauss-Newton step, unchecked, reaches the tolerance


class Search(NamedTuple):
    backend: Backend
    linearise: Callable[[Array, Any], Linearisation]
    y_norm: Array  # (..., 1, 1) weighted, about zero
    bounds: tuple[Array, Array] | None  # each (..., P, 1)
    setting: Setting

    def start(self, params: Array, local: Linearisation) -> State:
        xp, point = self.backend.xp, self._point(params, local)
        length = frobenius(xp, point.norms * self.backend.cast(params, point.norms.dtype))
        radius = xp.where(length > 0, 2 * length, point.residual)
        zero = self.backend.full(radius.shape, 0, self.backend.integer)
        arrived = point.offset <= self.rounding(point)
        return State(point, point.norms, radius, zero, zero, arrived)

    def active(self, state: State) -> Array:
        going = (state.stalls < _MOST_STALLS) & (state.steps < self.setting.most_steps)
        return (
            going
            & ~state.arrived
            & (state.radius > 0)
            & self.backend.xp.isfinite(state.point.residual)
        )

    def rounding(self, point: Point) -> Array:
        """The norm by which rounding, of the values and of the parameters, moves the fit."""
        xp = self.backend.xp
        sizes = xp.sum(point.norms * xp.abs(point.params), axis=-2, keepdims=True)
        return self.setting.eps * (_ROUNDING * self.y_norm + sizes)

    def step(self, state: State) -> State:
        backend, xp, point = self.backend, self.backend.xp, state.point
        params = self._moved(point, self._direction(state))
        move = backend.cast(params, point.R.dtype) - backend.cast(point.params, point.R.dtype)
        trial = self._point(params, self.linearise(params, point.local.carried))

        # Both falls are shares of the sum of squares.
        fitted, wanted = (point.R @ move) / point.residual, point.projected / point.residual
        predicted = xp.sum(fitted * (2 * wanted - fitted), axis=-2, keepdims=True)
        actual = 1 - (trial.residual / point.residual) ** 2
        noise = _ROUNDING * self.setting.eps * (1 + self.y_norm / point.residual)
        # Near the end the sum of squares is too coarse to judge a step, but the offset is not.
        resolved = xp.abs(predicted) > noise
        closer = backend.cast((trial.offset < point.offset) & (actual > -noise), actual.dtype)
        gain = xp.where(resolved, xp.where(predicted > 0, actual / predicted, 0.0), closer)
        # A parameter that has lost its effect, as a rate does when it runs off, cannot come back.
        least = _LEAST_EFFECT_KEPT * point.norms * (trial.residual / point.residual)
        gain = xp.where(everywhere(xp, trial.norms >= least), gain, 0.0)
        accepted = gain > 1e-4

        length = frobenius(xp, state.metric * move)
        radius = xp.where(gain > 0.75, xp.maximum(state.radius, 2 * length), state.radius)
        radius = xp.where(gain >= 0.25, radius, xp.minimum(state.radius, length) / 3)
        rate = xp.clip(trial.offset / point.offset, max=0.99)
        near = (trial.offset <= 1e3 * _OFFSET * trial.residual) & (
            trial.offset * rate <= _OFFSET * trial.residual * (1 - rate)
        )
        arrived = accepted & (near | (trial.offset <= self.rounding(trial)))
        point = backend.flow.select(accepted, trial, point)
        stalls = state.stalls + backend.cast(~resolved & ~accepted, state.stalls.dtype)
        metric = xp.maximum(state.metric, point.norms)
        return State(point, metric, radius, state.steps + 1, stalls, arrived)

    def finish(self, state: State) -> tuple[Array, Array, Array]:
        """The parameters, the residuals' norm, and whether no more progress can be told."""
        xp, point = self.backend.xp, state.point
        last = state.arrived & ~point.local.doubtful & (self.bounds is None)
        newton = self.backend.linalg.solve_triangular(point.R, point.projected)
        params = xp.where(last, self._moved(point, newton), point.params)
        residual = xp.where(last, point.local.factor.residual, point.residual)
        # Differences and rounding leave a floor under the offset.
        floor = max(1e4 * _OFFSET, self.setting.eps**0.5) * point.residual + 4 * self.rounding(
            point
        )
        return params, residual, point.offset <= floor

    def _moved(self, point: Point, move: Array) -> Array:
        xp = self.backend.xp
        params = self.backend.rounded(self.backend.cast(point.params + move, point.params.dtype))
        if self.bounds is None:
            return params
        return xp.minimum(xp.maximum(params, self.bounds[0]), self.bounds[1])

    def _point(self, params: Array, local: Linearisation) -> Point:
        backend, xp, (R, projected, left) = self.backend, self.backend.xp, local.factor
        norms = safe_column_norms(xp, R).mT
        residual = xp.hypot(safe_column_norms(xp, projected), left)
        residual = xp.where(everywhere(xp, xp.isfinite(norms)), residual, xp.nan)
        if self.bounds is not None:
            R, projected = self._reduced(R, projected, norms, self._held(params, R.mT @ projected))
        else:
            R, projected = backend.flow.when(
                local.doubtful, lambda: self._reduced(R, projected, norms, None), (R, projected)
            )
        return Point(params, local, norms, R, projected, safe_column_norms(xp, projected), residual)

    def _held(self, params: Array, move: Array) -> Array:
        assert self.bounds is not None
        return ((params <= self.bounds[0]) & (move <= 0)) | (
            (params >= self.bounds[1]) & (move >= 0)
        )

    def _reduced(
        self, R: Array, projected: Array, norms: Array, held: Array | None
    ) -> tuple[Array, Array]:
        xp = self.backend.xp
        R = R if held is None else xp.where(held.mT, 0.0, R)
        U, values, _ = self.backend.linalg.svd(R / nonzero(xp, norms.mT))
        U = xp.where(values[..., None, :] > 16 * self.setting.noise, U, 0.0)
        return U.mT @ R, U.mT @ projected

    def _direction(self, state: State) -> Array:
        backend, xp, point = self.backend, self.backend.xp, state.point
        if self.bounds is not None:  # a parameter that the step would take outside is held too
            held = self._held(point.params, self._within(state, point.R))
            return xp.where(held, 0.0, self._within(state, xp.where(held.mT, 0.0, point.R)))
        newton, active = (
            backend.linalg.solve_triangular(point.R, point.projected),
            self.active(state),
        )
        outside = frobenius(xp, state.metric * newton) > state.radius
        direction = backend.flow.when(active & outside, lambda: self._damped(state, newton), newton)
        return backend.flow.when(
            active & point.local.doubtful, lambda: self._within(state, point.R), direction
        )

    def _damped(self, state: State, newton: Array) -> Array:
        """As `_within`, for a well-conditioned Jacobian, without the cost of an SVD."""
        backend, xp, metric = self.backend, self.backend.xp, state.metric
        R, step, damping = state.point.R / metric.mT, newton * metric / state.radius, 0.0
        gram, pull = R.mT @ R, R.mT @ state.point.projected / state.radius
        for _ in range(2):
            length = frobenius(xp, step)
            slope = xp.vecdot(step.mT, backend.linalg.solve_cholesky(R, step).mT)[..., None]
            damping = damping + xp.clip(length - 1, min=0.0) * length * length / slope
            R = backend.linalg.cholesky(gram + damping * backend.eye(gram.shape[-1], gram.dtype))
            step = backend.linalg.solve_cholesky(R, pull)
        return step * state.radius / metric / xp.clip(frobenius(xp, step), min=1.0)

    def _within(self, state: State, R: Array) -> Array:
        """The best step in the region: Newton's method on the inverse length finds its damping."""
        xp, metric = self.backend.xp, nonzero(self.backend.xp, state.metric)
        U, values, Vt = self.backend.linalg.svd(R / metric.mT)
        values = values[..., None]
        real = values > values[..., :1, :] * float(xp.finfo(R.dtype).eps) * 4
        pull = xp.where(real, values * (U.mT @ state.point.projected) / state.radius, 0.0)
        squares = xp.where(real, values * values, 1.0)
        damping = xp.clip(xp.max(xp.abs(pull) - squares, axis=-2, keepdims=True), min=0.0)
        for _ in range(3):
            step = pull / (squares + damping)
            length, slope = (
                frobenius(xp, step),
                xp.sum(step * step / (squares + damping), axis=-2, keepdims=True),
            )
            damping = damping + xp.clip(length - 1, min=0.0) * length * length / nonzero(xp, slope)
        return Vt.mT @ (pull / (squares + damping)) * state.radius / metric
