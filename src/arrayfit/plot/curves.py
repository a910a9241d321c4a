"""Fits over their data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from arrayfit.design.tables import read_column
from arrayfit.inference.distributions import check_interval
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
    band: str | None = "confidence",
    level: float = 0.95,
    xlim: tuple[Any, Any] | None = None,
    weights: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One fit to a single predictor, or a list or `{label: fit}` of them, over the data.

    Args:
        band: "confidence", "prediction" or None. A fit without standard errors has none.
        xlim: how far the curves reach, as for a forecast. By default, as far as the data.
        weights: a new value's weight, which the prediction band of a weighted fit needs.
    """
    check_interval(band or "confidence", level)
    if weights is not None and np.ndim(weights):
        raise ValueError("weights must be one number: that of a new value, all along the band.")
    if not isinstance(fits, Mapping):
        listed = fits if isinstance(fits, list | tuple) else [fits]
        fits = {f"fit {i}" if len(listed) > 1 else "fit": f for i, f in enumerate(listed, 1)}
    model = next(iter(fits.values()))._model
    (variable,), (column,) = data.predictors(model, x, 1)
    column, values = complete(column, data.target(model, x, y)[0])
    low, high = column.min(), column.max()
    if xlim is not None:
        ends = np.array(xlim, "M8[us]") if variable.is_date else np.array(xlim, float)
        low, high = read_column(ends, "xlim").values

    ax = axes_or_new(ax)
    points(ax, column, values)
    lines = []
    for each in fits.values():
        grid, at_pole = traced(partial(_heights, each), low, high, column, values)
        lines += ax.plot(grid, np.where(at_pole, np.nan, _heights(each, grid)), linewidth=1.8)
        if band and each.has_intervals:
            ends = each.interval(data.as_rows(each._model, grid), band, level, weights=weights)
            lower, upper = (np.where(at_pole, np.nan, data.one_column(end)) for end in ends)
            ax.fill_between(grid, lower, upper, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    if variable.is_date:
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis_date()  # matplotlib counts days from 1970 too
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if list(fits) != ["fit"]:
        legend(ax, lines, list(map(str, fits)))
    label(ax, variable.name, data.target_name(model))
    return ax


def _heights(fit: Any, x: np.ndarray) -> np.ndarray:
    return data.one_column(fit.predict(data.as_rows(fit._model, x)))


def surface(fit: Any, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """A fit to two predictors, in three dimensions, with a sample of the data."""
    variables, columns = data.predictors(fit._model, X, 2)
    first, second, values = complete(*columns, data.target(fit._model, X, y)[0])
    grid = np.meshgrid(*(_mesh_lines(c.min(), c.max()) for c in (first, second)))
    heights = data.one_column(
        fit.predict(data.as_rows(fit._model, *(axis.ravel() for axis in grid)))
    )

    ax = axes_or_new(ax, projection="3d")
    if ax.name != "3d":
        raise ValueError("a surface needs axes made with projection='3d'.")
    look = {"cmap": "viridis", "alpha": 0.65, "linewidth": 0}
    ax.plot_surface(*grid, heights.reshape(grid[0].shape), rstride=1, cstride=1, **look)
    shown = np.random.default_rng(0).choice(len(values), min(len(values), MOST_POINTS // 4), False)
    ax.scatter(first[shown], second[shown], values[shown], s=6, color=DATA_COLOUR)
    label(ax, *(each.name for each in variables))
    ax.set_zlabel(literal(data.target_name(fit._model)))
    ax.set_box_aspect(None, zoom=0.88)
    return ax


def _mesh_lines(low: float, high: float) -> np.ndarray:
    """Dense on a logarithmic axis too, if the range is wide enough for that to differ."""
    even = np.linspace(low, high, _SURFACE_POINTS)
    if 0 < 10 * low < high:
        return np.union1d(even, np.geomspace(low, high, _SURFACE_POINTS))
    return even
