"""Starting values for a named curve: guesses at its nonlinear parameters, the others solved.

The guesses are the best of each of the best regions of a grid, and those that the curve's scout
reads from the data. Each is followed to its minimum. A sum grows a term at a time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from arrayfit.backends import Array, Backend
from arrayfit.curves.curve import Curve
from arrayfit.curves.functions import MeanFunction, NamedCurve
from arrayfit.curves.points import Points
from arrayfit.curves.projection import best_minimum, known_terms, solve_linear
from arrayfit.curves.sampling import random_sample
from arrayfit.curves.scouting import Confines, revisited, with_scout

_BOUNDED_TRIES = 12


def find_start(
    backend: Backend,
    curve: Curve,
    function: MeanFunction,
    points: Points,
    confines: Confines = None,
    polish: bool = False,
) -> Array:
    """(..., P, 1), for the curve in u."""
    xp, sample, before = backend.xp, random_sample(backend, points), None
    if curve.before is not None:
        before = find_start(backend, curve.before, function, points, confines, polish=True)
    grid, known = _grid(curve, points.y.shape[-1]), known_terms(curve, before)
    parts = [_best_guesses(backend, curve, sample, grid, known)]
    if known:
        parts += _splits(backend, curve, known, len(grid))
        parts += [_best_guesses(backend, curve, sample, curve.afresh(), [])] if curve.afresh else []
    guesses, function = xp.concat(parts, axis=-2), NamedCurve(curve, scaled=True, eps=function.eps)
    if curve.scout is not None:
        best = with_scout(backend, curve, function, points, confines, before, guesses)
        is_revisited = curve.periodic and known and confines is None and not polish
        return revisited(backend, curve, function, points, best) if is_revisited else best
    starts = solve_linear(backend, curve, sample, guesses, want_params=True)
    if starts.shape[-2] == 1 and not polish:
        return starts.mT
    return best_minimum(backend, function, sample, starts)


def many_starts(
    backend: Backend, curve: Curve, function: MeanFunction, points: Points, confines: Confines
) -> Array:
    """(..., starts, P): the best, and others, since bounds may rule it out."""
    best = find_start(backend, curve, function, points, confines, polish=True).mT
    if curve.before is not None and curve.afresh is None:
        return best
    points = random_sample(backend, points)
    grid = curve.afresh() if curve.before and curve.afresh else _grid(curve, points.y.shape[-1])
    tries = 1 if curve.periodic else _BOUNDED_TRIES
    guesses = _best_guesses(backend, replace(curve, tries=tries), points, grid, [])
    return backend.xp.concat(
        [best, solve_linear(backend, curve, points, guesses, want_params=True)], axis=-2
    )


@lru_cache(64)
def _grid(curve: Curve, rows: int) -> Sequence[np.ndarray]:
    return curve.grid(rows)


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
    scores_of = partial(solve_linear, backend, curve, points, want_params=False)
    scores = backend.blocks.map_rows(
        scores_of, (guesses,), max(1, backend.blocks.elementwise_entries // (4 * members * n))
    )
    scores = xp.reshape(scores, (*batch, regions, -1))
    best = xp.argmax(scores, axis=-1)
    best = best + xp.arange(regions, dtype=best.dtype, device=backend.device) * scores.shape[-1]
    ranked = xp.argsort(-xp.max(scores, axis=-1), axis=-1)[..., : min(curve.tries, regions)]
    chosen = xp.take_along_axis(best, ranked, axis=-1)
    if known:
        return backend.blocks.take_own_rows(guesses, chosen[..., None, :])[..., 0, :, :]
    return backend.blocks.take_rows(guesses, chosen)


def _splits(backend: Backend, curve: Curve, known: list[Array], size: int) -> list[Array]:
    """Guesses in which one term has become two, as it must where two overlap."""
    assert curve.splits is not None
    return [
        backend.xp.concat([*known[:i], *known[i + size :], *pair], axis=-1)
        for i in range(0, len(known), size)
        for pair in curve.splits(*known[i : i + size])
    ]
