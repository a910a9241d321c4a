"""Starting values for a named curve: a scan of its nonlinear parameters, the others solved.

The best guess of each of the best regions is followed to its minimum. A sum grows a term at a time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.core.precision import widest
from arrayfit.curves.curve import Curve
from arrayfit.curves.descent import Points, Task, descend, weighted
from arrayfit.curves.dual import ONE, Dual, Maths
from arrayfit.curves.models import Bounds, Named

_TRIAL_STEPS = 40
_BOUNDED_TRIES = 12


def find_start(
    backend: Backend, curve: Curve, task: Task, points: Points, polish: bool = False
) -> Array:
    """(..., P, 1), for the curve in u."""
    xp, grid = backend.xp, curve.grid(points.y.shape[-1])
    if curve.before is None:
        guesses = _best_guesses(backend, curve, points, grid, [])
    else:
        before = find_start(backend, curve.before, task, points, polish=True)
        known = [
            before[..., j : j + 1, :]
            for j, linear in enumerate(curve.before.is_linear)
            if not linear
        ]
        parts = [
            _best_guesses(backend, curve, points, grid, known),
            *_splits(backend, curve, known, len(grid)),
        ]
        parts += [_best_guesses(backend, curve, points, curve.afresh(), [])] if curve.afresh else []
        guesses = xp.concat(parts, axis=-2)
    starts = _solve_linear(backend, curve, points, guesses, want_params=True)
    if starts.shape[-2] == 1 and not polish:
        return starts.mT
    return best_minimum(backend, task._replace(model=Named(curve, True)), points, starts)


def many_starts(backend: Backend, curve: Curve, task: Task, points: Points) -> Array:
    """(..., starts, P): the best, and others, since bounds may rule it out."""
    best = find_start(backend, curve, task, points, polish=True).mT
    if curve.before is not None and curve.afresh is None:
        return best
    grid = curve.afresh() if curve.before and curve.afresh else curve.grid(points.y.shape[-1])
    guesses = _best_guesses(backend, replace(curve, tries=_BOUNDED_TRIES), points, grid, [])
    return backend.xp.concat(
        [best, _solve_linear(backend, curve, points, guesses, want_params=True)], axis=-2
    )


def _best_guesses(
    backend: Backend, curve: Curve, points: Points, grid: Sequence[np.ndarray], known: list[Array]
) -> Array:
    """(..., tries, nonlinear parameters): those that are `known`, then those of the grid."""
    xp, (*batch, n), regions = backend.xp, points.y.shape, len(grid[0]) if grid else 1
    flat = np.stack([values.ravel() for values in grid], axis=-1) if grid else np.zeros((1, 0))
    guesses = backend.cast(backend.from_host(flat), points.y.dtype)
    if known:
        own = (guesses[:, j : j + 1] for j in range(len(grid)))
        guesses = xp.concat(xp.broadcast_arrays(*known, *own), axis=-1)

    members = math.prod(batch) if known or points.roots is not None or points.x.ndim > 1 else 1
    scores_of = partial(_solve_linear, backend, curve, points, want_params=False)
    scores = backend.map_rows(
        scores_of, (guesses,), max(1, backend.elementwise_entries // (4 * members * n))
    )
    scores = xp.reshape(scores, (*batch, regions, -1))
    best = xp.argmax(scores, axis=-1)
    best = best + xp.arange(regions, dtype=best.dtype, device=backend.device) * scores.shape[-1]
    ranked = xp.argsort(-xp.max(scores, axis=-1), axis=-1)[..., : min(curve.tries, regions)]
    chosen = xp.take_along_axis(best, ranked, axis=-1)
    if known:
        return backend.take_own_rows(guesses, chosen[..., None, :])[..., 0, :, :]
    return backend.take_rows(guesses, chosen)


def _splits(backend: Backend, curve: Curve, known: list[Array], size: int) -> list[Array]:
    """Guesses in which one term has become two, as it must where two overlap."""
    assert curve.splits is not None
    return [
        backend.xp.concat([*known[:i], *known[i + size :], *pair], axis=-1)
        for i in range(0, len(known), size)
        for pair in curve.splits(*known[i : i + size])
    ]


def _solve_linear(
    backend: Backend, curve: Curve, points: Points, guesses: Array, want_params: bool
) -> Array:
    """For each row of guesses, the norm² that the linear parameters explain, or all parameters.

    By Gram and Schmidt, whose columns are shared by all members that share x.
    """
    xp, tiny = backend.xp, widest(backend).eps ** 0.5 * 16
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
        along.append(backend.matmul(basis[-1], y) + xp.where(largest < xp.inf, zero, xp.nan))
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


def best_minimum(
    backend: Backend, task: Task, points: Points, starts: Array, bounds: Bounds = None
) -> Array:
    """All of each member's starts descend as one batch."""
    xp, (*batch, tries, count) = backend.xp, starts.shape

    def repeated(array: Array) -> Array:
        spread = xp.broadcast_to(array[..., None, :], (*batch, tries, array.shape[-1]))
        return xp.reshape(spread, (-1, array.shape[-1]))

    own = Points(
        points.x if task.shares_x(points) else repeated(points.x), *tree_map(repeated, points[1:])
    )
    bounds = tree_map(lambda bound: repeated(bound[..., 0])[..., None], bounds)
    task = task._replace(most_steps=_TRIAL_STEPS)
    found = descend(backend, task, own, xp.reshape(starts, (-1, count, 1)), bounds)
    residual = xp.reshape(
        xp.where(xp.isnan(found.residual), xp.inf, found.residual), (*batch, 1, tries)
    )
    params = xp.reshape(found.params, starts.shape).mT
    return backend.take_columns(params, xp.argmin(residual, axis=-1, keepdims=True))
