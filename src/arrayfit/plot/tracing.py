"""Where to evaluate a curve, so that straight segments show it rightly on any scale of the axes."""

from collections.abc import Callable

import numpy as np

_POINTS = 500
_MOST_POINTS = 200_000
_ROUNDS = 12
_TOLERANCE = 1e-3  # of the curve's height
# Irrational, so that no wave has the same phase at a segment's ends and at this share of it.
_INNER = (3 - 5**0.5) / 2

Function = Callable[[np.ndarray], np.ndarray]


def spanning(low: float, high: float, x: np.ndarray) -> np.ndarray:
    """Points that are dense on a linear and on a logarithmic axis, as either may be set later."""
    sides = _geometric(low, high, x), -_geometric(-high, -low, -x)
    return np.unique(np.r_[np.linspace(low, high, _POINTS), *sides])


def traced(
    curve: Function, low: float, high: float, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points from `low` to `high`, and flags for those that lie beside a pole.

    Points are added wherever a segment misses the curve: between its ends, or at the data's `x`,
    which a narrow peak cannot avoid. The data's `y` tells how tall the picture will be.
    """
    low, high = sorted((low, high))
    x = np.unique(x[(x > low) & (x < high)])
    grid, heights = spanning(low, high, x), curve(np.linspace(low, high, _POINTS))
    shown = np.r_[y.min(), y.max(), *_most_of(heights[np.isfinite(heights)])]
    span = np.ptp(shown)
    floor, ceiling = shown.min() - span, shown.max() + span

    trials = x
    for _ in range(_ROUNDS):
        inner = grid[:-1] + _INNER * np.diff(grid)
        # One call, in order, for a model that reads all of its x.
        both = np.union1d(grid, np.r_[inner, trials])
        values, is_old = curve(both), np.isin(both, grid)
        seen = np.clip(values, floor, ceiling)
        missed = _misses(both, seen, is_old, float(span)) & ~is_old
        if not missed.any() or len(grid) > _MOST_POINTS:
            break
        grid = np.union1d(grid, both[missed][:: missed.sum() // _MOST_POINTS + 1])
        trials = trials if missed[np.isin(both, trials)].any() else x[:0]
    values = values[np.searchsorted(both, grid)]
    return grid, _beside_poles((values > ceiling) * 1 - (values < floor))


def _beside_poles(side: np.ndarray) -> np.ndarray:
    """The runs above the picture (1) that meet a run below it (-1), and those too."""
    run = np.cumsum(np.diff(side, prepend=0) != 0)
    before_jumps = run[:-1][side[1:] * side[:-1] < 0]
    return np.isin(run, np.r_[before_jumps, before_jumps + 1])


def _most_of(values: np.ndarray) -> np.ndarray:
    """The range of the values, but for the few beside a pole."""
    return np.quantile(values, [0.01, 0.99]) if len(values) else values


def _geometric(low: float, high: float, x: np.ndarray) -> np.ndarray:
    """Over the positive part of the range, from a decade below the data if that part has no end."""
    if high <= 0:
        return x[:0]
    first = low if low > 0 else np.r_[x[x > 0], high].min() / 10
    return np.geomspace(first, high, _POINTS) if high > 2 * first else x[:0]


def _misses(x: np.ndarray, y: np.ndarray, is_drawn: np.ndarray, span: float) -> np.ndarray:
    """Flags for the points that lie off the line through those drawn, also for a logarithmic y."""
    error = np.abs(y - np.interp(x, x[is_drawn], y[is_drawn]))
    missed = error > _TOLERANCE * span
    if (y > 0).all():
        logs = np.log(y)
        error = np.abs(logs - np.interp(x, x[is_drawn], logs[is_drawn]))
        missed |= error > _TOLERANCE * max(np.ptp(logs), 1)
    return missed
