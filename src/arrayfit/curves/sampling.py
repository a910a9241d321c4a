"""Smaller sets of points on which to look for a start. A fit itself always ends on all rows."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.curves.points import Points
from arrayfit.linalg.arithmetic import nonzero

_SAMPLE_ROWS = 2048
_EVEN_BINS = 512
_DETAILS = 300
_DETAIL_GROUPS = 2**15


class Series(NamedTuple):
    """Finite points in the order of u. Each array is (..., 1, n), with all batch axes."""

    u: Array
    y: Array
    weights: Array


def is_long(points: Points) -> bool:
    return points.y.shape[-1] > 2 * _SAMPLE_ROWS


@lru_cache(8)
def _sampled_rows(n: int) -> np.ndarray:
    """Not evenly spaced, since a fast wave would pass for a slow one."""
    return np.sort(np.random.default_rng(0).choice(n, _SAMPLE_ROWS, replace=False))


def random_sample(backend: Backend, points: Points) -> Points:
    if not is_long(points):
        return points
    rows = backend.from_host(_sampled_rows(points.y.shape[-1]))
    return tree_map(lambda array: backend.xp.take(array, rows, axis=array.ndim - 1), points)


def fair_sample(backend: Backend, points: Points) -> Points:
    """A random sample if it shows most of y's range, which it would not of a brief decay."""
    if not is_long(points):
        return points
    xp, sample = backend.xp, random_sample(backend, points)

    def spread(points: Points) -> Array:
        counted = points.y if points.roots is None else backend.blocks.weigh(points.y, points.roots)
        return xp.max(counted, axis=-1) - xp.min(counted, axis=-1)

    misses = backend.flow.possibly(spread(sample) <= 0.8 * spread(points))
    return condensed(backend, points) if misses else sample


def in_order(backend: Backend, points: Points) -> Series:
    """A row that does not count moves to the lowest u, where it leaves no gap of its own."""
    xp, (u, y, roots) = backend.xp, points
    weights = xp.ones_like(y) if roots is None else roots * roots
    if roots is not None:
        lowest = xp.min(xp.where(roots > 0, u, xp.inf), axis=-1, keepdims=True)
        u, y = xp.where(roots > 0, u, lowest), xp.where(roots > 0, y, 0.0)
    series = Series(
        *(backend.finite(xp.broadcast_to(a, y.shape)[..., None, :]) for a in (u, y, weights))
    )
    if not backend.flow.possibly(series.u[..., 1:] < series.u[..., :-1]):
        return series
    order = xp.argsort(series.u, axis=-1, stable=False)
    return tree_map(lambda array: backend.blocks.take_columns(array, order), series)


def mean_of(backend: Backend, series: Series) -> Array:
    xp, (_, y, weights) = backend.xp, series
    total = xp.sum(weights, axis=-1, keepdims=True)
    return xp.sum(weights * y, axis=-1, keepdims=True) / nonzero(xp, total)


def running_sums(backend: Backend, values: Array) -> Array:
    """Entry i is the sum of the first i values, so a difference is the sum of a run."""
    return backend.xp.cumulative_sum(values, axis=-1, include_initial=True)


def sums_between(backend: Backend, values: Array, edges: Array) -> Array:
    sums = backend.blocks.take_columns(running_sums(backend, values), edges)
    return sums[..., 1:] - sums[..., :-1]


def condensed(backend: Backend, points: Points) -> Points:
    """All rows, as the means of bins that are narrow wherever y changes quickly.

    A peak, step or pole a few rows wide survives this, as it would not survive a sample. A bin's
    weight is that of its rows, so least squares on the bins is close to least squares on the rows.
    """
    if not is_long(points):
        return points
    xp, series = backend.xp, in_order(backend, points)
    n, level = series.u.shape[-1], mean_of(backend, series)
    weighted_y = series.weights * (series.y - level)
    fine = _edges_of_details(backend, weighted_y, series.weights)
    even = backend.from_host(np.arange(_EVEN_BINS + 1) * n // _EVEN_BINS)
    even = xp.broadcast_to(backend.cast(even, fine.dtype), (*fine.shape[:-1], _EVEN_BINS + 1))
    edges = xp.sort(xp.concat([even, xp.clip(fine, 0, n)], axis=-1), axis=-1)

    weights = xp.clip(sums_between(backend, series.weights, edges), min=0.0)
    y = level + sums_between(backend, weighted_y, edges) / nonzero(xp, weights)
    twice_middle = edges[..., 1:] + edges[..., :-1]
    below, above = (
        backend.blocks.take_columns(series.u, xp.clip((twice_middle - side) // 2, 0, n - 1))
        for side in (1, 0)
    )
    roots = xp.sqrt(weights / nonzero(xp, xp.max(weights, axis=-1, keepdims=True)))
    return Points(*(array[..., 0, :] for array in ((below + above) / 2, y, roots)))


def _edges_of_details(backend: Backend, sums: Array, weights: Array) -> Array:
    """Row numbers about the largest of y's Haar wavelet coefficients.

    Halving a run of rows lowers the sum of squares by (ȳ₁ - ȳ₂)² w₁w₂ / (w₁ + w₂).
    """
    xp, lead = backend.xp, sums.shape[:-1]

    def padded(array: Array, multiple: int) -> Array:
        missing = -array.shape[-1] % multiple
        return xp.concat([array, backend.full((*lead, missing), 0, array.dtype)], axis=-1)

    falls = []
    while sums.shape[-1] > _EVEN_BINS:
        sums, weights = padded(sums, 2), padded(weights, 2)
        s1, s2, w1, w2 = (a[..., first::2] for a in (sums, weights) for first in (0, 1))
        sums, weights = s1 + s2, w1 + w2
        falls.append((s1 * w2 - s2 * w1) ** 2 / nonzero(xp, w1 * w2 * weights))
    firsts = np.cumsum([0, *(each.shape[-1] for each in falls)])
    chosen = largest(
        backend, padded(xp.concat(falls, axis=-1), _DETAIL_GROUPS), _DETAILS, _DETAIL_GROUPS
    )
    half, run = xp.ones_like(chosen), chosen
    for depth, first in enumerate(firsts[1:-1].tolist(), 1):
        half = xp.where(chosen >= first, 2**depth, half)
        run = xp.where(chosen >= first, chosen - first, run)
    return xp.concat([(2 * run + side) * half for side in range(-1, 4)], axis=-1)


def largest(backend: Backend, scores: Array, count: int, groups: int) -> Array:
    """The positions of `count` high scores, best first, without sorting them all.

    Positions that agree modulo `groups`, which divides their number, put up only their best.
    """
    xp, grouped = backend.xp, backend.xp.reshape(scores, (*scores.shape[:-1], -1, groups))
    ranked = xp.argsort(-xp.max(grouped, axis=-2), axis=-1)[..., :count]
    return backend.blocks.take_columns(xp.argmax(grouped, axis=-2), ranked) * groups + ranked


def count_above(backend: Backend, scores: Array, least: Array) -> int:
    """A number of candidates, from 1 up, that holds each member's scores above `least`."""
    counts = backend.xp.sum(backend.cast(scores > least, backend.integer), axis=-1)
    return max(backend.flow.at_most(counts, scores.shape[-1]), 1)
