"""Nonlinear least squares, by Levenberg and Marquardt's method in a trust region.

With residuals r and the Jacobian J = QR at the parameters θ, a step δ minimises `‖r - J δ‖` subject
to `‖D δ‖ ≤ radius`. That is `(JᵀJ + λ D²) δ = Jᵀr`, for the least damping λ ≥ 0 that suffices.
D holds the largest norm that each column of J has had (Moré), so a parameter's units do not matter.

Most steps are Gauss and Newton's, λ = 0, and lower the sum of squares as predicted. Damping,
bounds, a singular J and a poor step each wait behind a flag.

The iteration ends on Bates and Watts' *offset* `‖Qᵀr‖`: how far the linear model could still move
the fitted values, which it compares with `‖r‖`.

Vectors are (..., P), and numbers and flags have the batch's shape. For a single fit they are then
scalars, on which arithmetic costs a tenth of that on arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, Tree, as_scalar, tree_map
from arrayfit.linalg.arithmetic import nonzero, safe_column_norms

_TOLERANCE = 1e-9  # of the offset, over ‖r‖
_ROUNDING = 4  # of the model's values, in eps
_MOST_STALLS = 3
_LEAST_EFFECT_KEPT = 1e-2
# The fall in the sum of squares, over the fall that the linear model predicts.
_ACCEPTED_GAIN, _FAIR_GAIN, _GOOD_GAIN = 1e-4, 0.25, 0.75


class Linearisation(NamedTuple):
    """The weighted `[J | r]` at some parameters, reduced by J = QR."""

    R: Array
    projected: Array  # Qᵀr
    offset: Array  # ‖Qᵀr‖
    residual: Array  # ‖r‖, or NaN if J is not finite
    column_norms: Array  # of J
    well_conditioned: Array
    differences: Array | None  # the steps of finite differences, for the next linearisation


class Iterate(NamedTuple):
    params: Array
    linear: Linearisation
    free: Linearisation  # the same, without the directions that are null or held by a bound
    is_regular: Array  # whether there can be no such direction


class State(NamedTuple):
    current: Iterate
    scale: Array  # D
    radius: Array
    steps: Array
    stalls: Array  # rejected steps that were too small for the sum of squares to judge
    arrived: Array  # one more Gauss-Newton step, unchecked, reaches the tolerance
    active: Array


def select(backend: Backend, flag: Array, new: Tree, old: Tree) -> Tree:
    """`new` for the flagged members, in arrays that have any number of axes after the batch's."""
    if not backend.flow.possibly(~flag):
        return new

    def choose(new: Array, old: Array) -> Array:
        own_axes = [None] * (new.ndim - flag.ndim)
        return backend.xp.where(flag[(..., *own_axes)], new, old)

    return tree_map(choose, new, old) if backend.flow.possibly(flag) else old


