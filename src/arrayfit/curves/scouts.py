"""Guesses read from the data, for what no fixed grid can find: waves, peaks, steps and poles.

Each scout takes the points in order, with y less the terms that are already known, and the window
in which the bounds allow its frequency or position. Its guesses are (..., guesses, parameters).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend
from arrayfit.curves.periodogram import Reach, most_cycles, reach_of, strongest
from arrayfit.curves.sampling import Series, count_above, mean_of, running_sums
from arrayfit.linalg.arithmetic import column_norms, nonzero

Window = tuple[Array, Array]  # each (..., 1, 1)

# Log-likelihoods. Noise alone favours the worse of two given fits by `_CLEAR` once in 10,000 times.
_CLEAR = 7.0
DECISIVE = 25.0
_REWEIGHTINGS = 4


class Trials(NamedTuple):
    """The minima that the guesses led to, (..., guesses, ·), against the known terms alone."""

    params: Array
    gain: Array  # the rise in the log-likelihood
    chi2: Array  # the fall in the sum of squares, over the residuals' variance


class Leads(NamedTuple):
    guesses: Array
    tries: int | None = None  # how many of the best are followed, if not all
    # The log-likelihood that each minimum must make up for being far-fetched; NaN rules it out.
    doubt: Callable[[Trials], Array] | None = None


def waves(backend: Backend, series: Series, window: Window, harmonics: int | None = None) -> Leads:
    """Rates in u: of the last sine of a sum, or of a Fourier series with so many `harmonics`.

    Far enough above the Nyquist frequency some wave passes through any few points, and an alias
    fits as well as its original. So the slower wave wins unless the faster is clearly better.
    """
    xp, count = backend.xp, harmonics or 1
    reach, limit = reach_of(backend, series, count), most_cycles(series.u.shape[-1], count)
    low = xp.clip(window[0] / math.pi, min=0.25)
    high, farthest = (
        xp.minimum(window[1] / math.pi, xp.where(window[0] > 0, low, 0.0) + end)
        for end in (reach.highest, reach.farthest)
    )
    ends = (xp.minimum(end, low + limit) for end in (high, farthest))
    cycles = strongest(backend, series, low, Reach(reach.typical, *ends), count)

    def doubt(trials: Trials) -> Array:
        at = 2 if harmonics else trials.params.shape[-1] - 2
        f = xp.abs(trials.params[..., at : at + 1]) / math.pi
        total = xp.minimum(3 * xp.log1p(f), xp.clip(trials.gain, min=0.0) / 10)
        total = total + xp.where(f > reach.typical, _CLEAR + xp.log(f / reach.typical), 0.0)
        if count > 1:  # a series without its fundamental has a shorter period
            squares = trials.params * trials.params
            first = squares[..., 1:2] + squares[..., 3:4]
            share = first / (first + xp.sum(squares[..., 4:], axis=-1, keepdims=True))
            total = xp.where(share * trials.chi2 < DECISIVE, total + 3 * _CLEAR, total)
        # The wave may lie in the part that was too wide to search.
        return xp.where((high > low + limit) & (trials.gain < DECISIVE), xp.nan, total)

    return Leads(math.pi * cycles.mT, None, doubt)


def peaks(
    backend: Backend,
    series: Series,
    window: Window,
    form: Callable[[Array, Array], Sequence[Array]],
) -> Leads:
    """The two runs of rows, apart from each other, whose means explain the most.

    `form` turns a centre and a half-width into the curve's parameters.
    """
    xp, n = backend.xp, series.u.shape[-1]
    lengths = 2 ** np.arange(1, n.bit_length())
    runs = [(np.arange(0, n - size + 1, max(size // 4, 1)), size) for size in lengths]
    first = backend.from_host(np.concat([starts for starts, _ in runs]))
    end = backend.from_host(np.concat([starts + size for starts, size in runs]))

    def at(values: Array, rows: Array) -> Array:
        return xp.take(values, rows, axis=values.ndim - 1)

    total, weight = (
        at(sums, end) - at(sums, first)
        for sums in (running_sums(backend, a) for a in (series.weights * series.y, series.weights))
    )
    left, right = at(series.u, first), at(series.u, end - 1)
    rows = backend.cast(end - first, left.dtype)
    centre, width = (left + right) / 2, (right - left) / 2 * rows / (rows - 1)
    allowed = (weight > 0) & (width > 0) & (centre >= window[0]) & (centre <= window[1])
    scores, found = xp.where(allowed, total * total / weight, 0.0), []
    for _ in range(2):
        best = xp.argmax(scores, axis=-1, keepdims=True)
        found.append([backend.blocks.take_columns(a, best) for a in (centre, width, scores)])
        scores = xp.where(xp.abs(centre - found[-1][0]) > width + found[-1][1], scores, 0.0)
    centre, width, scores = (xp.concat(parts, axis=-1) for parts in zip(*found, strict=True))
    guesses = xp.concat(form(centre, width), axis=-2).mT
    return Leads(guesses[..., : count_above(backend, scores, scores[..., :1] / 2), :])


def steps(
    backend: Backend,
    series: Series,
    _: Window,
    form: Callable[[Array, Array], Sequence[Array]],
    tries: int = 1,
) -> Leads:
    """The split into two means that explains the most, rising or falling over 2, 8, 32… rows.

    `form` turns a centre and a rate into the curve's parameters.
    """
    xp, n = backend.xp, series.u.shape[-1]
    left = running_sums(backend, series.weights)
    left, right = left[..., 1:-1], left[..., -1:] - left[..., 1:-1]
    total = running_sums(backend, series.weights * (series.y - mean_of(backend, series)))[..., 1:-1]
    splits = (left > 0) & (right > 0) & (series.u[..., 1:] > series.u[..., :-1])
    best = xp.argmax(xp.where(splits, total * total / (left * right), 0.0), axis=-1, keepdims=True)
    rows = backend.cast(backend.from_host(4 ** np.arange((n.bit_length() + 1) // 2)), best.dtype)
    before, after = (
        backend.blocks.take_columns(series.u, xp.clip(index, 0, n - 1))
        for index in (best + 1 - rows, best + rows)
    )
    rate = xp.concat([4 / (after - before), 4 / (before - after)], axis=-1)
    centre = (before[..., :1] + after[..., :1]) / 2 + xp.zeros_like(rate)
    return Leads(xp.concat(form(centre, rate), axis=-2).mT, tries)


def poles(backend: Backend, series: Series, _: Window, above: int, below: int) -> Leads:
    """Denominators Q from the linear problem `P(u) - y Q(u) ≈ 0`.

    No descent can carry a pole past a point, but this puts it between the right ones. Each round
    divides the rows by the last round's |Q|, which removes the bias (Sanathanan and Koerner).
    In much noise that misses a weak pole, so one is also tried beside the sharpest spike.
    A pole can also be spent on one outlier, so a fit that has one must be clearly better.
    """
    xp, (u, y, weights) = backend.xp, series
    powers = xp.concat([u**j for j in range(max(above, below) + 1)], axis=-2)
    columns = xp.concat([powers[..., : above + 1, :], -y * powers[..., 1 : below + 1, :]], axis=-2)

    def denominator(q: Array) -> Array:
        return 1 + backend.linalg.matmul(q, powers[..., 1 : below + 1, :])

    eps, roots, guesses = float(xp.finfo(u.dtype).eps), xp.sqrt(weights), []
    for _round in range(_REWEIGHTINGS):
        matrix = (columns * roots).mT
        norms = nonzero(xp, column_norms(xp, matrix))
        U, values, Vt = backend.linalg.svd(matrix / norms)
        inverse = xp.where(values > 16 * eps, 1 / values, 0.0)[..., None, :]
        solution = backend.linalg.matmul(backend.linalg.matmul(y * roots, U) * inverse, Vt) / norms
        guesses.append(solution[..., above + 1 :])
        roots = xp.sqrt(weights) / xp.clip(xp.abs(denominator(guesses[-1])), min=eps**0.5)

    def doubt(trials: Trials) -> Array:
        has_pole = xp.any(denominator(trials.params[..., above + 1 :]) < 0, axis=-1, keepdims=True)
        return backend.cast(has_pole, u.dtype) * (_CLEAR + math.log(u.shape[-1]))

    single = -1 / _beside_the_spike(backend, series).mT
    guesses.append(xp.concat([single, *[xp.zeros_like(single)] * (below - 1)], axis=-1))
    return Leads(xp.concat(guesses, axis=-2), 3, doubt)


def _beside_the_spike(backend: Backend, series: Series) -> Array:
    """Places in the gaps on both sides of the point that stands out most from its neighbours."""
    xp, (u, y, weights) = backend.xp, series
    padded = xp.concat([y[..., 1:2], y, y[..., -2:-1]], axis=-1)
    bends = weights * (2 * y - padded[..., :-2] - padded[..., 2:]) ** 2
    at = backend.blocks.take_columns(u, xp.argmax(bends, axis=-1, keepdims=True))
    before = xp.max(xp.where(u < at, u, -1.1), axis=-1, keepdims=True)
    after = xp.min(xp.where(u > at, u, 1.1), axis=-1, keepdims=True)
    shares = backend.cast(backend.from_host(np.array([0.01, 0.05, 0.2, 0.45, 0.7])), u.dtype)
    return xp.concat([at + shares * (side - at) for side in (before, after)], axis=-1)
