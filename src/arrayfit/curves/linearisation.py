"""A curve's Jacobian J and residuals r at some parameters, as the triangular factor of [J | r]."""

from collections.abc import Callable
from functools import partial
from typing import Any

from arrayfit.backends import Array, Backend, as_scalar
from arrayfit.backends.precision import DOUBLE, SINGLE, highest_precision
from arrayfit.curves.functions import Bounds, MeanFunction
from arrayfit.curves.points import FEWEST_ROWS_IN_BLOCKS, Points, reduce_points, weighted
from arrayfit.estimators.trust_region import Linearisation
from arrayfit.linalg import ladder
from arrayfit.linalg.arithmetic import add_trees, nonzero
from arrayfit.linalg.problem import Problem

_MOST_CALIBRATIONS = 8
# The last factor gives the standard errors.
_STEP = {
    precision: ladder.Demand(factor_only=True, corrected=False, factor_error=4 * precision.eps**0.6)
    for precision in (SINGLE, DOUBLE)
}


class _StepProblem(Problem):
    """The linear problem `J δ ≈ r` of one step. A long J is never held whole.

    If J comes from finite differences, each parameter's second differences are a further target.
    """

    def __init__(
        self,
        backend: Backend,
        function: MeanFunction,
        points: Points,
        bounds: Bounds,
        params: Array,
        differences: Array | None,
    ) -> None:
        self.backend, self.precision = backend, highest_precision(backend)
        self.intercept, self.penalty, self.is_wide = False, None, False
        self.p = params.shape[-1]
        self.k = 1 if differences is None else 1 + self.p
        self.n = max(points.y.shape[-1], self.p + 1)  # QR adds rows of zeros
        self._function, self._points, self._at = function, points, (params, differences, bounds)
        in_blocks = function.by_rows and self.n > FEWEST_ROWS_IN_BLOCKS
        self._whole = None if in_blocks else self._rows_at(points)

    def reduce(
        self, function: Callable[..., Any], merge: Callable[[Any, Any], Any] = add_trees, **_: Any
    ) -> Any:
        if self._whole is not None:
            return function(self._whole)
        return reduce_points(
            self.backend, lambda block: function(self._rows_at(block)), merge, self._points
        )

    def _rows_at(self, points: Points) -> Array:
        """The weighted [J | r], each column in one piece."""
        backend, xp, (x, y, roots) = self.backend, self.backend.xp, points
        values, columns, curvatures = self._function.linearised(backend, x, *self._at)
        columns, shape = [*columns, y - values, *curvatures], y.shape
        for j, column in enumerate(columns):
            if isinstance(column, float):
                columns[j] = backend.full(shape, column, y.dtype)
            elif column.shape != shape:
                columns[j] = xp.broadcast_to(column, shape)
        joined = backend.cast(xp.concat(columns, axis=-1), backend.highest)
        matrix = xp.reshape(joined, (*shape[:-1], len(columns), shape[-1]))
        return (matrix if roots is None else weighted(backend, matrix, roots[..., None, :])).mT


def linearise(
    backend: Backend,
    function: MeanFunction,
    points: Points,
    y_norm: Array,
    bounds: Bounds,
    params: Array,
    differences: Array | None,
) -> Linearisation:
    """`params`, each bound and the steps of finite `differences` are (..., P)."""
    xp, count = backend.xp, params.shape[-1]
    problem = _StepProblem(backend, function, points, bounds, params, differences)
    _, moments, found = ladder.factorise(problem, _STEP[problem.precision])
    factor, norms = found.factor, moments.norm[..., 0, :]
    assert factor is not None
    projected = factor.projected[..., 0]
    offset, residual = xp.sqrt(xp.vecdot(projected, projected)), as_scalar(norms[..., count])
    well_conditioned = residual >= 0 if found.by_qr is None else ~found.by_qr[..., 0, 0]
    linear = Linearisation(
        factor.R, projected, offset, residual, norms[..., :count], well_conditioned, None
    )
    if differences is None:
        return linear
    size, curvatures = (y_norm + linear.residual)[..., None], norms[..., count + 1 :]
    better = _balanced_differences(
        xp, function.eps, differences, linear.column_norms, curvatures, size
    )
    return linear._replace(differences=backend.cast(better, differences.dtype))


def first_linearisation(
    backend: Backend,
    function: MeanFunction,
    points: Points,
    y_norm: Array,
    bounds: Bounds,
    start: Array,
) -> Linearisation:
    """A parameter's size is only a guess at its finite difference: it may be 0, or a timestamp."""
    at_start = partial(linearise, backend, function, points, y_norm, bounds, start)
    if not function.by_differences:
        return at_start(None)
    xp = backend.xp
    steps = first = function.eps ** (1 / 3) * nonzero(xp, xp.abs(start))
    for _ in range(_MOST_CALIBRATIONS):
        linear = at_start(steps)
        slopes = linear.column_norms
        too_small = (slopes == 0) & (linear.differences == steps) & (start == 0)
        better = xp.where(too_small, 1e3 * steps, linear.differences)
        better = xp.where(xp.isfinite(slopes), better, steps / 1e3)
        if not backend.flow.possibly((better > 30 * steps) | (better < steps / 30)):
            return linear
        steps = backend.cast(better, steps.dtype)
    # No step has an effect while an amplitude is zero.
    return at_start(xp.where(slopes > 0, steps, first))


def _balanced_differences(
    xp: Any, eps: float, steps: Array, slopes: Array, curvatures: Array, size: Array
) -> Array:
    """The steps that balance rounding against the curvature, which the last ones measured."""
    doubling = size / slopes  # the change in a parameter that would double the values
    straight = xp.minimum(doubling, steps * (steps * slopes / curvatures))
    best = straight * (eps * doubling / straight) ** (1 / 3)
    best = xp.minimum(xp.maximum(best, steps / 1e3), steps * 1e3)
    best = xp.where(xp.isfinite(best) & (slopes > 0), best, steps)
    overshot = (slopes == 0) & (curvatures > 0)  # both sides lie beyond a peak
    return xp.where(overshot, steps / 1e3, best)
