"""What all plots share."""

from typing import Any

import numpy as np

from arrayfit.toolkit import printable

MOST_POINTS = 5000
DATA_COLOUR = "0.35"
_BINS = 160, 120
_BLOCK = 2**18

Axes = Any


def axes_or_new(ax: Axes | None, projection: str | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot(projection=projection)


def literal(text: str) -> str:
    """matplotlib would set what stands between dollar signs as mathematics."""
    return printable(text).replace("$", r"\$")


def label(ax: Axes, x: str, y: str, title: str | None = None) -> None:
    ax.set(xlabel=literal(x), ylabel=literal(y))
    if title:
        ax.set_title(title)


def legend(ax: Axes, handles: list[Any], labels: list[str]) -> None:
    """Set afterwards, since a label that starts with an underscore would be left out."""
    shown = ax.legend(handles, ["-"] * len(handles), framealpha=0.85)
    for text, content in zip(shown.get_texts(), labels, strict=True):
        text.set_text(literal(content))


def complete(*columns: np.ndarray) -> tuple[np.ndarray, ...]:
    kept = np.logical_and.reduce([np.isfinite(column) for column in columns])
    if not kept.any():
        raise ValueError("there is nothing to plot: no row has all its values.")
    return columns if kept.all() else tuple(column[kept] for column in columns)


def points(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """A scatter plot, or for many rows their density on a log scale, where one row still shows."""
    x, y = complete(x, y)
    if len(x) <= MOST_POINTS:
        size, alpha = (18, 0.8) if len(x) < 300 else (7, 0.45)
        ax.scatter(x, y, s=size, color=DATA_COLOUR, alpha=alpha, linewidths=0)
        return
    drawn: dict[tuple[str, str], Any] = {}

    def follow_scales(ax: Axes) -> None:
        """Bins must be even on the page, and a scale may be set after drawing."""
        if (scales := (ax.get_xscale(), ax.get_yscale())) not in drawn:
            for mesh in filter(None, drawn.values()):
                mesh.remove()
            drawn.clear()
            drawn[scales] = None  # drawing calls this again
            drawn[scales] = _density(ax, x, y)

    follow_scales(ax)
    for event in ("xlim_changed", "ylim_changed"):  # a new scale has no event of its own
        ax.callbacks.connect(event, follow_scales)


def _density(ax: Axes, x: np.ndarray, y: np.ndarray) -> Any:
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    axes = ax.xaxis, ax.yaxis
    x, y = (
        np.where(values > 0, values, np.nan) if axis.get_scale() == "log" else values
        for axis, values in zip(axes, (x, y), strict=True)
    )
    scales = [axis.get_transform() for axis in axes]
    x, y = scales[0].transform(x), scales[1].transform(y)
    if not np.isfinite(x + y).any():
        return None
    x, y = complete(x, y)
    edges = [_edges(values, count) for values, count in zip((x, y), _BINS, strict=True)]
    counts = np.zeros(_BINS[0] * _BINS[1], int)
    for start in range(0, len(x), _BLOCK):
        column, row = (
            ((values[start : start + _BLOCK] - own[0]) / (own[1] - own[0])).astype(np.intp)
            for values, own in zip((x, y), edges, strict=True)
        )
        counts += np.bincount(row * _BINS[0] + column, minlength=len(counts))
    greys = LinearSegmentedColormap.from_list("density", ["0.78", "0.15"])
    density = np.ma.masked_equal(counts.reshape(_BINS[::-1]), 0)
    norm = LogNorm(1, max(counts.max(), 2))
    edges = [scale.inverted().transform(own) for scale, own in zip(scales, edges, strict=True)]
    return ax.pcolormesh(*edges, density, cmap=greys, norm=norm, rasterized=True, zorder=0.5)


def _edges(values: np.ndarray, count: int) -> np.ndarray:
    low, high = values.min(), values.max()
    margin = max((high - low) / 50, 1e-12 * abs(low)) or 0.5
    return np.linspace(low - margin, high + margin, count + 1)
