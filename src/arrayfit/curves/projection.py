"""From guesses at a named curve's nonlinear parameters to starts, and from starts to minima."""

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.backends.precision import highest_precision
from arrayfit.curves.curve import Curve
from arrayfit.curves.dual import ONE, Dual, Maths
from arrayfit.curves.functions import Bounds, MeanFunction
from arrayfit.curves.minimisation import minimise
from arrayfit.curves.points import Points, weighted

_TRIAL_STEPS = 40


def solve_linear(
    backend: Backend, curve: Curve, points: Points, guesses: Array, want_params: bool
) -> Array:
    """For each row of guesses, the norm² that the linear parameters explain, or all parameters.

    By Gram and Schmidt, whose columns are shared by all members that share x.
    """
    xp, tiny = backend.xp, highest_precision(backend).eps ** 0.5 * 16
    others = iter(range(guesses.shape[-1]))
    zero = xp.zeros_like(xp.reshape(points.y, (-1,))[:1])
    params = [
        Dual(zero, {j: ONE}) if linear else Dual(guesses[..., (i := next(others)) : i + 1])
        for j, linear in enumerate(curve.is_linear)
    ]
    x, roots = tree_map(lambda array: array[..., None, :], (points.x, points.roots))
    partials = (curve.inner or curve.formula)(Maths(xp), Dual(x), *params).partials
    y = points.y
    if curve.has_level and not want_params:  # or a large level would round the scores alike
        counted = y * 0 if roots is None else points.roots
        y = y - xp.take_along_axis(y, xp.argmax(counted, axis=-1, keepdims=True), axis=-1)
    y = weighted(backend, y, points.roots)[..., None]

    basis: list[Array] = []
    along, triangle = [], []
    for j in sorted(partials):
        column = weighted(backend, partials[j] + 0 * x, roots)
        largest = xp.max(xp.abs(column), axis=-1, keepdims=True)
        column, row = column / largest, []
        for unit in basis:
            row.append(xp.vecdot(unit, column)[..., None])
            column = column - row[-1] * unit
        length = xp.sqrt(xp.vecdot(column, column))[..., None]
        length = xp.where(length > tiny, length, xp.inf)  # a dependent column takes no part
        basis.append(backend.finite(column / length))
        along.append(backend.linalg.matmul(basis[-1], y) + xp.where(largest < xp.inf, zero, xp.nan))
        triangle.append((j, row, length, largest))
    if not want_params:
        scores = sum(part * part for part in along) + 0 * xp.sum(guesses, axis=-1, keepdims=True)
        return xp.where(xp.isnan(scores), -1.0, scores)

    values = [each.value for each in params]
    for position, (j, row, length, largest) in reversed(list(enumerate(triangle))):
        weight = backend.finite(along[position] / length)
        along[:position] = [
            part - backend.finite(weight * above) for part, above in zip(along, row, strict=False)
        ]
        values[j] = backend.finite(weight / largest)
    return xp.concat(xp.broadcast_arrays(*values), axis=-1)


def known_terms(curve: Curve, before: Array | None) -> list[Array]:
    """The nonlinear parameters of all terms but the last."""
    return [] if curve.before is None or before is None else nonlinear(curve.before, before)


def nonlinear(curve: Curve, params: Array) -> list[Array]:
    return [params[..., j : j + 1, :] for j, linear in enumerate(curve.is_linear) if not linear]


def best_minimum(
    backend: Backend, function: MeanFunction, points: Points, starts: Array, bounds: Bounds = None
) -> Array:
    """(..., P, 1): the lowest minimum that the starts lead to."""
    params, residual = minima_from(backend, function, points, starts, bounds)
    return backend.blocks.take_columns(
        params.mT, backend.xp.argmin(residual.mT, axis=-1, keepdims=True)
    )


def minima_from(
    backend: Backend, function: MeanFunction, points: Points, starts: Array, bounds: Bounds = None
) -> tuple[Array, Array]:
    """Where each start leads, and the residuals' norm there. All minimise as one batch."""
    xp, (*batch, tries, count) = backend.xp, starts.shape

    def repeated(array: Array) -> Array:
        spread = xp.broadcast_to(array[..., None, :], (*batch, tries, array.shape[-1]))
        return xp.reshape(spread, (-1, array.shape[-1]))

    own = Points(
        points.x if function.is_shared(points.x) else repeated(points.x),
        *tree_map(repeated, points[1:]),
    )
    bounds = tree_map(lambda bound: repeated(bound[..., 0])[..., None], bounds)
    found = minimise(
        backend, function, own, xp.reshape(starts, (-1, count, 1)), bounds, most_steps=_TRIAL_STEPS
    )
    residual = xp.where(xp.isnan(found.residual), xp.inf, found.residual)
    return xp.reshape(found.params, starts.shape), xp.reshape(residual, (*batch, tries, 1))
