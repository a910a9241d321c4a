"""Fits over their data."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from arrayfit.plot import data
from arrayfit.plot.drawing import (
    DATA_COLOUR,
    MOST_POINTS,
    Axes,
    axes_or_new,
    complete,
    label,
    legend,
    literal,
    points,
)
from arrayfit.plot.tracing import traced

_SURFACE_POINTS = 40


def fit(
    fits: Any,
    x: Any,
    y: Any = None,
    *,
    band: Literal["confidence", "prediction"] | None = "confidence",
    level: float = 0.95,
    xlim: tuple[Any, Any] | None = None,
    weights: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Fits to a single predictor, as curves over the data.

    Args:
        fits: a linear fit or a curve, or a list or `{label: fit}` of them.
        x: the predictor, or a table that holds it.
        y: the targets, which a table may hold itself.
        band: the interval around each curve. A fit without standard errors has none.
        level: of that interval.
        xlim: how far the curves reach, as for a forecast. By default, as far as the data.
        weights: a new value's weight, which the prediction band of a weighted fit needs.
        ax: the axes to draw on. By default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> x = np.arange(20.0)
        >>> y = 2 * x + np.sin(x)
        >>> ax = af.plot.fit(af.fit(x, y), x, y, band="prediction", xlim=(0, 30))
        >>> float(ax.lines[0].get_xdata().max())
        30.0
    """
    if band and band not in ("confidence", "prediction"):
        raise ValueError(f"band must be 'confidence', 'prediction' or None, not {band!r}.")
    if weights is not None and np.ndim(weights):
        raise ValueError("weights must be one number: that of a new value, all along the band.")
    if not isinstance(fits, Mapping):
        listed = fits if isinstance(fits, list | tuple) else [fits]
        fits = {f"fit {i}" if len(listed) > 1 else "fit": f for i, f in enumerate(listed, 1)}
    first = next(iter(fits.values()))
    (column,) = data.predictors(first, x, 1)
    (variable,) = first.inputs
    column, values = complete(column, data.observed(first, x, y).actual)
    low, high = column.min(), column.max()
    if xlim is not None:
        low, high = data.as_numbers(xlim, variable.is_date)

    ax = axes_or_new(ax)
    points(ax, column, values)
    lines = []
    for each in fits.values():
        grid, at_pole = traced(partial(data.heights, each), low, high, column, values)
        lines += ax.plot(grid, np.where(at_pole, np.nan, data.heights(each, grid)), linewidth=1.8)
        if band and each.has_intervals:
            ends = each.interval(data.as_rows(each, grid), band, level, weights=weights)
            lower, upper = (np.where(at_pole, np.nan, data.one_column(end)) for end in ends)
            ax.fill_between(grid, lower, upper, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    if variable.is_date:
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis_date()  # matplotlib counts days from 1970 too
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if list(fits) != ["fit"]:
        legend(ax, lines, list(map(str, fits)))
    label(ax, variable.name, data.target_name(first))
    return ax


def surface(fit: Any, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """A fit to two predictors, in three dimensions, with a sample of the data.

    Args:
        fit: a linear fit or a curve, of one target.
        X: its rows, as for `fit.score`.
        y: the targets, which a table may hold itself.
        ax: axes made with `projection="3d"`. By default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> X = np.random.default_rng(0).normal(size=(50, 2))
        >>> y = X[:, 0] * X[:, 1]
        >>> af.plot.surface(af.fit(X, y, basis=af.Polynomial(2)), X, y).get_zlabel()
        'y'
    """
    first, second, values = complete(*data.predictors(fit, X, 2), data.observed(fit, X, y).actual)
    grid = np.meshgrid(_mesh_lines(first), _mesh_lines(second))
    heights = data.heights(fit, grid[0].ravel(), grid[1].ravel())

    ax = axes_or_new(ax, projection="3d")
    if ax.name != "3d":
        raise ValueError("a surface needs axes made with projection='3d'.")
    look = {"cmap": "viridis", "alpha": 0.65, "linewidth": 0}
    ax.plot_surface(*grid, heights.reshape(grid[0].shape), rstride=1, cstride=1, **look)
    shown = np.random.default_rng(0).choice(len(values), min(len(values), MOST_POINTS // 4), False)
    ax.scatter(first[shown], second[shown], values[shown], s=6, color=DATA_COLOUR)
    label(ax, *(each.name for each in fit.inputs))
    ax.set_zlabel(literal(data.target_name(fit)))
    ax.set_box_aspect(None, zoom=0.88)
    return ax


def _mesh_lines(column: np.ndarray) -> np.ndarray:
    """Dense on a logarithmic axis too, if the range is long enough for that to differ."""
    low, high = column.min(), column.max()
    even = np.linspace(low, high, _SURFACE_POINTS)
    if 0 < 10 * low < high:
        return np.union1d(even, np.geomspace(low, high, _SURFACE_POINTS))
    return even