def for_any(backend: Backend, flag: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()`, which must be right for all members, if any of them is flagged."""
    if not backend.flow.possibly(flag):
        return otherwise
    return backend.flow.when(backend.xp.any(flag), compute, otherwise)


class TrustRegion(NamedTuple):
    backend: Backend
    linearise: Callable[[Array, Array | None], Linearisation]  # of the parameters and differences
    y_norm: Array  # weighted, about zero
    bounds: tuple[Array, Array] | None
    eps: float  # the relative rounding of the model's values
    jacobian_error: float
    most_steps: int

    def start(self, params: Array, linear: Linearisation, first_radius: float) -> State:
        """`first_radius` is a multiple of `‖D θ‖`."""
        backend, xp = self.backend, self.backend.xp
        is_finite = linear.residual < xp.inf
        first = Iterate(params, linear, linear, self._is_regular(params, linear))
        first = self._restricted(first, is_finite)
        length = _norm(xp, linear.column_norms * params)
        radius = first_radius * xp.where(length > 0, length, linear.residual / 2)
        zero = as_scalar(backend.full(radius.shape, 0, backend.integer))
        arrived = first.free.offset <= self.rounding(first)
        active = ~arrived & (radius > 0) & is_finite
        return State(first, linear.column_norms, radius, zero, zero, arrived, active)

    def step(self, state: State) -> State:
        """Members that are no longer active stay where they are."""
        backend, xp, current = self.backend, self.backend.xp, state.current
        old = current.free
        step = self._gauss_newton(old)
        length = _norm(xp, state.scale * step)
        undamped = (length <= state.radius) & current.is_regular
        step, length = for_any(
            backend,
            state.active & ~undamped,
            lambda: self._shortened(state, step, length),
            (step, length),
        )
        params = self._moved(current.params, step)
        new = self.linearise(params, old.differences)
        trial = Iterate(params, new, new, self._is_regular(params, new))
        larger = xp.maximum(state.radius, 2 * length)

        # No step can predict a greater fall than Gauss and Newton's, which is ‖Qᵀr‖².
        most = (old.offset / old.residual) ** 2
        good = (
            (_fall(old, new) > _GOOD_GAIN * most)
            & (most > self._resolution(old))
            & _keeps_effect(xp, old, new)
            & trial.is_regular
        )
        following, accepted, radius, stalls = for_any(
            backend,
            ~(state.active & good),
            lambda: self._judged(state, trial, length),
            (trial, state.active, larger, state.stalls),
        )

        arrived = state.arrived | (accepted & self._is_one_step_away(following, old.offset))
        scale = xp.maximum(state.scale, following.linear.column_norms)
        steps = state.steps + as_scalar(backend.cast(state.active, backend.integer))
        may_go_on = (stalls < _MOST_STALLS) & (steps < self.most_steps) & (radius > 0)
        active = state.active & may_go_on & ~arrived
        return State(following, scale, radius, steps, stalls, arrived, active)

    def finish(self, state: State) -> tuple[Array, Array, Array]:
        """The parameters, the residuals' norm, and whether no more progress can be told."""
        xp, last = self.backend.xp, state.current
        offset, residual = last.free.offset, last.free.residual
        # Differences and rounding leave a floor under the offset.
        floor = max(1e4 * _TOLERANCE, self.eps**0.5) * residual + 4 * self.rounding(last)
        # The last step takes Qᵀr out of the residuals.
        remaining = xp.sqrt(abs(residual - offset)) * xp.sqrt(residual + offset)
        stepped = self._moved(last.params, self._gauss_newton(last.free)), remaining
        takes_step = state.arrived & last.is_regular
        return *select(self.backend, takes_step, stepped, (last.params, residual)), offset <= floor

    def rounding(self, at: Iterate) -> Array:
        """The norm by which rounding, of the values and of the parameters, moves the fit."""
        of_params = self.backend.xp.vecdot(at.linear.column_norms, abs(at.params))
        return self.eps * (_ROUNDING * self.y_norm + of_params)

    def _judged(
        self, state: State, trial: Iterate, length: Array
    ) -> tuple[Iterate, Array, Array, Array]:
        """The next iterate, whether that is the trial, the next radius, and the stalls so far."""
        backend, xp, current = self.backend, self.backend.xp, state.current
        trial = self._restricted(trial, state.active)
        old, new = current.free, trial.free
        step = trial.params - current.params  # as taken, after rounding and bounds
        fitted = xp.vecdot(old.R, step[..., None, :]) / old.residual[..., None]
        predicted = 2 * xp.vecdot(fitted, old.projected) / old.residual - xp.vecdot(fitted, fitted)
        actual, resolution = _fall(old, new), self._resolution(old)

        # Near the end the sum of squares is too coarse to judge a step, but the offset is not.
        resolved = abs(predicted) > resolution
        closer = (new.offset < old.offset) & (actual > -resolution)
        gain = xp.where(resolved, actual / abs(predicted), backend.cast(closer, actual.dtype))
        usable = state.active & (predicted >= -resolution) & _keeps_effect(xp, old, new)
        accepted = usable & (gain > _ACCEPTED_GAIN)

        radius = xp.where(gain > _GOOD_GAIN, xp.maximum(state.radius, 2 * length), state.radius)
        smaller = xp.minimum(state.radius, length) / 3
        radius = xp.where(usable & (gain >= _FAIR_GAIN), radius, smaller)
        stalls = state.stalls + backend.cast(~(resolved | accepted), state.stalls.dtype)
        return select(backend, accepted, trial, current), accepted, radius, stalls

    def _resolution(self, at: Linearisation) -> Array:
        """The least fall that rounding would not hide, as a share of ‖r‖²."""
        return _ROUNDING * self.eps * (1 + self.y_norm / at.residual)

    def _is_one_step_away(self, at: Iterate, previous_offset: Array) -> Array:
        """If the offset keeps falling at this rate, all later steps add up to the tolerance."""
        offset, tolerance = at.free.offset, _TOLERANCE * at.free.residual
        rate = offset / previous_offset
        converging = offset * rate <= tolerance * (1 - rate)
        near = (converging & (offset <= 1e3 * tolerance)) | (offset <= tolerance / 99)
        return near | (offset <= self.rounding(at))

    def _moved(self, params: Array, step: Array) -> Array:
        backend, xp = self.backend, self.backend.xp
        moved = backend.rounded(backend.cast(params + step, params.dtype))
        if self.bounds is None:
            return moved
        return xp.minimum(xp.maximum(moved, self.bounds[0]), self.bounds[1])

    def _is_regular(self, params: Array, linear: Linearisation) -> Array:
        if self.bounds is None:
            return linear.well_conditioned
        inside = (params > self.bounds[0]) & (params < self.bounds[1])
        return linear.well_conditioned & self.backend.xp.all(inside, axis=-1)

    def _restricted(self, at: Iterate, wanted: Array) -> Iterate:
        """Without the directions that are null or held by a bound, for the `wanted` members."""
        backend, xp, linear = self.backend, self.backend.xp, at.linear

        def by_svd() -> Linearisation:
            R, projected = linear.R, linear.projected[..., None]
            if self.bounds is not None:
                downhill = (R.mT @ projected)[..., 0]
                R = xp.where(self._is_held(at.params, downhill)[..., None, :], 0.0, R)
            U, values, _ = backend.linalg.svd(R / nonzero(xp, linear.column_norms)[..., None, :])
            U = xp.where(values[..., None, :] > 16 * self.jacobian_error, U, 0.0)
            projected = U.mT @ projected
            offset = safe_column_norms(xp, projected)[..., 0, 0]
            free = linear._replace(R=U.mT @ R, projected=projected[..., 0], offset=offset)
            return select(backend, at.is_regular, linear, free)

        free = for_any(backend, wanted & ~at.is_regular, by_svd, linear)
        return Iterate(at.params, linear, free, at.is_regular)

    def _is_held(self, params: Array, step: Array) -> Array:
        """Flags for the parameters that lie on a bound, which this step would cross."""
        assert self.bounds is not None
        lower, upper = self.bounds
        return ((params <= lower) & (step <= 0)) | ((params >= upper) & (step >= 0))

    def _shortened(self, state: State, step: Array, length: Array) -> tuple[Array, Array]:
        """The best step within the region, and its length, from Gauss and Newton's."""
        backend, is_regular = self.backend, state.current.is_regular
        too_long = (state.active & is_regular & (length > state.radius))[..., None]
        damped = backend.flow.when(too_long, lambda: self._damped(state, step), step)
        irregular = (state.active & ~is_regular)[..., None]
        best = backend.flow.when(irregular, lambda: self._damped_within_bounds(state), damped)
        return best, _norm(backend.xp, state.scale * best)

    def _gauss_newton(self, linear: Linearisation) -> Array:
        """δ = R⁻¹ Qᵀr"""
        return self.backend.linalg.solve_triangular(linear.R, linear.projected[..., None])[..., 0]

    def _damped(self, state: State, undamped: Array) -> Array:
        """The step to the region's edge. Newton's method on `1 / ‖D δ‖` finds λ (Hebden).

        Here δ is in units of `radius / D`, so that the edge lies at length 1.
        """
        backend, xp, linear = self.backend, self.backend.xp, state.current.free
        unit = state.radius[..., None] / state.scale
        R, step = linear.R / state.scale[..., None, :], undamped / unit
        gram, gradient = R.mT @ R, R.mT @ (linear.projected / state.radius[..., None])[..., None]
        identity, damping = backend.eye(gram.shape[-1], gram.dtype), 0.0
        for _ in range(2):
            slope = xp.vecdot(step, backend.linalg.solve_cholesky(R, step[..., None])[..., 0])
            damping = damping + _more_damping(xp, step, slope)
            R = backend.linalg.cholesky(gram + damping[..., None, None] * identity)
            step = backend.linalg.solve_cholesky(R, gradient)[..., 0]
        return step * unit / xp.clip(_norm(xp, step), min=1.0)[..., None]

    def _damped_within_bounds(self, state: State) -> Array:
        """A parameter that the step would take across its bound is held too."""
        xp, R = self.backend.xp, state.current.free.R
        step = self._damped_by_svd(state, R)
        if self.bounds is None:
            return step
        held = self._is_held(state.current.params, step)
        return xp.where(held, 0.0, self._damped_by_svd(state, xp.where(held[..., None, :], 0.0, R)))

    def _damped_by_svd(self, state: State, R: Array) -> Array:
        """As `_damped`, for any R: along each right singular vector, δ = σ Uᵀr / (σ² + λ)."""
        xp, radius = self.backend.xp, state.radius[..., None]
        scale = nonzero(xp, state.scale)
        U, values, Vt = self.backend.linalg.svd(R / scale[..., None, :])
        kept = values > values[..., :1] * float(xp.finfo(R.dtype).eps) * 4
        along = xp.vecdot(U.mT, state.current.free.projected[..., None, :])
        gradient = xp.where(kept, values * along / radius, 0.0)
        squares = xp.where(kept, values * values, 1.0)
        damping = xp.clip(xp.max(abs(gradient) - squares, axis=-1), min=0.0)  # a lower bound
        for _ in range(3):
            curvature = squares + damping[..., None]
            step = gradient / curvature
            slope = nonzero(xp, xp.vecdot(step, step / curvature))
            damping = damping + _more_damping(xp, step, slope)
        step = gradient / (squares + damping[..., None])
        return xp.vecdot(Vt.mT, step[..., None, :]) * radius / scale


def _fall(old: Linearisation, new: Linearisation) -> Array:
    """In the sum of squares, as a share of it."""
    return 1 - (new.residual / old.residual) ** 2


def _keeps_effect(xp: Any, old: Linearisation, new: Linearisation) -> Array:
    """A parameter that has lost its effect, as a rate does when it runs off, cannot come back."""
    least_share = _LEAST_EFFECT_KEPT * new.residual / old.residual
    return xp.min(new.column_norms - least_share[..., None] * old.column_norms, axis=-1) >= 0


def _more_damping(xp: Any, step: Array, slope: Array) -> Array:
    """Newton's change in λ towards `‖δ‖ = 1`, where `slope` is `δᵀ (JᵀJ + λ)⁻¹ δ`."""
    length = _norm(xp, step)
    return xp.clip(length - 1, min=0.0) * length * length / slope


def _norm(xp: Any, vector: Array) -> Array:
    return xp.sqrt(xp.vecdot(vector, vector))
