"""The strongest frequencies in a series, whether its times are even, uneven or gapped.

Time t runs from 0 to 1, so a frequency f counts cycles over all of the data. The power at f is
`Σⱼ |Σ w (y - ȳ) exp(-2πi j f t)|²` over the harmonics j. It only ranks candidates for a start.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.curves.sampling import Series, count_above, largest, mean_of, sums_between
from arrayfit.linalg.arithmetic import nonzero

_MOST_CYCLES = 2**22
_ALWAYS_SEARCHED = 2**16
_KEPT = 32
_GROUPS = 128
_CELLS_AT_ONCE = 2**17
_MOST_OWN_CELLS = 2**14
# If two waves each explain this share of y, the spectral window is high at their difference.
_DOMINANT_SHARE, _HIGH_WINDOW = 0.75, 0.2


class Reach(NamedTuple):
    """Frequencies, each (..., 1, 1)."""

    typical: Array  # Nyquist's, for the median gap between neighbouring times
    highest: Array  # that the times can show
    farthest: Array  # to which the search goes on, if no wave stands out below that


def reach_of(backend: Backend, series: Series, harmonics: int) -> Reach:
    """Times on a lattice show nothing new above its Nyquist frequency.

    Other times have no such bound. Their search covers the Nyquist frequency of their closest
    pairs, which among n random times is about n², and a clean wave shows even beyond that.
    """
    xp, n = backend.xp, series.u.shape[-1]
    gaps = xp.sort((series.u[..., 1:] - series.u[..., :-1]) / 2, axis=-1, stable=False)
    distinct = gaps > 2 * float(xp.finfo(gaps.dtype).eps)
    count = xp.sum(backend.cast(distinct, backend.integer), axis=-1, keepdims=True)
    least, close, median = (
        nonzero(xp, backend.blocks.take_columns(gaps, xp.clip(n - 1 - count + skipped, 0, n - 2)))
        for skipped in (0, count // 10, count // 2)
    )

    def is_lattice(gap: Array) -> Array:
        """But for a jitter of 0.2%, or for one odd gap in 200."""
        misfits = xp.clip(1 - xp.cos(2 * math.pi * gaps / gap), max=0.02)
        return xp.sum(misfits, axis=-1, keepdims=True) < 1e-4 * backend.cast(count, gaps.dtype)

    nyquist = 0.5 / median
    beyond = xp.clip(xp.maximum(8 * nyquist, 1 / close), max=2**19) / harmonics
    beyond = xp.clip(beyond, min=min(n * n, _ALWAYS_SEARCHED))
    fine, coarse = is_lattice(least), is_lattice(median)
    ends = (
        xp.where(fine, 0.5 / least, xp.where(coarse, nyquist, xp.maximum(nyquist, end)))
        for end in (beyond, xp.clip(beyond, min=min(n**3, _ALWAYS_SEARCHED)))
    )
    return Reach(nyquist, *ends)


def most_cycles(rows: int, harmonics: int) -> float:
    """The widest range to search. Each harmonic adds a transform, and makes them all finer."""
    return max(_MOST_CYCLES / harmonics**2, 8 * rows / harmonics, 2 * _ALWAYS_SEARCHED)


def strongest(backend: Backend, series: Series, low: Array, reach: Reach, harmonics: int) -> Array:
    """(..., 1, candidates): the peaks from `low` up that rival the highest, best first.

    A member with fewer candidates than others has NaN for the rest.
    """
    xp = backend.xp
    if _may_have_aliases(backend, series, reach.highest, harmonics):
        cycles, power = _search(backend, series, low, reach, harmonics)
    else:
        cycles, power = _search_slow_waves_first(backend, series, low, reach, harmonics)
    least = 0.4 * power[..., :1]
    # On a lattice's Nyquist frequency a descent has no slope to follow.
    cycles = xp.maximum(xp.minimum(cycles, reach.farthest - 0.25), low)
    rivals = xp.where(power[..., 1:] > least, cycles[..., 1:], xp.nan)
    return xp.concat([cycles[..., :1], rivals], axis=-1)[..., : count_above(backend, power, least)]


def _search(
    backend: Backend, series: Series, low: Array, reach: Reach, harmonics: int
) -> tuple[Array, Array]:
    """The highest peaks, best first. Their powers are shares of a pure wave's, and so near R².

    Lest its many aliases crowd a wave out, there is a list for each of three ranges. They meet at
    the Nyquist frequencies of the mean gap and of the median gap.
    """
    xp, mean = backend.xp, backend.xp.zeros_like(low) + series.u.shape[-1] / 2
    nyquist, enough, high = reach
    inner = xp.minimum(mean, nyquist), xp.maximum(mean, nyquist)
    ends = xp.concat([*(xp.where(end < high - 1, end, high) for end in inner), high], axis=-2)

    def total(values: Array) -> Array:
        return xp.sum(values, axis=-1, keepdims=True)

    centred = series.y - mean_of(backend, series)
    centred = centred / nonzero(xp, xp.max(abs(series.weights * centred), axis=-1, keepdims=True))
    values = series.weights * centred
    # Noise has a mean power of Σ values², and its highest of m peaks has about log m times that.
    chance = total(values * values) * (xp.log1p(enough) + 4 * harmonics)

    def needed(cycles: Array, power: Array) -> Array:
        stands_out = xp.any((cycles <= enough) & (power > chance), axis=(-2, -1), keepdims=True)
        return xp.where(stands_out, enough, high)

    lists = _peaks(backend, (series.u + 1) / 2, values, low, ends, enough, harmonics, needed)
    cycles, power = _best_of(backend, *(xp.reshape(each, (*low.shape[:-1], -1)) for each in lists))
    return cycles, power / nonzero(xp, total(series.weights) * total(values * centred) / 2)


def _search_slow_waves_first(
    backend: Backend, series: Series, low: Array, reach: Reach, harmonics: int
) -> tuple[Array, Array]:
    """For a batch without aliases, where only its own harmonics can rival a dominant wave."""
    xp = backend.xp
    near = xp.minimum(reach.highest, low + reach.typical)
    cycles, power = _search(backend, series, low, Reach(reach.typical, near, near), harmonics)
    best, share = cycles[..., :1], power[..., :1]
    # Below a cycle the power overstates the share.
    goes_on = (share < _DOMINANT_SHARE) | (best < 1) | (harmonics * (best + 2) > near)
    if not backend.flow.possibly(goes_on):
        return cycles, power
    members = xp.nonzero(goes_on[:, 0, 0])[0]
    rest = tree_map(lambda array: xp.take(array, members, axis=0), (series, low, reach))
    place = xp.clip(xp.cumulative_sum(backend.cast(goes_on[:, 0, 0], members.dtype)) - 1, min=0)
    found = tree_map(
        lambda array: xp.take(array, place, axis=0), _search(backend, *rest, harmonics)
    )
    return backend.flow.select(goes_on, found, (cycles, power))


def _may_have_aliases(backend: Backend, series: Series, highest: Array, harmonics: int) -> bool:
    """Whether the spectral window, `|Σ w exp(-2πi f t)|² / (Σ w)²`, may have a high peak.

    Looking costs as much as a few members' searches, so it pays only for a batch of shared times.
    """
    xp, n = backend.xp, series.u.shape[-1]
    u, weights = (xp.reshape(each, (-1, n)) for each in (series.u, series.weights))
    if u.shape[0] < 8 or backend.flow.possibly((u != u[:1, :]) | (weights != weights[:1, :])):
        return True
    if not backend.flow.possibly(highest > n):  # the whole search is short
        return True
    end = xp.reshape(2 * harmonics * xp.max(highest), (1, 1))
    shares = weights[:1, :] / xp.sum(weights[0, :])

    def needed(_: Array, window: Array) -> Array:
        return xp.where(window[:, :1] > _HIGH_WINDOW, 0.0, end)

    _, window = _peaks(backend, (u[:1, :] + 1) / 2, shares, xp.ones_like(end), end, end, 1, needed)
    return backend.flow.possibly(window > _HIGH_WINDOW)


def _best_of(backend: Backend, cycles: Array, power: Array) -> tuple[Array, Array]:
    order = backend.xp.argsort(-power, axis=-1)
    return backend.blocks.take_columns(cycles, order), backend.blocks.take_columns(power, order)


def _peaks(
    backend: Backend,
    t: Array,
    values: Array,
    low: Array,
    ends: Array,
    enough: Array,
    harmonics: int,
    needed: Callable[[Array, Array], Array],
) -> tuple[Array, Array]:
    """The frequencies and powers of the highest peaks, (..., ranges, peaks), up to each end.

    One band is taken at a time, so that memory does not grow with the range. Its centre is shifted
    to zero, the points are summed in the cells of an even grid, and an FFT does the rest. Only its
    inner half is used, where a cell is at most a quarter cycle. The bands stop at the frequency
    that is `needed`, given the peaks so far.
    """
    xp, (*lead, n), dtype = backend.xp, t.shape, t.dtype
    per_cycle, high = max(4, 2 * harmonics), ends[..., -1:, :]
    # Under a trace each band has the largest size, however narrow the range.
    at_once = _CELLS_AT_ONCE if backend.is_concrete(low) else _CELLS_AT_ONCE // 16
    most = max(2 * n, min(at_once // math.prod(lead), _MOST_OWN_CELLS))
    cells = backend.cast(xp.clip(2 * per_cycle * (enough - low + 1), 0, most), backend.integer)
    size = max(2 ** (backend.flow.at_most(cells, most) - 1).bit_length(), 2 * _GROUPS)
    width = size / 2 / per_cycle
    bins = np.arange(-size // 4 - 1, size // 4 + 1)
    offsets = backend.cast(backend.from_host(bins[1:-1] / per_cycle), dtype)
    blurring = backend.cast(backend.from_host(np.sinc(bins / size) ** 2), dtype)

    edges = [
        _cell_edges(backend, t, j * size // per_cycle, j * size / per_cycle)
        for j in range(1, harmonics + 1)
    ]

    def power_about(centre: Array) -> Array:
        turn, shifted, power = xp.exp(-2j * math.pi * (centre * t)), values, 0.0
        for own in edges:
            shifted = shifted * turn
            sums = xp.fft.fft(sums_between(backend, shifted, own), n=size, axis=-1)
            sums = xp.concat([sums[..., -size // 4 - 1 :], sums[..., : size // 4 + 1]], axis=-1)
            power = power + xp.real(sums) ** 2 + xp.imag(sums) ** 2
        return power / blurring

    def next_band(state: tuple[Array, tuple[Array, Array]]) -> tuple[Array, tuple[Array, Array]]:
        first, kept = state
        end = xp.min(xp.where(ends > first, ends, high), axis=-2, keepdims=True)
        power, cycles = power_about(first + width / 2), first + width / 2 + offsets
        before, at, after = power[..., :-2], power[..., 1:-1], power[..., 2:]
        heights = xp.where((at >= before) & (at > after) & (cycles <= end + 0.5), at, 0.0)
        chosen = largest(backend, heights, _KEPT, _GROUPS)
        before, at, after, cycles, heights = (
            backend.blocks.take_columns(each, chosen)
            for each in (before, at, after, cycles, heights)
        )
        # The top of the parabola through a peak and its neighbours.
        shift = xp.clip((after - before) / nonzero(xp, 2 * (2 * at - before - after)), -0.5, 0.5)
        heights = xp.where(heights > 0, heights + shift * (after - before) / 4, 0.0)
        own = (ends == end) & (xp.concat([low - 1, ends[..., :-1, :]], axis=-2) < end)
        found = cycles + shift / per_cycle + 0 * ends, xp.where(own, heights, 0.0)
        merged = _best_of(
            backend, *(xp.concat(pair, axis=-1) for pair in zip(kept, found, strict=True))
        )
        return xp.minimum(first + width, end), (merged[0][..., :_KEPT], merged[1][..., :_KEPT])

    def goes_on(state: tuple[Array, tuple[Array, Array]]) -> Array:
        first, kept = state
        # A float may be too coarse to count bands so far out.
        return (first < needed(*kept)) & (first + width > first)

    zeros = backend.full((*ends.shape[:-1], _KEPT), 0, dtype)
    return backend.flow.loop(goes_on, next_band, (low, ((low + enough) / 2 + zeros, zeros)))[1]


def _cell_edges(backend: Backend, t: Array, last: int, scale: float) -> Array:
    """For each cell from 0 to `last + 2`, how many of the sorted times lie in those before it."""
    xp, (*lead, n), cells = backend.xp, t.shape, last + 3
    nearest = backend.cast(xp.clip(xp.round(t * scale), 0, last + 1), backend.integer)
    # With each member's cells after those of the one before, one search serves the whole batch.
    member = xp.arange(math.prod(lead), dtype=backend.integer, device=backend.device)
    member = xp.reshape(member, (*lead, 1))
    wanted = xp.arange(math.prod(lead) * cells, dtype=backend.integer, device=backend.device)
    found = xp.searchsorted(xp.reshape(nearest + member * cells, (-1,)), wanted)
    return xp.reshape(backend.cast(found, backend.integer), (*lead, cells)) - member * n
